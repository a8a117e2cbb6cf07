//! What the cache stores and serves, against a backend whose every response the test writes.

use http_body_util::BodyExt;

use super::*;

struct Scene {
    run: Run,
    backend: Scripted,
    _directory: tempfile::TempDir,
}

fn cached(address: SocketAddr) -> Vec<Value> {
    [site("a", address), vec![manifests::policy("default", json!({"cache": {"sizePerNode": "10Mi"}}))]].concat()
}

/// `head` is a status and then fields, with `|` between them.
fn response(head: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        head.replace('|', "\r\n"),
        body.len()
    )
}

impl Scene {
    async fn start() -> Self {
        let (backend, directory) = (Scripted::start().await, tempfile::tempdir().unwrap());
        let run = start_with(&cached(backend.address()), &["--cache-dir", directory.path().to_str().unwrap()]).await;
        Self { run, backend, _directory: directory }
    }

    /// `request` is a method, a target and then fields, with `|` between them.
    async fn ask(&self, request: &str) -> Reply {
        let (mut client, mut parts) = (self.run.connect("a.test", Protocol::Http1).await, request.split('|'));
        let (method, target) = parts.next().unwrap().split_once(' ').unwrap();
        let fields = parts.map(|field| field.split_once(": ").unwrap());
        let request =
            fields.fold(client.request(target).method(method), |request, (name, value)| request.header(name, value));
        client.send(request, full("")).await.unwrap()
    }

    /// With the head that the backend got.
    async fn fetched(&self, request: &str, head: &str, body: &str) -> (Reply, String) {
        tokio::join!(self.ask(request), async {
            let (mut socket, seen) = self.backend.request().await;
            socket.write_all(response(head, body).as_bytes()).await.unwrap();
            seen
        })
    }

    async fn hit(&self, request: &str) -> Reply {
        let reply = tokio::select! {
            reply = self.ask(request) => reply,
            (_, seen) = self.backend.request() => panic!("the backend was asked: {seen}"),
        };
        assert!(reply.header("cache-status").starts_with("evenkeel; hit"), "{reply:?}");
        reply
    }
}

const FRESH: &str = "200 OK|cache-control: max-age=600|etag: \"1\"";

#[tokio::test]
async fn a_fresh_response_is_served_with_its_age_for_get_head_conditions_and_ranges() {
    let scene = Scene::start().await;
    let (miss, _) = scene.fetched("GET /?q", &format!("{FRESH}|age: 100|link: a|link: b"), "0123456789").await;
    assert_eq!((&*miss.text(), miss.header("cache-status")), ("0123456789", "evenkeel; fwd=uri-miss; stored"));
    for (request, status, body, (name, value)) in [
        ("GET /?q", 200, "0123456789", ("etag", "\"1\"")),
        ("HEAD /?q", 200, "", ("content-length", "10")),
        ("GET /?q|if-none-match: \"1\"", 304, "", ("etag", "\"1\"")),
        ("GET /?q|range: bytes=2-4", 206, "234", ("content-range", "bytes 2-4/10")),
        ("GET /?q|range: bytes=10-", 416, "", ("content-range", "bytes */10")),
        ("GET /?q|cache-control: only-if-cached", 200, "0123456789", ("content-length", "10")),
    ] {
        let reply = scene.hit(request).await;
        assert_eq!((reply.status(), &*reply.text(), reply.header(name)), (status, body, value), "{request}");
        assert!((100..200).contains(&reply.header("age").parse::<u32>().unwrap()));
        assert_eq!(reply.0.headers().get_all("link").iter().count(), 2);
    }
    assert_refused(&scene.ask("GET /?other|cache-control: only-if-cached").await, 504, "only-if-cached");
    assert_eq!(scene.run.metric("evenkeel_cache_requests_total", &["namespace/a", "\"hit\""]).await, 6.0);
}

#[tokio::test]
async fn what_is_private_is_never_stored_even_if_the_sign_of_that_is_stripped() {
    let scene = Scene::start().await;
    let stripping =
        manifests::policy("a", json!({"namespaces": ["a"], "headers": {"stripResponse": ["set-cookie", "x-secret"]}}));
    scene.run.reload(&[cached(scene.backend.address()), vec![stripping]].concat()).await;
    for (request, head) in [
        ("GET /", "200 OK|cache-control: private, max-age=600"),
        ("GET /", "200 OK|cache-control: no-store, max-age=600"),
        ("GET /", "200 OK|cache-control: public, max-age=600|set-cookie: a=b"),
        ("GET /|authorization: secret", FRESH),
        ("GET /|range: bytes=0-1", "206 Partial Content|cache-control: max-age=600|content-range: bytes 0-1/9"),
        ("GET /", "200 OK"),
    ] {
        let (reply, _) = scene.fetched(request, head, "no").await;
        assert_eq!(reply.header("cache-status"), "evenkeel; fwd=uri-miss", "{request} {head}");
    }
    scene.fetched("GET /|authorization: secret", "200 OK|cache-control: public, max-age=600|x-secret: 1", "yes").await;
    let reply = scene.hit("GET /").await;
    assert_eq!((&*reply.text(), reply.header("x-secret")), ("yes", ""));
}

