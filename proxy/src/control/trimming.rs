//! Gives freed memory back to the kernel, which the allocator would otherwise keep for as long as the process runs.
//!
//! A trim takes each worker's allocator lock in turn, so it is done seldom.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Proxy;
use crate::sys;

/// Twice in the fifteen seconds after a burst, since its connections may take some of those to close.
const USUAL_GAP: Duration = Duration::from_secs(5);
/// When memory is short the gap is this many times what the last trim took, within these bounds.
const URGENT_GAP_FACTOR: u32 = 10;
const URGENT_GAPS: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(250)];
/// A process that is within this of its least size has nothing worth a trim.
const SLACK: u64 = 4 << 20;

/// When to trim. It reads no clock.
pub(super) struct Schedule {
    next_look: Instant,
    last_ended: Instant,
    last_took: Duration,
    least_resident: u64,
}

impl Schedule {
    pub(super) fn new(now: Instant) -> Self {
        Self { next_look: now, last_ended: now, last_took: Duration::ZERO, least_resident: u64::MAX }
    }

    /// Memory that is freed stays resident, so a size that has not changed says nothing of how much is in use.
    pub(super) fn is_due(&mut self, now: Instant, resident: impl FnOnce() -> Option<u64>) -> bool {
        if now < self.next_look {
            return false;
        }
        let Some(resident) = resident() else { return false };
        self.least_resident = self.least_resident.min(resident);
        self.next_look = now + USUAL_GAP;
        resident > self.least_resident + SLACK
    }

    pub(super) fn allows_urgent(&self, now: Instant) -> bool {
        now >= self.last_ended + (self.last_took * URGENT_GAP_FACTOR).clamp(URGENT_GAPS[0], URGENT_GAPS[1])
    }

    fn note_trim(&mut self, started: Instant, ended: Instant) {
        self.next_look = ended + USUAL_GAP;
        self.last_ended = ended;
        self.last_took = ended - started;
    }
}

pub(super) async fn trim(proxy: &Proxy, schedule: &mut Schedule) -> Result<()> {
    proxy
        .ask_all(|_| {
            evenkeel_core::free_spare_buffers();
            sys::shrink_own_heap();
        })
        .await?;
    let started = Instant::now();
    sys::give_back_freed_memory();
    schedule.note_trim(started, Instant::now());
    tracing::debug!(took = ?schedule.last_took, "gave back freed memory");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trims_come_every_five_seconds_while_the_process_is_larger_than_it_was() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start);
        let mebibytes = |second| if (12..24).contains(&second) { 250 } else { 5 + second % 3 };
        let is_due =
            |second: &u64| schedule.is_due(start + Duration::from_secs(*second), || Some(mebibytes(*second) << 20));
        assert_eq!((0..60).filter(is_due).collect::<Vec<_>>(), [15, 20]);
    }

    #[test]
    fn a_shortage_leaves_the_allocator_to_the_workers_most_of_the_time() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        for (took, gap) in [(1, 50), (20, 200), (100, 250)] {
            let mut schedule = Schedule::new(start);
            schedule.note_trim(start, at(took));
            assert!(!schedule.allows_urgent(at(took + gap - 1)) && schedule.allows_urgent(at(took + gap)));
        }
    }
}
