//! The entries in one tenant's directory, in the order of eviction.
//!
//! An entry that is open is out of that order, since to remove it would free nothing.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use lru::LruCache;

use crate::{Key, StoredBody};

/// Files take whole blocks, so this also bounds their number.
const PAGE: u64 = 4096;

pub(crate) struct Index {
    /// Each one's pages.
    closed: LruCache<Key, u32>,
    closed_bytes: u64,
    open: HashMap<Key, Open>,
}

struct Open {
    body: Weak<StoredBody>,
    size: u64,
}

/// What a file of this size takes.
pub(crate) fn room_for(size: u64) -> u64 {
    size.div_ceil(PAGE).clamp(1, u32::MAX.into()) * PAGE
}

impl Default for Index {
    fn default() -> Self {
        Self { closed: LruCache::unbounded(), closed_bytes: 0, open: HashMap::default() }
    }
}

impl Index {
    pub(crate) fn len(&self) -> usize {
        self.closed.len() + self.open.len()
    }

    pub(crate) fn closed_bytes(&self) -> u64 {
        self.closed_bytes
    }

    pub(crate) fn open_body(&self, key: Key) -> Option<Arc<StoredBody>> {
        self.open.get(&key)?.body.upgrade()
    }

    /// It has just been read.
    pub(crate) fn note_used(&mut self, key: Key, size: u64) {
        if !self.open.contains_key(&key) {
            let earlier = self.closed.put(key, (room_for(size) / PAGE) as u32);
            self.closed_bytes = self.closed_bytes + room_for(size) - u64::from(earlier.unwrap_or(0)) * PAGE;
        }
    }

    /// A scan has found it. If it is news, it is the first to go.
    pub(crate) fn note_found(&mut self, key: Key, size: u64) {
        if !self.closed.contains(&key) {
            self.note_used(key, size);
            self.closed.demote(&key);
        }
    }

    pub(crate) fn note_open(&mut self, key: Key, body: &Arc<StoredBody>, size: u64) {
        self.remove(key);
        self.open.insert(key, Open { body: Arc::downgrade(body), size });
    }

    /// A file that has or had this name has been closed.
    pub(crate) fn note_closed(&mut self, key: Key) {
        if let Some(Open { body, size }) = self.open.get(&key)
            && body.strong_count() == 0
        {
            let size = *size;
            self.open.remove(&key);
            self.note_used(key, size);
        }
    }

    pub(crate) fn remove(&mut self, key: Key) {
        self.open.remove(&key);
        self.closed_bytes -= u64::from(self.closed.pop(&key).unwrap_or(0)) * PAGE;
    }

    /// With the room that it takes.
    pub(crate) fn pop_oldest(&mut self) -> Option<(Key, u64)> {
        let (key, pages) = self.closed.pop_lru()?;
        self.closed_bytes -= u64::from(pages) * PAGE;
        Some((key, u64::from(pages) * PAGE))
    }
}
