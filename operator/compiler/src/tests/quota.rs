//! Past its quota a tenant loses its newest objects, and nobody else loses anything.

use evenkeel_config::Action;
use evenkeel_e2e::certificates::Authority;
use evenkeel_e2e::manifests::{
    gateway, http_route, ingress, listener, policy, rule, secret, secure_listener, service, slice, with_tls,
};

use super::*;

fn quota(quota: Value) -> Value {
    policy("default", json!({"quota": quota}))
}

/// On a host of its own, made on that day of the month, and with a Service and a Secret of its own.
fn numbered(namespace: &str, day: u8) -> Vec<Value> {
    let (name, own) = (format!("{namespace}/n{day}"), format!("n{day}"));
    let host = format!("{own}.{namespace}.test");
    let route = created(with_tls(ingress(&name, &host, &[("/", &own)]), &own), day);
    vec![route, service(&name, "http"), slice(&name, address(POD)), secret(&name, &Authority::default().issue(&host))]
}

#[test]
fn each_part_of_the_quota_refuses_the_newest_object_of_that_tenant_alone() {
    let sites = [numbered("a", 2), numbered("a", 10), numbered("a", 11), numbered("b", 12)];
    for (part, bound) in [("routes", 2), ("endpoints", 2), ("certificates", 2), ("bytes", 2700)] {
        let mut compiler = compiled(&[sites.concat(), vec![quota(json!({part: bound}))]].concat());
        let expected = [&[][..], &[], &[Reason::QuotaExceeded], &[]];
        assert_eq!(sites.each_ref().map(|site| compiler.reasons(&site[0])), expected, "{part}");
        let message = &compiler.problems(&sites[2][0])[0].message;
        assert!(message.ends_with(&format!("namespace/a would be over quota.{part}, {bound}")), "{message}");
        let config = &compiler.config;
        assert_eq!([config.hosts.len(), config.backends.len(), config.key_pairs.len()], [3; 3], "{part}");

        compiler.delete(&sites[0][0]);
        assert_eq!(compiler.reasons(&sites[2][0]), [], "{part}");
    }
}

#[test]
fn a_service_that_grows_pushes_out_the_newest_and_a_larger_quota_lets_it_back() {
    let (old, new) = (numbered("a", 1), numbered("a", 2));
    let mut compiler = compiled(&[old.clone(), new.clone(), vec![quota(json!({"endpoints": 2}))]].concat());
    assert_eq!(compiler.reasons(&new[0]), []);
    compiler.put(&[slice("a/n1", address("10.0.0.2:8080")).with("metadata/name", json!("more"))]);
    assert_eq!([&old[0], &new[0]].map(|it| compiler.reasons(it)), [vec![], vec![Reason::QuotaExceeded]]);
    compiler.put(&[quota(json!({"endpoints": 0}))]);
    assert_eq!(compiler.reasons(&new[0]), []);
}

#[test]
fn a_hundred_ports_of_ten_thousand_endpoints_are_past_the_built_in_quota() {
    let ports: Vec<_> = (1..=100).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    let pods = (0..10_000).map(|number: u32| json!({"addresses": [std::net::Ipv4Addr::from(0x0a00_0001 + number)]}));
    let paths = (1..=100).map(|port| {
        let backend = json!({"service": {"name": "web", "port": {"number": port}}});
        json!({"path": format!("/{port}"), "pathType": "Prefix", "backend": backend})
    });
    let wide = ingress("a/wide", "a.test", &[]).with("spec/rules/0/http/paths", paths.collect());
    let compiler = compiled(&[
        wide.clone(),
        service("a/web", "http").with("spec/ports", json!(ports)),
        slice("a/web", address(POD)).with("ports", json!(ports)).with("endpoints", pods.collect()),
    ]);
    assert_eq!(compiler.reasons(&wide), [Reason::QuotaExceeded]);
    assert!(compiler.config.backends.is_empty());
}

#[test]
fn a_refused_guard_still_closes_its_host() {
    let admin = created(ingress("a/admin", "a.test", &[("/admin", "web")]), 2)
        .annotated("nginx.ingress.kubernetes.io/enable-modsecurity", "true");
    let mut objects = site("a");
    objects[0] = created(objects[0].take(), 1);
    let compiler = compiled(&[objects, vec![admin.clone(), quota(json!({"routes": 1}))]].concat());
    assert!(compiler.reasons(&admin).contains(&Reason::QuotaExceeded));
    assert_eq!(compiler.host("a.test").sites[0].routes[0].target.action, Action::Refuse);
}

#[test]
fn a_route_counts_once_for_each_host_and_its_parent_says_why_it_is_refused() {
    let route = http_route("a/web", "a/edge", &["a.test", "b.test"], &[rule("/", "web"), rule("/api", "web")]);
    let objects = [gateway("a/edge", &[listener("http", 80)]), service("a/web", "http"), route.clone()];
    let mut compiler = compiled(&[&objects[..], &[quota(json!({"routes": 4}))]].concat());
    assert_eq!(compiler.reasons(&route), []);
    compiler.put(&[quota(json!({"routes": 3}))]);
    let ObjectStatus::Route { parents, .. } = &compiler.statuses[&id_of(&route)] else { panic!() };
    assert_eq!(parents[0].listeners.as_ref().unwrap_err().reason, Reason::QuotaExceeded);
    assert!(compiler.config.hosts.is_empty());
}

#[test]
fn the_newest_gateway_past_the_certificates_is_refused() {
    let edge = |day: u8| {
        let listener = secure_listener("https", 443, &format!("n{day}")).with("hostname", json!(format!("{day}.test")));
        created(gateway(&format!("a/n{day}"), &[listener]), day)
    };
    let secrets = [2, 10].map(|day| numbered("a", day).remove(3));
    let compiler = compiled(&[&secrets[..], &[edge(2), edge(10), quota(json!({"certificates": 1}))]].concat());
    assert_eq!([edge(2), edge(10)].map(|it| compiler.reasons(&it)), [vec![], vec![Reason::QuotaExceeded]]);
    assert_eq!([compiler.config.listeners.len(), compiler.config.key_pairs.len()], [1, 1]);
}
