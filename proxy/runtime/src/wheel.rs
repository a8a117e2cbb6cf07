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
