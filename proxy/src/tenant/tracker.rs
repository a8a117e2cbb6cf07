//! Holds one exchange or tunnel to its tenant's terms, from its first byte to its line in the log.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::task::Poll;

use evenkeel_config::usage::Limit;
use evenkeel_core::deadlines::{Deadlines, Event};
use evenkeel_core::direction::{ByDirection, Direction};
use evenkeel_core::failure::Failure;
use evenkeel_core::features::client_limits::InFlight;
use evenkeel_runtime::{Instant, Timer, current_task};
use http::StatusCode;

use super::{Held, LedgerEntry, Record, Stage, Tenant, Terms};

/// An estimate of an exchange's memory while nothing is backed up.
const BASE_BYTES: u64 = 32 << 10;

pub(crate) struct Tracker {
    pub(crate) terms: Terms,
    pub(crate) record: Record,
    deadlines: RefCell<Deadlines>,
    timer: RefCell<Timer>,
    ledger_entry: LedgerEntry,
    backlog: Cell<ByDirection<u64>>,
    is_in_flight: Cell<bool>,
    has_been_too_large: Cell<bool>,
    /// The route's own limit. Zero is none.
    max_body: Cell<u64>,
    client_in_flight: Cell<Option<InFlight>>,
}

impl Tracker {
    pub(crate) fn new(terms: Terms, record: Record, deadlines: Deadlines) -> Self {
        Self {
            terms,
            record,
            deadlines: RefCell::new(deadlines),
            timer: RefCell::default(),
            ledger_entry: LedgerEntry::default(),
            backlog: Cell::default(),
            is_in_flight: Cell::new(false),
            has_been_too_large: Cell::new(false),
            max_body: Cell::new(0),
            client_in_flight: Cell::new(None),
        }
    }

    /// For work that the proxy does on a tenant's behalf, with no client to answer.
    pub(crate) fn for_background(terms: Terms) -> Self {
        Self::new(terms, Record::default(), Deadlines::new(Instant::recent(), Default::default()))
    }

    pub(crate) fn tenant(&self) -> &Rc<Tenant> {
        &self.terms.tenant
    }

    pub(crate) fn deadlines(&self) -> Ref<'_, Deadlines> {
        self.deadlines.borrow()
    }

    /// A connection lends its timer to each exchange in turn. That is armed already, and seldom has to move.
    pub(crate) fn swap_timer(&mut self, other: &mut Timer) {
        std::mem::swap(self.timer.get_mut(), other);
    }

    #[inline]
    pub(crate) fn note(&self, event: Event) {
        self.deadlines.borrow_mut().handle(event, Instant::recent());
    }

    /// To be called whenever the task is about to wait. It is woken when a timeout runs out.
    pub(crate) fn poll_timeout(&self) -> Poll<Failure> {
        let (deadlines, mut timeouts) = (self.deadlines(), self.terms.timeouts());
        deadlines.adjust(&mut timeouts, || self.terms.timeout_ceilings());
        match deadlines.next(&timeouts) {
            Some((deadline, failure)) if self.timer.borrow_mut().has_expired(deadline) => Poll::Ready(failure),
            _ => Poll::Pending,
        }
    }

    /// Checks the tenant's limits on requests. On success this one is in flight until `end_flight`.
    pub(crate) fn check_limits(&self, declared_length: u64) -> Result<(), Failure> {
        let tenant = self.tenant();
        tenant.quota.begin_request(&tenant.limits(), self.deadlines().started())?;
        self.is_in_flight.set(true);
        self.check_body_length(declared_length)
    }

    pub(crate) fn check_body_length(&self, length: u64) -> Result<(), Failure> {
        let is_over = |limit: u64| limit > 0 && length > limit;
        let (tenant, limits) = (self.tenant(), self.tenant().limits());
        let is_too_large = is_over(limits.node.request_body);
        if is_too_large && !self.has_been_too_large.replace(true) {
            tenant.quota.usage.note_over(Limit::RequestBody, limits.is_dry_run);
        }
        let is_refused = is_too_large && !limits.is_dry_run;
        if is_refused || is_over(self.max_body.get()) { Err(Failure::BodyTooLarge) } else { Ok(()) }
    }

    pub(crate) fn limit_body(&self, max_body: u64) {
        self.max_body.set(max_body);
    }

    /// Keeps its place in its client's count, for as long as a tunnel lasts too.
    pub(crate) fn hold_in_flight(&self, place: Option<InFlight>) {
        self.client_in_flight.set(place);
    }

    pub(crate) fn end_flight(&self) {
        if self.is_in_flight.take() {
            self.tenant().quota.end_request();
        }
    }

    /// From the task whose end would end the exchange, since that is what shedding cancels.
    pub(crate) fn enter_ledger(&self, has_socket: bool) {
        let held = Held { sockets: has_socket.into(), bytes: BASE_BYTES };
        self.ledger_entry.set(self.tenant(), current_task(), stage(has_socket), held);
    }

    /// For one that may outlive that task.
    pub(crate) fn leave_ledger(&self) {
        self.ledger_entry.release();
    }

    /// Whether it has a backend connection or a file to itself, or is opening one.
    pub(crate) fn hold_socket(&self, has_socket: bool) {
        self.ledger_entry.amend(|current, held| {
            *current = stage(has_socket);
            held.sockets = has_socket.into();
        });
    }

    /// What may be piling up in one direction's buffers.
    pub(crate) fn note_backlog(&self, direction: Direction, bytes: u64) {
        let mut backlog = self.backlog.get();
        if backlog[direction] != bytes {
            backlog[direction] = bytes;
            self.backlog.set(backlog);
            self.ledger_entry.amend(|_, held| held.bytes = BASE_BYTES + backlog.inward + backlog.outward);
        }
    }

    pub(super) fn note_bytes(&self, direction: Direction, bytes: usize) {
        self.note(Event::Moved);
        self.record.count_bytes(self.tenant(), direction, bytes as u64);
    }

    pub(crate) fn note_response(&self, status: StatusCode) {
        self.note(if status == StatusCode::SWITCHING_PROTOCOLS { Event::Tunnelling } else { Event::Responding });
        self.record.count_response(self.tenant(), status, Instant::recent().since(self.deadlines().started()));
    }

    /// Only the first failure counts; the rest follow from it.
    pub(crate) fn note_failure(&self, failure: Failure) {
        if self.deadlines().has_failed() {
            return;
        }
        self.note(Event::Failed);
        self.tenant().note(failure);
        if let Some(mut entry) = self.record.entry() {
            entry.failure = Some(failure.label());
        }
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.end_flight();
        self.record.finish(self.tenant(), self.deadlines().started());
    }
}

fn stage(has_socket: bool) -> Stage {
    if has_socket { Stage::Exchange } else { Stage::Stream }
}
