//! Finds the tenant, the route and the certificate for a connection's port, a canonical host and a path's match key.

mod certificates;
mod conditions;
mod host;
mod listeners;
mod matches;
mod parameters;
mod regex_conditions;
mod regex_search;
mod search;
#[cfg(test)]
mod tests;

use std::hash::Hash;
use std::sync::Arc;

use evenkeel_config::{HostKey, HostPattern, ListenPort, Listener, ListenerMode, Name, Port, WildcardDepth};
use foldhash::HashMap;

pub use self::certificates::{CertificateNames, choose_certificate};
pub use self::conditions::RouteQuery;
pub use self::host::Host;
pub use self::matches::{Matches, RouteMatch};
pub use self::regex_search::RegexJob;
pub use self::search::RouteSearch;
use crate::peer::PortId;

#[derive(Clone, Default)]
pub struct Router {
    /// Those of the proxy's own ports. The grants among them hold on every port.
    main: Hosts,
    others: HashMap<Name, Hosts>,
    ports: HashMap<ListenPort, (PortId, Arc<Port>)>,
    listeners: HashMap<Name, Arc<Listener>>,
    listeners_by_place: HashMap<(ListenPort, HostPattern), Arc<Listener>>,
    /// How many on each port speak HTTP, if any does.
    http_listeners: HashMap<ListenPort, usize>,
    /// Counts the changes to the ports and the listeners.
    version: u64,
}

#[derive(Clone, Default)]
struct Hosts {
    exact: HashMap<Name, Arc<Host>>,
    one_label: HashMap<Name, Arc<Host>>,
    any_labels: HashMap<Name, Arc<Host>>,
    any: Option<Arc<Host>>,
}

impl Router {
    pub fn set_host(&mut self, key: &HostKey, host: Option<Arc<Host>>) {
        if &*key.listener == HostKey::MAIN_LISTENER {
            return self.main.set(&key.pattern, host);
        }
        let hosts = self.others.entry(key.listener.clone()).or_default();
        hosts.set(&key.pattern, host);
        if hosts.is_empty() {
            self.others.remove(&key.listener);
        }
    }

    pub fn set_port(&mut self, number: u16, port: Option<Arc<Port>>) {
        self.version += 1;
        set(&mut self.ports, &ListenPort::Port(number), port.map(|port| (PortId::new(number, &port), port)));
    }

    pub fn set_udp_port(&mut self, number: u16, port: Option<Arc<Port>>) {
        set(&mut self.ports, &ListenPort::UdpPort(number), port.map(|port| (PortId::of_udp(number, &port), port)));
    }

    pub fn set_listener(&mut self, name: &Name, listener: Option<Arc<Listener>>) {
        self.version += 1;
        let place = |listener: &Listener| (listener.listen_port, listener.hostname.clone());
        let old = set(&mut self.listeners, name, listener.clone());
        let speaks_http = |listener: &&Listener| listener.mode == ListenerMode::Http;
        if let Some(new) = listener.as_deref().filter(speaks_http) {
            *self.http_listeners.entry(new.listen_port).or_default() += 1;
        }
        if let Some(old) = old.as_deref().filter(speaks_http) {
            let left = self.http_listeners.get(&old.listen_port).map(|count| count - 1);
            set(&mut self.http_listeners, &old.listen_port, left.filter(|left| *left > 0));
        }
        // Its place may have gone to another already.
        if let Some(old) = old
            && self.listeners_by_place.get(&place(&old)).is_some_and(|current| Arc::ptr_eq(current, &old))
        {
            self.listeners_by_place.remove(&place(&old));
        }
        self.listeners_by_place.extend(listener.map(|listener| (place(&listener), listener)));
    }

    /// Whether the port is still what it was. The proxy's own always are.
    pub fn is_open(&self, port_id: Option<PortId>) -> bool {
        port_id.is_none_or(|port_id| self.port(port_id).is_some())
    }

    /// With no `port_id`, for one of the proxy's own ports.
    pub fn matches<'n>(&self, port_id: Option<PortId>, over_tls: bool, name: &'n str) -> Matches<'_, 'n> {
        let Some(port_id) = port_id else {
            let listen_port = if over_tls { ListenPort::Https } else { ListenPort::Http };
            return Matches::new(self, Some(listen_port), name, Some(&self.main), None);
        };
        match self.port(port_id) {
            Some(port) => {
                let hosts = self.others.get(&port.hosts);
                Matches::new(self, Some(port_id.listen_port()), name, hosts, Some(&self.main))
            }
            None => Matches::new(self, None, name, None, None),
        }
    }

    pub fn has_listeners(&self) -> bool {
        !self.listeners.is_empty()
    }

    /// `None` once it has closed.
    pub fn port(&self, port_id: PortId) -> Option<&Port> {
        self.ports.get(&port_id.listen_port()).filter(|(current, _)| *current == port_id).map(|(_, port)| &**port)
    }
}

impl Hosts {
    fn set(&mut self, pattern: &HostPattern, host: Option<Arc<Host>>) {
        match pattern {
            HostPattern::Exact(name) => set(&mut self.exact, name, host),
            HostPattern::Wildcard { suffix, depth: WildcardDepth::OneLabel } => set(&mut self.one_label, suffix, host),
            HostPattern::Wildcard { suffix, depth: WildcardDepth::AnyLabels } => {
                set(&mut self.any_labels, suffix, host)
            }
            HostPattern::Any => std::mem::replace(&mut self.any, host),
        };
    }

    fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.one_label.is_empty() && self.any_labels.is_empty() && self.any.is_none()
    }
}

fn set<K: Clone + Eq + Hash, V>(table: &mut HashMap<K, V>, key: &K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => table.insert(key.clone(), value),
        None => table.remove(key),
    }
}
