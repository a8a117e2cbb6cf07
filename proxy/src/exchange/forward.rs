//! Gets a request to an endpoint, trying again where that is safe.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use evenkeel_config::BackendProtocol;
use evenkeel_runtime::Instant;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::{Body, Incoming};

use super::body::{RequestBody, ResponseBody};
use super::progress::{Exchange, Phase, Upload};
use super::rewrite;
use crate::backend::{Backend, BackendBody, Blueprint, Lease, Unanswered};
use crate::failure::Failure;
use crate::headers;

/// Endpoints that one request tries to connect to.
const MAX_CONNECTS: usize = 3;

pub(super) struct Destination {
    pub(super) backend: Rc<Backend>,
    /// As it was when the request was rewritten for it.
    pub(super) blueprint: Arc<Blueprint>,
}

pub(super) async fn forward(
    exchange: &Rc<Exchange>,
    destination: &Destination,
    host: &HeaderValue,
    mut request: Request<Incoming>,
) -> Result<Response<ResponseBody>, Failure> {
    let wishes = rewrite::clean_request(exchange, &destination.blueprint, &mut request)?;
    rewrite::complete_request(exchange, &destination.blueprint, host, wishes, &mut request)?;
    relay(exchange, destination, request.map(Some), wishes.websocket).await
}

/// For a request that has been rewritten.
pub(super) async fn relay(
    exchange: &Rc<Exchange>,
    destination: &Destination,
    request: Request<Option<Incoming>>,
    is_websocket: bool,
) -> Result<Response<ResponseBody>, Failure> {
    let mut response = send(exchange, destination, request, is_websocket).await?;
    rewrite::response(&mut response, is_websocket)?;
    Ok(deliver(exchange, response))
}

/// For a response that has been rewritten.
pub(super) fn deliver(exchange: &Rc<Exchange>, mut response: Response<BackendBody>) -> Response<ResponseBody> {
    rewrite::clean_response(exchange, response.headers_mut());
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        headers::add_websocket_upgrade(response.headers_mut());
    }
    response.map(|body| ResponseBody::from_backend(body, exchange.clone()))
}

/// Gives the response as the backend sent it.
pub(super) async fn send(
    exchange: &Rc<Exchange>,
    Destination { backend, blueprint }: &Destination,
    request: Request<Option<Incoming>>,
    is_websocket: bool,
) -> Result<Response<BackendBody>, Failure> {
    let is_replayable = request.method().is_idempotent() && request.body().as_ref().is_none_or(Body::is_end_stream);
    let (mut head, body) = request.into_parts();
    let mut body = RequestBody::new(body, exchange.clone());

    // A pooled connection may have gone stale. The second attempt is on a new one, so there is no third.
    let mut may_reuse = true;
    loop {
        let lease = lease(exchange, backend, may_reuse).await?;
        if !lease.speaks(blueprint) {
            return Err(Failure::BackendClosed);
        }
        exchange.phase.set(Phase::Sending);
        exchange.note_progress();
        exchange.hold_socket(blueprint.protocol == BackendProtocol::Http1);
        if let Some(mut entry) = exchange.record.entry() {
            entry.note_id(&head.headers);
            entry.endpoint = Some(lease.address());
        }
        let sent = pin!(lease.send(head, body, lease.is_reused() && is_replayable));
        exchange.lease.replace(Some(lease));

        let outcome = exchange.in_time(sent).await;
        let lease = exchange.lease.borrow();
        let lease = lease.as_ref().ok_or(Failure::BackendClosed)?;
        let Unanswered { failure, request } = match outcome.inspect_err(|_| lease.retire())? {
            Ok(response) => {
                lease.note_answer();
                if is_websocket && response.status() == StatusCode::SWITCHING_PROTOCOLS {
                    exchange.tunnel.replace(Some(lease.take_stream().ok_or(Failure::BackendClosed)?));
                }
                return Ok(response);
            }
            Err(unanswered) => unanswered,
        };
        match exchange.upload.get() {
            Upload::Broken => return Err(Failure::MalformedRequest),
            Upload::TooLarge => return Err(Failure::BodyTooLarge),
            _ => {}
        }
        let Some(again) = request.filter(|_| may_reuse) else {
            lease.note_no_answer();
            return Err(failure);
        };
        (head, body, may_reuse) = (again.0, again.1.unwrap_or_else(|| RequestBody::new(None, exchange.clone())), false);
    }
}

async fn lease(exchange: &Exchange, backend: &Backend, may_reuse: bool) -> Result<Lease, Failure> {
    let (mut tried, mut last_failure) = (Vec::new(), Failure::NoEndpoints);
    while tried.len() < MAX_CONNECTS
        && let Some(claim) = backend.pick(&tried)
    {
        let claim = match if may_reuse { claim.reuse(&exchange.terms) } else { Err(claim) } {
            Ok(lease) => return Ok(lease),
            Err(claim) => claim,
        };
        let endpoint = claim.endpoint().clone();
        exchange.hold_socket(true);
        exchange.phase.set(Phase::Connecting { since: Instant::now() });
        match exchange.in_time(Box::pin(claim.connect(&exchange.terms))).await.flatten() {
            Ok(lease) => return Ok(lease),
            Err(Failure::TotalTimeout) => return Err(Failure::TotalTimeout),
            Err(failure) => last_failure = failure,
        }
        endpoint.set_aside();
        tried.push(endpoint.address);
    }
    Err(last_failure)
}
