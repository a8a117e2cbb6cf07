//! The scheduler's choice: of the tenants that have work, the one with the least time ÷ weight. It reads no clock.

use std::cell::Cell;
use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ops::Deref;
use std::time::Duration;

/// How far ahead of the busy tenants one that was idle may start.
const MAX_CREDIT: Duration = Duration::from_micros(500);
/// How far ahead of its standing a tenant may be placed in order to finish a request. It is still charged in full.
const HEAD_START: Duration = Duration::from_micros(100);
/// Keeps the division by a weight exact to well under a nanosecond.
const SCALE: u64 = 1 << 20;

/// One tenant's standing. Virtual time is signed so that credit needs no special case at the start.
pub(crate) struct Share {
    /// Virtual time for each nanosecond used.
    price: Cell<u64>,
    spent: Cell<i128>,
}

pub(crate) struct FairQueue<T> {
    waiting: BinaryHeap<Waiting<T>>,
    /// The virtual time of the last tenant picked. It never goes back.
    floor: i128,
    arrivals: u64,
}

struct Waiting<T> {
    place: (i128, u64),
    /// Its standing when it joined.
    spent: i128,
    tenant: T,
}

impl Share {
    pub(crate) fn new(weight: u32) -> Self {
        Self { price: Cell::new(price_of(weight)), spent: Cell::new(i128::MIN) }
    }

    fn cost(&self, time: Duration) -> i128 {
        time.as_nanos() as i128 * i128::from(self.price.get())
    }
}

fn price_of(weight: u32) -> u64 {
    (SCALE / u64::from(weight.max(1))).max(1)
}

impl<T: Deref<Target: AsRef<Share>>> FairQueue<T> {
    pub(crate) fn new() -> Self {
        Self { waiting: BinaryHeap::new(), floor: 0, arrivals: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(crate) fn push(&mut self, tenant: T) {
        self.insert(tenant, Duration::ZERO);
    }

    /// Otherwise, among many tenants that stand level, each would start a request before any finished one.
    pub(crate) fn push_early(&mut self, tenant: T) {
        self.insert(tenant, HEAD_START);
    }

    fn insert(&mut self, tenant: T, head_start: Duration) {
        let share = (*tenant).as_ref();
        let spent = self.standing(share);
        share.spent.set(spent);
        self.arrivals += 1;
        let place = (spent - share.cost(head_start)).max(self.floor - share.cost(MAX_CREDIT));
        self.waiting.push(Waiting { place: (place, self.arrivals), spent, tenant });
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        loop {
            let Waiting { place: (queued_at, _), spent, tenant } = self.waiting.pop()?;
            if (*tenant).as_ref().spent.get() <= spent {
                self.floor = self.floor.max(queued_at);
                return Some(tenant);
            }
            // It was billed while it waited.
            self.push(tenant);
        }
    }

    pub(crate) fn charge(&self, share: &Share, time: Duration) {
        share.spent.set(self.standing(share) + share.cost(time));
    }

    /// Credit and debt keep their worth in real time, so that the new weight acts at once.
    pub(crate) fn set_weight(&mut self, share: &Share, weight: u32) {
        let lag = self.standing(share) - self.floor;
        let old_price = share.price.replace(price_of(weight));
        share.spent.set(self.floor + lag * i128::from(share.price.get()) / i128::from(old_price));
        let mut waiting = std::mem::take(&mut self.waiting).into_vec();
        for entry in &mut waiting {
            entry.spent = (*entry.tenant).as_ref().spent.get();
            entry.place.0 = entry.spent;
        }
        self.waiting = waiting.into();
    }

    fn standing(&self, share: &Share) -> i128 {
        share.spent.get().max(self.floor - share.cost(MAX_CREDIT))
    }
}

impl<T> Ord for Waiting<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.place.cmp(&self.place)
    }
}

impl<T> PartialOrd for Waiting<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Waiting<T> {
    fn eq(&self, other: &Self) -> bool {
        self.place == other.place
    }
}

impl<T> Eq for Waiting<T> {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TURN: Duration = Duration::from_micros(100);

    struct Tenant {
        share: Share,
        turn: Duration,
        used: Cell<Duration>,
        takes_head_start: bool,
    }

    impl AsRef<Share> for Tenant {
        fn as_ref(&self) -> &Share {
            &self.share
        }
    }

    fn tenant(weight: u32, turn: Duration) -> Tenant {
        Tenant { share: Share::new(weight), turn, used: Cell::default(), takes_head_start: false }
    }

