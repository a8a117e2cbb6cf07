//! The proxy on real sockets, through `evenkeel run`.

mod backend_certificates;
mod backend_errors;
mod backends;
mod bodies;
mod cache_costs;
mod cache_rules;
mod cache_storage;
mod configuration;
mod costs;
mod dry_run;
mod early_answers;
mod fidelity;
mod files;
mod framing;
mod gateway_filters;
mod gateway_listeners;
mod gateway_owners;
mod gateway_routes;
mod gateway_tls;
mod guards;
mod handover;
mod headers;
mod hostnames;
mod http2;
mod identity;
mod layer_4;
mod lifecycle;
mod limits;
mod long_drain;
mod loops;
mod monitoring;
mod nginx;
mod protocols;
mod retries;
mod route_policies;
mod routing;
mod shared_connections;
mod shortage;
mod timeouts;
mod tls;
mod tracing;
mod workers;

use std::net::SocketAddr;
use std::path::Path;

use evenkeel_e2e::certificates::{Authority, trusting};
use evenkeel_e2e::client::{Protocol, Reply, tcp};
use evenkeel_e2e::load::{Caller, Reuse};
use evenkeel_e2e::manifests::{self, Edit, site};
use evenkeel_e2e::origin::{Origin, full};
use evenkeel_e2e::run::Run;
use evenkeel_e2e::{patiently, raw, until};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

const EVENKEEL: &str = env!("CARGO_BIN_EXE_evenkeel");
const TWO_WORKERS: &[&str] = &["--workers", "2"];
/// The tests' own address is that of a load balancer which sets all the usual forwarding headers.
const TRUSTING: &[&str] = &[
    "--trusted-cidr=127.0.0.0/8",
    "--trusted-header=forwarded",
    "--trusted-header=x-forwarded-host",
    "--trusted-header=x-forwarded-port",
    "--trusted-header=x-forwarded-proto",
];
/// A request that the origin does not answer while the test lasts.
const HANGING: &str = "GET /?delay=600000 HTTP/1.1\r\nHost: a.test\r\n\r\n";
const BOTH: [Protocol; 2] = [Protocol::Http1, Protocol::Http2];

async fn start(objects: &[Value]) -> Run {
    start_with(objects, &[]).await
}

async fn start_with(objects: &[Value], options: &[&str]) -> Run {
    Run::start(Path::new(EVENKEEL), manifests::list(objects).as_bytes(), options).await
}

/// A proxy that sends all of `a.test` to one origin.
async fn one_site() -> (Run, Origin) {
    let origin = Origin::start("a").await;
    (start(&site("a", origin.address)).await, origin)
}

/// `a.test` under a policy with this spec, and `b.test` under none.
fn two_tenants(origin: &Origin, spec: Value) -> Vec<Value> {
    let policy = manifests::policy("a", spec.with("namespaces", json!(["a"])));
    [site("a", origin.address), site("b", origin.address), vec![policy]].concat()
}

/// Gives `a.test` a certificate, and leaves it open to plain HTTP.
fn secured(mut objects: Vec<Value>, authority: &Authority) -> Vec<Value> {
    objects[0] = manifests::with_tls(objects[0].clone(), "tls").annotated("evenkeel.io/ssl-redirect", "false");
    objects.push(manifests::secret("a/tls", &authority.issue("a.test")));
    objects
}

fn secure_caller(run: &Run, authority: &Authority, host: &str, protocol: Protocol) -> Caller {
    Caller {
        protocol,
        tls: Some(trusting(&authority.pem(), protocol)),
        ..Caller::plain(run.https, host, Reuse::Always)
    }
}

/// `a.test`, whose backend speaks `app_protocol`.
fn site_speaking(app_protocol: &str, address: SocketAddr) -> Vec<Value> {
    [site("a", address), vec![manifests::service("a/web", app_protocol)]].concat()
}

/// A backend whose every byte the test writes itself.
struct Scripted(TcpListener);

impl Scripted {
    async fn start() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    /// The next connection, and the head of its first request.
    async fn request(&self) -> (TcpStream, String) {
        let (mut socket, _) = patiently(self.0.accept()).await.unwrap();
        let head = raw::through(&mut socket, "\r\n\r\n").await.unwrap();
        (socket, head)
    }

    async fn answer(&self, response: &str) -> TcpStream {
        let (mut socket, _) = self.request().await;
        socket.write_all(response.as_bytes()).await.unwrap();
        socket
    }
}

/// An address that refuses connections, and stays reserved for as long as the socket lives.
fn refusing() -> (tokio::net::TcpSocket, SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

async fn sent(address: SocketAddr, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut socket = tcp(address).await;
    socket.write_all(bytes.as_ref()).await.unwrap();
    socket
}

/// The proxy's own answer, with its reason and no address.
#[track_caller]
fn assert_refused(reply: &Reply, status: u16, why: &str) {
    assert_eq!(reply.status(), status, "{reply:?}");
    assert!(reply.header("proxy-status").starts_with("evenkeel; error="), "{reply:?}");
    assert!(reply.header("proxy-status").contains(why), "{reply:?}");
    assert!(!format!("{reply:?}").contains("127.0.0.1"), "{reply:?}");
}

fn statuses(responses: &str) -> Vec<&str> {
    responses.split("HTTP/1.").skip(1).filter(|rest| rest.get(1..2) == Some(" ")).map(|rest| &rest[2..5]).collect()
}

/// The Service `web` of a namespace, without the Ingress.
fn pods(namespace: &str, origin: &Origin) -> Vec<Value> {
    site(namespace, origin.address).split_off(1)
}

/// Below the ephemeral range, so no other test is given it. The listener keeps it until it is dropped.
fn spare_port() -> (std::net::TcpListener, SocketAddr) {
    let bind = |port| std::net::TcpListener::bind(("127.0.0.1", port)).ok();
    let listener = std::iter::repeat_with(|| fastrand::u16(10_000..30_000)).find_map(bind).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}
