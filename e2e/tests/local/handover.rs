//! One proxy takes over from another.

use std::time::Instant;

use evenkeel_e2e::client::{self, WebSocket};
use evenkeel_e2e::load::Load;
use evenkeel_e2e::run::Signal;
use evenkeel_e2e::{command, pattern};
use futures_util::future::join_all;
use http_body_util::BodyExt;
use tempfile::TempDir;

use super::*;

pub(super) struct Node {
    directory: TempDir,
    pub(super) objects: Vec<Value>,
    pub(super) authority: Authority,
    pub(super) origin: Origin,
}

impl Node {
    pub(super) async fn new() -> Self {
        let (origin, authority) = (Origin::start("a").await, Authority::default());
        Self {
            directory: tempfile::tempdir().unwrap(),
            objects: secured(site("a", origin.address), &authority),
            authority,
            origin,
        }
    }

    /// With `before`, on the same ports as that, unless `options` name others.
    pub(super) async fn start(&self, before: Option<&Run>, options: &str) -> Run {
        let mut line = format!("--handover-dir {} {options}", self.directory.path().display());
        if !line.contains("--drain-seconds") {
            line += " --drain-seconds 80";
        }
        for (flag, address) in before.iter().flat_map(|run| [("--http ", run.http), ("--https ", run.https)]) {
            if !line.contains(flag) {
                line += &format!(" {flag}{address}");
            }
        }
        start_with(&self.objects, &line.split_whitespace().collect::<Vec<_>>()).await
    }

    async fn load(&self, run: &Run) -> Load {
        let mut load = Load::default();
        load.add_every_kind([run.http, run.https], "a.test", &self.authority).await;
        load.add_counting_tunnel(run.http, "a.test").await;
        load
    }
}

async fn stop(mut run: Run) {
    run.terminate();
    assert!(run.exit_status().await.success());
    assert!(run.log().contains("connections_cut=0"), "{}", run.log());
}

async fn requests(run: &Run) -> f64 {
    run.metric("evenkeel_worker_requests_total", &[]).await
}

async fn until_it_serves_more(run: &Run) {
    let before = requests(run).await;
    until("it serves more", async || requests(run).await > before + 10.0).await;
}

#[tokio::test]
async fn ten_handovers_between_different_numbers_of_workers_drop_nothing() {
    let node = Node::new().await;
    let mut run = node.start(None, "").await;
    let load = node.load(&run).await;
    let mut idle = join_all((0..300).map(|_| run.connect("a.test", Protocol::Http1))).await;
    join_all(idle[..150].iter_mut().map(|client| client.get("/"))).await;
    for generation in 0..10 {
        let next = node.start(Some(&run), &format!("--workers {}", 1 + generation / 2 % 2)).await;
        stop(std::mem::replace(&mut run, next)).await;
        until_it_serves_more(&run).await;
    }
    load.finish().await;
    assert!(run.metric("evenkeel_tenant_connections", &["namespace/a"]).await >= 150.0);
    for client in &mut idle {
        assert_eq!(
            client.get("/").await.seen()["headers"]["x-real-ip"],
            run.get("a.test", "/").await.seen()["headers"]["x-real-ip"]
        );
    }
    assert_eq!(std::fs::read_dir(node.directory.path()).unwrap().count(), 1, "each takes its socket with it");
}

#[tokio::test]
async fn what_is_backed_up_or_pipelined_arrives_once_and_in_order() {
    let (mut node, backend) = (Node::new().await, Scripted::start().await);
    node.objects.extend(site("b", backend.address()));
    let old = node.start(None, "").await;
    let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut tunnel = sent(old.http, format!("GET / HTTP/1.1\r\nHost: b.test\r\n{upgrade}")).await;
    let mut far_end = backend.answer(&format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}")).await;
    raw::through(&mut tunnel, "\r\n\r\n").await.unwrap();
    // Nobody reads, so both directions fill until the proxy is left holding bytes.
    let stuff = async |socket: &mut TcpStream| {
        let mut stuffed = String::new();
        loop {
            let text = format!("{:>9999}.", stuffed.len());
            match tokio::time::timeout(std::time::Duration::from_millis(300), socket.write(text.as_bytes())).await {
                Ok(written) => stuffed += &text[..written.unwrap()],
                Err(_) => break socket.shutdown().await.map(|()| stuffed).unwrap(),
            }
        }
    };
    let (inward, outward) = tokio::join!(stuff(&mut tunnel), stuff(&mut far_end));

    let second = "GET /second HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n";
    let mut pipelined = sent(old.http, format!("GET / HTTP/1.1\r\nHost: b.test\r\n\r\n{second}")).await;
    let (mut first, _) = backend.request().await;
    let new = node.start(Some(&old), "").await;
    old.terminate();
    until("the tunnel has moved", async || new.metric("evenkeel_tenant_connections", &[]).await == 1.0).await;
    first.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
    assert_eq!(statuses(&raw::until_closed(&mut pipelined).await), ["204", "200"]);
    stop(old).await;
    assert!(raw::until_closed(&mut far_end).await == inward && raw::until_closed(&mut tunnel).await == outward);
}

