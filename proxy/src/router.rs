//! Finds the route for a listener, a canonical host and a path's match key.

use std::sync::Arc;

use evenkeel_config::{Host, HostKey, HostPattern, Name, PathMatch, Target, WildcardDepth, path};
use foldhash::HashMap;

#[derive(Default)]
pub(crate) struct Router {
    listeners: HashMap<Name, Hosts>,
}

#[derive(Default)]
struct Hosts {
    exact: HashMap<Name, Arc<Site>>,
    one_label: HashMap<Name, Arc<Site>>,
    any_labels: HashMap<Name, Arc<Site>>,
    any: Option<Arc<Site>>,
}

/// One host's routes, indexed once and shared by the workers.
pub(crate) struct Site {
    pub(crate) host: Arc<Host>,
    exact: HashMap<Vec<u8>, usize>,
    prefixes: HashMap<Vec<u8>, usize>,
    longest_prefix: usize,
}

impl Site {
    pub(crate) fn new(host: Arc<Host>) -> Self {
        let (mut exact, mut prefixes) = (HashMap::default(), HashMap::default());
        for (index, route) in host.routes.iter().enumerate() {
            // No request has an ambiguous key, so such a route could never match.
            let Ok(key) = path::route_key(&route.path, route.matching) else { continue };
            let table = if route.matching == PathMatch::Exact { &mut exact } else { &mut prefixes };
            table.entry(key).or_insert(index);
        }
        let longest_prefix = prefixes.keys().map(Vec::len).max().unwrap_or(0);
        Self { host, exact, prefixes, longest_prefix }
    }

    fn find(&self, key: &[u8]) -> Option<&Target> {
        let segment_ends =
            (0..=key.len().min(self.longest_prefix)).rev().filter(|end| matches!(key.get(*end), None | Some(b'/')));
        let mut prefixes = segment_ends.filter_map(|end| self.prefixes.get(&key[..end]));
        self.exact.get(key).or_else(|| prefixes.next()).map(|index| &self.host.routes[*index].target)
    }
}

impl Router {
    pub(crate) fn set(&mut self, key: &HostKey, site: Option<Arc<Site>>) {
        let hosts = self.listeners.entry(key.listener.clone()).or_default();
        let (table, name) = match &key.pattern {
            HostPattern::Exact(name) => (&mut hosts.exact, name),
            HostPattern::Wildcard { suffix, depth: WildcardDepth::OneLabel } => (&mut hosts.one_label, suffix),
            HostPattern::Wildcard { suffix, depth: WildcardDepth::AnyLabels } => (&mut hosts.any_labels, suffix),
            HostPattern::Any => return hosts.any = site,
        };
        match site {
            Some(site) => table.insert(name.clone(), site),
            None => table.remove(name),
        };
    }

    /// The sites that may serve `host`, most specific first. The first decides the tenant, and the rest are that
    /// tenant's too: a name that one tenant routes never falls through to another's wildcard.
    pub(crate) fn sites<'a>(&'a self, listener: &str, host: &'a str) -> impl Iterator<Item = &'a Site> + use<'a> {
        let matching = self.listeners.get(listener).into_iter().flat_map(move |hosts| {
            let suffixes = move || host.match_indices('.').map(move |(dot, _)| &host[dot + 1..]);
            (hosts.exact.get(host).into_iter())
                .chain(suffixes().take(1).filter_map(|suffix| hosts.one_label.get(suffix)))
                .chain(suffixes().filter_map(|suffix| hosts.any_labels.get(suffix)))
                .chain(&hosts.any)
        });
        let mut owner = None;
        matching.map(|site| &**site).filter(move |site| *owner.get_or_insert(&site.host.tenant) == &site.host.tenant)
    }

    /// Any route beats any fallback.
    pub(crate) fn route<'a>(&'a self, listener: &str, host: &'a str, key: &[u8]) -> Option<&'a Target> {
        let route = self.sites(listener, host).find_map(|site| site.find(key));
        route.or_else(|| self.sites(listener, host).find_map(|site| site.host.fallback.as_ref()))
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_config::{Action, Route};
    use proptest::prelude::*;

    use super::*;

    fn target(name: &str) -> Target {
        Target { action: Action::Forward(name.into()), profile: None, allows_http: false }
    }

    fn site(tenant: &str, routes: &[(&str, PathMatch)], fallback: Option<&str>) -> Option<Arc<Site>> {
        let route = |(path, matching): &(&str, PathMatch)| Route {
            path: path.to_string(),
            matching: *matching,
            target: target(&format!("{tenant} {matching:?} {path}")),
        };
        let (routes, fallback) = (routes.iter().map(route).collect(), fallback.map(target));
        let host = Host { tenant: tenant.into(), routes, fallback, key_pairs: vec![], prefers_https: false };
        Some(Arc::new(Site::new(Arc::new(host))))
    }

    fn wildcard(suffix: &str, depth: WildcardDepth) -> HostKey {
        HostKey::main(HostPattern::Wildcard { suffix: suffix.into(), depth })
    }

    fn find(router: &Router, host: &str, path: &str) -> Option<Target> {
        router.route(HostKey::MAIN_LISTENER, host, path.as_bytes()).cloned()
    }

    #[test]
    fn a_wildcard_matches_to_its_depth_and_never_its_own_suffix() {
        let mut router = Router::default();
        router.set(&wildcard("one.test", WildcardDepth::OneLabel), site("a", &[], Some("one")));
        router.set(&wildcard("any.test", WildcardDepth::AnyLabels), site("a", &[], Some("any")));
        let hosts = ["x.one.test", "x.y.one.test", "one.test", "x.any.test", "x.y.any.test", "any.test"];
        assert_eq!(hosts.map(|host| find(&router, host, "/").is_some()), [true, false, false, true, true, false]);
        assert!(router.route("another listener", "x.one.test", b"/").is_none());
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
