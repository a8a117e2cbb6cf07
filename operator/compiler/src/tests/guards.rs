use evenkeel_config::{Action, Site};
use evenkeel_e2e::manifests::{backend, gateway, http_route, ingress, listener, rule, service};

use super::*;

fn nginx(object: Value, name: &str, value: &str) -> Value {
    object.annotated(&format!("nginx.ingress.kubernetes.io/{name}"), value)
}

fn guarded(object: Value) -> Value {
    nginx(object, "enable-modsecurity", "true")
}

fn site_of<'a>(compiler: &'a Compiler, host: &str, tenant: &str) -> &'a Site {
    compiler.host(host).sites.iter().find(|site| &*site.tenant == tenant).unwrap()
}

fn open_paths(site: &Site) -> Vec<&str> {
    site.routes.iter().filter(|route| route.target.action != Action::Refuse).map(|route| &*route.path).collect()
}

fn by_broken_regex(rule: Value) -> Value {
    rule.with("matches/0/path", json!({"type": "RegularExpression", "value": "/x("}))
}

#[test]
fn a_host_opens_again_when_its_culprit_goes() {
    let public = ingress("a/web", "a.test", &[("/", "web")]).with("spec/defaultBackend", backend("web"));
    let culprit = guarded(ingress("a/admin", "a.test", &[("/admin/.*", "web")]));
    let mut compiler = compiled(&[public.clone(), culprit.clone(), service("a/web", "http")]);
    assert!(compiler.host("a.test").targets().all(|target| target.action == Action::Refuse));
    let [problem] = compiler.problems(&public) else { panic!("{:?}", compiler.problems(&public)) };
    assert!(problem.reason == Reason::GuardNotEnforced && problem.message.contains("Ingress a/admin"), "{problem:?}");
    compiler.delete(&culprit);
    assert_eq!((open_paths(&compiler.host("a.test").sites[0]), compiler.reasons(&public)), (vec!["/"], vec![]));
}

#[test]
fn regexes_close_nothing_without_a_guard_nor_for_another_tenant_nor_by_a_rewrite_that_changes_nothing() {
    let admin = guarded(ingress("a/admin", "a.test", &[("/admin", "web")]));
    let public = created(ingress("a/web", "a.test", &[("/", "web")]), 1);
    let stranger = || ingress("b/web", "a.test", &[("/b", "web")]);
    for objects in [
        vec![nginx(public.clone(), "use-regex", "true")],
        vec![nginx(public.clone(), "rewrite-target", "/"), admin.clone()],
        vec![nginx(public.clone(), "use-regex", "false"), admin.clone()],
        vec![public.clone(), admin, nginx(stranger(), "use-regex", "true")],
        vec![public.clone(), nginx(stranger(), "server-snippet", "deny all;")],
    ] {
        let compiler = compiled(&objects);
        assert_eq!(open_paths(site_of(&compiler, "a.test", "namespace/a")), ["/"], "{objects:?}");
        assert_eq!(compiler.host("a.test").sites.len(), 1);
    }
}

#[test]
fn a_guarded_default_backend_closes_an_older_one() {
    let with_default = |name| ingress(name, "a.test", &[]).with("spec/defaultBackend", backend("web"));
    let older = created(with_default("a/old"), 1);
    let compiler = compiled(&[older.clone(), guarded(with_default("a/new")), service("a/web", "http")]);
    assert!(compiler.host("a.test").targets().all(|target| target.action == Action::Refuse));
    assert_eq!(compiler.reasons(&older), [Reason::GuardNotEnforced]);
}

#[test]
fn a_guarded_path_that_is_over_a_limit_closes_the_host() {
    let paths: Vec<_> = (0..5000).map(|number| format!("/{number}")).collect();
    let paths: Vec<_> = paths.iter().map(|path| (&**path, "web")).collect();
    let full = created(ingress("a/full", "a.test", &paths), 1);
    let late = ingress("a/late", "a.test", &[("/0/admin", "web")]);
    let mut compiler = compiled(&[full.clone(), late.clone(), service("a/web", "http")]);
    assert_eq!(open_paths(&compiler.host("a.test").sites[0]).len(), 5000);
    compiler.put(&[guarded(late)]);
    assert_eq!(open_paths(&compiler.host("a.test").sites[0]), [""; 0]);
    assert_eq!(compiler.reasons(&full), [Reason::GuardNotEnforced]);
}

