use std::time::Duration;

use evenkeel_e2e::origin::streamed;
use evenkeel_e2e::pattern::{self, Checker};
use evenkeel_e2e::threads::peak_memory;
use futures_util::StreamExt;
use http_body_util::BodyExt;

use super::*;

const MIB: usize = 1 << 20;

/// Both ways, with the receiver pausing after each MiB.
async fn transfer(run: &Run, protocol: Protocol, length: usize) {
    let mut client = run.connect("a.test", protocol).await;
    let upload = client.request("/?sink&every=2").method("PUT");
    let received = client.send(upload, streamed(pattern::chunks(length))).await.unwrap();
    assert_eq!(received.seen(), json!({"length": length, "damaged": false}));

    let (mut chunks, mut checker) =
        (client.download(&format!("/?bytes={length}")).await.into_data_stream(), Checker::default());
    while let Some(chunk) = patiently(chunks.next()).await {
        let mebibytes = checker.length / MIB;
        checker.take(&chunk.unwrap());
        if checker.length / MIB > mebibytes {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
    assert_eq!((checker.length, checker.is_damaged), (length, false));
}

async fn a_gibibyte_passes(protocol: Protocol, app_protocol: &str) {
    let origin = Origin::start("a").await;
    let run = start(&site_speaking(app_protocol, origin.address)).await;
    transfer(&run, protocol, 8 * MIB).await;
    let before = peak_memory(run.pid());
    transfer(&run, protocol, 1024 * MIB).await;
    let growth = peak_memory(run.pid()).saturating_sub(before);
    assert!(growth < 8 * MIB, "the proxy grew by {growth} bytes");
}

#[tokio::test]
async fn a_gibibyte_passes_a_slow_peer_intact_and_unbuffered_over_http1() {
    a_gibibyte_passes(Protocol::Http1, "http").await;
}

#[tokio::test]
async fn a_gibibyte_passes_a_slow_peer_intact_and_unbuffered_over_http2() {
    a_gibibyte_passes(Protocol::Http2, "kubernetes.io/h2c").await;
}

async fn start_with_one_operation_a_turn(mut objects: Vec<Value>) -> Run {
    objects.push(manifests::policy("default", json!({"budget": {"pollsPerTurn": 1}})));
    start(&objects).await
}

#[tokio::test]
async fn bodies_cross_between_the_versions_with_one_socket_operation_a_turn() {
    for (protocol, app_protocol) in [(Protocol::Http1, "kubernetes.io/h2c"), (Protocol::Http2, "http")] {
        let origin = Origin::start("a").await;
        let run = start_with_one_operation_a_turn(site_speaking(app_protocol, origin.address)).await;
        transfer(&run, protocol, 8 * MIB).await;
    }
}

#[tokio::test]
async fn chunked_bodies_whose_lines_span_reads_pass_with_one_socket_operation_a_turn() {
    let backend = Scripted::start().await;
    let run = start_with_one_operation_a_turn(site("a", backend.address())).await;
    // The trailer is longer than one read.
    let body = format!("Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nx-long: {}\r\n\r\n", "x".repeat(40_000));
    let mut client = sent(run.http, format!("PUT / HTTP/1.1\r\nHost: a.test\r\n{body}")).await;
    let mut socket = backend.answer("").await;
    assert!(raw::through(&mut socket, "0\r\n\r\n").await.is_some());
    socket.write_all(format!("HTTP/1.1 200 OK\r\n{body}").as_bytes()).await.unwrap();
    assert!(raw::through(&mut client, "\r\nok\r\n0\r\n\r\n").await.is_some());
}

#[tokio::test]
async fn heads_of_several_frames_pass_beside_a_download_with_one_socket_operation_a_turn() {
    let origin = Origin::start("a").await;
    let run = start_with_one_operation_a_turn(site_speaking("http", origin.address)).await;
    let mut client = run.connect("a.test", Protocol::Http2).await;
    let mut chunks = client.download(&format!("/?bytes={}", MIB * MIB)).await.into_data_stream();
    let path = "/a".repeat(30_000);
    let requests = async {
        for _ in 0..20 {
            assert_eq!(client.get(&path).await.status(), 200);
        }
    };
    tokio::select! {
        () = requests => {}
        () = async { while let Some(Ok(_)) = chunks.next().await {} } => panic!("the download has ended"),
    }
}

#[tokio::test]
async fn a_backend_may_answer_before_the_upload_ends() {
    let backend = Scripted::start().await;
    let run = start(&site("a", backend.address())).await;
    for warning in ["connection: close\r\n", ""] {
        let mut client = sent(run.http, "PUT / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 999999\r\n\r\nstart").await;
        drop(backend.answer(&format!("HTTP/1.1 413 Too Large\r\n{warning}content-length: 2\r\n\r\nno")).await);
        let response = raw::until_closed(&mut client).await;
        assert!(response.starts_with("HTTP/1.1 413") && response.ends_with("no"), "{response}");
    }
}

#[tokio::test]
async fn an_upload_arrives_whole_after_an_early_answer() {
    let backend = Scripted::start().await;
    let run = start(&site("a", backend.address())).await;
    for (framing, start, end) in
        [("Content-Length: 8", "start", "end"), ("Transfer-Encoding: chunked", "5\r\nstart\r\n", "0\r\n\r\n")]
    {
        let mut client = sent(run.http, format!("PUT / HTTP/1.1\r\nHost: a.test\r\n{framing}\r\n\r\n{start}")).await;
        let mut socket = backend.answer("HTTP/1.1 202 Accepted\r\ncontent-length: 2\r\n\r\nok").await;
        raw::through(&mut client, "\r\n\r\nok").await.unwrap();
        client.write_all(end.as_bytes()).await.unwrap();
        assert_eq!(raw::through(&mut socket, end).await, Some(format!("{start}{end}")));
        // So that the next request is on a new connection.
        socket.shutdown().await.unwrap();
        raw::until_closed(&mut socket).await;
    }
}

#[tokio::test]
async fn a_connection_is_not_used_again_after_bytes_that_could_be_taken_for_another_message() {
    let backend = Scripted::start().await;
    let run = start(&site("a", backend.address())).await;
    let answer = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";
    for (rest_of_request, response) in [("\r\n", answer.repeat(2)), ("Content-Length: 1\r\n\r\nx", answer.to_owned())] {
        let mut client = sent(run.http, format!("GET / HTTP/1.1\r\nHost: a.test\r\n{rest_of_request}")).await;
        let mut socket = backend.answer(&response).await;
        raw::through(&mut client, "\r\n\r\nok").await.unwrap();
        let _next = sent(run.http, "GET /next HTTP/1.1\r\nHost: a.test\r\n\r\n").await;
        assert!(!raw::until_closed(&mut socket).await.contains("/next"));
        assert!(backend.request().await.1.starts_with("GET /next"));
    }
}
