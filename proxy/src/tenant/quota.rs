//! One tenant's counts for the whole node. The workers share them without a lock, and they outlive configuration.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use evenkeel_config::Limits;
use evenkeel_core::direction::{ByDirection, Direction};
use evenkeel_core::failure::Failure;
use evenkeel_core::features::client_limits::ClientCounts;
use evenkeel_runtime::Instant;

const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// Bandwidth that went unused for this long can still be had, which makes up for late wake-ups.
const PACING_CREDIT: Duration = Duration::from_millis(50);

/// Aligned so that two tenants never share a cache line.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Quota {
    connections: AtomicU32,
    in_flight: AtomicU32,
    /// When the requests admitted so far will have been paid for, at the tenant's rate.
    requests_paid: AtomicU64,
    /// The same for the bytes booked in each direction.
    bytes_paid: ByDirection<AtomicU64>,
    pub(crate) waiting_log_lines: AtomicUsize,
    /// From the first request to a route with limits for each client.
    clients: OnceLock<Arc<ClientCounts>>,
}

/// One connection's place in its tenant's count.
pub(crate) struct ConnectionPermit(Arc<Quota>);

impl Quota {
    pub(crate) fn clients(&self) -> &Arc<ClientCounts> {
        self.clients.get_or_init(Arc::default)
    }

    pub(crate) fn connections(&self) -> u32 {
        self.connections.load(Relaxed)
    }

    pub(crate) fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }

    /// Zero is no limit.
    pub(crate) fn permit(self: &Arc<Self>, limit: u32) -> Option<ConnectionPermit> {
        count_one_more(&self.connections, limit).then(|| ConnectionPermit(self.clone()))
    }

    /// On success the request is in flight until `end_request`.
    pub(crate) fn begin_request(&self, limits: &Limits, now: Instant) -> Result<(), Failure> {
        if !count_one_more(&self.in_flight, limits.in_flight_requests) {
            return Err(Failure::TooManyInFlight);
        }
        if limits.requests_per_second > 0 && !self.pay_for_request(limits, now.as_nanos()) {
            self.end_request();
            return Err(Failure::TooManyPerSecond);
        }
        Ok(())
    }

    pub(crate) fn end_request(&self) {
        self.in_flight.fetch_sub(1, Relaxed);
    }

    /// A token bucket in one number: the generic cell rate algorithm.
    fn pay_for_request(&self, limits: &Limits, now: u64) -> bool {
        let price = (NANOS_PER_SECOND / u64::from(limits.requests_per_second)).max(1);
        let horizon = now.saturating_add(price.saturating_mul(limits.request_burst.max(1).into()));
        let mut is_paid = false;
        let _ = self.requests_paid.fetch_update(Relaxed, Relaxed, |before| {
            // Debt from an earlier, lower limit counts for no more than an empty bucket.
            let paid = before.clamp(now, horizon);
            is_paid = paid + price <= horizon;
            Some(if is_paid { paid + price } else { paid }).filter(|after| *after != before)
        });
        is_paid
    }

    /// Books the next stretch of the tenant's bandwidth, and returns when it ends.
    pub(super) fn book(&self, direction: Direction, time: Duration, now: Instant) -> Instant {
        let earliest = now.as_nanos().saturating_sub(PACING_CREDIT.as_nanos() as u64);
        let end = |paid: u64| Instant::from_nanos(paid.max(earliest)) + time;
        let before = self.bytes_paid[direction].fetch_update(Relaxed, Relaxed, |paid| Some(end(paid).as_nanos()));
        end(before.unwrap_or_default())
    }

    pub(super) fn cancel_booking(&self, direction: Direction, time: Duration) {
        let refund = |paid: u64| Some(paid.saturating_sub(time.as_nanos() as u64));
        let _ = self.bytes_paid[direction].fetch_update(Relaxed, Relaxed, refund);
    }

    /// When the rate changes, whoever is waiting books again.
    pub(crate) fn forget_bookings(&self) {
        self.bytes_paid.inward.store(0, Relaxed);
        self.bytes_paid.outward.store(0, Relaxed);
    }
}

fn count_one_more(count: &AtomicU32, limit: u32) -> bool {
    count.fetch_update(Relaxed, Relaxed, |count| (limit == 0 || count < limit).then_some(count + 1)).is_ok()
}

impl ConnectionPermit {
    pub(crate) fn is_in(&self, quota: &Arc<Quota>) -> bool {
        Arc::ptr_eq(&self.0, quota)
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(millis: u64) -> Instant {
        Instant::from_nanos((1_000_000 + millis) * 1_000_000)
    }

    fn rate(requests_per_second: u32, request_burst: u32) -> Limits {
        Limits { requests_per_second, request_burst, ..Limits::default() }
    }

    fn admitted(quota: &Quota, limits: &Limits, millis: u64, tries: usize) -> usize {
        (0..tries).filter(|_| quota.begin_request(limits, at(millis)).is_ok()).count()
    }

    #[test]
    fn a_raised_rate_does_not_wait_for_the_old_debt() {
        let quota = Quota::default();
        assert_eq!(admitted(&quota, &rate(1, 100), 0, 500), 100);
        assert_eq!(admitted(&quota, &rate(100, 100), 0, 500), 0);
        assert_eq!(admitted(&quota, &rate(100, 100), 500, 500), 50);
    }

    #[test]
    fn a_refusal_by_one_limit_uses_up_none_of_the_other() {
        let (quota, limits) = (Quota::default(), Limits { in_flight_requests: 1, ..rate(1, 2) });
        let twice = || [(); 2].map(|()| quota.begin_request(&limits, at(0)));
        for _ in 0..2 {
            assert_eq!(twice(), [Ok(()), Err(Failure::TooManyInFlight)]);
            quota.end_request();
        }
        assert_eq!((twice(), quota.in_flight()), ([Err(Failure::TooManyPerSecond); 2], 0));
    }

    #[test]
    fn bookings_follow_each_other_in_one_direction_and_a_cancelled_one_is_given_back() {
        let (quota, second) = (Quota::default(), Duration::from_secs(1));
        assert_eq!([(); 2].map(|()| quota.book(Direction::Outward, second, at(50))), [at(1000), at(2000)]);
        assert_eq!(quota.book(Direction::Inward, second, at(50)), at(1000));
        quota.cancel_booking(Direction::Outward, second);
        assert_eq!(quota.book(Direction::Outward, second, at(50)), at(2000));
    }

    proptest! {
        #[test]
        fn the_rate_limit_is_a_token_bucket(
            per_second in prop::sample::select(&[1u32, 8, 50, 1000][..]),
            burst in 1u32..20,
            arrivals in prop::collection::vec((0u64..300, 1usize..10), 1..50),
        ) {
            let (quota, full) = (Quota::default(), u64::from(burst) * 1000);
            let (mut now, mut thousandths) = (0, full);
            for (gap, tries) in arrivals {
                now += gap;
                thousandths = full.min(thousandths + gap * u64::from(per_second));
                let expected = tries.min(thousandths as usize / 1000);
                thousandths -= expected as u64 * 1000;
                prop_assert_eq!(admitted(&quota, &rate(per_second, burst), now, tries), expected);
            }
        }
    }
}
