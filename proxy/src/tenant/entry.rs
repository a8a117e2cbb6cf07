//! What is known of one request or relay. Serialized, it is a line of the access log; a span is made from it too.

use std::net::IpAddr;

use evenkeel_config::Name;
use evenkeel_core::edit::new_request_id;
use evenkeel_core::head::{Header, RequestHead};
use jiff::Timestamp;
use percent_encoding::{CONTROLS, percent_encode};
use serde::{Serialize, Serializer};

/// Of a client's bytes in one field.
const MAX_FIELD: usize = 256;

#[derive(Serialize)]
pub(crate) struct Entry {
    #[serde(serialize_with = "to_the_millisecond")]
    pub(super) time: Timestamp,
    pub(crate) tenant: Name,
    pub(crate) route: Option<Name>,
    pub(crate) client: IpAddr,
    pub(super) method: String,
    pub(super) host: String,
    pub(super) path: String,
    pub(super) protocol: String,
    pub(super) user_agent: Option<String>,
    pub(super) request_id: String,
    pub(crate) trace_id: Option<String>,
    #[serde(skip)]
    pub(crate) trace_state: Option<String>,
    #[serde(skip)]
    pub(crate) over_tls: bool,
    pub(crate) status: Option<u16>,
    pub(crate) failure: Option<&'static str>,
    pub(crate) endpoint: Option<std::net::SocketAddr>,
    pub(crate) attempts: u32,
    pub(crate) backend_error: Option<&'static str>,
    pub(crate) bytes_in: u64,
    pub(crate) bytes_out: u64,
    pub(crate) seconds: f64,
    pub(super) backend_seconds: Option<f64>,
}

impl Entry {
    /// The query is left out, since it often holds secrets.
    pub(crate) fn new(client: IpAddr, head: &RequestHead) -> Self {
        let authority = head.authority().map(host_in);
        Self {
            method: printable(head.method.as_str().as_bytes()),
            host: authority.or(head.fields.get(Header::Host)).map(printable).unwrap_or_default(),
            path: printable(head.path()),
            user_agent: head.fields.get("user-agent").map(printable),
            ..Self::with_no_request(client, format!("{:?}", head.version), "")
        }
    }

    pub(crate) fn with_no_request(client: IpAddr, protocol: String, server_name: &str) -> Self {
        Self {
            time: Timestamp::now(),
            tenant: Name::default(),
            route: None,
            client,
            method: String::new(),
            host: printable(server_name.as_bytes()),
            path: String::new(),
            protocol,
            user_agent: None,
            request_id: printable(&new_request_id()),
            trace_id: None,
            trace_state: None,
            over_tls: false,
            status: None,
            failure: None,
            endpoint: None,
            attempts: 0,
            backend_error: None,
            bytes_in: 0,
            bytes_out: 0,
            seconds: 0.0,
            backend_seconds: None,
        }
    }

    /// Once the request has one, and again when it is as the backend will see it.
    pub(crate) fn note_id(&mut self, head: &RequestHead) {
        if let Some(id) = head.fields.get(Header::XRequestId) {
            self.request_id = printable(id);
        }
    }
}

fn to_the_millisecond<S: Serializer>(time: &Timestamp, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{time:.3}"))
}

/// Without any user or port.
fn host_in(authority: &[u8]) -> &[u8] {
    let host = authority.rsplit(|byte| *byte == b'@').next().unwrap_or_default();
    match host.iter().rposition(|byte| *byte == b':') {
        Some(colon) if !host.ends_with(b"]") => &host[..colon],
        _ => host,
    }
}

/// Printable ASCII, so that it stays text even after a tool has undone the JSON escapes.
fn printable(bytes: &[u8]) -> String {
    percent_encode(&bytes[..bytes.len().min(MAX_FIELD)], CONTROLS).to_string()
}
