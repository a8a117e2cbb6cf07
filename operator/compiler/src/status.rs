//! What a status has to say of an object, apart from how far the proxies have got.

use std::collections::BTreeSet;

use evenkeel_config::{ListenPort, Name};

use crate::decode::{Kind, ObjectId, ParentRef, Problem, Reason};
use crate::gateways::{Attached, Gateways, Layout, Parent, Placed};
use crate::index::replace;
use crate::route_object::RouteObject;
use crate::tenancy::TenantId;
use crate::terms::limits_in_short;
use crate::{AncestorStatus, Compiler};

#[derive(Clone, Debug, PartialEq)]
pub enum ObjectStatus {
    Policy {
        namespaces: Vec<Name>,
        weight: u32,
        /// In short.
        limits: String,
    },
    Class(Option<Problem>),
    /// Of a ListenerSet too.
    Gateway(Box<GatewayStatus>),
    Ancestors(Vec<AncestorStatus>),
    Route {
        parents: Vec<ParentStatus>,
        unresolved: Option<Problem>,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GatewayStatus {
    pub refusal: Option<Problem>,
    /// `None` on the nodes' addresses.
    pub own_addresses: Option<Vec<String>>,
    pub unusable_address: Option<Problem>,
    /// Why it has no certificate for backends, though it names one.
    pub unresolved: Option<Problem>,
    pub allows_insecure_clients: bool,
    pub attached_sets: usize,
    pub listeners: Vec<ListenerStatus>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListenerStatus {
    pub name: Name,
    pub kinds: Vec<Kind>,
    pub attached_routes: usize,
    pub listen_port: Result<ListenPort, Problem>,
    pub unresolved: Option<Problem>,
    pub can_serve: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ParentStatus {
    pub reference: ParentRef,
    /// Those that have accepted it.
    pub listeners: Result<Vec<Name>, Problem>,
    /// Why some of it is not served.
    pub shortfall: Option<Problem>,
}

impl ObjectStatus {
    /// Those of a Gateway's listeners that can serve.
    pub fn open_listen_ports(&self) -> Vec<Option<ListenPort>> {
        let Self::Gateway(gateway) = self else { return Vec::new() };
        gateway.listeners.iter().map(|it| it.listen_port.clone().ok().filter(|_| it.can_serve)).collect()
    }
}

impl Compiler {
    /// Stores an object's status, and returns it if it is news. A route's bears on its Gateways'.
    pub(crate) fn update_status(&mut self, id: &ObjectId) -> Option<Option<ObjectStatus>> {
        let new = self.status_of(id);
        let old = replace(&mut self.statuses, id, new.clone());
        if old == new {
            return None;
        }
        for (object_status, is_present) in [(&old, false), (&new, true)] {
            let Some(ObjectStatus::Route { parents, .. }) = object_status else { continue };
            for parent in parents {
                parent.listeners.iter().flatten().for_each(|name| self.routes_by.listener.set(name, id, is_present));
                self.stale.verdicts.insert(parent.reference.parent.clone());
            }
        }
        Some(new)
    }

    fn status_of(&self, id: &ObjectId) -> Option<ObjectStatus> {
        match id.kind {
            Kind::TenantPolicy => {
                self.tenancy.policies.get(&id.name.name)?;
                let (namespaces, tenant) =
                    (self.tenancy.namespaces_of(&id.name.name), TenantId::Policy(id.name.name.clone()));
                let tuned = self.tuning().tenant(&tenant);
                Some(ObjectStatus::Policy { namespaces, weight: tuned.weight, limits: limits_in_short(&tuned) })
            }
            Kind::GatewayClass => {
                let class = self
                    .gateways
                    .classes
                    .get(&id.name.name)
                    .filter(|class| self.is_serving() && self.rules.install.controls(class))?;
                Some(ObjectStatus::Class(Gateways::class_refusal(class, &self.rules.gateways)))
            }
            Kind::BackendTlsPolicy | Kind::RoutePolicy => self.ancestors_of(id).map(ObjectStatus::Ancestors),
            Kind::Gateway | Kind::ListenerSet => {
                let gateway = self.gateway_status(id, self.gateways.layout_of(id)?.1);
                let invalid = self.invalid.get(id).cloned();
                Some(ObjectStatus::Gateway(Box::new(GatewayStatus { refusal: invalid.or(gateway.refusal), ..gateway })))
            }
            _ => {
                let served = self.served.get(id)?;
                let attached = served.attached.as_ref()?;
                let parents = attached.parents.iter().map(|parent| self.parent_status(served, parent));
                Some(ObjectStatus::Route { parents: parents.collect(), unresolved: self.unresolved(served, attached) })
            }
        }
    }

    fn gateway_status(&self, id: &ObjectId, layout: &Layout) -> GatewayStatus {
        let listeners = layout
            .listeners_of(id)
            .map(|placed| ListenerStatus {
                name: placed.spec.name.clone(),
                kinds: placed.spec.kinds.clone(),
                attached_routes: self.routes_by.listener.count(&placed.name),
                listen_port: placed.listen_port().map_err(Problem::clone),
                unresolved: placed.unresolved.first().cloned(),
                can_serve: placed.can_serve,
            })
            .collect();
        if id.kind == Kind::ListenerSet {
            return GatewayStatus {
                refusal: layout.sets.get(&id.name).cloned().flatten(),
                listeners,
                ..GatewayStatus::default()
            };
        }
        let serves = |it: &&Placed| it.parent.kind == Kind::ListenerSet && it.can_serve && it.listen_port().is_ok();
        GatewayStatus {
            refusal: layout.refusal.clone(),
            own_addresses: layout.own_addresses.clone(),
            unusable_address: layout.unusable_address.clone(),
            unresolved: layout.tls.unresolved.clone(),
            allows_insecure_clients: layout.tls.allows_insecure_clients(),
            attached_sets: BTreeSet::from_iter(layout.listeners.iter().filter(serves).map(|it| &it.parent)).len(),
            listeners,
        }
    }

    fn parent_status(&self, RouteObject { id, spec: route, .. }: &RouteObject, parent: &Parent) -> ParentStatus {
        let rejections: Vec<_> =
            parent.hosts.iter().map(|host| self.rejections.get(host).and_then(|it| it.get(id))).collect();
        let mut problems = rejections.iter().flatten().flat_map(|rejection| &rejection.problems);
        let lost = problems.find(|problem| problem.reason != Reason::HostWouldBeRefused);
        let is_total = rejections.iter().all(|rejection| rejection.is_some_and(|rejection| rejection.is_total));
        let of_reason = |reason| route.problems.iter().find(|problem| problem.reason == reason);
        let unsupported = of_reason(Reason::UnsupportedValue).or(of_reason(Reason::GuardNotEnforced));
        let refusal = of_reason(Reason::UnsafeAnnotation)
            .or(unsupported.filter(|_| !route.has_valid_rule()))
            .or(lost.filter(|_| is_total));
        let listeners = parent.listeners.clone().and_then(|names| refusal.cloned().map_or(Ok(names), Err));
        let shortfall = unsupported.or(lost).filter(|_| listeners.is_ok()).cloned();
        ParentStatus { reference: parent.reference.clone(), listeners, shortfall }
    }

    fn unresolved(&self, served: &RouteObject, attached: &Attached) -> Option<Problem> {
        let misnamed = served.spec.backends().find_map(|backend| backend.service.as_ref().err());
        let missing = || {
            let problems = served.backends().filter_map(|backend| self.backend_problems.get(&backend));
            problems
                .flatten()
                .find(|problem| !matches!(problem.reason, Reason::TooManyEndpoints | Reason::NoValidCACertificate))
        };
        misnamed.or(attached.forbidden.values().next()).or_else(missing).cloned()
    }
}
