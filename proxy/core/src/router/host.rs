//! Everything under one host pattern, indexed by path once and shared by the workers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use evenkeel_config::regex::{self, Regex};
use evenkeel_config::{self as config, Action, Conditions, Name, PathMatch, RoutePolicy, Site, path};
use foldhash::HashMap;

use super::RouteMatch;
use crate::policy::Policy;
use crate::regexes::Regexes;

static VERSIONS: AtomicU64 = AtomicU64::new(0);

pub struct Host {
    /// No other has the same.
    pub(super) version: u64,
    pub(super) config: Arc<config::Host>,
    pub(super) has_provisional_claim: bool,
    grants: Paths<u32>,
    routes: Paths<RoutePlace>,
    pub(super) regexes: Box<[RegexRoute]>,
    /// Those of the routes' conditions.
    pub(super) condition_regexes: Regexes,
    /// The routes for whole connections, the oldest first.
    relayed: Box<[RoutePlace]>,
    /// Each of the policies in `config`, compiled, by its address there.
    policies: HashMap<usize, Arc<Policy>>,
}

/// The position of a site, and of a route in it.
#[derive(Clone, Copy)]
pub(super) struct RoutePlace {
    site: u32,
    route: u32,
}

pub(super) struct RegexRoute {
    pub(super) place: RoutePlace,
    pub(super) regex: Option<Regex>,
    /// It beats the prefixes that are no longer than this.
    pub(super) rank: usize,
}

struct Paths<T> {
    /// Those of one path stand together, in the order in which they were given.
    items: Box<[T]>,
    exact: HashMap<Box<[u8]>, Range<u32>>,
    prefixes: HashMap<Box<[u8]>, Range<u32>>,
    starts: HashMap<Box<[u8]>, Range<u32>>,
    longest_exact: usize,
    /// Of the starts too.
    longest_prefix: usize,
}

impl Host {
    pub fn new(config: Arc<config::Host>) -> Self {
        let grants =
            (0..).zip(&config.grants).map(|(position, grant)| (&*grant.path_prefix, PathMatch::Prefix, position));
        let mut routes: Vec<_> = (0..)
            .zip(&config.sites)
            .flat_map(|(at, site)| {
                (0..).zip(&site.routes).map(move |(position, route)| (route, RoutePlace { site: at, route: position }))
            })
            .collect();
        let relayed = routes.extract_if(.., |(route, _)| route.matching == PathMatch::Connection);
        let mut relayed: Vec<_> = relayed.collect();
        relayed.sort_by_key(|(route, _)| route.conditions.as_ref().map_or(u32::MAX, |it| it.seniority));
        let mut compiled = Regexes::default();
        let conditions = routes.iter().filter_map(|(route, _)| route.conditions.as_ref());
        let condition_regexes = compiled.select(conditions.flat_map(|it| &it.regexes).map(|it| &*it.regex));
        let regexes = routes.extract_if(.., |(route, _)| route.matching.is_regex()).map(|(route, place)| {
            if route.matching == PathMatch::Search {
                return RegexRoute { place, regex: compiled.compile(&route.path), rank: usize::MAX };
            }
            let rank = regex::literal_start(&route.path).len().max(1);
            RegexRoute { place, regex: compiled.compile(&regex::of_path(&route.path)), rank }
        });
        let regexes = regexes.collect();
        routes.sort_by_key(|(route, _)| {
            (route.conditions.is_none(), route.conditions.as_deref().map(Conditions::precedence))
        });
        let routes = routes.into_iter().map(|(route, place)| (&*route.path, route.matching, place));
        let has_provisional_claim = config.has_provisional_claim();
        Self {
            version: VERSIONS.fetch_add(1, Ordering::Relaxed),
            has_provisional_claim,
            grants: Paths::new(grants),
            routes: Paths::new(routes),
            regexes,
            condition_regexes,
            relayed: relayed.into_iter().map(|(_, place)| place).collect(),
            policies: compile_policies(&config, &mut compiled),
            config,
        }
    }

    pub(super) fn grantee(&self, key: &[u8]) -> Option<&Name> {
        if self.grants.items.is_empty() {
            return None;
        }
        self.grants.covering(key).flatten().next().map(|position| &self.config.grants[*position as usize].tenant)
    }

    pub(super) fn site(&self, tenant: &str) -> Option<&Site> {
        self.config.sites.iter().find(|site| &*site.tenant == tenant)
    }

