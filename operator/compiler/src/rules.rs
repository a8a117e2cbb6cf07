use std::collections::BTreeSet;

use evenkeel_config::{Name, Settings, Timeouts};
use ipnet::IpNet;

use crate::decode::{ObjectName, Protocol};
use crate::{GatewayRules, InstallRules};

/// What holds for the whole installation.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Passed on to the proxies, with the default timeouts and certificate filled in.
    pub settings: Settings,
    pub default_certificate: Option<ObjectName>,
    pub allow_external_names: bool,
    /// Never in a cluster, where loopback is the node's own.
    pub allow_loopback: bool,
    /// Files seldom hold every namespace, so there one that is missing is no fault.
    pub knows_namespaces: bool,
    pub route_metrics: bool,
    pub install: InstallRules,
    pub gateways: GatewayRules,
    pub nginx: NginxRules,
}

/// What is taken over from ingress-nginx.
#[derive(Clone, Debug, Default)]
pub struct NginxRules {
    pub classes: BTreeSet<Name>,
    /// Ingresses with no class are adopted too, whichever class is the default.
    pub without_class: bool,
    pub config_map: Option<ObjectName>,
    /// The Service for errors, and for the paths of an adopted host that no rule takes.
    pub default_backend: Option<ObjectName>,
    /// The Ingresses that are served without their ModSecurity, Lua and FastCGI.
    pub waivers: BTreeSet<ObjectName>,
    /// Without this, adopted Ingresses are served as if they had no `ssl-passthrough`.
    pub ssl_passthrough: bool,
    /// The ConfigMaps that lead ports to Services.
    pub tcp_services: Option<ObjectName>,
    pub udp_services: Option<ObjectName>,
}

impl NginxRules {
    pub fn port_maps(&self) -> impl Iterator<Item = (&ObjectName, Protocol)> {
        let tcp = self.tcp_services.iter().map(|name| (name, Protocol::Tcp));
        tcp.chain(self.udp_services.iter().map(|name| (name, Protocol::Udp)))
    }
}

impl Rules {
    pub(crate) fn settings(&self, timeouts: Timeouts, proxy_protocol_peers: Vec<IpNet>) -> Settings {
        let default_key_pair = self.default_certificate.as_ref().map(|secret| secret.to_string().into());
        let answers_health_checks = !self.nginx.classes.is_empty();
        Settings { timeouts, default_key_pair, proxy_protocol_peers, answers_health_checks, ..self.settings.clone() }
    }
}