#[test]
fn a_guarded_route_that_is_withdrawn_for_its_size_closes_its_hosts() {
    let names: Vec<_> = (0..257).map(|number| format!("{number}.test")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let auth = rule("/admin", "web").with("filters", json!([{"type": "ExternalAuth"}]));
    let edge = gateway("a/edge", &[listener("http", 80)]);
    let compiler =
        compiled(&[edge, http_route("a/big", "a/edge", &names, &[auth]), ingress("a/web", "7.test", &[("/", "web")])]);
    assert_eq!(open_paths(&compiler.host("7.test").sites[0]), [""; 0]);
    assert_eq!(compiler.host("8.test").claimant, None);
}

#[test]
fn a_dropped_match_closes_only_with_a_guard_and_only_its_own_tenants_routes_on_a_shared_name() {
    let edge = gateway("edge/edge", &[listener("http", 80).with("hostname", json!("www.test"))]);
    let route = |name, rules: &[Value]| http_route(name, "edge/edge", &[], rules);
    let filtered = |kind| by_broken_regex(rule("/x.*", "web")).with("filters", json!([{"type": kind}]));
    for (dropped, expected) in [
        (by_broken_regex(rule("/x.*", "web")), &["/a"][..]),
        (filtered("RequestMirror"), &["/a"]),
        (filtered("ExternalAuth"), &[]),
        (by_broken_regex(rule("/x.*", "web")).with("backendRefs", json!([])), &[]),
    ] {
        let routes =
            [route("a/web", &[rule("/a", "web")]), route("a/x", &[dropped]), route("b/web", &[rule("/", "web")])];
        let compiler = compiled(&[std::slice::from_ref(&edge), &routes].concat());
        let own = site_of(&compiler, "www.test", "namespace/a");
        assert_eq!((open_paths(own), own.routes.len()), (expected.to_vec(), 1));
        assert_eq!(open_paths(site_of(&compiler, "www.test", "namespace/b")), ["/"]);
    }
}

#[test]
fn a_canary_alone_claims_nothing() {
    let canary = nginx(site("a").remove(0), "canary", "true").with("spec/defaultBackend", backend("web"));
    let compiler = compiled(std::slice::from_ref(&canary));
    assert!(compiler.config.hosts.is_empty() && compiler.claims().is_empty());
    assert_eq!(compiler.reasons(&canary), [Reason::ServiceNotFound, Reason::CanaryUnmatched]);
}

#[test]
fn a_guarded_route_with_no_match_left_takes_its_name_from_the_broader_routes() {
    let extension = json!([{"type": "ExtensionRef", "extensionRef": {"group": "a.test", "kind": "Auth", "name": "a"}}]);
    let private = by_broken_regex(rule("/admin.*", "web")).with("filters", extension);
    let compiler = compiled(&[
        gateway("infra/edge", &[listener("http", 80)]),
        http_route("shop/all", "infra/edge", &[], &[rule("/", "web")]),
        http_route("shop/admin", "infra/edge", &["a.test"], &[private]),
    ]);
    assert_eq!(compiler.host("a.test").claimant.as_deref(), Some("namespace/shop"));
    let [route] = &site_of(&compiler, "a.test", "namespace/shop").routes[..] else { panic!("one route") };
    assert_eq!((&*route.path, &route.target.action), ("/", &Action::Refuse));
}

#[test]
fn a_sibling_is_closed_only_by_what_would_have_covered_it() {
    let admin = || ingress("a/admin", "a.test", &[("/admin", "web"), ("/.well-known/acme-challenge/token", "web")]);
    let loose =
        |index: u8| admin().with(&format!("spec/rules/0/http/paths/{index}/pathType"), json!("ImplementationSpecific"));
    let master = admin().with("spec/rules/0/http", Value::Null).annotated("nginx.org/mergeable-ingress-type", "master");
    for (culprit, open) in [
        (guarded(loose(1)), &["/"][..]),
        (nginx(guarded(admin()), "canary", "no"), &["/"]),
        (nginx(admin(), "auth-secret", "users"), &["/"]),
        (nginx(loose(0), "whitelist-source-range", ""), &["/admin", "/.well-known/acme-challenge/token", "/"]),
        (master.annotated("nginx.org/basic-auth-secret", "users"), &[]),
    ] {
        let compiler = compiled(&[culprit.clone(), ingress("a/web", "a.test", &[("/", "web")])]);
        assert_eq!(open_paths(&compiler.host("a.test").sites[0]), open, "{culprit}");
    }
}

#[test]
fn a_gateway_that_asks_for_client_certificates_closes_its_https_listeners() {
    let pair = evenkeel_e2e::certificates::Authority::default().issue("a.test");
    let good = gateway("a/edge", &[listener("http", 80), manifests::secure_listener("https", 443, "tls")]);
    let mut compiler = compiled(&[good.clone(), manifests::secret("a/tls", &pair)]);
    compiler.put(&[good.clone().with("spec/addresses", json!([{"value": "192.0.2.1"}]))]);
    assert_eq!(compiler.config.listeners.len(), 2);
    compiler.put(&[good.clone().with("spec/tls/frontend/default/validation/mode", json!("AllowValidOnly"))]);
    let authorities =
        compiler.config.listeners.values().map(|it| it.client_certificate.as_ref().map(|it| it.authorities.as_str()));
    assert_eq!(Vec::from_iter(authorities), [None, Some("")]);
    compiler.put(&[good]);
    assert_eq!(compiler.config.listeners.len(), 2);
}
