//! No request is lost to what a backend does in the ordinary way, and none is repeated that may have had an effect.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use evenkeel_e2e::grpc::{self, Text};
use evenkeel_e2e::manifests::{profile, service};
use evenkeel_e2e::origin::streamed;
use evenkeel_e2e::pattern;
use futures_util::future::join_all;
use http::uri::PathAndQuery;
use tokio::io::AsyncReadExt;

use super::backends::with_endpoints;
use super::*;

const ERRORS: &str = "evenkeel_tenant_backend_errors_total";
const RETRIES: &str = "evenkeel_tenant_retries_total";

pub(super) fn speaking_http2(addresses: &[SocketAddr]) -> Vec<Value> {
    [with_endpoints(addresses), vec![service("a/web", "kubernetes.io/h2c")]].concat()
}

pub(super) fn impatient(objects: Vec<Value>) -> Vec<Value> {
    [objects, vec![profile("default", json!({"responseHeader": "500ms"}))]].concat()
}

/// An HTTP/2 connection to a `Scripted` backend, frame by frame.
pub(super) struct Frames(pub(super) TcpStream);

const DATA: u8 = 0;
pub(super) const HEADERS: u8 = 1;
pub(super) const PING: u8 = 6;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 1;

impl Frames {
    pub(super) async fn accept(backend: &Scripted) -> Self {
        let (mut socket, _) = backend.request().await;
        raw::through(&mut socket, "SM\r\n\r\n").await.unwrap();
        socket.set_nodelay(true).unwrap();
        let mut frames = Self(socket);
        frames.send_settings().await;
        frames
    }

    pub(super) async fn send_settings(&mut self) {
        self.write(SETTINGS, 0, 0, b"").await;
    }

    pub(super) async fn write(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        self.0.write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()).await.unwrap();
    }

    /// The flags, the stream and the payload of the next frame of this kind. `None` once it is closed.
    pub(super) async fn next(&mut self, kind: u8) -> Option<(u8, u32, Vec<u8>)> {
        loop {
            let mut head = [0; 9];
            patiently(self.0.read_exact(&mut head)).await.ok()?;
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            self.0.read_exact(&mut payload).await.ok()?;
            if head[3] == kind {
                return Some((head[4], u32::from_be_bytes(head[5..].try_into().unwrap()), payload));
            }
        }
    }

    pub(super) async fn answer(&mut self, stream: u32) {
        const END_HEADERS: u8 = 4;
        const STATUS_200: u8 = 0x88;
        self.write(HEADERS, END_HEADERS | END_STREAM, stream, &[STATUS_200]).await;
    }

    async fn go_away(&mut self, last_stream: u32) {
        self.write(GOAWAY, 0, 0, &[last_stream.to_be_bytes(), [0; 4]].concat()).await;
    }
}

/// Does `then` with each connection once it has a request's head, and counts them.
async fn faulty(then: fn(TcpStream) -> Option<TcpStream>) -> (SocketAddr, Arc<AtomicUsize>) {
    let (backend, requests) = (Scripted::start().await, Arc::<AtomicUsize>::default());
    let outcome = (backend.address(), requests.clone());
    tokio::spawn(async move {
        let mut held = Vec::new();
        loop {
            let (socket, _) = backend.request().await;
            requests.fetch_add(1, SeqCst);
            held.extend(then(socket));
        }
    });
    outcome
}

#[tokio::test]
async fn rolling_a_grpc_backend_under_load_loses_no_call() {
    let mut origins = vec![Origin::start("0").await, Origin::start("1").await];
    let addresses = |origins: &[Origin]| origins.iter().map(|origin| origin.address).collect::<Vec<_>>();
    let run = start_with(&speaking_http2(&addresses(&origins)), TWO_WORKERS).await;
    let is_done = AtomicBool::new(false);
    let call = async |caller: usize| {
        let mut grpc = grpc::over(run.connect("a.test", Protocol::Http2).await);
        let text = "x".repeat(1 + caller * caller * 20);
        while !is_done.load(SeqCst) {
            let call = grpc.unary(tonic::Request::new(text.clone()), PathAndQuery::from_static("/Echo/Unary"), Text);
            assert_eq!(patiently(call).await.unwrap().into_inner(), text);
        }
    };
    let roll = async {
        for _ in 0..6 {
            until("both are busy", async || origins.iter().all(|origin| origin.requests() > 30)).await;
            // As in a cluster, the pod stops before the proxy hears that it has gone.
            origins.remove(0).stop().await;
            origins.push(Origin::start("new").await);
            run.reload(&speaking_http2(&addresses(&origins))).await;
        }
        is_done.store(true, SeqCst);
    };
    tokio::join!(join_all((0..32).map(call)), roll);
    assert!(run.metric(RETRIES, &["sent"]).await > 0.0);
}