#[tokio::test]
async fn variants_are_kept_apart_and_an_unsafe_method_removes_them_all() {
    let (scene, varying) = (Scene::start().await, format!("{FRESH}|vary: accept-language"));
    let asking = |language| format!("GET /|accept-language: {language}");
    for round in ["first", "second"] {
        for (language, why) in [("en", "uri-miss"), ("fr", "vary-miss")] {
            let (reply, _) = scene.fetched(&asking(language), &varying, &format!("{round} {language}")).await;
            assert_eq!(reply.header("cache-status"), format!("evenkeel; fwd={why}; stored"));
        }
        let (refused, _) = scene.fetched("DELETE /", "403 Forbidden", "").await;
        assert_eq!(refused.header("cache-status"), "evenkeel; fwd=method");
        for language in ["en", "fr"] {
            assert_eq!(scene.hit(&asking(language)).await.text(), format!("{round} {language}"));
        }
        scene.fetched("PUT /", "200 OK", "").await;
    }
}

#[tokio::test]
async fn vary_compares_the_headers_that_the_proxy_adds() {
    let scene = Scene::start().await;
    scene.fetched("GET /client", &format!("{FRESH}|vary: x-forwarded-for"), "same").await;
    assert_eq!(scene.hit("GET /client").await.text(), "same");
    for why in ["uri-miss", "vary-miss"] {
        let (reply, _) = scene.fetched("GET /id", &format!("{FRESH}|vary: x-request-id"), "").await;
        assert_eq!(reply.header("cache-status"), format!("evenkeel; fwd={why}; stored"));
    }
}

#[tokio::test]
async fn a_fetch_that_began_before_an_invalidation_is_not_stored() {
    let scene = Scene::start().await;
    let (early, ()) = tokio::join!(scene.ask("GET /"), async {
        let (mut socket, _) = scene.backend.request().await;
        scene.fetched("POST /", "200 OK", "").await;
        socket.write_all(response(FRESH, "old").as_bytes()).await.unwrap();
    });
    assert_eq!((&*early.text(), early.header("cache-status")), ("old", "evenkeel; fwd=uri-miss"));
    assert_eq!(scene.fetched("GET /", FRESH, "new").await.0.text(), "new");
}

#[tokio::test]
async fn changes_to_other_urls_during_a_fetch_do_not_keep_it_from_being_stored() {
    let (backend, origin) = (Scripted::start().await, Origin::start("a").await);
    let mut objects = cached(backend.address());
    objects[0] = manifests::ingress("a/web", "a.test", &[("/", "web"), ("/orders", "orders")]);
    objects.extend([manifests::service("a/orders", "http"), manifests::slice("a/orders", origin.address)]);
    let scene = Scene { run: start(&objects).await, backend, _directory: tempfile::tempdir().unwrap() };
    let requests: Vec<_> = (0..20).map(|number| format!("GET /{number}")).collect();
    let answer_late = async {
        let mut sockets = Vec::new();
        for _ in &requests {
            sockets.push(scene.backend.request().await.0);
        }
        let mut client = scene.run.connect("a.test", Protocol::Http1).await;
        for number in 0..1000 {
            let request = client.request(&format!("/orders/{number}?bytes=0")).method("POST");
            assert_eq!(client.send(request, full("")).await.unwrap().status(), 200);
        }
        for socket in &mut sockets {
            socket.write_all(response(FRESH, "body").as_bytes()).await.unwrap();
        }
    };
    tokio::join!(futures_util::future::join_all(requests.iter().map(|request| scene.ask(request))), answer_late);
    for request in &requests {
        assert_eq!(scene.hit(request).await.text(), "body");
    }
}

