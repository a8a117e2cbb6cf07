//! An exchange of a tenant that has a cache.

mod costs;
mod fetch;
mod key;
mod reply;
mod transfer;

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_cache::{Body as Stored, Directives, FetchRole, Key, Object, Outcome, Reuse, TenantCache, has_validators};
use evenkeel_core::failure::Failure;
use evenkeel_core::head::{Header, RequestHead};
use evenkeel_runtime::{Deadline, Instant, Timer, count_work, poll_gather, spend};
use http::header::{RANGE, VARY};
use http::{HeaderMap, Method, StatusCode};

pub(super) use self::key::key_of;
use self::reply::{CacheStatus, Content, Selected};
use super::Response;
use super::attempts::{self, Destination};
use super::state::Exchange;
use crate::body::Body;
use crate::tenant::{CacheResult, Held, LedgerEntry, Tenant};

/// A request waits this long for one disk operation, and then goes to the backend.
const DISK_PATIENCE: Duration = Duration::from_millis(500);
/// It waits this long for another's fetch to have a head, and then fetches for itself.
const FOLLOWER_PATIENCE: Duration = Duration::from_secs(5);
/// Fetches that a request may wait for in vain, because their leaders leave or they are of other variants.
const MAX_JOINS: usize = 3;

/// All that the cache reads of a request, when the stored response has no `Vary`.
const CONDITIONS: [Header; 6] = [
    Header::CacheControl,
    Header::IfModifiedSince,
    Header::IfNoneMatch,
    Header::IfRange,
    Header::Pragma,
    Header::Range,
];

type ResponseResult = Result<Response, Failure>;

/// A GET or HEAD with no body, as the backend would get it.
struct Query {
    tenant: Rc<Tenant>,
    cache: Arc<TenantCache>,
    destination: Destination,
    request: RequestHead,
    /// Its fields again, in the form that the cache reads.
    headers: HeaderMap,
    /// About how many bytes each of those two takes.
    size: usize,
}

/// What a lookup found, and the key under which the request's variant belongs.
#[derive(Clone)]
struct Found {
    key: Key,
    object: Option<Arc<Object>>,
    is_other_variant: bool,
}

/// The quick way to a hit, for a fresh object that is at hand and is the same for every request.
pub(super) fn fresh_at_hand(
    exchange: &Exchange<'_>,
    cache: &TenantCache,
    key: Key,
    destination: &Destination,
    request: &RequestHead,
    body: &Body,
) -> Option<Response> {
    if !is_query(destination, request, body) {
        return None;
    }
    let object = find_at_once(cache, key).filter(|object| !object.head.headers.contains_key(VARY))?;
    let Stored::Memory(bytes) = &object.body else { return None };
    let conditions = request.fields.to_map_of(|field| field.known.is_some_and(|header| CONDITIONS.contains(&header)));
    let now = SystemTime::now();
    if object.head.reuse(&Directives::of(&conditions), now) != Reuse::Allowed {
        return None;
    }
    let status = CacheStatus::hit(object.head.time_to_live(now));
    let length = Some(bytes.len() as u64);
    Some(Selected::new(exchange, &request.method, &conditions, &object.head, length, status).with_bytes(bytes))
}

pub(super) async fn serve(
    exchange: &Exchange<'_>,
    cache: Arc<TenantCache>,
    key: Key,
    destination: Destination,
    request: &RequestHead,
    body: Body,
) -> ResponseResult {
    let tenant = exchange.tracker.tenant();
    costs::bill_disk_time(tenant, &cache);
    if is_query(&destination, request, &body) {
        let size = request.target().len() + costs::cost_of(&request.fields);
        spend(size).await;
        let headers = request.fields.to_map();
        let query = Query { tenant: tenant.clone(), cache, destination, request: request.clone(), headers, size };
        return query.answer(exchange, key).await;
    }
    let mut response = Box::pin(attempts::forward(exchange, &destination, request, body)).await?;
    let status = response.head.status;
    if !request.method.is_safe() && (status.is_success() || status.is_redirection()) {
        cache.invalidate(key);
    }
    let why = if is_read(request) { "bypass" } else { "method" };
    CacheStatus::forwarded(why, CacheResult::Bypass).add_to(exchange, &mut response.head);
    Ok(response)
}

fn find_at_once(cache: &TenantCache, key: Key) -> Option<Arc<Object>> {
    cache.find_in_memory(key).or_else(|| {
        let object = cache.find_in_open_file(key)?;
        // A unit for every four bytes, to copy them and then to verify them.
        count_work(object.body.length() as usize / 2);
        Some(object)
    })
}

fn is_read(request: &RequestHead) -> bool {
    matches!(request.method, Method::GET | Method::HEAD)
}

/// What RFC 5861 calls an error.
fn is_server_failure(status: StatusCode) -> bool {
    matches!(status.as_u16(), 500 | 502..=504)
}

/// Whether the cache may answer it, and store its response.
fn is_query(destination: &Destination, request: &RequestHead, body: &Body) -> bool {
    let has_preconditions =
        request.fields.contains(Header::IfMatch) || request.fields.contains(Header::IfUnmodifiedSince);
    is_read(request)
        && body.is_ended()
        && !has_preconditions
        && !destination.options.upgrades
        && !destination.is_private
}

async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let deadline = Deadline::new(Instant::now() + limit, Duration::from_millis(10));
    Timer::default().limit(|| Some(deadline), work).await
}

