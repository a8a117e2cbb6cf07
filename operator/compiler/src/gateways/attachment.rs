//! Which listeners take a route, and under which host names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evenkeel_config::{HostKey, HostPattern, Name, WildcardDepth};

use super::{Gateways, Layout, ListenerTls, Placed, covers};
use crate::claims::Claimer;
use crate::decode::{Kind, Labels, ObjectId, ObjectName, ParentRef, Problem, Protocol, Reason, RouteSpec};
use crate::tenancy::TenantId;

/// Of Gateway routes: one object's on all its hosts, and one tenant's on one host.
pub(crate) const MAX_BYTES: usize = 4 << 20;
const MAX_HOSTS: usize = 256;

/// Where a route is, that has at least one parent in our classes.
#[derive(PartialEq)]
pub(crate) struct Attached {
    pub(crate) parents: Vec<Parent>,
    pub(crate) hosts: BTreeMap<HostKey, Attachment>,
    /// Those that it was withdrawn from though it has a guard.
    pub(crate) closed_hosts: Vec<HostKey>,
    /// The Services that it names and may not use.
    pub(crate) forbidden: BTreeMap<ObjectName, Problem>,
    /// One of its listeners checks client certificates.
    pub(crate) asks_for_certificates: bool,
    /// Those that have a BackendTLSPolicy.
    pub(crate) under_tls_policy: BTreeSet<ObjectName>,
}

#[derive(PartialEq)]
pub(crate) struct Parent {
    pub(crate) reference: ParentRef,
    /// The parent itself, or that of a ListenerSet.
    pub(crate) gateway: ObjectName,
    pub(crate) listeners: Result<Vec<Name>, Problem>,
    pub(crate) hosts: BTreeSet<HostKey>,
}

#[derive(Default, PartialEq)]
pub(crate) struct Attachment {
    pub(crate) listeners: BTreeMap<Name, AttachedListener>,
    /// The plain listeners that other tenants' Gateways among its parents have for the host, whether or not it is on
    /// them. There those tenants may answer challenges and redirect to HTTPS.
    pub(crate) plain_listeners: BTreeSet<Name>,
    /// Another tenant whose listener has just this hostname, and so shares it with the routes that it admits.
    pub(crate) listener_owner: Option<Claimer>,
}

#[derive(PartialEq)]
pub(crate) struct AttachedListener {
    pub(crate) tenant: TenantId,
    pub(crate) over_tls: bool,
    pub(crate) terms: Arc<ListenerTls>,
}

impl Attachment {
    /// Its listeners, with those together on which a route takes the same form.
    pub(crate) fn by_tls(&self) -> Vec<(&ListenerTls, Vec<Name>)> {
        let mut groups = Vec::<(_, Vec<_>)>::new();
        for (name, listener) in &self.listeners {
            let terms = &*listener.terms;
            match groups.iter_mut().find(|(others, _)| *others == terms) {
                Some((_, names)) => names.push(name.clone()),
                None => groups.push((terms, vec![name.clone()])),
            }
        }
        groups
    }
}

impl Gateways {
    /// `labels` are those of the route's namespace.
    pub(crate) fn attach(&self, id: &ObjectId, route: &RouteSpec, claimer: &Claimer, labels: &Labels) -> Attached {
        let services = route.backends().filter_map(|backend| Some(&backend.service.as_ref().ok()?.0));
        let forbidden =
            services.filter_map(|it| Some((it.clone(), self.permits(id, &Kind::Service.id(it.clone())).err()?)));
        let mut attached = Attached {
            parents: Vec::new(),
            hosts: BTreeMap::new(),
            closed_hosts: Vec::new(),
            forbidden: forbidden.collect(),
            under_tls_policy: BTreeSet::new(),
            asks_for_certificates: false,
        };
        for reference in route.parents() {
            if let Some(gateway) = self.layout_of(&reference.parent) {
                let admits = |Placed { spec, parent, .. }: &Placed| {
                    spec.kinds.contains(&id.kind)
                        && spec.admits.admits(&parent.name.namespace, &id.name.namespace, labels)
                };
                attached.add_parent(route, reference, gateway, claimer, admits);
            }
        }
        if attached.hosts.len() > MAX_HOSTS || attached.bytes(route) > MAX_BYTES {
            attached.withdraw(
                route,
                &Reason::TooManyRoutes
                    .because(format!(
                        "it may be on {MAX_HOSTS} hosts, and its rules, once for each match and host, may take {} MiB",
                        MAX_BYTES >> 20
                    ))
                    .at("spec"),
            );
        }
        attached
    }
}

impl Attached {
    /// An estimate, made without building its routes.
    pub(crate) fn bytes(&self, route: &RouteSpec) -> usize {
        let names: usize = self.hosts.values().flat_map(|it| it.listeners.keys()).map(|name| name.len()).sum();
        let plain: usize = self.hosts.values().flat_map(|it| &it.plain_listeners).map(|name| name.len()).sum();
        let forms: Vec<_> = self.hosts.values().flat_map(Attachment::by_tls).collect();
        let authorities =
            forms.iter().filter_map(|(terms, _)| Some(terms.client_certificate.as_ref()?.authorities.len()));
        forms.len() * route.bytes() + (names + authorities.sum::<usize>()) * route.matches().count() + plain
    }

