//! How busy a worker is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::executor::with_local;
use crate::{Histogram, Instant};

/// A worker that has had work for this long without a break is full.
const FULL_AFTER: Duration = Duration::from_millis(10);

/// What other threads may know of a worker's load. It is written only when it flips, so it is cheap to read.
#[derive(Debug, Default)]
pub struct FullFlag {
    is_full: AtomicBool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub busy: Duration,
    /// The time between one look at the sockets and the next, while there was work.
    pub steps: Histogram,
}

pub(crate) struct Meter {
    full_flag: Arc<FullFlag>,
    load: Load,
    /// `None` while it sleeps.
    awake_since: Option<Instant>,
    counted_until: Instant,
}

/// Of this thread, since its start.
pub fn load() -> Load {
    with_local(|local| local.meter.load)
}

impl FullFlag {
    pub fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }
}

impl Meter {
    pub(crate) fn new(full_flag: Arc<FullFlag>, now: Instant) -> Self {
        Self { full_flag, load: Load::default(), awake_since: None, counted_until: now }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.full_flag.is_full()
    }

    /// Returns when the last sleep ended.
    pub(crate) fn begin_step(&mut self, now: Instant) -> Instant {
        if self.awake_since.is_none() {
            self.counted_until = now;
        }
        *self.awake_since.get_or_insert(now)
    }

    pub(crate) fn end_step(&mut self, now: Instant, has_more: bool) {
        let took = now.since(std::mem::replace(&mut self.counted_until, now));
        self.load.busy += took;
        self.load.steps.record(took);
        self.awake_since.take_if(|_| !has_more);
        let is_full = self.awake_since.is_some_and(|since| now.since(since) >= FULL_AFTER);
        if self.full_flag.is_full() != is_full {
            self.full_flag.is_full.store(is_full, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sleep_is_not_work_and_only_unbroken_work_makes_a_worker_full() {
        let at = |millis: u64| Instant::from_nanos(millis * 1_000_000);
        let full_flag = Arc::new(FullFlag::default());
        let mut meter = Meter::new(full_flag.clone(), at(0));
        let fullness = [(100, 106, false), (200, 206, true), (207, 212, true), (212, 213, false)].map(|step| {
            meter.begin_step(at(step.0));
            meter.end_step(at(step.1), step.2);
            full_flag.is_full()
        });
        assert_eq!(fullness, [false, false, true, false]);
        assert_eq!(meter.load.busy, Duration::from_millis(6 + 13));
    }
}
