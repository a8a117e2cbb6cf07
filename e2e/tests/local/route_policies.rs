//! RoutePolicy, on an Ingress and on a route alike.

use evenkeel_e2e::client::Client;
use evenkeel_e2e::manifests::{
    gateway, http_route, listener, object, route_policy, rule, secure_listener, service, slice, with_nginx,
};

use super::*;

const TARGETS: [(&str, &str); 2] = [("Ingress", "web"), ("HTTPRoute", "web")];
/// `ann`, with the password `secret`.
const HTPASSWD: &str = "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=\n";
const CREDENTIALS: &str = "Basic YW5uOnNlY3JldA==";

/// `a.test` by an object of this kind, which comes first. A route has the rules `admin` and `rest`.
fn target(kind: &str, origin: &Origin, authority: &Authority) -> Vec<Value> {
    let mut objects = secured(site("a", origin.address), authority);
    if kind == "HTTPRoute" {
        let rules =
            [("admin", "/admin"), ("rest", "/")].map(|(name, path)| rule(path, "web").with("name", json!(name)));
        objects[0] = http_route("a/web", "a/edge", &["a.test"], &rules);
        objects.push(gateway("a/edge", &[listener("http", 80), secure_listener("https", 443, "tls")]));
    }
    objects.push(object("v1", "Secret", "a/users").with("stringData/auth", json!(HTPASSWD)));
    objects
}

async fn get_with(client: &mut Client, target: &str, name: &str, value: &str) -> Reply {
    client.send(client.request(target).header(name, value), full("")).await.unwrap()
}

#[tokio::test]
async fn guards_keep_callers_out_and_one_that_cannot_be_honoured_closes_its_target() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let run = start(&site("b", origin.address)).await;
    for on in TARGETS {
        for (spec, expected) in [
            (json!({"addresses": {"allow": ["127.0.0.0/8"]}}), [200, 200]),
            (json!({"addresses": {"allow": ["127.0.0.0/8"], "deny": ["127.0.0.1"]}}), [403, 403]),
            (json!({"addresses": {"allow": []}}), [403, 403]),
            (json!({"basicAuth": {"secretName": "users"}}), [401, 200]),
            (json!({"externalAuth": {"service": {"name": "web", "port": 80}}}), [200, 200]),
            (json!({"basicAuth": {"secretName": "missing"}}), [503, 503]),
            (json!({"addresses": {"allow": ["127.0.0.0/33"]}}), [503, 503]),
            (json!({"addresses": {"deny": ["::ffff:127.0.0.1"]}}), [503, 503]),
            (json!({"basicAuth": null}), [503, 503]),
            (json!({"adresses": {"allow": ["10.0.0.0/8"]}}), [503, 503]),
        ] {
            run.reload(
                &[
                    target(on.0, &origin, &authority),
                    site("b", origin.address),
                    vec![route_policy("a/guard", on, spec.clone())],
                ]
                .concat(),
            )
            .await;
            let mut client = run.connect("a.test", Protocol::Http1).await;
            let statuses = [client.get("/").await, get_with(&mut client, "/", "authorization", CREDENTIALS).await];
            assert_eq!(statuses.map(|reply| reply.status()), expected, "{on:?} {spec}");
            assert_eq!(run.get("b.test", "/").await.status(), 200);
        }
    }
}

#[tokio::test]
async fn an_authentication_service_can_send_a_client_to_sign_in() {
    let (origin, service_pod) = (Origin::start("a").await, Scripted::start().await);
    for on in TARGETS {
        let auth =
            json!({"service": {"name": "auth", "port": 80}, "path": "/check", "signInURL": "https://id.test/start"});
        let more = vec![
            service("a/auth", "http"),
            slice("a/auth", service_pod.address()),
            route_policy("a/guard", on, json!({"externalAuth": auth})),
        ];
        let run = start(&[target(on.0, &origin, &Authority::default()), more].concat()).await;
        let (reply, _) =
            tokio::join!(run.get("a.test", "/x"), service_pod.answer("HTTP/1.1 401 No\r\ncontent-length: 0\r\n\r\n"));
        assert_eq!(reply.status(), 302);
        assert!(reply.header("location").starts_with("https://id.test/start?rd=http://a.test"), "{reply:?}");
    }
    assert_eq!(origin.requests(), 0);
}

