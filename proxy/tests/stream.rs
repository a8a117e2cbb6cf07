//! `evenkeel-proxy` against an operator whose every message the test writes, from messages recorded in `fixtures/`.
#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "nothing here runs on a worker")]

use std::net::SocketAddr;
use std::process::{Child, Command};
use std::sync::Arc;

use evenkeel_config::features::FEATURES;
use evenkeel_config::stream::{ALPN, Channel, FromOperator, FromProxy, OPERATOR_SERVER_NAME};
use evenkeel_e2e::certificates::Authority;
use evenkeel_e2e::client::{Client, Protocol, get, tcp};
use evenkeel_e2e::manifests::Edit;
use evenkeel_e2e::origin::Origin;
use evenkeel_e2e::{eventually, patiently, until};
use serde_json::{Value, json};
use socket2::{SockFilter, SockRef};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const FROM_OPERATOR: &str = include_str!("../fixtures/stream-1-from-operator.jsonl");
const FROM_PROXY: &str = include_str!("../fixtures/stream-1-from-proxy.jsonl");

type Stream = Channel<TlsStream<TcpStream>>;

struct Pod {
    directory: TempDir,
    operator: TcpListener,
    authority: Authority,
    process: Option<Child>,
}

impl Pod {
    async fn new() -> Self {
        let (directory, authority) = (tempfile::tempdir().unwrap(), Authority::default());
        std::fs::write(directory.path().join("certificate"), authority.pem()).unwrap();
        std::fs::write(directory.path().join("token"), "token").unwrap();
        Self { directory, authority, operator: TcpListener::bind("127.0.0.1:0").await.unwrap(), process: None }
    }

