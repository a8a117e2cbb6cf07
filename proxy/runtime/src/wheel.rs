//! A hierarchical timer wheel with no clock of its own: time is an argument, counted in ticks.
//!
//! A timer sits at the level of the highest base-64 digit in which its deadline differs from the wheel's position.
//! Reaching a slot moves its whole list to `DUE`, where each timer fires or drops to a lower level, one at a time.
//! That is what lets a step stop anywhere and resume.

const SLOT_BITS: u32 = 6;
const SLOTS: usize = 1 << SLOT_BITS;
/// Enough for any `u64`, so there is no overflow list.
const LEVELS: usize = u64::BITS.div_ceil(SLOT_BITS) as usize;
/// Nodes up to and including this one are the heads of circular lists, one for each slot.
const DUE: u32 = (LEVELS * SLOTS) as u32;

pub(crate) struct Wheel<T> {
    /// Not a `Slab`, whose check on every link costs as much as the rest.
    nodes: Vec<Node<T>>,
    /// The first of the unused nodes, which are chained by `next`. Past the end if there is none.
    unused: u32,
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
        let head = |node| Node { previous: node, next: node, deadline: 0, serial: 0, value: None };
        Self {
            nodes: (0..=DUE).map(head).collect(),
            unused: DUE + 1,
            occupied: [0; LEVELS],
            position: now,
            inserted: 0,
        }
    }

    #[inline]
    pub(crate) fn insert(&mut self, deadline: u64, value: T) -> Key {
        let (node, serial) = (self.unused, self.inserted + 1);
        if node as usize == self.nodes.len() {
            self.grow();
        }
        let entry = &mut self.nodes[node as usize];
        (self.unused, self.inserted) = (entry.next, serial);
        (entry.deadline, entry.serial, entry.value) = (deadline, serial, Some(value));
        self.file(node, deadline);
        Key { node, serial }
    }

    /// `None` when the timer has already fired or been cancelled.
    #[inline]
    pub(crate) fn cancel(&mut self, key: Key) -> Option<T> {
        self.nodes.get(key.node as usize).filter(|node| node.serial == key.serial)?;
        self.unlink(key.node);
        self.free(key.node)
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
            let deadline = self.node(node).deadline;
            if deadline > now {
                self.file(node, deadline);
            } else if let Some(value) = self.free(node) {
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

    #[cold]
    fn grow(&mut self) {
        self.nodes.push(Node { previous: 0, next: self.unused + 1, deadline: 0, serial: 0, value: None });
    }

    #[inline]
    fn free(&mut self, node: u32) -> Option<T> {
        let entry = &mut self.nodes[node as usize];
        (entry.next, entry.serial) = (std::mem::replace(&mut self.unused, node), 0);
        entry.value.take()
    }

    #[inline]
    fn file(&mut self, node: u32, deadline: u64) {
        let head = if deadline <= self.position {
            DUE
        } else {
            let level = (deadline ^ self.position).ilog2() / SLOT_BITS;
            let slot = (deadline >> (level * SLOT_BITS)) as u32 % SLOTS as u32;
            self.occupied[level as usize] |= 1 << slot;
            level * SLOTS as u32 + slot
        };
        let nodes = &mut self.nodes[..];
        let last = std::mem::replace(&mut nodes[head as usize].previous, node);
        nodes[last as usize].next = node;
        (nodes[node as usize].previous, nodes[node as usize].next) = (last, head);
    }

    #[inline]
    fn unlink(&mut self, node: u32) {
        let Node { previous, next, .. } = *self.node(node);
        self.connect(previous, next);
        if previous == next && next < DUE {
            self.mark_vacant(next);
        }
    }

    fn connect(&mut self, previous: u32, next: u32) {
        let nodes = &mut self.nodes[..];
        nodes[previous as usize].next = next;
        nodes[next as usize].previous = previous;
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
        self.nodes.iter().filter(|node| node.value.is_some()).count()
    }
}
