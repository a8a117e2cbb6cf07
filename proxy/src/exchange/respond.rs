//! Gives a response its last edits, and writes it.

use std::cell::RefCell;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use evenkeel_core::direction::Direction;
use evenkeel_core::failure::Failure;
use evenkeel_core::head::{Header, RequestHead, ResponseHead};
use evenkeel_core::policy::Policies;
use evenkeel_core::reply::Reply;
use http::{Method, StatusCode, Version};

use super::pump::{Pump, PumpError};
use super::state::Exchange;
use super::{Client, Ending, Responder, Response};
use crate::body::BodyError;
use crate::tenant::Tenant;

/// The head and the text with which to turn away a connection that has no request to answer.
pub(crate) fn refusal(client: &Client, tenant: &Tenant, failure: Failure) -> (ResponseHead, &'static str) {
    let (mut head, text) = failure.response();
    finish_head(client, tenant, &mut head, &Policies::default());
    tenant.note(failure);
    tenant.counts.borrow_mut().traffic.count_response(head.status, None);
    (head, text)
}

pub(super) fn to_failure(exchange: &Exchange<'_>, request: &RequestHead, failure: Failure) -> Response {
    to_reply(exchange, request, failure.into())
}

pub(super) fn to_reply(exchange: &Exchange<'_>, request: &RequestHead, reply: Reply) -> Response {
    let Reply { mut head, text, failure } = reply;
    exchange.drop_backend();
    if let Some(failure) = failure {
        exchange.tracker.note_failure(failure);
    }
    // Some gRPC clients would read the text as a broken message, and so miss the status.
    let text = if request.version == Version::HTTP_2 && request.is_grpc() { Bytes::new() } else { text };
    if head.has_body(&Method::GET) {
        head.fields.append(Header::ContentLength, text.len().to_string());
    }
    Response { head, body: text.into(), is_metered: false }
}

pub(super) async fn send(
    exchange: &Exchange<'_>,
    client: &Client,
    responder: &dyn Responder,
    request: &RequestHead,
    response: Response,
    policies: &Policies,
) -> Ending {
    let tracker = exchange.tracker;
    let Response { mut head, body, is_metered } = response;
    let is_switching = head.status == StatusCode::SWITCHING_PROTOCOLS;
    finish_head(client, tracker.tenant(), &mut head, policies);
    tracker.note_response(head.status);
    let body = head.has_body(&request.method).then_some(body);
    let Ok(writer) = responder.send_head(&head, body.as_ref()) else { return Ending::Unfinished };
    drop(head);

    let mut pump = Pump::new(Direction::Outward, body.unwrap_or_default(), writer, tracker, is_metered);
    let on_last_frame = || {
        // Before the last write, since the client's next request may follow that at once.
        tracker.end_flight();
        if !is_switching {
            exchange.note_response_read();
        }
    };
    let failure = match exchange.wait(|cx| pump.poll(exchange, cx, on_last_frame)).await {
        Ok(Ok(())) => return finish(exchange, is_switching).await,
        Ok(Err(PumpError::Write)) => return Ending::Unfinished,
        Ok(Err(PumpError::Read(error @ (BodyError::Closed | BodyError::Malformed)))) => {
            exchange.note_broken_response(error);
            Failure::BackendClosed
        }
        Ok(Err(PumpError::Read(BodyError::Failed(failure)))) | Err(failure) => failure,
    };
    tracker.note_failure(failure);
    if failure.is_timeout() {
        return Ending::TimedOut;
    }
    pump.reset();
    Ending::Unfinished
}

async fn finish(exchange: &Exchange<'_>, is_switching: bool) -> Ending {
    exchange.note_responded();
    if let Err(failure) = exchange.finish_upload().await {
        exchange.tracker.note_failure(failure);
    }
    let backend = exchange.take_backend().filter(|_| is_switching).and_then(|connection| connection.into_stream());
    backend.map_or(Ending::Complete, Ending::Switched)
}

fn finish_head(client: &Client, tenant: &Tenant, head: &mut ResponseHead, policies: &Policies) {
    client.edit(tenant, |editor| editor.edit_response(head, policies));
    if !head.fields.contains(Header::Date) {
        add_date(head);
    }
}

/// RFC 9110 6.6.1. The text is made once a second.
fn add_date(head: &mut ResponseHead) {
    thread_local!(static LATEST: RefCell<(u64, String)> = const { RefCell::new((u64::MAX, String::new())) });
    let now = SystemTime::now().max(UNIX_EPOCH);
    let second = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    LATEST.with_borrow_mut(|(made_in, text)| {
        if *made_in != second {
            *made_in = second;
            *text = httpdate::fmt_http_date(now);
        }
        head.fields.append(Header::Date, text);
    });
}
