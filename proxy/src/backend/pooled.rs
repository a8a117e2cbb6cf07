//! A request's hold on an endpoint, and then on one of its connections.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use evenkeel_config::BackendProtocol;
use evenkeel_core::cause::Cause;
use evenkeel_core::failure::Failure;
use evenkeel_core::head::{RequestHead, ResponseHead};
use evenkeel_core::health::{Fitness, Mark};
use evenkeel_runtime::{Instant, poll_gather, poll_turn};
use http::Method;

use super::endpoint::Endpoint;
use super::private::PrivateConnections;
use super::{BackendError, http1, http2};
use crate::body::{Body, BodyWriter};
use crate::net::Stream;
use crate::tenant::{Tenant, Terms};

/// Counts towards an endpoint's load for as long as it lives.
pub(crate) struct EndpointPick {
    endpoint: Rc<Endpoint>,
    mark: Mark,
    /// Healthy, or due for the trial that this pick is.
    is_fit: bool,
    /// A request has gone out, and nothing is known yet of how it ended.
    is_awaited: Cell<bool>,
}

/// Dropping it cancels the request. An HTTP/1 body can be read only while it is held.
pub(crate) struct PooledConnection {
    // Before the pick, which may be the last owner of the endpoint.
    slot: Slot,
    pick: EndpointPick,
    is_reused: bool,
}

/// Why none of a request was sent.
pub(crate) enum SendError {
    /// The connection takes no more, so the request may go on another.
    Closed(BackendError),
    Unfit(Failure),
}

enum Slot {
    Http1(http1::Slot),
    Http2(http2::Slot),
}

impl EndpointPick {
    #[inline]
    pub(super) fn new(endpoint: Rc<Endpoint>) -> Self {
        endpoint.in_flight.update(|requests| requests + 1);
        let is_fit = endpoint.fitness() == Fitness::Fit;
        let mark = endpoint.health.borrow_mut().handle_pick(Instant::recent());
        Self { endpoint, mark, is_fit, is_awaited: Cell::new(false) }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.endpoint.address
    }

    pub(crate) fn is_fit(&self) -> bool {
        self.is_fit
    }

    /// Whether its requests share their connections.
    pub(crate) fn is_multiplexed(&self) -> bool {
        self.endpoint.config.protocol == BackendProtocol::Http2
    }

    /// Takes a pooled connection, or gives the pick back.
    pub(crate) fn reuse(self, terms: &Terms) -> Result<PooledConnection, Self> {
        let slot = match self.is_multiplexed() {
            false => http1::reuse(&self.endpoint, terms).map(Slot::Http1),
            true => http2::reuse(&self.endpoint, terms).map(Slot::Http2),
        };
        match slot {
            Some(slot) => Ok(PooledConnection { slot, pick: self, is_reused: true }),
            None => Err(self),
        }
    }

    pub(super) fn resume(self, slot: http1::Slot) -> PooledConnection {
        PooledConnection { slot: Slot::Http1(slot), pick: self, is_reused: true }
    }

    /// The connection has a pick of its own, so that this one is left to take the blame if there is none in time.
    pub(crate) async fn connect(&self, terms: &Terms) -> Result<PooledConnection, BackendError> {
        let endpoint = &self.endpoint;
        let slot = match self.is_multiplexed() {
            false => Slot::Http1(http1::start(endpoint, endpoint.open(&terms.tenant, b"").await?, terms)),
            true => Slot::Http2(http2::connect(endpoint, terms).await?),
        };
        endpoint.health.borrow_mut().handle_connected();
        Ok(PooledConnection { slot, pick: Self::new(endpoint.clone()), is_reused: false })
    }

    /// For a client's own bytes, which `preamble` goes before. No pool ever has the connection.
    pub(crate) async fn open_for_relay(&self, tenant: &Tenant, preamble: &[u8]) -> Result<Stream, BackendError> {
        let stream = self.endpoint.open(tenant, preamble).await?;
        self.note_reached();
        Ok(stream)
    }

    /// For an endpoint that gets no requests, and so gives no answers to judge it by.
    pub(crate) fn note_reached(&self) {
        let mut health = self.endpoint.health.borrow_mut();
        health.handle_connected();
        health.handle_answer();
    }

