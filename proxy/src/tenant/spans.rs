//! A span for each sampled request. A worker makes it on the tenant's time, and the control thread exports it.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_core::trace_context::TraceContext;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status};
use tokio::sync::mpsc;

use super::queue_room::{QueuePlace, QueueRoom};
use super::{Entry, Quota};

/// Any other is a client's own text, and would make a name of its own for each.
const METHODS: [&str; 9] = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"];

pub(crate) struct SpanQueue {
    spans: mpsc::UnboundedSender<WaitingSpan>,
    room: QueueRoom,
}

/// It keeps its room in the queue until it is dropped.
pub(crate) struct WaitingSpan {
    pub(crate) span: Span,
    _place: QueuePlace,
}

impl SpanQueue {
    pub(crate) fn new() -> (Self, mpsc::UnboundedReceiver<WaitingSpan>) {
        let (spans, receiver) = mpsc::unbounded_channel();
        (Self { spans, room: QueueRoom::new(|quota| &quota.waiting_spans) }, receiver)
    }

    /// Returns whether there was room.
    pub(super) fn offer(&self, quota: &Arc<Quota>, make: impl FnOnce() -> Span) -> bool {
        self.room.take(quota).is_some_and(|place| self.spans.send(WaitingSpan { span: make(), _place: place }).is_ok())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.room.is_empty()
    }
}

pub(crate) fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.to_owned(), value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() }
}

/// The names that do not begin with `evenkeel.` are those of OpenTelemetry's conventions for an HTTP server.
pub(super) fn span_of(entry: &Entry, trace: &TraceContext, turn_wait: Duration) -> Span {
    let text = |text: &str| Some(Value::StringValue(text.to_owned()));
    let method = METHODS.into_iter().find(|method| *method == entry.method);
    let is_error = entry.status.is_some_and(|status| status >= 500 || status < 400 && entry.failure.is_some());
    let error = entry.failure.map(str::to_owned).or(entry.status.map(|status| status.to_string())).filter(|_| is_error);
    let attributes = [
        ("http.request.method", text(method.unwrap_or("_OTHER"))),
        ("url.scheme", text(if entry.over_tls { "https" } else { "http" })),
        ("server.address", text(&entry.host)),
        ("url.path", text(&entry.path)),
        ("client.address", text(&entry.client.to_string())),
        ("user_agent.original", entry.user_agent.as_deref().and_then(text)),
        ("http.response.status_code", entry.status.map(|status| Value::IntValue(status.into()))),
        ("error.type", error.map(Value::StringValue)),
        ("evenkeel.tenant", text(&entry.tenant)),
        ("evenkeel.route", entry.route.as_deref().and_then(text)),
        ("evenkeel.request_id", text(&entry.request_id)),
        ("evenkeel.failure", entry.failure.and_then(text)),
        ("evenkeel.endpoint", entry.endpoint.map(|endpoint| Value::StringValue(endpoint.to_string()))),
        ("evenkeel.attempts", Some(Value::IntValue(entry.attempts.into()))),
        ("evenkeel.backend_seconds", entry.backend_seconds.map(Value::DoubleValue)),
        ("evenkeel.turn_wait_seconds", Some(Value::DoubleValue(turn_wait.as_secs_f64()))),
    ];
    let (method, start) = (method.unwrap_or("HTTP"), entry.time.as_nanosecond() as u64);
    Span {
        trace_id: trace.own.trace_id.to_be_bytes().into(),
        span_id: trace.own.span_id.to_be_bytes().into(),
        parent_span_id: trace.caller.map(|caller| caller.span_id.to_be_bytes().into()).unwrap_or_default(),
        trace_state: entry.trace_state.clone().unwrap_or_default(),
        name: entry.route.as_ref().map_or_else(|| method.to_owned(), |route| format!("{method} {route}")),
        kind: SpanKind::Server.into(),
        start_time_unix_nano: start,
        end_time_unix_nano: start + (entry.seconds * 1e9) as u64,
        attributes: attributes.into_iter().filter_map(|(key, value)| Some(attribute(key, value?))).collect(),
        status: is_error.then(|| Status { code: StatusCode::Error.into(), ..Status::default() }),
        ..Span::default()
    }
}
