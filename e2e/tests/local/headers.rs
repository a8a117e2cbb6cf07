use evenkeel_e2e::client::Client;
use evenkeel_e2e::manifests::policy;

use super::*;

const CLAIMS: &[(&str, &str)] = &[
    ("x-forwarded-for", "198.51.100.9, 203.0.113.7"),
    ("x-forwarded-proto", "https"),
    ("x-forwarded-host", "outer.test"),
    ("x-forwarded-port", "443"),
    ("forwarded", "for=203.0.113.7"),
    ("x_forwarded_for", "imitation"),
    ("X_Real_IP", "imitation"),
];

async fn seen_with(mut client: Client, headers: &[(&str, &str)]) -> Value {
    let request = headers.iter().fold(client.request("/"), |request, (name, value)| request.header(*name, *value));
    client.send(request, full("")).await.unwrap().seen()["headers"].clone()
}

fn stripping(address: SocketAddr) -> Vec<Value> {
    let lists = json!({"stripRequest": ["X-Internal-*", "x_debug"], "stripResponse": ["server", "x-secret"]});
    [site("a", address), site("b", address), vec![policy("a", json!({"namespaces": ["a"], "headers": lists}))]].concat()
}

#[tokio::test]
async fn a_tenants_strip_lists_add_to_the_installations_and_bind_no_other_tenant() {
    let origin = Origin::start("a").await;
    let options = ["--strip-request-header", "x-edge", "--strip-response-header", "x-powered-*"];
    let run = start_with(&stripping(origin.address), &options).await;
    let names = ["x-internal-user", "x_internal_user", "x-debug", "x-debugger", "x-edge"];
    for protocol in BOTH {
        for (host, kept) in [("a.test", &names[3..4]), ("b.test", &names[..4])] {
            let seen = seen_with(run.connect(host, protocol).await, &names.map(|name| (name, "1"))).await;
            assert_eq!(names.into_iter().filter(|name| seen[name] == "1").collect::<Vec<_>>(), kept);
            let reply = run.connect(host, protocol).await.get("/?header=server&header=x-powered-by").await;
            assert_eq!((reply.header("server").is_empty(), reply.header("x-powered-by")), (host == "a.test", ""));
        }
    }
}

#[tokio::test]
async fn trailers_are_stripped_in_both_directions() {
    let backend = Scripted::start().await;
    let run = start(&stripping(backend.address())).await;
    let chunked = |declared: &str, trailers: &str| {
        format!("Transfer-Encoding: chunked\r\nTrailer: {declared}\r\n\r\n1\r\nx\r\n0\r\n{trailers}\r\n\r\n")
    };
    let body = chunked("x-debug, x-real-ip, x-sum", "x-debug: 1\r\nx-real-ip: 1\r\nx-sum: 1");
    let mut client = sent(run.http, format!("POST / HTTP/1.1\r\nHost: a.test\r\nTE: trailers\r\n{body}")).await;
    let (mut socket, _) = backend.request().await;
    assert_eq!(raw::through(&mut socket, "\r\n\r\n").await.unwrap(), "1\r\nx\r\n0\r\nx-sum: 1\r\n\r\n");
    let response = format!("HTTP/1.1 200 OK\r\n{}", chunked("x-secret, x-sum", "x-secret: 2\r\nx-sum: 2"));
    socket.write_all(response.as_bytes()).await.unwrap();
    raw::through(&mut client, "\r\n\r\n").await.unwrap();
    assert_eq!(raw::through(&mut client, "\r\n\r\n").await.unwrap(), "1\r\nx\r\n0\r\nx-sum: 2\r\n\r\n");
}

