//! A request's hold on an endpoint, and then on one of its connections.

use std::net::SocketAddr;
use std::rc::Rc;

use evenkeel_config::BackendProtocol;
use futures_util::future::Either;
use http::request::Parts;
use http::{Request, Response};

use super::{BackendBody, Blueprint, Endpoint, http1, http2};
use crate::exchange::RequestBody;
use crate::failure::Failure;
use crate::transport::Stream;
use crate::worker::Terms;

pub(crate) struct Unanswered {
    pub(crate) failure: Failure,
    /// If none of it was sent, or if it may be sent twice.
    pub(crate) request: Option<Box<(Parts, Option<RequestBody>)>>,
}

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
            BackendProtocol::Http1 => Ok(Slot::Http1(http1::start(&self.0, stream, terms))),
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

    /// The future does not hold the lease, and fails once that is dropped.
    pub(crate) fn send(
        &self,
        mut head: Parts,
        body: RequestBody,
        may_repeat: bool,
    ) -> impl Future<Output = Result<Response<BackendBody>, Unanswered>> + use<> {
        let link = match &self.slot {
            Slot::Http1(slot) => slot.link.clone(),
            Slot::Http2(slot) => return Either::Right(Box::pin(send_over_http2(&slot.link, head, body, may_repeat))),
        };
        Either::Left(async move {
            let sent = http1::send(&link, &mut head, body).await;
            sent.map(|response| response.map(BackendBody::Http1)).map_err(|(failure, unsent)| {
                let can_go_again = unsent.is_some() || may_repeat && failure == Failure::BackendClosed;
                let request = can_go_again.then(|| Box::new((head, unsent.map(|body| *body))));
                Unanswered { failure, request }
            })
        })
    }

    /// The connection itself, once the backend has switched protocols.
    pub(crate) fn take_stream(&self) -> Option<Stream> {
        if let Slot::Http1(slot) = &self.slot { slot.link.take_stream() } else { None }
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

fn send_over_http2(
    link: &http2::Link,
    head: Parts,
    body: RequestBody,
    may_repeat: bool,
) -> impl Future<Output = Result<Response<BackendBody>, Unanswered>> + use<> {
    let copy = may_repeat.then(|| (head.clone(), None));
    let sent = link.sender.borrow_mut().try_send_request(Request::from_parts(head, body));
    async move {
        sent.await.map(|response| response.map(BackendBody::Http2)).map_err(|mut error| {
            let failure = if error.error().is_parse() { Failure::MalformedResponse } else { Failure::BackendClosed };
            let unsent = error.take_message().map(|request| request.map(Some).into_parts());
            Unanswered { failure, request: unsent.or(copy.filter(|_| failure == Failure::BackendClosed)).map(Box::new) }
        })
    }
}
