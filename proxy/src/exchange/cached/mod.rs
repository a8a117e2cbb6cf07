//! An exchange of a tenant that has a cache.

mod fetch;
mod key;
mod reply;
mod transfer;

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_cache::{Boarding, Directives, Key, Object, Outcome, Reuse, Shelf, has_validators};
use evenkeel_runtime::{Alarm, Deadline, Instant, poll_gather};
use http::header::{IF_MATCH, IF_UNMODIFIED_SINCE, RANGE, VARY};
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use hyper::body::{Body, Incoming};

use self::reply::{Content, Report};
use super::body::ResponseBody;
use super::forward::{self, Destination};
use super::progress::Exchange;
use super::rewrite;
use crate::failure::Failure;
use crate::observe::CacheResult;

/// A request waits this long for one disk operation, and then goes to the backend.
const DISK_PATIENCE: Duration = Duration::from_millis(500);
/// It waits this long for another's fetch to have a head, and then fetches for itself.
const FOLLOWER_PATIENCE: Duration = Duration::from_secs(5);
/// Fetches that a request may wait for in vain, because their leaders leave or they are of other variants.
const MAX_BOARDINGS: usize = 3;

type Answer = Result<Response<ResponseBody>, Failure>;

/// A GET or HEAD with no body, as the backend would get it.
struct Query {
    shelf: Arc<Shelf>,
    destination: Destination,
    request: Request<()>,
}

/// What a lookup found, and the key under which the request's variant belongs.
#[derive(Clone)]
struct Found {
    key: Key,
    object: Option<Arc<Object>>,
    is_other_variant: bool,
}

pub(super) async fn serve(
    exchange: &Rc<Exchange>,
    shelf: Arc<Shelf>,
    backend_name: &str,
    destination: Destination,
    host: &HeaderValue,
    mut request: Request<Incoming>,
) -> Answer {
    let wishes = rewrite::clean_request(exchange, &destination.blueprint, &mut request)?;
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    let has_preconditions = [IF_MATCH, IF_UNMODIFIED_SINCE].iter().any(|name| request.headers().contains_key(name));
    let is_query = is_read && !wishes.websocket && !has_preconditions && request.body().is_end_stream();
    let early_key = key::is_known_early(exchange).then(|| key::of(exchange, backend_name, host, &request));
    if is_query && let Some((object, report)) = early_key.and_then(|key| plain_hit(&shelf, key, request.headers())) {
        // Its body is in memory, so nothing will send this unfinished request to a backend.
        let query = Rc::new(Query { shelf, destination, request: request.map(drop) });
        return Ok(query.reply(exchange, &object.head, Content::of(&object), report));
    }
    rewrite::complete_request(exchange, &destination.blueprint, host, wishes, &mut request)?;
    let key = early_key.unwrap_or_else(|| key::of(exchange, backend_name, host, &request));
    debug_assert_eq!(key, key::of(exchange, backend_name, host, &request));
    if is_query {
        return Box::pin(Query { shelf, destination, request: request.map(drop) }.answer(exchange, key)).await;
    }

    let is_unsafe = !request.method().is_safe();
    let mut response = Box::pin(forward::relay(exchange, &destination, request.map(Some), wishes.websocket)).await?;
    if is_unsafe && (response.status().is_success() || response.status().is_redirection()) {
        shelf.invalidate(key);
    }
    Report::forwarded(if is_read { "bypass" } else { "method" }, CacheResult::Bypass)
        .add_to(exchange, response.headers_mut());
    Ok(response)
}

/// A fresh object in memory that is the same for every request, whatever headers the proxy would add to this one.
fn plain_hit(shelf: &Shelf, key: Key, request: &HeaderMap) -> Option<(Arc<Object>, Report)> {
    let object = shelf.find_in_memory(key).filter(|object| !object.head.headers.contains_key(VARY))?;
    let now = SystemTime::now();
    let is_fresh = object.head.reuse(&Directives::of(request), now) == Reuse::Allowed;
    is_fresh.then(|| Report::hit(object.head.time_to_live(now))).map(|report| (object, report))
}

async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let deadline = Deadline::new(Instant::now() + limit, Duration::from_millis(10));
    Alarm::default().limit(|| Some(deadline), work).await
}

async fn from_disk<T>(shelf: &Shelf, operation: impl Future<Output = Option<T>>) -> Option<T> {
    let outcome = within(DISK_PATIENCE, operation).await;
    if outcome.is_none() {
        shelf.note_timeout();
    }
    outcome.flatten()
}

