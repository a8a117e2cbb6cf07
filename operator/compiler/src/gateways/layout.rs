//! Where each listener of a Gateway and of its ListenerSets goes, and with what certificates.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_config::{KeyPair, ListenPort, Name};

use super::tls::{GatewayTls, ListenerTls};
use super::{GatewayRules, Gateways};
use crate::authorities::AuthorityStore;
use crate::claims::{Claimer, Claims};
use crate::decode::{
    Gateway, GatewayClass, Kind, Listener, ListenerSet, ObjectId, ObjectName, Problem, Protocol, Reason,
};
use crate::grants::Grants;
use crate::installs::InstallRules;
use crate::tenancy::Tenancy;
use crate::tuning::Tuning;

const MAX_KEY_PAIRS: usize = 8;
/// With those of its ListenerSets.
const MAX_LISTENERS: usize = 1024;

pub(crate) struct LayoutInputs<'a> {
    pub(crate) rules: &'a GatewayRules,
    pub(crate) install: &'a InstallRules,
    /// No other install has its controller name.
    pub(crate) is_serving: bool,
    pub(crate) tenancy: &'a Tenancy,
    pub(crate) tuning: Tuning<'a>,
    pub(crate) grants: &'a Grants,
    pub(crate) claims: &'a Claims,
    pub(crate) store: AuthorityStore<'a>,
}

#[derive(PartialEq)]
pub(crate) struct Layout {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) owner: Claimer,
    pub(crate) refusal: Option<Problem>,
    /// `None` on the nodes' addresses. Empty until its Service has one.
    pub(crate) own_addresses: Option<Vec<String>>,
    /// Why it cannot have the addresses that it asks for.
    pub(crate) unusable_address: Option<Problem>,
    pub(crate) warnings: Vec<Problem>,
    pub(crate) tls: GatewayTls,
    /// Those that name it, each with why it is not accepted.
    pub(crate) sets: BTreeMap<ObjectName, Option<Problem>>,
    /// Its own in their order, and then its ListenerSets' from the oldest.
    pub(crate) listeners: Vec<Placed>,
}

#[derive(PartialEq)]
pub(crate) struct Placed {
    /// Among all listeners.
    pub(crate) name: Name,
    pub(crate) spec: Listener,
    /// The Gateway or the ListenerSet that has it, with its age and whose it is.
    pub(crate) parent: ObjectId,
    pub(super) created: i64,
    pub(crate) owner: Claimer,
    pub(crate) place: Result<Place, Problem>,
    pub(crate) terms: Arc<ListenerTls>,
    /// Why its terms let nobody in. It keeps its place, so that its names do not fall to an open listener or an Ingress.
    tls_refusal: Option<Problem>,
    pub(crate) unresolved: Vec<Problem>,
    /// It needs no certificate, or has one that is known to be good.
    pub(crate) can_serve: bool,
    pub(super) key_pairs: Vec<Name>,
    pub(super) secrets: Vec<ObjectName>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Place {
    pub(crate) listen_port: ListenPort,
    /// The `listener` of its routes' host keys.
    pub(super) hosts: Name,
}

impl Layout {
    /// Its listeners that are sound in themselves get their places afterwards. `sets` are in order of age.
    pub(super) fn new(
        name: &ObjectName,
        (gateway, refusal): &(Arc<Gateway>, Option<Problem>),
        class: &GatewayClass,
        sets: &[(&ObjectName, &ListenerSet)],
        all: &Gateways,
        inputs: &LayoutInputs<'_>,
    ) -> Self {
        let of_class = Gateways::class_refusal(class, inputs.rules).map(|it| {
            it.reason
                .because(format!("GatewayClass {:?} is not accepted: {}", gateway.class, it.message))
                .at("spec.gatewayClassName")
        });
        let unselected = |name: &ObjectName| inputs.install.refusal_of(&name.namespace, inputs.tenancy);
        let of_namespace = unselected(name);
        let is_selected = of_namespace.is_none();
        let of_class = of_namespace.or(of_class);
        let bar = of_class.clone().or_else(|| gateway.refusal.clone());
        let id = Kind::Gateway.id(name.clone());
        let mut layout = Self {
            gateway: gateway.clone(),
            owner: Claimer::of(&name.namespace, inputs.tenancy, &inputs.tuning),
            refusal: of_class.or_else(|| refusal.clone()),
            own_addresses: class.has_own_addresses.then(Vec::new),
            unusable_address: None,
            warnings: Vec::new(),
            tls: if is_selected {
                GatewayTls::new(gateway, |to| all.permits(&id, to), inputs.store)
            } else {
                GatewayTls::default()
            },
            sets: BTreeMap::new(),
            listeners: Vec::new(),
        };
        // One that is not selected has none, so that none of its Secrets is read.
        for listener in gateway.listeners.iter().filter(|_| is_selected) {
            let rivals = gateway.listeners.iter().filter(|other| other.refusal.is_none());
            let refusal = bar.clone().or(listener.refusal.clone()).or_else(|| protocol_conflict(listener, rivals));
            layout.add(listener, (&id, gateway.created), refusal, all, inputs);
        }
        for (set_name, set) in sets {
            let labels = inputs.tenancy.labels_of(&set_name.namespace);
            let is_allowed =
                gateway.admits_sets.as_ref().is_some_and(|it| it.admits(&name.namespace, &set_name.namespace, labels));
            let refusal = match &bar {
                _ if !is_allowed => {
                    Some(Reason::NotAllowed.because(format!("the allowedListeners of {id} do not admit it")))
                }
                _ if let Some(problem) = unselected(set_name) => Some(problem),
                Some(_) => Some(Reason::ParentNotAccepted.because(format!("{id} is not accepted"))),
                None if layout.listeners.len() + set.listeners.len() > MAX_LISTENERS => {
                    let why = format!("{id} may have {MAX_LISTENERS} listeners with those of its ListenerSets");
                    Some(Problem { fix: "use a second Gateway", ..Reason::NotAllowed.because(why) })
                }
                None => None,
            };
            if refusal.is_none() {
                layout.add_set(set_name, set, all, inputs);
            }
            layout.sets.insert((*set_name).clone(), refusal.map(|problem| problem.at("spec.parentRef.name")));
        }
        layout
    }

