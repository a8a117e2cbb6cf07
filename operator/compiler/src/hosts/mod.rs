//! Merges the Ingresses and routes that name one host, into a site for each tenant.

mod aliases;
mod canaries;
mod certificates;
mod overlaps;
mod routes;
mod shared;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use evenkeel_config::{Action, Grant, Host, HostKey, HostPattern, Name, PathMatch, Route, Site, Target};

use super::backends::BackendId;
use super::closures::Closure;
use super::ownership::Ownership;
use super::route_object::{RouteCandidate, RouteObject};
use super::tenancy::TenantId;
use crate::decode::{ObjectId, Problem, Reason};

/// Of all tenants' on one host, which must fit in one message to a proxy.
const MAX_HOST_BYTES: usize = 16 << 20;

/// A match key, or a regular expression, and how it is matched.
type PathId<'a> = (Cow<'a, [u8]>, PathMatch);

pub(super) type Rejections = BTreeMap<ObjectId, Rejection>;

/// What an object wanted of a host and did not get.
#[derive(Default)]
pub(super) struct Rejection {
    pub(super) problems: BTreeSet<Problem>,
    pub(super) is_total: bool,
}

pub(super) struct Merged {
    /// `None` when there is nothing to say about it.
    pub(super) host: Option<Host>,
    pub(super) rejections: Rejections,
    pub(super) canary_backends: BTreeSet<BackendId>,
}

/// A tenant's site on another host, of which this one is an alias.
pub(super) type Original<'a> = &'a dyn Fn(&HostKey, &TenantId) -> Option<Site>;

/// `candidates` are in order of age.
pub(super) fn compile(
    key: &HostKey,
    grants: Vec<Grant>,
    ownership: &Ownership<'_>,
    candidates: &[&RouteObject],
    from_outside: &[Closure<'_>],
    original: Original<'_>,
) -> Merged {
    let mut by_tenant = BTreeMap::<_, TenantPart<'_>>::new();
    for (seniority, served) in (0..).zip(candidates) {
        by_tenant.entry(&served.claimer.tenant).or_default().ranked.push((seniority, *served));
    }
    for closure in from_outside {
        by_tenant.entry(&closure.culprit.claimer.tenant).or_default().from_outside.push(*closure);
    }
    let relied_on = by_tenant.iter().map(|(tenant, part)| (*tenant, part.listeners(key))).collect();
    let (rejections, canary_backends) = Default::default();
    let mut merge = Merge { key, ownership, original, relied_on, rejections, canary_backends, bytes: 0 };

    // The room on the host goes to its claimant first, then to the others that have a part in it, and then by age.
    let mut by_tenant = Vec::from_iter(by_tenant);
    by_tenant.sort_by_key(|(tenant, part)| {
        let has_part = ownership.has_part(tenant) || ownership.guests.contains(tenant);
        (Some(*tenant) != ownership.claimant, !has_part, part.ranked.first().map(|(seniority, _)| *seniority))
    });
    let sites = by_tenant.into_iter().filter_map(|(tenant, part)| Some((tenant, merge.site(tenant, &part)?)));
    let sites = sites.collect::<BTreeMap<_, _>>().into_values().collect();
    for served in candidates {
        if let Some(warning) = ownership.would_refuse(served, key) {
            merge.reject(served, warning);
        }
    }
    let guests = ownership.guests.iter().map(|tenant| tenant.name()).collect();
    let mut host = Host { grants, claimant: None, guests, sites };
    set_claimant(&mut host, ownership);
    let host = Some(host).filter(|host| *host != Host::default());
    Merged { host, rejections: merge.rejections, canary_backends: merge.canary_backends }
}

/// A proxy tells a provisional claim by its routes alone, so they must not say otherwise than `ownership` does.
fn set_claimant(host: &mut Host, ownership: &Ownership<'_>) {
    host.claimant = ownership.claimant.or(ownership.provisional).map(TenantId::name);
    match (ownership.claimant, host.has_provisional_claim()) {
        (None, false) => host.claimant = None,
        (Some(claimant), true) => {
            let sites = host.sites.iter_mut().filter(|site| site.tenant == claimant.name());
            for route in sites.flat_map(|site| &mut site.routes) {
                route.target.for_any_owner = false;
            }
        }
        (None, true) | (Some(_), false) => {}
    }
}

/// What one tenant brings to a host.
#[derive(Default)]
struct TenantPart<'a> {
    /// Each with its place among all that want the host.
    ranked: Vec<(u32, &'a RouteObject)>,
    from_outside: Vec<Closure<'a>>,
}

struct Merge<'a> {
    key: &'a HostKey,
    ownership: &'a Ownership<'a>,
    original: Original<'a>,
    /// For each tenant that names the host, the listeners of its site.
    relied_on: BTreeMap<&'a TenantId, Vec<Name>>,
    rejections: Rejections,
    canary_backends: BTreeSet<BackendId>,
    bytes: usize,
}

