use evenkeel_e2e::certificates::Authority;
use evenkeel_e2e::manifests::{secret, service, slice};

use super::*;

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

pub(super) fn with_endpoints(addresses: &[SocketAddr]) -> Vec<Value> {
    addresses.iter().flat_map(|address| site("a", *address)).collect()
}

#[tokio::test]
async fn backend_connections_are_pooled_and_outlive_a_reload() {
    for app_protocol in ["http", "kubernetes.io/h2c"] {
        let origin = Origin::start("a").await;
        let objects = site_speaking(app_protocol, origin.address);
        let run = start(&objects).await;
        for _ in 0..5 {
            run.get("a.test", "/").await.seen();
        }
        run.reload(&[objects, site("b", origin.address)].concat()).await;
        run.get("a.test", "/").await.seen();
        assert_eq!(origin.accepted(), 1, "{app_protocol}");
        run.get("b.test", "/").await.seen();
        assert_eq!(origin.accepted(), 2, "tenants share no connection");
    }
}

#[tokio::test]
async fn the_less_loaded_of_two_endpoints_is_chosen() {
    let origins = [Origin::start("0").await, Origin::start("1").await];
    let run = start(&with_endpoints(&[origins[0].address, origins[1].address])).await;
    let _slow = sent(run.http, "GET /?delay=600000 HTTP/1.1\r\nHost: a.test\r\n\r\n").await;
    until("one is busy", async || origins.iter().any(|origin| origin.delayed() == 1)).await;
    let free = origins.iter().position(|origin| origin.delayed() == 0).unwrap();
    for _ in 0..20 {
        assert_eq!(run.get("a.test", "/").await.seen()["origin"], free.to_string());
    }
}

#[tokio::test]
async fn a_failed_connect_is_tried_on_another_endpoint_even_for_a_post() {
    let (origin, (_reserved, dead)) = (Origin::start("a").await, refusing());
    let run = start(&with_endpoints(&[dead, origin.address])).await;
    let mut client = run.connect("a.test", Protocol::Http1).await;
    for _ in 0..30 {
        let reply = client.send(client.request("/").method("POST"), full("order")).await.unwrap();
        assert_eq!(reply.seen()["body"], "order");
    }
    run.reload(&with_endpoints(&[dead])).await;
    assert_refused(&client.get("/").await, 502, "could not be reached");
    run.reload(&with_endpoints(&[dead])[..2]).await;
    assert_refused(&client.get("/").await, 503, "no ready endpoint");
}

#[tokio::test]
async fn an_endpoint_that_keeps_failing_is_set_aside() {
    let (origin, broken) = (Origin::start("a").await, Scripted::start().await);
    let run = start(&with_endpoints(&[broken.address(), origin.address])).await;
    tokio::spawn(async move {
        loop {
            broken.request().await;
        }
    });
    let mut client = run.connect("a.test", Protocol::Http1).await;
    let mut failures = 0;
    for _ in 0..100 {
        let reply = client.send(client.request("/").method("POST"), full("")).await.unwrap();
        failures += usize::from(reply.status() == 502);
    }
    assert_eq!(failures, 3);
}

#[tokio::test]
async fn only_a_replayable_request_is_sent_again_after_a_stale_connection() {
    for (method, body, is_replayed) in
        [("GET", "", true), ("DELETE", "", true), ("PUT", "x", true), ("POST", "", false), ("PATCH", "x", false)]
    {
        let backend = Scripted::start().await;
        let run = start(&site("a", backend.address())).await;
        let mut client = run.connect("a.test", Protocol::Http1).await;
        let (_, mut pooled) = tokio::join!(client.get("/"), backend.answer(OK));
        tokio::spawn(async move {
            raw::through(&mut pooled, "\r\n\r\n").await.unwrap();
            drop(pooled);
            backend.answer(OK).await
        });
        let reply = client.send(client.request("/").method(method), full(body)).await.unwrap();
        assert_eq!(reply.status(), if is_replayed { 200 } else { 502 }, "{method}");
    }
}

