//! One tenant's directory, and the account of what is in it.
//!
//! A lookup opens the key's file and never asks the index, which serves only to evict. So entries are found during the
//! scan at the start, and also when another process has written them. Workers never take the index's lock.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::index::{Index, room_for};
use crate::memory::Memory;
use crate::open_file::{CountDescriptor, CountSpareDescriptor, OpenFile, OpenFiles, Reservation};
use crate::pool::{Lane, WakeOnDrop};
use crate::{Key, StoredBody};

const WARNING_GAP: Duration = Duration::from_secs(60);
/// How often one write makes room on a full file system. Others may take that room first.
const MAX_TRIES_FOR_ROOM: u32 = 6;

pub(crate) struct Disk {
    pub(crate) directory: PathBuf,
    pub(crate) tenant: Arc<str>,
    pub(crate) lane: Lane,
    pub(crate) quota: AtomicU64,
    pub(crate) entries: AtomicU64,
    pub(crate) evictions: AtomicU64,
    pub(crate) errors: AtomicU64,
    closed_bytes: AtomicU64,
    open_files: Arc<OpenFiles>,
    last_write_failed: AtomicBool,
    index: Mutex<Index>,
    memory: Arc<Memory>,
    volume: Arc<Volume>,
    warned: Mutex<Option<Instant>>,
}

/// What the tenants' directories have in common.
pub(crate) struct Volume {
    pub(crate) disks: Mutex<Vec<Weak<Disk>>>,
    pub(crate) count_descriptor: CountDescriptor,
    pub(crate) count_spare_descriptor: CountSpareDescriptor,
}

/// Where a tenant's files are.
pub(crate) struct Location {
    pub(crate) directory: PathBuf,
    pub(crate) volume: Arc<Volume>,
    pub(crate) open_files: Arc<OpenFiles>,
}

impl Disk {
    pub(crate) fn new(tenant: Arc<str>, location: Location, lane: Lane, memory: Arc<Memory>) -> Arc<Self> {
        let Location { directory, volume, open_files } = location;
        let [quota, entries, evictions, errors, closed_bytes] = Default::default();
        Arc::new(Self {
            directory,
            tenant,
            lane,
            quota,
            entries,
            evictions,
            errors,
            closed_bytes,
            open_files,
            last_write_failed: AtomicBool::new(false),
            index: Mutex::default(),
            memory,
            volume,
            warned: Mutex::default(),
        })
    }

    /// With drafts, and with files that are still open after their removal.
    pub(crate) fn bytes(&self) -> u64 {
        self.closed_bytes.load(Relaxed) + self.open_files.bytes()
    }

    /// As far as can be told without asking the disk.
    pub(crate) fn can_take(&self, size: u64) -> bool {
        !self.last_write_failed.load(Relaxed) && self.open_files.bytes() + room_for(size) <= self.quota.load(Relaxed)
    }

