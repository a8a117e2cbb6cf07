//! Finds the tenant and the route for a listener, a canonical host and a path's match key.

use std::sync::Arc;

use evenkeel_config::{self as config, HostKey, HostPattern, Name, PathMatch, Target, WildcardDepth, path};
use foldhash::HashMap;

#[derive(Default)]
pub(crate) struct Router {
    listeners: HashMap<Name, Hosts>,
}

#[derive(Default)]
struct Hosts {
    exact: HashMap<Name, Arc<Host>>,
    one_label: HashMap<Name, Arc<Host>>,
    any_labels: HashMap<Name, Arc<Host>>,
    any: Option<Arc<Host>>,
}

/// Everything under one host pattern, indexed once and shared by the workers.
pub(crate) struct Host {
    config: Arc<config::Host>,
    grants: Paths,
    /// In the order of the sites.
    routes: Vec<Paths>,
}

/// Positions in a list, by path.
#[derive(Default)]
struct Paths {
    exact: HashMap<Vec<u8>, usize>,
    prefixes: HashMap<Vec<u8>, usize>,
    longest_prefix: usize,
}

/// The patterns that match one host name.
#[derive(Clone, Copy)]
pub(crate) struct Matches<'a> {
    hosts: Option<&'a Hosts>,
    name: &'a str,
}

impl Paths {
    fn new<'a>(paths: impl Iterator<Item = (&'a str, PathMatch)>) -> Self {
        let mut index = Self::default();
        for (position, (path, matching)) in paths.enumerate() {
            // No request has an ambiguous key, so such a path could never match.
            let Ok(key) = path::route_key(path, matching) else { continue };
            let table = if matching == PathMatch::Exact { &mut index.exact } else { &mut index.prefixes };
            table.entry(key).or_insert(position);
        }
        index.longest_prefix = index.prefixes.keys().map(Vec::len).max().unwrap_or(0);
        index
    }

    fn find(&self, key: &[u8]) -> Option<usize> {
        let by_prefix = || path::prefixes(key, self.longest_prefix).find_map(|prefix| self.prefixes.get(prefix));
        self.exact.get(key).or_else(by_prefix).copied()
    }
}

impl Host {
    pub(crate) fn new(config: Arc<config::Host>) -> Self {
        let grants = Paths::new(config.grants.iter().map(|grant| (&*grant.path_prefix, PathMatch::Prefix)));
        let routes = |site: &config::Site| Paths::new(site.routes.iter().map(|route| (&*route.path, route.matching)));
        Self { grants, routes: config.sites.iter().map(routes).collect(), config }
    }

    fn grantee(&self, key: &[u8]) -> Option<&Name> {
        self.grants.find(key).map(|position| &self.config.grants[position].tenant)
    }
}

impl Router {
    pub(crate) fn set(&mut self, key: &HostKey, host: Option<Arc<Host>>) {
        let hosts = self.listeners.entry(key.listener.clone()).or_default();
        let (table, name) = match &key.pattern {
            HostPattern::Exact(name) => (&mut hosts.exact, name),
            HostPattern::Wildcard { suffix, depth: WildcardDepth::OneLabel } => (&mut hosts.one_label, suffix),
            HostPattern::Wildcard { suffix, depth: WildcardDepth::AnyLabels } => (&mut hosts.any_labels, suffix),
            HostPattern::Any => return hosts.any = host,
        };
        match host {
            Some(host) => table.insert(name.clone(), host),
            None => table.remove(name),
        };
    }

    pub(crate) fn matches<'a>(&'a self, listener: &str, name: &'a str) -> Matches<'a> {
        Matches { hosts: self.listeners.get(listener), name }
    }
}

