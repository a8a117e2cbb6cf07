//! Asks the backend on behalf of the cache, and stores what may be stored.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_cache::{Directives, FetchRole, Fill, Head, Lead, MAX_FIELDS, Object, Reader, Reuse, TenantCache};
use evenkeel_core::deadlines::Event;
use evenkeel_core::direction::Direction;
use evenkeel_core::failure::Failure;
use evenkeel_core::head::{Header, RequestHead, ResponseHead};
use evenkeel_runtime::{spawn, spend};
use futures_util::future::{Either, select};
use http::{HeaderMap, Method, StatusCode};

use super::reply::{CacheStatus, Content};
use super::transfer::work_for;
use super::{Found, Query, ResponseResult, costs, is_server_failure, within};
use crate::body::Body;
use crate::exchange::attempts;
use crate::exchange::state::Exchange;
use crate::tenant::{CacheResult, Held, Tracker};

/// A body waits this long for the disk to take the last part of it, and then goes on without being stored.
const WRITE_PATIENCE: Duration = Duration::from_secs(1);

/// An estimate of a fetch's window, and the copy of it that is being written.
const BUFFERED_BYTES: u64 = 768 << 10;

enum Fetched {
    Storable { head: Arc<Head>, fill: Fill, reader: Reader, body: Body },
    Revalidated(Arc<Head>, Content),
    Other(ResponseHead, Body),
}

/// Refreshes a stale entry, unless that is already being done.
pub(super) fn in_background(tracker: &Tracker, query: &Rc<Query>, found: &Found) {
    let FetchRole::Lead(lead) = query.cache.join_fetch(found.key) else { return };
    let (query, found) = (query.clone(), found.clone());
    // Only open ones are bounded in number.
    if lead.is_open() {
        detach(tracker, async move |exchange| {
            let entry = query.enter_ledger(costs::held_by(found.object.as_deref()));
            let Fetched::Storable { fill, body, reader, .. } = query.fetch(exchange, lead, &found).await? else {
                return Ok(());
            };
            let cache = query.cache.clone();
            drop((reader, found, query, entry));
            exchange.with_timeout(store_body(exchange, &cache, fill, body, false)).await
        });
    }
}

