use evenkeel_config::{self as config, Action, Grant, PathMatch, Route, Site, Target};
use proptest::prelude::*;

use super::*;
use crate::head::RequestHead;

fn target(name: &str) -> Target {
    Target { action: Action::Forward(name.into()), ..Target::refusing("source".into()) }
}

fn site(tenant: &str, routes: &[(&str, PathMatch)], fallback: Option<&str>) -> Option<Arc<Host>> {
    let route = |(path, matching): &(&str, PathMatch)| Route {
        path: path.to_string(),
        matching: *matching,
        conditions: None,
        target: target(&format!("{tenant} {matching:?} {path}")),
    };
    let (routes, fallback) = (routes.iter().map(route).collect(), fallback.map(target));
    let sites = [Site { routes, fallback, ..Site::new(tenant.into()) }].into();
    Some(Arc::new(Host::new(Arc::new(config::Host { claimant: Some(tenant.into()), sites, ..Default::default() }))))
}

fn granted(grants: &[(&str, &str)]) -> Option<Arc<Host>> {
    let grants = grants.iter().map(|(tenant, path)| Grant { tenant: (*tenant).into(), path_prefix: path.to_string() });
    Some(Arc::new(Host::new(Arc::new(config::Host { grants: grants.collect(), ..Default::default() }))))
}

fn wildcard(suffix: &str, depth: WildcardDepth) -> HostKey {
    HostKey::main(HostPattern::Wildcard { suffix: suffix.into(), depth })
}

fn find(router: &Router, host: &str, path: &str) -> Option<Target> {
    let head = RequestHead::from(&http::Request::new(()));
    let query = RouteQuery { head: &head, path_key: path.as_bytes(), is_hidden: &|_| false };
    let found = RouteSearch::default().step(&router.matches(None, false, host), &query, &mut Default::default());
    found.unwrap().map(|found| found.target.clone())
}

#[test]
fn the_most_specific_grant_beats_any_claim_and_a_granted_name_falls_to_no_catch_all() {
    let (mut router, exact) = (Router::default(), |name: &str| HostKey::main(HostPattern::Exact(name.into())));
    router.set_host(&wildcard("shop.test", WildcardDepth::AnyLabels), granted(&[("shop", "/")]));
    router.set_host(&exact("api.shop.test"), granted(&[("orders", "/orders"), ("returns", "/orders/returns")]));
    router.set_host(&exact("www.shop.test"), site("thief", &[], Some("thief")));
    router.set_host(&exact("api.test"), granted(&[("orders", "/orders")]));
    router.set_host(&HostKey::main(HostPattern::Any), site("thief", &[], Some("thief")));
    let matches = |host| router.matches(None, false, host);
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
    router.set_host(&wildcard("one.test", WildcardDepth::OneLabel), site("a", &[], Some("one")));
    router.set_host(&wildcard("any.test", WildcardDepth::AnyLabels), site("a", &[], Some("any")));
    let hosts = ["x.one.test", "x.y.one.test", "one.test", "x.any.test", "x.y.any.test", "any.test"];
    assert_eq!(hosts.map(|host| find(&router, host, "/").is_some()), [true, false, false, true, true, false]);
}

#[test]
fn a_port_has_its_own_claims_and_everyones_grants_and_shuts_out_connections_to_its_former_self() {
    let port = |hosts: &str| {
        Arc::new(Port {
            public: 80,
            over_tls: false,
            hosts: hosts.into(),
            is_relayed: false,
            expects_proxy_header: false,
        })
    };
    let (mut router, port_id) = (Router::default(), Some(PortId::new(20_000, &port("first"))));
    router.set_host(&wildcard("shop.test", WildcardDepth::AnyLabels), granted(&[("shop", "/")]));
    router.set_host(&wildcard("test", WildcardDepth::OneLabel), site("main", &[], None));
    for hosts in ["first", "second"] {
        router.set_host(&HostKey { listener: hosts.into(), pattern: HostPattern::Any }, site(hosts, &[], None));
    }
    let owner = |router: &Router, host| router.matches(port_id, false, host).owner(b"/").map(Name::to_string);
    router.set_port(20_000, Some(port("first")));
    assert_eq!(["a.test", "www.shop.test"].map(|host| owner(&router, host).unwrap()), ["first", "shop"]);
    router.set_port(20_000, Some(port("second")));
    assert_eq!((owner(&router, "a.test"), router.is_open(port_id)), (None, false));
}

