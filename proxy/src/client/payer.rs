//! Whose a connection is: who pays for its task, whose timeouts and limits apply, and in whose ledger it stands.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use evenkeel_config::Timeouts;
use evenkeel_runtime::{Deadline, Instant, Task, current_task};

use super::parcel::{FarEnd, Parcel};
use super::{Arrival, Connection, Moved};
use crate::limits::{Held, Holding, Seat, Stage};
use crate::worker::{Counted, Tenant, deadline};

/// A connection that has waited this often without naming a tenant loses the newcomers' early turn.
const MAX_NEWCOMER_WAITS: u8 = 16;

pub(crate) struct Payer {
    pub(crate) worker: Counted,
    pub(super) task: Task,
    pub(super) newcomer_waits: Cell<u8>,
    tenant: RefCell<Option<Rc<Tenant>>>,
    seat: RefCell<Option<Seat>>,
    holding: Holding,
    /// What it is doing, and the memory that takes. `None` once its task has ended.
    activity: Cell<Option<(Stage, u64)>>,
    has_just_moved: Cell<bool>,
}

/// An exchange can outlive its connection's task, and the payer with it. This ends with the task.
pub(super) struct Visit(pub(super) Rc<Payer>);

impl Visit {
    pub(super) fn begin(worker: Counted, moved: Option<Moved>) -> Self {
        let tenant = moved.as_ref().and_then(|moved| worker.tables().any_tenant(&moved.tenant));
        let has_just_moved = Cell::new(moved.is_some());
        // One from another process was within its limit there.
        let seat = moved.and_then(|moved| moved.seat.or_else(|| tenant.as_ref()?.quota.seat(0)));
        Self(Rc::new(Payer {
            worker,
            task: current_task(),
            newcomer_waits: Cell::new(0),
            tenant: RefCell::new(tenant),
            has_just_moved,
            seat: RefCell::new(seat),
            holding: Holding::default(),
            activity: Cell::new(Some((Stage::Idle, 0))),
        }))
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let payer = &self.0;
        payer.activity.set(None);
        payer.holding.release();
        payer.leave_seat();
        // If it is still a newcomer, its time has yet to be billed.
        payer.task.charge_to(&payer.tenant().account);
    }
}

impl Payer {
    pub(super) fn named_tenant(&self) -> Option<Rc<Tenant>> {
        self.tenant.borrow().clone()
    }

    pub(super) fn tenant(&self) -> Rc<Tenant> {
        self.named_tenant().unwrap_or_else(|| self.worker.tables().unrouted.clone())
    }

    /// Everything but the task's time becomes the tenant's. Joining its account does the rest.
    pub(super) fn name(&self, tenant: &Rc<Tenant>) {
        let earlier = self.tenant.replace(Some(tenant.clone()));
        if !earlier.is_some_and(|earlier| Rc::ptr_eq(&earlier, tenant))
            && let Some((stage, bytes)) = self.activity.get()
        {
            self.hold(stage, bytes);
        }
    }

    pub(super) fn charge_to(&self, tenant: &Rc<Tenant>) {
        self.task.charge_to(&tenant.account);
        self.name(tenant);
    }

    pub(super) fn hold(&self, stage: Stage, bytes: u64) {
        if self.activity.get().is_none() {
            return;
        }
        self.activity.set(Some((stage, bytes)));
        let tenant = self.tenant();
        let stage = if self.is_unrouted(&tenant) { Stage::Unnamed } else { stage };
        self.holding.set(&tenant, self.task, stage, Held::socket_and(bytes));
    }

    pub(super) fn is_unrouted(&self, tenant: &Rc<Tenant>) -> bool {
        Rc::ptr_eq(tenant, &self.worker.tables().unrouted)
    }

    pub(super) fn has_seat(&self) -> bool {
        self.seat.borrow().is_some()
    }

    /// Counts the connection as the tenant's, unless that would be one too many.
    pub(super) fn take_seat(&self, tenant: &Tenant) -> bool {
        self.take_seat_within(tenant, tenant.limits().connections)
    }

    pub(super) fn take_seat_within(&self, tenant: &Tenant, limit: u32) -> bool {
        let mut seat = self.seat.borrow_mut();
        if !seat.as_ref().is_some_and(|seat| seat.is_in(&tenant.quota)) {
            *seat = tenant.quota.seat(limit);
        }
        seat.is_some()
    }

    pub(super) fn leave_seat(&self) {
        self.seat.take();
    }

    /// A connection is served once where it has been sent, so it cannot bounce between workers for ever.
    pub(super) fn better_place(&self, tenant: &Tenant, is_new: bool) -> Option<usize> {
        if self.has_just_moved.take() { None } else { self.worker.better_place(tenant, is_new) }
    }

    pub(super) fn hand_over(&self, mut connection: Connection, to: usize) {
        if connection.stream.socket().detach().is_ok() {
            let moved = Some(Moved { tenant: self.tenant().name.clone(), seat: self.seat.take() });
            self.worker.fixtures.crew[to].send(Arrival { connection, moved, far_end: None });
        }
    }

    pub(super) fn send_to_heir(&self, connection: Connection, far_end: Option<FarEnd>) {
        if let Some(parcel) = Parcel::pack(connection, self.named_tenant().map(|tenant| tenant.name.clone()), far_end) {
            // Fails only when the process is ending.
            let _ = self.worker.fixtures.outbox.send(parcel);
        }
    }

    /// The deadline of a wait that is about to begin, or to go on.
    pub(super) fn wait_until(&self, start: Instant, pick: fn(&Timeouts) -> Duration) -> Option<Deadline> {
        let tenant = self.tenant();
        self.newcomer_waits.update(|waits| waits.saturating_add(1));
        if self.newcomer_waits.get() == MAX_NEWCOMER_WAITS {
            self.task.charge_to(&tenant.account);
        }
        deadline(&tenant.timeouts(), start, pick)
    }

    pub(super) fn idle_until(&self, since: Instant) -> Option<Deadline> {
        let drained =
            self.worker.draining().map(|drain| Deadline::new(since.max(drain.began) + drain.idle_time, Duration::ZERO));
        self.wait_until(since, |timeouts| timeouts.keep_alive).into_iter().chain(drained).min()
    }
}
