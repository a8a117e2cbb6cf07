//! The longest that a tenant has lately kept a worker to itself.

use std::time::Duration;

use crate::Instant;

/// A run is remembered for at least this long, so that no scrape misses it, and for at most twice as long.
const WINDOW_NANOS: u64 = 60_000_000_000;

/// A stretch of one tenant's work, during which the worker could serve no other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// By the wall clock, so it includes any time for which the kernel took the core away.
    pub time: Duration,
    /// As counted by [`spend`](crate::spend).
    pub work: usize,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct LongestRun {
    window: u64,
    current: Run,
    previous: Run,
}

impl Run {
    /// The greater time and the greater work, which may be of different runs.
    #[inline]
    pub(crate) fn max(self, other: Self) -> Self {
        Self { time: self.time.max(other.time), work: self.work.max(other.work) }
    }
}

impl LongestRun {
    #[inline]
    pub(crate) fn record(&mut self, run: Run, now: Instant) {
        let window = now.as_nanos() / WINDOW_NANOS;
        if window > self.window {
            let previous = if window == self.window + 1 { self.current } else { Run::default() };
            *self = Self { window, current: Run::default(), previous };
        }
        self.current = self.current.max(run);
    }

    pub(crate) fn at(mut self, now: Instant) -> Run {
        self.record(Run::default(), now);
        self.current.max(self.previous)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_is_remembered_for_one_to_two_minutes() {
        let at = |seconds: u64| Instant::from_nanos(seconds * 1_000_000_000);
        let run = |work| Run { time: Duration::from_nanos(work as u64), work };
        let mut longest = LongestRun::default();
        longest.record(run(900), at(59));
        longest.record(run(5), at(61));
        assert_eq!([119, 120, 180].map(|seconds| longest.at(at(seconds))), [run(900), run(5), run(0)]);
    }
}
