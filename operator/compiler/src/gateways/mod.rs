//! Gateways, and what decides where they listen. They are few, so any change lays them all out afresh.

mod addresses;
mod attachment;
mod layout;
mod quota;
mod services;
mod sharing;
mod tls;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evenkeel_config::{self as config, Change, HostPattern, ListenPort, ListenerMode, Name};

use self::addresses::HostPorts;
pub use self::addresses::{GatewayRules, OwnAddress, OwnAddressRules};
pub(super) use self::attachment::{Attached, Attachment, MAX_BYTES, Parent};
pub(super) use self::layout::{Layout, LayoutInputs, Placed};
pub use self::services::ServiceExtras;
pub(super) use self::sharing::{CLAIM_PREFIX, is_listeners_claim};
pub(super) use self::tls::ListenerTls;
use super::Claims;
use super::index::{in_namespace, replace};
use crate::decode::{
    CLASS_ADDRESS, Gateway, GatewayClass, GatewayService, Kind, ListenerSet, ObjectId, ObjectName, Problem, Protocol,
    Reason, ReferenceGrant, annotation_field,
};

/// Of the Gateways that stand for ingress-nginx's TCP and UDP ports. No GatewayClass can have this name.
pub(super) const IMPLIED_CLASS: &str = "(ingress-nginx)";

#[derive(Default)]
pub(super) struct Gateways {
    pub(super) classes: BTreeMap<Name, GatewayClass>,
    pub(super) reference_grants: BTreeMap<ObjectName, ReferenceGrant>,
    /// The operator's own, by name.
    pub(super) services: BTreeMap<Name, GatewayService>,
    /// The last version of each that could be served, and why the latest cannot.
    objects: BTreeMap<ObjectName, (Arc<Gateway>, Option<Problem>)>,

    pub(super) sets: BTreeMap<ObjectName, Arc<ListenerSet>>,

    /// Of those in our classes.
    pub(super) layouts: BTreeMap<ObjectName, Layout>,
    /// Those that their listeners may use, whether or not they exist.
    pub(super) secrets: BTreeSet<ObjectName>,
    /// The same for authorities, and for the certificates that they show to backends.
    pub(super) references: BTreeSet<ObjectId>,
    pub(super) own_addresses: BTreeMap<Name, OwnAddress>,
    /// Of the listeners on the nodes' addresses.
    pub(super) claims: Claims,
    host_ports: HostPorts,
}

impl Gateways {
    /// Returns whether it made a difference.
    pub(super) fn set(&mut self, name: &ObjectName, gateway: Option<Arc<Gateway>>) -> bool {
        let entry = gateway.map(|new| {
            let earlier = self.objects.get(name).map(|(earlier, _)| earlier);
            let good = earlier
                .filter(|earlier| new.refusal.is_some() && earlier.refusal.is_none() && earlier.class == new.class);
            (good.map_or_else(|| new.clone(), |good| Arc::new(good.in_place_of(&new))), new.refusal.clone())
        });
        replace(&mut self.objects, name, entry.clone()) != entry
    }

    /// Whether a Gateway names this class, and it is not there.
    pub(crate) fn awaits_class(&self, class: &str) -> bool {
        !self.classes.contains_key(class) && self.objects.values().any(|(gateway, _)| *gateway.class == *class)
    }

    pub(crate) fn permits(&self, from: &ObjectId, to: &ObjectId) -> Result<(), Problem> {
        let namespace = &to.name.namespace;
        let is_permitted = *namespace == from.name.namespace
            || in_namespace(&self.reference_grants, namespace).any(|(_, grant)| grant.permits(from, to));
        is_permitted.then_some(()).ok_or_else(|| {
            Reason::RefNotPermitted.because(format!("no ReferenceGrant in {namespace} lets {from} refer to {to}"))
        })
    }

    pub(super) fn class_refusal(class: &GatewayClass, rules: &GatewayRules) -> Option<Problem> {
        class.refusal.clone().or_else(|| {
            (class.has_own_addresses && !rules.has_own_addresses()).then(|| {
                Reason::InvalidParameters
                    .because("a Gateway can have a Service only with gateway.ownAddress.enabled in the chart")
                    .at(annotation_field(CLASS_ADDRESS))
            })
        })
    }

    /// That of a Gateway or of a ListenerSet, with the Gateway's name.
    pub(super) fn layout_of(&self, parent: &ObjectId) -> Option<(&ObjectName, &Layout)> {
        let name =
            if parent.kind == Kind::Gateway { &parent.name } else { self.sets.get(&parent.name)?.gateway.as_ref()? };
        self.layouts.get_key_value(name)
    }