#[tokio::test]
async fn a_tls_download_finishes_on_the_old_proxy_which_still_follows_its_configuration() {
    let node = Node::new().await;
    let mut old = node.start(None, "").await;
    let caller = secure_caller(&old, &node.authority, "a.test", Protocol::Http1);
    let (mut client, mut waiting) = (caller.connect().await.unwrap(), caller.connect().await.unwrap());
    let download = client.download("/?bytes=30000000").await;
    let _new = node.start(Some(&old), "").await;
    old.terminate();
    old.until_logged("stopping").await;

    let moved = Origin::start("moved").await;
    old.reload(&secured(site("a", moved.address), &node.authority)).await;
    let reply = waiting.get("/").await;
    assert_eq!((&reply.seen()["origin"], reply.header("connection")), (&json!("moved"), "close"));
    let expected = futures_util::StreamExt::collect::<Vec<_>>(pattern::chunks(30_000_000)).await.concat();
    assert!(patiently(download.collect()).await.unwrap().to_bytes() == expected);
    drop(client);
    assert!(old.exit_status().await.success());
}

#[tokio::test]
async fn a_new_proxy_that_is_killed_hangs_or_cannot_start_costs_the_old_one_nothing() {
    let node = Node::new().await;
    let old = node.start(None, "").await;
    let load = node.load(&old).await;
    for signal in [Signal::KILL, Signal::STOP, Signal::TERM] {
        let new = node.start(Some(&old), "--standby-seconds 600").await;
        until_it_serves_more(&old).await;
        new.signal(signal);
        until_it_serves_more(&old).await;
    }
    // Killed at any moment of the handover.
    let line = format!(
        "{EVENKEEL} run -f {} --http {} --standby-seconds 600 --handover-dir {}",
        old.manifest().display(),
        old.http,
        node.directory.path().display()
    );
    for millis in (1..40).map(|step| step * 3) {
        let line = format!("--signal KILL {millis}e-3 {line}");
        command("timeout", &line.split(' ').collect::<Vec<_>>(), "").await.unwrap_err();
    }
    // It gets the listeners, and then cannot bind a port of its own.
    let line = format!("{line} --https {}", node.origin.address);
    let error = command(EVENKEEL, &line.split(' ').skip(1).collect::<Vec<_>>(), "").await.unwrap_err();
    assert!(error.contains("cannot listen on"), "{error}");
    until_it_serves_more(&old).await;
    load.finish().await;
}

#[tokio::test]
async fn the_old_proxy_accepts_again_when_a_successor_that_was_serving_dies_or_hangs() {
    let node = Node::new().await;
    let old = node.start(None, "").await;
    for (round, signal) in [Signal::KILL, Signal::STOP].into_iter().enumerate() {
        let new = node.start(Some(&old), "").await;
        until("the old one has stood back", async || old.log().matches("accepting=false").count() > round).await;
        old.get("a.test", "/").await;
        assert_eq!(requests(&new).await, 1.0);
        new.signal(signal);
        until("the old one is back", async || old.log().matches("accepting=true").count() > round + 1).await;
        assert_eq!(old.get("a.test", "/").await.status(), 200);
    }
}

#[tokio::test]
async fn a_rollback_hands_connections_back_to_the_old_proxy() {
    let node = Node::new().await;
    let old = node.start(None, "").await;
    let new = node.start(Some(&old), "").await;
    old.until_logged("accepting=false").await;
    let load = node.load(&new).await;
    stop(new).await;
    until_it_serves_more(&old).await;
    load.finish().await;
}

#[tokio::test]
async fn ports_may_change_and_connections_on_the_old_one_still_move() {
    let node = Node::new().await;
    let old = node.start(None, "").await;
    let (old_port, mut tunnel) = (old.http, WebSocket::over(tcp(old.http).await, "a.test").await);
    let new = node.start(Some(&old), "--http 127.0.0.2:0 --standby-seconds 600").await;
    for address in [old_port, new.http] {
        assert_eq!(client::get(address, "a.test", "/").await.status(), 200);
    }
    stop(old).await;
    assert_eq!(tunnel.echo("moved").await.unwrap(), "moved");
    assert!(secure_caller(&new, &node.authority, "a.test", Protocol::Http2).connect().await.is_ok());
}

#[tokio::test]
async fn health_checks_fail_before_the_ports_close_but_only_with_no_successor() {
    let node = Node::new().await;
    let old = node.start(None, "--health 127.0.0.1:0 --shutdown-delay-seconds 600").await;
    let health = old.address_of("health");
    let mut new = node.start(Some(&old), &format!("--health {health} --shutdown-delay-seconds 5")).await;
    let check = async || client::get(health, "balancer", "/healthz").await.status();
    old.terminate();
    while !old.log().contains("stopped") {
        assert_eq!(check().await, 200);
    }
    let _silent_callers = join_all((0..100).map(|_| tcp(health))).await;
    assert_eq!(check().await, 200);

    let told = Instant::now();
    new.terminate();
    until("checks fail", async || check().await == 503).await;
    assert_eq!(new.get("a.test", "/").await.status(), 200);
    assert!(new.exit_status().await.success() && told.elapsed().as_secs() >= 5);
}

#[tokio::test]
async fn a_newcomer_of_another_protocol_is_told_so_and_gets_no_listener() {
    let node = Node::new().await;
    let old = node.start(None, "").await;
    let path = std::fs::read_dir(node.directory.path()).unwrap().next().unwrap().unwrap().path();
    let mut socket = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::SEQPACKET, None).unwrap();
    socket.connect(&socket2::SockAddr::unix(path).unwrap()).unwrap();
    socket.send(b"{\"Hello\":{\"protocol\":2}}\n").unwrap();
    let mut answer = [0; 1000];
    let length = std::io::Read::read(&mut socket, &mut answer).unwrap();
    let refusal = json!({"Refused": {"reason": "it speaks handover protocol 1, not 2"}});
    assert_eq!(serde_json::from_slice::<Value>(&answer[..length]).unwrap(), refusal);
    assert_eq!(old.get("a.test", "/").await.status(), 200);
}