impl<'a> Matches<'a> {
    /// Most specific first.
    fn patterns(self) -> impl Iterator<Item = &'a Host> {
        let Self { hosts, name } = self;
        let patterns = hosts.into_iter().flat_map(move |hosts| {
            let suffixes = move || name.match_indices('.').map(move |(dot, _)| &name[dot + 1..]);
            (hosts.exact.get(name).into_iter())
                .chain(suffixes().take(1).filter_map(|suffix| hosts.one_label.get(suffix)))
                .chain(suffixes().filter_map(|suffix| hosts.any_labels.get(suffix)))
                .chain(&hosts.any)
        });
        patterns.map(|host| &**host)
    }

    /// The one tenant that may serve this path.
    pub(crate) fn owner(self, key: &[u8]) -> Option<&'a Name> {
        self.patterns().find_map(|host| host.grantee(key)).or_else(|| self.claimant())
    }

    /// A name that is granted even in part does not fall to whoever claims a broader pattern.
    fn claimant(self) -> Option<&'a Name> {
        let nearest = self.patterns().find(|host| host.config.claimant.is_some() || !host.config.grants.is_empty());
        nearest?.config.claimant.as_ref()
    }

    /// Those who may give the name a certificate, best first: its grantees, or with none its claimant.
    pub(crate) fn holders(self) -> Vec<&'a Name> {
        let mut holders = Vec::new();
        for host in self.patterns() {
            holders.extend(host.config.grants.iter().map(|grant| &grant.tenant));
            if let Some(whole) = host.grantee(b"") {
                holders.insert(0, whole);
                break;
            }
        }
        if holders.is_empty() {
            holders.extend(self.claimant());
        }
        holders
    }

    /// Whether a request's tenant depends on its path.
    pub(crate) fn is_shared(self) -> bool {
        let owner = self.owner(b"");
        self.holders().into_iter().any(|holder| Some(holder) != owner)
    }

    /// Only one tenant's: a path that it does not route never falls through to another's wildcard.
    pub(crate) fn sites(self, tenant: &'a str) -> impl Iterator<Item = &'a config::Site> {
        self.indexed_sites(tenant).map(|(site, _)| site)
    }

    fn indexed_sites(self, tenant: &'a str) -> impl Iterator<Item = (&'a config::Site, &'a Paths)> {
        let of =
            move |host: &'a Host| host.config.sites.iter().zip(&host.routes).find(|(site, _)| &*site.tenant == tenant);
        self.patterns().filter_map(of)
    }

    /// Any route beats any fallback.
    pub(crate) fn route(self, tenant: &'a str, key: &[u8]) -> Option<&'a Target> {
        let route = self.indexed_sites(tenant).find_map(|(site, paths)| Some(&site.routes[paths.find(key)?].target));
        route.or_else(|| self.sites(tenant).find_map(|site| site.fallback.as_ref()))
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_config::{Action, Grant, Route, Site};
    use proptest::prelude::*;

    use super::*;

    fn target(name: &str) -> Target {
        Target { action: Action::Forward(name.into()), profile: None, allows_http: false, source: "source".into() }
    }

    fn site(tenant: &str, routes: &[(&str, PathMatch)], fallback: Option<&str>) -> Option<Arc<Host>> {
        let route = |(path, matching): &(&str, PathMatch)| Route {
            path: path.to_string(),
            matching: *matching,
            target: target(&format!("{tenant} {matching:?} {path}")),
        };
        let (routes, fallback) = (routes.iter().map(route).collect(), fallback.map(target));
        let sites = [Site { tenant: tenant.into(), routes, fallback, key_pairs: vec![], prefers_https: false }].into();
        Some(Arc::new(Host::new(Arc::new(config::Host { grants: vec![], claimant: Some(tenant.into()), sites }))))
    }

    fn granted(grants: &[(&str, &str)]) -> Option<Arc<Host>> {
        let grants =
            grants.iter().map(|(tenant, path)| Grant { tenant: (*tenant).into(), path_prefix: path.to_string() });
        Some(Arc::new(Host::new(Arc::new(config::Host { grants: grants.collect(), ..Default::default() }))))
    }

    fn wildcard(suffix: &str, depth: WildcardDepth) -> HostKey {
        HostKey::main(HostPattern::Wildcard { suffix: suffix.into(), depth })
    }

    fn find(router: &Router, host: &str, path: &str) -> Option<Target> {
        let matches = router.matches(HostKey::MAIN_LISTENER, host);
        matches.route(matches.owner(path.as_bytes())?, path.as_bytes()).cloned()
    }

    #[test]
    fn the_most_specific_grant_beats_any_claim_and_a_granted_name_falls_to_no_catch_all() {
        let (mut router, exact) = (Router::default(), |name: &str| HostKey::main(HostPattern::Exact(name.into())));
        router.set(&wildcard("shop.test", WildcardDepth::AnyLabels), granted(&[("shop", "/")]));
        router.set(&exact("api.shop.test"), granted(&[("orders", "/orders"), ("returns", "/orders/returns")]));
        router.set(&exact("www.shop.test"), site("thief", &[], Some("thief")));
        router.set(&exact("api.test"), granted(&[("orders", "/orders")]));
        router.set(&HostKey::main(HostPattern::Any), site("thief", &[], Some("thief")));
        let matches = |host| router.matches(HostKey::MAIN_LISTENER, host);
        for (host, path, expected) in [
            ("www.shop.test", "/", Some("shop")),
            ("api.shop.test", "/orders/1", Some("orders")),
            ("api.shop.test", "/orders/returns", Some("returns")),
            ("api.shop.test", "/ordersx", Some("shop")),
            ("api.test", "/", None),
            ("other.test", "/", Some("thief")),
        ] {
            assert_eq!(matches(host).owner(path.as_bytes()).map(|name| &**name), expected, "{host}{path}");
        }
        let holders = |host| matches(host).holders().into_iter().map(|name| &**name).collect::<Vec<_>>();
        assert_eq!(holders("api.shop.test")[..3], ["shop", "orders", "returns"]);
        assert!(!holders("www.shop.test").contains(&"thief"));
        assert_eq!(
            ["api.shop.test", "api.test", "www.shop.test"].map(|host| matches(host).is_shared()),
            [true, true, false]
        );
    }

    #[test]
    fn a_wildcard_matches_to_its_depth_and_never_its_own_suffix() {
        let mut router = Router::default();
        router.set(&wildcard("one.test", WildcardDepth::OneLabel), site("a", &[], Some("one")));
        router.set(&wildcard("any.test", WildcardDepth::AnyLabels), site("a", &[], Some("any")));
        let hosts = ["x.one.test", "x.y.one.test", "one.test", "x.any.test", "x.y.any.test", "any.test"];
        assert_eq!(hosts.map(|host| find(&router, host, "/").is_some()), [true, false, false, true, true, false]);
        assert!(router.matches("another listener", "x.one.test").owner(b"/").is_none());
    }

    #[test]
    fn an_unmatched_path_falls_through_only_within_its_tenant() {
        let mut router = Router::default();
        router.set(&HostKey::main(HostPattern::Exact("a.test".into())), site("a", &[], Some("fallback")));
        router.set(&wildcard("test", WildcardDepth::OneLabel), site("b", &[("/", PathMatch::Prefix)], None));
        router.set(&HostKey::main(HostPattern::Any), site("a", &[("/x", PathMatch::Prefix)], None));
        assert_eq!(find(&router, "a.test", "/x"), Some(target("a Prefix /x")));
        assert_eq!(find(&router, "a.test", "/y"), Some(target("fallback")));
        assert_eq!(find(&router, "b.test", "/x"), Some(target("b Prefix /")));
        assert_eq!(find(&router, "elsewhere", "/y"), None);
    }

    proptest! {
        /// The model is the Ingress specification's own wording: split on `/`, longest match, Exact before Prefix.
        #[test]
        fn paths_match_as_the_ingress_specification_says(
            routes in prop::collection::vec(("(/(a|b|ab)){1,3}/?|/", any::<bool>()), 0..8),
            request in "(/(a|b|ab)){1,4}/?|/",
        ) {
            let routes: Vec<_> = routes
                .iter()
                .map(|(path, exact)| (path.as_str(), if *exact { PathMatch::Exact } else { PathMatch::Prefix }))
                .collect();
            let elements = |path: &str| path.split('/').filter(|part| !part.is_empty()).map(String::from).collect::<Vec<_>>();
            let expected = routes
                .iter()
                .rev()
                .filter(|(path, matching)| match matching {
                    PathMatch::Exact => *path == request,
                    PathMatch::Prefix => elements(&request).starts_with(&elements(path)),
                })
                .max_by_key(|(path, matching)| (elements(path).len(), *matching == PathMatch::Exact))
                .map(|(path, matching)| target(&format!("a {matching:?} {path}")));
            let mut router = Router::default();
            router.set(&HostKey::main(HostPattern::Any), site("a", &routes, None));
            prop_assert_eq!(find(&router, "a.test", &request), expected);
        }
    }
}