impl Query {
    async fn wait_for_disk<T>(&self, operation: impl Future<Output = Option<T>>) -> Option<T> {
        let outcome = within(DISK_PATIENCE, operation).await;
        if outcome.is_none() {
            self.cache.note_timeout();
        }
        costs::bill_disk_time(&self.tenant, &self.cache);
        outcome.flatten()
    }

    /// Counts itself, the copy of it that goes to the backend, and `more`, while the current task keeps the result.
    fn enter_ledger(&self, more: Held) -> LedgerEntry {
        costs::enter_ledger(&self.tenant, Held { bytes: more.bytes + 3 * self.size as u64, ..more })
    }

    async fn answer(self, exchange: &Exchange<'_>, key: Key) -> ResponseResult {
        let directives = Directives::of(&self.headers);
        let found = self.look_up(key).await;
        let now = SystemTime::now();
        let reuse = found.object.as_ref().map_or(Reuse::Forbidden, |object| object.head.reuse(&directives, now));
        let query = Rc::new(self);
        match (reuse, &found.object) {
            (Reuse::Allowed | Reuse::WhileRevalidating, Some(object)) => {
                if reuse == Reuse::WhileRevalidating {
                    fetch::in_background(exchange.tracker, &query, &found);
                }
                Ok(query.reply(
                    exchange,
                    &object.head,
                    Content::of(object),
                    CacheStatus::hit(object.head.time_to_live(now)),
                ))
            }
            _ if directives.only_if_cached => Err(Failure::NotCached),
            (Reuse::OnError, Some(object)) => match Box::pin(query.miss(exchange, found.clone(), &directives)).await {
                Ok(response) if !is_server_failure(response.head.status) => Ok(response),
                failed => {
                    drop(failed);
                    exchange.drop_backend();
                    Ok(query.reply(exchange, &object.head, Content::of(object), CacheStatus::in_place_of_error()))
                }
            },
            _ => Box::pin(query.miss(exchange, found, &directives)).await,
        }
    }

    async fn look_up(&self, key: Key) -> Found {
        let first = self.find(key).await;
        match first.as_ref().and_then(|first| first.head.other_variant(key, &self.headers)) {
            None => Found { key, object: first, is_other_variant: false },
            Some(key) => self.look_up_variant(key).await,
        }
    }

    async fn look_up_variant(&self, key: Key) -> Found {
        // Each comparison with a Vary may hash all of the request.
        spend(self.size).await;
        // The backend may have changed its Vary since the first variant.
        let object = self.find(key).await.filter(|object| object.head.other_variant(key, &self.headers).is_none());
        Found { key, object, is_other_variant: true }
    }

    async fn find(&self, key: Key) -> Option<Arc<Object>> {
        if let Some(object) = find_at_once(&self.cache, key) {
            return Some(object);
        }
        let _entry = self.enter_ledger(Held::default());
        // A fetch may have ended while the disk was being read.
        Box::pin(self.wait_for_disk(self.cache.find_on_disk(key, poll_fn(poll_gather))))
            .await
            .or_else(|| self.cache.find_in_memory(key))
    }

    async fn miss(
        self: &Rc<Self>,
        exchange: &Exchange<'_>,
        mut found: Found,
        directives: &Directives,
    ) -> ResponseResult {
        let headers = &self.headers;
        exchange.tracker.hold_socket(false);
        let mut _entry = self.enter_ledger(costs::held_by(found.object.as_deref()));
        if self.request.method == Method::HEAD || headers.contains_key(RANGE) || directives.no_store {
            let mut response = attempts::forward(exchange, &self.destination, &self.request, Body::default()).await?;
            CacheStatus::forwarded(found.why_forwarded(), CacheResult::Miss).add_to(exchange, &mut response.head);
            return Ok(response);
        }
        // The answer to a client's own validators may be a 304, which is of no use to anyone else.
        let may_share = !directives.no_cache && (found.object.is_some() || !has_validators(headers));
        for _ in 0..if may_share { MAX_JOINS } else { 0 } {
            let mut reader = match self.cache.join_fetch(found.key) {
                FetchRole::Lead(lead) => return self.lead(exchange, lead, &found).await,
                FetchRole::Follow(reader) => reader,
            };
            let (head, content) = match exchange.with_timeout(within(FOLLOWER_PATIENCE, reader.outcome())).await? {
                Some(Outcome::Streaming(head, length)) => (head, Content::Arriving(reader, length)),
                Some(Outcome::Revalidated(object)) => (object.head.clone(), Content::of(&object)),
                Some(Outcome::Abandoned) => continue,
                Some(Outcome::Declined) | None => break,
            };
            spend(self.size).await;
            match head.other_variant(found.key, headers) {
                None if head.reuse(directives, SystemTime::now()) == Reuse::Allowed => {
                    return Ok(self.reply(exchange, &head, content, CacheStatus::collapsed(found.why_forwarded())));
                }
                Some(key) if !found.is_other_variant => {
                    drop(content);
                    found = self.look_up_variant(key).await;
                    _entry = self.enter_ledger(costs::held_by(found.object.as_deref()));
                    let is_usable =
                        |object: &&Arc<Object>| object.head.reuse(directives, SystemTime::now()) == Reuse::Allowed;
                    if let Some(object) = found.object.as_ref().filter(is_usable) {
                        return Ok(self.reply(
                            exchange,
                            &object.head,
                            Content::of(object),
                            CacheStatus::collapsed("vary-miss"),
                        ));
                    }
                }
                _ => break,
            }
        }
        self.lead(exchange, self.cache.lead_alone(found.key), &found).await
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
