//! Makes a response out of what is stored, and says in Cache-Status (RFC 9211) how it came about.

use std::rc::Rc;
use std::time::SystemTime;

use bytes::Bytes;
use evenkeel_cache::{Body, Head, Object, Reader, Selection, select};
use http::header::{
    AGE, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, EXPIRES,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};

use super::Query;
use super::transfer::Transfer;
use crate::exchange::body::ResponseBody;
use crate::exchange::progress::Exchange;
use crate::exchange::rewrite;
use crate::headers::value_of;
use crate::observe::CacheResult;

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

pub(super) enum Content {
    Stored(Body),
    /// With its length, if that is known yet.
    Arriving(Reader, Option<u64>),
}

pub(super) struct Report(String, CacheResult);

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

impl Report {
    pub(super) fn hit(time_to_live: i64) -> Self {
        Self(
            format!("evenkeel; hit; ttl={time_to_live}"),
            if time_to_live > 0 { CacheResult::Hit } else { CacheResult::Stale },
        )
    }

    pub(super) fn forwarded(why: &str, result: CacheResult) -> Self {
        Self(format!("evenkeel; fwd={why}"), result)
    }

    pub(super) fn stored(why: &str) -> Self {
        Self(format!("evenkeel; fwd={why}; stored"), CacheResult::Miss)
    }

    pub(super) fn collapsed(why: &str) -> Self {
        Self(format!("evenkeel; fwd={why}; collapsed"), CacheResult::Collapsed)
    }

    pub(super) fn revalidated(why: &str) -> Self {
        Self(format!("evenkeel; fwd={why}; fwd-status=304"), CacheResult::Revalidated)
    }

    pub(super) fn in_place_of_error() -> Self {
        Self("evenkeel; fwd=stale; detail=stale-if-error".to_owned(), CacheResult::Stale)
    }

    pub(super) fn add_to(self, exchange: &Exchange, headers: &mut HeaderMap) {
        exchange.terms.tenant.counts.borrow_mut().cache[self.1 as usize] += 1;
        headers.append(CACHE_STATUS, value_of(self.0));
    }
}

impl Query {
    pub(super) fn reply(
        self: &Rc<Self>,
        exchange: &Rc<Exchange>,
        head: &Head,
        content: Content,
        report: Report,
    ) -> Response<ResponseBody> {
        let (is_get, length) = (self.request.method() == Method::GET, content.length());
        let (mut status, mut headers) = (head.status, HeaderMap::with_capacity(head.headers.len() + 4));
        head.headers.iter().for_each(|(name, value)| _ = headers.append(name, value.clone()));
        rewrite::clean_response(exchange, &mut headers);
        let whole = length.unwrap_or(u64::MAX);
        let range = match select(head, self.request.headers(), length.filter(|_| is_get)) {
            Selection::Whole => 0..whole,
            Selection::Part(range) => {
                status = StatusCode::PARTIAL_CONTENT;
                headers.insert(CONTENT_RANGE, value_of(format!("bytes {}-{}/{whole}", range.start, range.end - 1)));
                range
            }
            Selection::NotModified => {
                status = StatusCode::NOT_MODIFIED;
                [CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_TYPE].iter().for_each(|name| drop(headers.remove(name)));
                0..0
            }
            Selection::Unsatisfiable => {
                status = StatusCode::RANGE_NOT_SATISFIABLE;
                // A cache nearer the client must not keep this in place of the whole.
                [CACHE_CONTROL, CONTENT_ENCODING, EXPIRES].iter().for_each(|name| drop(headers.remove(name)));
                headers.insert(CONTENT_RANGE, value_of(format!("bytes */{whole}")));
                0..0
            }
        };
        if length.is_some() && !matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            headers.insert(CONTENT_LENGTH, HeaderValue::from(range.end - range.start));
        }
        headers.insert(AGE, head.age(SystemTime::now()).as_secs().into());
        report.add_to(exchange, &mut headers);

        let body = match content {
            _ if !is_get || range.is_empty() => ResponseBody::local(Bytes::new(), exchange.clone()),
            Content::Stored(Body::Memory(bytes)) => {
                ResponseBody::from_memory(bytes.slice(range.start as usize..range.end as usize), exchange.clone())
            }
            content => {
                let length = length.map(|_| range.end - range.start);
                ResponseBody::from_stream(
                    Transfer::start(exchange.clone(), self.clone(), head, content, range),
                    length,
                    exchange.clone(),
                )
            }
        };
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }
}
