//! Gets a request to an endpoint, trying again where that is safe.

use std::rc::Rc;
use std::sync::Arc;

use evenkeel_config::BackendProtocol;
use evenkeel_runtime::Instant;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::{Body, Incoming};

use super::body::{RequestBody, ResponseBody};
use super::progress::{Exchange, Phase, Upload};
use super::rewrite;
use crate::backend::{Backend, Blueprint, Lease};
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
    let is_websocket = rewrite::request(exchange, &destination.blueprint, host, &mut request)?;
    relay(exchange, destination, request.map(Some), is_websocket).await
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
pub(super) fn deliver(exchange: &Rc<Exchange>, mut response: Response<Incoming>) -> Response<ResponseBody> {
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
) -> Result<Response<Incoming>, Failure> {
    let is_replayable = request.method().is_idempotent() && request.body().as_ref().is_none_or(Body::is_end_stream);
    let mut request = request.map(|body| RequestBody::new(body, exchange.clone()));

    // A pooled connection may have gone stale. The second attempt is on a new one, so there is no third.
    let mut may_reuse = true;
    let (response, upgraded) = loop {
        let lease = lease(exchange, backend, may_reuse).await?;
        if !lease.speaks(blueprint) {
            return Err(Failure::BackendClosed);
        }
        let is_reused = lease.is_reused();
        let replay = (is_reused && is_replayable).then(|| copy_of_head(&request));
        let upgraded = is_websocket.then(|| lease.expect_upgrade());
        exchange.phase.set(Phase::Sending);
        exchange.note_progress();
        exchange.hold_socket(blueprint.protocol == BackendProtocol::Http1);
        if let Some(mut entry) = exchange.record.entry() {
            entry.note_id(&request);
            entry.endpoint = Some(lease.address());
        }
        let sent = lease.send(request);
        exchange.lease.replace(Some(lease));

        let outcome = exchange.in_time(sent).await;
        let lease = exchange.lease.borrow();
        let lease = lease.as_ref().ok_or(Failure::BackendClosed)?;
        let mut error = match outcome.inspect_err(|_| lease.retire())? {
            Ok(response) => {
                lease.note_answer();
                break (response, upgraded);
            }
            Err(error) => error,
        };
        match exchange.upload.get() {
            Upload::Broken => return Err(Failure::MalformedRequest),
            Upload::TooLarge => return Err(Failure::BodyTooLarge),
            _ => {}
        }
        let failure = if error.error().is_parse() { Failure::MalformedResponse } else { Failure::BackendClosed };
        let replay = replay.filter(|_| failure == Failure::BackendClosed);
        let replay = replay.map(|head| head.map(|()| RequestBody::new(None, exchange.clone())));
        match error.take_message().filter(|_| may_reuse).or(replay) {
            Some(again) => (request, may_reuse) = (again, false),
            None => {
                lease.note_no_answer();
                return Err(failure);
            }
        }
    };

    if let Some(upgraded) = upgraded.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        exchange.tunnel.replace(Some(exchange.in_time(upgraded).await?.map_err(|_| Failure::BackendClosed)?));
    }
    Ok(response)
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

pub(super) fn copy_of_head<B>(request: &Request<B>) -> Request<()> {
    let mut copy = Request::new(());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    copy
}
