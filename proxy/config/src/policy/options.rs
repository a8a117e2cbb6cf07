//! The features of a route that keep nobody out, so that a proxy which lacks them can serve it without.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Balancing, Canary, ClientLimits, Compression, Cors, ErrorPages, Forwarding, Mirror, Pacing, Replacement,
    ResponseRewrites, RetryRules, Script,
};
use crate::is_default;

/// Each field is left out of a message while it is unused.
macro_rules! options {
    ($($(#[$doc:meta])* $field:ident: $kind:ty,)*) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct RouteOptions {
            $($(#[$doc])* #[serde(skip_serializing_if = "is_default")] pub $field: $kind,)*
        }
    };
}

options! {
    origin: RouteOrigin,
    forwarding: Option<Arc<Forwarding>>,
    /// The one for all of the tenant's routes on the host. It runs first.
    host_script: Option<Arc<Script>>,
    /// In bytes. It can only lower the tenant's limit.
    max_body: u64,
    cors: Option<Arc<Cors>>,
    script: Option<Arc<Script>>,
    /// Gives the script its first groups, and `rewrite` its own.
    path_regex: Option<String>,
    rewrite: Option<Arc<Replacement>>,
    /// A redirect to a path gets no scheme and host put before it.
    has_relative_redirects: bool,
    /// In place of the host's own, and after the scripts.
    https_redirect: Option<HttpsRedirect>,
    client_limits: Option<Arc<ClientLimits>>,
    /// The backend gets the request only when the proxy has all of its body, up to a bound.
    buffers_request: bool,
    mirrors: Vec<Mirror>,
    canary: Option<Arc<Canary>>,
    balancing: Option<Arc<Balancing>>,
    retries: Option<Arc<RetryRules>>,
    timeouts: BackendTimeouts,
    error_pages: Option<Arc<ErrorPages>>,
    response_rewrites: Option<Arc<ResponseRewrites>>,
    /// The value of `Strict-Transport-Security`.
    hsts: Option<Arc<str>>,
    gzip: Option<Arc<Compression>>,
    brotli: Option<Arc<Compression>>,
    pacing: Option<Pacing>,
    /// Of the PROXY protocol header that a relayed connection's backend gets first.
    proxy_protocol: Option<ProxyProtocol>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProxyProtocol {
    V1,
    V2,
}

/// Where a route comes from, for its variables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RouteOrigin {
    pub namespace: Arc<str>,
    pub ingress: Arc<str>,
    pub service: String,
    pub port: String,
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpsRedirect {
    pub status: u16,
    pub keeps_trailing_slash: bool,
    pub has_port: bool,
}

/// In seconds, and in place of the built-in timeouts. None exceeds one that a profile sets. Zero leaves one as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackendTimeouts {
    pub connect: u32,
    /// Between two writes, and between two reads.
    pub send: u32,
    pub read: u32,
}
