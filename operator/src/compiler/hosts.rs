//! Merges the Ingresses that name one host. Within a tenant, the oldest gets each contested path.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_config::{Action, Grant, Host, HostPattern, Name, Route, Site, Source, Target};

use super::backends::BackendId;
use super::ownership::Ownership;
use super::tenancy::TenantId;
use super::verdicts::MAX_PROBLEMS;
use crate::objects::{Destination, Ingress, ObjectName, Problem, Reason};

const MAX_ROUTES: usize = 5000;
const MAX_KEY_PAIRS: usize = 8;

/// An Ingress of our class, with what its namespace makes of it.
#[derive(PartialEq)]
pub(super) struct Served {
    pub(super) name: ObjectName,
    pub(super) ingress: Arc<Ingress>,
    pub(super) tenant: TenantId,
    /// Whether its tenant may route names that it was not granted.
    pub(super) may_claim: bool,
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

    /// The match keys of what it asks for on a host. A default backend, or a rule with no paths, asks for all of it.
    pub(super) fn keys_on(&self, pattern: &HostPattern) -> impl Iterator<Item = &[u8]> {
        let paths = self.ingress.rules.get(pattern).map_or(&[][..], Vec::as_slice);
        let wants_all = self.ingress.routes(pattern) && (paths.is_empty() || self.ingress.default_backend.is_some());
        paths.iter().map(|path| &path.key[..]).chain(wants_all.then_some(&[][..]))
    }

    pub(super) fn source(&self) -> Source {
        Source { tenant: self.tenant.name(), namespace: self.name.namespace.clone(), name: self.name.name.clone() }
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
            source: self.name.to_string().into(),
            filters: None,
        }
    }
}

/// `candidates` are in order of age. `None` when there is nothing to say about the host.
pub(super) fn compile(
    pattern: &HostPattern,
    grants: Vec<Grant>,
    ownership: &Ownership<'_>,
    candidates: &[&Served],
) -> (Option<Host>, Losses) {
    let mut by_tenant = BTreeMap::<_, Vec<_>>::new();
    candidates.iter().for_each(|served| by_tenant.entry(&served.tenant).or_default().push(*served));
    let mut merge = Merge { pattern, ownership, losses: Losses::new() };
    let sites = by_tenant.into_iter().filter_map(|(tenant, own)| merge.site(tenant, &own)).collect();
    let host = Host { grants, lodgers: Vec::new(), claimant: ownership.claimant.map(TenantId::name), sites };
    (Some(host).filter(|host| *host != Host::default()), merge.losses)
}

struct Merge<'a> {
    pattern: &'a HostPattern,
    ownership: &'a Ownership<'a>,
    losses: Losses,
}

impl Merge<'_> {
    fn site(&mut self, tenant: &TenantId, own: &[&Served]) -> Option<Site> {
        let (routes, fallback, key_pairs) = (self.routes(own), self.fallback(own), self.key_pairs(own));
        let prefers_https = own.iter().any(|served| served.ingress.tls_for(self.pattern).next().is_some());
        let is_used = !routes.is_empty()
            || fallback.is_some()
            || !key_pairs.is_empty()
            || prefers_https && self.ownership.has_part(tenant);
        is_used.then(|| Site {
            tenant: tenant.name(),
            routes: routes.into(),
            fallback,
            key_pairs,
            listeners: Vec::new(),
            prefers_https,
        })
    }

    fn routes(&mut self, own: &[&Served]) -> Vec<Route> {
        let (pattern, mut routes, mut taken) = (self.pattern, Vec::new(), BTreeMap::new());
        for served in own {
            for path in served.ingress.rules.get(pattern).into_iter().flatten() {
                if let Some(refusal) = self.ownership.refusal(served, &path.key) {
                    self.lose(served, refusal);
                } else if let Some(winner) = taken.get(&(&path.key, path.matching)) {
                    self.lose(
                        served,
                        Reason::PathTaken
                            .because(format!("{pattern}{} is already routed by Ingress {winner}", path.path)),
                    );
                } else if routes.len() == MAX_ROUTES {
                    let why = format!("host {pattern} may have {MAX_ROUTES} paths; the rest are not routed");
                    self.lose(served, Reason::TooManyRoutes.because(why));
                } else {
                    taken.insert((&path.key, path.matching), &served.name);
                    routes.push(Route {
                        path: path.path.clone(),
                        matching: path.matching,
                        conditions: None,
                        target: served.target(&path.destination),
                    });
                }
            }
        }
        routes
    }

    fn fallback(&mut self, own: &[&Served]) -> Option<Target> {
        let (pattern, mut winner) = (self.pattern, None::<(&Served, &Destination)>);
        for served in own {
            let (asks, destination) = (served.ingress.routes(pattern), served.ingress.default_backend.as_ref());
            if !self.ownership.has_part(&served.tenant) {
                let refusal = served.keys_on(pattern).find_map(|key| self.ownership.refusal(served, key));
                refusal.into_iter().for_each(|refusal| self.lose(served, refusal));
            } else if let (Some((winner, _)), Some(_), true) = (winner, destination, asks) {
                let why = format!("host {pattern} has the default backend of Ingress {}", winner.name);
                self.lose(served, Reason::PathTaken.because(why));
            } else {
                winner = winner.or(destination.map(|destination| (*served, destination)));
            }
        }
        winner.map(|(served, destination)| served.target(destination))
    }

    fn key_pairs(&mut self, own: &[&Served]) -> Vec<Name> {
        let (pattern, mut key_pairs) = (self.pattern, Vec::<Name>::new());
        for served in own {
            for secret in served.ingress.tls_for(pattern).filter_map(|tls| tls.secret.as_ref()) {
                let name = served.name.sibling(secret).to_string().into();
                if let Some(holder) = self.ownership.other_holder(&served.tenant) {
                    let why =
                        format!("Secret {name} is not used for {pattern}, because {} holds that name", holder.name());
                    self.lose(served, Reason::CertificateRefused.because(why));
                } else if key_pairs.len() < MAX_KEY_PAIRS && !key_pairs.contains(&name) {
                    key_pairs.push(name);
                }
            }
        }
        key_pairs
    }

    fn lose(&mut self, served: &Served, problem: Problem) {
        let problems = self.losses.entry(served.name.clone()).or_default();
        if problems.len() < MAX_PROBLEMS && !problems.contains(&problem) {
            problems.push(problem);
        }
    }
}
