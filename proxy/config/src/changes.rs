use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Backend, Collector, EndpointChanges, Host, HostKey, HostPattern, KeyPair, Listener, Name, Port, Profile,
    RouteLabels, StripLists, Tenant, Timeouts, WildcardDepth,
};

/// A whole configuration. Its parts refer to each other by name, so that each can change alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    pub settings: Arc<Settings>,
    pub tenants: BTreeMap<Name, Arc<Tenant>>,
    pub profiles: BTreeMap<Name, Arc<Profile>>,
    pub backends: BTreeMap<Name, Arc<Backend>>,
    pub key_pairs: BTreeMap<Name, Arc<KeyPair>>,
    pub sources: BTreeMap<Name, Arc<RouteLabels>>,
    pub hosts: BTreeMap<HostKey, Arc<Host>>,
    pub listeners: BTreeMap<Name, Arc<Listener>>,
    /// By their numbers on the node.
    pub ports: BTreeMap<u16, Arc<Port>>,
    pub udp_ports: BTreeMap<u16, Arc<Port>>,
}

/// What holds for all tenants, and for connections whose tenant is not yet known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub timeouts: Timeouts,
    pub strip: StripLists,
    /// Peers whose word on the client's address is believed.
    pub trusted_peers: Vec<IpNet>,
    /// Which of [`Self::FORWARDING_HEADERS`] they are believed for. With none, [`Self::USUALLY_TRUSTED_HEADERS`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trusted_headers: Vec<String>,
    /// Whether connections from trusted peers begin with a PROXY protocol header.
    pub proxy_protocol: bool,
    pub default_key_pair: Option<Name>,
    pub access_log: bool,
    /// Connections from these begin with a PROXY protocol header too, and they are trusted for nothing else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proxy_protocol_peers: Vec<IpNet>,
    /// `/healthz` gets 200 on a host that no route names.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub answers_health_checks: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collector: Option<Collector>,
}

/// Sets one part, or with `None` removes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Settings(Arc<Settings>),
    Tenant(Name, Option<Arc<Tenant>>),
    Profile(Name, Option<Arc<Profile>>),
    Backend(Name, Option<Arc<Backend>>),
    /// Of no effect on a backend that is not there.
    Endpoints(Name, Arc<EndpointChanges>),
    KeyPair(Name, Option<Arc<KeyPair>>),
    Source(Name, Option<Arc<RouteLabels>>),
    Host(HostKey, Option<Arc<Host>>),
    Listener(Name, Option<Arc<Listener>>),
    Port(u16, Option<Arc<Port>>),
    UdpPort(u16, Option<Arc<Port>>),
}

impl Settings {
    /// What a proxy further out may say of the client. A trusted one is always believed for `x-forwarded-for`.
    pub const FORWARDING_HEADERS: [&str; 9] = [
        "forwarded",
        "x-forwarded-for",
        "x-forwarded-host",
        "x-forwarded-port",
        "x-forwarded-proto",
        "x-forwarded-scheme",
        "x-forwarded-ssl",
        "x-original-forwarded-for",
        "x-scheme",
    ];

    /// Many load balancers pass the host, the port and `Forwarded` on as their clients wrote them.
    pub const USUALLY_TRUSTED_HEADERS: [&str; 5] =
        ["x-forwarded-proto", "x-forwarded-scheme", "x-forwarded-ssl", "x-original-forwarded-for", "x-scheme"];
}

