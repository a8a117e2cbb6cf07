//! What keeps callers out. A proxy that cannot enforce these must not serve the route.

use std::fmt;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Subrequest, Template};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Guards {
    /// The first that has the client's address decides.
    pub addresses: Arc<[AddressRule]>,
    pub basic: Option<Arc<BasicAuth>>,
    pub external: Option<Arc<ExternalAuth>>,
    /// One of those three is enough.
    pub any_will_do: bool,
    pub client_certificate: Option<Arc<ClientCertificate>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AddressRule {
    Allow(IpNet),
    Deny(IpNet),
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BasicAuth {
    pub realm: String,
    /// Names and password hashes, sorted by name.
    pub users: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExternalAuth {
    pub request: Subrequest,
    /// The backend gets these from its answer, and never from the client.
    pub response_headers: Vec<String>,
    /// Where a 401 sends the client.
    pub sign_in: Option<Template>,
    /// Its cookie is set on errors too.
    pub always_sets_cookie: bool,
    /// With none, no answer is remembered.
    pub cache_key: Option<Template>,
    /// For how many seconds each status is remembered. 0 stands for any.
    pub cache_times: Vec<(u16, u32)>,
    /// Only 200 lets a request in, and the client gets the head of any other answer.
    pub passes_on_refusals: bool,
    /// The backend gets every header of its answer that is not about that answer itself.
    pub passes_on_all_headers: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientCertificate {
    /// PEM, like `revoked`.
    pub authorities: String,
    pub revoked: Option<String>,
    pub max_intermediates: u8,
    pub need: CertificateNeed,
    /// A regular expression that the subject must match.
    pub subject: Option<String>,
    /// Where a client with no valid certificate is sent.
    pub error_page: Option<Template>,
    /// The backend gets the certificate too, besides its names.
    pub is_passed_on: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CertificateNeed {
    Required,
    /// A client may have none, but not a bad one.
    Optional,
    /// The backend is told the verdict, and decides.
    Reported,
}

impl ClientCertificate {
    /// The backend is told the verdict, the subject, the issuer and the certificate in these.
    pub const HEADERS: [&str; 4] =
        ["ssl-client-verify", "ssl-client-subject-dn", "ssl-client-issuer-dn", "ssl-client-cert"];
}

impl ExternalAuth {
    /// It passes on no header, and remembers no answer.
    pub fn new(request: Subrequest) -> Self {
        Self {
            request,
            response_headers: Vec::new(),
            sign_in: None,
            always_sets_cookie: false,
            cache_key: None,
            cache_times: Vec::new(),
            passes_on_refusals: false,
            passes_on_all_headers: false,
        }
    }
}

/// Hashes must never reach a log.
impl fmt::Debug for BasicAuth {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("BasicAuth").field("realm", &self.realm).finish_non_exhaustive()
    }
}
