//! When a guard that is not enforced closes more than its own object's paths.
//!
//! A closure never reaches past its culprit's tenant.

use evenkeel_config::{HostKey, PathMatch, Route};

use crate::Compiler;
use crate::decode::{Match, ObjectId, Problem, Reason, Rule};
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
    /// This Ingress has ingress-nginx read all of the host's paths as regular expressions.
    RegularExpressions(&'a ObjectId),
    UnknownPaths,
    OverLimit,
    /// The host is an alias, which this Ingress gives to the culprit's host.
    Alias(&'a RouteObject),
}

impl<'a> Closure<'a> {
    /// `own` are one tenant's objects on the host.
    pub(crate) fn among(host: &HostKey, own: &[&'a RouteObject]) -> Option<Self> {
        let makes_regexes = |served: &&&RouteObject| served.routes(host) && served.spec.has_regexes(&host.pattern);
        let regexes = own.iter().find(makes_regexes).map(|served| &served.id);
        own.iter().find_map(|culprit| Some(Self { culprit, cause: cause_in(culprit, host, regexes)? }))
    }

    /// For the culprit, and for each object that is closed with it.
    pub(crate) fn problem(&self, host: &HostKey) -> Problem {
        let why = match self.cause {
            Cause::HostWide => "covers the whole host".to_owned(),
            Cause::RegularExpressions(by) => {
                format!("covers paths that {by} makes regular expressions, which Evenkeel cannot match")
            }
            Cause::UnknownPaths => "covers requests that Evenkeel cannot tell from the rest".to_owned(),
            Cause::OverLimit => "is on a route that is over a limit".to_owned(),
            Cause::Alias(by) => format!("covers a host of which {} makes this one an alias", by.id),
        };
        Reason::GuardNotEnforced.because(format!(
            "the tenant's routes on host {} answer 503, because {} has a guard that is not enforced and that {why}",
            host.pattern, self.culprit.id,
        ))
    }

    /// The object that brings it to the host.
    pub(crate) fn bearer(&self) -> &'a RouteObject {
        if let Cause::Alias(by) = self.cause { by } else { self.culprit }
    }

    /// A challenge is public by design, and a listener's owner's redirect leads only to what is closed.
    pub(crate) fn spares(key: &[u8], route: &Route) -> bool {
        let directory = Route::ACME_CHALLENGES.trim_end_matches('/').as_bytes();
        route.target.for_any_owner || key == directory || key.starts_with(Route::ACME_CHALLENGES.as_bytes())
    }
}

fn cause_in<'a>(served: &RouteObject, host: &HostKey, regexes: Option<&'a ObjectId>) -> Option<Cause<'a>> {
    let rules = served.rules_on(host)?;
    if served.spec.has_host_wide_guard() {
        return Some(Cause::HostWide);
    }
    if rules.iter().any(|rule| rule.is_guarded && rule.has_unknown_reach) {
        return Some(Cause::UnknownPaths);
    }
    // `/` covers the same requests however it is read, and ingress-nginx reads no Gateway's routes.
    let is_at_risk = |(rule, matched): (&Rule, &Match)| {
        rule.is_guarded
            && matched.conditions.is_none()
            && (!matched.key.is_empty() || matched.matching == PathMatch::Exact)
    };
    regexes.filter(|_| served.matches_on(host).any(is_at_risk)).map(Cause::RegularExpressions)
}

impl Compiler {
    /// Those that come from objects which have no route on the host.
    pub(crate) fn closures_from_outside(&self, host: &HostKey, candidates: &[&RouteObject]) -> Vec<Closure<'_>> {
        let outsiders = self.routes_by.closing.get(host).map(|id| &self.served[id]);
        let closures = outsiders.filter_map(|served| {
            if served.attached.is_some() || served.refusal.is_some() {
                return Some(Closure { culprit: served, cause: Cause::OverLimit });
            }
            // ingress-nginx passes over an alias that is a host in its own right.
            let is_routed = candidates.iter().any(|it| it.claimer.tenant == served.claimer.tenant && it.routes(host));
            let culprit = self.guard_beside(served).filter(|_| !is_routed)?;
            Some(Closure { culprit, cause: Cause::Alias(served) })
        });
        closures.collect()
    }

    /// An alias follows whatever happens on the hosts of its Ingress.
    pub(crate) fn follow_aliases(&mut self) {
        let aliased = self.stale.hosts.iter().flat_map(|host| self.routes_by.aliased.get(host));
        let aliases: Vec<_> = aliased.flat_map(|id| self.served[id].may_close()).collect();
        self.stale.hosts.extend(aliases);
    }

    /// A guarded Ingress of the same tenant, on any host that this one routes.
    fn guard_beside(&self, served: &RouteObject) -> Option<&RouteObject> {
        served.aliased_hosts().into_iter().find_map(|host| {
            let mut guarded = self.routes_by.guarded.get(&(served.claimer.tenant.clone(), host));
            guarded.next().map(|id| &self.served[id])
        })
    }
}
