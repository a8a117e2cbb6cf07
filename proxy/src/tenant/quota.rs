//! One tenant's counts for the whole node. The workers share them without a lock, and they outlive configuration.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use evenkeel_config::usage::{Limit, NodeShare};
use evenkeel_config::{self as config, ClusterLimits, Limits};
use evenkeel_core::cluster_limits::ClusterAccount;
use evenkeel_core::direction::{ByDirection, Direction};
use evenkeel_core::failure::Failure;
use evenkeel_core::features::client_limits::ClientCounts;
use evenkeel_core::rate::RateLimiter;
use evenkeel_runtime::Instant;

use super::UsageNotes;

/// Bandwidth that went unused for this long can still be had, which makes up for late wake-ups.
const PACING_CREDIT: Duration = Duration::from_millis(50);
/// Bookings are made again when a share of the bandwidth has grown or shrunk by this factor, and otherwise stand.
const REBOOKING_FACTOR: f64 = 1.5;

#[derive(Clone, Copy, Default)]
pub(crate) struct TenantLimits {
    pub(crate) node: Limits,
    pub(crate) cluster: ClusterLimits,
    pub(crate) is_dry_run: bool,
}

/// Aligned so that two tenants never share a cache line.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Quota {
    connections: AtomicU32,
    in_flight: AtomicU32,
    requests: RateLimiter,
    /// When the bytes booked so far in each direction will have been paid for, at the tenant's rate.
    bytes_paid: ByDirection<AtomicU64>,
    /// How often the bookings have been forgotten, and the rates since then. Zero is all of the limit.
    booking_round: AtomicU32,
    booking_rates: ByDirection<AtomicU64>,
    pub(crate) cluster: ClusterAccount,
    pub(crate) usage: UsageNotes,
    pub(crate) waiting_spans: AtomicUsize,
    pub(crate) waiting_log_lines: AtomicUsize,
    /// From the first request to a route with limits for each client.
    clients: OnceLock<Arc<ClientCounts>>,
}

/// One connection's place in its tenant's count.
pub(crate) struct ConnectionPermit {
    quota: Arc<Quota>,
    pub(crate) since: Instant,
}

impl TenantLimits {
    pub(crate) fn of(tenant: &config::Tenant) -> Self {
        Self { node: tenant.limits, cluster: tenant.cluster_limits, is_dry_run: tenant.is_dry_run }
    }

    pub(super) fn paces(&self) -> bool {
        self.node.bytes_per_second > 0 || self.cluster.bytes_per_second > 0
    }

    pub(super) fn paces_like(&self, other: &Self) -> bool {
        self.node.bytes_per_second == other.node.bytes_per_second
            && self.cluster.bytes_per_second == other.cluster.bytes_per_second
            && self.is_dry_run == other.is_dry_run
    }
}

impl Quota {
    pub(crate) fn new(usage: UsageNotes) -> Self {
        Self { usage, ..Self::default() }
    }

    pub(crate) fn clients(&self) -> &Arc<ClientCounts> {
        self.clients.get_or_init(Arc::default)
    }

    pub(crate) fn connections(&self) -> u32 {
        self.connections.load(Relaxed)
    }