impl TenantPart<'_> {
    fn listeners(&self, host: &HostKey) -> Vec<Name> {
        let attachments = self.ranked.iter().filter_map(|(_, served)| served.attachment(host));
        let names = attachments.flat_map(|attachment| {
            let secure = attachment.listeners.iter().filter(|(_, listener)| listener.over_tls);
            secure.map(|(name, _)| name).chain(&attachment.plain_listeners)
        });
        let mut seen = BTreeSet::new();
        names.filter(|name| seen.insert(*name)).cloned().collect()
    }
}

impl Merge<'_> {
    fn site(&mut self, tenant: &TenantId, part: &TenantPart<'_>) -> Option<Site> {
        let own: Vec<_> = part.ranked.iter().map(|(_, served)| *served).collect();
        let mut closures = Vec::new();
        let shared = self.shared(&own, &mut closures);
        closures.extend(Closure::among(self.key, &own, shared.has_regexes));
        closures.extend(&part.from_outside);
        let mut routes = self.routes(&part.ranked, &shared, &mut closures);
        let (mut fallback, guarded_fallback) = self.fallback(&own, closures.first());
        fallback.iter_mut().for_each(|target| shared.apply(target, false));

        // What a guard would have covered must not fall through to the tenant's routes on a broader host.
        let closer = closures.first().map(|closure| closure.culprit).or(guarded_fallback);
        if let Some(closer) = closer.filter(|_| self.may_close_all_paths(tenant)) {
            let target = Target::refusing(RouteObject::source_name(&closer.id));
            if self.key.pattern == HostPattern::Any {
                // There is none broader, and a route here would beat the default backends of the tenant's other hosts.
                fallback = fallback.or(Some(target));
            } else if !routes.iter().any(takes_all) {
                routes.push(for_all_paths(target));
            }
        }
        // nginx never goes on to a broader host, and a guard for the whole host must not be escaped that way.
        let is_open = self.key.pattern != HostPattern::Any && !routes.iter().any(takes_all);
        if is_open
            && self.has_all_of_its_paths(tenant)
            && let Some(unmatched) = shared.unmatched()
        {
            routes.push(for_all_paths(fallback.clone().unwrap_or(unmatched)));
        }
        if !routes.is_empty() || fallback.is_some() {
            for closure in &closures {
                self.reject(closure.culprit, closure.problem(self.key));
            }
        }

        let mut site = Site {
            tenant: tenant.name(),
            routes: routes.into(),
            fallback,
            key_pairs: self.key_pairs(&own),
            listeners: self.relied_on[tenant].clone(),
            prefers_https: shared.is_under_tls,
            handshake: shared.handshake(),
        };
        if closures.is_empty() && self.has_all_of_its_paths(tenant) {
            self.serve_as_alias(&mut site, &own);
        }
        let is_used = !site.routes.is_empty()
            || site.fallback.is_some()
            || !site.key_pairs.is_empty()
            || site.prefers_https && self.ownership.has_part(tenant);
        is_used.then_some(site)
    }

    /// Whether a route for every path would get just those requests that are the tenant's.
    fn has_all_of_its_paths(&self, tenant: &TenantId) -> bool {
        self.ownership.has_part(tenant) && self.may_close_all_paths(tenant)
    }

    /// A proxy tries a site only for its own tenant's requests, except that it tries a guest's for everyone's.
    fn may_close_all_paths(&self, tenant: &TenantId) -> bool {
        !self.ownership.guests.contains(tenant)
            && (self.ownership.has_part(tenant) || self.ownership.claimant.is_none())
    }

    /// With the first Ingress that wants the rest of the host for its default backend, under a guard that is not enforced.
    fn fallback<'a>(
        &mut self,
        own: &[&'a RouteObject],
        closure: Option<&Closure<'_>>,
    ) -> (Option<Target>, Option<&'a RouteObject>) {
        let pattern = &self.key.pattern;
        let (mut winner, mut guarded) = (None::<(&RouteObject, Target)>, None);
        for served in own.iter().copied().filter(|served| served.attached.is_none() && !served.is_canary()) {
            if !self.ownership.has_part(&served.claimer.tenant) {
                if let Some(refusal) = served.keys_on(self.key).find_map(|key| self.ownership.refusal(served, key)) {
                    // As in ingress-nginx, an alias gives way, and its Ingress is served all the same.
                    let is_warning = served.alias(self.key).is_some();
                    self.reject(served, if is_warning { refusal.as_warning() } else { refusal });
                }
                continue;
            }
            let Some(rule) = served.spec.default_rule.as_ref().filter(|_| served.alias(self.key).is_none()) else {
                continue;
            };
            if served.routes(self.key) && rule.is_guarded {
                guarded = guarded.or(Some(served));
            }
            match &winner {
                None => winner = Some((served, served.target(rule, b""))),
                Some((winner, _)) if served.routes(self.key) => {
                    let why = format!("host {pattern} has the default backend of {}", winner.id);
                    self.reject(served, Reason::PathTaken.because(why).at("spec.defaultBackend.service.name"));
                }
                Some(_) => {}
            }
        }
        let Some((winner, mut target)) = winner else { return (None, None) };
        let is_under_tls = own.iter().any(|served| served.spec.certificates_for(pattern).next().is_some());
        shared::settle_https_redirect(winner, &mut target, is_under_tls);
        let of_twin = || {
            let twin = &guarded.filter(|_| winner.spec.default_rule.as_ref().is_some_and(|rule| !rule.is_guarded))?.id;
            Some(Reason::GuardNotEnforced.because(format!(
                "its default backend answers 503 on host {pattern}, because that of {twin} has a guard that is not enforced"
            )))
        };
        if let Some(problem) = closure.map(|closure| closure.problem(self.key)).or_else(of_twin) {
            target.action = Action::Refuse;
            self.reject(winner, problem);
        }
        let is_closed = target.action == Action::Refuse;
        (Some(target), guarded.filter(|_| is_closed))
    }

    /// One with no field of its own gets that of the host.
    fn reject(&mut self, served: &RouteObject, problem: Problem) {
        let problem = problem.at(served.spec.field_of(&self.key.pattern));
        self.rejections.entry(served.id.clone()).or_default().problems.insert(problem);
    }
}

fn takes_all(route: &Route) -> bool {
    route.conditions.is_none() && route.matching == PathMatch::Prefix && route.path == "/"
}

fn for_all_paths(target: Target) -> Route {
    Route { path: "/".to_owned(), matching: PathMatch::Prefix, target, conditions: None }
}

fn is_spared(route: &Route) -> bool {
    Closure::spares(route.path.as_bytes(), route)
}

fn path_id<'a>(RouteCandidate { matched, route, .. }: &RouteCandidate<'a>) -> PathId<'a> {
    let key = match route.matching {
        matching if matching.is_regex() => Cow::Owned(route.path.clone().into_bytes()),
        // The redirect to a path that ends in a slash, or the exact path `/` read as a prefix.
        _ if route.path != matched.path || route.matching != matched.matching => {
            Cow::Borrowed(matched.key.strip_suffix(b"/").unwrap_or(&matched.key))
        }
        _ => Cow::Borrowed(&matched.key[..]),
    };
    (key, route.matching)
}