#[tokio::test]
async fn a_client_that_leaves_cancels_its_request() {
    for app_protocol in ["http", "kubernetes.io/h2c"] {
        for protocol in BOTH {
            let origin = Origin::start("a").await;
            let run = start(&site_speaking(app_protocol, origin.address)).await;
            let mut client = run.connect("a.test", protocol).await;
            tokio::select! {
                reply = client.get("/?delay=600000") => panic!("{reply:?}"),
                () = until("it has arrived", async || origin.delayed() == 1) => drop(client),
            }
            until("it is cancelled", async || origin.delayed() == 0).await;
        }
    }
}

#[tokio::test]
async fn a_removed_endpoint_finishes_its_requests_and_is_then_closed() {
    let (old, new) = (Scripted::start().await, Origin::start("new").await);
    let run = start(&site("a", old.address())).await;
    let (reply, ()) = tokio::join!(run.get("a.test", "/"), async {
        let (mut socket, _) = old.request().await;
        run.reload(&site("a", new.address)).await;
        assert_eq!(run.get("a.test", "/").await.seen()["origin"], "new");
        socket.write_all(OK.as_bytes()).await.unwrap();
        assert_eq!(raw::until_closed(&mut socket).await, "");
    });
    assert_eq!(reply.text(), "ok");
}

#[tokio::test]
async fn a_bad_response_is_a_502_and_a_cut_one_never_looks_whole() {
    let backend = Scripted::start().await;
    let run = start(&site("a", backend.address())).await;
    for bad in [
        "nonsense\r\n\r\n",
        "HTTP/1.1 200 OK\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n",
    ] {
        let (reply, _) = tokio::join!(run.get("a.test", "/"), backend.answer(bad));
        assert_refused(&reply, 502, "not valid HTTP");
    }
    for protocol in BOTH {
        for cut in ["transfer-encoding: chunked\r\n\r\n2\r\nab\r\n", "content-length: 9\r\n\r\nab"] {
            let mut client = run.connect("a.test", protocol).await;
            let cut_short = async { drop(backend.answer(&format!("HTTP/1.1 200 OK\r\n{cut}")).await) };
            let (reply, ()) = tokio::join!(client.try_get("/"), cut_short);
            assert!(reply.is_err(), "{reply:?}");
        }
    }
}

#[tokio::test]
async fn tls_to_a_backend_is_verified_when_its_service_names_an_authority() {
    let (authority, stranger) = (Authority::default(), Authority::default());
    let pair = authority.issue("web.a.svc");
    let origin = Origin::start_on("a", "127.0.0.1:0", Some(pair.acceptor())).await;
    for (app_protocol, version) in [("https", "HTTP/1.1"), ("h2", "HTTP/2.0")] {
        let run = start(&site_speaking(app_protocol, origin.address)).await;
        assert_eq!(run.get("a.test", "/").await.seen()["version"], version);
        for (trusted, status) in [(&authority, 200), (&stranger, 502)] {
            let mut secret = secret("a/ca", &pair);
            secret["stringData"]["ca.crt"] = json!(trusted.pem());
            let service = service("a/web", app_protocol).annotated("evenkeel.io/backend-ca-secret", "ca");
            run.reload(&[site("a", origin.address), vec![service, secret]].concat()).await;
            assert_eq!(run.get("a.test", "/").await.status(), status);
        }
        let opaque = manifests::object("v1", "Secret", "a/ca").with("stringData", json!({"ca.crt": authority.pem()}));
        let service = service("a/web", app_protocol).annotated("evenkeel.io/backend-ca-secret", "ca");
        run.reload(&[site("a", origin.address), vec![service, opaque]].concat()).await;
        assert_eq!(run.get("a.test", "/").await.status(), 200);
    }
}

#[tokio::test]
async fn an_external_name_is_resolved_only_when_allowed() {
    let origin = Origin::start("outside").await;
    let mut objects = site("a", origin.address);
    objects[0]["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"]["number"] =
        json!(origin.address.port());
    objects[1]["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
    objects[2] = slice("a/unrelated", origin.address);
    assert_refused(&start(&objects).await.get("a.test", "/").await, 503, "no ready endpoint");
    let run = start_with(&objects, &["--allow-external-names"]).await;
    until("it is resolved", async || run.get("a.test", "/").await.status() == 200).await;
}
