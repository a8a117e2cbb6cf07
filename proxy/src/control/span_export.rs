//! Sends spans to the collector over OTLP, a batch at a time. One that fails is dropped, so nothing piles up.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use evenkeel_config::Collector;
use http::Request;
use http::header::{CONTENT_TYPE, HOST, TE};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::{Proxy, sleep, within};
use crate::tenant::{WaitingSpan, attribute};

const MAX_BATCH: usize = 512;
/// Spans gather for this long, unless there are enough for a batch.
const GATHER: Duration = Duration::from_millis(200);
const EXPORT_TIME: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const MAX_ANSWER: usize = 64 << 10;
const GRPC_METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

/// Of spans, since the start.
#[derive(Default)]
pub(super) struct ExportCounts {
    pub(super) sent: Cell<u64>,
    pub(super) failed: Cell<u64>,
}

struct Connection {
    collector: Collector,
    sender: Sender,
    _task: JoinSet<hyper::Result<()>>,
}

enum Sender {
    Http(http1::SendRequest<Full<Bytes>>),
    Grpc(http2::SendRequest<Full<Bytes>>),
}

pub(super) async fn export(proxy: &Proxy, mut queue: mpsc::UnboundedReceiver<WaitingSpan>) -> Result<Infallible> {
    let (mut connection, mut is_failing) = (None, false);
    loop {
        let mut batch = vec![queue.recv().await.context("the workers have gone")?];
        if queue.len() < MAX_BATCH {
            sleep(GATHER).await;
        }
        batch.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_BATCH - 1));
        let Some(collector) = proxy.config.borrow().settings.collector.clone() else { continue };
        let message = encode(batch.iter_mut().map(|waiting| std::mem::take(&mut waiting.span)).collect());
        let sent = within(EXPORT_TIME, send(&mut connection, &collector, message)).await;
        let sent = sent.unwrap_or_else(|| Err(anyhow!("it did not answer")));
        let count = if sent.is_ok() { &proxy.exported_spans.sent } else { &proxy.exported_spans.failed };
        count.update(|count| count + batch.len() as u64);
        drop(batch);
        let was_failing = std::mem::replace(&mut is_failing, sent.is_err());
        if let Err(error) = sent {
            if !was_failing {
                tracing::warn!(collector = collector.address, "cannot export spans: {error:#}");
            }
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

fn encode(spans: Vec<Span>) -> Bytes {
    let node = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let attributes =
        [("service.name", "evenkeel"), ("service.version", env!("CARGO_PKG_VERSION")), ("host.name", &node)];
    let attributes = attributes.map(|(key, text)| attribute(key, Value::StringValue(text.to_owned()))).into();
    let scope = Some(InstrumentationScope { name: "evenkeel".to_owned(), ..InstrumentationScope::default() });
    let of_proxy = ResourceSpans {
        resource: Some(Resource { attributes, ..Resource::default() }),
        scope_spans: vec![ScopeSpans { scope, spans, ..ScopeSpans::default() }],
        ..ResourceSpans::default()
    };
    ExportTraceServiceRequest { resource_spans: vec![of_proxy] }.encode_to_vec().into()
}

/// Keeps the connection only if all went well.
async fn send(kept: &mut Option<Connection>, collector: &Collector, message: Bytes) -> Result<()> {
    let is_usable = |connection: &Connection| connection.collector == *collector && connection.is_open();
    let mut connection = match kept.take().filter(is_usable) {
        Some(connection) => connection,
        None => Connection::open(collector).await?,
    };
    connection.send(message).await?;
    *kept = Some(connection);
    Ok(())
}

impl Connection {
    async fn open(collector: &Collector) -> Result<Self> {
        let (socket, mut task) = (TcpStream::connect(&collector.address).await?, JoinSet::new());
        socket.set_nodelay(true)?;
        let sender = if collector.path.is_some() {
            let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
            task.spawn(connection);
            Sender::Http(sender)
        } else {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
            task.spawn(connection);
            Sender::Grpc(sender)
        };
        Ok(Self { collector: collector.clone(), sender, _task: task })
    }

    fn is_open(&self) -> bool {
        match &self.sender {
            Sender::Http(sender) => !sender.is_closed(),
            Sender::Grpc(sender) => !sender.is_closed(),
        }
    }

    async fn send(&mut self, message: Bytes) -> Result<()> {
        let Collector { address, path } = &self.collector;
        let response = match &mut self.sender {
            Sender::Http(sender) => {
                let request = Request::post(path.as_deref().unwrap_or_default()).header(HOST, address);
                sender.ready().await?;
                sender
                    .send_request(request.header(CONTENT_TYPE, "application/x-protobuf").body(message.into())?)
                    .await?
            }
            Sender::Grpc(sender) => {
                let request = Request::post(format!("http://{address}{GRPC_METHOD}")).header(TE, "trailers");
                let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
                sender.send_request(request.header(CONTENT_TYPE, "application/grpc").body(framed.into())?).await?
            }
        };
        let (head, body) = response.into_parts();
        ensure!(head.status.is_success(), "it answered {}", head.status);
        let body = Limited::new(body, MAX_ANSWER).collect().await.map_err(|error| anyhow!(error))?;
        let status = body.trailers().unwrap_or(&head.headers).get("grpc-status");
        ensure!(path.is_some() || status.is_some_and(|status| status == "0"), "it answered the gRPC status {status:?}");
        Ok(())
    }
}
