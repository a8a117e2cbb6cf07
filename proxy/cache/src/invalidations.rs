//! Which keys have been invalidated under the work that is in progress on them. It holds no other key.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::Key;

/// The room for keys that is kept when there are none.
const SPARE_CAPACITY: usize = 256;

#[derive(Default)]
pub(crate) struct Invalidations(Mutex<HashMap<Key, KeyState>>);

#[derive(Clone, Copy, Default)]
pub(crate) struct KeyState {
    /// Lookups and fetches that may yet store something under it.
    pub(crate) permits: usize,
    /// The reasons why its file may be out of date.
    pub(crate) unsettled: usize,
    /// What began before one must not be stored after it.
    pub(crate) invalidations: u64,
}

impl Invalidations {
    pub(crate) fn get(&self, key: Key) -> KeyState {
        self.0.lock().get(&key).copied().unwrap_or_default()
    }

    /// Returns the state after the edit.
    pub(crate) fn edit(&self, key: Key, edit: impl FnOnce(&mut KeyState)) -> KeyState {
        let mut keys = self.0.lock();
        let mut entry = match keys.entry(key) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(KeyState::default()),
        };
        edit(entry.get_mut());
        let state = *entry.get();
        if state.permits == 0 && state.unsettled == 0 {
            entry.remove();
            if keys.is_empty() {
                keys.shrink_to(SPARE_CAPACITY);
            }
        }
        state
    }
}