    /// Runs `work` on the pool. A refusal or a failure is counted, and comes back as `None`.
    pub(crate) fn run<T: Send + 'static>(
        self: &Arc<Self>,
        bytes: usize,
        work: impl FnOnce(&Arc<Self>) -> io::Result<T> + Send + 'static,
    ) -> Option<oneshot::Receiver<Option<T>>> {
        self.queue(bytes, work).map(|(answer, _)| answer)
    }

    pub(crate) fn queue<T: Send + 'static>(
        self: &Arc<Self>,
        bytes: usize,
        work: impl FnOnce(&Arc<Self>) -> io::Result<T> + Send + 'static,
    ) -> Option<(oneshot::Receiver<Option<T>>, WakeOnDrop<'_>)> {
        let disk = self.clone();
        let answer = self.lane.submit(bytes, move || work(&disk).inspect_err(|error| disk.note_error(error)).ok());
        self.errors.fetch_add(answer.is_none().into(), Relaxed);
        answer
    }

    pub(crate) fn note_error(&self, error: &io::Error) {
        self.errors.fetch_add(1, Relaxed);
        let mut warned = self.warned.lock();
        if warned.is_none_or(|when| when.elapsed() >= WARNING_GAP) {
            *warned = Some(Instant::now());
            tracing::warn!(tenant = &*self.tenant, %error, "a cache operation failed, so requests go to the backend");
        }
    }

    /// Creating and renaming lock a directory, so with 256 of them a slow one holds up few lookups.
    pub(crate) fn path_of(&self, key: Key) -> PathBuf {
        let (name, mut path) = (key.to_string(), PathBuf::with_capacity(self.directory.as_os_str().len() + 40));
        path.extend([&*self.directory, name[..2].as_ref(), name.as_ref()]);
        path
    }

    pub(crate) fn edit_index<T>(&self, edit: impl FnOnce(&mut Index) -> T) -> T {
        let mut index = self.index.lock();
        let outcome = edit(&mut index);
        self.closed_bytes.store(index.closed_bytes(), Relaxed);
        self.entries.store(index.len() as u64, Relaxed);
        outcome
    }

    pub(crate) fn try_remove(&self, key: Key) -> io::Result<()> {
        self.edit_index(|index| index.remove(key));
        std::fs::remove_file(self.path_of(key))
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    pub(crate) fn remove(&self, key: Key) {
        if let Err(error) = self.try_remove(key) {
            self.note_error(&error);
        }
    }

    /// For a file that is to stay open, and that takes `bytes` already.
    pub(crate) fn reserve(&self, bytes: u64) -> io::Result<Reservation> {
        self.open_files.reserve(bytes, self.volume.count_descriptor)
    }

    pub(crate) fn count_spare_descriptor(&self) -> Option<Box<dyn Send + Sync>> {
        (self.volume.count_spare_descriptor)()
    }

    /// Grows a draft's reservation to `size`, and evicts to make room for it.
    pub(crate) fn grow(&self, reservation: &Reservation, size: u64) -> io::Result<()> {
        let more = reservation.grow_to(room_for(size), self.quota.load(Relaxed))?;
        // No more than it needs: after a quota is lowered, the rest is the janitor's work.
        self.evict(more);
        Ok(())
    }

    /// All who read one file share one descriptor. `open` is called only if there is no such body yet.
    pub(crate) fn share(
        &self,
        key: Key,
        seed: u64,
        size: u64,
        open: impl FnOnce(Reservation) -> StoredBody,
    ) -> io::Result<Arc<StoredBody>> {
        self.edit_index(|index| {
            if let Some(body) = index.open_body(key).filter(|body| body.seed == seed) {
                return Ok(body);
            }
            let body = Arc::new(open(self.reserve(room_for(size))?));
            index.note_open(key, &body, size);
            Ok(body)
        })
    }

    pub(crate) fn close_file(&self, key: Key, OpenFile { file, reservation }: OpenFile) {
        drop(file);
        self.edit_index(|index| {
            index.note_closed(key);
            drop(reservation);
        });
        // The quota may have been lowered while it was open.
        self.evict(1);
    }

    /// Runs `write`, which takes about `bytes`. While the file system is full, it evicts and tries again.
    pub(crate) fn with_room<T>(&self, bytes: u64, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let is_full = |error: &io::Error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        let mut outcome = write();
        for tries in 0..MAX_TRIES_FOR_ROOM {
            if !outcome.as_ref().is_err_and(is_full) || !self.evict_from_fullest(room_for(bytes) << tries) {
                break;
            }
            outcome = write();
        }
        self.last_write_failed.store(outcome.is_err(), Relaxed);
        outcome
    }

    /// Least recently used first, until it is within its quota or about `most` bytes have gone.
    pub(crate) fn evict(&self, most: u64) {
        self.evict_while(most, || self.bytes() > self.quota.load(Relaxed));
    }

    /// So that no worker, by dropping the last reference, has to free the index.
    pub(crate) fn close(&self) {
        self.quota.store(0, Relaxed);
        drop(self.edit_index(std::mem::take));
        self.memory.files.resize(0);
        self.memory.clear();
    }

    /// From the tenant that has the largest part of its quota, so that all come to have the same part. Returns whether
    /// anything went.
    fn evict_from_fullest(&self, bytes: u64) -> bool {
        let disks: Vec<_> = self.volume.disks.lock().iter().filter_map(Weak::upgrade).collect();
        let fullness = |disk: &Self| disk.bytes() as f64 / disk.quota.load(Relaxed).max(1) as f64;
        let others = disks.iter().map(Arc::as_ref).filter(|disk| disk.closed_bytes.load(Relaxed) > 0);
        let fullest = others.chain([self]).max_by(|one, other| fullness(one).total_cmp(&fullness(other)));
        fullest.is_some_and(|disk| disk.evict_while(bytes, || fullness(disk) >= fullness(self)) > 0)
    }

    /// Returns how many bytes went.
    fn evict_while(&self, most: u64, is_needed: impl Fn() -> bool) -> u64 {
        let (mut freed, mut spared) = (0, 0);
        while freed < most {
            // Asked under the lock, since a file that is being opened or closed is counted twice meanwhile.
            let oldest = self.edit_index(|index| if is_needed() { index.pop_oldest() } else { None });
            let Some((key, size)) = oldest else { break };
            // Hits in memory do not reach the index, so it is told of them here.
            if spared < self.entries.load(Relaxed) && self.memory.take_hit(key) {
                self.edit_index(|index| index.note_used(key, size));
                spared += 1;
                continue;
            }
            self.memory.remove(key);
            self.remove(key);
            self.evictions.fetch_add(1, Relaxed);
            freed += size;
        }
        freed
    }
}
