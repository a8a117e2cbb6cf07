//! Reads a request's body into memory before any of it is sent.

use std::future::pending;
use std::task::{Poll, ready};

use evenkeel_core::deadlines::Event;
use evenkeel_core::failure::Failure;

use evenkeel_core::head::{Header, RequestHead, ResponseHead};

use http::{StatusCode, Version};

use super::Stages;
use crate::body::{Body, BodyError, BufferedBody};

/// Past this, the backend gets what there is, and the rest as it comes.
const MAX_BUFFERED: u64 = 8 << 20;

impl Stages<'_> {
    pub(super) async fn take_body(&self, head: &mut RequestHead, body: Body) -> Result<Body, Failure> {
        let fits = body.remaining().is_none_or(|length| length <= MAX_BUFFERED);
        if !self.rules.options.buffers_request || !fits || body.is_ended() {
            return Ok(body);
        }
        Ok(Body::Buffered(Box::new(Box::pin(self.buffer(head, body)).await?)))
    }

    async fn buffer(&self, head: &mut RequestHead, body: Body) -> Result<BufferedBody, Failure> {
        let (exchange, tracker) = (self.exchange, self.exchange.tracker);
        if head.version != Version::HTTP_10 && head.fields.has_token(Header::Expect, "100-continue") {
            exchange.pass_on_interim(ResponseHead::new(StatusCode::CONTINUE));
        }
        head.fields.remove(Header::Expect);
        let mut buffered = BufferedBody::new(body, tracker.tenant());
        tracker.note(Event::WaitingForClient(true));
        let filled = exchange.wait(|cx| {
            while buffered.length() <= MAX_BUFFERED && ready!(buffered.poll_fill(cx))? {
                tracker.note(Event::Moved);
                tracker.check_body_length(buffered.length()).map_err(BodyError::Failed)?;
            }
            Poll::Ready(Ok(()))
        });
        let filled = filled.await?;
        tracker.note(Event::WaitingForClient(false));
        match filled {
            Ok(()) => Ok(buffered),
            Err(BodyError::Malformed) => Err(Failure::MalformedRequest),
            Err(BodyError::Failed(failure)) => Err(failure),
            Err(BodyError::Closed) => {
                exchange.note_client_left();
                pending().await
            }
        }
    }
}
