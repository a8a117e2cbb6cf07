//! Gathers what is wrong with one object.

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_config::KeyPair;

use crate::decode::{BackendRef, Kind, ObjectId, ObjectName, Problem, Reason, Secret};
use crate::index::replace;
use crate::route_object::RouteObject;
use crate::{Compiler, ObjectStatus, Verdict};

/// Each becomes an Event, so one object can cause only so many. One more then counts the rest.
pub const MAX_PROBLEMS: usize = 8;

impl Compiler {
    /// All that was wrong with an object at the last compilation, the gravest first. Its verdict may have only some.
    pub fn problems_of(&self, id: &ObjectId) -> Verdict {
        let name = &id.name;
        let found = match id.kind {
            Kind::TenantPolicy if self.tenancy.policies.contains_key(&name.name) => Some(
                self.tuning()
                    .missing_profiles(&name.name)
                    .into_iter()
                    .chain(self.tenancy.conflict_of(&name.name))
                    .chain(self.tenancy.missing_namespaces(&name.name).filter(|_| self.rules.knows_namespaces))
                    .chain(self.grants.conflict_of(&name.name, &self.tenancy.policies[&name.name]))
                    .collect(),
            ),
            Kind::TimeoutProfile if self.profiles.contains_key(&name.name) => Some(Vec::new()),
            Kind::Secret => {
                self.secret_in_use(name).map(|secret| Vec::from_iter(fault_of(name, secret, "data.tls.crt")))
            }
            Kind::ConfigMap if self.nginx_config_id().as_ref() == Some(id) => Some(self.problems_of_nginx_config(name)),
            Kind::ConfigMap if self.is_port_map(id) => Some(self.problems_of_port_map(name)),
            Kind::Gateway => self.gateways.layouts.get(name).map(|layout| {
                layout.warnings.iter().chain(&layout.unusable_address).chain(&layout.tls.unresolved).cloned().collect()
            }),
            _ => self.served.get(id).map(|served| self.problems_of_route(served)),
        };
        // Files may hold ConfigMaps that are none of Evenkeel's business.
        let invalid = self.invalid.get(id).filter(|_| id.kind != Kind::ConfigMap || self.is_named(id));
        let object_status = self.statuses.get(id);
        if found.is_none() && invalid.is_none() && object_status.is_none() {
            return None;
        }
        let mut problems: Vec<_> = found.into_iter().flatten().chain(invalid.cloned()).collect();
        match object_status {
            Some(ObjectStatus::Class(Some(refusal))) => problems.push(refusal.clone()),
            Some(ObjectStatus::Gateway(gateway)) if gateway.refusal.is_some() => {
                problems.extend(gateway.refusal.clone())
            }
            Some(ObjectStatus::Gateway(_)) => problems.extend(self.problems_of_listeners(id)),
            Some(ObjectStatus::Ancestors(ancestors)) => {
                problems.extend(
                    ancestors.iter().flat_map(|it| [&it.refusal, &it.unresolved, &it.warning]).flatten().cloned(),
                );
            }
            Some(ObjectStatus::Route { parents, .. }) => {
                problems.extend(parents.iter().filter_map(|parent| parent.listeners.clone().err()));
            }
            Some(ObjectStatus::Class(None) | ObjectStatus::Policy { .. }) | None => {}
        }
        // Of several fields with the same fault, the first stands for all.
        problems.sort_by_cached_key(|problem| (problem.reason, problem.to_string()));
        problems.dedup_by_key(|problem| (problem.reason, problem.to_string()));
        Some(problems)
    }

    fn problems_of_nginx_config(&self, name: &ObjectName) -> Vec<Problem> {
        let is_kept = self.is_nginx_config_gone && self.config_maps.contains_key(name);
        let gone =
            is_kept.then(|| Reason::ConfigMapNotFound.because("it has been deleted, and its last version is in use"));
        self.nginx_config.problems.iter().cloned().chain(gone).collect()
    }

    fn problems_of_listeners(&self, parent: &ObjectId) -> Vec<Problem> {
        let listeners = self.gateways.layout_of(parent).into_iter().flat_map(|(_, layout)| layout.listeners_of(parent));
        let mut problems = Vec::new();
        for (index, placed) in listeners.enumerate() {
            let (words, field) = (format!("listener {:?}", placed.spec.name), format!("spec.listeners[{index}]"));
            let own = placed.listen_port().err().into_iter().chain(&placed.unresolved).chain(&placed.spec.warning);
            problems.extend(own.map(|problem| problem.clone().introduced_by(&words).under(&field)));
        }
        problems
    }

