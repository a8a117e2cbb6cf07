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

#[tokio::test]
async fn bodies_cross_between_the_versions_with_one_socket_operation_a_turn() {
    for (protocol, app_protocol) in [(Protocol::Http1, "kubernetes.io/h2c"), (Protocol::Http2, "http")] {
        let origin = Origin::start("a").await;
        let miserly = manifests::policy("default", json!({"budget": {"pollsPerTurn": 1}}));
        let run = start(&[site_speaking(app_protocol, origin.address), vec![miserly]].concat()).await;
        transfer(&run, protocol, 8 * MIB).await;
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
