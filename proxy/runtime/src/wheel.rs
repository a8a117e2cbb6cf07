//! A hierarchical timer wheel with no clock of its own: time is an argument, counted in ticks.
//!
//! A timer sits at the level of the highest base-64 digit in which its deadline differs from the wheel's position.
//! Reaching a slot moves its whole list to `DUE`, where each timer fires or drops to a lower level, one at a time.
//! That is what lets a step stop anywhere and resume.

use slab::Slab;

const SLOT_BITS: u32 = 6;
const SLOTS: usize = 1 << SLOT_BITS;
/// Enough for any `u64`, so there is no overflow list.
const LEVELS: usize = u64::BITS.div_ceil(SLOT_BITS) as usize;
/// Nodes up to and including this one are the heads of circular lists, one for each slot.
const DUE: u32 = (LEVELS * SLOTS) as u32;

pub(crate) struct Wheel<T> {
    nodes: Slab<Node<T>>,
    occupied: [u64; LEVELS],
    position: u64,
    inserted: u64,
}

/// Names one timer, and no other even after that one has fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    node: u32,
    serial: u64,
}

struct Node<T> {
    previous: u32,
    next: u32,
    deadline: u64,
    serial: u64,
    value: Option<T>,
}

impl<T> Wheel<T> {
    pub(crate) fn new(now: u64) -> Self {
        let head = |node| (node as usize, Node { previous: node, next: node, deadline: 0, serial: 0, value: None });
        Self { nodes: (0..=DUE).map(head).collect(), occupied: [0; LEVELS], position: now, inserted: 0 }
    }

    pub(crate) fn insert(&mut self, deadline: u64, value: T) -> Key {
        self.inserted += 1;
        let serial = self.inserted;
        let node = self.nodes.insert(Node { previous: 0, next: 0, deadline, serial, value: Some(value) }) as u32;
        self.file(node);
        Key { node, serial }
    }

    /// `None` when the timer has already fired or been cancelled.
    pub(crate) fn cancel(&mut self, key: Key) -> Option<T> {
        self.nodes.get(key.node as usize).filter(|node| node.serial == key.serial)?;
        self.unlink(key.node);
        self.nodes.remove(key.node as usize).value
    }

    /// Fires what is due at `now`, touching at most `limit` timers. Returns whether it got through them all.
    pub(crate) fn step(&mut self, now: u64, limit: usize, mut fire: impl FnMut(T)) -> bool {
        for _ in 0..limit {
            if self.is_empty(DUE) && !self.reach_next_slot(now) {
                self.position = self.position.max(now);
                return true;
            }
            let node = self.node(DUE).next;
            self.unlink(node);
            if self.node(node).deadline > now {
                self.file(node);
            } else if let Some(value) = self.nodes.remove(node as usize).value {
                fire(value);
            }
        }
        false
    }

    /// The tick at which `step` next has work, or `bound` if that comes first. Never later than any deadline to come.
    pub(crate) fn next_event(&self, bound: u64) -> u64 {
        let next = if self.is_empty(DUE) { self.next_slot().map(|(_, start)| start) } else { Some(self.position) };
        next.map_or(bound, |next| next.min(bound))
    }

    /// The head and first tick of the earliest occupied slot.
    fn next_slot(&self) -> Option<(u32, u64)> {
        let level = self.occupied.iter().position(|slots| *slots != 0)?;
        let slot = self.occupied[level].trailing_zeros();
        let shift = level as u32 * SLOT_BITS;
        let higher_digits = self.position & u64::MAX.checked_shl(shift + SLOT_BITS).unwrap_or(0);
        Some(((level * SLOTS) as u32 + slot, higher_digits | u64::from(slot) << shift))
    }

    /// Hands the next slot's list to the empty `DUE`, if that slot has begun.
    fn reach_next_slot(&mut self, now: u64) -> bool {
        let Some((head, start)) = self.next_slot().filter(|(_, start)| *start <= now) else { return false };
        let Node { previous: last, next: first, .. } = *self.node(head);
        self.connect(DUE, first);
        self.connect(last, DUE);
        self.connect(head, head);
        self.mark_vacant(head);
        self.position = start;
        true
    }

    fn file(&mut self, node: u32) {
        let deadline = self.node(node).deadline;
        let head = if deadline <= self.position {
            DUE
        } else {
            let level = (deadline ^ self.position).ilog2() / SLOT_BITS;
            let slot = (deadline >> (level * SLOT_BITS)) as u32 % SLOTS as u32;
            self.occupied[level as usize] |= 1 << slot;
            level * SLOTS as u32 + slot
        };
        self.connect(self.node(head).previous, node);
        self.connect(node, head);
    }

    fn unlink(&mut self, node: u32) {
        let Node { previous, next, .. } = *self.node(node);
        self.connect(previous, next);
        if previous == next && next < DUE {
            self.mark_vacant(next);
        }
    }

    fn connect(&mut self, previous: u32, next: u32) {
        self.nodes[previous as usize].next = next;
        self.nodes[next as usize].previous = previous;
    }

    fn mark_vacant(&mut self, head: u32) {
        self.occupied[head as usize / SLOTS] &= !(1 << (head as usize % SLOTS));
    }

    fn is_empty(&self, head: u32) -> bool {
        self.node(head).next == head
    }

    fn node(&self, node: u32) -> &Node<T> {
        &self.nodes[node as usize]
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.nodes.len() - DUE as usize - 1
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;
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
}
