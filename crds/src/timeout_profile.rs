use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Resolution, Status, Timeout};

/// Durations are written like 500ms or 1m30s, and 0s switches a timeout off. Each field comes from the route's
/// profile, else the tenant's, else the one named `default`, else the built-in value.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "evenkeel.io",
    version = "v1alpha1",
    kind = "TimeoutProfile",
    shortname = "tprof",
    category = "evenkeel",
    status = "Status",
    doc = "A TimeoutProfile is a set of timeouts for tenants and routes to use. A change applies to open connections too.",
    printcolumn(name = "Resolution", type_ = "string", json_path = ".spec.resolution"),
    printcolumn(name = "Accepted", type_ = "string", json_path = ".status.conditions[?(@.type=='Accepted')].status"),
    printcolumn(
        name = "Programmed",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Programmed')].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct TimeoutProfileSpec {
    /// Deadlines round up to a multiple of this, from 1ms to 1s, so that those close together share one wake-up.
    /// Built in: 10ms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolution: Option<Resolution>,
    /// One attempt to connect to one endpoint, with its TLS handshake. The answer is 504 when no attempt is left.
    /// Built in: 5s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connect: Option<Timeout>,
    /// From the end of the request to the head of the backend's response; then 504. Built in: 60s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_header: Option<Timeout>,
    /// With no byte of a body, stream or tunnel in either direction. Built in: 5m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream_idle: Option<Timeout>,
    /// The whole exchange, from the request's head to the response's last byte. Built in: 0s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<Timeout>,
    /// An unused backend connection in the pool. Built in: 30s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend_idle: Option<Timeout>,
    /// These run before a route is known, so the tenant's profile or `default` decides, never a route's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<ConnectionTimeouts>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionTimeouts {
    /// From accepting a connection to the end of its TLS handshake. Built in: 10s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_handshake: Option<Timeout>,
    /// From the first byte of a request head to its last; then 408. Built in: 10s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_header: Option<Timeout>,
    /// A client connection with no request in progress. Built in: 75s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_alive: Option<Timeout>,
}
