//! A backend that speaks HTTP/1, HTTP/2, WebSocket and gRPC, and behaves as the query string asks.
//!
//! | Query | Answer |
//! | --- | --- |
//! | none | The request, described in JSON |
//! | `bytes=N` | A body of N bytes; with `chunked`, of no stated length |
//! | `drip=N&every=MS` | N server-sent events |
//! | `sink&every=MS` | The length of the upload, read with a pause after each MiB |
//! | `delay=MS` | Any of these, that much later |
//! | `status=N` | Any of these, with that status |
//! | `max-age=N` | Any of these, cacheable for that long |
//! | `header=NAME` | Any of these, with that header as well |

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{SinkExt, Stream, StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::client::Socket;
use crate::{grpc, pattern};

const MAX_UNSENT: u32 = 64 << 10;

pub type Body = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;

pub struct Origin {
    pub address: SocketAddr,
    state: Arc<State>,
    stop: watch::Sender<()>,
}

struct State {
    name: String,
    accepted: AtomicUsize,
    open: AtomicUsize,
    delayed: AtomicUsize,
    requests: AtomicUsize,
}

struct Counted<'a>(&'a AtomicUsize);

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}

pub fn streamed(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Body {
    StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync()
}

impl Origin {
    pub async fn start(name: &str) -> Self {
        Self::start_on(name, "127.0.0.1:0", None).await
    }

    pub async fn start_on(name: &str, address: &str, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind(address).await.expect("a free address");
        let state = Arc::new(State {
            name: name.to_owned(),
            accepted: 0.into(),
            open: 0.into(),
            delayed: 0.into(),
            requests: 0.into(),
        });
        let (stop, mut stopped) = watch::channel(());
        let origin = Self { address: listener.local_addr().expect("a bound socket"), state: state.clone(), stop };
        tokio::spawn(async move {
            while let Ok((socket, _)) =
                tokio::select! { accepted = listener.accept() => accepted, _ = stopped.changed() => return }
            {
                let _ = socket.set_nodelay(true);
                // It shares a kernel with the proxy, whose room for sockets thousands of unread downloads would use up.
                let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT);
                let (state, tls, stopped) = (state.clone(), tls.clone(), stopped.clone());
                tokio::spawn(async move {
                    let socket: Socket = match tls {
                        Some(tls) => Box::new(tls.accept(socket).await.ok()?),
                        None => Box::new(socket),
                    };
                    serve(socket, state, stopped).await
                });
            }
        });
        origin
    }

    /// Connections ever accepted.
    pub fn accepted(&self) -> usize {
        self.state.accepted.load(Ordering::SeqCst)
    }

    pub fn requests(&self) -> usize {
        self.state.requests.load(Ordering::SeqCst)
    }

    pub fn open(&self) -> usize {
        self.state.open.load(Ordering::SeqCst)
    }

    /// Requests that are sitting out their `delay`.
    pub fn delayed(&self) -> usize {
        self.state.delayed.load(Ordering::SeqCst)
    }

    /// Stops accepting, and waits for the requests in progress.
    pub async fn stop(self) {
        self.stop.send_replace(());
        self.stop.closed().await;
    }
}

