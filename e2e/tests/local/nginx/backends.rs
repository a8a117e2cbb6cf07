//! What reaches a backend, and what is done when it fails.

use evenkeel_e2e::grpc::{self, Conversation};

use super::*;

#[tokio::test]
async fn grpc_streams_both_ways_with_and_without_tls() {
    let acceptor = Authority::default().issue("inside.test").acceptor();
    for (protocol, tls) in [("GRPC", None), ("grpcs", Some(acceptor))] {
        let origin = Origin::start_on("web", "127.0.0.1:0", tls).await;
        let run = serving_from(origin.address, &[at("a/web", "/", &[("backend-protocol", protocol)])]).await;
        let mut grpc = grpc::over(run.connect("a.test", Protocol::Http2).await);
        let mut conversation = Conversation::open(&mut grpc).await;
        for word in ["one", "two"] {
            assert_eq!(conversation.echo(word).await.unwrap().as_deref(), Some(word), "{protocol}");
        }
    }
}

#[tokio::test]
async fn a_body_is_held_to_its_size_and_never_above_its_tenants() {
    let policy = manifests::policy("a", json!({"namespaces": ["a"], "requestBody": {"max": "3Mi"}}));
    let sized = |size| at(&format!("a/{size}"), &format!("/{size}"), &[("proxy-body-size", size)]);
    let (run, _origin) = serving(&[at("a/web", "/", &[]), sized("2m"), sized("0"), sized("8mb"), policy]).await;
    for (path, limit) in [("/", 1 << 20), ("/2m", 2 << 20), ("/0", 3 << 20), ("/8mb", 1 << 20)] {
        assert_eq!(send(&run, "POST", &format!("{path}?sink"), &[], &"x".repeat(limit)).await.status(), 200, "{path}");
        let head = format!("POST {path} HTTP/1.1\r\nHost: a.test\r\nContent-Length: {}\r\n\r\n", limit + 1);
        let answer = raw::through(&mut sent(run.http, head).await, "\r\n").await.unwrap();
        assert_eq!(statuses(&answer), ["413"], "{path}");
    }
    assert_logged(&run, "must be a size");
}