impl Change {
    /// Names the part that it sets, for people. No two parts have the same.
    pub fn subject(&self) -> String {
        match self {
            Self::Settings(_) => "settings".to_owned(),
            Self::Tenant(name, _) => format!("tenant {name}"),
            Self::Profile(name, _) => format!("profile {name}"),
            Self::Backend(name, _) | Self::Endpoints(name, _) => format!("backend {name}"),
            Self::KeyPair(name, _) => format!("key pair {name}"),
            Self::Source(name, _) => format!("source {name}"),
            Self::Host(HostKey { listener, pattern }, _) => match pattern {
                HostPattern::Wildcard { depth: WildcardDepth::AnyLabels, .. } => {
                    format!("host *{pattern} on {listener}")
                }
                _ => format!("host {pattern} on {listener}"),
            },
            Self::Listener(name, _) => format!("listener {name}"),
            Self::Port(number, _) => format!("port {number}"),
            Self::UdpPort(number, _) => format!("UDP port {number}"),
        }
    }
}

impl Config {
    /// Returns whether it made a difference.
    pub fn apply(&mut self, change: &Change) -> bool {
        match change {
            Change::Settings(settings) => std::mem::replace(&mut self.settings, settings.clone()) != *settings,
            Change::Tenant(name, tenant) => set(&mut self.tenants, name, tenant),
            Change::Profile(name, profile) => set(&mut self.profiles, name, profile),
            Change::Backend(name, backend) => set(&mut self.backends, name, backend),
            Change::Endpoints(name, changes) => {
                let backend = self.backends.get(name).map(|backend| changes.applied_to(backend));
                set(&mut self.backends, name, &backend)
            }
            Change::KeyPair(name, pair) => set(&mut self.key_pairs, name, pair),
            Change::Source(name, source) => set(&mut self.sources, name, source),
            Change::Host(key, host) => set(&mut self.hosts, key, host),
            Change::Listener(name, listener) => set(&mut self.listeners, name, listener),
            Change::Port(number, port) => set(&mut self.ports, number, port),
            Change::UdpPort(number, port) => set(&mut self.udp_ports, number, port),
        }
    }

    /// The same change to this configuration, in its shortest form.
    pub fn as_difference(&self, change: Change) -> Change {
        if let Change::Backend(name, Some(new)) = &change
            && let Some(changes) = self.backends.get(name).and_then(|old| EndpointChanges::leading_to(old, new))
        {
            return Change::Endpoints(name.clone(), Arc::new(changes));
        }
        change
    }

    /// What turns `self` into `target`.
    pub fn changes_to(&self, target: &Self) -> Vec<Change> {
        let settings = (self.settings != target.settings).then(|| Change::Settings(target.settings.clone()));
        settings
            .into_iter()
            .chain(differences(&self.tenants, &target.tenants, Change::Tenant))
            .chain(differences(&self.profiles, &target.profiles, Change::Profile))
            .chain(differences(&self.backends, &target.backends, Change::Backend))
            .chain(differences(&self.key_pairs, &target.key_pairs, Change::KeyPair))
            .chain(differences(&self.sources, &target.sources, Change::Source))
            .chain(differences(&self.hosts, &target.hosts, Change::Host))
            .chain(differences(&self.listeners, &target.listeners, Change::Listener))
            .chain(differences(&self.ports, &target.ports, Change::Port))
            .chain(differences(&self.udp_ports, &target.udp_ports, Change::UdpPort))
            .collect()
    }
}

fn set<K: Ord + Clone, V: PartialEq>(parts: &mut BTreeMap<K, Arc<V>>, key: &K, value: &Option<Arc<V>>) -> bool {
    let old = match value {
        Some(value) => parts.insert(key.clone(), value.clone()),
        None => parts.remove(key),
    };
    old != *value
}

fn differences<K: Ord + Clone, V: PartialEq>(
    from: &BTreeMap<K, Arc<V>>,
    to: &BTreeMap<K, Arc<V>>,
    change: fn(K, Option<Arc<V>>) -> Change,
) -> Vec<Change> {
    let removed = from.keys().filter(|key| !to.contains_key(key)).map(|key| (key, None));
    let set = to.iter().filter(|(key, value)| from.get(key) != Some(value)).map(|(key, value)| (key, Some(value)));
    removed.chain(set).map(move |(key, value)| change(key.clone(), value.cloned())).collect()
}
