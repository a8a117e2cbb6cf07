use std::ops::AddAssign;
use std::time::Duration;

const BUCKETS: usize = 16;

/// Counts durations in fixed buckets, with no atomics and no allocation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Histogram {
    counts: [u64; BUCKETS],
    sum: Duration,
}

/// Each bucket's upper bound, in microseconds. The last has none.
const BOUNDS: [u64; BUCKETS - 1] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 5_000_000,
    30_000_000,
];

impl Histogram {
    pub fn record(&mut self, duration: Duration) {
        let bucket = BOUNDS.iter().position(|bound| duration <= Duration::from_micros(*bound));
        self.counts[bucket.unwrap_or(BOUNDS.len())] += 1;
        self.sum += duration;
    }

    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Each bucket's upper bound, and what fell in it and in no lower one.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        BOUNDS.iter().map(|bound| Some(Duration::from_micros(*bound))).chain([None]).zip(self.counts)
    }
}

impl AddAssign<&Self> for Histogram {
    fn add_assign(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum += other.sum;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_own_bucket_and_the_last_has_none() {
        let mut histogram = Histogram::default();
        [100, 101, 250, 60_000_000].map(Duration::from_micros).into_iter().for_each(|time| histogram.record(time));
        let used: Vec<_> = histogram.buckets().filter(|(_, count)| *count > 0).collect();
        assert_eq!(used, [(Some(Duration::from_micros(100)), 1), (Some(Duration::from_micros(250)), 2), (None, 1)]);
        assert_eq!(histogram.sum(), Duration::from_micros(60_000_451));
    }
}
