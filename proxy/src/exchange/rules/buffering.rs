//! Reads a request's body into memory before any of it is sent, and gives a mirror its copy.

use std::future::pending;
use std::task::{Poll, ready};

use evenkeel_core::deadlines::Event;
use evenkeel_core::failure::Failure;
use evenkeel_core::features::request_edits::RequestEdits;
use evenkeel_core::head::{Header, RequestHead, ResponseHead};
use evenkeel_runtime::spawn;
use http::{StatusCode, Version};

use super::Stages;
use crate::body::{Body, BodyError, BufferedBody};

/// Past this, the backend gets what there is, and the rest as it comes.
const MAX_BUFFERED: u64 = 8 << 20;
/// A tenant's on one worker. Further requests are not mirrored.
const MAX_MIRRORS: usize = 256;

impl Stages<'_> {
    pub(super) async fn take_body(
        &self,
        head: &mut RequestHead,
        mut body: Body,
        mirror: Option<RequestEdits>,
    ) -> Result<Body, Failure> {
        let options = &self.rules.options;
        let mirror = mirror.zip(options.mirror.as_deref());
        let wants_copy = mirror.as_ref().is_some_and(|(_, config)| config.has_body);
        let mut copy = (body.is_ended() || !wants_copy).then(Body::default);
        let fits = body.remaining().is_none_or(|length| length <= MAX_BUFFERED);
        if (options.buffers_request || wants_copy) && fits && !body.is_ended() {
            let buffered = Box::pin(self.buffer(head, body)).await?;
            copy = copy.or_else(|| buffered.copy());
            body = Body::Buffered(Box::new(buffered));
        }
        let tenant = self.exchange.tracker.tenant();
        if let Some(((edits, config), copy)) = mirror.zip(copy)
            && let Some(permit) = tenant.mirrors.permit(MAX_MIRRORS)
        {
            let request = self.subrequest(&config.request, head, edits);
            spawn(Some(&tenant.account), async move {
                let _ = request.send(copy).await;
                drop(permit);
            });
        }
        Ok(body)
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
