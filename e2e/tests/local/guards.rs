//! Guards that Evenkeel does not enforce, and canaries.

use evenkeel_e2e::manifests::{backend, gateway, http_route, ingress, listener, policy, rule};

use super::*;

const TOKEN: &str = "/.well-known/acme-challenge/token";

fn nginx(object: Value, name: &str, value: &str) -> Value {
    object.annotated(&format!("nginx.ingress.kubernetes.io/{name}"), value)
}

fn on_a_test(name: &str, path: &str) -> Value {
    ingress(name, "a.test", &[(path, "web")])
}

/// Newer than the public ones, which sort before it.
fn guarded(path: &str) -> Value {
    nginx(on_a_test("a/z-private", path), "enable-modsecurity", "true")
}

fn foreign(path: &str) -> Value {
    on_a_test("a/z-private", path).annotated("haproxy.org/allow-list", "10.0.0.0/8")
}

fn path_type(ingress: Value, kind: &str) -> Value {
    ingress.with("spec/rules/0/http/paths/0/pathType", json!(kind))
}

/// With the Services `a/web` and `b/web`.
fn with_pods(origin: &Origin, objects: &[Value]) -> Vec<Value> {
    [&site("a", origin.address)[1..], &site("b", origin.address)[1..], objects].concat()
}

async fn answers<const N: usize>(run: &Run, host: &str, paths: [&str; N]) -> [u16; N] {
    let mut answers = [0; N];
    for (answer, path) in answers.iter_mut().zip(paths) {
        *answer = run.get(host, path).await.status();
    }
    answers
}

#[tokio::test]
async fn a_guard_whose_reach_is_unknown_closes_its_tenants_host_but_for_challenges() {
    let origin = Origin::start("a").await;
    let host_wide = |name, value| nginx(on_a_test("a/z-private", "/admin"), name, value);
    let auth = json!([{"type": "ExtensionRef", "extensionRef": {"name": "auth"}}]);
    let by_regex = rule("/admin(.*", "web").with("matches/0/path/type", json!("RegularExpression"));
    let culprits = [
        vec![path_type(guarded("/admin(/|$)(.*)"), "ImplementationSpecific")],
        vec![path_type(foreign("/admin"), "ImplementationSpecific")],
        vec![nginx(guarded("/admin("), "use-regex", "true")],
        vec![guarded(&format!("/{}", "x".repeat(1024)))],
        vec![host_wide("auth-tls-secret", "a/ca")],
        vec![host_wide("server-snippet", "include private.conf;")],
        vec![host_wide("ssl-passthrough", "maybe")],
        vec![
            gateway("a/edge", &[listener("http", 80)]),
            http_route("a/z-private", "a/edge", &["a.test"], &[by_regex.with("filters", auth)]),
        ],
    ];
    let others = [
        on_a_test("a/public", "/public"),
        ingress("a/catch-all", "", &[("/", "web")]),
        nginx(path_type(on_a_test("a/solver", TOKEN), "Exact"), "whitelist-source-range", "0.0.0.0/0,::/0"),
        on_a_test("b/part", "/b"),
        policy("b", json!({"namespaces": ["b"], "hostnames": [{"name": "a.test", "pathPrefixes": ["/b"]}]})),
    ];
    for culprit in culprits {
        let run = start(&with_pods(&origin, &[&others[..], &culprit].concat())).await;
        let paths = ["/public", "/admin/users", "/ADMINs", TOKEN, "/b"];
        assert_eq!(answers(&run, "a.test", paths).await, [503, 503, 503, 200, 200], "{culprit:?}");
        assert_eq!(run.get("elsewhere.test", "/").await.status(), 200);
        let log = run.log();
        let said = log.lines().find(|line| line.contains("Ingress a/public: GuardNotEnforced"));
        assert!(said.is_some_and(|line| line.contains("a/z-private")), "{log}");
    }
}

#[tokio::test]
async fn a_guard_whose_reach_is_known_closes_just_that() {
    let origin = Origin::start("a").await;
    let catch_all = ingress("a/catch-all", "", &[("/", "web")]);
    let by_default = guarded("/x").with("spec/defaultBackend", backend("web"));
    let everything = nginx(guarded("/"), "use-regex", "true");
    let opaque = on_a_test("a/z-private", "/admin").annotated("konghq.com/plugins", "key-auth");
    for (objects, expected) in [
        (vec![on_a_test("a/twin", "/admin/"), guarded("/admin")], [200, 503, 200]),
        (vec![by_default], [200, 503, 503]),
        (vec![everything], [200, 503, 503]),
        (vec![foreign("/admin")], [200, 503, 200]),
        (vec![path_type(guarded("/adm"), "ImplementationSpecific")], [200, 503, 200]),
        (vec![guarded("/ADM"), nginx(on_a_test("a/other", "/other"), "use-regex", "true")], [200, 503, 200]),
        (vec![opaque], [200, 200, 200]),
    ] {
        let all = [&[catch_all.clone(), on_a_test("a/public", "/public")], &objects[..]].concat();
        let run = start(&with_pods(&origin, &all)).await;
        assert_eq!(answers(&run, "a.test", ["/public", "/admin/users", "/other"]).await, expected, "{objects:?}");
        assert!(run.log().contains("Ingress a/z-private: "), "{}", run.log());
    }
}

#[tokio::test]
async fn an_alias_of_a_guarded_host_does_not_fall_to_its_tenants_wildcard() {
    let origin = Origin::start("a").await;
    let aliased = nginx(on_a_test("a/public", "/"), "server-alias", "www.a.test");
    let mut objects =
        vec![aliased, ingress("a/wild", "*.a.test", &[("/", "web")]), ingress("b/all", "", &[("/", "web")])];
    let run = start(&with_pods(&origin, &objects)).await;
    assert_eq!(run.get("www.a.test", "/admin").await.status(), 200);
    objects.push(guarded("/admin"));
    run.reload(&with_pods(&origin, &objects)).await;
    for (host, status) in [("www.a.test", 503), ("other.a.test", 200), ("b.test", 200)] {
        assert_eq!(run.get(host, "/admin").await.status(), status, "{host}");
    }
}

#[tokio::test]
async fn an_older_canary_wins_nothing() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let [main_pair, canary_pair] = ["*.test", "a.test"].map(|name| authority.issue(name));
    let whole = |name, secret| {
        let ingress = manifests::with_tls(on_a_test(name, "/shop"), secret).with("spec/defaultBackend", backend("web"));
        ingress.annotated("evenkeel.io/ssl-redirect", "false")
    };
    let canary = |name| nginx(whole(name, "canary"), "canary", "true");
    let older = |object: Value| object.with("metadata/creationTimestamp", json!("2020-01-01T00:00:00Z"));
    let objects = [
        older(canary("a/canary")),
        older(canary("b/canary")),
        whole("b/main", "main"),
        manifests::secret("b/main", &main_pair),
        manifests::secret("b/canary", &canary_pair),
    ];
    let run = start(&with_pods(&origin, &objects)).await;
    assert_eq!(answers(&run, "a.test", ["/shop", "/other"]).await, [200, 200]);
    let line = format!("s_client -connect {} -servername a.test", run.https);
    let session = evenkeel_e2e::command("openssl", &line.split(' ').collect::<Vec<_>>(), "").await.unwrap();
    assert!(session.contains(main_pair.certificate.trim()), "{session}");
}