#[tokio::test]
async fn cdn_cache_control_decides_in_place_of_cache_control_and_is_passed_on() {
    let scene = Scene::start().await;
    for head in ["200 OK|cdn-cache-control: no-store", "200 OK|cdn-cache-control: private, max-age=600"] {
        let (reply, _) = scene.fetched("GET /", &format!("{head}|cache-control: max-age=600"), "no").await;
        assert_eq!(reply.header("cache-status"), "evenkeel; fwd=uri-miss", "{head}");
    }
    scene.fetched("GET /", "200 OK|cdn-cache-control: max-age=600|cache-control: no-store", "yes").await;
    let reply = scene.hit("GET /").await;
    assert_eq!([reply.header("cdn-cache-control"), reply.header("cache-control")], ["max-age=600", "no-store"]);

    scene.fetched("GET /invalid", &format!("{FRESH}|cdn-cache-control: No-Store"), "yes").await;
    scene.hit("GET /invalid").await;
}

#[tokio::test]
async fn an_error_with_a_lifetime_is_stored_unless_a_stale_response_covers_it() {
    let (scene, error) = (Scene::start().await, "503 Unavailable|cache-control: max-age=600");
    scene.fetched("GET /", error, "sorry").await;
    assert_eq!(scene.hit("GET /").await.status(), 503);

    scene.fetched("GET /covered", "200 OK|cache-control: max-age=5, stale-if-error=600|age: 10", "old").await;
    for _ in 0..2 {
        assert_eq!(scene.fetched("GET /covered", error, "sorry").await.0.text(), "old");
    }
}

#[tokio::test]
async fn expires_is_read_in_the_obsolete_formats_too() {
    let scene = Scene::start().await;
    for (path, date) in [("/850", "Thursday, 18-Aug-50 02:01:18 GMT"), ("/asctime", "Thu Aug 18 02:01:18 2050")] {
        scene.fetched(&format!("GET {path}"), &format!("200 OK|expires: {date}"), "").await;
        scene.hit(&format!("GET {path}")).await;
    }
}

#[tokio::test]
async fn a_bare_304_confirms_a_response_that_has_only_expires() {
    let scene = Scene::start().await;
    let dates = "date: Mon, 01 Jan 2001 00:00:00 GMT|expires: Mon, 01 Jan 2001 00:01:00 GMT";
    scene.fetched("GET /", &format!("200 OK|{dates}|etag: \"1\""), "body").await;
    for _ in 0..2 {
        let (reply, _) = scene.fetched("GET /", "304 Not Modified", "").await;
        assert_eq!((&*reply.text(), reply.header("cache-status")), ("body", "evenkeel; fwd=stale; fwd-status=304"));
    }
}

#[tokio::test]
async fn a_response_that_would_make_every_hit_costly_is_passed_on_and_not_stored() {
    let scene = Scene::start().await;
    let request = format!("GET /|a: {}", "x".repeat(50_000));
    let (reply, _) = scene.fetched(&request, &format!("{FRESH}|vary: {}", "a,".repeat(20_000)), "body").await;
    assert_eq!((&*reply.text(), reply.header("cache-status")), ("body", "evenkeel; fwd=uri-miss"));
}

#[tokio::test]
async fn a_stale_response_is_revalidated_and_takes_the_new_fields() {
    let scene = Scene::start().await;
    scene.fetched("GET /", &format!("{FRESH}|age: 600|kept: yes"), "body").await;
    let (reply, seen) =
        scene.fetched("GET /|if-none-match: \"0\"", "304 Not Modified|cache-control: max-age=900", "").await;
    assert!(seen.contains("if-none-match: \"1\"\r\n") && !seen.contains("\"0\""), "{seen}");
    assert_eq!(
        (reply.status(), &*reply.text(), reply.header("cache-status")),
        (200, "body", "evenkeel; fwd=stale; fwd-status=304")
    );
    let reply = scene.hit("GET /").await;
    assert_eq!([reply.header("kept"), reply.header("cache-control")], ["yes", "max-age=900"]);

    let (reply, _) = scene.fetched("GET /|cache-control: no-cache", FRESH, "changed").await;
    assert_eq!(reply.header("cache-status"), "evenkeel; fwd=request; stored");
    assert_eq!(scene.hit("GET /").await.text(), "changed");

    // Once it is private, the copy that was public must go.
    scene.fetched("GET /|cache-control: no-cache", "200 OK|cache-control: private", "mine").await;
    assert_eq!(scene.fetched("GET /", "404 Not Found", "").await.0.status(), 404);
}

#[tokio::test]
async fn stale_while_revalidate_answers_at_once_and_refreshes_once() {
    let scene = Scene::start().await;
    scene.fetched("GET /", "200 OK|cache-control: max-age=5, stale-while-revalidate=600|age: 10", "old").await;
    for _ in 0..3 {
        let reply = scene.ask("GET /").await;
        assert!(reply.text() == "old" && reply.header("cache-status").starts_with("evenkeel; hit; ttl=-"), "{reply:?}");
    }
    let _socket = scene.backend.answer(&response(FRESH, "new")).await;
    until("it is refreshed", async || scene.hit("GET /").await.text() == "new").await;
}

