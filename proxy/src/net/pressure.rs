//! How close the process is to running out. Descriptors and memory belong to the process, and so does this state.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use evenkeel_runtime::Timer;
use tokio::sync::Notify;

/// Percentages of the descriptors that sockets may have. What is above `STOP_ACCEPTING` is kept for backends, so
/// that connections already accepted can be served.
const SHED_DOWN_TO: u64 = 80;
const START_SHEDDING: u64 = 85;
const STOP_ACCEPTING: u64 = 92;
/// The percentage that one tenant's cache files may have. Shedding cannot free those that a hung disk has yet to close.
const TENANT_FILES: u64 = 25;
/// Below this percentage, files may be kept open in case they are wanted again.
const PLENTY: u64 = 50;
const MAX_UNNAMED: u64 = 16_384;
/// Shedding takes about this long.
pub(crate) const PAUSE: Duration = Duration::from_millis(2);

static CAPACITY: AtomicU64 = AtomicU64::new(u32::MAX as u64);
static OPEN: AtomicU64 = AtomicU64::new(0);
static MEMORY_IS_CRITICAL: AtomicBool = AtomicBool::new(false);
static RUNNING_SHORT: Notify = Notify::const_new();

/// Counts one socket or cache file for as long as it lives.
pub(crate) struct Descriptor(());

/// Keeps some back for listeners, probes, scrapes and files.
pub(crate) fn set_descriptor_limit(limit: u64, workers: usize) {
    let limit = limit.min(u32::MAX.into());
    CAPACITY.store(limit.saturating_sub(64 + 8 * workers as u64).max(limit / 2), Relaxed);
}

pub(crate) fn socket_capacity() -> u64 {
    CAPACITY.load(Relaxed)
}

pub(crate) fn open_sockets() -> u64 {
    OPEN.load(Relaxed)
}

pub(crate) fn max_unnamed() -> usize {
    (socket_capacity() / 4).min(MAX_UNNAMED) as usize
}

/// How many the tenants may keep between them, once descriptors have run short.
pub(crate) fn sockets_to_keep() -> u64 {
    socket_capacity() * SHED_DOWN_TO / 100
}

pub(crate) async fn descriptors_run_short() {
    while !is_above(START_SHEDDING) {
        RUNNING_SHORT.notified().await;
    }
}

pub(crate) fn set_memory_critical(is_critical: bool) {
    MEMORY_IS_CRITICAL.store(is_critical, Relaxed);
}

pub(crate) fn may_accept() -> bool {
    !is_above(STOP_ACCEPTING) && !MEMORY_IS_CRITICAL.load(Relaxed)
}

fn is_above(percent: u64) -> bool {
    open_sockets() >= socket_capacity() * percent / 100
}

impl Descriptor {
    /// For a socket that is already open.
    pub(crate) fn count() -> Self {
        OPEN.fetch_add(1, Relaxed);
        if is_above(START_SHEDDING) {
            RUNNING_SHORT.notify_one();
        }
        Self(())
    }

    /// For a tenant that has `files` open already. `None` if it must do without another.
    pub(crate) fn for_file(files: u64) -> Option<Self> {
        (files < socket_capacity() * TENANT_FILES / 100 && !is_above(STOP_ACCEPTING)).then(Self::count)
    }

    /// For a file that is closed again when descriptors run short.
    pub(crate) fn spare() -> Option<Self> {
        (!is_above(PLENTY)).then(Self::count)
    }

    /// Waits, if there is none to spare, for shedding to free one.
    pub(crate) async fn reserve() -> Self {
        while is_above(100) {
            Timer::default().sleep(PAUSE).await;
        }
        Self::count()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}
