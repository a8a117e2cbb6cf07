use evenkeel_e2e::manifests::{backend, ingress, service, slice};

use super::*;

/// Services `a/web` and `a/admin`, each with an origin of its name.
async fn two_services(ingresses: &[Value]) -> (Run, [Origin; 2]) {
    let origins = [Origin::start("web").await, Origin::start("admin").await];
    let services = [("a/web", &origins[0]), ("a/admin", &origins[1])]
        .map(|(name, origin)| vec![service(name, "http"), slice(name, origin.address)]);
    (start(&[ingresses, &services.concat()].concat()).await, origins)
}

#[tokio::test]
async fn hosts_and_paths_match_as_the_ingress_specification_says() {
    let paths = ingress("a/paths", "a.test", &[("/api", "web"), ("/api/health", "admin"), ("/old", "admin")])
        .with("spec/rules/0/http/paths/1/pathType", json!("Exact"))
        .with("spec/rules/0/http/paths/2/pathType", json!("ImplementationSpecific"));
    let wildcard = ingress("a/wild", "*.a.test", &[("/x", "web")]);
    let (run, _origins) = two_services(&[paths.clone(), wildcard]).await;
    for (host, path, origin) in [
        ("a.test", "/api", "web"),
        ("a.test", "/api/health/", "web"),
        ("a.test", "/api/health?x", "admin"),
        ("a.test", "/old/er", "admin"),
        ("b.a.test", "/x", "web"),
    ] {
        assert_eq!(run.get(host, path).await.seen()["origin"], origin, "{host}{path}");
    }
    for (host, path) in [("a.test", "/apis"), ("a.test", "/API"), ("a.test", "/x"), ("c.b.a.test", "/x")] {
        assert_refused(&run.get(host, path).await, 404, "no route");
    }

    let (run, _origins) = two_services(&[paths.with("spec/defaultBackend", backend("admin"))]).await;
    assert_eq!(run.get("a.test", "/apis").await.seen()["origin"], "admin");
    assert_eq!(run.get("elsewhere", "/api").await.seen()["origin"], "admin");
}

#[tokio::test]
async fn any_spelling_of_a_host_is_routed_and_the_backend_sees_it_as_sent() {
    let (run, _origin) = one_site().await;
    for protocol in BOTH {
        for host in ["A.Test", "a.test:8080", "a.test.", "A.TEST.:80"] {
            assert_eq!(run.connect(host, protocol).await.get("/").await.seen()["headers"]["host"], host);
        }
    }
    let absolute = raw::exchange(run.http, "GET http://a.test/p HTTP/1.1\r\nHost: b.test\r\nConnection: close\r\n\r\n");
    let absolute = absolute.await;
    assert!(absolute.contains(r#""host": "a.test""#) && absolute.contains(r#""target": "/p""#), "{absolute}");
}

#[tokio::test]
async fn no_spelling_of_a_path_slips_past_its_route() {
    let (run, _origins) = two_services(&[ingress("a/web", "a.test", &[("/", "web"), ("/admin", "admin")])]).await;
    for protocol in BOTH {
        let mut client = run.connect("a.test", protocol).await;
        for (path, origin, forwarded) in [
            ("//admin", "admin", "//admin"),
            ("/%61dmin", "admin", "/%61dmin"),
            ("/admin%2Fx", "admin", "/admin%2Fx"),
            ("/admin;v=1/x", "admin", "/admin;v=1/x"),
            ("/x/../admin", "admin", "/admin"),
            ("/x/%2E%2e/admin/./y?a=/../b", "admin", "/admin/y?a=/../b"),
            ("/admin/../x", "web", "/x"),
            ("/a%2Fb//c?%zz", "web", "/a%2Fb//c?%zz"),
        ] {
            let seen = client.get(path).await.seen();
            assert_eq!((&seen["origin"], &seen["target"]), (&json!(origin), &json!(forwarded)), "{path}");
        }
        for ambiguous in ["/x/..%2Fadmin", "/x/..;/admin", "/admin%00"] {
            assert_refused(&client.get(ambiguous).await, 400, "dot segment");
        }
    }
}

#[tokio::test]
async fn a_guard_that_is_not_enforced_closes_its_paths_and_says_why() {
    let public =
        ingress("a/web", "a.test", &[("/", "web")]).annotated("nginx.ingress.kubernetes.io/ssl-ciphers", "HIGH");
    let private = ingress("a/admin", "a.test", &[("/admin", "admin")])
        .annotated("nginx.ingress.kubernetes.io/enable-modsecurity", "true");
    let (run, _origins) = two_services(&[public, private]).await;
    assert_eq!(run.get("a.test", "/").await.status(), 200);
    assert_refused(&run.get("a.test", "/admin").await, 503, "not served");
    assert!(run.log().contains("UnsafeAnnotation") && run.log().contains("ssl-ciphers has no effect"));
}

#[tokio::test]
async fn each_request_on_a_shared_connection_is_routed_and_charged_by_its_own_host() {
    for protocol in BOTH {
        let origins = [Origin::start("a").await, Origin::start("b").await];
        let run = start(&[site("a", origins[0].address), site("b", origins[1].address)].concat()).await;
        let used = async |tenant| run.metric("evenkeel_tenant_turns_total", &[tenant]).await;
        let mut client = run.connect("a.test", protocol).await;
        assert_eq!(client.get("/").await.seen()["origin"], "a");
        assert_eq!(used("namespace/b").await, 0.0);

        client.host = "b.test".to_owned();
        for _ in 0..200 {
            assert_eq!(client.get("/").await.seen()["origin"], "b");
        }
        let (first, second) = (used("namespace/a").await, used("namespace/b").await);
        assert!(first > 0.0 && first < 100.0 && second >= 200.0, "{protocol:?}: {first} and {second} turns");
    }
}

#[tokio::test]
async fn ipv6_works_on_both_sides() {
    let origin = Origin::start_on("a", "[::1]:0", None).await;
    let run = start_with(&site("a", origin.address), &["--http", "[::1]:0"]).await;
    assert_eq!(run.get("a.test", "/").await.seen()["headers"]["x-forwarded-for"], "::1");
}
