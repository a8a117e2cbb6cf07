//! What a rule may ask for besides edits: CORS, mirrors, retries, sessions, authentication and regular expressions.

use std::collections::BTreeMap;

use evenkeel_e2e::manifests::{gateway, gateway_api, http_route, listener, rule, service, slice};

use super::*;

/// `a.test`, with the Services `web` and `other`.
async fn serving(rules: &[Value], web: SocketAddr, other: SocketAddr, more: &[Value]) -> Run {
    let mut objects =
        vec![gateway("a/edge", &[listener("http", 80)]), http_route("a/web", "a/edge", &["a.test"], rules)];
    objects.extend([
        service("a/web", "http"),
        slice("a/web", web),
        service("a/other", "http"),
        slice("a/other", other),
    ]);
    start(&[&objects, more].concat()).await
}

fn filtered(prefix: &str, kind: &str, field: &str, spec: Value) -> Value {
    rule(prefix, "web").with("filters", json!([{"type": kind, field: spec}]))
}

async fn send(run: &Run, method: &str, target: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let mut client = run.connect("a.test", Protocol::Http1).await;
    let request =
        headers.iter().fold(client.request(target).method(method), |it, (name, value)| it.header(*name, *value));
    client.send(request, full(body.to_owned())).await.unwrap()
}

#[tokio::test]
async fn cors_answers_preflights_itself_and_only_for_its_origins() {
    let origin = Origin::start("web").await;
    let cors = json!({"allowOrigins": ["https://*.shop.test"], "allowMethods": ["PUT"], "allowCredentials": true});
    let run = serving(&[filtered("/", "CORS", "cors", cors)], origin.address, origin.address, &[]).await;
    for (from, allowed) in
        [("https://a.b.shop.test", "https://a.b.shop.test"), ("https://evilshop.test", ""), ("http://a.shop.test", "")]
    {
        let preflight =
            send(&run, "OPTIONS", "/", &[("origin", from), ("access-control-request-method", "PUT")], "").await;
        let actual = send(&run, "PUT", "/?header=access-control-allow-origin", &[("origin", from)], "").await;
        assert_eq!([&preflight, &actual].map(|it| it.header("access-control-allow-origin")), [allowed; 2], "{from}");
    }
    assert_eq!(origin.requests(), 3);
}

#[tokio::test]
async fn a_mirror_gets_the_body_and_a_client_does_not_wait_for_it() {
    let (origin, mirror) = (Origin::start("web").await, Scripted::start().await);
    let to = |service: &str, percent: u8| json!({"backendRef": {"name": service, "port": 80}, "percent": percent});
    let rules = [("/all", to("other", 100)), ("/none", to("other", 0)), ("/missing", to("missing", 100))];
    let rules = rules.map(|(path, spec)| filtered(path, "RequestMirror", "requestMirror", spec));
    let run = serving(&rules, origin.address, mirror.address(), &[]).await;
    for path in ["/none", "/missing", "/all"] {
        assert_eq!(send(&run, "POST", path, &[], "the body").await.seen()["body"], "the body");
    }
    let (mut socket, head) = mirror.request().await;
    assert!(head.starts_with("POST /all HTTP/1.1\r\n"), "{head}");
    raw::through(&mut socket, "the body").await.unwrap();
}

#[tokio::test]
async fn a_rule_retries_on_its_codes_as_often_as_it_says() {
    let origin = Origin::start("web").await;
    let retrying = rule("/", "web").with("retry", json!({"codes": [502], "attempts": 2, "backoff": "10ms"}));
    let run = serving(&[retrying], origin.address, origin.address, &[]).await;
    for (status, tries) in [(502, 3), (500, 1)] {
        let before = origin.requests();
        assert_eq!(
            (run.get("a.test", &format!("/?status={status}")).await.status(), origin.requests() - before),
            (status, tries)
        );
    }
}

#[tokio::test]
async fn a_session_stays_with_its_backend_across_a_split() {
    let (web, other) = (Origin::start("web").await, Origin::start("other").await);
    let split = json!({"backendRefs": [{"name": "web", "port": 80}, {"name": "other", "port": 80}], "sessionPersistence": {"sessionName": "s"}});
    let run = serving(std::slice::from_ref(&split), web.address, other.address, &[]).await;
    let mut origins = BTreeMap::new();
    while origins.len() < 2 {
        let first = run.get("a.test", "/").await;
        let cookie = first.header("set-cookie").split(';').next().unwrap();
        for _ in 0..10 {
            assert_eq!(
                send(&run, "GET", "/", &[("cookie", cookie)], "").await.seen()["origin"],
                first.seen()["origin"]
            );
        }
        origins.insert(first.seen()["origin"].to_string(), cookie.to_owned());
    }
    let drained = json!([{"name": "web", "port": 80, "weight": 0}, {"name": "other", "port": 80}]);
    let run = serving(
        &[split.with("backendRefs", drained)],
        web.address,
        other.address,
        &[slice("a/web", web.address).with("endpoints", json!([]))],
    )
    .await;
    for cookie in origins.values() {
        assert_eq!(send(&run, "GET", "/", &[("cookie", cookie)], "").await.seen()["origin"], "other");
    }
}

