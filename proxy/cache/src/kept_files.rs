//! The files of small entries, kept open so that a worker can read them while the kernel has them in memory.
//!
//! A read that would have to wait fails at once, and the lookup goes to the pool as any other does.

use std::fs::File;
use std::io::IoSliceMut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use lru::LruCache;
use parking_lot::Mutex;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::{ReadWriteFlags, preadv2};

use crate::disk::Disk;
use crate::entry::SmallFile;
use crate::{Body, Head, Key, Object};

/// A file is not kept if its head takes more memory than this. A tenant keeps one for each so much of its memory tier.
pub(crate) const BYTES_EACH: u64 = 8 << 10;

pub(crate) struct KeptFiles {
    files: Mutex<LruCache<Key, Arc<KeptFile>>>,
    capacity: AtomicUsize,
}

/// It is closed on the pool, whoever drops it.
pub(crate) struct KeptFile {
    open: Option<(SmallFile, Box<dyn Send + Sync>)>,
    head: Arc<Head>,
    disk: Weak<Disk>,
    was_hit: AtomicBool,
}

impl Default for KeptFiles {
    fn default() -> Self {
        Self { files: Mutex::new(LruCache::unbounded()), capacity: AtomicUsize::new(0) }
    }
}

impl KeptFiles {
    pub(crate) fn read(&self, key: Key) -> Option<Object> {
        let kept = self.files.lock().get(&key)?.clone();
        let (small, _) = kept.open.as_ref()?;
        let mut stored = vec![0; small.stored_length];
        let is_whole = read_without_waiting(&small.file, &mut stored, small.start);
        let Some(body) = is_whole.then(|| small.verified(stored).ok()).flatten() else {
            self.remove(key);
            return None;
        };
        kept.was_hit.store(true, Relaxed);
        Some(Object::new(kept.head.clone(), Body::Memory(body)))
    }

    pub(crate) fn has_room_for(&self, head: &Head) -> bool {
        self.capacity.load(Relaxed) > 0 && head.footprint() <= BYTES_EACH
    }

    pub(crate) fn insert(&self, key: Key, file: KeptFile) {
        let _replaced = self.files.lock().put(key, Arc::new(file));
        self.shrink_to(self.capacity.load(Relaxed));
    }

    pub(crate) fn take_hit(&self, key: Key) -> bool {
        self.files.lock().peek(&key).is_some_and(|kept| kept.was_hit.swap(false, Relaxed))
    }

    pub(crate) fn remove(&self, key: Key) {
        let _removed = self.files.lock().pop(&key);
    }

    pub(crate) fn resize(&self, capacity: usize) {
        self.capacity.store(capacity, Relaxed);
        self.shrink_to(capacity);
    }

    /// One at a time, since workers wait for the same lock.
    pub(crate) fn shrink_to(&self, most: usize) {
        let oldest = || Some(self.files.lock()).filter(|files| files.len() > most)?.pop_lru();
        std::iter::from_fn(oldest).for_each(drop);
    }
}

impl KeptFile {
    /// On the pool. `None` if there is no descriptor to spare, or the file system has no reads that do not wait.
    pub(crate) fn new(small: SmallFile, head: Arc<Head>, disk: &Arc<Disk>) -> Option<Self> {
        // To note the time of a read is a write, which can wait for the journal.
        fcntl_setfl(&small.file, OFlags::NOATIME).ok()?;
        let descriptor = read_without_waiting(&small.file, &mut [0], 0).then(|| disk.count_spare_descriptor())??;
        Some(Self { open: Some((small, descriptor)), head, disk: Arc::downgrade(disk), was_hit: false.into() })
    }
}

impl Drop for KeptFile {
    fn drop(&mut self) {
        if let (Some(open), Some(disk)) = (self.open.take(), self.disk.upgrade()) {
            disk.lane.submit_unbounded_first(move || drop(open));
        }
    }
}

/// Returns whether it filled `buffer`.
fn read_without_waiting(file: &File, buffer: &mut [u8], offset: u64) -> bool {
    let wanted = buffer.len();
    preadv2(file, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) == Ok(wanted)
}