#[tokio::test]
async fn a_chunked_upload_gets_a_length_unless_buffering_is_off() {
    let (run, _origin) =
        serving(&[at("a/web", "/", &[]), at("a/live", "/live", &[("proxy-request-buffering", "off")])]).await;
    for (path, framing) in [("/", r#""content-length": "5""#), ("/live", r#""transfer-encoding": "chunked""#)] {
        let head =
            format!("POST {path} HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n");
        let answer = raw::exchange(run.http, head + "2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n").await;
        assert!(answer.contains(framing) && answer.contains("hello"), "{answer}");
    }
}

#[tokio::test]
async fn a_backend_that_stalls_is_given_up_on_after_the_annotations_time() {
    let (run, _origin) = annotated(&[("proxy-read-timeout", "1"), ("proxy-next-upstream", "off")]).await;
    assert_eq!(run.get("a.test", "/?delay=600000").await.status(), 504);

    // It never accepts, so its buffers fill.
    let deaf = Scripted::start().await;
    let annotations = [
        ("proxy-send-timeout", "1"),
        ("proxy-read-timeout", "600"),
        ("proxy-request-buffering", "off"),
        ("proxy-body-size", "0"),
    ];
    let run = serving_from(deaf.address(), &[at("a/web", "/", &annotations)]).await;
    let mut socket = sent(run.http, "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 999999999\r\n\r\n").await;
    let (mut reading, mut writing) = socket.split();
    let upload = async {
        while writing.write_all(&[0; 1 << 16]).await.is_ok() {}
        std::future::pending().await
    };
    let answer = tokio::select! { answer = raw::through(&mut reading, "\r\n") => answer, never = upload => never };
    assert_eq!(statuses(&answer.unwrap()), ["504"]);
}

#[tokio::test]
async fn a_connection_may_take_only_the_annotations_time() {
    // With its queue full, it answers no more handshakes.
    let (socket, address) = refusing();
    let _listener = socket.listen(0).unwrap();
    let _queued = tcp(address).await;
    let profile = manifests::profile("default", json!({"connect": "10m"}));
    let run = serving_from(
        address,
        &[at("a/web", "/", &[("proxy-connect-timeout", "1"), ("proxy-next-upstream", "off")]), profile],
    )
    .await;
    assert_eq!(run.get("a.test", "/").await.status(), 504);
}

#[tokio::test]
async fn the_next_endpoint_is_tried_for_the_causes_given_and_no_more_often() {
    let origins =
        [Origin::start("1").await, Origin::start("2").await, Origin::start("3").await, Origin::start("4").await];
    let attempts = || origins.iter().map(Origin::requests).sum::<usize>();
    let on_503 = ("proxy-next-upstream", "error http_503");
    for (annotations, method, query, expected) in [
        (&[][..], "GET", "status=503", 1),
        (&[on_503], "GET", "status=503", 3),
        (&[on_503, ("proxy-next-upstream-tries", "2")], "GET", "status=503", 2),
        (&[on_503], "POST", "status=503", 1),
        (&[("proxy-next-upstream", "http_503 non_idempotent")], "POST", "status=503", 3),
        (&[on_503, ("proxy-next-upstream-timeout", "1")], "GET", "status=503&delay=1100", 1),
    ] {
        let all = pods("a/many", &origins.each_ref().map(|origin| origin.address));
        let (run, _origin) =
            serving(&[&all[..], &[adopted("a/web", "a.test", &[("/", "many")], annotations)]].concat()).await;
        let before = attempts();
        assert_eq!(send(&run, method, &format!("/?{query}"), &[], "").await.status(), 503);
        assert_eq!(attempts() - before, expected, "{method} {annotations:?}");
    }
}

#[tokio::test]
async fn the_services_own_address_is_used_where_that_is_asked_for() {
    let (by_service, pod) = (Origin::start("service").await, Origin::start("pod").await);
    let port = by_service.address.port();
    let with_address =
        service("a/web", "http").with("spec/clusterIP", json!("127.0.0.1")).with("spec/ports/0/port", json!(port));
    let by_name =
        |ingress: Value| ingress.with("spec/rules/0/http/paths/0/backend/service/port", json!({"name": "web"}));
    let objects =
        [with_address, by_name(at("a/web", "/", &[])), by_name(at("a/mesh", "/mesh", &[("service-upstream", "true")]))];
    let run = serving_from(pod.address, &objects).await;
    for (target, expected) in [("/", "pod"), ("/mesh", "service")] {
        assert_eq!(run.get("a.test", target).await.seen()["origin"], expected);
    }
}

#[tokio::test]
async fn a_mirror_gets_a_copy_and_the_client_does_not_wait_for_it() {
    for (has_body, length) in [("on", true), ("off", false)] {
        let mirror = Scripted::start().await;
        let target = format!("http://{}$request_uri", mirror.address());
        let (run, _origin) =
            annotated(&[("mirror-target", &target), ("mirror-host", "copy.test"), ("mirror-request-body", has_body)])
                .await;
        assert_eq!(send(&run, "POST", "/x?y", &[], "hello").await.seen()["body"], "hello");
        let (mut socket, head) = mirror.request().await;
        assert!(head.starts_with("POST /x?y ") && head.to_lowercase().contains("\r\nhost: copy.test\r\n"), "{head}");
        assert_eq!(head.to_lowercase().contains("content-length: 5"), length, "{head}");
        if length {
            assert_eq!(raw::through(&mut socket, "hello").await.as_deref(), Some("hello"));
        }
    }
}

#[tokio::test]
async fn errors_are_answered_by_the_default_backend_which_also_stands_in() {
    let pages = Origin::start("pages").await;
    let own = [("default-backend", "pages"), ("custom-http-errors", "404,503")];
    let objects = [
        at("a/web", "/", &own),
        at("a/through", "/through", &[&own[..], &[("disable-proxy-intercept-errors", "true")]].concat()),
        adopted("a/idle", "a.test", &[("/idle", "idle")], &own[..1]),
    ];
    let (run, _origin) =
        serving(&[&objects[..], &pods("a/pages", &[pages.address]), &pods("a/idle", &[])].concat()).await;
    let seen = run.get("a.test", "/x?status=404").await.seen();
    let told = ["x-code", "x-original-uri", "x-namespace", "x-ingress-name", "x-service-name"]
        .map(|name| &seen["headers"][name]);
    assert_eq!((&seen["origin"], json!(told)), (&json!("pages"), json!(["404", "/x?status=404", "a", "web", "web"])));
    for (target, expected) in [("/?status=500", "web"), ("/through?status=404", "web"), ("/idle", "pages")] {
        let body: Value = serde_json::from_str(&run.get("a.test", target).await.text()).unwrap();
        assert_eq!(body["origin"], expected, "{target}");
    }
}

#[tokio::test]
async fn the_installations_default_backend_has_the_paths_that_no_rule_takes() {
    let (origin, pages) = (Origin::start("web").await, Origin::start("pages").await);
    let objects =
        [&[at("a/web", "/app", &[("custom-http-errors", "500")])], &pods("nginx/pages", &[pages.address])[..]].concat();
    let run =
        start_with(&around(origin.address, &objects), &[ADOPTING, &["--nginx-default-backend=nginx/pages"]].concat())
            .await;
    for (target, expected) in [("/app", "web"), ("/other", "pages"), ("/app?status=500", "pages")] {
        assert_eq!(run.get("a.test", target).await.seen()["origin"], expected, "{target}");
    }
}
