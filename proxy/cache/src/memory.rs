//! What one tenant's cache can answer from without waiting: its memory tier, and the files that it keeps open.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use quick_cache::sync::{Cache, DefaultLifecycle};

use crate::kept_files::{self, KeptFiles};
use crate::{Key, Object};

pub(crate) struct Memory {
    pub(crate) objects: Cache<Key, Arc<Object>, Footprint>,
    pub(crate) files: KeptFiles,
}

#[derive(Clone)]
pub(crate) struct Footprint;

impl quick_cache::Weighter<Key, Arc<Object>> for Footprint {
    fn weight(&self, _: &Key, object: &Arc<Object>) -> u64 {
        object.footprint()
    }
}

impl Default for Memory {
    fn default() -> Self {
        // Few shards, since each has only its part of the room, and the room may be small.
        let options =
            quick_cache::OptionsBuilder::new().shards(2).estimated_items_capacity(1024).weight_capacity(1).build();
        let options = options.expect("both capacities are set");
        let objects = Cache::with_options(options, Footprint, Default::default(), DefaultLifecycle::default());
        Self { objects, files: KeptFiles::default() }
    }
}

impl Memory {
    /// Once it is full, few of the objects read from disk get in, so most cost no eviction. Small ones have the better
    /// chance, since most of what a read costs does not depend on its size.
    pub(crate) fn welcomes(&self, object: &Object) -> bool {
        const SURE_TO_GET_IN: u64 = 2 << 10;
        let (objects, weight) = (&self.objects, object.footprint());
        // The shards do not fill evenly, so the last of the room may never be used.
        objects.weight() + weight <= objects.capacity() / 8 * 7 || fastrand::u64(..weight) < SURE_TO_GET_IN
    }

    pub(crate) fn take_hit(&self, key: Key) -> bool {
        self.objects.peek(&key).is_some_and(|object| object.was_hit.swap(false, Relaxed)) || self.files.take_hit(key)
    }

    pub(crate) fn remove(&self, key: Key) {
        self.objects.remove(&key);
        self.files.remove(key);
    }

    /// One object at a time, since workers wait for the same locks.
    pub(crate) fn clear(&self) {
        self.objects.drain().for_each(drop);
        self.files.shrink_to(0);
    }

    /// In steps, for the same reason.
    pub(crate) fn resize(&self, bytes: u64) {
        const STEP: usize = 64 << 10;
        for capacity in (bytes..self.objects.weight()).rev().step_by(STEP) {
            self.objects.set_capacity(capacity);
        }
        self.objects.set_capacity(bytes);
        self.files.resize((bytes / kept_files::BYTES_EACH) as usize);
    }
}