/// Runs `work` on a task of its own, as an exchange with the same tenant and timeouts and no client to answer.
fn detach(parent: &Tracker, work: impl AsyncFnOnce(&Exchange<'_>) -> Result<(), Failure> + 'static) {
    let tracker = Tracker::for_background(parent.terms.clone());
    spawn(Some(&parent.tenant().account), async move {
        tracker.enter_ledger(true);
        if let Err(failure) = work(&Exchange::in_background(&tracker)).await {
            tracker.note_failure(failure);
        }
    });
}

impl Query {
    pub(super) async fn lead(self: &Rc<Self>, exchange: &Exchange<'_>, lead: Lead, found: &Found) -> ResponseResult {
        let why = found.why_forwarded();
        Ok(match self.fetch(exchange, lead, found).await? {
            Fetched::Storable { head, fill, reader, body } => {
                let content = Content::Arriving(reader, body.remaining());
                let status = if fill.expects_to_store() {
                    CacheStatus::stored(why)
                } else {
                    CacheStatus::forwarded(why, CacheResult::Miss)
                };
                let connection = exchange.take_backend();
                let cache = self.cache.clone();
                exchange.tracker.hold_socket(false);
                // On a task of its own, so that the pace of this client is nobody else's.
                detach(exchange.tracker, async move |exchange| {
                    if let Some(connection) = connection {
                        exchange.hold_backend(connection, StatusCode::OK);
                    }
                    exchange.with_timeout(store_body(exchange, &cache, fill, body, true)).await
                });
                self.reply(exchange, &head, content, status)
            }
            Fetched::Revalidated(head, content) => self.reply(exchange, &head, content, CacheStatus::revalidated(why)),
            Fetched::Other(head, body) => {
                let mut response = attempts::deliver(exchange, head, body);
                CacheStatus::forwarded(why, CacheResult::Miss).add_to(exchange, &mut response.head);
                response
            }
        })
    }

    /// A GET for the whole body, on no condition.
    pub(super) fn plain_request(&self) -> RequestHead {
        let mut request = self.request.clone();
        request.method = Method::GET;
        for name in [Header::IfNoneMatch, Header::IfModifiedSince, Header::IfRange, Header::Range] {
            request.fields.remove(name);
        }
        request
    }

    async fn fetch(&self, exchange: &Exchange<'_>, lead: Lead, found: &Found) -> Result<Fetched, Failure> {
        let earlier = found.object.as_ref();
        let mut to_validate = earlier.filter(|earlier| earlier.head.validators().next().is_some());
        loop {
            let mut request = if earlier.is_some() { self.plain_request() } else { self.request.clone() };
            for (name, value) in to_validate.iter().flat_map(|earlier| earlier.head.validators()) {
                request.fields.set(name.as_str(), value);
            }
            let requested = SystemTime::now();
            let (response, body) = match attempts::send(exchange, &self.destination, &request, Body::default()).await {
                Ok(response) => response,
                Err(failure) => {
                    lead.decline();
                    return Err(failure);
                }
            };
            // A head that cannot be stored is not worth a map, and with no fields it is not admitted.
            let is_modest = response.fields.len() <= MAX_FIELDS;
            let headers = if is_modest { response.fields.to_map() } else { HeaderMap::new() };
            // To admit it is to copy it twice more, and to hash the request for its Vary.
            spend(3 * costs::cost_of(&response.fields) + self.size).await;
            let length = body.remaining();
            let can_store = body.is_delimited() && !response.fields.contains(Header::Trailer) && lead.can_store(length);
            let admit = |status, headers: &_| {
                Head::admit(
                    &self.headers,
                    status,
                    headers,
                    [requested, SystemTime::now()],
                    earlier.map(|earlier| &*earlier.head),
                )
                .map(Arc::new)
            };

            if let Some(earlier) = to_validate.take().filter(|_| response.status == StatusCode::NOT_MODIFIED) {
                // If the 304 is for another body, or makes this one private, only a whole response will do.
                let Some(head) = earlier
                    .head
                    .updated_by(&headers)
                    .filter(|_| is_modest)
                    .and_then(|headers| admit(earlier.head.status, &headers))
                else {
                    continue;
                };
                let object = Arc::new(Object::new(head.clone(), earlier.body.clone()));
                lead.revalidated(&object);
                return Ok(Fetched::Revalidated(head, Content::of(&object)));
            }
            // An error does not replace what may still be served in its place.
            let is_usable =
                |earlier: &Arc<Object>| earlier.head.reuse(&Directives::default(), requested) != Reuse::Forbidden;
            let keeps_earlier = is_server_failure(response.status) && earlier.is_some_and(is_usable);
            if can_store
                && !keeps_earlier
                && let Some(head) = admit(response.status, &headers)
            {
                let (fill, reader) = lead.begin(head.clone(), length);
                return Ok(Fetched::Storable { head, fill, reader, body });
            }
            lead.decline();
            if earlier.is_some() && supersedes(response.status) {
                self.cache.invalidate(found.key);
            }
            return Ok(Fetched::Other(response, body));
        }
    }
}

/// Whether an answer tells that what was stored for its request is no longer the answer.
fn supersedes(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200..=303 | 307 | 308 | 401 | 403 | 404 | 410)
}

/// With `needs_reader`, it stops when the last client leaves.
async fn store_body(exchange: &Exchange<'_>, cache: &TenantCache, mut fill: Fill, mut body: Body, needs_reader: bool) {
    let tracker = exchange.tracker;
    let deserted = fill.deserted();
    let length = body.remaining();
    tracker.note(Event::Responding);
    tracker.note_backlog(Direction::Outward, length.unwrap_or(u64::MAX).min(BUFFERED_BYTES));
    // For its draft.
    let _entry = costs::enter_ledger(tracker.tenant(), Held::socket_and(0));
    let storing = async {
        loop {
            // The client of an empty body leaves at once, and would not wait for the frame that ends it.
            let next = if length == Some(0) { Ok(None) } else { body.next_data().await };
            let Ok(data) = next else {
                fill.note_broken_off();
                return false;
            };
            tracker.note(Event::Moved);
            // Over HTTP/2 the end may come in a frame of its own, and no client waits for that.
            let is_last = data.is_none() || body.is_ended() || body.remaining() == Some(0);
            if is_last {
                exchange.note_response_read();
            }
            let work = work_for(data.as_deref().unwrap_or_default());
            fill.push(&data.unwrap_or_default(), is_last);
            if is_last {
                return true;
            }
            spend(work).await;
            write(tracker, cache, &mut fill).await;
            if !needs_reader && !fill.is_storing() {
                return false;
            }
            fill.keep_pace().await;
        }
    };
    let is_whole = if needs_reader {
        matches!(select(pin!(storing), pin!(deserted)).await, Either::Left((true, _)))
    } else {
        storing.await
    };
    if is_whole {
        write(tracker, cache, &mut fill).await;
    }
}

async fn write(tracker: &Tracker, cache: &TenantCache, fill: &mut Fill) {
    if within(WRITE_PATIENCE, fill.write()).await.is_none() {
        cache.note_timeout();
    }
    costs::bill_disk_time(tracker.tenant(), cache);
}
