use evenkeel_e2e::manifests::{backend, ingress, policy, with_tls};

use super::*;

fn granting(namespace: &str, hostnames: Value) -> Value {
    policy(namespace, json!({"namespaces": [namespace], "hostnames": hostnames}))
}

fn route(namespace: &str, host: &str, path: &str, day: u8) -> Value {
    created(ingress(&format!("{namespace}/web"), host, &[(path, "web")]), day)
}

impl Compiler {
    fn servers(&self, host: &str) -> Vec<&str> {
        self.host(host).sites.iter().filter(|site| !site.routes.is_empty()).map(|site| &*site.tenant).collect()
    }
}

#[test]
fn a_grant_takes_a_name_from_an_older_ingress_and_to_withdraw_it_does_not_give_it_back() {
    let (thief, owner) =
        (with_tls(route("thief", "a.b.shop.test", "/", 1), "tls"), route("shop", "a.b.shop.test", "/", 2));
    let mut compiler = compiled(&[thief.clone(), owner]);
    assert_eq!(compiler.servers("a.b.shop.test"), ["namespace/thief"]);

    let grant = granting("shop", json!([{"name": "*.shop.test"}]));
    compiler.put(std::slice::from_ref(&grant));
    assert_eq!(compiler.servers("a.b.shop.test"), ["policy/shop"]);
    assert!(compiler.host("a.b.shop.test").sites.iter().all(|site| site.key_pairs.is_empty()));
    assert!(compiler.problems(&thief)[0].message.ends_with("it is granted to policy/shop"));
    assert_eq!(compiler.refused_routes()[&Reason::HostTaken], 1);

    compiler.delete(&grant);
    assert_eq!(compiler.servers("a.b.shop.test"), ["namespace/shop"]);
}

#[test]
fn tenants_share_a_host_by_granted_prefixes_and_only_they_give_it_certificates() {
    let grants = ["orders", "users"]
        .map(|name| granting(name, json!([{"name": "api.test", "pathPrefixes": [format!("/{name}/")]}])));
    let greedy = ingress("users/web", "api.test", &[("/users", "web"), ("//%6frders/1", "web")]);
    let rest = with_tls(route("rest", "api.test", "/", 1), "tls");
    let compiler =
        compiled(&[&grants[..], &[route("orders", "api.test", "/orders", 2), greedy.clone(), rest.clone()]].concat());
    assert_eq!(compiler.servers("api.test"), ["policy/orders", "policy/users", "namespace/rest"]);
    assert!(compiler.host("api.test").sites.iter().all(|site| site.routes.len() == 1 && site.key_pairs.is_empty()));
    assert!(compiler.problems(&greedy)[0].message.starts_with("api.test/orders/1 is not routed here"));
    assert!(compiler.reasons(&rest).contains(&Reason::CertificateRefused));
}

#[test]
fn editing_an_older_ingress_takes_no_name_even_while_the_operator_is_away() {
    let (owner, edited) = (route("shop", "shop.test", "/", 2), route("thief", "shop.test", "/", 1));
    let mut compiler = compiled(&[owner.clone(), route("thief", "thief.test", "/", 1)]);
    let mut restarted = Compiler::new(Rules::default(), compiler.claims().clone());
    restarted.put(&[owner.clone(), edited.clone()]);
    compiler.put(std::slice::from_ref(&edited));
    for mut compiler in [compiler, restarted] {
        assert_eq!(compiler.servers("shop.test"), ["namespace/shop"]);
        assert_eq!((compiler.reasons(&edited)[0], compiler.claims().len()), (Reason::HostTaken, 1));
        assert_eq!(compiler.delete(&owner).changed_claims.len(), 1);
        assert_eq!(compiler.servers("shop.test"), ["namespace/thief"]);
    }
}

#[test]
fn with_deny_a_tenant_routes_only_what_it_is_granted() {
    let closed = policy("default", json!({"otherHostnames": "Deny"}));
    let strays = [("a/one", "other.test"), ("a/two", ""), ("b/web", "b.test")]
        .map(|(name, host)| ingress(name, host, &[("/", "web")]));
    let own = route("a", "a.test", "/", 1).with("spec/defaultBackend", backend("web"));
    let compiler = compiled(&[&strays[..], &[closed, granting("a", json!([{"name": "a.test"}])), own]].concat());
    assert_eq!((compiler.config.hosts.len(), compiler.servers("a.test")), (1, vec!["policy/a"]));
    assert_eq!(strays.map(|stray| compiler.reasons(&stray)[0]), [Reason::HostNotAllowed; 3]);
}

#[test]
fn a_certificate_alone_claims_nothing() {
    let squatter =
        route("thief", "thief.test", "/", 1).with("spec/tls", json!([{"hosts": ["shop.test"], "secretName": "tls"}]));
    let catch_all = squatter.clone().with("spec/rules", json!([])).with("spec/defaultBackend", backend("web"));
    assert_eq!(compiled(&[catch_all]).host("shop.test").claimant, None);
    let mut compiler = compiled(std::slice::from_ref(&squatter));
    assert_eq!(compiler.host("shop.test").claimant, None);
    compiler.put(&[route("shop", "shop.test", "/", 2)]);
    assert_eq!(compiler.host("shop.test").sites.len(), 1);
    assert!(compiler.reasons(&squatter).contains(&Reason::CertificateRefused));
}

#[test]
fn of_two_policies_with_one_grant_the_higher_priority_wins_and_the_other_is_told() {
    let [first, second] = ["a", "b"].map(|name| granting(name, json!([{"name": "x.test"}])));
    let mut compiler = compiled(&[first.clone(), second.clone()]);
    assert_eq!([compiler.reasons(&first), compiler.reasons(&second)], [vec![], vec![Reason::HostTaken]]);
    compiler.put(&[second.clone().with("spec/priority", json!(1))]);
    assert_eq!([compiler.reasons(&first), compiler.reasons(&second)], [vec![Reason::HostTaken], vec![]]);
    assert_eq!(&*compiler.host("x.test").grants[0].tenant, "policy/b");
}