#[tokio::test]
async fn external_auth_decides_each_request_and_closes_the_rule_if_it_cannot_be_asked() {
    let (origin, service) = (Origin::start("web").await, Scripted::start().await);
    let asking = |path, protocol: &str, name: &str| {
        let http = json!({"path": "/check", "allowedResponseHeaders": ["x-user"]});
        filtered(
            path,
            "ExternalAuth",
            "externalAuth",
            json!({"protocol": protocol, "backendRef": {"name": name, "port": 80}, "http": http}),
        )
    };
    let rules = [
        asking("/in", "HTTP", "other"),
        asking("/missing", "HTTP", "missing"),
        asking("/grpc", "GRPC", "other"),
        rule("/", "web"),
    ];
    let run = serving(&rules, origin.address, service.address(), &[]).await;
    let decided = async |answer: &str| {
        let decide = async {
            let (mut socket, head) = service.request().await;
            assert!(
                head.starts_with("GET /check/in ") && head.contains("Bearer t") && !head.contains("secret"),
                "{head}"
            );
            socket
                .write_all(format!("HTTP/1.1 {answer}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").as_bytes())
                .await
                .unwrap();
        };
        tokio::join!(
            send(&run, "GET", "/in", &[("authorization", "Bearer t"), ("x-user", "root"), ("x-other", "secret")], ""),
            decide
        )
        .0
    };
    assert_eq!(decided("200 OK\r\nx-user: ann").await.seen()["headers"]["x-user"], "ann");
    assert_eq!(decided("200 OK").await.seen()["headers"]["x-user"], Value::Null);
    let refused = decided("302 Found\r\nlocation: /sign-in").await;
    assert_eq!((refused.status(), refused.header("location")), (302, "/sign-in"));
    for path in ["/missing", "/grpc"] {
        assert!(run.get("a.test", path).await.status() >= 500, "{path}");
    }
    assert_eq!(origin.requests(), 2);
}

#[tokio::test]
async fn a_regular_expression_matches_the_whole_of_a_path_a_header_or_a_parameter() {
    let (web, other) = (Origin::start("web").await, Origin::start("other").await);
    let regex = json!({"type": "RegularExpression", "name": "v", "value": "[0-9]+"});
    let matches = json!([{"path": {"type": "RegularExpression", "value": "/item/[0-9]+"}}, {"headers": [regex]}, {"queryParams": [regex]}]);
    let run =
        serving(&[rule("/", "web"), rule("/", "other").with("matches", matches)], web.address, other.address, &[])
            .await;
    for (target, header, expected) in [
        ("/item/12", "", "other"),
        ("/item/12/x", "", "web"),
        ("/ITEM/12", "", "web"),
        ("/", "12", "other"),
        ("/", "12a", "web"),
        ("/?v=3", "", "other"),
        ("/?v=a3", "", "web"),
    ] {
        assert_eq!(
            send(&run, "GET", target, &[("v", header)], "").await.seen()["origin"],
            expected,
            "{target} {header}"
        );
    }
}

#[tokio::test]
async fn of_an_http_route_and_a_grpc_route_on_one_hostname_the_older_is_served() {
    let (web, other) = (Origin::start("web").await, Origin::start("other").await);
    let rules = json!([{"backendRefs": [{"name": "other", "port": 80}]}]);
    let grpc = gateway_api(
        "GRPCRoute",
        "a/calls",
        json!({"parentRefs": [{"name": "edge"}], "hostnames": ["a.test"], "rules": rules}),
    );
    let older = grpc.with("metadata/creationTimestamp", json!("2026-01-01T00:00:00Z"));
    let run = serving(&[rule("/page", "web")], web.address, other.address, &[older]).await;
    run.get("a.test", "/page").await;
    assert_eq!(web.requests(), 0);
    run.until_logged("where the older GRPCRoute a/calls has it").await;
}

#[tokio::test]
async fn a_mirror_gets_no_header_that_a_guard_keeps_from_the_backend() {
    let (origin, mirror) = (Origin::start("web").await, Scripted::start().await);
    let mirrored =
        filtered("/", "RequestMirror", "requestMirror", json!({"backendRef": {"name": "other", "port": 80}}));
    let auth = json!({"externalAuth": {"service": {"name": "web", "port": 80}, "responseHeaders": ["x-user"]}});
    let run = serving(
        &[mirrored],
        origin.address,
        mirror.address(),
        &[manifests::route_policy("a/guard", ("HTTPRoute", "web"), auth)],
    )
    .await;
    send(&run, "GET", "/", &[("x-user", "root")], "").await.seen();
    assert!(!mirror.request().await.1.contains("root"));
}