    /// What the node runs short of is no fault of the endpoint's.
    pub(crate) fn note_connect_error(&self, error: &BackendError) {
        if error.cause != Cause::Local {
            self.endpoint.health.borrow_mut().handle_unreachable(Instant::recent());
        }
    }
}

impl Drop for EndpointPick {
    fn drop(&mut self) {
        self.endpoint.in_flight.update(|requests| requests - 1);
        if self.is_awaited.get() {
            self.endpoint.health.borrow_mut().handle_abandoned(self.mark, Instant::recent());
        }
    }
}

impl PooledConnection {
    pub(crate) fn endpoint(&self) -> &Rc<Endpoint> {
        &self.pick.endpoint
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.pick.address()
    }

    pub(crate) fn is_reused(&self) -> bool {
        self.is_reused
    }

    /// If it is dropped while it is awaited, the client has given up.
    pub(crate) fn set_awaited(&self, is_awaited: bool) {
        self.pick.is_awaited.set(is_awaited);
    }

    /// Whether other requests may be using its socket too.
    pub(crate) fn is_multiplexed(&self) -> bool {
        matches!(self.slot, Slot::Http2(_))
    }

    /// It is about to carry credentials that sign in the connection. HTTP/2 has none such.
    pub(crate) fn make_private(&self) {
        if let Slot::Http1(slot) = &self.slot {
            slot.make_private();
        }
    }

    /// Does all the waiting that a write would, so that the last look at a pooled connection is just before the write.
    pub(crate) fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_multiplexed() {
            return Poll::Ready(());
        }
        ready!(poll_gather(cx));
        poll_turn(cx)
    }

    pub(crate) fn send_head(&mut self, head: &RequestHead, body: &Body) -> Result<BodyWriter, SendError> {
        match &mut self.slot {
            Slot::Http1(slot) if self.is_reused && slot.has_gone_stale() => {
                Err(SendError::Closed(Cause::Closed.into()))
            }
            Slot::Http1(slot) => Ok(slot.send_head(head, body)),
            Slot::Http2(slot) => slot.send_head(head, body),
        }
    }

    /// Any interim responses, and then the final one.
    pub(crate) fn poll_response(
        &mut self,
        method: &Method,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(ResponseHead, Body), BackendError>> {
        match &mut self.slot {
            Slot::Http1(slot) => slot.poll_response(method, cx),
            Slot::Http2(slot) => slot.poll_response(method, cx),
        }
    }

    /// The response's head has come before all of the request went.
    pub(crate) fn note_early_answer(&mut self) {
        if let Slot::Http1(slot) = &mut self.slot {
            slot.note_early_answer();
        }
    }

    /// Whether a backend that has answered in full still takes the request's body. If so, `cx` is woken when that changes.
    pub(crate) fn is_still_listening(&self, cx: &mut Context<'_>) -> bool {
        match &self.slot {
            Slot::Http1(slot) => slot.is_still_listening(cx),
            // It resets the stream, which whoever writes the body sees.
            Slot::Http2(_) => true,
        }
    }

    /// The request's body has broken off, and the response is still wanted.
    pub(crate) fn stop_writing(&self) {
        if let Slot::Http1(slot) = &self.slot {
            slot.stop_writing();
        }
    }

    /// The connection itself, once the backend has switched protocols.
    pub(crate) fn into_stream(self) -> Option<Stream> {
        if let Slot::Http1(slot) = &self.slot { slot.take_stream() } else { None }
    }

    /// For when the request and the response are both whole. A private connection is kept only by an `owner`.
    pub(crate) fn release(self, owner: Option<&PrivateConnections>) {
        if let Slot::Http1(slot) = self.slot
            && let Some(private) = slot.release()
        {
            match owner {
                Some(owner) => owner.keep(private),
                None => private.close(),
            }
        }
    }

    /// A shared connection may be dead without a word, so it is checked.
    pub(crate) fn note_timeout(&self) {
        if let Slot::Http2(slot) = &self.slot {
            slot.note_timeout();
        }
    }

    pub(crate) fn note_answer(&self) {
        self.pick.endpoint.health.borrow_mut().handle_answer();
    }

    /// Returns whether that counts against the endpoint.
    pub(crate) fn note_no_answer(&self) -> bool {
        self.pick.endpoint.health.borrow_mut().handle_no_answer(self.pick.mark, Instant::recent())
    }
}
