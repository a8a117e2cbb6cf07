//! Turns a client's head into the backend's, and back. Removals come first, so none can remove what is added.

use evenkeel_config::BackendProtocol;
use http::header::{CONTENT_LENGTH, EXPECT, HOST, TE, TRANSFER_ENCODING};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri, Version};
use hyper::body::{Body, Incoming};

use super::progress::Exchange;
use crate::backend::{BackendBody, Blueprint};
use crate::failure::Failure;
use crate::headers::{self, HOP_BY_HOP, forwarded, strip};

/// What a client asked of this hop, and is asked of the next in turn.
#[derive(Clone, Copy)]
pub(super) struct Wishes {
    pub(super) websocket: bool,
    trailers: bool,
}

/// The removals, and the route's change to the path. `complete_request` must follow before a backend gets it.
pub(super) fn clean_request(
    exchange: &Exchange,
    backend: &Blueprint,
    request: &mut Request<Incoming>,
) -> Result<Wishes, Failure> {
    let is_websocket = request.version() == Version::HTTP_11
        && backend.protocol == BackendProtocol::Http1
        && request.body().is_end_stream()
        && headers::is_websocket_upgrade(request.headers());
    request.extensions_mut().clear();
    exchange.filters.edit_target(request.uri_mut())?;

    let headers = request.headers_mut();
    let takes_trailers = headers::has_token(headers, TE, "trailers");
    let (client, tables) = (&exchange.client, exchange.client.payer.worker.tables());
    let own = exchange.terms.tenant.strip.borrow();
    let trusted = &tables.settings.trusted_peers;
    headers::remove_those_named_by_connection(headers);
    if forwarded::is_trusted(client.peer.address, trusted) {
        strip(headers, [&HOP_BY_HOP, &tables.strip.request, &own.request]);
        forwarded::remove_imitations(headers);
    } else {
        strip(headers, [&HOP_BY_HOP, &tables.strip.request, &own.request, &forwarded::CLAIMS]);
    }
    // hyper tells the client to go on when the body is first read, which is once there is a backend to take it.
    headers.remove(EXPECT);
    Ok(Wishes { websocket: is_websocket, trailers: takes_trailers })
}

pub(super) fn complete_request<B>(
    exchange: &Exchange,
    backend: &Blueprint,
    host: &HeaderValue,
    wishes: Wishes,
    request: &mut Request<B>,
) -> Result<(), Failure> {
    let (client, headers) = (&exchange.client, request.headers_mut());
    client.origin.add_to(headers, host, &client.payer.worker.tables().settings.trusted_peers);
    headers::ensure_request_id(headers);
    if wishes.trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if wishes.websocket {
        headers::add_websocket_upgrade(headers);
    }
    exchange.filters.edit_request(headers);
    let host = exchange
        .filters
        .host()
        .map_or_else(|| Ok(host.clone()), HeaderValue::try_from)
        .map_err(|_| Failure::BadHost)?;
    match backend.protocol {
        BackendProtocol::Http1 => {
            headers.insert(HOST, host);
            *request.version_mut() = Version::HTTP_11;
        }
        BackendProtocol::Http2 => {
            headers.remove(HOST);
            let mut target = std::mem::take(request.uri_mut()).into_parts();
            target.scheme = Some(if backend.tls.is_some() { Scheme::HTTPS } else { Scheme::HTTP });
            target.authority = Some(Authority::try_from(host.as_bytes()).map_err(|_| Failure::BadHost)?);
            *request.uri_mut() = Uri::from_parts(target).map_err(|_| Failure::BadPath)?;
            *request.version_mut() = Version::HTTP_2;
        }
    }
    Ok(())
}

/// No proxy puts its claims in trailers, so there they are believed from nobody.
pub(super) fn request_trailers(exchange: &Exchange, trailers: &mut HeaderMap) {
    let (tables, own) = (exchange.client.payer.worker.tables(), exchange.terms.tenant.strip.borrow());
    strip(trailers, [&HOP_BY_HOP, &tables.strip.request, &own.request, &forwarded::CLAIMS]);
}

/// Leaves what a cache may store. `clean_response` comes after that, so a strip list cannot hide a `Set-Cookie` from it.
pub(super) fn response(response: &mut Response<BackendBody>, asked_for_websocket: bool) -> Result<(), Failure> {
    let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    *response.version_mut() = Version::HTTP_11;
    let headers = response.headers_mut();
    if !headers::is_at_most_chunked(headers)
        || switches && !(asked_for_websocket && headers::is_websocket_upgrade(headers))
    {
        return Err(Failure::MalformedResponse);
    }
    // hyper frames the body by what it read, and these lengths would contradict it or repeat themselves.
    if headers.contains_key(TRANSFER_ENCODING) || headers::tokens(headers, CONTENT_LENGTH).nth(1).is_some() {
        headers.remove(CONTENT_LENGTH);
    }
    headers::remove_those_named_by_connection(headers);
    strip(headers, [&HOP_BY_HOP]);
    Ok(())
}

pub(super) fn response_trailers(exchange: &Exchange, trailers: &mut HeaderMap) {
    strip(trailers, [&HOP_BY_HOP]);
    clean_response(exchange, trailers);
}

pub(super) fn clean_response(exchange: &Exchange, fields: &mut HeaderMap) {
    let (tables, own) = (exchange.client.payer.worker.tables(), exchange.terms.tenant.strip.borrow());
    if !(tables.strip.response.is_empty() && own.response.is_empty()) {
        strip(fields, [&tables.strip.response, &own.response]);
    }
}
