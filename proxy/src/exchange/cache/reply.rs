//! Makes a response out of what is stored, and says in Cache-Status (RFC 9211) how it came about.

use std::ops::Range;
use std::rc::Rc;
use std::time::SystemTime;

use bytes::Bytes;
use evenkeel_cache::{Body as Stored, Head, Object, Reader, Selection, select};
use evenkeel_core::head::{Header, ResponseHead};
use http::{HeaderMap, Method, StatusCode};

use super::Query;
use super::transfer::Transfer;
use crate::body::Body;
use crate::exchange::Response;
use crate::exchange::state::Exchange;
use crate::tenant::CacheResult;

pub(super) enum Content {
    Stored(Stored),
    /// With its length, if that is known yet.
    Arriving(Reader, Option<u64>),
}

pub(super) struct CacheStatus {
    text: String,
    result: CacheResult,
}

/// The head of a response from the cache, and which bytes of the stored body go with it.
pub(super) struct Selected {
    head: ResponseHead,
    range: Range<u64>,
}

impl Content {
    pub(super) fn of(object: &Object) -> Self {
        Self::Stored(object.body.clone())
    }

    pub(super) fn length(&self) -> Option<u64> {
        match self {
            Self::Stored(body) => Some(body.length()),
            Self::Arriving(_, length) => *length,
        }
    }
}

impl CacheStatus {
    pub(super) fn hit(time_to_live: i64) -> Self {
        let result = if time_to_live > 0 { CacheResult::Hit } else { CacheResult::Stale };
        Self { text: ["evenkeel; hit; ttl=", itoa::Buffer::new().format(time_to_live)].concat(), result }
    }

    pub(super) fn forwarded(why: &str, result: CacheResult) -> Self {
        Self { text: format!("evenkeel; fwd={why}"), result }
    }

    pub(super) fn stored(why: &str) -> Self {
        Self { text: format!("evenkeel; fwd={why}; stored"), result: CacheResult::Miss }
    }

    pub(super) fn collapsed(why: &str) -> Self {
        Self { text: format!("evenkeel; fwd={why}; collapsed"), result: CacheResult::Collapsed }
    }

    pub(super) fn revalidated(why: &str) -> Self {
        Self { text: format!("evenkeel; fwd={why}; fwd-status=304"), result: CacheResult::Revalidated }
    }

    pub(super) fn in_place_of_error() -> Self {
        Self { text: "evenkeel; fwd=stale; detail=stale-if-error".to_owned(), result: CacheResult::Stale }
    }

    pub(super) fn add_to(self, exchange: &Exchange<'_>, head: &mut ResponseHead) {
        exchange.tracker.tenant().counts.borrow_mut().cache[self.result as usize] += 1;
        head.fields.append("cache-status", self.text);
    }
}

impl Selected {
    /// `conditions` holds at least the request's conditions and range, and `length` is that of the stored body.
    pub(super) fn new(
        exchange: &Exchange<'_>,
        method: &Method,
        conditions: &HeaderMap,
        stored: &Head,
        length: Option<u64>,
        status: CacheStatus,
    ) -> Self {
        let is_get = method == Method::GET;
        let mut head = ResponseHead::new(stored.status);
        head.fields.append_map(&stored.headers);
        exchange.edit(|editor| editor.strip_response(&mut head.fields));
        let whole = length.unwrap_or(u64::MAX);
        let range = match select(stored, conditions, length.filter(|_| is_get)) {
            Selection::Whole => 0..whole,
            Selection::Part(range) => {
                head.status = StatusCode::PARTIAL_CONTENT;
                head.fields.set("content-range", format!("bytes {}-{}/{whole}", range.start, range.end - 1));
                range
            }
            Selection::NotModified => {
                head.status = StatusCode::NOT_MODIFIED;
                for name in ["content-encoding", "content-language", "content-type"] {
                    head.fields.remove(name);
                }
                0..0
            }
            Selection::Unsatisfiable => {
                head.status = StatusCode::RANGE_NOT_SATISFIABLE;
                // A cache nearer the client must not keep this in place of the whole.
                for name in ["cache-control", "cdn-cache-control", "content-encoding", "expires"] {
                    head.fields.remove(name);
                }
                head.fields.set("content-range", format!("bytes */{whole}"));
                0..0
            }
        };
        if length.is_some() && head.has_body(&Method::GET) {
            head.fields.set(Header::ContentLength, itoa::Buffer::new().format(range.end - range.start));
        }
        head.fields.set("age", itoa::Buffer::new().format(stored.age(SystemTime::now()).as_secs()));
        status.add_to(exchange, &mut head);
        Self { head, range: if is_get { range } else { 0..0 } }
    }

    pub(super) fn with_bytes(self, stored: &Bytes) -> Response {
        let range = self.range.start as usize..self.range.end as usize;
        // A client that does not read is charged for the part, so that must not keep a much larger whole alive.
        let part =
            if 2 * range.len() < stored.len() { Bytes::copy_from_slice(&stored[range]) } else { stored.slice(range) };
        Response { head: self.head, body: part.into(), is_metered: true }
    }
}

impl Query {
    pub(super) fn reply(
        self: &Rc<Self>,
        exchange: &Exchange<'_>,
        stored: &Head,
        content: Content,
        status: CacheStatus,
    ) -> Response {
        let length = content.length();
        let selected = Selected::new(exchange, &self.request.method, &self.headers, stored, length, status);
        match content {
            _ if selected.range.is_empty() => selected.with_bytes(&Bytes::new()),
            Content::Stored(Stored::Memory(bytes)) => selected.with_bytes(&bytes),
            content => {
                let Selected { head, range } = selected;
                let remaining = length.map(|_| range.end - range.start);
                let pieces = Box::pin(Transfer::start(exchange.tracker, self.clone(), stored, content, range));
                Response { head, body: Body::Generated { pieces, remaining }, is_metered: true }
            }
        }
    }
}
