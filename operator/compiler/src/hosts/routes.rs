//! One tenant's routes on a host. The oldest object gets each contested path, and a guard closes it whoever has it.

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_config::{Action, HostPattern, PathMatch, Route};

use super::canaries::Canaries;
use super::overlaps::FirstRoutes;
use super::shared::Shared;
use super::{MAX_HOST_BYTES, Merge, PathId, path_id};
use crate::closures::{Cause, Closure};
use crate::decode::{ObjectId, Problem, Reason};
use crate::gateways::MAX_BYTES;
use crate::nginx::paths;
use crate::quota::json_length;
use crate::route_object::{Requester, RouteCandidate, RouteObject};

const MAX_ROUTES: usize = 5000;
/// A request may have to try each of a path's routes in turn.
const MAX_PER_PATH: usize = 256;
/// So may it those of a host.
const MAX_REGEXES: usize = 512;

/// The routes that a tenant has been given so far.
#[derive(Default)]
struct Table<'a> {
    entries: Vec<(&'a RouteObject, RouteCandidate<'a>)>,
    /// By Ingresses. Gateway routes share a path.
    taken: BTreeMap<PathId<'a>, &'a ObjectId>,
    routes_of_path: BTreeMap<PathId<'a>, usize>,
    regexes: usize,
    bytes: usize,
    /// A route with a policy has not fitted, and no more of them are measured.
    is_full: bool,
}