    pub(crate) fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }

    /// Counts something that is over a limit, and returns whether it is to be refused.
    pub(crate) fn refuses(&self, limit: Limit, limits: &TenantLimits) -> bool {
        self.usage.note_over(limit, limits.is_dry_run);
        !limits.is_dry_run
    }

    pub(crate) fn permit(self: &Arc<Self>, limits: &TenantLimits) -> Option<ConnectionPermit> {
        let on_node = or_unlimited(limits.node.connections);
        let mut most = on_node;
        if limits.cluster.connections > 0 {
            most = most.min(self.cluster.max_connections(limits.cluster.connections));
            self.usage.note_activity();
        }
        if count_one_more(&self.connections, most) {
            return Some(ConnectionPermit { quota: self.clone(), since: Instant::recent() });
        }
        let limit = if most == on_node { Limit::ConnectionsPerNode } else { Limit::Connections };
        if limit == Limit::Connections {
            self.cluster.note_refused_connection();
        }
        (!self.refuses(limit, limits)).then(|| self.permit_regardless())
    }

    /// For a connection that is already in use, and so is on no probation.
    pub(crate) fn permit_regardless(self: &Arc<Self>) -> ConnectionPermit {
        self.connections.fetch_add(1, Relaxed);
        ConnectionPermit { quota: self.clone(), since: Instant::default() }
    }

    /// On success the request is in flight until `end_request`.
    pub(crate) fn begin_request(&self, limits: &TenantLimits, now: Instant) -> Result<(), Failure> {
        if !count_one_more(&self.in_flight, or_unlimited(limits.node.in_flight_requests)) {
            if self.refuses(Limit::InFlightPerNode, limits) {
                return Err(Failure::TooManyInFlight);
            }
            self.in_flight.fetch_add(1, Relaxed);
        } else if self.rate_exceeded(limits, now).is_some_and(|limit| self.refuses(limit, limits)) {
            self.end_request();
            return Err(Failure::TooManyPerSecond);
        }
        Ok(())
    }

    pub(crate) fn end_request(&self) {
        self.in_flight.fetch_sub(1, Relaxed);
    }

    fn rate_exceeded(&self, TenantLimits { node, cluster, .. }: &TenantLimits, now: Instant) -> Option<Limit> {
        if node.requests_per_second > 0
            && !self.requests.admit(node.requests_per_second.into(), node.request_burst.into(), now)
        {
            return Some(Limit::RequestsPerNode);
        }
        if cluster.requests_per_second == 0 {
            return None;
        }
        let is_admitted = self.cluster.admit_request(cluster.requests_per_second, now);
        self.usage.note_activity();
        (!is_admitted).then_some(Limit::Requests)
    }

    /// In bytes a second, with the limit that sets it.
    pub(super) fn bandwidth(&self, direction: Direction, limits: &TenantLimits) -> Option<(u64, Limit)> {
        let is_set = |limit: &u64| *limit > 0;
        let on_node = Some(limits.node.bytes_per_second).filter(is_set).map(|rate| (rate, Limit::BytesPerNode));
        let share = Some(limits.cluster.bytes_per_second).filter(is_set);
        let share = share.map(|limit| (self.cluster.bytes_per_second(direction, limit), Limit::Bytes));
        on_node.into_iter().chain(share).min()
    }

    /// Returns whether the streams that wait for bandwidth must be woken, to book again.
    pub(crate) fn set_share(&self, share: &NodeShare, limits: &TenantLimits) -> bool {
        self.cluster.set_share(share);
        let whole = limits.cluster.bytes_per_second;
        let rates = [Direction::Inward, Direction::Outward]
            .map(|direction| (&self.booking_rates[direction], self.cluster.bytes_per_second(direction, whole.max(1))));
        let has_moved = rates.iter().any(|(booked, rate)| {
            let ratio = *rate as f64 / Some(booked.load(Relaxed)).filter(|it| *it > 0).unwrap_or(whole) as f64;
            whole > 0 && ratio.max(1.0 / ratio) >= REBOOKING_FACTOR
        });
        if has_moved {
            self.forget_bookings();
            for (booked, rate) in rates {
                booked.store(rate, Relaxed);
            }
        }
        has_moved
    }

    pub(super) fn booking_round(&self) -> u32 {
        self.booking_round.load(Relaxed)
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
        self.booking_round.fetch_add(1, Relaxed);
        self.bytes_paid.inward.store(0, Relaxed);
        self.bytes_paid.outward.store(0, Relaxed);
    }
}

fn or_unlimited(limit: u32) -> u32 {
    if limit == 0 { u32::MAX } else { limit }
}

fn count_one_more(count: &AtomicU32, most: u32) -> bool {
    count.fetch_update(Relaxed, Relaxed, |count| (count < most).then(|| count + 1)).is_ok()
}

impl ConnectionPermit {
    pub(crate) fn is_in(&self, quota: &Arc<Quota>) -> bool {
        Arc::ptr_eq(&self.quota, quota)
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.quota.connections.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(millis: u64) -> Instant {
        Instant::from_nanos((1_000_000 + millis) * 1_000_000)
    }

    fn rate(requests_per_second: u32, request_burst: u32) -> TenantLimits {
        TenantLimits { node: Limits { requests_per_second, request_burst, ..Limits::default() }, ..<_>::default() }
    }

    fn admitted(quota: &Quota, limits: &TenantLimits, millis: u64, tries: usize) -> usize {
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
        let (quota, mut limits) = (Quota::default(), rate(1, 2));
        limits.node.in_flight_requests = 1;
        let twice = || [(); 2].map(|()| quota.begin_request(&limits, at(0)));
        for _ in 0..2 {
            assert_eq!(twice(), [Ok(()), Err(Failure::TooManyInFlight)]);
            quota.end_request();
        }
        assert_eq!((twice(), quota.in_flight()), ([Err(Failure::TooManyPerSecond); 2], 0));
    }

    #[test]
    fn a_dry_run_counts_just_what_would_have_been_refused() {
        let mut limits = rate(1, 30);
        limits.cluster.requests_per_second = 20;
        for is_dry_run in [false, true] {
            let quota = Quota::default();
            assert_eq!(
                admitted(&quota, &TenantLimits { is_dry_run, ..limits }, 0, 100),
                if is_dry_run { 100 } else { 20 }
            );
            let counts =
                [Limit::RequestsPerNode, Limit::Requests].map(|limit| quota.usage.times_over(limit, is_dry_run));
            assert_eq!(counts, [70, 10]);
        }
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