async fn serve(socket: Socket, state: Arc<State>, mut stopped: watch::Receiver<()>) -> Option<()> {
    state.accepted.fetch_add(1, Ordering::SeqCst);
    let _open = Counted::new(&state.open);
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_headers(200).http2().max_header_list_size(1 << 20);
    let service = service_fn(|request| answer(state.clone(), request));
    let mut connection = std::pin::pin!(builder.serve_connection_with_upgrades(TokioIo::new(socket), service));
    tokio::select! {
        outcome = &mut connection => return outcome.ok(),
        _ = stopped.changed() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok()
}

async fn answer(state: Arc<State>, request: Request<Incoming>) -> Result<Response<Body>> {
    state.requests.fetch_add(1, Ordering::SeqCst);
    let query = request.uri().query().unwrap_or_default().to_owned();
    let pairs = || query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "0")));
    let number = |name| pairs().find(|(key, _)| *key == name).and_then(|(_, value)| value.parse::<usize>().ok());
    let every = Duration::from_millis(number("every").unwrap_or(0) as u64);
    if let Some(delay) = number("delay") {
        let _delayed = Counted::new(&state.delayed);
        sleep(Duration::from_millis(delay as u64)).await;
    }
    let mut response = if request.headers().contains_key("upgrade") {
        echo_websocket(&state.name, request)?
    } else if request.headers().get("content-type").is_some_and(|kind| kind == "application/grpc") {
        grpc::serve(request).await.map(|body| body.map_err(Into::into).boxed_unsync())
    } else if let Some(length) = number("bytes") {
        let mut response = Response::new(streamed(pattern::chunks(length)));
        if number("chunked").is_none() {
            response.headers_mut().insert("content-length", length.into());
        }
        response
    } else if let Some(count) = number("drip") {
        let events = stream::iter(0..count).then(move |index| async move {
            sleep(every * u32::from(index > 0)).await;
            Bytes::from(format!("data: {index}\n\n"))
        });
        Response::builder().header("content-type", "text/event-stream").body(streamed(events))?
    } else if number("sink").is_some() {
        Response::new(full(sink(request.into_body(), every).await?.to_string()))
    } else {
        Response::new(full(format!("{:#}\n", describe(&state.name, request).await?)))
    };
    for (_, name) in pairs().filter(|(key, _)| *key == "header") {
        response.headers_mut().insert(HeaderName::try_from(name)?, HeaderValue::from_static("set"));
    }
    if let Some(status) = number("status") {
        *response.status_mut() = u16::try_from(status)?.try_into()?;
    }
    if let Some(seconds) = number("max-age") {
        response.headers_mut().insert("cache-control", format!("max-age={seconds}").try_into()?);
    }
    Ok(response)
}

async fn describe(name: &str, request: Request<Incoming>) -> Result<Value> {
    let fields = |fields: &HeaderMap| -> Value {
        let lines =
            |name| fields.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes())).collect::<Vec<_>>();
        fields.keys().map(|name| (name.as_str(), lines(name).join("\n"))).collect()
    };
    let (head, body) = request.into_parts();
    let body = body.collect().await?;
    Ok(json!({
        "origin": name,
        "method": head.method.as_str(),
        "target": head.uri.to_string(),
        "version": format!("{:?}", head.version),
        "headers": fields(&head.headers),
        "trailers": body.trailers().map(fields),
        "body": String::from_utf8_lossy(&body.to_bytes()),
    }))
}

async fn sink(body: Incoming, pause: Duration) -> Result<Value> {
    let (mut chunks, mut checker) = (body.into_data_stream(), pattern::Checker::default());
    while let Some(chunk) = chunks.next().await {
        let mebibytes = checker.length >> 20;
        checker.take(&chunk?);
        if checker.length >> 20 > mebibytes {
            sleep(pause).await;
        }
    }
    Ok(json!({"length": checker.length, "damaged": checker.is_damaged}))
}

fn echo_websocket(name: &str, mut request: Request<Incoming>) -> Result<Response<Body>> {
    let accept = derive_accept_key(request.headers().get("sec-websocket-key").context("no key")?.as_bytes());
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let mut socket = WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await.ok()?), Role::Server, None).await;
        while let Some(Ok(message)) = socket.next().await {
            if message.is_text() || message.is_binary() {
                socket.send(message).await.ok()?;
            }
        }
        Some(())
    });
    let response = Response::builder().status(101).header("connection", "upgrade").header("upgrade", "websocket");
    Ok(response.header("sec-websocket-accept", accept).header("x-origin", name).body(full(""))?)
}

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::SeqCst);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}
