//! What makes one backend differ from another.

use std::sync::Arc;

use evenkeel_config::{BackendProtocol, BackendTls, KeyPair, Name};
use xxhash_rust::xxh3::xxh3_64;

use crate::decode::{ObjectName, Port, Purpose};
use crate::quota::json_length;
use crate::tenancy::TenantId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BackendId {
    pub(crate) tenant: TenantId,
    pub(crate) service: ObjectName,
    pub(crate) port: Port,
    /// Never `Subrequests`, which would have the name of one for `Requests`.
    pub(crate) purpose: Purpose,
    pub(crate) options: Option<Arc<BackendOptions>>,
}

/// What an Ingress's annotations, or a route's Gateway, say of its backends.
#[derive(Debug)]
pub(crate) struct BackendOptions {
    /// It tells all the rest apart, in a few letters.
    label: String,
    /// In place of the Service's `appProtocol`. An empty server name stands for the Service's.
    pub(super) protocol: Option<(BackendProtocol, Option<BackendTls>)>,
    pub(super) by_cluster_ip: bool,
    /// Its Service has a BackendTLSPolicy.
    pub(crate) follows_tls_policy: bool,
    /// What the proxy presents under that policy.
    pub(super) identity: Option<Arc<KeyPair>>,
}

impl BackendId {
    pub(crate) fn name(&self) -> Name {
        let purpose = match self.purpose {
            Purpose::Requests | Purpose::Subrequests => "",
            Purpose::Grpc => " grpc",
            Purpose::Tcp => " tcp",
            Purpose::Udp => " udp",
        };
        let options = self.options.as_ref().map_or("", |it| &it.label);
        format!("{} {}:{}{purpose}{options}", self.tenant.name(), self.service, self.port).into()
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
        Arc::new(Self { label, protocol, by_cluster_ip, follows_tls_policy: false, identity: None })
    }

    pub(crate) fn under_tls_policy(identity: Option<Arc<KeyPair>>) -> Arc<Self> {
        let digest = identity.as_ref().map(|pair| xxh3_64(&serde_json::to_vec(pair).unwrap_or_default()));
        let label = digest.map_or_else(|| " tls".to_owned(), |digest| format!(" tls-as-{digest:016x}"));
        Arc::new(Self { label, protocol: None, by_cluster_ip: false, follows_tls_policy: true, identity })
    }

    pub(crate) fn protocol(&self) -> Option<BackendProtocol> {
        self.protocol.as_ref().map(|(version, _)| *version)
    }

    /// About what it adds to each backend in a proxy's configuration.
    pub(crate) fn bytes(&self) -> usize {
        json_length(&(&self.protocol, &self.identity))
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
