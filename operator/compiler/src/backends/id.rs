//! What makes one backend differ from another.

use std::sync::Arc;

use evenkeel_config::{BackendProtocol, BackendTls, Name};
use xxhash_rust::xxh3::xxh3_64;

use crate::decode::{ObjectName, Port};
use crate::tenancy::TenantId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BackendId {
    pub(crate) tenant: TenantId,
    pub(crate) service: ObjectName,
    pub(crate) port: Port,
    /// It speaks HTTP/2 whatever its Service says.
    pub(crate) is_grpc: bool,
    pub(crate) options: Option<Arc<BackendOptions>>,
}

/// What an Ingress's annotations say of its backends.
#[derive(Debug)]
pub(crate) struct BackendOptions {
    /// It tells all the rest apart, in a few letters.
    label: String,
    /// In place of the Service's `appProtocol`. An empty server name stands for the Service's.
    pub(super) protocol: Option<(BackendProtocol, Option<BackendTls>)>,
    pub(super) by_cluster_ip: bool,
}

impl BackendId {
    pub(crate) fn name(&self) -> Name {
        let (grpc, options) =
            (if self.is_grpc { " grpc" } else { "" }, self.options.as_ref().map_or("", |it| &it.label));
        format!("{} {}:{}{grpc}{options}", self.tenant.name(), self.service, self.port).into()
    }

    /// Stands for a DNS name or an address that is no Service's.
    pub(crate) fn outside(host: &str) -> ObjectName {
        ObjectName::new("", host)
    }

    pub(crate) fn is_outside(&self) -> bool {
        self.service.namespace.is_empty()
    }
}

impl BackendOptions {
    pub(crate) fn new(protocol: Option<(BackendProtocol, Option<BackendTls>)>, by_cluster_ip: bool) -> Arc<Self> {
        let mut label = String::from(if by_cluster_ip { " cluster-ip" } else { "" });
        if let Some((version, tls)) = &protocol {
            label += if *version == BackendProtocol::Http2 { " h2" } else { " http" };
            let digest = tls.as_ref().map(|tls| xxh3_64(&serde_json::to_vec(tls).unwrap_or_default()));
            label.extend(digest.map(|digest| format!(" tls-{digest:016x}")));
        }
        Arc::new(Self { label, protocol, by_cluster_ip })
    }

    pub(crate) fn protocol(&self) -> Option<BackendProtocol> {
        self.protocol.as_ref().map(|(version, _)| *version)
    }

    /// About what it adds to each backend in a proxy's configuration.
    pub(crate) fn bytes(&self) -> usize {
        serde_json::to_vec(&self.protocol).map_or(0, |json| json.len())
    }
}

impl PartialEq for BackendOptions {
    fn eq(&self, other: &Self) -> bool {
        self.label == other.label
    }
}

impl Eq for BackendOptions {}

impl PartialOrd for BackendOptions {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for BackendOptions {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.label.cmp(&other.label)
    }
}
