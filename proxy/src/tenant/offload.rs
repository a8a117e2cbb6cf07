//! A tenant's work that cannot be paused, such as a large signature.
//!
//! It runs on threads beside the worker, on its core, where the kernel pauses it whenever the worker has something to
//! do. A tenant has one job at a time, so it takes as many busy tenants as there are threads to make another wait.

use std::cell::RefCell;
use std::time::Duration;

use evenkeel_runtime::Offload;

use super::Tenant;
use crate::sys;

const THREADS: usize = 8;
/// Since Linux 6.12 a thread that wakes preempts one with a longer slice at once.
const LONG_SLICE: Duration = Duration::from_millis(20);
/// The most. With less, the kernel now and then makes the worker wait for a whole tick.
const NICENESS: i32 = 19;

thread_local! {
    static OFFLOAD: RefCell<Option<Offload>> = const { RefCell::new(None) };
}

/// From a worker's thread, whose core they inherit, and again whenever that changes.
pub(crate) fn start_offload_threads(worker: usize) -> std::io::Result<()> {
    let set_up = || sys::run_in_background(NICENESS, LONG_SLICE);
    OFFLOAD.set(Some(Offload::start(&format!("offload-{worker}"), THREADS, set_up)?));
    Ok(())
}

impl Tenant {
    /// Runs `work` at its expense, after its earlier jobs. `None` if it panicked.
    pub(crate) async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let permit = self.one_job.clone().acquire_owned().await.ok()?;
        let threads = OFFLOAD.with_borrow(Clone::clone)?;
        // The permit goes with the job, so a client that leaves makes no room for a second.
        Some(threads.run(&self.account, move || (work(), permit)).await?.0)
    }
}