    /// Stores the verdict, and returns it if it is news.
    pub(crate) fn rejudge(&mut self, id: ObjectId) -> Option<(ObjectId, Verdict)> {
        let verdict = self.problems_of(&id).map(shortened);
        let earlier = replace(&mut self.verdicts, &id, verdict.clone());
        if id.kind.is_route() {
            if earlier != verdict {
                self.stale.reports.insert(id.name.namespace.clone());
            }
            for reason in Reason::REFUSALS.into_iter().chain([Reason::HostWouldBeRefused]) {
                let has_it =
                    |verdict: &Verdict| i64::from(verdict.iter().flatten().any(|problem| problem.reason == reason));
                *self.refused_routes.entry(reason).or_default() += has_it(&verdict) - has_it(&earlier);
            }
        }
        (earlier != verdict).then_some((id, verdict))
    }

    pub fn refused_routes(&self) -> &BTreeMap<Reason, i64> {
        &self.refused_routes
    }

    /// Whether it had a verdict at the last compilation. Another controller's object has none.
    pub fn is_judged(&self, id: &ObjectId) -> bool {
        self.verdicts.contains_key(id)
    }

    fn problems_of_route(&self, served: &RouteObject) -> Vec<Problem> {
        if let Some(refusal) = served.refusal.as_deref().filter(|it| it.reason == Reason::NamespaceNotSelected) {
            return vec![refusal.clone()];
        }
        let mut problems = served.spec.problems.clone();
        problems.extend(served.profile.clone().err());
        problems.extend(served.refusal.as_deref().cloned());
        for host in BTreeSet::from_iter(served.hosts().into_iter().chain(served.may_close())) {
            let rejection = self.rejections.get(&host).and_then(|rejections| rejections.get(&served.id));
            problems.extend(rejection.into_iter().flat_map(|rejection| rejection.problems.iter().cloned()));
        }
        for backend in served.backend_refs() {
            problems.extend(self.problems_of_backend(served, backend));
        }
        for (backend, field) in served.helper_backends() {
            problems.extend(self.backend_problems.get(backend).into_iter().flatten().map(|it| it.clone().at(field)));
        }
        for (name, field) in served.secrets() {
            problems.extend(match self.secrets.get(&name) {
                Some(secret) => fault_of(&name, secret, field),
                None => {
                    let why =
                        format!("there is no Secret {name}; until there is, its hosts have the default certificate");
                    Some(Reason::SecretNotFound.because(why).at(field))
                }
            });
        }
        problems
    }

    pub(crate) fn problems_of_backend(&self, served: &RouteObject, backend: &BackendRef) -> Vec<Problem> {
        let service = match &backend.service {
            Ok((service, _)) => service,
            Err(problem) => return vec![problem.clone()],
        };
        let forbidden = served.attached.as_ref().and_then(|attached| attached.forbidden.get(service));
        let ids = served.all_listener_tls().into_iter().filter_map(|terms| served.backend_on(backend, terms));
        let unusable = ids.filter_map(|id| self.backend_problems.get(&id));
        let locate = |problem: &Problem| match problem.reason {
            Reason::PortNotFound => problem.clone().at(&backend.port_field),
            _ => problem.clone().at(&backend.name_field),
        };
        forbidden.into_iter().chain(unusable.flatten()).map(locate).collect()
    }
}

/// The first of each reason goes before the second of any, so that many of one kind hide no other.
fn shortened(mut problems: Vec<Problem>) -> Vec<Problem> {
    if problems.len() <= MAX_PROBLEMS {
        return problems;
    }
    let (omitted, mut reasons) = (problems.len() - MAX_PROBLEMS, BTreeSet::new());
    let (firsts, others): (Vec<_>, Vec<_>) = problems.drain(..).partition(|problem| reasons.insert(problem.reason));
    problems.extend(firsts.into_iter().chain(others).take(MAX_PROBLEMS));
    problems.sort();
    problems.push(Problem::more(omitted));
    problems.shrink_to_fit();
    problems
}

fn fault_of(name: &ObjectName, secret: &Secret, field: &str) -> Option<Problem> {
    let keepers = if *secret.pair == KeyPair::Broken {
        "proxies that have an earlier pair keep it"
    } else {
        "its last good pair is served"
    };
    secret
        .fault
        .as_ref()
        .map(|fault| Reason::InvalidCertificate.because(format!("Secret {name}: {fault}; {keepers}")).at(field))
}
