//! Merges the Ingresses that name one host. The oldest decides its tenant, and within that tenant each contested path.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use evenkeel_config::{Action, Host, HostPattern, Name, Route, Target};

use super::backends::BackendId;
use super::tenancy::TenantId;
use crate::objects::{Destination, Ingress, ObjectName, Problem, Reason};

const MAX_ROUTES: usize = 5000;
const MAX_KEY_PAIRS: usize = 8;

/// An Ingress of our class, with what its namespace makes of it.
#[derive(PartialEq)]
pub(super) struct Served {
    pub(super) name: ObjectName,
    pub(super) ingress: Arc<Ingress>,
    pub(super) tenant: TenantId,
    pub(super) profile: Result<Option<Name>, Problem>,
}

/// What each Ingress wanted of a host and did not get.
pub(super) type Losses = BTreeMap<ObjectName, Vec<Problem>>;

impl Served {
    pub(super) fn backends(&self) -> impl Iterator<Item = BackendId> {
        self.ingress.destinations().filter_map(|destination| self.backend(destination))
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = ObjectName> {
        self.ingress.tls.iter().filter_map(|tls| Some(self.name.sibling(tls.secret.as_ref()?)))
    }

    fn backend(&self, destination: &Destination) -> Option<BackendId> {
        let Destination::Service(service, port) = destination else { return None };
        let id = BackendId { tenant: self.tenant.clone(), service: self.name.sibling(service), port: port.clone() };
        Some(id).filter(|_| !self.ingress.annotations.is_unsafe)
    }

    fn target(&self, destination: &Destination) -> Target {
        Target {
            action: self.backend(destination).map_or(Action::Refuse, |backend| Action::Forward(backend.name())),
            profile: self.profile.clone().unwrap_or_default(),
            allows_http: self.ingress.annotations.allows_http,
        }
    }
}

pub(super) fn compile(pattern: &HostPattern, mut candidates: Vec<&Served>) -> Option<(Host, Losses)> {
    candidates.sort_by_key(|served| (!served.ingress.routes(pattern), served.ingress.created, &served.name));
    let tenant = &candidates.first()?.tenant;
    let (own, others): (Vec<&Served>, Vec<_>) = candidates.iter().partition(|served| served.tenant == *tenant);

    let mut losses = Losses::new();
    let mut lose = |served: &Served, problem| losses.entry(served.name.clone()).or_default().push(problem);
    for served in others.into_iter().filter(|served| served.ingress.routes(pattern)) {
        let why = format!("host {pattern} is not routed here, because an older Ingress gave it to {}", tenant.name());
        lose(served, Reason::HostTaken.because(why));
    }

    let (mut routes, mut taken) = (Vec::new(), BTreeMap::new());
    for served in &own {
        for path in served.ingress.rules.get(pattern).into_iter().flatten() {
            match taken.entry((&path.key, path.matching)) {
                Entry::Occupied(winner) => {
                    let why = format!("{pattern}{} is already routed by Ingress {}", path.path, winner.get());
                    lose(served, Reason::PathTaken.because(why));
                }
                Entry::Vacant(_) if routes.len() == MAX_ROUTES => {
                    lose(
                        served,
                        Reason::TooManyRoutes
                            .because(format!("host {pattern} may have {MAX_ROUTES} paths; the rest are not routed")),
                    );
                    break;
                }
                Entry::Vacant(free) => {
                    free.insert(&served.name);
                    routes.push(Route {
                        path: path.path.clone(),
                        matching: path.matching,
                        target: served.target(&path.destination),
                    });
                }
            }
        }
    }

    let mut fallbacks = own.iter().filter_map(|served| Some((*served, served.ingress.default_backend.as_ref()?)));
    let fallback = fallbacks.next();
    if let Some((winner, _)) = fallback {
        for (served, _) in fallbacks.filter(|(served, _)| served.ingress.routes(pattern)) {
            lose(
                served,
                Reason::PathTaken.because(format!("host {pattern} has the default backend of Ingress {}", winner.name)),
            );
        }
    }

    let tls = || own.iter().flat_map(|served| served.ingress.tls_for(pattern).map(move |tls| (served, tls)));
    let mut key_pairs = Vec::<Name>::new();
    for name in tls().filter_map(|(served, tls)| Some(served.name.sibling(tls.secret.as_ref()?).to_string().into())) {
        if key_pairs.len() < MAX_KEY_PAIRS && !key_pairs.contains(&name) {
            key_pairs.push(name);
        }
    }
    let fallback = fallback.map(|(served, destination)| served.target(destination));
    Some((Host { tenant: tenant.name(), routes, fallback, key_pairs, prefers_https: tls().next().is_some() }, losses))
}
