//! What an old proxy does with the streams that it cannot hand over, and what TLS clients notice of a handover.

use evenkeel_e2e::certificates::resumes;
use evenkeel_e2e::long_streams::LongStreams;
use evenkeel_e2e::run::Signal;

use super::handover::Node;
use super::*;

const CLOSED_PORTS: &str = "keeping only the streams";

async fn node() -> Node {
    let mut node = Node::new().await;
    let calls = manifests::ingress("a/calls", "a.test", &[("/Echo", "calls")]);
    let service = manifests::service("a/calls", "kubernetes.io/h2c");
    node.objects.extend([calls, service, manifests::slice("a/calls", node.origin.address)]);
    node
}

/// Returns the streams that `old` now keeps, and its successor.
async fn replace(node: &Node, old: &Run, options: &str) -> (LongStreams, Run) {
    let streams = LongStreams::open(old.https, "a.test", &node.authority).await;
    let new = node.start(Some(old), options).await;
    old.terminate();
    old.until_logged(CLOSED_PORTS).await;
    (streams, new)
}

async fn assert_cuts(mut run: Run, streams: LongStreams) {
    streams.until_cut().await;
    assert!(run.exit_status().await.success() && run.log().contains("connections_cut=4"), "{}", run.log());
}

#[tokio::test]
async fn streams_outlive_two_upgrades_and_each_old_proxy_exits_when_its_own_have_ended() {
    let (node, options) = (node().await, "--drain-seconds 1");
    let first = node.start(None, options).await;
    let (of_first, second) = replace(&node, &first, options).await;
    let (of_second, third) = replace(&node, &second, options).await;
    for (streams, mut run) in [(of_second, second), (of_first, first)] {
        run.reload(&node.objects.iter().cloned().chain(site("b", node.origin.address)).collect::<Vec<_>>()).await;
        streams.finish().await;
        assert!(run.exit_status().await.success() && run.log().contains("connections_cut=0"), "{}", run.log());
    }
    assert_eq!(third.get("a.test", "/").await.status(), 200);
}

#[tokio::test]
async fn the_oldest_proxy_gives_way_when_too_many_are_draining() {
    let (node, options) = (node().await, "--drain-seconds 1 --max-draining 1");
    let first = node.start(None, options).await;
    let (of_first, second) = replace(&node, &first, options).await;
    let (of_second, _third) = replace(&node, &second, options).await;
    assert_cuts(first, of_first).await;
    of_second.finish().await;
}

#[tokio::test]
async fn a_drain_ends_at_its_limit_or_soon_after_the_successor_has_gone() {
    for (limit, signal) in [(2, None), (3600, Some(Signal::TERM)), (3600, Some(Signal::KILL))] {
        let node = node().await;
        let old = node.start(None, &format!("--drain-seconds 1 --upgrade-drain-seconds {limit}")).await;
        let (streams, new) = replace(&node, &old, "").await;
        signal.inspect(|signal| new.signal(*signal));
        assert_cuts(old, streams).await;
    }
}

#[tokio::test]
async fn an_old_proxy_that_hangs_keeps_no_new_one_from_starting() {
    let (node, options) = (node().await, "--drain-seconds 1");
    let first = node.start(None, options).await;
    let (_streams, mut second) = replace(&node, &first, options).await;
    first.signal(Signal::STOP);
    let third = node.start(Some(&second), options).await;
    second.terminate();
    second.exit_status().await;
    assert_eq!(third.get("a.test", "/").await.status(), 200);
    assert!(third.log().contains("does not answer"));
}

#[tokio::test]
async fn an_interrupt_ends_a_drain() {
    let node = node().await;
    let mut old = node.start(None, "--drain-seconds 1").await;
    let (streams, _new) = replace(&node, &old, "").await;
    old.signal(Signal::INT);
    streams.until_cut().await;
    assert!(old.exit_status().await.success());
}

#[tokio::test]
async fn a_port_that_the_successor_lacks_closes_while_the_streams_go_on() {
    let node = node().await;
    let (reserved, port) = spare_port();
    drop(reserved);
    let old = node.start(None, &format!("--drain-seconds 1 --http {port}")).await;
    let (streams, _new) = replace(&node, &old, "--http 127.0.0.2:0").await;
    until("the port is closed", async || TcpStream::connect(port).await.is_err()).await;
    streams.finish().await;
}

#[tokio::test]
async fn a_tls_session_resumes_on_the_successor_and_not_on_a_stranger() {
    let node = Node::new().await;
    let config = trusting(&node.authority.pem(), Protocol::Http1);
    let mut old = node.start(None, "").await;
    assert!(!resumes(&config, old.https, "a.test").await);
    let new = node.start(Some(&old), "").await;
    old.terminate();
    old.exit_status().await;
    assert!(resumes(&config, new.https, "a.test").await);
    assert!(!resumes(&config, start(&node.objects).await.https, "a.test").await);
}