    fn bill_and_requeue<'a>(queue: &mut FairQueue<&'a Tenant>, tenant: &'a Tenant) {
        queue.charge(&tenant.share, tenant.turn);
        if tenant.takes_head_start { queue.push_early(tenant) } else { queue.push(tenant) }
    }

    /// Runs always-busy tenants on a virtual clock.
    fn run(queue: &mut FairQueue<&Tenant>, span: Duration) {
        let mut clock = Duration::ZERO;
        while clock < span {
            let tenant = queue.pop().unwrap();
            clock += tenant.turn;
            tenant.used.set(tenant.used.get() + tenant.turn);
            bill_and_requeue(queue, tenant);
        }
    }

    /// How long the others run before `waiter` gets a turn.
    fn wait_of<'a>(queue: &mut FairQueue<&'a Tenant>, waiter: &'a Tenant) -> Duration {
        queue.push(waiter);
        let mut waited = Duration::ZERO;
        loop {
            let next = queue.pop().unwrap();
            if std::ptr::eq(next, waiter) {
                return waited;
            }
            waited += next.turn;
            bill_and_requeue(queue, next);
        }
    }

    proptest! {
        #[test]
        fn busy_tenants_get_time_by_weight_whatever_their_turns_cost(
            shapes in prop::collection::vec((1..=10_000u32, 1..=10_000u32, 50..1000u64, any::<bool>()), 1..8),
        ) {
            let tenants: Vec<_> = shapes
                .iter()
                .map(|shape| Tenant { takes_head_start: shape.3, ..tenant(shape.0, Duration::from_micros(shape.2)) })
                .collect();
            let mut queue = FairQueue::new();
            tenants.iter().for_each(|tenant| queue.push(tenant));
            let span = Duration::from_millis(500);
            let first: Vec<_> = shapes.iter().map(|shape| shape.0).collect();
            let second: Vec<_> = shapes.iter().map(|shape| shape.1).collect();
            for weights in [first, second] {
                tenants.iter().zip(&weights).for_each(|(tenant, weight)| queue.set_weight(&tenant.share, *weight));
                run(&mut queue, span);
                for (tenant, weight) in tenants.iter().zip(&weights) {
                    let due = f64::from(*weight) / f64::from(weights.iter().sum::<u32>());
                    let got = tenant.used.take().div_duration_f64(span);
                    prop_assert!((got - due).abs() < 0.02, "weight {weight} got {got}, was due {due}");
                }
            }
        }

        #[test]
        fn a_tenant_under_its_share_never_waits_for_a_flood(
            weight in 50..=10_000u32,
            floods in prop::collection::vec(any::<bool>(), 1..6),
            gaps in prop::collection::vec(2..20u64, 1..30),
        ) {
            let floods: Vec<_> =
                floods.into_iter().map(|takes_head_start| Tenant { takes_head_start, ..tenant(100, TURN) }).collect();
            let quiet = tenant(weight, TURN);
            let mut queue = FairQueue::new();
            floods.iter().for_each(|flood| queue.push(flood));
            run(&mut queue, Duration::from_millis(10));
            for gap in gaps {
                run(&mut queue, Duration::from_millis(gap));
                prop_assert_eq!(wait_of(&mut queue, &quiet), Duration::ZERO);
                queue.charge(&quiet.share, TURN);
            }
        }
    }

    #[test]
    fn a_long_sleep_banks_little_credit() {
        let (busy, sleeper) = (tenant(100, TURN), tenant(100, TURN));
        let mut queue = FairQueue::new();
        queue.push(&busy);
        run(&mut queue, Duration::from_secs(10));
        busy.used.take();
        queue.push(&sleeper);
        run(&mut queue, Duration::from_millis(10));
        assert!(sleeper.used.get() - busy.used.get() <= MAX_CREDIT + 2 * TURN);
    }

    #[test]
    fn debt_outlasts_a_nap_however_large_it_is() {
        for billed in [Duration::from_millis(3), Duration::from_millis(90)] {
            let owed = billed - MAX_CREDIT;
            let (busy, debtor) = (tenant(100, TURN), tenant(100, TURN));
            let mut queue = FairQueue::new();
            queue.push(&busy);
            run(&mut queue, Duration::from_millis(10));
            queue.charge(&debtor.share, billed);
            assert!(wait_of(&mut queue, &debtor).abs_diff(owed) <= TURN);
        }
    }

    #[test]
    fn a_bill_that_arrives_in_the_queue_counts() {
        let (first, second) = (tenant(100, TURN), tenant(100, TURN));
        let mut queue = FairQueue::new();
        queue.push(&first);
        queue.push(&second);
        queue.charge(&first.share, TURN);
        assert!(std::ptr::eq(queue.pop().unwrap(), &second));
    }
}