impl Merge<'_> {
    /// The first of `closures` closes them all. One is added if a guarded route does not fit.
    pub(super) fn routes<'a>(
        &mut self,
        own: &[(u32, &'a RouteObject)],
        shared: &Shared<'a>,
        closures: &mut Vec<Closure<'a>>,
    ) -> Vec<Route> {
        let mut candidates = Vec::new();
        for (seniority, served) in own.iter().copied() {
            let readings =
                served.candidates(self.key, seniority).flat_map(|candidate| shared.readings(served, candidate));
            candidates.extend(readings.map(|candidate| (served, candidate)));
        }
        candidates.extend(shared.locations());
        candidates.sort_by_key(|(_, candidate)| candidate.requester);

        let (mut table, mut guarded_paths) = (Table::default(), BTreeMap::new());
        let (mut first_routes, mut outranked) = (FirstRoutes::default(), BTreeSet::new());
        let mut canaries = Canaries::among(self.key, own.iter().map(|(_, served)| *served));
        for (served, mut candidate) in candidates {
            let (requester, is_guarded) = (candidate.requester, candidate.is_guarded);
            if let Some(refusal) = self.admit(served, &mut candidate) {
                if requester == Requester::Rule {
                    self.reject(served, refusal);
                }
                continue;
            }
            let whole = candidate.route.conditions.as_ref().filter(|_| is_guarded).cloned();
            if let Some(problem) = first_routes.narrow(&self.key.pattern, &served.id, &mut candidate) {
                if whole.is_some() && problem.reason == Reason::RouteKindConflict {
                    // What it guards must not fall to another route.
                    (candidate.route.conditions, candidate.route.target.action) = (whole, Action::Refuse);
                    outranked.insert(&served.id);
                }
                self.reject(served, problem);
                if candidate.route.conditions.as_ref().is_some_and(|conditions| conditions.listeners.is_empty()) {
                    continue;
                }
            }
            let path = path_id(&candidate);
            if is_guarded && candidate.route.conditions.is_none() {
                guarded_paths.entry(path.clone()).or_insert(&served.id);
            }
            let is_taken = |matching| table.taken.contains_key(&(path.0.clone(), matching));
            if requester == Requester::Implied
                && [path.1, PathMatch::Prefix, PathMatch::Start]
                    .into_iter()
                    .any(|it| is_taken(it) && it.is_regex() == path.1.is_regex())
            {
                continue;
            }
            self.share(&mut canaries, served, &mut candidate);
            let is_spared = Closure::spares(&candidate.matched.key, &candidate.route);
            // ingress-nginx passes TLS through before any of a host's settings.
            if !(served.is_adopted() && candidate.route.matching == PathMatch::Connection) {
                shared.apply(&mut candidate.route.target, is_spared);
            }
            if let Err(problem) = self.add(&mut table, served, candidate) {
                if is_guarded && problem.reason == Reason::TooManyRoutes && closures.is_empty() {
                    closures.push(Closure { culprit: served, cause: Cause::OverLimit });
                }
                self.reject(served, problem);
            }
        }
        self.report_canaries(canaries, shared.handshake().asks_for_certificate);
        table.entries.sort_by_cached_key(|(_, candidate)| paths::precedence(&candidate.route));

        self.close_overlaps(&mut table.entries);
        let closed_host = closures.first().map(|closure| closure.problem(self.key));
        let (mut routes, mut serving) = (Vec::new(), BTreeSet::new());
        for (served, candidate) in table.entries {
            let twin = guarded_paths.get(&path_id(&candidate)).filter(|_| !candidate.is_guarded);
            let (key, mut route) = (&candidate.matched.key, candidate.route);
            let closed_path = twin.map(|twin| {
                Reason::GuardNotEnforced.because(format!(
                    "{}{} answers 503, because {twin} has the same path with a guard that is not enforced",
                    self.key.pattern, route.path,
                ))
            });
            let closed_host = closed_host.as_ref().filter(|_| !Closure::spares(key, &route));
            if let Some(problem) = closed_host.cloned().or(closed_path.filter(|_| !route.target.for_any_owner)) {
                route.target.action = Action::Refuse;
                self.reject(served, problem);
            } else if !outranked.contains(&served.id) {
                serving.insert(&served.id);
            }
            routes.push(route);
        }
        for (_, served) in own {
            if let Some(rejection) = self.rejections.get_mut(&served.id) {
                rejection.is_total = !serving.contains(&served.id);
            }
        }
        routes
    }

    /// Narrows the candidate to what its tenant may have of the host, or says why that is nothing.
    fn admit(
        &self,
        served: &RouteObject,
        RouteCandidate { matched, route, requester, .. }: &mut RouteCandidate<'_>,
    ) -> Option<Problem> {
        let key = &matched.key;
        if *requester == Requester::Snippet && self.has_all_of_its_paths(&served.claimer.tenant) {
            return None;
        }
        if route.target.for_any_owner && self.admits_listener_owner(served, key, route) {
            return None;
        }
        route.target.for_any_owner = false;
        if let Some(refusal) = self.ownership.refusal(served, key) {
            return Some(refusal);
        }
        if route.matching == PathMatch::Connection
            && let Some(grantee) = self.ownership.other_grantee(&served.claimer.tenant)
        {
            let pattern = &self.key.pattern;
            let why = |other: &str| {
                format!("connections for {pattern} are not relayed, because {other} is granted paths of it")
            };
            return Some(Reason::HostTaken.because_of(&grantee.name(), why));
        }
        // A guest is admitted to the claimant's listeners, and cannot bring the name to others.
        let (conditions, listener_owner) = (route.conditions.as_mut()?, self.ownership.listener_owner_of(served, key)?);
        let attachment = served.attachment(self.key)?;
        conditions.listeners.retain(|name| attachment.listeners[name].tenant == *listener_owner);
        conditions.listeners.is_empty().then(|| {
            let pattern = &self.key.pattern;
            Reason::HostTaken
                .because(format!("host {pattern} is shared only on the listeners of the Gateway that has it"))
        })
    }

    /// Whether a route may stand for any owner. A proxy decides that again for each request, since it may depend on
    /// the routes of broader or narrower hosts. It is refused here where this host shows that it never could apply.
    fn admits_listener_owner(&self, served: &RouteObject, key: &[u8], route: &Route) -> bool {
        let tenant = &served.claimer.tenant;
        // A proxy that lacks the feature would serve a guest's route on any listener.
        if self.ownership.guests.contains(tenant) {
            return false;
        }
        let is_one_name = matches!(self.key.pattern, HostPattern::Exact(_));
        let Some(owner) = self.ownership.owner(key).filter(|_| is_one_name) else { return true };
        let mut listeners = route.conditions.iter().flat_map(|conditions| &conditions.listeners);
        match self.relied_on.get(owner) {
            _ if owner == tenant => false,
            Some(used) => listeners.any(|name| used.contains(name)),
            // A grantee may serve the name by a wildcard.
            None => self.ownership.claimant != Some(owner),
        }
    }

    fn add<'a>(
        &mut self,
        table: &mut Table<'a>,
        served: &'a RouteObject,
        candidate: RouteCandidate<'a>,
    ) -> Result<(), Problem> {
        let (pattern, route) = (&self.key.pattern, &candidate.route);
        let too_many = |what: String| Err(Reason::TooManyRoutes.because(format!("{what}; the rest are not routed")));
        let (path, is_plain) = (path_id(&candidate), route.conditions.is_none());
        // As it will be sent, since escapes can make text six times as long.
        let bytes = match (is_plain, &route.target.policy) {
            (true, None) => 0,
            (true, Some(_)) if table.is_full => MAX_BYTES,
            _ => json_length(route),
        };
        let routes_of_path = table.routes_of_path.entry(path.clone()).or_default();
        if let Some(winner) = table.taken.get(&path).filter(|_| is_plain) {
            return Err(Reason::PathTaken
                .because(format!("{pattern}{} is already routed by {winner}", route.path))
                .at(&candidate.matched.field));
        }
        if table.entries.len() == MAX_ROUTES {
            return too_many(format!("host {pattern} may have {MAX_ROUTES} paths"));
        }
        if *routes_of_path == MAX_PER_PATH {
            return too_many(format!("{pattern}{} may have {MAX_PER_PATH} matches", route.path));
        }
        let regexes =
            usize::from(route.matching.is_regex()) + route.conditions.as_ref().map_or(0, |it| it.regexes.len());
        if table.regexes + regexes > MAX_REGEXES {
            return too_many(format!("host {pattern} may have {MAX_REGEXES} regular expressions"));
        }
        if bytes > 0 && (table.bytes + bytes >= MAX_BYTES || self.bytes + bytes > MAX_HOST_BYTES) {
            table.is_full |= is_plain;
            let [own, all] = [MAX_BYTES, MAX_HOST_BYTES].map(|bytes| bytes >> 20);
            return too_many(format!("host {pattern} may have {own} MiB of one tenant's rules, and {all} MiB in all"));
        }
        if is_plain {
            table.taken.insert(path, &served.id);
        }
        *routes_of_path += 1;
        table.regexes += regexes;
        table.bytes += bytes;
        self.bytes += bytes;
        table.entries.push((served, candidate));
        Ok(())
    }
}