/// As nginx does: one GOAWAY, with no warning and whatever is on its way, and then it closes.
#[tokio::test]
async fn posts_that_a_goaway_leaves_out_are_sent_again_and_no_others() {
    let backend = Scripted::start().await;
    let run = start(&speaking_http2(&[backend.address()])).await;
    let processed = Arc::new(AtomicUsize::new(0));
    let count = processed.clone();
    tokio::spawn(async move {
        loop {
            let (mut frames, count) = (Frames::accept(&backend).await, count.clone());
            tokio::spawn(async move {
                let last = 99;
                let mut left = last / 2 + 1;
                while left > 0
                    && let Some((flags, stream, body)) = frames.next(DATA).await
                {
                    if stream <= last && flags & END_STREAM != 0 {
                        assert_eq!(body, b"order");
                        count.fetch_add(1, SeqCst);
                        frames.answer(stream).await;
                        left -= 1;
                    }
                }
                if left == 0 {
                    frames.go_away(last).await;
                }
            });
        }
    });
    let post = async |caller: usize| {
        let mut client = run.connect("a.test", BOTH[caller % 2]).await;
        for _ in 0..50 {
            let reply = client.send(client.request("/").method("POST"), full("order")).await.unwrap();
            assert_eq!(reply.status(), 200, "{reply:?}");
        }
    };
    join_all((0..20).map(post)).await;
    assert_eq!(processed.load(SeqCst), 1000);
    assert!(run.metric(ERRORS, &["goaway"]).await > 0.0);
    assert_eq!(run.metric("evenkeel_tenant_bytes_total", &["\"in\""]).await, 5000.0, "no byte counts twice");
}

#[tokio::test]
async fn a_post_that_may_have_been_processed_is_not_sent_again() {
    const INTERNAL_ERROR: [u8; 4] = [0, 0, 0, 2];
    let backend = Scripted::start().await;
    let run = start(&speaking_http2(&[backend.address()])).await;
    let mut client = run.connect("a.test", Protocol::Http1).await;
    let script = async {
        let mut frames = Frames::accept(&backend).await;
        let (_, stream, _) = frames.next(DATA).await.unwrap();
        frames.write(RST_STREAM, 0, stream, &INTERNAL_ERROR).await;
        let (_, stream, _) = frames.next(DATA).await.unwrap();
        frames.go_away(stream).await;
    };
    let posts = async {
        for _ in 0..2 {
            let reply = client.send(client.request("/").method("POST"), full("order")).await.unwrap();
            assert_refused(&reply, 502, "ended the exchange early");
        }
    };
    tokio::join!(script, posts);
    assert_eq!(run.metric(RETRIES, &[]).await, 0.0);
}

/// Refuses its first stream once it has had this much of the body, or all of it. It echoes the others' in headers.
async fn refusing_once(after: usize) -> SocketAddr {
    let backend = Scripted::start().await;
    let address = backend.address();
    tokio::spawn(async move {
        let mut connection = h2::server::handshake(backend.0.accept().await.unwrap().0).await.unwrap();
        let mut refuses_after = Some(after);
        while let Some(Ok((request, mut respond))) = connection.accept().await {
            let refuses_after = refuses_after.take();
            tokio::spawn(async move {
                let (mut body, mut checker) = (request.into_body(), pattern::Checker::default());
                while refuses_after.is_none_or(|after| checker.length < after)
                    && let Some(data) = body.data().await.map(Result::unwrap)
                {
                    body.flow_control().release_capacity(data.len()).unwrap();
                    checker.take(&data);
                }
                if refuses_after.is_some() {
                    return respond.send_reset(h2::Reason::REFUSED_STREAM);
                }
                assert!(!checker.is_damaged);
                let mut response = http::Response::builder().header("length", checker.length).body(()).unwrap();
                response.headers_mut().extend(body.trailers().await.unwrap().unwrap_or_default());
                respond.send_response(response, true).unwrap();
            });
        }
    });
    address
}

#[tokio::test]
async fn a_refused_body_is_sent_again_whole_unless_more_has_gone_than_is_kept() {
    let run = start(&[]).await;
    for protocol in BOTH {
        for (length, after, status) in [
            (200_000, 0, 200),
            (256 << 10, usize::MAX, 200),
            (3 << 20, 20_000, 200),
            ((256 << 10) + 1, usize::MAX, 502),
        ] {
            run.reload(&speaking_http2(&[refusing_once(after).await])).await;
            let mut client = run.connect("a.test", protocol).await;
            let reply =
                client.send(client.request("/").method("POST"), streamed(pattern::chunks(length))).await.unwrap();
            assert_eq!(reply.status(), status, "{protocol:?} {length} {after}");
            assert!(status != 200 || reply.header("length") == length.to_string());
        }
    }
    run.reload(&speaking_http2(&[refusing_once(usize::MAX).await])).await;
    let head = "POST / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\nTransfer-Encoding: chunked\r\nTrailer: sum";
    let answer = raw::exchange(run.http, format!("{head}\r\n\r\n0\r\nsum: 7\r\n\r\n")).await;
    assert!(answer.starts_with("HTTP/1.1 200") && answer.contains("sum: 7"), "{answer}");
}