impl Query {
    async fn answer(self, exchange: &Rc<Exchange>, key: Key) -> Answer {
        let directives = Directives::of(self.request.headers());
        let found = self.look_up(key).await;
        let now = SystemTime::now();
        let reuse = found.object.as_ref().map_or(Reuse::Forbidden, |object| object.head.reuse(&directives, now));
        let query = Rc::new(self);
        match (reuse, &found.object) {
            (Reuse::Allowed | Reuse::WhileRevalidating, Some(object)) => {
                if reuse == Reuse::WhileRevalidating {
                    fetch::in_background(exchange, &query, &found);
                }
                Ok(query.reply(exchange, &object.head, Content::of(object), Report::hit(object.head.time_to_live(now))))
            }
            _ if directives.only_if_cached => Err(Failure::NotCached),
            (Reuse::OnError, Some(object)) => match Box::pin(query.miss(exchange, found.clone(), &directives)).await {
                Ok(response) if !matches!(response.status().as_u16(), 500 | 502..=504) => Ok(response),
                failed => {
                    drop(failed);
                    exchange.lease.take();
                    Ok(query.reply(exchange, &object.head, Content::of(object), Report::in_place_of_error()))
                }
            },
            _ => Box::pin(query.miss(exchange, found, &directives)).await,
        }
    }

    async fn look_up(&self, key: Key) -> Found {
        let first = self.find(key).await;
        match first.as_ref().and_then(|first| first.head.other_variant(key, self.request.headers())) {
            None => Found { key, object: first, is_other_variant: false },
            Some(key) => self.look_up_variant(key).await,
        }
    }

    async fn look_up_variant(&self, key: Key) -> Found {
        // The backend may have changed its Vary since the first variant.
        let object =
            self.find(key).await.filter(|object| object.head.other_variant(key, self.request.headers()).is_none());
        Found { key, object, is_other_variant: true }
    }

    async fn find(&self, key: Key) -> Option<Arc<Object>> {
        if let Some(object) = self.shelf.find_in_memory(key) {
            return Some(object);
        }
        // A fetch may have ended while the disk was being asked.
        Box::pin(from_disk(&self.shelf, self.shelf.find_on_disk_in_company(key, poll_fn(poll_gather))))
            .await
            .or_else(|| self.shelf.find_in_memory(key))
    }

    async fn miss(self: &Rc<Self>, exchange: &Rc<Exchange>, mut found: Found, directives: &Directives) -> Answer {
        let headers = self.request.headers();
        if self.request.method() == Method::HEAD || headers.contains_key(RANGE) || directives.no_store {
            let mut response =
                forward::relay(exchange, &self.destination, self.request.clone().map(|()| None), false).await?;
            Report::forwarded(found.why_forwarded(), CacheResult::Miss).add_to(exchange, response.headers_mut());
            return Ok(response);
        }
        // The answer to a client's own validators may be a 304, which is of no use to anyone else.
        let may_share = !directives.no_cache && (found.object.is_some() || !has_validators(headers));
        for _ in 0..if may_share { MAX_BOARDINGS } else { 0 } {
            let mut reader = match self.shelf.board(found.key) {
                Boarding::Lead(lead) => return self.lead(exchange, lead, &found).await,
                Boarding::Follow(reader) => reader,
            };
            let (head, content) = match exchange.in_time(within(FOLLOWER_PATIENCE, reader.outcome())).await? {
                Some(Outcome::Streaming(head, length)) => (head, Content::Arriving(reader, length)),
                Some(Outcome::Revalidated(object)) => (object.head.clone(), Content::of(&object)),
                Some(Outcome::Abandoned) => continue,
                Some(Outcome::Declined) | None => break,
            };
            match head.other_variant(found.key, headers) {
                None if head.reuse(directives, SystemTime::now()) == Reuse::Allowed => {
                    return Ok(self.reply(exchange, &head, content, Report::collapsed(found.why_forwarded())));
                }
                Some(key) if !found.is_other_variant => {
                    found = self.look_up_variant(key).await;
                    let is_usable =
                        |object: &&Arc<Object>| object.head.reuse(directives, SystemTime::now()) == Reuse::Allowed;
                    if let Some(object) = found.object.as_ref().filter(is_usable) {
                        return Ok(self.reply(
                            exchange,
                            &object.head,
                            Content::of(object),
                            Report::collapsed("vary-miss"),
                        ));
                    }
                }
                _ => break,
            }
        }
        self.lead(exchange, self.shelf.lead_alone(found.key), &found).await
    }
}

impl Found {
    /// In the words of RFC 9211.
    fn why_forwarded(&self) -> &'static str {
        match &self.object {
            Some(object) if object.head.time_to_live(SystemTime::now()) > 0 => "request",
            Some(_) => "stale",
            None if self.is_other_variant => "vary-miss",
            None => "uri-miss",
        }
    }
}
