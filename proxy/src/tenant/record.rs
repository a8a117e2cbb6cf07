//! What an exchange leaves behind: counts for its tenant and its route, a line in the access log, and a span.

use std::cell::{Cell, RefCell, RefMut};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_core::direction::Direction;
use evenkeel_core::trace_context::TraceContext;
use evenkeel_runtime::{Instant, turn_wait};
use http::StatusCode;

use super::spans::span_of;
use super::{AccessLog, Entry, SpanQueue, Tenant, Traffic};

#[derive(Default)]
pub(crate) struct Record {
    /// Only while routes have metrics of their own.
    route: Option<Rc<RefCell<Traffic>>>,
    /// Only while the access log is on, or the tenant is traced.
    line: Option<Box<Line>>,
}

/// Where all workers' entries go.
pub(crate) struct Sinks {
    pub(crate) access_log: AccessLog,
    pub(crate) spans: SpanQueue,
}

struct Line {
    sinks: Arc<Sinks>,
    entry: RefCell<Entry>,
    is_logged: Cell<bool>,
    trace: Option<TraceContext>,
    /// From the first attempt until there is a response's head.
    at_backend_since: Cell<Option<Instant>>,
}

impl Record {
    pub(crate) fn new(route: Option<Rc<RefCell<Traffic>>>) -> Self {
        Self { route, line: None }
    }

    pub(crate) fn keep(&mut self, entry: Entry, sinks: Arc<Sinks>, is_logged: bool, trace: Option<TraceContext>) {
        let (entry, is_logged) = (RefCell::new(entry), Cell::new(is_logged));
        self.line = Some(Box::new(Line { sinks, entry, is_logged, trace, at_backend_since: Cell::new(None) }));
    }

    pub(crate) fn trace(&self) -> Option<&TraceContext> {
        self.line.as_ref()?.trace.as_ref()
    }

    pub(crate) fn skip_line(&self) {
        if let Some(line) = &self.line {
            line.is_logged.set(false);
        }
    }

    pub(crate) fn entry(&self) -> Option<RefMut<'_, Entry>> {
        self.line.as_ref().map(|line| line.entry.borrow_mut())
    }

    pub(crate) fn note_attempt(&self, endpoint: SocketAddr) {
        if let Some(line) = &self.line {
            line.at_backend_since.update(|since| since.or(Some(Instant::recent())));
            let mut entry = line.entry.borrow_mut();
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
        if let Some(line) = &self.line {
            line.leave_backend();
            line.entry.borrow_mut().status = Some(status.as_u16());
        }
    }

    pub(super) fn finish(&self, tenant: &Tenant, started: Instant) {
        let Some(line) = &self.line else { return };
        line.leave_backend();
        let mut entry = line.entry.borrow_mut();
        entry.tenant = tenant.name.clone();
        entry.seconds = seconds_since(started);
        if line.is_logged.get() && !line.sinks.access_log.offer(&entry, &tenant.quota) {
            tenant.counts.borrow_mut().dropped_log_lines += 1;
        }
        if let Some(trace) = line.trace.filter(|trace| trace.own.is_sampled())
            && !line.sinks.spans.offer(&tenant.quota, || span_of(&entry, &trace, turn_wait()))
        {
            tenant.counts.borrow_mut().dropped_spans += 1;
        }
    }

    fn count(&self, tenant: &Tenant, count: impl Fn(&mut Traffic)) {
        count(&mut tenant.counts.borrow_mut().traffic);
        if let Some(route) = &self.route {
            count(&mut route.borrow_mut());
        }
    }
}

impl Line {
    fn leave_backend(&self) {
        if let Some(since) = self.at_backend_since.take() {
            self.entry.borrow_mut().backend_seconds = Some(seconds_since(since));
        }
    }
}

fn seconds_since(start: Instant) -> f64 {
    Instant::now().since(start).as_micros() as f64 / 1e6
}