    fn restart(&mut self) {
        self.kill();
        let line = format!(
            "serve --operator {} --operator-certificate certificate --token token --http 127.0.0.1:0 --probe-socket probes --state-file state",
            self.operator.local_addr().unwrap(),
        );
        let log = std::fs::File::create(self.directory.path().join("log")).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_evenkeel-proxy"));
        self.process = Some(
            command
                .args(line.split(' '))
                .current_dir(&self.directory)
                .env_remove("EVENKEEL_LOG")
                .stderr(log)
                .spawn()
                .unwrap(),
        );
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    async fn logged_after(&self, text: &str) -> String {
        let rest = || {
            Some(
                std::fs::read_to_string(self.directory.path().join("log"))
                    .ok()?
                    .split_once(text)?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        };
        eventually(text, async || rest()).await
    }

    async fn http(&self) -> SocketAddr {
        self.logged_after("serving HTTP address=").await.parse().unwrap()
    }

    /// Of the attempts that a proxy makes at once, it closes all but one with nothing sent.
    async fn accept_socket(&self) -> TcpStream {
        eventually("the proxy begins a handshake", async || {
            let (socket, _) = patiently(self.operator.accept()).await.unwrap();
            patiently(socket.peek(&mut [0])).await.is_ok_and(|length| length > 0).then_some(socket)
        })
        .await
    }

    async fn accept_offering(&self, protocols: Vec<Vec<u8>>) -> Stream {
        self.handshake(self.accept_socket().await, protocols).await
    }

    async fn handshake(&self, socket: TcpStream, protocols: Vec<Vec<u8>>) -> Stream {
        let mut config = (**self.authority.issue(OPERATOR_SERVER_NAME).acceptor().config()).clone();
        config.alpn_protocols = protocols;
        Channel::to_proxy(TlsAcceptor::from(Arc::new(config)).accept(socket).await.unwrap())
    }

    /// As the first release's operator does.
    async fn accept(&self) -> Stream {
        let mut stream = self.accept_offering(Vec::new()).await;
        assert_eq!(stream.receive::<Value>().await.unwrap(), json!({"Hello": {"protocol": 1, "token": "token"}}));
        stream
    }

    /// Plays the recording up to its first commit, with `origin` in place of its endpoint.
    async fn configure(&self, origin: &Origin) -> Stream {
        let mut stream = self.accept().await;
        for line in FROM_OPERATOR.replace("10.0.0.1:8080", &origin.address.to_string()).lines() {
            stream.send(&serde_json::from_str::<Value>(line).unwrap()).await.unwrap();
            if line.contains("Commit") {
                break;
            }
        }
        assert_eq!(stream.receive::<Value>().await.unwrap(), json!({"Applied": {"revision": 1}}));
        stream
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Has the kernel drop every packet for a socket, as happens to those for a pod that is gone.
fn drop_packets(socket: SockRef<'_>) {
    const RETURN: u16 = 0x06;
    socket.attach_filter(&[SockFilter::new(RETURN, 0, 0, 0)]).unwrap();
}

/// A later build must read these, and write them no differently while its new features are unused.
#[test]
fn recorded_messages_are_read_and_written_as_they_were() {
    for line in FROM_OPERATOR.lines().chain(include_str!("../fixtures/stream-1-gateways.jsonl").lines()) {
        assert_eq!(serde_json::to_string(&serde_json::from_str::<FromOperator>(line).unwrap()).unwrap(), line);
    }
    for line in FROM_PROXY.lines() {
        assert_eq!(serde_json::to_string(&serde_json::from_str::<FromProxy>(line).unwrap()).unwrap(), line);
    }
}

#[tokio::test]
async fn a_restarted_proxy_resumes_with_no_operator() {
    let (mut pod, origin) = (Pod::new().await, Origin::start("shop").await);
    pod.restart();
    let mut stream = pod.configure(&origin).await;
    let removal = json!({"Change": {"Host": [{"listener": "main", "pattern": "Any"}, null]}});
    assert_eq!(get(pod.http().await, "elsewhere.test", "/").await.status(), 200);
    for message in [removal, json!({"Commit": {"revision": 2}})] {
        stream.send(&message).await.unwrap();
    }
    stream.receive::<Value>().await.unwrap();

    pod.restart();
    assert_eq!(get(pod.http().await, "shop.test", "/").await.seen()["origin"], "shop");
    assert_eq!(get(pod.http().await, "elsewhere.test", "/").await.status(), 404);
}

#[tokio::test]
async fn a_difference_moves_a_backend_and_outlasts_a_restart() {
    let (mut pod, origin, moved) = (Pod::new().await, Origin::start("shop").await, Origin::start("moved").await);
    pod.restart();
    let mut stream = pod.configure(&origin).await;
    let difference = json!(["policy/shop/shop/web:80", {"added": [moved.address], "removed": [origin.address]}]);
    for message in [json!({"Change": {"Endpoints": difference}}), json!({"Commit": {"revision": 2}})] {
        stream.send(&message).await.unwrap();
    }
    stream.receive::<Value>().await.unwrap();
    for _ in 0..2 {
        for _ in 0..20 {
            assert_eq!(get(pod.http().await, "shop.test", "/").await.seen()["origin"], "moved");
        }
        pod.restart();
    }
}

#[tokio::test]
async fn a_proxy_that_meets_a_newer_operator_says_so_and_keeps_what_it_has() {
    let (mut pod, origin) = (Pod::new().await, Origin::start("shop").await);
    pod.restart();
    let mut stream = pod.configure(&origin).await;
    stream.send(&json!({"Change": {"Backend": ["policy/shop/shop/web:80", null]}})).await.unwrap();
    stream.send(&json!({"Change": {"Tenant": ["policy/shop", {"teleport": true}]}})).await.unwrap();
    let answer: Value = stream.receive().await.unwrap();
    assert!(answer["Rejected"]["reason"].as_str().unwrap().contains("unknown field `teleport`"), "{answer}");
    assert!(pod.logged_after("cannot honour").await.contains("teleport"));

    let mut stream = pod.accept().await;
    stream.send(&json!({"Welcome": {"protocol": 2, "epoch": 9}})).await.unwrap();
    assert!(pod.logged_after("it speaks protocol").await.contains("2, not 1"));
    assert_eq!(get(pod.http().await, "shop.test", "/").await.seen()["origin"], "shop");
}

#[tokio::test]
async fn features_are_announced_to_an_operator_that_can_take_them() {
    let mut pod = Pod::new().await;
    pod.restart();
    let hello: Value = pod.accept_offering(vec![ALPN.to_vec()]).await.receive().await.unwrap();
    let names: Vec<_> = FEATURES.iter().map(|feature| feature.name).collect();
    assert_eq!(hello, json!({"Hello": {"protocol": 1, "token": "token", "features": names}}));
    assert!(names.contains(&"listener-owner-routes"));
}

#[tokio::test]
async fn an_unknown_field_closes_only_the_routes_that_have_it_and_changes_keep_flowing() {
    let (mut pod, origin, moved) = (Pod::new().await, Origin::start("shop").await, Origin::start("moved").await);
    pod.restart();
    let mut stream = pod.configure(&origin).await;
    let recorded = |text| serde_json::from_str::<Value>(FROM_OPERATOR.lines().find(|it| it.contains(text)).unwrap());
    let (host, backend) = (recorded("/private").unwrap(), recorded("10.0.0.1").unwrap());
    let (site, route) = ("Change/Host/1/sites/0", "Change/Host/1/sites/0/routes/1");
    let host = host.with(&format!("{route}/target/action"), json!({"Forward": "policy/shop/shop/web:80"}));
    let backend = backend.with("Change/Backend/1/endpoints", json!([moved.address]));
    let with_unknown = |message: &Value, place: &str| message.clone().with(&format!("{place}/teleport"), json!(true));

    for (revision, (host, backend, expected)) in (2..).zip([
        (with_unknown(&host, &format!("{route}/target")), backend.clone(), [200, 503, 200]),
        (with_unknown(&host, route), backend.clone(), [503, 503, 200]),
        (with_unknown(&host, site), backend.clone(), [503, 503, 200]),
        (host.clone(), with_unknown(&backend, "Change/Backend/1"), [503, 503, 503]),
        (host.clone(), backend.clone(), [200, 200, 200]),
    ]) {
        for message in [host, backend, json!({"Commit": {"revision": revision}})] {
            stream.send(&message).await.unwrap();
        }
        assert_eq!(stream.receive::<Value>().await.unwrap(), json!({"Applied": {"revision": revision}}));
        let requests = [("shop.test", "/"), ("shop.test", "/private"), ("elsewhere.test", "/")];
        for ((host, path), status) in requests.into_iter().zip(expected) {
            let reply = get(pod.http().await, host, path).await;
            assert_eq!(reply.status(), status, "{host}{path} at revision {revision}");
            assert!(status != 200 || reply.seen()["origin"] == "moved");
        }
    }
}

/// With a pause that grew to three seconds, these attempts would outlast the test's patience several times over.
#[tokio::test]
async fn a_standby_that_hangs_up_does_not_make_a_proxy_back_off() {
    let (mut pod, origin) = (Pod::new().await, Origin::start("shop").await);
    pod.restart();
    patiently(async {
        for _ in 0..100 {
            drop(pod.operator.accept().await.unwrap());
        }
    })
    .await;
    pod.configure(&origin).await;
    assert_eq!(get(pod.http().await, "shop.test", "/").await.status(), 200);
}

#[tokio::test]
async fn an_attempt_that_reaches_a_pod_that_is_gone_does_not_hold_up_the_next() {
    let mut pod = Pod::new().await;
    drop_packets(SockRef::from(&pod.operator));
    pod.restart();
    // The end of the remote address, and the state SYN_SENT.
    let unanswered = format!(":{:04X} 02 ", pod.operator.local_addr().unwrap().port());
    until("three attempts are under way at once", async || {
        std::fs::read_to_string("/proc/net/tcp").unwrap().matches(&unanswered).count() >= 3
    })
    .await;
    SockRef::from(&pod.operator).detach_filter().unwrap();
    pod.accept().await;
}

#[tokio::test]
async fn a_leader_that_goes_without_a_word_is_given_up_on_before_its_heartbeat_is() {
    let (mut pod, origin) = (Pod::new().await, Origin::start("shop").await);
    pod.restart();
    let socket = pod.accept_socket().await;
    let same_socket = SockRef::from(&socket).try_clone().unwrap();
    let mut stream = pod.handshake(socket, Vec::new()).await;
    stream.receive::<Value>().await.unwrap();
    for message in [json!({"Welcome": {"protocol": 1, "epoch": 1}}), json!({"Commit": {"revision": 1}})] {
        stream.send(&message).await.unwrap();
    }
    stream.receive::<Value>().await.unwrap();

    drop_packets(SockRef::from(&same_socket));
    // Only the kernel's probes give this error. The wait for a heartbeat ends in one that has no number.
    let cause = pod.logged_after("no stream from the operator: ").await;
    assert!(cause.contains("os error 110"), "{cause}");
    pod.configure(&origin).await;
}

#[tokio::test]
async fn in_a_dry_run_the_connections_that_a_share_would_close_are_reported_and_stay_open() {
    let (_pod, _origin, mut stream, mut clients) = five_connections_and_a_share_of_three(true).await;
    loop {
        let usage = patiently(stream.receive::<Value>()).await.unwrap()["Usage"]["tenants"][0][1].take();
        if usage["exceeded"] == json!(["limits.connections"]) {
            break assert_eq!(usage["is_dry_run"], true);
        }
    }
    for client in &mut clients {
        assert_eq!(client.get("/").await.status(), 200);
    }
}

async fn five_connections_and_a_share_of_three(is_dry_run: bool) -> (Pod, Origin, Stream, Vec<Client>) {
    let (mut pod, origin) = (Pod::new().await, Origin::start("shop").await);
    pod.restart();
    let mut stream = pod.accept_offering(vec![ALPN.to_vec()]).await;
    stream.receive::<Value>().await.unwrap();
    for line in FROM_OPERATOR.replace("10.0.0.1:8080", &origin.address.to_string()).lines() {
        let mut message: Value = serde_json::from_str(line).unwrap();
        if let Some(tenant) = message.pointer_mut("/Change/Tenant/1") {
            tenant["limits"] = json!(evenkeel_config::Limits::default());
            tenant["cluster_limits"] = json!({"connections": 100, "requests_per_second": 1000, "bytes_per_second": 0});
            tenant["is_dry_run"] = json!(is_dry_run);
        }
        stream.send(&message).await.unwrap();
        if line.contains("Commit") {
            break;
        }
    }
    stream.receive::<Value>().await.unwrap();
    let (http, mut clients) = (pod.http().await, Vec::new());
    for _ in 0..5 {
        let mut client = Client::over(tcp(http).await, "shop.test", Protocol::Http1).await;
        assert_eq!(client.get("/").await.status(), 200);
        clients.push(client);
    }
    let share = json!({"requests_per_second": 0.001, "connections": {"admit": 3, "keep": 3}});
    stream.send(&json!({"Shares": {"policy/shop": share}})).await.unwrap();
    (pod, origin, stream, clients)
}

#[tokio::test]
async fn a_proxy_reports_demand_keeps_to_its_share_and_closes_only_its_newest_connections() {
    let (pod, _origin, mut stream, mut clients) = five_connections_and_a_share_of_three(false).await;
    let (http, mut requests, mut open) = (pod.http().await, 0, 0);
    while (requests, open) != (5, 3) {
        let usage = patiently(stream.receive::<Value>()).await.unwrap()["Usage"]["tenants"][0].take();
        assert_eq!(usage[0], "policy/shop");
        requests += usage[1]["demand"]["requests"].as_u64().unwrap();
        open = usage[1]["demand"]["open_connections"].as_u64().unwrap();
    }

    drop(stream);
    pod.logged_after("no stream from the operator").await;
    until("the newest are closed", async || clients[3..].iter().all(Client::is_closed)).await;
    let mut statuses = Vec::new();
    for client in &mut clients[..3] {
        statuses.push(client.get("/").await.status());
    }
    assert_eq!(statuses, [200, 200, 429]);
    assert!(get(http, "shop.test", "/").await.text().contains("too many connections"));
}
