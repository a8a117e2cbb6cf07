//! What one of a tenant's routes on a host does to another that would get the same traffic.

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_config::{Action, Conditions, HostPattern, Name, PathMatch};

use super::{Merge, path_id};
use crate::decode::{ObjectId, Problem, Reason};
use crate::route_object::{RouteCandidate, RouteObject};

/// The oldest route on each listener.
#[derive(Default)]
pub(super) struct FirstRoutes<'a>(BTreeMap<Name, &'a ObjectId>);

impl<'a> FirstRoutes<'a> {
    /// Takes the candidate off the listeners on which the host is the other kind's, of HTTPRoute and GRPCRoute.
    /// Returns why it gets nothing on one of its listeners. Candidates must come oldest first.
    pub(super) fn narrow(
        &mut self,
        host: &HostPattern,
        id: &'a ObjectId,
        candidate: &mut RouteCandidate<'_>,
    ) -> Option<Problem> {
        // A gRPC host needs its challenges answered too.
        let conditions = candidate.route.conditions.as_mut().filter(|_| !candidate.is_listener_task)?;
        let mut problem = None;
        conditions.listeners.retain(|listener| {
            let first = *self.0.entry(listener.clone()).or_insert(id);
            if first.kind != id.kind {
                let why = format!("host {host} is not routed on listener {listener}, where the older {first} has it");
                problem = Some(Reason::RouteKindConflict.because(why));
            } else if first != id && candidate.route.matching == PathMatch::Connection {
                let why = format!("it gets no connections on listener {listener} while the older {first} is there");
                problem = Some(Problem {
                    fix: "give each route a listener or a hostname of its own",
                    ..Reason::PathTaken.because(why)
                });
            }
            first.kind == id.kind
        });
        problem
    }
}

impl Merge<'_> {
    /// Closes the routes that would take a guarded one's traffic: its older twin, and one that relays connections.
    pub(super) fn close_overlaps<'a>(&mut self, entries: &mut [(&'a RouteObject, RouteCandidate<'a>)]) {
        let (mut guarded_rules, mut guarded_ingresses) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for (served, candidate) in entries.iter().filter(|(_, it)| it.is_guarded && it.route.target.is_guarded()) {
            match &candidate.route.conditions {
                Some(conditions) => {
                    guarded_rules.entry(path_id(candidate)).or_default().push((&served.id, conditions.clone()))
                }
                None => _ = guarded_ingresses.insert(&served.id),
            }
        }
        let pattern = &self.key.pattern;
        for (served, candidate) in entries {
            let problem = if candidate.route.matching == PathMatch::Connection {
                guarded_ingresses.iter().find(|id| ***id != served.id).map(|guarded| bypass(pattern, served, guarded))
            } else {
                let open = candidate
                    .route
                    .conditions
                    .as_ref()
                    .filter(|_| !candidate.is_guarded && !candidate.is_listener_task);
                let mut twins = guarded_rules.get(&path_id(candidate)).into_iter().flatten();
                twins.find(|(_, guarded)| open.is_some_and(|open| shadows(open, guarded))).map(|(twin, _)| {
                    let path = &candidate.route.path;
                    Reason::GuardNotEnforced
                        .because(format!("{pattern}{path} answers 503, because {twin} has the same match with a guard"))
                })
            };
            let Some(problem) = problem else { continue };
            if !problem.is_warning {
                candidate.route.target.action = Action::Refuse;
            }
            self.reject(served, problem);
        }
    }
}

/// Whether `open` has the same match as the guarded Gateway rule, and is older, so that it gets that rule's requests.
fn shadows(open: &Conditions, guarded: &Conditions) -> bool {
    let bare = |it: &Conditions| Conditions { listeners: Vec::new(), seniority: 0, ..it.clone() };
    open.seniority < guarded.seniority
        && open.listeners.iter().any(|it| guarded.listeners.contains(it))
        && bare(open) == bare(guarded)
}

/// For an object that relays the host's connections past the guard of an Ingress. ingress-nginx does just that, so
/// for an adopted one it is only a warning.
fn bypass(host: &HostPattern, relaying: &RouteObject, guarded: &ObjectId) -> Problem {
    if relaying.is_adopted() {
        return Reason::IgnoredAnnotation
            .because(format!("ssl-passthrough takes connections for {host} past the guards of {guarded}"));
    }
    Reason::GuardNotEnforced
        .because(format!("connections for {host} are reset, because they would get past the guards of {guarded}"))
}
