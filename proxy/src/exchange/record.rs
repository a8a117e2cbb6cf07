//! What an exchange leaves behind: counts for its tenant and its route, and a line in the access log.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use http::StatusCode;

use crate::limits::Direction;
use crate::observe::{AccessLog, Entry, Traffic};
use crate::worker::Tenant;

#[derive(Default)]
pub(super) struct Record {
    /// Only while routes have metrics of their own.
    pub(super) route: Option<Rc<RefCell<Traffic>>>,
    /// Only while the access log is on.
    pub(super) entry: Option<Box<RefCell<Entry>>>,
    bytes: [Cell<u64>; 2],
}

impl Record {
    pub(super) fn entry(&self) -> Option<RefMut<'_, Entry>> {
        self.entry.as_ref().map(|entry| entry.borrow_mut())
    }

    /// By direction.
    pub(super) fn bytes(&self) -> [u64; 2] {
        self.bytes.each_ref().map(Cell::get)
    }

    pub(super) fn count_bytes(&self, tenant: &Tenant, direction: Direction, bytes: u64) {
        self.bytes[direction as usize].update(|sum| sum + bytes);
        self.count(tenant, |traffic| traffic.bytes[direction as usize] += bytes);
    }

    pub(super) fn count_response(&self, tenant: &Tenant, status: StatusCode, latency: Duration) {
        self.count(tenant, |traffic| traffic.count_response(status, Some(latency)));
        if let Some(mut entry) = self.entry() {
            entry.status = Some(status.as_u16());
        }
    }

    pub(super) fn finish(&self, tenant: &Tenant, log: &AccessLog, took: impl FnOnce() -> Duration) {
        let Some(mut entry) = self.entry() else { return };
        entry.tenant = tenant.name.clone();
        [entry.bytes_in, entry.bytes_out] = self.bytes();
        entry.seconds = took().as_micros() as f64 / 1e6;
        if !log.offer(&entry, &tenant.quota) {
            tenant.counts.borrow_mut().dropped_log_lines += 1;
        }
    }

    fn count(&self, tenant: &Tenant, count: impl Fn(&mut Traffic)) {
        count(&mut tenant.counts.borrow_mut().traffic);
        if let Some(route) = &self.route {
            count(&mut route.borrow_mut());
        }
    }
}