#[tokio::test]
async fn stale_if_error_covers_a_failing_backend_unless_it_must_be_revalidated() {
    let scene = Scene::start().await;
    for (path, more, expected) in [("/covered", "", [200, 200]), ("/strict", ", must-revalidate", [503, 502])] {
        let request = format!("GET {path}");
        scene
            .fetched(&request, &format!("200 OK|cache-control: max-age=5, stale-if-error=600{more}|age: 10"), "old")
            .await;
        let (erring, _) = scene.fetched(&request, "503 Unavailable", "sorry").await;
        let (closing, _) = tokio::join!(scene.ask(&request), async { drop(scene.backend.request().await) });
        assert_eq!([erring.status(), closing.status()], expected);
        assert_eq!(erring.text() == "old" && closing.text() == "old", more.is_empty());
    }
}

#[tokio::test]
async fn a_body_that_breaks_off_or_has_no_framing_is_not_stored() {
    let scene = Scene::start().await;
    for (rest, is_cut) in [
        ("content-length: 9\r\n\r\npart", true),
        ("transfer-encoding: chunked\r\n\r\n4\r\npart\r\n", true),
        ("\r\npart", false),
    ] {
        let mut client = scene.run.connect("a.test", Protocol::Http1).await;
        let answer = format!("HTTP/1.1 200 OK\r\ncache-control: max-age=600\r\n{rest}");
        let (reply, ()) = tokio::join!(client.try_get("/"), async { drop(scene.backend.answer(&answer).await) });
        assert_eq!(reply.is_err(), is_cut, "{rest:?}");
    }
    assert_eq!(scene.fetched("GET /", FRESH, "whole").await.0.text(), "whole");
}

#[tokio::test]
async fn a_miss_streams_to_its_client_and_to_those_who_join_it() {
    let scene = Scene::start().await;
    let request = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";
    let mut first = sent(scene.run.http, request).await;
    let mut socket =
        scene.backend.answer("HTTP/1.1 200 OK\r\ncache-control: max-age=600\r\ncontent-length: 10\r\n\r\nfirst").await;
    raw::through(&mut first, "first").await.unwrap();
    let mut second = sent(scene.run.http, request).await;
    assert!(raw::through(&mut second, "first").await.unwrap().contains("collapsed"));
    drop(first);
    socket.write_all(b" half").await.unwrap();
    raw::through(&mut second, " half").await.unwrap();
    assert_eq!(scene.hit("GET /").await.text(), "first half");
}

#[tokio::test]
async fn an_answer_that_cannot_be_shared_releases_those_who_wait_for_it_at_its_head() {
    let scene = Scene::start().await;
    let _leader = sent(scene.run.http, "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n").await;
    let (mut socket, _) = scene.backend.request().await;
    let (followers, ()) = tokio::join!(futures_util::future::join_all([(); 3].map(|()| scene.ask("GET /"))), async {
        until("they wait", async || scene.run.metric("evenkeel_tenant_in_flight_requests", &[]).await == 4.0).await;
        socket
            .write_all(b"HTTP/1.1 200 OK\r\ncache-control: private\r\ncontent-length: 99\r\n\r\nunfinished")
            .await
            .unwrap();
        // All three are at the backend before any is answered.
        for mut socket in
            [scene.backend.request().await.0, scene.backend.request().await.0, scene.backend.request().await.0]
        {
            socket.write_all(response("200 OK", "own").as_bytes()).await.unwrap();
        }
    });
    assert!(followers.iter().all(|reply| reply.text() == "own"));
}

#[tokio::test]
async fn one_url_is_not_shared_between_tenants_backends_hosts_or_schemes() {
    let ([first, second], authority) =
        ([Origin::start("first").await, Origin::start("second").await], Authority::default());
    let run = start(&secured(cached(first.address), &authority)).await;
    let is_hit = async |host| run.get(host, "/?max-age=600").await.header("cache-status").contains("hit");
    assert_eq!([is_hit("a.test").await, is_hit("a.test").await, is_hit("a.test:1").await], [false, true, false]);
    let mut secure = secure_caller(&run, &authority, "a.test", Protocol::Http2).connect().await.unwrap();
    assert!(secure.get("/?max-age=600").await.header("cache-status").contains("stored"));

    let elsewhere = |name: &str| {
        let route = manifests::ingress(name, "a.test", &[("/", "other")]);
        let backend = format!("{}/other", &name[..1]);
        [
            &cached(first.address)[1..],
            &[route, manifests::service(&backend, "http"), manifests::slice(&backend, second.address)],
        ]
        .concat()
    };
    for name in ["a/web", "b/web"] {
        run.reload(&elsewhere(name)).await;
        let reply = run.get("a.test", "/?max-age=600").await;
        assert!(reply.seen()["origin"] == "second" && reply.header("cache-status").contains("stored"), "{reply:?}");
    }
}

