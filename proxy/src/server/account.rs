//! Whose a connection is: who pays for its task, whose timeouts and limits apply, and in whose ledger it stands.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::time::Duration;

use evenkeel_config::Timeouts;
use evenkeel_core::deadlines::deadline;
use evenkeel_runtime::{Deadline, Instant, Task, current_task, switch_account};

use super::Counted;
use super::connection::{Arrival, Connection, Moved};
use super::export::{ExportedConnection, TunnelBackend};
use crate::net::{self, Stream};
use crate::tenant::{ConnectionPermit, Held, LedgerEntry, Stage, Tenant};

/// Estimates of a connection's memory: with no buffer, and with those of a handshake or a request.
pub(super) const IDLE_BYTES: u64 = 4 << 10;
pub(super) const ACTIVE_BYTES: u64 = 32 << 10;
/// A connection that has waited this often without naming a tenant loses the newcomers' early turn.
const MAX_NEWCOMER_WAITS: u8 = 16;

pub(super) struct ConnectionAccount {
    pub(super) server: Counted,
    pub(super) task: Task,
    pub(super) newcomer_waits: Cell<u8>,
    tenant: RefCell<Option<Rc<Tenant>>>,
    permit: RefCell<Option<ConnectionPermit>>,
    ledger_entry: LedgerEntry,
    /// `None` once its task has ended.
    stage: Cell<Option<Stage>>,
    has_just_moved: Cell<bool>,
}

/// An exchange can outlive its connection's task, and the account with it. This closes the account when the task ends.
pub(super) struct AccountGuard(Rc<ConnectionAccount>);

impl AccountGuard {
    pub(super) fn open(server: Counted, moved: Option<Moved>) -> Self {
        let tenant = moved.as_ref().and_then(|moved| server.config().any_tenant(&moved.tenant));
        let has_just_moved = Cell::new(moved.is_some());
        // One from another process was within its limit there.
        let permit = moved.and_then(|moved| moved.permit.or_else(|| Some(tenant.as_ref()?.quota.permit_regardless())));
        let account = Rc::new(ConnectionAccount {
            server,
            task: current_task(),
            newcomer_waits: Cell::new(0),
            tenant: RefCell::new(tenant),
            has_just_moved,
            permit: RefCell::new(permit),
            ledger_entry: LedgerEntry::default(),
            stage: Cell::new(Some(Stage::Idle)),
        });
        if let Some(tenant) = account.named_tenant() {
            account.note_counted(&tenant);
        }
        Self(account)
    }
}

impl Deref for AccountGuard {
    type Target = Rc<ConnectionAccount>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for AccountGuard {
    fn drop(&mut self) {
        let account = &self.0;
        account.stage.set(None);
        account.ledger_entry.release();
        account.release_permit();
        // If it is still a newcomer, its time has yet to be billed.
        account.task.charge_to(&account.tenant().account);
    }
}

impl ConnectionAccount {
    pub(super) fn named_tenant(&self) -> Option<Rc<Tenant>> {
        self.tenant.borrow().clone()
    }

    pub(super) fn tenant(&self) -> Rc<Tenant> {
        self.named_tenant().unwrap_or_else(|| self.server.config().unrouted.clone())
    }

    /// Everything but the task's time becomes the tenant's. Switching to its account does the rest.
    pub(super) fn set_tenant(&self, tenant: &Rc<Tenant>) {
        let earlier = self.tenant.replace(Some(tenant.clone()));
        if !earlier.is_some_and(|earlier| Rc::ptr_eq(&earlier, tenant))
            && let Some(stage) = self.stage.get()
        {
            self.hold(stage, self.ledger_entry.held().bytes);
        }
    }

    pub(super) fn charge_to(&self, tenant: &Rc<Tenant>) {
        self.task.charge_to(&tenant.account);
        self.set_tenant(tenant);
    }

