//! An authentication service. The test's origin stands for it, and answers with the status that its URL asks for.

use super::*;

const URL: (&str, &str) =
    ("auth-url", "http://sso.auth.svc.cluster.local/check?status=$http_x_verdict&header=x-user&header=set-cookie");

async fn with_service(objects: &[Value]) -> (Run, Origin, Origin) {
    let sso = Origin::start("sso").await;
    let (run, origin) = serving(&[objects, &pods("auth/sso", &[sso.address])].concat()).await;
    (run, origin, sso)
}

async fn judged(run: &Run, target: &str, verdict: &str) -> Reply {
    ask(run, target, &[("x-verdict", verdict)]).await
}

#[tokio::test]
async fn the_services_status_decides_and_anything_unexpected_closes() {
    let (run, origin, sso) = with_service(&[at("a/web", "/", &[URL])]).await;
    for (verdict, expected) in [("200", 200), ("204", 200), ("401", 401), ("403", 403), ("302", 500), ("404", 500)] {
        assert_eq!(judged(&run, "/", verdict).await.status(), expected, "{verdict}");
    }
    sso.stop().await;
    assert_eq!((judged(&run, "/", "200").await.status(), origin.requests()), (500, 2));
}

#[tokio::test]
async fn the_error_page_for_a_refusal_gets_no_identity_that_the_client_has_forged() {
    let annotations =
        [URL, ("auth-response-headers", "X-Role"), ("custom-http-errors", "401"), ("default-backend", "web")];
    let (run, _origin, _sso) = with_service(&[at("a/web", "/", &annotations)]).await;
    let page = ask(&run, "/", &[("x-verdict", "401"), ("x-role", "admin")]).await.seen();
    assert_eq!(json!([page["headers"]["x-code"], page["headers"]["x-role"]]), json!(["401", null]));
}

#[tokio::test]
async fn the_service_is_told_of_the_request_and_gets_no_body() {
    let sso = Scripted::start().await;
    let annotations = [
        ("auth-url", "http://sso.auth.svc/check"),
        ("auth-method", "POST"),
        ("auth-request-redirect", "/back"),
        ("auth-proxy-set-headers", "for-sso"),
        ("auth-snippet", "proxy_set_header X-Ingress $ingress_name;"),
    ];
    let objects = [at("a/web", "/", &annotations), config_map("a/for-sso", &[("X-Team", "shop")])];
    let (run, _origin) = serving(&[&objects[..], &pods("auth/sso", &[sso.address()])].concat()).await;
    let answer = async {
        let (mut socket, head) = sso.request().await;
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await.unwrap();
        (socket, head.to_lowercase())
    };
    let forged = [("cookie", "id=1"), ("x-original-url", "http://forged"), ("x-forwarded-uri", "/forged")];
    let (reply, (_socket, head)) = tokio::join!(send(&run, "PUT", "/x?y", &forged, "secret"), answer);
    assert_eq!(reply.seen()["body"], "secret");
    assert!(
        head.starts_with("post /check http/1.1\r\n") && !head.contains("forged") && !head.contains("length: 6"),
        "{head}"
    );
    for line in [
        "host: sso.auth.svc",
        "cookie: id=1",
        "x-original-url: http://a.test/x?y",
        "x-original-method: put",
        "x-auth-request-redirect: /back",
        "x-team: shop",
        "x-ingress: web",
    ] {
        assert!(head.contains(&format!("\r\n{line}\r\n")), "no {line} in {head}");
    }
}

#[tokio::test]
async fn only_the_service_can_set_the_headers_that_it_is_trusted_with() {
    let snippet = "auth_request_set $who $upstream_http_x_user; proxy_set_header X-Who \"is $who\";";
    let annotations = [URL, ("auth-response-headers", "X-User, X-Role"), ("configuration-snippet", snippet)];
    let (run, _origin, _sso) = with_service(&[at("a/web", "/", &annotations)]).await;
    let seen = ask(&run, "/", &[("x-verdict", "200"), ("x-user", "root"), ("x-role", "admin")]).await.seen();
    assert_eq!(
        json!([seen["headers"]["x-user"], seen["headers"]["x-role"], seen["headers"]["x-who"]]),
        json!(["set", null, "is set"])
    );
}

#[tokio::test]
async fn a_stranger_is_sent_to_sign_in_with_the_way_back() {
    let objects = [
        at("a/usual", "/usual", &[URL, ("auth-signin", "https://sso.test/start")]),
        at(
            "a/named",
            "/named",
            &[URL, ("auth-signin", "https://sso.test/start?app=1"), ("auth-signin-redirect-param", "next")],
        ),
        at("a/own", "/own", &[URL, ("auth-signin", "https://$host/start?rd=$escaped_request_uri")]),
    ];
    let (run, _origin, _sso) = with_service(&objects).await;
    for (target, expected) in [
        ("/usual?a=1&b", "https://sso.test/start?rd=http://a.test%2Fusual%3Fa%3D1%26b"),
        ("/named", "https://sso.test/start?app=1&next=http://a.test%2Fnamed"),
        ("/own", "https://a.test/start?rd=%2Fown"),
    ] {
        assert_eq!(redirect_of(&judged(&run, target, "401").await), (302, expected));
    }
    assert_eq!(judged(&run, "/usual", "403").await.status(), 403);
}

