//! Which listeners take a route, and under which host names.

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_config::{HostKey, HostPattern, Name, WildcardDepth};

use super::{Gateways, Layout, covers};
use crate::claims::Claimer;
use crate::decode::{Admits, Kind, Labels, Listener, ObjectId, ObjectName, ParentRef, Problem, Reason, RouteSpec};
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
}

#[derive(PartialEq)]
pub(crate) struct Parent {
    pub(crate) reference: ParentRef,
    pub(crate) listeners: Result<Vec<Name>, Problem>,
    pub(crate) hosts: BTreeSet<HostKey>,
}

#[derive(Default, PartialEq)]
pub(crate) struct Attachment {
    /// With whose each is, and whether it speaks TLS.
    pub(crate) listeners: BTreeMap<Name, (TenantId, bool)>,
    /// The plain listeners that other tenants' Gateways among its parents have for the host, whether or not it is on
    /// them. There those tenants may answer challenges and redirect to HTTPS.
    pub(crate) plain_listeners: BTreeSet<Name>,
    /// Another tenant whose listener has just this hostname, and so shares it with the routes that it admits.
    pub(crate) listener_owner: Option<Claimer>,
}

impl Gateways {
    /// `labels` are those of the route's namespace.
    pub(crate) fn attach(
        &self,
        id: &ObjectId,
        route: &RouteSpec,
        claimer: &Claimer,
        labels: &Labels,
    ) -> Option<Attached> {
        let services = route.backends().filter_map(|backend| Some(&backend.service.as_ref().ok()?.0));
        let forbidden =
            services.filter_map(|it| Some((it.clone(), self.permits(id, &Kind::Service.id(it.clone())).err()?)));
        let mut attached = Attached {
            parents: Vec::new(),
            hosts: BTreeMap::new(),
            closed_hosts: Vec::new(),
            forbidden: forbidden.collect(),
        };
        for reference in route.parents() {
            if let Some(layout) = self.layouts.get(&reference.gateway) {
                let admits = |listener: &Listener| {
                    listener.kinds.contains(&id.kind)
                        && match &listener.admits {
                            Admits::Same => reference.gateway.namespace == id.name.namespace,
                            Admits::All => true,
                            Admits::Selected(selector) => selector.matches(labels),
                        }
                };
                attached.add_parent(route, reference, layout, claimer, admits);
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
        Some(attached).filter(|attached| !attached.parents.is_empty())
    }
}

impl Attached {
    /// An estimate, made without building its routes.
    pub(crate) fn bytes(&self, route: &RouteSpec) -> usize {
        let names: usize = self.hosts.values().flat_map(|it| it.listeners.keys()).map(|name| name.len()).sum();
        let plain: usize = self.hosts.values().flat_map(|it| &it.plain_listeners).map(|name| name.len()).sum();
        self.hosts.len() * route.bytes() + names * route.matches().count() + plain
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
        layout: &Layout,
        claimer: &Claimer,
        admits: impl Fn(&Listener) -> bool,
    ) {
        let named = layout.gateway.listeners.iter().zip(&layout.listeners).filter(|(listener, _)| {
            reference.section.as_ref().is_none_or(|section| *section == listener.name)
                && reference.port.is_none_or(|port| port == listener.port)
        });
        let admitting = named.clone().filter(|(listener, _)| admits(listener));
        let (mut listeners, mut hosts) = (Vec::new(), BTreeSet::new());
        for (listener, placed) in admitting.clone() {
            let patterns = intersection(&listener.hostname, route);
            listeners.extend((!patterns.is_empty()).then(|| placed.name.clone()));
            let Ok(place) = &placed.place else { continue };
            for pattern in patterns {
                let is_lent =
                    pattern == listener.hostname && layout.owner.may_claim && layout.owner.tenant != claimer.tenant;
                for key in keys(&place.hosts, pattern) {
                    let attachment = self.hosts.entry(key.clone()).or_default();
                    attachment.listeners.insert(placed.name.clone(), (layout.owner.tenant.clone(), listener.over_tls));
                    attachment.listener_owner =
                        attachment.listener_owner.take().or_else(|| is_lent.then(|| layout.owner.clone()));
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
            Err(reason.because(format!("Gateway {} has no {why}", reference.gateway)).at(field))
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
        self.parents.push(Parent { reference: reference.clone(), listeners, hosts });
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
    layout.open_listeners().filter_map(move |(listener, placed, place)| {
        let overlaps = covers(&listener.hostname, &pattern) || covers(&pattern, &listener.hostname);
        (!listener.over_tls && place.hosts == host.listener && overlaps).then(|| placed.name.clone())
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