    fn add_set(&mut self, name: &ObjectName, set: &ListenerSet, all: &Gateways, inputs: &LayoutInputs<'_>) {
        let id = Kind::ListenerSet.id(name.clone());
        for listener in &set.listeners {
            let earlier = || self.listeners.iter().filter(|it| it.place.is_ok());
            let is_twin =
                |it: &&Placed| it.spec.port_key() == listener.port_key() && it.spec.hostname == listener.hostname;
            let refusal = (listener.refusal.clone())
                .or_else(|| protocol_conflict(listener, earlier().map(|it| &it.spec)))
                .or_else(|| {
                    earlier()
                        .take_while(|it| it.parent.kind == Kind::Gateway)
                        .find(is_twin)
                        .map(Placed::hostname_conflict)
                });
            self.add(listener, (&id, set.created.max(self.gateway.created)), refusal, all, inputs);
        }
    }

    fn add(
        &mut self,
        spec: &Listener,
        (parent, created): (&ObjectId, i64),
        refusal: Option<Problem>,
        all: &Gateways,
        inputs: &LayoutInputs<'_>,
    ) {
        let prefix = if parent.kind == Kind::Gateway { "" } else { "listenerset/" };
        let (terms, unresolved) = self.tls.terms_of(&self.gateway, spec);
        let mut owner = Claimer::of(&parent.name.namespace, inputs.tenancy, &inputs.tuning);
        owner.may_claim |= spec.protocol.is_nameless();
        let mut placed = Placed {
            name: format!("{prefix}{}/{}", parent.name, spec.name).into(),
            spec: spec.clone(),
            parent: parent.clone(),
            created,
            owner,
            place: refusal.map_or_else(|| Ok(Place::new(spec, spec.port, None)), Err),
            tls_refusal: terms.as_ref().err().cloned(),
            terms: Arc::new(terms.unwrap_or_else(|_| ListenerTls::closed())),
            unresolved: Vec::from_iter(spec.unknown_kinds.clone()),
            can_serve: !spec.protocol.needs_certificate(),
            key_pairs: Vec::new(),
            secrets: Vec::new(),
        };
        if spec.protocol == Protocol::TlsTerminate && self.gateway.client_validations().next().is_some() {
            let why = "its clients need no certificate, since spec.tls.frontend holds only for HTTPS listeners";
            placed.spec.warning = Some(Problem {
                fix: "use Passthrough, and check them in the backend",
                ..Reason::IgnoredField.because(why)
            });
        }
        placed.add_certificates(all, inputs);
        placed.unresolved.extend(unresolved);
        self.listeners.push(placed);
    }

