//! Makes a backend's failure known: in the access log, in the tenant's metrics and, now and then, in a warning.

use std::net::SocketAddr;
use std::time::Duration;

use evenkeel_runtime::Instant;

use super::{BackendError, EndpointPick};
use crate::tenant::Tracker;

/// For each tenant and cause, on each worker.
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

/// For a relay or a UDP session, which has no attempts to judge afterwards.
pub(crate) fn note_connect_error(tracker: &Tracker, pick: &EndpointPick, error: &BackendError) {
    pick.note_connect_error(error);
    count(tracker, error);
    warn(tracker, pick.address(), error);
}

pub(crate) fn count(tracker: &Tracker, error: &BackendError) {
    tracker.tenant().counts.borrow_mut().backend_errors[error.cause as usize] += 1;
    if let Some(mut entry) = tracker.record.entry() {
        entry.backend_error = Some(error.cause.label());
    }
}

pub(crate) fn warn(tracker: &Tracker, endpoint: SocketAddr, error: &BackendError) {
    let now = Instant::recent();
    let next_warning = &tracker.tenant().next_warnings[error.cause as usize];
    let (tenant, cause, detail) = (&*tracker.tenant().name, error.cause.label(), error.detail.as_deref());
    if now < next_warning.get() {
        return tracing::debug!(tenant, %endpoint, cause, detail, "a backend failed");
    }
    next_warning.set(now + BETWEEN_WARNINGS);
    tracing::warn!(tenant, %endpoint, cause, detail, "a backend failed");
}
