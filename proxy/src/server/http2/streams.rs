//! What an HTTP/2 connection's streams share with it, and which of their tenants the connection itself belongs to.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::task::Poll;

use bytes::Bytes;
use evenkeel_core::head::{MAX_HEAD, RequestHead};
use evenkeel_core::http2::block_work;
use evenkeel_runtime::{Instant, count_work, spawn, switch_account};
use h2::RecvStream;
use h2::server::SendResponse;
use http::Request;

use super::billing::Billing;
use super::leftovers::Leftovers;
use super::responder::Http2Responder;
use super::write_batch::MAX_HELD;
use crate::body::{Bodies, Body, Queued};
use crate::exchange::{self, Client, Ending, Routed, Routing};
use crate::server::account::{ACTIVE_BYTES, ConnectionAccount};
use crate::tenant::{Stage, Tenant};

pub(super) const MAX_STREAMS: u32 = 256;
pub(super) const STREAM_WINDOW: u32 = 512 << 10;
/// What a request weighs in the vote before any of its body, at the least.
const HEAD_BYTES: u64 = 512;
/// Old traffic counts for no more than this, so the vote follows recent traffic.
const MAX_LEAD: u64 = 1 << 20;

pub(super) struct Streams {
    pub(super) account: Rc<ConnectionAccount>,
    pub(super) bodies: Rc<Bodies>,
    /// The connection's task is to read no more in this poll.
    pub(super) has_read: Cell<bool>,
    client: Client,
    /// `None` until it has had a request that is not its own tenant's.
    billing: RefCell<Option<Billing>>,
    leftovers: Weak<Leftovers>,
    open: Cell<usize>,
    has_served: Cell<bool>,
    /// When the last stream ended, or what it left in the buffers last moved.
    last_activity: Cell<Instant>,
    /// By how many bytes the paying tenant is ahead of all others together.
    lead: Cell<u64>,
    /// An estimate of what streams that have ended have left in its buffers, besides the leftovers.
    unsent: Cell<u64>,
    /// Long heads wait for no window, so they are gone once the socket has taken everything.
    unsent_heads: Cell<u64>,
    /// Its tenant has too many connections, so it takes no more streams.
    is_surplus: Cell<bool>,
}

/// Counts as open until its task ends, however that happens.
struct OpenStream(Rc<Streams>);

impl Streams {
    pub(super) fn new(
        account: Rc<ConnectionAccount>,
        client: Client,
        since: Instant,
        leftovers: Weak<Leftovers>,
    ) -> Rc<Self> {
        let streams = Rc::new(Self {
            client,
            account,
            bodies: Rc::default(),
            has_read: Cell::new(false),
            billing: RefCell::new(None),
            leftovers,
            open: Cell::new(0),
            has_served: Cell::new(false),
            last_activity: Cell::new(since),
            lead: Cell::new(0),
            unsent: Cell::new(0),
            unsent_heads: Cell::new(0),
            is_surplus: Cell::new(false),
        });
        streams.update_ledger();
        streams
    }

    /// Routes a request, and leaves the rest to a task of its tenant's.
    pub(super) fn start(self: &Rc<Self>, request: Request<RecvStream>, mut respond: SendResponse<Bytes>) {
        self.account.server.count_request();
        self.has_served.set(true);
        let head = RequestHead::from(&request);
        let body = Body::from_http2(request.into_body(), &head.fields, &self.bodies);
        let head_size = head.fields.size();
        count_work(head.fields.work());
        let mut routing = exchange::route(&self.client, head);
        let tenant = match &mut routing {
            Ok(routed) => {
                self.admit(routed);
                routed.tracker.tenant().clone()
            }
            Err(unfinished) => unfinished.expected_tenant(&self.client),
        };
        self.note_request(&tenant, head_size);

        self.open.update(|open| open + 1);
        self.update_ledger();
        let open = OpenStream(self.clone());
        spawn(Some(&tenant.account), async move {
            let streams = &open.0;
            let routed = match routing {
                Ok(routed) => Some(routed),
                Err(unfinished) => Box::pin(streams.finish_routing(unfinished, &mut respond)).await,
            };
            let Some(mut routed) = routed else { return };
            let tenant = routed.tracker.tenant().clone();
            let responder = Http2Responder::new(streams, &tenant, respond, &body, head_size);
            // A stream that is dropped unfinished is reset.
            let ending = exchange::serve(&streams.client, &mut routed, body, &responder).await;
            responder.note_unsent();
            drop(routed);
            // The library stops counting a stream that the client has ended, so its limit does not bound these.
            if matches!(ending, Ending::Complete) && streams.open.get() <= MAX_STREAMS as usize {
                responder.linger().await;
            }
            drop(responder);
            drop(open);
        });
    }