#[tokio::test]
async fn a_post_outlives_an_http2_endpoint_that_accepts_and_closes() {
    let (origin, (closing, requests)) = (Origin::start("a").await, faulty(|_| None).await);
    let run = start(&speaking_http2(&[origin.address, closing])).await;
    let mut client = run.connect("a.test", Protocol::Http1).await;
    for _ in 0..40 {
        assert_eq!(
            client.send(client.request("/").method("POST"), full("order")).await.unwrap().seen()["body"],
            "order"
        );
    }
    assert!(requests.load(SeqCst) > 0);
}

#[tokio::test]
async fn an_endpoint_that_never_answers_or_closes_is_set_aside_and_costs_no_idempotent_request() {
    for then in [Some, |_| None] as [fn(TcpStream) -> Option<TcpStream>; 2] {
        let (origins, (broken, requests)) = ([Origin::start("0").await, Origin::start("1").await], faulty(then).await);
        let run = start(&impatient(with_endpoints(&[origins[0].address, broken, origins[1].address]))).await;
        let mut client = run.connect("a.test", Protocol::Http1).await;
        let began = std::time::Instant::now();
        for (method, body) in [("GET", ""), ("PUT", "content")].repeat(60) {
            let reply = client.send(client.request("/").method(method), full(body)).await.unwrap();
            assert_eq!(reply.seen()["body"], body);
        }
        let most_trials = began.elapsed().as_secs() as usize / 10;
        assert!((3..=3 + most_trials).contains(&requests.load(SeqCst)), "{requests:?}");
    }
}

#[tokio::test]
async fn a_slow_url_that_has_every_endpoint_set_aside_loses_no_other_request() {
    let origins = [Origin::start("0").await, Origin::start("1").await];
    let dead = [(); 6].map(|()| refusing());
    let addresses: Vec<_> = origins.iter().map(|origin| origin.address).chain(dead.iter().map(|dead| dead.1)).collect();
    let run = start(&impatient(with_endpoints(&addresses))).await;
    let mut client = run.connect("a.test", Protocol::Http1).await;
    until("the dead are known", async || {
        client.get("/").await;
        run.metric(ERRORS, &["connection_refused"]).await >= 6.0
    })
    .await;
    for reply in join_all((0..12).map(|_| run.get("a.test", "/?delay=600000"))).await {
        assert_eq!(reply.status(), 504);
    }
    for _ in 0..20 {
        assert_eq!(client.send(client.request("/").method("POST"), full("order")).await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn a_tenant_that_has_spent_its_retry_budget_has_spent_only_its_own() {
    let (origin, (first, _), (second, _)) = (Origin::start("b").await, faulty(|_| None).await, faulty(|_| None).await);
    let run = start(&[with_endpoints(&[first, second]), site("b", origin.address), site("b", first)].concat()).await;
    let mut client = run.connect("a.test", Protocol::Http1).await;
    until("it is spent", async || {
        for _ in 0..50 {
            assert_eq!(client.get("/").await.status(), 502);
        }
        run.metric(RETRIES, &["namespace/a", "over_budget"]).await > 0.0
    })
    .await;
    for _ in 0..40 {
        assert_eq!(run.get("b.test", "/").await.status(), 200);
    }
    assert!(run.metric(RETRIES, &["namespace/b", "sent"]).await > 0.0);
}

#[tokio::test]
async fn a_408_that_closes_an_idle_connection_is_not_taken_for_the_next_answer() {
    let backend = Scripted::start().await;
    let run = start(&site("a", backend.address())).await;
    let answer = "HTTP/1.1 204 No Content\r\n\r\n";
    let (_, mut pooled) = tokio::join!(run.get("a.test", "/"), backend.answer(answer));
    let (reply, _socket) = tokio::join!(run.get("a.test", "/"), async {
        raw::through(&mut pooled, "\r\n\r\n").await.unwrap();
        pooled
            .write_all(b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
            .await
            .unwrap();
        backend.answer(answer).await
    });
    assert_eq!(reply.status(), 204);
}

#[tokio::test]
async fn an_endpoint_that_outlasts_its_clients_patience_is_set_aside() {
    let (hung, origin) = (Scripted::start().await, Origin::start("a").await);
    let run = start(&with_endpoints(&[hung.address(), origin.address])).await;
    let mut answered_in_a_row = 0;
    // The sockets are held, so that the endpoint is never seen to close one.
    let mut unanswered = Vec::new();
    until("no request goes to it", async || {
        let mut client = sent(run.http, "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n").await;
        tokio::select! {
            _ = raw::through(&mut client, "\r\n") => answered_in_a_row += 1,
            (socket, _) = hung.request() => {
                unanswered.push(socket);
                answered_in_a_row = 0;
            }
        }
        answered_in_a_row == 20
    })
    .await;
}
