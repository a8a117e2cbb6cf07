//! ingress-nginx's `tcp-services` and `udp-services` ConfigMaps.
//!
//! Each entry stands for a Gateway and a route in its Service's namespace, so its traffic is that tenant's.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_config::ProxyProtocol;

use crate::Compiler;
use crate::decode::{
    BackendRef, Binding, Effect, Gateway, Kind, Listener, ObjectId, ObjectName, ParentRef, Port, Problem, Protocol,
    Purpose, Reason, RouteSpec, relaying,
};
use crate::gateways::IMPLIED_CLASS;

const MAX_ENTRIES: usize = 1024;

#[derive(Default)]
pub(crate) struct PortMaps {
    /// The Gateways and routes that entries stand for, each with its ConfigMap and key.
    implied: BTreeMap<ObjectId, (ObjectName, String)>,
    faults: BTreeMap<ObjectName, Vec<Problem>>,
}

/// `namespace/service:port`, and then `:PROXY` if clients send that header, and again if the backend wants it.
struct Entry {
    listener: Listener,
    service: ObjectName,
    port: Port,
    proxy_protocol: Option<ProxyProtocol>,
}

impl Entry {
    fn parse(key: &str, text: &str, protocol: Protocol) -> Result<Self, String> {
        let number = |text: &str| text.parse::<u16>().ok().filter(|port| *port > 0);
        let mut listener =
            Listener::new(key.into(), number(key).ok_or("the key must be a port from 1 to 65535")?, protocol);
        let malformed =
            || format!("{text:?} must be written NAMESPACE/SERVICE:PORT, and for TCP may go on with :PROXY or ::PROXY");
        let mut parts = text.trim().split(':');
        let service = parts.next().and_then(|name| name.parse().ok()).ok_or_else(malformed)?;
        let port = parts.next().filter(|port| !port.is_empty()).ok_or_else(malformed)?;
        let switches: Vec<_> = parts.map(str::to_ascii_uppercase).collect();
        let is_known = |switch: &String| switch.is_empty() || switch == "PROXY" && protocol == Protocol::Tcp;
        if switches.len() > 2 || !switches.iter().all(is_known) {
            return Err(malformed());
        }
        let is_on = |index: usize| switches.get(index).is_some_and(|switch| !switch.is_empty());
        listener.expects_proxy_header = is_on(0);
        let port = number(port).map_or_else(|| Port::Name(port.into()), Port::Number);
        Ok(Self { listener, service, port, proxy_protocol: is_on(1).then_some(ProxyProtocol::V1) })
    }
}

impl PortMaps {
    /// The ConfigMap that an object comes from, if nobody wrote it.
    pub(crate) fn source_of(&self, id: &ObjectId) -> Option<ObjectId> {
        self.implied.get(id).map(|(name, _)| Kind::ConfigMap.id(name.clone()))
    }
}

impl Compiler {
    pub fn is_port_map(&self, id: &ObjectId) -> bool {
        id.kind == Kind::ConfigMap && self.rules.nginx.port_maps().any(|(name, _)| *name == id.name)
    }

    pub(crate) fn follow_port_map(&mut self, map: &ObjectName) {
        let data = self.config_maps.get(map).cloned().unwrap_or_default();
        let protocols: Vec<_> =
            self.rules.nginx.port_maps().filter(|(name, _)| *name == map).map(|(_, it)| it).collect();
        let mut earlier: BTreeMap<_, _> =
            self.port_maps.implied.extract_if(.., |_, (source, _)| source == map).collect();
        let mut faults = Vec::new();
        for (key, text) in data.iter().take(MAX_ENTRIES) {
            for protocol in &protocols {
                let ids = match Entry::parse(key, text, *protocol) {
                    Ok(entry) => self.set_entry(entry).into(),
                    Err(why) => {
                        faults.push(Reason::Invalid.in_field(format!("data.{key}"), why));
                        // Its last good version stays.
                        Vec::from_iter(earlier.iter().filter(|(_, (_, own))| own == key).map(|(id, _)| id.clone()))
                    }
                };
                for id in ids {
                    earlier.remove(&id);
                    self.port_maps.implied.insert(id, (map.clone(), key.clone()));
                }
            }
        }
        if data.len() > MAX_ENTRIES {
            faults
                .push(Reason::TooManyRoutes.in_field("data", format!("only the first {MAX_ENTRIES} ports are served")));
        }
        for id in earlier.into_keys() {
            match id.kind {
                Kind::Gateway => self.stale.gateways |= self.gateways.set(&id.name, None),
                _ => self.set_route(&id, None),
            }
        }
        self.port_maps.faults.insert(map.clone(), faults);
    }

    fn set_entry(&mut self, Entry { listener, service, port, proxy_protocol }: Entry) -> [ObjectId; 2] {
        let (kind, purpose) = if listener.protocol == Protocol::Udp {
            (Kind::UdpRoute, Purpose::Udp)
        } else {
            (Kind::TcpRoute, Purpose::Tcp)
        };
        // No object in a cluster can have a colon in its name.
        let name = service.sibling(&format!("{}-services:{}", listener.protocol.scheme(), listener.port).into());
        self.stale.gateways |= self.gateways.set(&name, Some(Arc::new(Gateway::implied(IMPLIED_CLASS, listener))));
        let mut route = RouteSpec::new(i64::MIN, Binding::Gateways(vec![ParentRef::to_all_of(name.clone())]));
        let effect = Effect::Forward(BackendRef::new("spec", service, port, purpose));
        route.rules.insert(None, vec![relaying(effect, proxy_protocol)]);
        self.set_route(&kind.id(name.clone()), Some(Arc::new(route)));
        [Kind::Gateway.id(name.clone()), kind.id(name)]
    }

    pub(crate) fn problems_of_port_map(&self, map: &ObjectName) -> Vec<Problem> {
        let mut problems = self.port_maps.faults.get(map).cloned().unwrap_or_default();
        for (id, (_, key)) in self.port_maps.implied.iter().filter(|(_, (source, _))| source == map) {
            let found = self.problems_of(id).into_iter().flatten();
            problems.extend(found.map(|problem| {
                problem.without_field().introduced_by(&format!("port {key}")).at(format!("data.{key}"))
            }));
        }
        problems
    }
}
