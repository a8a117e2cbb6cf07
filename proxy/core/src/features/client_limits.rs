//! Limits for each client. A tenant's counts on a node are in two tables of fixed size, which the workers share
//! without a lock.
//!
//! A client has a few places where it may be. Each holds a tag, which tells most clients apart, and a value.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_config::ClientLimits;
use evenkeel_runtime::Instant;
use foldhash::quality::RandomState;

use crate::failure::Failure;
use crate::reply::Reply;

const PLACES: usize = 16 << 10;
const PLACES_OF_CLIENT: usize = 8;
/// In microseconds it lasts for eight years of a node's uptime.
const VALUE: u64 = (1 << 48) - 1;
const MICROS_PER_SECOND: u64 = 1_000_000;

pub struct ClientCounts {
    /// When each client's requests so far will have been paid for.
    paid_until: Box<[AtomicU64]>,
    in_flight: Box<[AtomicU64]>,
    hasher: RandomState,
}

/// One request's place in its client's count.
pub struct InFlight {
    counts: Arc<ClientCounts>,
    place: usize,
}

impl Default for ClientCounts {
    fn default() -> Self {
        let table = || (0..PLACES).map(|_| AtomicU64::new(0)).collect();
        Self { paid_until: table(), in_flight: table(), hasher: RandomState::default() }
    }
}

impl ClientCounts {
    pub(crate) fn admit(
        self: &Arc<Self>,
        limits: &ClientLimits,
        client: IpAddr,
        now: Instant,
    ) -> Result<Option<InFlight>, Reply> {
        for (rate, seconds) in [(limits.per_second, 1), (limits.per_minute, 60)] {
            let price = (seconds * MICROS_PER_SECOND).checked_div(rate.into());
            let credit = seconds * MICROS_PER_SECOND * u64::from(limits.burst_multiple);
            let hash = self.hasher.hash_one((limits.zone, rate, seconds, client));
            if price.is_some_and(|price| !self.pay(hash, price, credit, now.as_nanos() / 1000)) {
                return Err(Reply::from(Failure::ClientRate).with_status(limits.rate_status));
            }
        }
        if limits.in_flight == 0 {
            return Ok(None);
        }
        match self.enter(self.hasher.hash_one((limits.zone, client)), limits.in_flight.into()) {
            Some(place) => Ok(Some(InFlight { counts: self.clone(), place })),
            None => Err(Reply::from(Failure::ClientInFlight).with_status(limits.in_flight_status)),
        }
    }

    /// A newcomer takes the place of the client that owes least.
    fn pay(&self, hash: u64, price: u64, credit: u64, now: u64) -> bool {
        let tag = hash & !VALUE;
        let pay = |held: u64| {
            let paid = if held & !VALUE == tag { (held & VALUE).max(now) } else { now };
            (paid - now <= credit).then_some(tag | (paid + price).min(VALUE))
        };
        self.paid_until[place_in(&self.paid_until, hash)].fetch_update(Relaxed, Relaxed, pay).is_ok()
    }

    /// A newcomer is refused if all of its places are in use.
    fn enter(&self, hash: u64, limit: u64) -> Option<usize> {
        let (tag, place) = (hash & !VALUE, place_in(&self.in_flight, hash));
        let count = |held: u64| match held & VALUE {
            0 => Some(tag | 1),
            count => (held & !VALUE == tag && count < limit).then_some(held + 1),
        };
        self.in_flight[place].fetch_update(Relaxed, Relaxed, count).ok().map(|_| place)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.counts.in_flight[self.place].fetch_sub(1, Relaxed);
    }
}

/// The one that has the client's tag, or else that of its places with the least value.
fn place_in(table: &[AtomicU64], hash: u64) -> usize {
    let first = hash as usize % PLACES / PLACES_OF_CLIENT * PLACES_OF_CLIENT;
    let rank = |place: &usize| {
        let held = table[*place].load(Relaxed);
        (held & !VALUE != hash & !VALUE, held & VALUE)
    };
    (first..first + PLACES_OF_CLIENT).min_by_key(rank).unwrap_or(first)
}

pub(crate) fn describe(limits: &ClientLimits) -> String {
    let parts = [(limits.per_second, "a second"), (limits.per_minute, "a minute"), (limits.in_flight, "at once")];
    let parts: Vec<_> = parts.iter().filter(|it| it.0 > 0).map(|(count, unit)| format!("{count} {unit}")).collect();
    format!("limit each client's requests to {}", parts.join(" and "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(number: u32) -> IpAddr {
        std::net::Ipv4Addr::from(number).into()
    }

    #[test]
    fn a_client_gets_its_burst_and_one_more_and_then_its_rate_however_many_others_come() {
        let counts = Arc::<ClientCounts>::default();
        let limits = ClientLimits { per_second: 2, burst_multiple: 5, rate_status: 503, ..ClientLimits::default() };
        let admitted = |millis: u64| {
            let now = Instant::from_nanos(millis * 1_000_000);
            (0..50).filter(|_| counts.admit(&limits, client(0), now).is_ok()).count()
        };
        assert_eq!([1000, 1400, 1500, 3000].map(admitted), [11, 0, 1, 3]);
        for other in 1..100_000 {
            let _ = counts.admit(&limits, client(other), Instant::from_nanos(3_000_000_000));
        }
        assert_eq!(admitted(3000), 0);
    }

    #[test]
    fn a_request_counts_until_it_is_dropped() {
        let (counts, limits) =
            (Arc::<ClientCounts>::default(), ClientLimits { in_flight: 2, ..ClientLimits::default() });
        let admit = |number| counts.admit(&limits, client(number), Instant::default()).ok();
        let held = [admit(1), admit(1), admit(1), admit(2)];
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false, true]);
        drop(held);
        assert!(admit(1).is_some());
    }
}
