//! A request's hold on an endpoint, and then on one of its connections.

use std::net::SocketAddr;
use std::rc::Rc;

use evenkeel_config::BackendProtocol;
use futures_util::future::Either;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use tokio::sync::oneshot;

use super::{Blueprint, Endpoint, http1, http2};
use crate::exchange::RequestBody;
use crate::failure::Failure;
use crate::transport::Stream;
use crate::worker::Terms;

/// The error gives the request back if none of it was sent.
type Sent = Result<Response<Incoming>, TrySendError<Request<RequestBody>>>;

/// Counts towards an endpoint's load for as long as it lives.
pub(crate) struct Claim(Rc<Endpoint>);

/// Dropping it before the response has ended cancels the request.
pub(crate) struct Lease {
    // Before the claim, which may be the last owner of the endpoint.
    slot: Slot,
    claim: Claim,
    is_reused: bool,
}

enum Slot {
    Http1(http1::Slot),
    Http2(http2::Slot),
}

impl Claim {
    pub(super) fn new(endpoint: Rc<Endpoint>) -> Self {
        endpoint.in_flight.update(|requests| requests + 1);
        Self(endpoint)
    }

    pub(crate) fn endpoint(&self) -> &Rc<Endpoint> {
        &self.0
    }

    /// Takes a pooled connection, or gives the claim back.
    pub(crate) fn reuse(self, terms: &Terms) -> Result<Lease, Self> {
        let slot = match self.0.blueprint.protocol {
            BackendProtocol::Http1 => http1::reuse(&self.0, terms).map(Slot::Http1),
            BackendProtocol::Http2 => http2::reuse(&self.0, terms).map(Slot::Http2),
        };
        match slot {
            Some(slot) => Ok(Lease { slot, claim: self, is_reused: true }),
            None => Err(self),
        }
    }

    pub(crate) async fn connect(self, terms: &Terms) -> Result<Lease, Failure> {
        let stream = self.0.open().await?;
        let slot = match self.0.blueprint.protocol {
            BackendProtocol::Http1 => http1::start(&self.0, stream, terms).await.map(Slot::Http1),
            BackendProtocol::Http2 => http2::start(&self.0, stream, terms).await.map(Slot::Http2),
        };
        Ok(Lease { slot: slot.map_err(|_| Failure::ConnectFailed)?, claim: self, is_reused: false })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.in_flight.update(|requests| requests - 1);
    }
}

impl Lease {
    pub(crate) fn address(&self) -> SocketAddr {
        self.claim.0.address
    }

    pub(crate) fn is_reused(&self) -> bool {
        self.is_reused
    }

    /// False only if the backend's protocol changed between two attempts.
    pub(crate) fn speaks(&self, blueprint: &Blueprint) -> bool {
        self.claim.0.blueprint.protocol == blueprint.protocol
    }

    pub(crate) fn send(&self, request: Request<RequestBody>) -> impl Future<Output = Sent> + use<> {
        match &self.slot {
            Slot::Http1(slot) => Either::Left(slot.link.sender.borrow_mut().try_send_request(request)),
            Slot::Http2(slot) => Either::Right(slot.link.sender.borrow_mut().try_send_request(request)),
        }
    }

    /// Gets the connection itself if the backend switches protocols.
    pub(crate) fn expect_upgrade(&self) -> oneshot::Receiver<Stream> {
        let (sender, receiver) = oneshot::channel();
        if let Slot::Http1(slot) = &self.slot {
            slot.link.upgrade.replace(Some(sender));
        }
        receiver
    }

    /// After a timeout: a shared connection may be dead without a word, so it gets no more requests.
    pub(crate) fn retire(&self) {
        if let Slot::Http2(slot) = &self.slot {
            slot.link.retire();
        }
    }

    pub(crate) fn note_answer(&self) {
        self.claim.0.note_answer();
        if let Slot::Http2(slot) = &self.slot {
            slot.link.note_answer();
        }
    }

    pub(crate) fn note_no_answer(&self) {
        self.claim.0.note_no_answer();
    }
}