    /// Returns the Gateways whose layout has changed, and their ListenerSets.
    pub(super) fn lay_out(&mut self, inputs: &LayoutInputs<'_>) -> BTreeSet<ObjectId> {
        let mut sets_of = BTreeMap::<_, Vec<_>>::new();
        for (name, set) in &self.sets {
            sets_of.entry(set.gateway.as_ref()).or_default().push((name, &**set));
        }
        let implied =
            GatewayClass { controller: inputs.install.controller.to_string(), has_own_addresses: false, refusal: None };
        let mut layouts = BTreeMap::new();
        for (name, versions @ (gateway, _)) in &self.objects {
            let class = self.classes.get(&gateway.class).or((*gateway.class == *IMPLIED_CLASS).then_some(&implied));
            if let Some(class) = class.filter(|class| inputs.is_serving && inputs.install.controls(class)) {
                let mut sets = sets_of.remove(&Some(name)).unwrap_or_default();
                sets.sort_by_key(|(_, set)| set.created);
                layouts.insert(name.clone(), Layout::new(name, versions, class, &sets, self, inputs));
            }
        }
        quota::refuse_excess(&mut layouts, &inputs.tuning);
        self.claims = sharing::share_nodes(&mut layouts, inputs);
        // A mistake in its listeners, or a class that is gone for a moment, must not cost a Gateway its address.
        let is_stranded = |name: &ObjectName| match layouts.get(name) {
            Some(layout) => layout.own_addresses.is_some() && layout.listeners.iter().all(|it| it.place.is_err()),
            None => self.objects.get(name).is_some_and(|(gateway, _)| !self.classes.contains_key(&gateway.class)),
        };
        let stranded =
            self.services.values().map(|service| &service.gateway).filter(|name| is_stranded(name)).collect();
        self.own_addresses = self.host_ports.assign(&mut layouts, &self.services, &stranded, inputs);
        self.secrets =
            layouts.values().flat_map(|layout| &layout.listeners).flat_map(|it| it.secrets.clone()).collect();
        self.references = layouts.values().flat_map(|layout| layout.tls.references.clone()).collect();
        let old = std::mem::replace(&mut self.layouts, layouts);
        let mut changed = BTreeSet::new();
        for (name, layout) in
            old.iter().chain(&self.layouts).filter(|(name, _)| old.get(name) != self.layouts.get(name))
        {
            changed.insert(Kind::Gateway.id(name.clone()));
            changed.extend(layout.sets.keys().map(|set| Kind::ListenerSet.id(set.clone())));
        }
        changed
    }

    /// The names under which their hosts are filed.
    pub(super) fn tables(&self) -> BTreeSet<&Name> {
        let listeners = self.layouts.values().flat_map(|layout| &layout.listeners);
        listeners.filter_map(|listener| Some(&listener.place.as_ref().ok()?.hosts)).collect()
    }

    /// What turns the listeners and ports of `config` into theirs.
    pub(super) fn changes_to(&self, config: &config::Config) -> Vec<Change> {
        let mut wanted = config::Config::default();
        for layout in self.layouts.values() {
            let open = || layout.open_listeners();
            for (listener @ Placed { spec, .. }, place) in open() {
                let is_narrower = |other: &HostPattern| *other != spec.hostname && covers(&spec.hostname, other);
                // Nothing is narrower than one name, and most listeners have one.
                let others = (!matches!(spec.hostname, HostPattern::Exact(_))).then(open).into_iter().flatten();
                let siblings = others.filter(|(other, at)| {
                    // Another tenant's ListenerSet takes a name only as another Gateway would: by holding it.
                    let may_take = other.parent.kind == Kind::Gateway || other.owner.tenant == listener.owner.tenant;
                    at.listen_port == place.listen_port && is_narrower(&other.spec.hostname) && may_take
                });
                let configured = config::Listener {
                    listen_port: place.listen_port,
                    hostname: spec.hostname.clone(),
                    except: siblings.map(|(other, _)| other.spec.hostname.clone()).collect(),
                    tenant: listener.owner.tenant.name(),
                    key_pairs: listener.key_pairs.clone(),
                    mode: match spec.protocol {
                        Protocol::Http | Protocol::Https => ListenerMode::Http,
                        Protocol::TlsTerminate => ListenerMode::Terminate,
                        Protocol::TlsPassthrough | Protocol::Tcp | Protocol::Udp => ListenerMode::Passthrough,
                    },
                    client_certificate: listener.terms.client_certificate.clone(),
                };
                wanted.listeners.insert(listener.name.clone(), Arc::new(configured));
                let port = Arc::new(config::Port {
                    public: spec.port,
                    over_tls: spec.protocol.is_over_tls(),
                    hosts: place.hosts.clone(),
                    is_relayed: spec.protocol.is_nameless(),
                    expects_proxy_header: spec.expects_proxy_header,
                });
                match place.listen_port {
                    ListenPort::Port(number) => _ = wanted.ports.insert(number, port),
                    ListenPort::UdpPort(number) => _ = wanted.udp_ports.insert(number, port),
                    ListenPort::Http | ListenPort::Https => {}
                }
            }
        }
        let (listeners, ports, udp_ports) = (config.listeners.clone(), config.ports.clone(), config.udp_ports.clone());
        config::Config { listeners, ports, udp_ports, ..Default::default() }.changes_to(&wanted)
    }
}

/// Whether every name that `narrow` matches is one that `wide` matches.
fn covers(wide: &HostPattern, narrow: &HostPattern) -> bool {
    match (wide, narrow) {
        (HostPattern::Wildcard { .. }, HostPattern::Exact(name) | HostPattern::Wildcard { suffix: name, .. }) => {
            wide == narrow || wide.matches(name)
        }
        _ => *wide == HostPattern::Any || wide == narrow,
    }
}
