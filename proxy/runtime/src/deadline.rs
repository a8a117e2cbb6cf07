use std::cell::Cell;
use std::cmp::Ordering;
use std::num::NonZeroU32;
use std::time::Duration;

use crate::Instant;

/// An instant rounded up to a multiple of a resolution, so that deadlines close together share one wake-up.
///
/// Most are only ever compared with an earlier one, so the division that rounds them waits until it is needed.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    at: Instant,
    /// In ticks.
    resolution: NonZeroU32,
}

impl Deadline {
    #[inline]
    pub fn new(at: Instant, resolution: Duration) -> Self {
        let millis = u32::try_from(resolution.as_millis()).unwrap_or(u32::MAX);
        Self { at, resolution: NonZeroU32::new(millis).unwrap_or(NonZeroU32::MIN) }
    }

    #[inline]
    pub(crate) fn tick(self) -> u64 {
        // Deadlines made close together tend to share a bucket, and checking that is quicker than dividing.
        thread_local!(static LAST: Cell<(NonZeroU32, u64)> = const { Cell::new((NonZeroU32::MIN, 0)) });
        let (resolution, tick) = LAST.get();
        let after = Instant::of_tick(tick.saturating_sub(resolution.get().into()));
        if resolution == self.resolution && after < self.at && self.at <= Instant::of_tick(tick) {
            return tick;
        }
        let tick = self.at.bucket(self.resolution);
        LAST.set((self.resolution, tick));
        tick
    }
}

impl Ord for Deadline {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.tick().cmp(&other.tick())
    }
}

impl PartialOrd for Deadline {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }

    #[inline]
    fn le(&self, other: &Self) -> bool {
        self.at <= other.at && self.resolution == other.resolution || self.tick() <= other.tick()
    }
}

impl PartialEq for Deadline {
    fn eq(&self, other: &Self) -> bool {
        self.tick() == other.tick()
    }
}

impl Eq for Deadline {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn deadlines_compare_as_their_rounded_times_do(pair in [(0..40_000_000u64, 0..12u64), (0..40_000_000, 0..12)]) {
            let [one, other] =
                pair.map(|(nanos, millis)| Deadline::new(Instant::from_nanos(nanos), Duration::from_millis(millis)));
            let [first, second] = pair.map(|(nanos, millis)| nanos.next_multiple_of(millis.max(1) * 1_000_000));
            prop_assert_eq!((one.cmp(&other), one <= other, one == other), (first.cmp(&second), first <= second, first == second));
        }
    }
}