#[tokio::test]
async fn connection_removes_what_it_names_but_never_what_the_proxy_adds() {
    let (run, _origin) = one_site().await;
    let headers = [
        ("connection", "x-hop, x-forwarded-for, x-request-id, x-real-ip, host"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
        ("proxy-authorization", "secret"),
        ("upgrade", "h2c"),
    ];
    let seen = seen_with(run.connect("a.test", Protocol::Http1).await, &headers).await;
    assert!(headers.iter().all(|(name, _)| seen[name].is_null()), "{seen}");
    assert_eq!([&seen["x-forwarded-for"], &seen["x-real-ip"], &seen["host"]], ["127.0.0.1", "127.0.0.1", "a.test"]);
    assert!(seen["x-request-id"].is_string());
}

#[tokio::test]
async fn forwarding_headers_from_a_stranger_are_replaced() {
    let origin = Origin::start("a").await;
    let run = start_with(&site("a", origin.address), &["--trusted-cidr", "10.0.0.0/8"]).await;
    for protocol in BOTH {
        let claims = [CLAIMS, &[("x-real-ip", "203.0.113.7"), ("x-request-id", "id")]].concat();
        let expected = json!({
            "host": "a.test",
            "x-forwarded-for": "127.0.0.1",
            "x-forwarded-proto": "http",
            "x-forwarded-host": "a.test",
            "x-forwarded-port": run.http.port().to_string(),
            "x-real-ip": "127.0.0.1",
            "x-request-id": "id",
            "cdn-loop": "evenkeel",
        });
        assert_eq!(seen_with(run.connect("a.test", protocol).await, &claims).await, expected);
    }
}

#[tokio::test]
async fn forwarding_headers_from_a_trusted_peer_are_extended() {
    let origin = Origin::start("a").await;
    let run = start_with(&site("a", origin.address), TRUSTING).await;
    let claims = [CLAIMS, &[("x-request-id", "id")]].concat();
    let expected = json!({
        "host": "a.test",
        "x-forwarded-for": "198.51.100.9, 203.0.113.7, 127.0.0.1",
        "x-forwarded-proto": "https",
        "x-forwarded-host": "outer.test",
        "x-forwarded-port": "443",
        "forwarded": "for=203.0.113.7, for=127.0.0.1",
        "x-real-ip": "203.0.113.7",
        "x-request-id": "id",
    });
    assert_eq!(seen_with(run.connect("a.test", Protocol::Http1).await, &claims).await, expected);
}

#[tokio::test]
async fn a_proxy_protocol_header_is_required_from_trusted_peers_and_refused_from_others() {
    let origin = Origin::start("a").await;
    let v1 = b"PROXY TCP4 203.0.113.7 192.0.2.1 5000 8443\r\n".as_slice();
    let v2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xcb\0\x71\x07\xc0\0\x02\x01\x13\x88\x20\xfb".as_slice();
    let objects = site("a", origin.address);
    let trusting = start_with(&objects, &["--proxy-protocol", "--trusted-cidr", "127.0.0.1/32"]).await;
    let wary = start_with(&objects, &["--proxy-protocol", "--trusted-cidr", "10.0.0.0/8"]).await;
    for header in [v1, v2] {
        for protocol in BOTH {
            // The balancer passes on bytes, so these are the client's own words.
            let seen =
                seen_with(Client::over(sent(trusting.http, header).await, "a.test", protocol).await, CLAIMS).await;
            assert_eq!([&seen["x-forwarded-for"], &seen["x-forwarded-port"]], ["203.0.113.7", "8443"]);
        }
        let response = raw::exchange(wary.http, [header, b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"].concat()).await;
        assert_eq!(statuses(&response), ["400"]);
    }
    assert_eq!(raw::exchange(trusting.http, "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n").await, "");
    wary.get("a.test", "/").await.seen();
}

#[tokio::test]
async fn each_request_has_an_id_and_trace_headers_pass_through() {
    let (run, _origin) = one_site().await;
    let trace = [("traceparent", "00-0af7651916cd43dd8448eb211c80319d-b7ad6b7169203332-01"), ("tracestate", "a=b")];
    let first = seen_with(run.connect("a.test", Protocol::Http1).await, &trace).await;
    let second = seen_with(run.connect("a.test", Protocol::Http1).await, &[("x-request-id", &"x".repeat(200))]).await;
    assert!(trace.iter().all(|(name, value)| first[name] == *value));
    let ids = [&first, &second].map(|seen| seen["x-request-id"].as_str().unwrap());
    assert!(ids[0] != ids[1] && ids.iter().all(|id| id.len() == 32), "{ids:?}");
}

#[tokio::test]
async fn split_cookies_are_joined_for_an_http1_backend() {
    let (run, _origin) = one_site().await;
    let seen = seen_with(run.connect("a.test", Protocol::Http2).await, &[("cookie", "a=1"), ("cookie", "b=2")]).await;
    assert_eq!(seen["cookie"], "a=1; b=2");
}
