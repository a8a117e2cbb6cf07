//! What proxies tell the operator of tenants' traffic, and the shares of the cluster's limits that it gives them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Name;

/// How often a proxy reports while it has anything to say, and the operator shares the limits out.
pub const REPORT_EVERY: Duration = Duration::from_millis(250);
/// A node closes a connection that turns out to be over the cluster's limit only while it is younger than this.
pub const PROBATION: Duration = Duration::from_secs(3);

/// One node's, since its last.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct UsageReport {
    /// By the node's own clock, so that reports which are held up and arrive together are not taken for a burst.
    pub ended: Duration,
    pub span: Duration,
    pub tenants: Vec<(Name, Usage)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    #[serde(skip_serializing_if = "crate::is_default")]
    pub demand: Demand,
    /// The [fields](Limit::field) of the limits that it has been over.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exceeded: Vec<String>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub is_dry_run: bool,
}

/// What a tenant would have used with no limit for the cluster. Only what has such a limit is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Demand {
    pub requests: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// At the end of the span.
    pub open_connections: u32,
    pub refused_connections: u32,
}

/// What one node may let through of a tenant that wants more than its limits. With `None` it may use the whole limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeShare {
    pub requests_per_second: Option<f64>,
    pub bytes_in_per_second: Option<f64>,
    pub bytes_out_per_second: Option<f64>,
    pub connections: Option<ConnectionShare>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConnectionShare {
    /// With this many open, the next is refused.
    pub admit: u32,
    /// Past this many, those on [`PROBATION`] are closed.
    pub keep: u32,
}

/// Something in a tenant's terms that its traffic can be over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Connections,
    Requests,
    Bytes,
    ConnectionsPerNode,
    InFlightPerNode,
    RequestsPerNode,
    BytesPerNode,
    RequestBody,
    /// Its share of a node that runs short of memory or descriptors.
    Weight,
}

impl Limit {
    pub const ALL: [Self; 9] = [
        Self::Connections,
        Self::Requests,
        Self::Bytes,
        Self::ConnectionsPerNode,
        Self::InFlightPerNode,
        Self::RequestsPerNode,
        Self::BytesPerNode,
        Self::RequestBody,
        Self::Weight,
    ];

    /// In a TenantPolicy.
    pub fn field(self) -> &'static str {
        match self {
            Self::Connections => "limits.connections",
            Self::Requests => "limits.requestsPerSecond",
            Self::Bytes => "limits.bytesPerSecond",
            Self::ConnectionsPerNode => "limitsPerNode.connections",
            Self::InFlightPerNode => "limitsPerNode.inFlightRequests",
            Self::RequestsPerNode => "limitsPerNode.requestsPerSecond",
            Self::BytesPerNode => "limitsPerNode.bytesPerSecond",
            Self::RequestBody => "requestBody.max",
            Self::Weight => "budget.weight",
        }
    }

    pub fn with_field(field: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|limit| limit.field() == field)
    }
}
