//! One connection, which never reconnects: if the proxy closes it, the next request fails.

use std::net::SocketAddr;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::ClientRequestBuilder;

use crate::origin::{Body, full};
use crate::patiently;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}
pub type Socket = Box<dyn Duplex>;

pub struct Client {
    pub host: String,
    pub(crate) sender: Sender,
}

pub(crate) enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
}

#[derive(Debug)]
pub struct Reply(pub Response<Bytes>);

pub struct WebSocket(pub WebSocketStream<Socket>);

pub async fn tcp(address: SocketAddr) -> TcpStream {
    let socket =
        TcpStream::connect(address).await.unwrap_or_else(|error| panic!("cannot connect to {address}: {error}"));
    socket.set_nodelay(true).expect("a TCP socket");
    socket
}

/// One request on a new HTTP/1.1 connection.
pub async fn get(address: SocketAddr, host: &str, target: &str) -> Reply {
    Client::over(tcp(address).await, host, Protocol::Http1).await.get(target).await
}

/// What has piled up comes at once, so a frame that must be waited for shows a stream that is still open.
pub async fn assert_alive(events: &mut Incoming) {
    while let Ok(frame) = tokio::time::timeout(std::time::Duration::from_millis(20), events.frame()).await {
        frame.expect("an open stream").expect("an unbroken stream");
    }
    patiently(events.frame()).await.expect("an open stream").expect("an unbroken stream");
}

/// The sum of the metric's samples whose labels hold all of `labels`.
pub async fn metric(address: SocketAddr, name: &str, labels: &[&str]) -> f64 {
    sum_of(&get(address, "metrics", "/metrics").await.text(), name, labels)
}

pub fn sum_of(text: &str, name: &str, labels: &[&str]) -> f64 {
    let samples = text
        .lines()
        .filter_map(|line| line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' ']))?.rsplit_once(' '));
    let matching = samples.filter(|(found, _)| labels.iter().all(|label| found.contains(label)));
    matching.map(|(_, value)| value.parse::<f64>().expect("a number")).sum()
}

impl Client {
    pub async fn over(socket: impl Duplex + 'static, host: &str, protocol: Protocol) -> Self {
        let socket = TokioIo::new(Box::new(socket) as Socket);
        let sender = if protocol == Protocol::Http1 {
            let (sender, connection) = http1::handshake(socket).await.expect("an open connection");
            tokio::spawn(connection);
            Sender::Http1(sender)
        } else {
            let (sender, connection) =
                http2::handshake(TokioExecutor::new(), socket).await.expect("an open connection");
            tokio::spawn(connection);
            Sender::Http2(sender)
        };
        Self { host: host.to_owned(), sender }
    }

    /// A GET for this client's host, to build on.
    pub fn request(&self, target: &str) -> http::request::Builder {
        match self.sender {
            Sender::Http1(_) => Request::get(target).header("host", &self.host),
            Sender::Http2(_) => Request::get(format!("http://{}{target}", self.host)),
        }
    }

    /// Returns at the response's head.
    pub async fn start(&mut self, request: http::request::Builder, body: Body) -> Result<Response<Incoming>> {
        let request = request.body(body)?;
        Ok(match &mut self.sender {
            Sender::Http1(sender) => {
                patiently(sender.ready()).await?;
                patiently(sender.send_request(request)).await?
            }
            Sender::Http2(sender) => patiently(sender.send_request(request)).await?,
        })
    }

    pub async fn send(&mut self, request: http::request::Builder, body: Body) -> Result<Reply> {
        let (head, body) = self.start(request, body).await?.into_parts();
        Ok(Reply(Response::from_parts(head, patiently(body.collect()).await?.to_bytes())))
    }

    pub async fn try_get(&mut self, target: &str) -> Result<Reply> {
        self.send(self.request(target), full("")).await
    }

    pub async fn get(&mut self, target: &str) -> Reply {
        self.try_get(target).await.unwrap_or_else(|error| panic!("GET {target}: {error:#}"))
    }

    pub async fn download(&mut self, target: &str) -> Incoming {
        let response = self.start(self.request(target), full("")).await.expect("a response");
        assert_eq!(response.status(), 200, "{response:?}");
        response.into_body()
    }

    pub fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }
}

impl Reply {
    pub fn status(&self) -> u16 {
        self.0.status().as_u16()
    }

    /// Empty when it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.0.headers().get(name).map_or("", |value| value.to_str().expect("ASCII"))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.0.body()).into_owned()
    }

    /// What the origin says that it got.
    #[track_caller]
    pub fn seen(&self) -> Value {
        assert_eq!(self.status(), 200, "{self:?}");
        serde_json::from_slice(self.0.body()).expect("the origin's JSON")
    }
}

impl WebSocket {
    pub async fn over(socket: impl Duplex + 'static, host: &str) -> Self {
        let handshake = tokio_tungstenite::client_async(format!("ws://{host}/"), Box::new(socket) as Socket);
        Self(patiently(handshake).await.expect("a WebSocket handshake").0)
    }

    /// With the name of the origin that has it.
    pub async fn with_cookie(socket: impl Duplex + 'static, host: &str, cookie: &str) -> (Self, String) {
        let builder = ClientRequestBuilder::new(format!("ws://{host}/").parse().expect("a valid host"));
        let handshake =
            tokio_tungstenite::client_async(builder.with_header("cookie", cookie), Box::new(socket) as Socket);
        let (socket, response) = patiently(handshake).await.expect("a WebSocket handshake");
        (Self(socket), String::from_utf8_lossy(response.headers()["x-origin"].as_bytes()).into_owned())
    }

    /// `None` once it is closed.
    pub async fn echo(&mut self, text: &str) -> Option<String> {
        self.0.send(text.into()).await.ok()?;
        Some(patiently(self.0.next()).await?.ok()?.into_text().ok()?.to_string())
    }
}
