//! Lets the bytes of one direction through, at the tenant's bandwidth, and counts them.

use std::task::Poll;

use evenkeel_core::deadlines::Event;
use evenkeel_core::direction::Direction;

use super::Tracker;
use super::pacer::Pacer;

/// An estimate of what the buffers, a stream's window and the kernel hold for a reader that has stopped.
const MAX_BACKLOG: u64 = 512 << 10;
/// A body this short is not worth keeping track of.
const MIN_BACKLOG: u64 = 16 << 10;

pub(crate) struct BodyMeter {
    direction: Direction,
    max_backlog: u64,
    /// Only once the tenant has had a limit.
    pacer: Option<Box<Pacer>>,
}

impl BodyMeter {
    /// `length` is that of all that is to pass, if it is known.
    pub(crate) fn new(direction: Direction, length: Option<u64>) -> Self {
        let most = length.unwrap_or(u64::MAX).min(MAX_BACKLOG);
        Self { direction, max_backlog: if most < MIN_BACKLOG { 0 } else { most }, pacer: None }
    }

    pub(crate) fn note_backlog(&self, tracker: &Tracker, is_backed_up: bool) {
        tracker.note_backlog(self.direction, if is_backed_up { self.max_backlog } else { 0 });
    }

    /// For bytes that did not have to ask, since it was unpaced.
    pub(crate) fn note_passed(&self, tracker: &Tracker, bytes: usize) {
        tracker.note_bytes(self.direction, bytes);
    }

    pub(crate) fn is_unpaced(&self, tracker: &Tracker) -> bool {
        self.pacer.is_none() && !tracker.tenant().limits().paces()
    }

    /// How many of `wanted` bytes may pass now. If none, the current task is woken when some may.
    pub(crate) fn poll_pass(&mut self, tracker: &Tracker, wanted: usize) -> Poll<usize> {
        let tenant = tracker.tenant();
        let mut passed = wanted;
        if !self.is_unpaced(tracker) {
            let pacer = self.pacer.get_or_insert_with(|| Box::new(Pacer::new(tenant.clone(), self.direction)));
            let outcome = pacer.take(wanted);
            tracker.note(Event::Paced(self.direction, outcome.err()));
            let Ok(allowed) = outcome else { return Poll::Pending };
            passed = allowed;
        }
        tracker.note_bytes(self.direction, passed);
        Poll::Ready(passed)
    }
}