    pub(super) fn hold(&self, stage: Stage, bytes: u64) {
        if self.stage.get().is_none() {
            return;
        }
        self.stage.set(Some(stage));
        let tenant = self.tenant();
        let stage = if self.is_unrouted(&tenant) { Stage::Unnamed } else { stage };
        self.ledger_entry.set(&tenant, self.task, stage, Held::socket_and(bytes));
    }

    pub(super) fn is_unrouted(&self, tenant: &Rc<Tenant>) -> bool {
        Rc::ptr_eq(tenant, &self.server.config().unrouted)
    }

    pub(super) fn has_permit(&self) -> bool {
        self.permit.borrow().is_some()
    }

    /// Counts the connection as the tenant's, unless that would be one too many.
    pub(super) fn take_permit(self: &Rc<Self>, tenant: &Tenant) -> bool {
        if self.counted_since(tenant).is_some() {
            return true;
        }
        self.permit.replace(tenant.quota.permit(&tenant.limits()));
        self.note_counted(tenant);
        self.has_permit()
    }

    pub(super) fn take_permit_regardless(&self, tenant: &Tenant) {
        self.permit.replace(Some(tenant.quota.permit_regardless()));
    }

    /// `None` unless it counts as this tenant's.
    pub(super) fn counted_since(&self, tenant: &Tenant) -> Option<Instant> {
        self.permit.borrow().as_ref().filter(|permit| permit.is_in(&tenant.quota)).map(|permit| permit.since)
    }

    fn note_counted(self: &Rc<Self>, tenant: &Tenant) {
        if tenant.limits().cluster.connections > 0 && self.has_permit() {
            tenant.quota.usage.note_activity();
            self.server.probation.add(self);
        }
    }

    fn release_permit(&self) {
        self.permit.take();
    }

    /// A connection is served once where it has been sent, so it cannot bounce between workers for ever.
    pub(super) fn better_place(&self, tenant: &Tenant, is_new: bool) -> Option<usize> {
        if self.has_just_moved.take() { None } else { self.server.better_place(tenant, is_new) }
    }

    pub(super) fn send_to_worker(&self, mut connection: Connection, to: usize) {
        connection.stream.socket().detach();
        let moved = Some(Moved { tenant: self.tenant().name.clone(), permit: self.permit.take() });
        self.server.shared.workers[to].send(Arrival { connection, moved, tunnel: None });
    }

    pub(super) fn send_to_successor(&self, connection: Connection, tunnel: Option<TunnelBackend>) {
        if let Some(exported) =
            ExportedConnection::pack(connection, self.named_tenant().map(|tenant| tenant.name.clone()), tunnel)
        {
            // Fails only when the process is ending.
            let _ = self.server.shared.outbox.send(exported);
        }
    }

    /// The connection counts against no limit while it lingers, and is the first to go if the node runs short.
    pub(super) async fn close(&self, stream: Stream, last_bytes: &[u8]) {
        switch_account(&self.tenant().account).await;
        self.release_permit();
        self.hold(Stage::Spare, IDLE_BYTES);
        net::close(stream, last_bytes).await;
    }

    /// The deadline of a wait that is about to begin, or to go on.
    pub(super) fn wait_until(&self, start: Instant, pick: fn(&Timeouts) -> Duration) -> Option<Deadline> {
        let tenant = self.tenant();
        self.newcomer_waits.update(|waits| waits.saturating_add(1));
        if self.newcomer_waits.get() == MAX_NEWCOMER_WAITS {
            self.task.charge_to(&tenant.account);
        }
        let timeouts = tenant.timeouts();
        deadline(&timeouts, start, pick(&timeouts))
    }

    pub(super) fn idle_until(&self, since: Instant) -> Option<Deadline> {
        let drained =
            self.server.draining().map(|drain| Deadline::new(since.max(drain.began) + drain.idle_time, Duration::ZERO));
        self.wait_until(since, |timeouts| timeouts.keep_alive).into_iter().chain(drained).min()
    }
}
