use evenkeel_config::{Action, Change, KeyPair};
use evenkeel_e2e::certificates::{Authority, Pair};
use evenkeel_e2e::manifests::{ingress, object, secret, with_tls};

use super::*;

#[test]
fn a_host_belongs_to_the_tenant_of_its_oldest_ingress() {
    let first = created(ingress("b/web", "x.test", &[("/", "web")]), 1);
    let second = with_tls(created(ingress("a/web", "x.test", &[("/mine", "web")]), 2), "tls");
    let compiler = compiled(&[first, second.clone()]);
    let host = compiler.host("x.test");
    let [site] = &host.sites[..] else { panic!("{host:?}") };
    assert_eq!((&*site.tenant, site.routes.len(), site.key_pairs.len()), ("namespace/b", 1, 0));
    assert_eq!(compiler.reasons(&second)[0], Reason::HostTaken);
}

#[test]
fn one_tenants_ingresses_merge_and_the_older_keeps_a_contested_path() {
    let older = created(ingress("a/z", "x.test", &[("/api", "old")]), 1);
    let newer = created(ingress("a/y", "x.test", &[("/api/", "new"), ("/web", "new")]), 2);
    let compiler = compiled(&[older, newer.clone()]);
    let paths: Vec<_> = compiler.host("x.test").sites[0].routes.iter().map(|route| &*route.path).collect();
    assert_eq!(paths, ["/api", "/web"]);
    assert_eq!(compiler.reasons(&newer)[0], Reason::PathTaken);
}

#[test]
fn an_ingress_with_no_class_is_served_only_when_ours_is_the_default() {
    let classless = site("a").remove(0).with("spec/ingressClassName", Value::Null);
    let foreign = site("b").remove(0).with("spec/ingressClassName", json!("nginx"));
    let mut compiler = compiled(&[classless, foreign]);
    assert!(compiler.config.hosts.is_empty() && !compiler.verdicts.keys().any(|id| id.kind.is_route()));
    let class = object("networking.k8s.io/v1", "IngressClass", "evenkeel")
        .with("spec/controller", json!("evenkeel.io/controller"))
        .annotated("ingressclass.kubernetes.io/is-default-class", "true");
    compiler.put(&[class]);
    assert_eq!((compiler.config.hosts.len(), compiler.host("a.test").sites[0].routes.len()), (1, 1));
}

#[test]
fn an_ingress_with_a_guard_that_is_not_enforced_keeps_its_paths_and_refuses_them() {
    let guarded = site("a").remove(0).annotated("nginx.ingress.kubernetes.io/enable-modsecurity", "true");
    let compiler = compiled(&[site("a"), vec![guarded.clone()]].concat());
    assert_eq!(compiler.host("a.test").sites[0].routes[0].target.action, Action::Refuse);
    assert_eq!(compiler.reasons(&guarded), [Reason::UnsafeAnnotation]);
}

#[test]
fn only_keys_in_use_are_sent_and_a_broken_secret_keeps_its_last_good_pair() {
    let authority = Authority::default();
    let (pair, other) = (authority.issue("a.test"), authority.issue("a.test"));
    let (route, good) = (with_tls(site("a").remove(0), "tls"), secret("a/tls", &pair));
    let mut compiler = compiled(&[site("a"), vec![route.clone(), good.clone(), secret("a/unused", &other)]].concat());
    assert_eq!(compiler.config.key_pairs.keys().map(|name| &**name).collect::<Vec<_>>(), ["a/tls"]);

    let mismatched = secret("a/tls", &Pair { key: other.key, ..pair });
    assert_eq!(compiler.put(std::slice::from_ref(&mismatched)).changes, []);
    assert_eq!([compiler.reasons(&route), compiler.reasons(&good)], [[Reason::InvalidCertificate]; 2]);
    assert_eq!(compiler.delete(&good).changes, [Change::KeyPair("a/tls".into(), None)]);

    // An operator that has just started knows no earlier pair, and must not take the proxies' away.
    assert_eq!(*compiled(&[route, mismatched]).config.key_pairs["a/tls"], KeyPair::Broken);
}