    /// The routes that match the path, best first.
    pub(super) fn candidates<'a>(&'a self, key: &[u8]) -> impl Iterator<Item = RouteMatch<'a>> {
        Candidates { host: self, places: self.routes.covering(key).flatten() }
    }

    pub(super) fn relayed(&self) -> impl Iterator<Item = RouteMatch<'_>> {
        self.relayed.iter().map(|place| self.route_at(*place))
    }

    /// Those for just this path that may stand for any owner.
    pub(super) fn challenge_candidates<'a>(&'a self, key: &[u8]) -> impl Iterator<Item = RouteMatch<'a>> {
        let places = self.routes.exactly(key).unwrap_or_default();
        places.iter().map(|place| self.route_at(*place)).filter(|candidate| candidate.target.for_any_owner)
    }

    /// The most that it takes to look up the path and its prefixes.
    pub(super) fn lookup_work(&self, key: &[u8]) -> usize {
        let longest = key.len().min(self.routes.longest_prefix);
        32 + longest * (if self.routes.starts.is_empty() { 8 } else { 24 } + longest / 64)
            + key.len().min(self.routes.longest_exact) / 8
    }

    pub(super) fn fallback(&self, tenant: &str) -> Option<RouteMatch<'_>> {
        let site = self.site(tenant)?;
        Some(RouteMatch { tenant: &site.tenant, target: site.fallback.as_ref()?, route: None, host: self })
    }

    /// The compiled form of a policy of one of its own targets.
    pub(crate) fn policy(&self, policy: Option<&Arc<RoutePolicy>>) -> Option<Arc<Policy>> {
        policy.map(|policy| self.policies[&Arc::as_ptr(policy).addr()].clone())
    }

    pub(super) fn route_at(&self, place: RoutePlace) -> RouteMatch<'_> {
        let site = &self.config.sites[place.site as usize];
        let route = &site.routes[place.route as usize];
        RouteMatch { tenant: &site.tenant, target: &route.target, route: Some(route), host: self }
    }
}

/// Unlike `map`, it skips a path's routes without looking at each, which a resumed search relies on.
struct Candidates<'a, I> {
    host: &'a Host,
    places: I,
}

impl<'a, I: Iterator<Item = &'a RoutePlace>> Iterator for Candidates<'a, I> {
    type Item = RouteMatch<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        self.places.next().map(|place| self.host.route_at(*place))
    }

    fn nth(&mut self, skipped: usize) -> Option<Self::Item> {
        self.places.nth(skipped).map(|place| self.host.route_at(*place))
    }
}

fn compile_policies(config: &config::Host, regexes: &mut Regexes) -> HashMap<usize, Arc<Policy>> {
    let mut policies = HashMap::default();
    for target in config.targets() {
        let shares = if let Action::Split(shares) = &target.action { &shares[..] } else { &[] };
        for policy in target.policy.iter().chain(shares.iter().flat_map(|share| &share.policy)) {
            policies.entry(Arc::as_ptr(policy).addr()).or_insert_with(|| Arc::new(Policy::new(policy, regexes)));
        }
    }
    policies
}

impl<T: Copy> Paths<T> {
    fn new<'a>(paths: impl Iterator<Item = (&'a str, PathMatch, T)>) -> Self {
        // No request has an ambiguous key, so such a path could never match.
        let keyed =
            paths.filter_map(|(path, matching, item)| Some(((matching, path::route_key(path, matching).ok()?), item)));
        let mut keyed: Vec<_> = keyed.collect();
        keyed.sort_by(|(one, _), (other, _)| one.cmp(other));
        let items = keyed.iter().map(|(_, item)| *item).collect();
        let [mut exact, mut prefixes, mut starts] = <[HashMap<Box<[u8]>, Range<u32>>; 3]>::default();
        for (position, ((matching, key), _)) in (0..).zip(keyed) {
            let table = match matching {
                PathMatch::Exact => &mut exact,
                PathMatch::Start => &mut starts,
                _ => &mut prefixes,
            };
            table.entry(key.into()).or_insert(position..position).end += 1;
        }
        let longest = |table: &HashMap<Box<[u8]>, _>| table.keys().map(|key| key.len()).max().unwrap_or(0);
        Self {
            items,
            longest_exact: longest(&exact),
            longest_prefix: longest(&prefixes).max(longest(&starts)),
            exact,
            prefixes,
            starts,
        }
    }

    fn items_in(&self, range: &Range<u32>) -> &[T] {
        &self.items[range.start as usize..range.end as usize]
    }

    fn exactly(&self, key: &[u8]) -> Option<&[T]> {
        (key.len() <= self.longest_exact).then(|| self.exact.get(key)).flatten().map(|range| self.items_in(range))
    }

    /// Those of the exact path, and then those of each prefix from the longest.
    fn covering<'a>(&'a self, key: &[u8]) -> impl Iterator<Item = &'a [T]> {
        let of_length = move |length: usize| {
            let is_whole_segment = matches!(key.get(length), None | Some(b'/'));
            let prefix = is_whole_segment.then(|| self.prefixes.get(&key[..length])).flatten();
            let start = (!self.starts.is_empty()).then(|| self.starts.get(&key[..length])).flatten();
            prefix.into_iter().chain(start)
        };
        let prefixes = (0..=key.len().min(self.longest_prefix)).rev().flat_map(of_length);
        self.exactly(key).into_iter().chain(prefixes.map(|range| self.items_in(range)))
    }
}