    pub(crate) fn withdraw(&mut self, route: &RouteSpec, why: &Problem) {
        if route.all_rules().any(|rule| rule.is_guarded) {
            self.closed_hosts.extend(self.hosts.keys().cloned());
        }
        self.hosts.clear();
        for parent in self.parents.iter_mut().filter(|parent| parent.listeners.is_ok()) {
            (parent.listeners, parent.hosts) = (Err(why.clone()), BTreeSet::new());
        }
    }

    fn add_parent(
        &mut self,
        route: &RouteSpec,
        reference: &ParentRef,
        (gateway, layout): (&ObjectName, &Layout),
        claimer: &Claimer,
        admits: impl Fn(&Placed) -> bool,
    ) {
        let named = layout.listeners_of(&reference.parent).filter(|Placed { spec, .. }| {
            reference.section.as_ref().is_none_or(|section| *section == spec.name)
                && reference.port.is_none_or(|port| port == spec.port)
        });
        let admitting = named.clone().filter(|listener| admits(listener));
        let (mut listeners, mut hosts) = (Vec::new(), BTreeSet::new());
        for Placed { name, spec, owner, place, terms, .. } in admitting.clone() {
            let patterns = intersection(&spec.hostname, route);
            listeners.extend((!patterns.is_empty()).then(|| name.clone()));
            let Ok(place) = place else { continue };

            self.asks_for_certificates |= terms.client_certificate.is_some() && !patterns.is_empty();
            for pattern in patterns {
                let is_lent = pattern == spec.hostname && owner.may_claim && owner.tenant != claimer.tenant;
                for key in keys(&place.hosts, pattern) {
                    let attachment = self.hosts.entry(key.clone()).or_default();
                    let (tenant, over_tls) = (owner.tenant.clone(), spec.protocol.is_over_tls());
                    attachment
                        .listeners
                        .insert(name.clone(), AttachedListener { tenant, over_tls, terms: terms.clone() });
                    attachment.listener_owner =
                        attachment.listener_owner.take().or_else(|| is_lent.then(|| owner.clone()));
                    hosts.insert(key);
                }
            }
        }
        if layout.owner.tenant != claimer.tenant {
            for key in &hosts {
                self.hosts.entry(key.clone()).or_default().plain_listeners.extend(plain_listeners(layout, key));
            }
        }
        let refuse = |reason: Reason, why: &str, field: &str| {
            Err(reason.because(format!("{} has no {why}", reference.parent)).at(field))
        };
        let parent = format!("{}.name", reference.field);
        let listeners = if named.count() == 0 {
            refuse(Reason::NoMatchingParent, "listener with that sectionName and port", &parent)
        } else if admitting.count() == 0 {
            refuse(
                Reason::NotAllowedByListeners,
                "listener whose allowedRoutes admit this kind from this namespace",
                &parent,
            )
        } else if listeners.is_empty() {
            refuse(Reason::NoMatchingListenerHostname, "listener for any of these hostnames", "spec.hostnames[0]")
        } else {
            Ok(listeners)
        };
        self.parents.push(Parent { reference: reference.clone(), gateway: gateway.clone(), listeners, hosts });
    }
}

/// Those that take any name of the host.
fn plain_listeners(layout: &Layout, host: &HostKey) -> impl Iterator<Item = Name> {
    let pattern = match &host.pattern {
        HostPattern::Wildcard { suffix, .. } => {
            HostPattern::Wildcard { suffix: suffix.clone(), depth: WildcardDepth::AnyLabels }
        }
        other => other.clone(),
    };
    layout.open_listeners().filter_map(move |(Placed { name, spec, parent, .. }, place)| {
        let overlaps = covers(&spec.hostname, &pattern) || covers(&pattern, &spec.hostname);
        let is_plain = spec.protocol == Protocol::Http && parent.kind == Kind::Gateway;
        (is_plain && place.hosts == host.listener && overlaps).then(|| name.clone())
    })
}

fn intersection(listener: &HostPattern, route: &RouteSpec) -> BTreeSet<HostPattern> {
    let narrower = |own| [(listener, own), (own, listener)].into_iter().find(|(wide, narrow)| covers(wide, narrow));
    let any = route.host_fields.is_empty().then_some(&HostPattern::Any);
    route.hostnames().chain(any).filter_map(narrower).map(|(_, narrow)| narrow.clone()).collect()
}

/// An Ingress's wildcard is one label deep and so comes first. Being filed there too, a route vies with it as an equal.
fn keys(table: &Name, pattern: HostPattern) -> impl Iterator<Item = HostKey> {
    let shallow = match &pattern {
        HostPattern::Wildcard { suffix, .. } if &**table == HostKey::MAIN_LISTENER => {
            Some(HostPattern::Wildcard { suffix: suffix.clone(), depth: WildcardDepth::OneLabel })
        }
        _ => None,
    };
    shallow.into_iter().chain([pattern]).map(|pattern| HostKey { listener: table.clone(), pattern })
}