#[test]
fn an_unmatched_path_falls_through_only_within_its_tenant() {
    let mut router = Router::default();
    router.set_host(&HostKey::main(HostPattern::Exact("a.test".into())), site("a", &[], Some("fallback")));
    router.set_host(&wildcard("test", WildcardDepth::OneLabel), site("b", &[("/", PathMatch::Prefix)], None));
    router.set_host(&HostKey::main(HostPattern::Any), site("a", &[("/x", PathMatch::Prefix)], None));
    assert_eq!(find(&router, "a.test", "/x"), Some(target("a Prefix /x")));
    assert_eq!(find(&router, "a.test", "/y"), Some(target("fallback")));
    assert_eq!(find(&router, "b.test", "/x"), Some(target("b Prefix /")));
    assert_eq!(find(&router, "elsewhere", "/y"), None);
}

/// A site of one route on the listener `edge`, which applies for any owner.
fn listener_owners(tenant: &str, path: &str, matching: PathMatch) -> Site {
    let conditions = config::Conditions { listeners: vec!["edge".into()], ..Default::default() };
    let target = Target { for_any_owner: true, ..target(tenant) };
    let route = Route { path: path.to_owned(), matching, conditions: Some(Box::new(conditions)), target };
    Site { routes: [route].into(), ..Site::new(tenant.into()) }
}

#[test]
fn a_listeners_owner_serves_only_the_names_whose_holders_rely_on_its_listener_and_takes_none() {
    const TOKEN: &str = "/.well-known/acme-challenge/token";
    let (mut router, exact) = (Router::default(), |name: &str| HostKey::main(HostPattern::Exact(name.into())));
    let (listen_port, hostname, tenant) = (ListenPort::Http, HostPattern::Any, "infra".into());
    let listener = Listener {
        listen_port,
        hostname,
        except: vec![],
        tenant,
        key_pairs: vec![],
        mode: Default::default(),
        client_certificate: None,
    };
    router.set_listener(&"edge".into(), Some(Arc::new(listener)));
    let claimed_by = |site: Site| {
        let host = config::Host { claimant: Some(site.tenant.clone()), sites: [site].into(), ..Default::default() };
        Some(Arc::new(Host::new(Arc::new(host))))
    };
    let whole = |tenant| site(tenant, &[("/", PathMatch::Prefix)], None).unwrap().config.sites[0].clone();
    let relying = Site { listeners: vec!["edge".into()], ..whole("shop") };
    router.set_host(&HostKey::main(HostPattern::Any), claimed_by(listener_owners("infra", TOKEN, PathMatch::Exact)));
    router.set_host(&exact("a.test"), claimed_by(relying.clone()));
    router.set_host(&exact("b.test"), claimed_by(whole("bank")));
    router.set_host(&wildcard("a.test", WildcardDepth::AnyLabels), claimed_by(relying));
    router.set_host(&exact("www.a.test"), claimed_by(listener_owners("infra", TOKEN, PathMatch::Exact)));
    for (host, path, expected) in [
        ("a.test", TOKEN, "infra"),
        ("a.test", "/", "shop Prefix /"),
        ("b.test", TOKEN, "bank Prefix /"),
        ("www.a.test", TOKEN, "infra"),
        ("www.a.test", "/", "shop Prefix /"),
        ("nobodys.test", TOKEN, "infra"),
    ] {
        assert_eq!(find(&router, host, path).unwrap().action, target(expected).action, "{host}{path}");
    }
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
                _ => elements(&request).starts_with(&elements(path)),
            })
            .max_by_key(|(path, matching)| (elements(path).len(), *matching == PathMatch::Exact))
            .map(|(path, matching)| target(&format!("a {matching:?} {path}")));
        let mut router = Router::default();
        router.set_host(&HostKey::main(HostPattern::Any), site("a", &routes, None));
        prop_assert_eq!(find(&router, "a.test", &request), expected);
    }
}
