//! What an exchange leaves behind: counts for its tenant and its route, and a line in the access log.

use std::cell::{Cell, RefCell, RefMut};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_core::direction::Direction;
use evenkeel_runtime::Instant;
use http::StatusCode;

use super::{AccessLog, Entry, Tenant, Traffic};

#[derive(Default)]
pub(crate) struct Record {
    /// Only while routes have metrics of their own.
    route: Option<Rc<RefCell<Traffic>>>,
    /// Only while the access log is on.
    line: Option<Box<Line>>,
}

struct Line {
    log: Arc<AccessLog>,
    entry: RefCell<Entry>,
    is_skipped: Cell<bool>,
}

impl Record {
    pub(crate) fn new(route: Option<Rc<RefCell<Traffic>>>) -> Self {
        Self { route, line: None }
    }

    pub(crate) fn log_to(&mut self, log: Arc<AccessLog>, entry: Entry) {
        self.line = Some(Box::new(Line { log, entry: RefCell::new(entry), is_skipped: Cell::new(false) }));
    }

    pub(crate) fn skip_line(&self) {
        if let Some(line) = &self.line {
            line.is_skipped.set(true);
        }
    }

    pub(crate) fn entry(&self) -> Option<RefMut<'_, Entry>> {
        self.line.as_ref().map(|line| line.entry.borrow_mut())
    }

    pub(crate) fn note_attempt(&self, endpoint: SocketAddr) {
        if let Some(mut entry) = self.entry() {
            entry.endpoint = Some(endpoint);
            entry.attempts += 1;
        }
    }

    pub(super) fn count_bytes(&self, tenant: &Tenant, direction: Direction, bytes: u64) {
        self.count(tenant, |traffic| traffic.bytes[direction] += bytes);
        if let Some(mut entry) = self.entry() {
            match direction {
                Direction::Inward => entry.bytes_in += bytes,
                Direction::Outward => entry.bytes_out += bytes,
            }
        }
    }

    pub(super) fn count_response(&self, tenant: &Tenant, status: StatusCode, latency: Duration) {
        self.count(tenant, |traffic| traffic.count_response(status, Some(latency)));
        if let Some(mut entry) = self.entry() {
            entry.status = Some(status.as_u16());
        }
    }

    pub(super) fn finish(&self, tenant: &Tenant, started: Instant) {
        let Some(line) = self.line.as_ref().filter(|line| !line.is_skipped.get()) else { return };
        let mut entry = line.entry.borrow_mut();
        entry.tenant = tenant.name.clone();
        entry.seconds = Instant::now().since(started).as_micros() as f64 / 1e6;
        if !line.log.offer(&entry, &tenant.quota) {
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