#[tokio::test]
async fn the_services_cookie_comes_with_an_error_only_if_that_is_asked_for() {
    let objects =
        [at("a/usual", "/usual", &[URL]), at("a/always", "/always", &[URL, ("auth-always-set-cookie", "true")])];
    let (run, _origin, _sso) = with_service(&objects).await;
    for (target, cookie) in [("/usual", "set"), ("/usual?status=404", ""), ("/always?status=404", "set")] {
        assert_eq!(judged(&run, target, "200").await.header("set-cookie"), cookie, "{target}");
    }
}

#[tokio::test]
async fn a_verdict_is_remembered_for_its_key_and_its_status_alone() {
    let url = ("auth-url", "http://sso.auth.svc/?status=$http_x_verdict");
    let annotations = [url, ("auth-cache-key", "$http_x_token"), ("auth-cache-duration", "200 10m")];
    let (run, _origin, sso) = with_service(&[at("a/web", "/", &annotations)]).await;
    for (token, verdict, expected, asked) in
        [("a", "200", 200, 1), ("a", "401", 200, 1), ("b", "401", 401, 2), ("b", "200", 200, 3)]
    {
        let reply = ask(&run, "/", &[("x-token", token), ("x-verdict", verdict)]).await;
        assert_eq!((reply.status(), sso.requests()), (expected, asked), "{token} {verdict}");
    }
}

#[tokio::test]
async fn the_global_service_guards_each_adopted_ingress_that_does_not_opt_out() {
    let challenge = "/.well-known/acme-challenge/token";
    let keys = [
        ("global-auth-url", URL.1),
        ("global-auth-signin", "https://sso.test/"),
        ("global-auth-response-headers", "X-User"),
    ];
    let objects = [
        at("a/web", "/", &[]),
        at("a/open", "/open", &[("enable-global-auth", "false")]),
        at("a/solver", challenge, &[]),
        config(&keys),
    ];
    let (run, _origin, _sso) = with_service(&objects).await;
    for (target, expected) in [("/", 302), ("/open", 200), (challenge, 200)] {
        assert_eq!(judged(&run, target, "401").await.status(), expected, "{target}");
    }
    assert_eq!(judged(&run, "/", "200").await.seen()["headers"]["x-user"], "set");
}

#[tokio::test]
async fn the_service_may_be_on_a_host_that_the_proxy_serves_or_at_an_address() {
    let sso = Origin::start("sso").await;
    let check = "/oauth2/auth?status=$http_x_verdict";
    for host in ["https://$host".to_owned(), "https://sso.a.test".to_owned(), format!("http://{}", sso.address)] {
        let objects = [
            at("a/web", "/", &[("auth-url", &format!("{host}{check}"))]),
            adopted("a/sso", "a.test", &[("/oauth2", "sso")], &[]),
            adopted("a/sso-apart", "sso.a.test", &[("/oauth2", "sso")], &[]),
        ];
        let (run, _origin) = serving(&[&objects[..], &pods("a/sso", &[sso.address])].concat()).await;
        until("it admits", async || judged(&run, "/", "200").await.status() == 200).await;
        assert_eq!(judged(&run, "/", "401").await.status(), 401, "{host}");
    }
}

#[tokio::test]
async fn a_service_behind_its_own_guard_is_an_error_and_no_loop() {
    let (run, origin) = annotated(&[("auth-url", "https://$host/auth")]).await;
    assert_eq!((run.get("a.test", "/").await.status(), origin.requests()), (500, 0));
}

#[tokio::test]
async fn the_cache_gives_nobody_an_answer_that_was_for_another() {
    let policy = manifests::policy("a", json!({"namespaces": ["a"], "cache": {"sizePerNode": "10Mi"}}));
    let (run, origin, _sso) = with_service(&[at("a/web", "/", &[URL]), at("a/open", "/open", &[]), policy]).await;
    for (target, requests) in
        [("/open?max-age=600", 1), ("/open?max-age=600", 1), ("/?max-age=600", 2), ("/?max-age=600", 3)]
    {
        assert_eq!((judged(&run, target, "200").await.status(), origin.requests()), (200, requests), "{target}");
    }
    assert_eq!(judged(&run, "/?max-age=600", "401").await.status(), 401);
}