#[tokio::test]
async fn responses_get_hsts_compression_and_error_pages_and_a_client_has_its_limit() {
    let (origin, pages, authority) = (Origin::start("a").await, Origin::start("pages").await, Authority::default());
    for on in TARGETS {
        let spec = json!({
            "hsts": {"maxAgeSeconds": 60, "includeSubdomains": true},
            "compression": {"types": ["*"], "minSize": 1},
            "errorPages": {"service": {"name": "pages", "port": 80}, "statuses": [404]},
        });
        let more = vec![
            service("a/pages", "http"),
            slice("a/pages", pages.address),
            route_policy("a/responses", on, spec),
            route_policy("a/limits", on, json!({"clientLimits": {"requestsPerMinute": 1, "burstMultiple": 2}})),
        ];
        let run = start(&[target(on.0, &origin, &authority), more].concat()).await;
        let mut client = secure_caller(&run, &authority, "a.test", Protocol::Http1).connect().await.unwrap();
        let reply = get_with(&mut client, "/?bytes=5000&header=content-type", "accept-encoding", "gzip").await;
        assert_eq!(
            [reply.header("strict-transport-security"), reply.header("content-encoding")],
            ["max-age=60; includeSubDomains", "gzip"]
        );
        assert!(client.get("/?status=404").await.text().contains("pages"));
        assert_eq!([client.get("/").await.status(), client.get("/").await.status()], [200, 429], "{on:?}");
    }
}

#[tokio::test]
async fn a_policy_for_one_rule_goes_before_one_for_all_and_two_guards_of_a_kind_close() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let allowing = |name, on, range| route_policy(name, on, json!({"addresses": {"allow": [range]}}));
    let (open, shut) = (allowing("a/open", TARGETS[1], "127.0.0.1"), allowing("a/shut", TARGETS[1], "10.0.0.1"));
    let on_section = |section| shut.clone().with("spec/targetRefs/0/sectionName", json!(section));
    let run = start(&site("b", origin.address)).await;
    for (policies, expected) in [
        (vec![on_section("admin")], [403, 200]),
        (vec![on_section("admin"), open.clone()], [403, 200]),
        (vec![on_section("amdin")], [503, 503]),
        (vec![shut.clone(), open], [503, 503]),
        (vec![shut.clone().with("metadata/namespace", json!("b"))], [200, 200]),
    ] {
        run.reload(&[target("HTTPRoute", &origin, &authority), policies.clone()].concat()).await;
        assert_eq!(
            [run.get("a.test", "/admin").await.status(), run.get("a.test", "/").await.status()],
            expected,
            "{policies:?}"
        );
    }
    for annotation in [("allowlist-source-range", "127.0.0.1"), ("satisfy", "any")] {
        let mut objects = target("Ingress", &origin, &authority);
        objects[0] = with_nginx(objects[0].take(), &[annotation, ("denylist-source-range", "10.9.9.9")]);
        run.reload(&[objects, vec![allowing("a/shut", TARGETS[0], "10.0.0.1")]].concat()).await;
        assert_eq!(run.get("a.test", "/").await.status(), 503, "{annotation:?}");
    }
}

#[tokio::test]
async fn no_other_route_of_the_tenant_gets_what_a_policy_guards() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let rules = json!([{"matches": [{"method": {"service": "admin"}}], "backendRefs": [{"name": "web", "port": 80}]}]);
    let grpc = manifests::gateway_api(
        "GRPCRoute",
        "a/z",
        json!({"parentRefs": [{"name": "edge"}], "hostnames": ["a.test"], "rules": rules}),
    );
    let pattern = manifests::ingress("a/z", "a.test", &[("/admin/.*", "web")])
        .with("spec/rules/0/http/paths/0/pathType", json!("ImplementationSpecific"));
    for (open, guarded) in [
        ("HTTPRoute", http_route("a/z", "a/edge", &["a.test"], &[rule("/admin", "web")])),
        ("HTTPRoute", grpc),
        ("Ingress", pattern),
    ] {
        let mut objects = target(open, &origin, &authority);
        if guarded["kind"] == "GRPCRoute" {
            objects[0]["spec"]["rules"] = json!([rule("/", "web")]);
        }
        let policy = route_policy(
            "a/guard",
            (guarded["kind"].as_str().unwrap(), "z"),
            json!({"addresses": {"allow": ["10.0.0.1"]}}),
        );
        let run = start(&[objects, vec![guarded.clone(), policy]].concat()).await;
        assert_eq!(run.get("a.test", "/admin/x").await.status(), 503, "{guarded}");
    }
}
