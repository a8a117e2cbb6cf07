//! Long bodies whose exchanges have ended while the library still holds some of them, as it does for a client that
//! gives no window. Each stays in its own tenant's ledger, whoever the connection belongs to.

use std::cell::RefCell;
use std::rc::Rc;

use evenkeel_runtime::Task;

use crate::body::Queued;
use crate::tenant::{Held, LedgerEntry, Stage, Tenant};

/// The library counts their streams as open, which bounds them.
#[derive(Default)]
pub(super) struct Leftovers(RefCell<Vec<(Queued, LedgerEntry)>>);

impl Leftovers {
    /// Only the end of the connection's task would free it.
    pub(super) fn add(&self, queued: Queued, tenant: &Rc<Tenant>, connection: Task) {
        let entry = LedgerEntry::default();
        entry.set(tenant, connection, Stage::Carrying, Held { sockets: 0, bytes: queued.bytes() });
        self.0.borrow_mut().push((queued, entry));
    }

    pub(super) fn forget_those_sent(&self) {
        self.0.borrow_mut().retain(|(queued, _)| queued.bytes() > 0);
    }
}
