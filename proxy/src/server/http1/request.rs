//! One request of an HTTP/1 connection, from its first byte to the end of its response.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use evenkeel_core::buffer::READ_SIZE;
use evenkeel_core::decide::expected_tenant;
use evenkeel_core::failure::Failure;
use evenkeel_core::head::Preview;
use evenkeel_core::http1::{ParseError, ParsedRequest, RequestParser, preview};
use evenkeel_runtime::{Instant, become_newcomer, count_work, poll_turn, switch_account};

use super::responder::Http1Responder;
use super::{End, Http1};
use crate::body::Body;
use crate::exchange::{self, Ending};
use crate::net::Stream;
use crate::server::account::ACTIVE_BYTES;
use crate::server::connection::Next;
use crate::server::http2;
use crate::tenant::{Stage, Tenant};

/// What is parsed in the newcomers' early turn, where nothing cheaper tells the tenant.
const MAX_NEWCOMER_HEAD: usize = 2 << 10;

impl Http1<'_> {
    /// `Ok` if the connection can take another.
    pub(super) async fn serve_request(&mut self) -> Result<(), End> {
        let account = self.account;
        let earlier = account.named_tenant().filter(|_| self.next == Next::Request);
        // In a block, so that the future keeps no room for the request once it has been taken apart.
        let (responder, body, mut routed);
        {
            let request = self.read_request(earlier.as_ref()).await?;
            account.server.count_request();
            responder = Http1Responder::new(&self.stream, &account.server, self.client.peer(), &request);
            body = Body::from_http1(&self.stream, request.framing);
            routed = match exchange::route(&self.client, request.head) {
                Ok(routed) => routed,
                Err(routing) => Box::pin(routing.finish(&self.client)).await,
            };
        }
        account.set_tenant(routed.tracker.tenant());
        account.hold(Stage::Carrying, ACTIVE_BYTES);
        if !account.take_permit(routed.tracker.tenant()) {
            routed.refuse_connection();
            responder.close_afterwards();
        }

        routed.tracker.swap_timer(&mut self.timer);
        // If the task is cancelled in mid-response, the client must not take what it got for the whole.
        self.set_resets_on_drop(true);
        let ending = exchange::serve(&self.client, &mut routed, body, &responder).await;
        self.set_resets_on_drop(false);
        routed.tracker.swap_timer(&mut self.timer);

        self.next = Next::Request;
        self.since = Instant::recent();
        match ending {
            Ending::Complete if responder.keeps_alive() => {}
            Ending::Unfinished if responder.would_look_whole_if_closed() => return Err(End::Reset),
            Ending::Complete | Ending::Unfinished => return Err(End::Close),
            Ending::TimedOut => return Err(End::Reset),
            Ending::Switched(backend) => return Err(End::Tunnel(Box::new((backend, routed.tracker)))),
        }
        self.is_shared |= earlier.is_some_and(|earlier| !Rc::ptr_eq(&earlier, routed.tracker.tenant()));
        if self.is_shared {
            account.newcomer_waits.set(0);
            become_newcomer();
        }
        Ok(())
    }

    /// As soon as it can tell whose the request is, it moves to that tenant's worker and waits for its turn. Until then
    /// it leaves the bytes unread, so that another worker can begin again.
    async fn read_request(&mut self, earlier: Option<&Rc<Tenant>>) -> Result<ParsedRequest, End> {
        let began = Instant::recent();
        let mut expected = earlier.filter(|_| !self.is_shared).cloned();
        if expected.is_none() || self.stream.get().ok_or(End::Gone)?.unread.len() > MAX_NEWCOMER_HEAD {
            self.account.hold(Stage::Opening, ACTIVE_BYTES);
            if self.next == Next::FirstRequest {
                self.wait_for_head(began, poll_protocol).await?;
            }
            expected = self.expected_tenant(preview(&self.stream.get().ok_or(End::Gone)?.unread)).or(expected);
        }
        let mut parser = RequestParser::default();
        let request = match expected {
            Some(tenant) => {
                self.settle_with(&tenant)?;
                switch_account(&tenant.account).await;
                self.wait_for_head(began, |stream, cx| poll_head(&mut parser, stream, cx)).await?
            }
            None => Box::pin(self.read_unnamed_request(began)).await?,
        };
        self.stream.get().ok_or(End::Gone)?.unread.advance(request.length);
        Ok(request)
    }

    /// For one whose first bytes name no tenant. Past a short head it waits its turn among the other unrouted work.
    async fn read_unnamed_request(&mut self, began: Instant) -> Result<ParsedRequest, End> {
        let (account, mut parser) = (self.account, RequestParser::default());
        let poll_short_head = |stream: &mut Stream, cx: &mut Context<'_>| loop {
            if stream.unread.len() > MAX_NEWCOMER_HEAD {
                return Poll::Ready(Ok(None));
            }
            if let Some(request) = parser.parse(&stream.unread)? {
                return Poll::Ready(Ok(Some(request)));
            }
            ready!(poll_more(stream, cx))?;
        };
        let request = match self.wait_for_head(began, poll_short_head).await? {
            Some(request) => request,
            None => {
                let expected = self.expected_tenant(preview(&self.stream.get().ok_or(End::Gone)?.unread));
                switch_account(&expected.unwrap_or_else(|| account.server.config().unrouted.clone()).account).await;
                self.wait_for_head(began, |stream, cx| poll_head(&mut parser, stream, cx)).await?
            }
        };
        if let Some(tenant) = self.expected_tenant(request.head.preview()) {
            self.settle_with(&tenant)?;
            switch_account(&tenant.account).await;
        }
        Ok(request)
    }

    fn expected_tenant(&self, preview: Option<Preview<'_>>) -> Option<Rc<Tenant>> {
        let config = self.account.server.config();
        let name = expected_tenant(&config.router, self.client.peer(), preview?)?;
        Some(config.tenant_or_unrouted(name).clone())
    }

    /// Counts the connection as the tenant's, and checks that this is the worker for it.
    fn settle_with(&self, tenant: &Rc<Tenant>) -> Result<(), End> {
        self.account.set_tenant(tenant);
        if !self.account.take_permit(tenant) {
            return Err(End::Refuse(Failure::TooManyConnections));
        }
        let is_new = self.next == Next::FirstRequest && !self.client.peer().over_tls;
        match self.account.better_place(tenant, is_new) {
            Some(worker) if !self.client.is_tied_to_worker() => Err(End::ToWorker(worker)),
            _ => Ok(()),
        }
    }

    /// Polls `read` under the timeout for a head.
    fn wait_for_head<T>(
        &mut self,
        began: Instant,
        mut read: impl FnMut(&mut Stream, &mut Context<'_>) -> Poll<Result<T, End>>,
    ) -> impl Future<Output = Result<T, End>> {
        poll_fn(move |cx| {
            let mut stream = self.stream.get().ok_or(End::Gone)?;
            if let Poll::Ready(outcome) = read(&mut stream, cx) {
                return Poll::Ready(outcome);
            }
            // A buffer grows by doubling.
            self.account.hold(Stage::Opening, ACTIVE_BYTES.max(2 * stream.unread.len() as u64));
            match self.account.wait_until(began, |timeouts| timeouts.request_header) {
                Some(deadline) if self.timer.has_expired(deadline) => {
                    Poll::Ready(Err(End::Refuse(Failure::HeadTimeout)))
                }
                _ => Poll::Pending,
            }
        })
    }

    fn set_resets_on_drop(&self, resets: bool) {
        if let Some(mut stream) = self.stream.get() {
            stream.socket().resets_on_drop = resets;
        }
    }
}