    pub(crate) fn listeners_of<'a>(&'a self, parent: &'a ObjectId) -> impl Iterator<Item = &'a Placed> + Clone {
        self.listeners.iter().filter(move |listener| listener.parent == *parent)
    }

    /// Those that go in the configuration. A proxy may still have a pair for a Secret that is broken now.
    pub(super) fn open_listeners(&self) -> impl Iterator<Item = (&Placed, &Place)> {
        let is_usable = |it: &&Placed| !it.spec.protocol.needs_certificate() || !it.key_pairs.is_empty();
        self.listeners.iter().filter(is_usable).filter_map(|placed| Some((placed, placed.place.as_ref().ok()?)))
    }

    /// Those that have not been refused so far.
    pub(super) fn placed(&mut self) -> impl Iterator<Item = &mut Placed> {
        self.listeners.iter_mut().filter(|listener| listener.place.is_ok())
    }
}

fn protocol_conflict<'a>(listener: &Listener, mut others: impl Iterator<Item = &'a Listener>) -> Option<Problem> {
    let other =
        others.find(|it| it.port_key() == listener.port_key() && it.protocol.scheme() != listener.protocol.scheme())?;
    let [own, others] = [listener, other].map(|it| it.protocol.name());
    let why = format!("port {} cannot have both {own} and {others} listeners", listener.port);
    Some(Reason::ProtocolConflict.because(why).at("protocol"))
}

impl Place {
    /// `gateway` is one with an address of its own. A port with no names in it has a table to itself.
    pub(super) fn new(listener: &Listener, host_port: u16, gateway: Option<&ObjectName>) -> Self {
        let (scheme, port) = (listener.protocol.scheme(), listener.port);
        let hosts = match (gateway, listener.protocol.is_nameless()) {
            (None, false) => format!("port/{port}"),
            (None, true) => format!("{scheme}/{port}"),
            (Some(gateway), false) => format!("gateway/{gateway}"),
            (Some(gateway), true) => format!("gateway/{gateway}/{scheme}/{port}"),
        };
        let listen_port = if listener.protocol == Protocol::Udp {
            ListenPort::UdpPort(host_port)
        } else {
            ListenPort::Port(host_port)
        };
        Self { listen_port, hosts: hosts.into() }
    }
}

impl Placed {
    /// Or why it is not accepted.
    pub(crate) fn listen_port(&self) -> Result<ListenPort, &Problem> {
        let place = self.place.as_ref()?;
        self.tls_refusal.as_ref().map_or(Ok(place.listen_port), Err)
    }

    /// For another listener that wants the same.
    pub(super) fn hostname_conflict(&self) -> Problem {
        let Listener { name, hostname, port, protocol, .. } = &self.spec;
        if protocol.is_nameless() {
            let why = format!("listener {name:?} of {} has {} port {port}", self.parent, protocol.name());
            return Problem { fix: "use another port", ..Reason::HostnameConflict.because(why).at("port") };
        }
        let why = format!("listener {name:?} of {} has hostname {hostname} on port {port}", self.parent);
        Reason::HostnameConflict.because(why).at("name")
    }

    fn add_certificates(&mut self, all: &Gateways, inputs: &LayoutInputs<'_>) {
        for (index, certificate) in self.spec.certificates.clone().into_iter().enumerate() {
            let added = certificate.and_then(|secret| {
                all.permits(&self.parent, &Kind::Secret.id(secret.clone()))?;
                match index {
                    ..MAX_KEY_PAIRS => self.add_certificate(secret, inputs),
                    _ => Err(Reason::InvalidCertificateRef.because(format!(
                        "Secret {secret} is not used, because a listener may have {MAX_KEY_PAIRS} certificates"
                    ))),
                }
            });
            self.unresolved.extend(added.err().map(|problem| problem.at(format!("tls.certificateRefs[{index}].name"))));
        }
    }

    fn add_certificate(&mut self, name: ObjectName, inputs: &LayoutInputs<'_>) -> Result<(), Problem> {
        self.secrets.push(name.clone());
        let secret = inputs.store.secrets.get(&name).ok_or_else(|| {
            Reason::InvalidCertificateRef
                .because(format!("there is no Secret {name}"))
                .treated_as(Reason::SecretNotFound)
        })?;
        self.key_pairs.push(name.to_string().into());
        self.can_serve |= *secret.pair != KeyPair::Broken;
        let fault = secret.fault.as_ref();
        fault.map_or(Ok(()), |fault| Err(Reason::InvalidCertificateRef.because(format!("Secret {name}: {fault}"))))
    }
}
