//! `evenkeel-proxy` against an operator whose every message the test writes, from messages recorded in `fixtures/`.
#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "nothing here runs on a worker")]

use std::net::SocketAddr;
use std::process::{Child, Command};

use evenkeel_config::stream::{Channel, FromOperator, FromProxy, OPERATOR_SERVER_NAME};
use evenkeel_e2e::certificates::Authority;
use evenkeel_e2e::client::get;
use evenkeel_e2e::origin::Origin;
use evenkeel_e2e::{eventually, patiently};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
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

    async fn accept(&self) -> Stream {
        let (socket, _) = patiently(self.operator.accept()).await.unwrap();
        let tls = self.authority.issue(OPERATOR_SERVER_NAME).acceptor().accept(socket).await.unwrap();
        let mut stream = Channel::to_proxy(tls);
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