#[tokio::test]
async fn what_a_trusted_peer_says_of_the_url_is_in_the_key_and_what_it_says_of_the_client_is_not() {
    let origin = Origin::start("a").await;
    let schemes =
        ["--trusted-header=x-forwarded-scheme", "--trusted-header=x-forwarded-ssl", "--trusted-header=x-scheme"];
    let run = start_with(&cached(origin.address), &[TRUSTING, &schemes].concat()).await;
    let mut client = run.connect("a.test", Protocol::Http1).await;
    client.get("/?max-age=600").await;
    for (name, value, is_hit) in [
        ("forwarded", "for=192.0.2.1", true),
        ("forwarded", "for=192.0.2.1;Host=evil.test", false),
        ("x-forwarded-host", "evil.test", false),
        ("x-forwarded-proto", "https", false),
        ("x-forwarded-scheme", "http", true),
        ("x-forwarded-scheme", "https", false),
        ("x-forwarded-ssl", "on", false),
        ("x-scheme", "https", false),
        ("x-forwarded-port", "1", false),
    ] {
        let reply = client.send(client.request("/?max-age=600").header(name, value), full("")).await.unwrap();
        assert_eq!(reply.header("cache-status").contains("hit"), is_hit, "{name}: {value}");
    }
}

#[tokio::test]
async fn an_empty_response_is_stored_before_the_http2_frame_that_ends_it() {
    let backend = Scripted::start().await;
    let cache = manifests::policy("default", json!({"cache": {"sizePerNode": "1Mi"}}));
    let run = start(&[site_speaking("kubernetes.io/h2c", backend.address()), vec![cache]].concat()).await;
    tokio::spawn(async move {
        let mut connection = h2::server::handshake(backend.0.accept().await.unwrap().0).await.unwrap();
        let mut unended = Vec::new();
        while let Some(Ok((_, mut respond))) = connection.accept().await {
            let head = hyper::Response::builder().header("content-length", 0).header("cache-control", "max-age=100");
            unended.push(respond.send_response(head.body(()).unwrap(), false).unwrap());
        }
    });
    until("it is a hit", async || run.get("a.test", "/").await.header("cache-status").contains("hit")).await;
}

#[tokio::test]
async fn an_entry_that_the_backend_has_removed_or_forbidden_is_not_served_stale() {
    for status in ["404 Not Found", "403 Forbidden"] {
        let scene = Scene::start().await;
        scene.fetched("GET /", "200 OK|cache-control: max-age=1, stale-while-revalidate=600|age: 5", "old").await;
        tokio::spawn(async move {
            loop {
                scene.backend.answer(&response(&format!("{status}|cache-control: no-store"), "")).await;
            }
        });
        until("the old body is gone", async || scene.run.get("a.test", "/").await.status() != 200).await;
    }
}

#[tokio::test]
async fn a_client_that_shares_a_fetch_gets_a_whole_body_though_each_fetch_gives_another() {
    let backend = Scripted::start().await;
    let run = start(&cached(backend.address())).await;
    let head = "HTTP/1.1 200 OK\r\ncache-control: max-age=60\r\ntransfer-encoding: chunked\r\n\r\n";
    let chunk = |letter: &str, length: usize| format!("{length:x}\r\n{}\r\n", letter.repeat(length));
    let (mut first, mut second) =
        (run.connect("a.test", Protocol::Http1).await, run.connect("a.test", Protocol::Http1).await);
    let start = format!("{head}{}", chunk("a", 10));
    let (leader, mut fetch) = tokio::join!(first.download("/"), backend.answer(&start));
    let follower = second.download("/").await;

    let length = 32 << 20;
    let rest = chunk("a", length) + "0\r\n\r\n";
    let (whole, _) = tokio::join!(leader.collect(), fetch.write_all(rest.as_bytes()));
    assert_eq!(whole.unwrap().to_bytes().len(), 10 + length);
    tokio::spawn(async move { backend.answer(&format!("{head}{}0\r\n\r\n", chunk("b", 5))).await });
    assert_eq!(follower.collect().await.unwrap().to_bytes(), "bbbbb");
}
