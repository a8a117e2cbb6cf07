//! Charges a tenant for what its requests take through the cache: work, memory, open files and the disk's threads.

use std::rc::Rc;

use evenkeel_cache::{Body as Stored, Object, TenantCache};
use evenkeel_core::head::Fields;
use evenkeel_runtime::current_task;

use crate::tenant::{Held, LedgerEntry, Stage, Tenant};

/// A field's place in a header map, in bytes or in units of work.
const FIELD_COST: usize = 100;

/// What it takes to copy them into a map, which is also about the map's size.
pub(super) fn cost_of(fields: &Fields) -> usize {
    fields.iter().map(|field| FIELD_COST + field.name.len() + field.value.len()).sum()
}

/// What a request holds by keeping this. Others may share it, but any one of them is enough to keep it.
pub(super) fn held_by(object: Option<&Object>) -> Held {
    let has_file = object.is_some_and(|object| matches!(object.body, Stored::Disk { .. }));
    Held { sockets: has_file.into(), bytes: object.map_or(0, Object::footprint) }
}

/// A line in the tenant's ledger, beside that of the current task's exchange.
pub(super) fn enter_ledger(tenant: &Rc<Tenant>, held: Held) -> LedgerEntry {
    let entry = LedgerEntry::default();
    entry.set(tenant, current_task(), if held.sockets > 0 { Stage::Exchange } else { Stage::Stream }, held);
    entry
}

/// For all that the disk's threads have done for the tenant so far, whether or not anyone waited for it.
pub(super) fn bill_disk_time(tenant: &Tenant, cache: &TenantCache) {
    let time = cache.take_cpu_time();
    if !time.is_zero() {
        tenant.account.bill(time);
    }
}
