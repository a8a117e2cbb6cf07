//! A token bucket in one number that threads can share: the generic cell rate algorithm.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_runtime::Instant;

const NANOS_PER_SECOND: f64 = 1e9;

/// When the requests admitted so far will have been paid for.
#[derive(Default)]
pub struct RateLimiter(AtomicU64);

impl RateLimiter {
    /// Returns whether there is room for one more, with up to `burst` at once.
    pub fn admit(&self, per_second: f64, burst: f64, now: Instant) -> bool {
        let (price, now) = (((NANOS_PER_SECOND / per_second) as u64).max(1), now.as_nanos());
        let horizon = now.saturating_add(price.saturating_mul((burst as u64).max(1)));
        let mut is_paid = false;
        let _ = self.0.fetch_update(Relaxed, Relaxed, |before| {
            // Debt from an earlier, lower rate counts for no more than an empty bucket.
            let paid = before.clamp(now, horizon);
            is_paid = paid.saturating_add(price) <= horizon;
            Some(if is_paid { paid.saturating_add(price) } else { paid }).filter(|after| *after != before)
        });
        is_paid
    }
}
