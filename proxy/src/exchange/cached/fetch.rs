//! Asks the backend on behalf of the cache, and stores what may be stored.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_cache::{Boarding, Fill, Head, Lead, Object, Reader, Shelf};
use futures_util::future::{Either, select};
use http::header::{IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, RANGE, TRAILER, TRANSFER_ENCODING};
use http::{Method, Request, Response, StatusCode, Version};
use hyper::body::Body;

use super::reply::{Content, Report};
use super::{Answer, Found, Query, within};
use crate::backend::BackendBody;
use crate::exchange::progress::{Exchange, Phase};
use crate::exchange::{forward, rewrite};
use crate::failure::Failure;
use crate::limits::Direction;
use crate::observe::CacheResult;

/// A body waits this long for the disk to take the last part of it, and then goes on without being stored.
const WRITE_PATIENCE: Duration = Duration::from_secs(1);

/// An estimate of a fetch's window, and the copy of it that is being written.
const BUFFERED_BYTES: u64 = 768 << 10;

enum Fetched {
    Storable(Arc<Head>, Option<u64>, Fill, Reader, BackendBody),
    Revalidated(Arc<Head>, Content),
    Other(Response<BackendBody>),
}

/// Refreshes a stale entry, unless that is already being done.
pub(super) fn in_background(exchange: &Exchange, query: &Rc<Query>, found: &Found) {
    let Boarding::Lead(lead) = query.shelf.board(found.key) else { return };
    let (query, found) = (query.clone(), found.clone());
    // Only open ones are bounded in number.
    if lead.is_open() {
        exchange.detach(async move |exchange| match query.fetch(&exchange, lead, &found).await {
            Ok(Fetched::Storable(_, _, fill, _, body)) => pour(&exchange, &query.shelf, fill, body, false).await,
            Ok(Fetched::Revalidated(..) | Fetched::Other(_)) => {}
            Err(failure) => exchange.fail(failure),
        });
    }
}

impl Query {
    pub(super) async fn lead(self: &Rc<Self>, exchange: &Rc<Exchange>, lead: Lead, found: &Found) -> Answer {
        let why = found.why_forwarded();
        Ok(match self.fetch(exchange, lead, found).await? {
            Fetched::Storable(head, length, fill, reader, body) => {
                // On a task of its own, so that the pace of this client is nobody else's.
                let (lease, shelf) = (exchange.lease.take(), self.shelf.clone());
                exchange.hold_socket(false);
                exchange.detach(async move |exchange| {
                    exchange.lease.replace(lease);
                    pour(&exchange, &shelf, fill, body, true).await;
                });
                self.reply(exchange, &head, Content::Arriving(reader, length), Report::stored(why))
            }
            Fetched::Revalidated(head, content) => self.reply(exchange, &head, content, Report::revalidated(why)),
            Fetched::Other(response) => {
                let mut response = forward::deliver(exchange, response);
                Report::forwarded(why, CacheResult::Miss).add_to(exchange, response.headers_mut());
                response
            }
        })
    }

    /// A GET for the whole body, on no condition.
    pub(super) fn plain_request(&self) -> Request<()> {
        let mut request = self.request.clone();
        *request.method_mut() = Method::GET;
        for name in [IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_RANGE, RANGE] {
            request.headers_mut().remove(name);
        }
        request
    }

    async fn fetch(&self, exchange: &Rc<Exchange>, lead: Lead, found: &Found) -> Result<Fetched, Failure> {
        let (asked, earlier) = (self.request.headers(), found.object.as_ref());
        let mut to_validate = earlier.filter(|earlier| earlier.head.validators().next().is_some());
        loop {
            let mut request = if earlier.is_some() { self.plain_request() } else { self.request.clone() };
            request.headers_mut().extend(to_validate.iter().flat_map(|earlier| earlier.head.validators()));
            let requested = SystemTime::now();
            let sent = forward::send(exchange, &self.destination, request.map(|()| None), false).await;
            let mut response = match sent {
                Ok(response) => response,
                Err(failure) => {
                    lead.decline();
                    return Err(failure);
                }
            };
            let length = response.body().size_hint().exact();
            // A body that ends with its connection cannot be told from one that was cut short.
            let is_framed = length.is_some()
                || response.version() == Version::HTTP_2
                || response.headers().contains_key(TRANSFER_ENCODING);
            let can_store = is_framed && !response.headers().contains_key(TRAILER) && lead.can_store(length);
            rewrite::response(&mut response, false)?;
            let admit = |status, headers: &_| {
                Head::admit(
                    asked,
                    status,
                    headers,
                    [requested, SystemTime::now()],
                    earlier.map(|earlier| &*earlier.head),
                )
                .map(Arc::new)
            };

            if let Some(earlier) = to_validate.take().filter(|_| response.status() == StatusCode::NOT_MODIFIED) {
                exchange.lease.take();
                // If the 304 is for another body, or makes this one private, only a whole response will do.
                let Some(head) = earlier
                    .head
                    .updated_by(response.headers())
                    .and_then(|headers| admit(earlier.head.status, &headers))
                else {
                    continue;
                };
                let object = Arc::new(Object::new(head.clone(), earlier.body.clone()));
                lead.revalidated(&object);
                return Ok(Fetched::Revalidated(head, Content::of(&object)));
            }
            if can_store && let Some(head) = admit(response.status(), response.headers()) {
                let (fill, reader) = lead.begin(head.clone(), length);
                return Ok(Fetched::Storable(head, length, fill, reader, response.into_body()));
            }
            lead.decline();
            if earlier.is_some() && response.status().is_success() {
                self.shelf.invalidate(found.key);
            }
            return Ok(Fetched::Other(response));
        }
    }
}

/// With `needs_reader`, it stops when the last client leaves.
async fn pour(exchange: &Exchange, shelf: &Shelf, mut fill: Fill, mut body: BackendBody, needs_reader: bool) {
    exchange.phase.set(Phase::Responding);
    let (deserted, length) = (fill.deserted(), body.size_hint().exact());
    exchange.note_backlog(Direction::Outward, length.unwrap_or(u64::MAX).min(BUFFERED_BYTES));
    let pouring = async {
        loop {
            let (bytes, is_last) = match poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
                Some(Ok(frame)) => (frame.into_data().unwrap_or_default(), body.is_end_stream()),
                Some(Err(_)) => {
                    fill.note_broken_off();
                    return false;
                }
                None => (Default::default(), true),
            };
            exchange.note_progress();
            // Over HTTP/2 the end may come in a frame of its own, and no client waits for that.
            let is_last = is_last || length == Some(fill.length() + bytes.len() as u64);
            fill.push(&bytes, is_last);
            if is_last {
                return true;
            }
            write(shelf, &mut fill).await;
            if !needs_reader && !fill.is_storing() {
                return false;
            }
            fill.keep_pace().await;
        }
    };
    let is_whole = if needs_reader {
        matches!(select(pin!(pouring), pin!(deserted)).await, Either::Left((true, _)))
    } else {
        pouring.await
    };
    if is_whole {
        write(shelf, &mut fill).await;
    }
}

async fn write(shelf: &Shelf, fill: &mut Fill) {
    if within(WRITE_PATIENCE, fill.write()).await.is_none() {
        shelf.note_timeout();
    }
}
