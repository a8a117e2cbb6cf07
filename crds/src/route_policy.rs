use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Bounded, ByteCount};

/// Several policies may have one target if they set different fields.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "evenkeel.io",
    version = "v1alpha1",
    kind = "RoutePolicy",
    namespaced,
    shortname = "rpol",
    category = "evenkeel",
    status = "RoutePolicyStatus",
    doc = "A RoutePolicy adds guards and options to Ingresses and routes of its namespace. One that cannot be honoured \
           closes its targets.",
    printcolumn(name = "Target", type_ = "string", json_path = ".spec.targetRefs[0].name"),
    printcolumn(
        name = "Accepted",
        type_ = "string",
        json_path = ".status.ancestors[0].conditions[?(@.type=='Accepted')].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RoutePolicySpec {
    /// What it applies to.
    #[schemars(length(min = 1, max = 16))]
    pub target_refs: Vec<TargetRef>,
    /// Who may call, by the client's address. Others get 403, or on a TCP, TLS or UDP route nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addresses: Option<AddressLists>,
    /// Callers need a name and a password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basic_auth: Option<BasicAuth>,
    /// A service says whether to let each request in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_auth: Option<ExternalAuth>,
    /// For each client's address, on each node, over all the targets together. Past them the answer is 429.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_limits: Option<ClientLimits>,
    /// Sets Strict-Transport-Security on responses over TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hsts: Option<Hsts>,
    /// Compresses responses with brotli or gzip, as the client accepts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
    /// A service answers in place of some errors, the backend's or the proxy's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_pages: Option<ErrorPages>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TargetRef {
    /// networking.k8s.io for an Ingress, and gateway.networking.k8s.io for a route. It may be left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Ingress, HTTPRoute, GRPCRoute, TLSRoute, TCPRoute or UDPRoute.
    #[schemars(extend("enum" = ["Ingress", "HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute"]))]
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// The name of one of a route's rules. Without it, all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AddressLists {
    /// Addresses or CIDR ranges. With this list, even an empty one, every other client is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub allow: Option<Vec<String>>,
    /// These are refused even if they are allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub deny: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BasicAuth {
    /// A Secret with an htpasswd file under the key `auth`.
    pub secret_name: String,
    /// What a browser may show when it asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub realm: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ExternalAuth {
    /// It gets a GET with the request's headers. 2xx lets the request in, 401 and 403 go to the client, and anything
    /// else is a 500.
    pub service: ServiceRef,
    /// The path that it is asked for. Without it, `/`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The backend gets these from its answer, and never from the client.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub response_headers: Option<Vec<String>>,
    /// Where a 401 sends the client. The parameter `rd` is added, with the URL to come back to.
    #[serde(rename = "signInURL", skip_serializing_if = "Option::is_none")]
    pub sign_in_url: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ServiceRef {
    /// A Service of the policy's namespace.
    pub name: String,
    /// The number of one of its ports.
    pub port: Bounded<1, 65535>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClientLimits {
    /// On a TCP, TLS or UDP route, each new connection or session counts as a request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_per_second: Option<Bounded<1, 1_000_000>>,
    /// The same, by the minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_per_minute: Option<Bounded<1, 1_000_000>>,
    /// So many times each rate may come at once. Without it, 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burst_multiple: Option<Bounded<0, 1000>>,
    /// Requests in progress, or connections and sessions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_flight_requests: Option<Bounded<1, 1_000_000>>,
    /// Addresses or CIDR ranges that have no limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub exempt: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Hsts {
    /// How long a browser is to insist on HTTPS. Without it, a year.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_age_seconds: Option<Bounded<0, 315_360_000>>,
    /// Whether that holds for the names below the host too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub include_subdomains: Option<bool>,
    /// Whether browsers may list the host in advance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preload: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Compression {
    /// A response that is known to be shorter goes as it is. Without it, 256.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_size: Option<ByteCount>,
    /// Media types, or `*`. Without it, HTML, CSS, plain text, JavaScript, JSON, XML and SVG.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub types: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ErrorPages {
    /// It is asked for `/`, with the status in X-Code and the request's target in X-Original-URI.
    pub service: ServiceRef,
    /// Those that it answers for.
    #[schemars(length(min = 1, max = 64))]
    pub statuses: Vec<Bounded<400, 599>>,
}

/// Written by the operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RoutePolicyStatus {
    /// One for each target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ancestors: Option<Vec<AncestorStatus>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AncestorStatus {
    /// The target.
    pub ancestor_ref: TargetRef,
    /// The controller that serves it.
    pub controller_name: String,
    /// Accepted and ResolvedRefs.
    pub conditions: Vec<Condition>,
}
