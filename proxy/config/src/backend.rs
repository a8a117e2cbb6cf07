use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::KeyPair;

/// Where requests go. A backend is used by one tenant only, so its connection pools are that tenant's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backend {
    pub endpoints: Vec<SocketAddr>,
    pub protocol: BackendProtocol,
    pub tls: Option<BackendTls>,
}

impl Backend {
    /// Whether a connection made for one would do for the other.
    pub fn connects_like(&self, other: &Self) -> bool {
        self.protocol == other.protocol && self.tls == other.tls
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum BackendProtocol {
    #[default]
    Http1,
    Http2,
    /// A client's own bytes, over a connection for each of its own.
    Tcp,
    Udp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackendTls {
    pub server_name: String,
    /// PEM certificates, one of which must vouch for the backend. With `None` it is not verified.
    pub authorities: Option<String>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub options: TlsOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsOptions {
    /// The handshake has no server name.
    pub hides_name: bool,
    /// What the proxy presents, if the backend asks.
    pub identity: Option<KeyPair>,
    pub max_intermediates: Option<u8>,
    pub versions: TlsVersions,
    /// The certificate must have one of these, in place of the server name.
    pub subject_names: Vec<SubjectName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SubjectName {
    Dns(String),
    Uri(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TlsVersions {
    #[default]
    Both,
    Only12,
    Only13,
}
