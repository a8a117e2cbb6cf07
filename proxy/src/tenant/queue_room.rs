//! Room in a queue that all tenants share, such as the access log's.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Quota;

pub(super) const CAPACITY: usize = 8192;

#[derive(Clone)]
pub(super) struct QueueRoom {
    waiting: Arc<AtomicUsize>,
    /// Where a tenant's own count for this queue is.
    count_of: fn(&Quota) -> &AtomicUsize,
}

/// One item's room, which is free again when this is dropped.
pub(super) struct QueuePlace {
    room: QueueRoom,
    quota: Arc<Quota>,
}

impl QueueRoom {
    pub(super) fn new(count_of: fn(&Quota) -> &AtomicUsize) -> Self {
        Self { waiting: Arc::default(), count_of }
    }

    /// A tenant may have as many waiting as there are free places, so one that floods the queue takes half of it and
    /// loses only its own.
    pub(super) fn take(&self, quota: &Arc<Quota>) -> Option<QueuePlace> {
        let own = (self.count_of)(quota);
        if own.load(Relaxed) + self.waiting.load(Relaxed) >= CAPACITY {
            return None;
        }
        own.fetch_add(1, Relaxed);
        self.waiting.fetch_add(1, Relaxed);
        Some(QueuePlace { room: self.clone(), quota: quota.clone() })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.load(Relaxed) == 0
    }
}

impl Drop for QueuePlace {
    fn drop(&mut self) {
        (self.room.count_of)(&self.quota).fetch_sub(1, Relaxed);
        self.room.waiting.fetch_sub(1, Relaxed);
    }
}
