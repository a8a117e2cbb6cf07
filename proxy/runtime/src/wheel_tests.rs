use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;

use crate::wheel::*;
use crate::{Deadline, Instant};

#[derive(Clone, Debug)]
enum Action {
    Insert { after: u64 },
    Cancel(Index),
    Step { elapsed: u64, limit: usize },
}

fn span() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 0..4u64, 4 => 0..200u64, 2 => 0..300_000u64, 1 => 0..1u64 << 40]
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        6 => span().prop_map(|after| Action::Insert { after }),
        1 => any::<Index>().prop_map(Action::Cancel),
        3 => (span(), 1..8usize).prop_map(|(elapsed, limit)| Action::Step { elapsed, limit }),
    ]
}

proptest! {
    /// The limits are small, so most inserts and cancels land between two parts of one step.
    #[test]
    fn agrees_with_a_sorted_set(start in span(), actions in prop::collection::vec(action(), 1..300)) {
        let (mut wheel, mut now) = (Wheel::new(start), start);
        let (mut model, mut keys) = (BTreeSet::new(), Vec::new());
        for action in actions {
            match action {
                Action::Insert { after } => {
                    let timer = (now + after, keys.len());
                    keys.push((wheel.insert(timer.0, timer), timer));
                    model.insert(timer);
                }
                Action::Cancel(_) if keys.is_empty() => {}
                Action::Cancel(index) => {
                    let (key, timer) = *index.get(&keys);
                    prop_assert_eq!(wheel.cancel(key), model.take(&timer));
                }
                Action::Step { elapsed, limit } => {
                    now += elapsed;
                    let mut fired = Vec::new();
                    let finished = wheel.step(now, limit, |timer| fired.push(timer));
                    prop_assert!(fired.len() <= limit);
                    for timer in fired {
                        prop_assert!(timer.0 <= now, "fired early");
                        prop_assert!(model.remove(&timer), "fired twice, or after its cancellation");
                    }
                    prop_assert!(!finished || model.first().is_none_or(|first| first.0 > now), "left a due timer");
                }
            }
            prop_assert_eq!(wheel.len(), model.len());
            prop_assert!(wheel.next_event(now + 7) <= now + 7);
            match model.first() {
                Some(first) => prop_assert!(wheel.next_event(u64::MAX) <= first.0.max(now)),
                None => prop_assert_eq!(wheel.next_event(u64::MAX), u64::MAX),
            }
        }
    }

    #[test]
    fn a_sleeper_is_woken_never_early_and_less_than_one_resolution_late(
        resolution in 1..=1000u64,
        deadlines in prop::collection::vec(0..100_000_000_000u64, 1..100),
    ) {
        let resolution = Duration::from_millis(resolution);
        let mut wheel = Wheel::new(0);
        for nanos in &deadlines {
            let deadline = Duration::from_nanos(*nanos);
            wheel.insert(Deadline::new(Instant::default() + deadline, resolution).tick(), deadline);
        }
        let mut fired = 0;
        while wheel.len() > 0 {
            let tick = wheel.next_event(u64::MAX);
            wheel.step(tick, 3, |deadline| {
                assert!((deadline..deadline + resolution).contains(&Duration::from_millis(tick)));
                assert_eq!(tick % resolution.as_millis() as u64, 0);
                fired += 1;
            });
        }
        prop_assert_eq!(fired, deadlines.len());
    }
}

#[test]
fn moving_a_crowded_slot_down_is_bounded_too() {
    let mut wheel = Wheel::new(0);
    for _ in 0..1000 {
        wheel.insert(4100, ());
    }
    let unfinished_steps = (0..).take_while(|_| !wheel.step(4096, 10, |()| panic!("fired early"))).count();
    assert_eq!(unfinished_steps, 100);
    assert_eq!(wheel.next_event(u64::MAX), 4100);
}

#[test]
fn the_farthest_deadline_fires() {
    let (mut wheel, mut fired) = (Wheel::new(0), 0);
    wheel.insert(u64::MAX, ());
    wheel.step(u64::MAX - 1, 100, |()| panic!("fired early"));
    wheel.step(u64::MAX, 100, |()| fired += 1);
    assert_eq!(fired, 1);
}
