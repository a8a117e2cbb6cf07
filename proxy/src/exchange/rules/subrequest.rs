//! A request of the proxy's own, to an auth service or a mirror. Only the head of its answer is read.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::task::{Context, Poll};

use evenkeel_config::{self as config, BackendTimeouts, Name};
use evenkeel_core::deadlines::{Deadlines, RouteTimeouts};
use evenkeel_core::decide::{Environment, expected_tenant};
use evenkeel_core::failure::Failure;
use evenkeel_core::features::request_edits::{RequestEdits, copy_of};
use evenkeel_core::forwarded::ClientIdentity;
use evenkeel_core::head::{RequestHead, ResponseHead};
use evenkeel_core::peer::Peer;
use evenkeel_core::policy::Policies;
use evenkeel_runtime::{Instant, spawn};
use tokio::sync::oneshot;

use super::Stages;
use crate::backend::Backend;
use crate::body::{Body, BodyWriter, WriteError};
use crate::exchange::attempts::{self, Destination};
use crate::exchange::state::Exchange;
use crate::exchange::{Client, Responder, fetch, route, serve};
use crate::tenant::{Record, Terms, Tracker};

/// Of subrequests that the proxy routes itself, each on behalf of the one before.
const MAX_DEPTH: u8 = 2;

pub(super) struct Subrequest {
    /// On behalf of the client's.
    client: Client,
    identity: ClientIdentity,
    terms: Terms,
    timeouts: BackendTimeouts,
    destination: config::Destination,
    over_tls: bool,
    head: RequestHead,
    edits: RequestEdits,
    pub(super) policies: Policies,
}

/// Takes the head of a response, and then ends its exchange.
struct HeadTaker(RefCell<Option<oneshot::Sender<ResponseHead>>>);

impl Stages<'_> {
    pub(super) fn subrequest(
        &self,
        config: &config::Subrequest,
        head: &RequestHead,
        edits: RequestEdits,
    ) -> Subrequest {
        Subrequest {
            client: self.client.for_subrequest(),
            identity: self.evaluation.client(),
            terms: self.exchange.tracker.terms.clone(),
            timeouts: self.rules.options.timeouts,
            destination: config.destination.clone(),
            over_tls: config.over_tls,
            head: copy_of(head),
            edits,
            policies: Policies::default(),
        }
    }
}

impl Subrequest {
    pub(super) async fn send(mut self, body: Body) -> Result<ResponseHead, Failure> {
        self.edits.drop_unwanted_headers(&mut self.head);
        let backend = match &self.destination {
            config::Destination::Backend(name) => Some(self.backend(name)?),
            config::Destination::SameHost => None,
            config::Destination::Named { host, .. } if self.is_settled_here(host) => None,
            // Whoever has merely claimed a name must not be able to answer for it, not even while DNS fails.
            config::Destination::Named { backend, .. } => Some(self.backend(backend)?),
        };
        match backend {
            Some(backend) => self.send_to(backend, body).await,
            None => self.route_afresh(body).await,
        }
    }

    fn backend(&self, name: &Name) -> Result<Rc<Backend>, Failure> {
        self.client.config.borrow().backend(name).cloned().ok_or(Failure::NoEndpoints)
    }

    /// Whether the proxy serves the name for this very tenant, or for one that the platform team has given it to.
    fn is_settled_here(&self, host: &str) -> bool {
        let config = self.client.config.borrow();
        let matches = config.router.matches(None, self.over_tls, host);
        let is_own = matches.is_named() && matches.owner(b"") == Some(&self.terms.tenant.name);
        is_own || matches.is_granted(b"")
    }

    async fn send_to(mut self, backend: Rc<Backend>, body: Body) -> Result<ResponseHead, Failure> {
        let deadlines =
            Deadlines::new(Instant::recent(), RouteTimeouts { hops: self.timeouts, ..RouteTimeouts::default() });
        let tracker = Tracker::new(self.terms, Record::default(), deadlines);
        tracker.enter_ledger(true);
        let exchange = Exchange::in_background(&tracker);
        fetch::edit(&exchange, &self.client, &mut self.head, !body.is_ended(), &self.identity, &self.policies).await?;
        self.edits.apply(&mut self.head);
        Ok(attempts::send(&exchange, &Destination::new(backend), &self.head, body).await?.0)
    }

    /// It is served as any request is, on the time and within the limits of the tenant that has its route.
    async fn route_afresh(mut self, body: Body) -> Result<ResponseHead, Failure> {
        if self.client.depth > MAX_DEPTH {
            return Err(Failure::LoopDetected);
        }
        self.edits.apply_for_routing(&mut self.head);
        // Such a route may believe these of the address that the request is given.
        self.head.fields.retain(|field| !evenkeel_core::forwarded::is_forwarding_header(field.name));
        let original = *self.client.peer();
        let port_id = original
            .port_id
            .filter(|_| self.destination == config::Destination::SameHost && original.over_tls == self.over_tls);
        let mut peer = Peer { address: self.identity.address, over_tls: self.over_tls, port_id, ..original };
        // A tenant must not be able to borrow its visitors' addresses for another's allow list.
        let tenant = self
            .head
            .preview()
            .and_then(|it| expected_tenant(&self.client.config.borrow().router, &peer, it)?.cloned());
        if tenant.as_ref() != Some(&self.terms.tenant.name) {
            peer.address = Ipv4Addr::UNSPECIFIED.into();
        }
        let (sender, answer) = oneshot::channel();
        let (client, head) = (self.client.with_peer(peer), self.head);
        spawn(Some(&self.terms.tenant.account), async move {
            let mut routed = match route(&client, head) {
                Ok(routed) => routed,
                Err(routing) => routing.finish(&client).await,
            };
            serve(&client, &mut routed, body, &HeadTaker(RefCell::new(Some(sender)))).await;
        });
        answer.await.map_err(|_| Failure::BackendClosed)
    }
}

impl Responder for HeadTaker {
    fn send_interim(&self, _head: &ResponseHead) {}

    fn send_head(&self, head: &ResponseHead, _body: Option<&Body>) -> Result<BodyWriter, WriteError> {
        let mut copy = ResponseHead::new(head.status);
        copy.fields = head.fields.clone();
        let _ = self.0.take().map(|sender| sender.send(copy));
        Err(WriteError)
    }

    fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.borrow_mut().as_mut().map_or(Poll::Ready(()), |sender| sender.poll_closed(cx))
    }
}
