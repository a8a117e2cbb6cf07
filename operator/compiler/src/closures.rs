//! When a guard that is not enforced closes more than its own object's paths.
//!
//! A closure never reaches past its culprit's tenant.

use std::cell::LazyCell;

use evenkeel_config::{HostKey, HostPattern, Route};

use crate::Compiler;
use crate::decode::{ObjectId, Problem, Reason, Rule};
use crate::nginx::paths;
use crate::route_object::RouteObject;

/// Why all of a tenant's routes on a host answer 503.
#[derive(Clone, Copy)]
pub(crate) struct Closure<'a> {
    /// The object that has the guard.
    pub(crate) culprit: &'a RouteObject,
    pub(crate) cause: Cause<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Cause<'a> {
    HostWide,
    /// A host has one guard of this kind, and this older Ingress gives it another.
    Outranked(&'a ObjectId),
    UnknownPaths,
    OverLimit,
}

impl<'a> Closure<'a> {
    /// `own` are one tenant's objects on the host.
    pub(crate) fn among(host: &HostKey, own: &[&'a RouteObject], has_regexes: bool) -> Option<Self> {
        let mut found = own.iter().filter_map(|it| Some(Self { culprit: it, cause: cause_in(it, host, has_regexes)? }));
        let is_all_guarded = LazyCell::new(|| is_all_guarded(host, own));
        // ingress-nginx takes such a path literally too, and what it misses meets another guard, or no route.
        found.find(|Self { culprit, cause }| {
            !(matches!(cause, Cause::UnknownPaths) && culprit.is_adopted() && !culprit.is_closed() && *is_all_guarded)
        })
    }

    /// For the culprit, and for each object that is closed with it.
    pub(crate) fn problem(&self, host: &HostKey) -> Problem {
        let why = match self.cause {
            Cause::HostWide => "covers the whole host".to_owned(),
            Cause::Outranked(by) => format!("differs from the one that {by} gives the whole host"),
            Cause::UnknownPaths => "covers requests that Evenkeel cannot tell from the rest".to_owned(),
            Cause::OverLimit => "is on a route that is over a limit".to_owned(),
        };
        Reason::GuardNotEnforced.because(format!(
            "the tenant's routes on host {} answer 503, because {} has a guard that is not enforced and that {why}",
            host.pattern, self.culprit.id,
        ))
    }

    /// A challenge is public by design, and a listener's owner's redirect leads only to what is closed.
    pub(crate) fn spares(key: &[u8], route: &Route) -> bool {
        route.target.for_any_owner || !route.matching.is_regex() && str::from_utf8(key).is_ok_and(paths::is_challenge)
    }
}

fn cause_in<'a>(served: &RouteObject, host: &HostKey, has_regexes: bool) -> Option<Cause<'a>> {
    let rules = served.rules_on(host).filter(|_| served.declares(host))?;
    if served.spec.has_host_wide_guard() {
        return Some(Cause::HostWide);
    }
    // A path that looks like a regular expression is known once it is read as one.
    let becomes_regex = |rule: &Rule| {
        has_regexes && served.attached.is_none() && rule.matches.iter().any(|it| paths::beside_regexes(it).is_some())
    };
    rules
        .iter()
        .any(|rule| rule.is_guarded && rule.has_unknown_reach && !becomes_regex(rule))
        .then_some(Cause::UnknownPaths)
}

fn is_all_guarded(host: &HostKey, own: &[&RouteObject]) -> bool {
    let is_guarded = |served: &RouteObject| {
        let mut matches = served.matches_on(host);
        matches.all(|(rule, matched)| rule.is_guarded || paths::is_challenge(&matched.path))
            && served.spec.default_rule.as_ref().is_none_or(|rule| rule.is_guarded)
    };
    host.pattern != HostPattern::Any && own.iter().all(|served| is_guarded(served))
}

impl Compiler {
    /// Those that come from objects which have no route on the host.
    pub(crate) fn closures_from_outside(&self, host: &HostKey) -> Vec<Closure<'_>> {
        self.routes_by
            .closing
            .get(host)
            .map(|id| Closure { culprit: &self.served[id], cause: Cause::OverLimit })
            .collect()
    }
}
