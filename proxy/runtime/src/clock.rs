use std::num::NonZeroU32;
use std::ops::Add;
use std::time::Duration;

use rustix::time::{ClockId, Timespec, clock_gettime};

const NANOS_PER_TICK: u64 = 1_000_000;
const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// A reading of the node's monotonic clock. It means the same on every worker, and in every process of the node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant {
    nanos: u64,
}

impl Instant {
    pub fn now() -> Self {
        let time = clock_gettime(ClockId::Monotonic);
        Self { nanos: time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64 }
    }

    /// The worker's last reading, which is no older than the current poll, nor than its last socket operation but one.
    #[inline]
    pub fn recent() -> Self {
        crate::turn::cached_clock()
    }

    /// Zero when `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos.saturating_sub(earlier.nanos))
    }

    /// For keeping it in an atomic.
    pub fn as_nanos(self) -> u64 {
        self.nanos
    }

    pub const fn from_nanos(nanos: u64) -> Self {
        Self { nanos }
    }

    /// The last wheel tick that has begun.
    pub(crate) fn tick(self) -> u64 {
        self.nanos / NANOS_PER_TICK
    }

    /// The first multiple of `ticks` that is not before this instant.
    #[inline]
    pub(crate) fn bucket(self, ticks: NonZeroU32) -> u64 {
        let ticks = u64::from(ticks.get());
        self.nanos.div_ceil(ticks * NANOS_PER_TICK) * ticks
    }

    #[inline]
    pub(crate) fn of_tick(tick: u64) -> Self {
        Self { nanos: tick.saturating_mul(NANOS_PER_TICK) }
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self { nanos: self.nanos.saturating_add(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)) }
    }
}

pub(crate) fn timespec_of_tick(tick: u64) -> Timespec {
    Timespec { tv_sec: (tick / 1000) as i64, tv_nsec: (tick % 1000 * NANOS_PER_TICK) as _ }
}
