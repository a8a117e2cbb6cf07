//! HTTP/1 to a backend. The task that wants a response writes the request and reads the response itself, so nothing
//! passes between tasks, and a connection holds no buffer while it waits.

mod body;
mod framing;
mod head;
mod link;
mod upload;

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use evenkeel_runtime::{expect_answer, poll_gather, poll_turn};
use http::request::Parts;
use http::{Method, Response, StatusCode};
use hyper::body::Body as _;

pub(crate) use self::body::Body;
use self::head::Head;
pub(super) use self::link::{Link, Slot, reuse, start};
use self::upload::{Outgoing, Upload};
use crate::exchange::RequestBody;
use crate::failure::Failure;

/// On success the request's headers are gone. The error gives the body back if nothing was sent.
pub(super) async fn send(
    link: &Rc<Link>,
    request: &mut Parts,
    body: RequestBody,
) -> Result<Response<Body>, (Failure, Option<Box<RequestBody>>)> {
    // All waiting comes first, so that the last look at a pooled connection is just before the write.
    poll_fn(|cx| if poll_gather(cx).is_ready() { poll_turn(cx) } else { Poll::Pending }).await;
    if link.has_gone_stale() {
        return Err((Failure::BackendClosed, Some(Box::new(body))));
    }
    // A backend that does not expect a body may take it for the next request.
    let is_doubtful = !body.is_end_stream() && matches!(request.method, Method::GET | Method::HEAD);
    if body.is_end_stream() {
        let mut outgoing = Outgoing::from(head::encode(request, Some(0)));
        let written = poll_fn(|cx| link.poll_stream(|stream| outgoing.poll_write(stream, cx))).await;
        written.map_err(|_| (Failure::BackendClosed, None))?;
        drop(body);
        link.finish_half(true);
        expect_answer();
    } else {
        let mut upload = Some(Box::new(Upload::new(request, body)));
        poll_fn(|cx| Poll::Ready(upload.take().map(|upload| link.begin_upload(upload, cx)))).await;
    }
    let Head { parts, framing, keeps_alive } =
        poll_fn(|cx| poll_head(link, request, cx)).await.map_err(|failure| (failure, None))?;
    // After a switch the connection is for the lease's holder to take.
    let body = if parts.status == StatusCode::SWITCHING_PROTOCOLS {
        Body::default()
    } else {
        Body::new(link, framing, keeps_alive && !is_doubtful)
    };
    Ok(Response::from_parts(parts, body))
}

fn poll_head(link: &Link, request: &mut Parts, cx: &mut Context<'_>) -> Poll<Result<Head, Failure>> {
    let polled = link.poll_read(cx, |stream, cx| {
        loop {
            if let Some(parsed) = head::parse(&mut stream.unread, request).transpose() {
                return Poll::Ready(Ok(parsed.map_err(|_| Failure::MalformedResponse)));
            }
            if !ready!(stream.poll_fill(cx))? {
                return Poll::Ready(Ok(Err(Failure::BackendClosed)));
            }
        }
    });
    polled.map(|outcome| outcome.unwrap_or(Err(Failure::BackendClosed)))
}
