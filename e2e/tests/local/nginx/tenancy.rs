//! No annotation reaches past its tenant.

use super::*;

#[tokio::test]
async fn what_is_for_a_whole_host_binds_only_its_own_tenants_part() {
    let (other, authority) = (Origin::start("other").await, Authority::default());
    let grant =
        manifests::policy("b", json!({"namespaces": ["b"], "hostnames": [{"name": "a.test", "pathPrefixes": ["/b"]}]}));
    let of_b =
        [&pods("b/own", &[other.address])[..], &[adopted("b/web", "a.test", &[("/b", "own")], &[]), grant]].concat();
    for (path, annotations) in [
        ("/.*", &[("use-regex", "true")][..]),
        ("/a|/b/x", &[("rewrite-target", "/")]),
        ("/", &[("server-snippet", "return 403; location ~ x { deny all; } location = /b/x { return 204; }")]),
        ("/", &[("auth-tls-secret", "ca")]),
        ("/", &[("ssl-passthrough", "true")]),
        ("/b", &[("canary", "true"), ("canary-weight", "100")]),
    ] {
        let of_a = [at("a/web", path, annotations), opaque("a/ca", json!({"ca.crt": authority.pem()}))];
        let (run, _origin) = serving(&[&of_b[..], &of_a].concat()).await;
        assert_eq!(run.get("a.test", "/b/x").await.seen()["origin"], "other", "{annotations:?}");
    }
}

#[tokio::test]
async fn a_regular_expression_stays_inside_its_grant() {
    let grant =
        manifests::policy("b", json!({"namespaces": ["b"], "hostnames": [{"name": "a.test", "pathPrefixes": ["/b"]}]}));
    let objects = [
        at("a/web", "/a", &[]),
        at("b/web", "/b(/|$)|/.*", &[("use-regex", "true")]),
        at("b/own", "/b/(.*)", &[("use-regex", "true")]),
        grant,
    ];
    let (run, _origin) = serving(&objects).await;
    assert_eq!(statuses_of(&run, "a.test", ["/b/x", "/c", "/B/x"]).await, [200, 404, 404]);
}

#[tokio::test]
async fn an_alias_takes_no_name_that_another_tenant_has() {
    let aliased = at("a/web", "/", &[("server-alias", "b.test"), ("permanent-redirect", "https://a.test")]);
    let (run, _origin) = serving(&[aliased, adopted("b/web", "b.test", &[("/", "web")], &[])]).await;
    assert_eq!(run.get("b.test", "/").await.status(), 200);
    assert_logged(&run, "Ingress a/web: HostTaken");
}

#[tokio::test]
async fn a_timeout_is_never_above_the_tenants() {
    let objects = [
        at("a/web", "/", &[("proxy-read-timeout", "3600"), ("proxy-next-upstream", "off")]),
        manifests::policy("a", json!({"namespaces": ["a"], "timeoutProfile": "short"})),
        manifests::profile("short", json!({"responseHeader": "200ms"})),
    ];
    let (run, _origin) = serving(&objects).await;
    assert_eq!(run.get("a.test", "/?delay=600000").await.status(), 504);
}

#[tokio::test]
async fn a_guard_on_evenkeels_own_class_covers_what_it_does_in_ingress_nginx() {
    let own = |ingress: Value| ingress.with("spec/ingressClassName", json!("evenkeel"));
    let admin = || own(at("a/admin", "/admin", &[("allowlist-source-range", "10.0.0.0/8")]));
    for (objects, expected) in [
        ([typed(admin(), "ImplementationSpecific"), own(at("a/web", "/", &[]))], [403, 403, 200, 200]),
        ([admin(), own(at("a/web", "/(.*)", &[("use-regex", "true")]))], [403, 403, 403, 200]),
    ] {
        let (run, _origin) = serving(&objects).await;
        assert_eq!(statuses_of(&run, "a.test", ["/admin/x", "/admin.php", "/ADMIN", "/other"]).await, expected);
    }
}

#[tokio::test]
async fn a_second_guard_for_a_whole_host_is_not_dropped_in_silence() {
    let snippet = |name, text| at(&format!("a/{name}"), &format!("/{name}"), &[("server-snippet", text)]);
    for (second, expected) in [("add_header A 1;", 200), ("add_header A 2;", 200), ("deny all;", 503)] {
        let (run, _origin) = serving(&[snippet("first", "add_header A 1;"), snippet("second", second)]).await;
        assert_eq!(run.get("a.test", "/second").await.status(), expected);
        assert_eq!(run.log().contains("Ingress a/second: "), second != "add_header A 1;", "{}", run.log());
    }
}

#[tokio::test]
async fn another_tenant_answers_for_an_auth_service_only_under_a_name_that_it_is_granted() {
    // No resolver has a name under `invalid`.
    let guarded = at("a/web", "/", &[("auth-url", "http://sso.corp.invalid/")]);
    let grant = manifests::policy("b", json!({"namespaces": ["b"], "hostnames": [{"name": "sso.corp.invalid"}]}));
    let of = |name, host| adopted(name, host, &[("/", "web")], &[]);
    for (others, expected) in [
        (vec![of("b/sso", "sso.corp.invalid")], 500),
        (vec![of("b/sso", "*.corp.invalid")], 500),
        (vec![of("a/all", "")], 500),
        (vec![of("b/sso", "sso.corp.invalid"), grant], 200),
    ] {
        let (run, _origin) = serving(&[std::slice::from_ref(&guarded), &others].concat()).await;
        run.until_logged("cannot resolve a name").await;
        assert_eq!(run.get("a.test", "/").await.status(), expected, "{others:?}");
    }
}
