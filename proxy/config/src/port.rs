//! Ports that open and close with the configuration, and the listeners that divide a port by host name.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{ClientCertificate, HostPattern, Name, is_default};

/// Where a connection comes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ListenPort {
    /// The proxy's own ports, whatever their numbers.
    Http,
    Https,
    /// By its number on the node.
    Port(u16),
    UdpPort(u16),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Port {
    /// The number that clients dial.
    pub public: u16,
    pub over_tls: bool,
    /// The `listener` in the keys of its hosts.
    pub hosts: Name,
    /// Its connections are relayed as they come, with no look at their bytes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_relayed: bool,
    /// Every connection begins with a PROXY protocol header, whoever makes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expects_proxy_header: bool,
}

/// Some of the host names of one port. No two listeners have the same port and hostname.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listener {
    #[serde(rename = "entrance")]
    pub listen_port: ListenPort,
    pub hostname: HostPattern,
    /// Names that match one of these are another listener's.
    pub except: Vec<HostPattern>,
    /// Whose it is, which need not be the tenant of its routes.
    pub tenant: Name,
    pub key_pairs: Vec<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: ListenerMode,
    /// For the handshake. Its routes have the same as a guard, since a request may come on another's connection.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_certificate: Option<Arc<ClientCertificate>>,
}

/// What becomes of a listener's connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ListenerMode {
    #[default]
    Http,
    /// They are relayed, with any TLS that is in them.
    Passthrough,
    /// The proxy ends their TLS, and relays what is inside.
    Terminate,
}

impl Listener {
    pub fn takes(&self, listen_port: ListenPort, host: &str) -> bool {
        self.listen_port == listen_port
            && self.hostname.matches(host)
            && !self.except.iter().any(|pattern| pattern.matches(host))
    }
}