/// `Ok` for HTTP/1. Where a handshake has chosen the protocol, the client is held to it.
fn poll_protocol(stream: &mut Stream, cx: &mut Context<'_>) -> Poll<Result<(), End>> {
    while stream.unread.len() < http2::PREFACE.len() && http2::PREFACE.starts_with(&stream.unread) {
        ready!(poll_more(stream, cx))?;
    }
    Poll::Ready(match (stream.alpn(), stream.unread.starts_with(http2::PREFACE)) {
        (Some(b"h2") | None, true) => Err(End::Http2),
        (Some(b"h2"), false) => Err(End::NotHttp2),
        _ => Ok(()),
    })
}

fn poll_head(
    parser: &mut RequestParser,
    stream: &mut Stream,
    cx: &mut Context<'_>,
) -> Poll<Result<ParsedRequest, End>> {
    loop {
        if stream.unread.len() > READ_SIZE {
            ready!(poll_turn(cx));
        }
        if let Some(request) = parser.parse(&stream.unread)? {
            count_work(request.head.fields.work());
            return Poll::Ready(Ok(request));
        }
        ready!(poll_more(stream, cx))?;
    }
}

fn poll_more(stream: &mut Stream, cx: &mut Context<'_>) -> Poll<Result<(), End>> {
    stream.poll_fill(cx).map(|filled| if filled.unwrap_or(false) { Ok(()) } else { Err(End::Gone) })
}

impl From<ParseError> for End {
    fn from(error: ParseError) -> Self {
        Self::Refuse(match error {
            ParseError::Malformed => Failure::MalformedRequest,
            ParseError::TooLarge => Failure::HeadTooLarge,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each request allocates one, and works through most of it.
    #[test]
    fn a_requests_future_stays_small() {
        fn size_of_future<'a, F>(_: fn(&'a mut Http1<'a>) -> F) -> usize {
            size_of::<F>()
        }
        let size = size_of_future(Http1::serve_request);
        assert!(size <= 3 << 10, "{size} bytes");
    }
}