    /// `None` if the client resets the stream. The library stops counting it then, so nothing else would bound these.
    async fn finish_routing(&self, routing: Box<Routing>, respond: &mut SendResponse<Bytes>) -> Option<Routed> {
        let mut finish = pin!(routing.finish(&self.client));
        let mut routed = poll_fn(|cx| match respond.poll_reset(cx) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => finish.as_mut().poll(cx).map(Some),
        })
        .await?;
        self.admit(&mut routed);
        switch_account(&routed.tracker.tenant().account).await;
        Some(routed)
    }

    fn admit(&self, routed: &mut Routed) {
        if !self.take_permit(routed.tracker.tenant()) {
            routed.refuse_connection();
            self.account.task.wake();
        }
    }

    /// `None` while it has streams.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        (self.open.get() == 0).then(|| self.last_activity.get())
    }

    pub(super) fn note_activity(&self, now: Instant) {
        self.last_activity.set(now);
    }

    pub(super) fn open(&self) -> usize {
        self.open.get()
    }

    pub(super) fn is_shared(&self) -> bool {
        self.billing.borrow().is_some()
    }

    pub(super) fn note_read(&self, work: usize) {
        if let Some(billing) = &mut *self.billing.borrow_mut() {
            billing.note_read(work);
        }
    }

    /// For what one of a tenant's streams has the connection's task do.
    pub(super) fn note_work(&self, tenant: &Rc<Tenant>, work: usize) {
        if let Some(billing) = &mut *self.billing.borrow_mut() {
            billing.note(tenant, work);
        }
    }

    /// `is_flushed` if the socket has taken all that was written.
    pub(super) fn end_poll(&self, is_flushed: bool) {
        if is_flushed && self.unsent_heads.take() > 0 {
            self.update_ledger();
        }
        if let Some(billing) = &mut *self.billing.borrow_mut()
            && let Some(tenant) = billing.choose(&self.account.server.config().unrouted)
        {
            self.account.task.charge_to(&tenant.account);
        }
    }

    pub(super) fn note_long_head(&self, bytes: u64) {
        self.unsent_heads.update(|unsent| unsent + bytes);
        self.update_ledger();
    }

    /// For a response whose exchange is over. The connection's task has had no chance to send its `last_bytes`.
    pub(super) fn note_unsent(&self, tenant: &Rc<Tenant>, last_bytes: u64, queued: Option<&Queued>) {
        let counted = queued.map_or(0, Queued::bytes);
        self.unsent.update(|unsent| unsent + last_bytes.saturating_sub(counted));
        if let Some(queued) = queued.filter(|_| counted > 0)
            && let Some(leftovers) = self.leftovers.upgrade()
        {
            leftovers.add(queued.clone(), tenant, self.account.task);
        }
    }

    pub(super) fn note_written(&self, bytes: usize) {
        if self.unsent.get() > 0 {
            self.unsent.update(|unsent| unsent.saturating_sub(bytes as u64));
            self.update_ledger();
        }
    }

    /// A client that has just connected gets to send the request that it came with, even to a proxy that is stopping.
    pub(super) fn should_go_away(&self) -> bool {
        self.is_surplus.get() || self.account.server.draining().is_some() && self.has_served.get()
    }

    /// A running majority vote: the connection belongs to the tenant with most of its bytes.
    pub(super) fn vote(&self, tenant: &Rc<Tenant>, bytes: u64) {
        let account = &self.account;
        let lead = self.lead.get();
        if Rc::ptr_eq(&account.tenant(), tenant) {
            self.lead.set((lead + bytes).min(MAX_LEAD));
            return;
        }
        if account.is_unrouted(tenant) {
            return;
        }
        self.lead.set(lead.abs_diff(bytes).min(MAX_LEAD));
        if bytes > lead {
            account.charge_to(tenant);
            // Other tenants' streams may be on it, so it is counted all the same, and asked to go.
            if !account.take_permit(tenant) {
                account.take_permit_regardless(tenant);
                self.is_surplus.set(true);
                account.task.wake();
            }
        }
    }

    fn note_request(&self, tenant: &Rc<Tenant>, head_size: usize) {
        if !self.is_shared() && !Rc::ptr_eq(&self.account.tenant(), tenant) {
            self.billing.replace(Some(Billing::default()));
            // To widen its window.
            self.account.task.wake();
        }
        if let Some(billing) = &mut *self.billing.borrow_mut() {
            billing.note_request(tenant, block_work(head_size));
        }
        self.vote(tenant, HEAD_BYTES.max(head_size as u64));
    }

    /// A connection that no handshake has counted is counted at its first request.
    fn take_permit(&self, tenant: &Rc<Tenant>) -> bool {
        let account = &self.account;
        let current = account.tenant();
        if self.is_surplus.get() && Rc::ptr_eq(&current, tenant) {
            return false;
        }
        if account.has_permit() && !account.is_unrouted(&current) {
            return true;
        }
        account.charge_to(tenant);
        let has_permit = account.take_permit(tenant);
        if !has_permit {
            self.is_surplus.set(true);
        }
        has_permit
    }

    fn update_ledger(&self) {
        let stage = if self.open.get() == 0 { Stage::Idle } else { Stage::Carrying };
        let unsent = (self.unsent.get() + self.unsent_heads.get()).min(u64::from(MAX_STREAMS) * 2 * MAX_HEAD as u64);
        self.account.hold(stage, ACTIVE_BYTES + MAX_HELD as u64 + unsent);
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        let streams = &self.0;
        streams.open.update(|open| open - 1);
        if streams.open.get() == 0 {
            streams.note_activity(Instant::recent());
            streams.account.task.wake();
        }
        streams.update_ledger();
    }
}
