//! One tenant's cache: its memory tier, its disk, and the fetches in progress.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use crate::disk::{Disk, Location};
use crate::entry::{self, Draft, SmallFile, StoredBody};
use crate::flight::Flights;
use crate::invalidations::Invalidations;
use crate::kept_files::KeptFile;
use crate::memory::Memory;
use crate::pool::Pool;
use crate::{Allowance, Head, Key};

/// Bodies up to this size are read whole, and kept in the memory tier.
pub(crate) const MAX_SMALL: u64 = 256 << 10;

const MAX_PENDING_REMOVALS: u32 = 16_384;

pub struct TenantCache {
    pub(crate) disk: Option<Arc<Disk>>,
    pub(crate) flights: Flights,
    pub(crate) max_object: AtomicU64,
    memory: Arc<Memory>,
    invalidations: Invalidations,
    pending_removals: AtomicU32,
    /// What was received before this, in microseconds since 1970, is not this cache's.
    not_before: AtomicU64,
}

pub struct Object {
    pub head: Arc<Head>,
    pub body: Body,
    pub(crate) was_hit: AtomicBool,
}

#[derive(Clone)]
pub enum Body {
    Memory(Bytes),
    Disk { body: Arc<StoredBody>, length: u64 },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    pub disk_bytes: u64,
    pub memory_bytes: u64,
    pub entries: u64,
    pub evictions: u64,
    pub errors: u64,
}

/// The right to store under a key, which an invalidation of its URL withdraws.
pub(crate) struct Permit {
    pub(crate) cache: Arc<TenantCache>,
    pub(crate) key: Key,
    invalidations: u64,
}

struct Unsettled(Arc<TenantCache>, Key);

impl Object {
    pub fn new(head: Arc<Head>, body: Body) -> Self {
        Self { head, body, was_hit: AtomicBool::new(false) }
    }

    /// About how much memory it keeps.
    pub fn footprint(&self) -> u64 {
        let body = if let Body::Memory(bytes) = &self.body { bytes.len() } else { 0 };
        self.head.footprint() + body as u64
    }
}

impl Body {
    pub fn length(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Disk { length, .. } => *length,
        }
    }
}

impl TenantCache {
    pub(crate) fn new(tenant: Arc<str>, location: Option<Location>, pool: &Arc<Pool>) -> Arc<Self> {
        let memory = Arc::<Memory>::default();
        Arc::new(Self {
            disk: location.map(|location| Disk::new(tenant, location, pool.lane(), memory.clone())),
            flights: Flights::default(),
            max_object: AtomicU64::new(0),
            memory,
            invalidations: Invalidations::default(),
            pending_removals: AtomicU32::new(0),
            not_before: AtomicU64::new(0),
        })
    }

    pub(crate) fn resize(&self, allowance: &Allowance, disk_bytes: u64, memory_bytes: u64) {
        self.memory.resize(memory_bytes);
        self.max_object
            .store(allowance.max_object.min(if self.disk.is_some() { disk_bytes } else { MAX_SMALL }), Relaxed);
        if let Some(disk) = &self.disk {
            disk.quota.store(disk_bytes, Relaxed);
            disk.lane.weight.store(allowance.weight, Relaxed);
        }
    }

    pub fn statistics(&self) -> Statistics {
        let of = |count: fn(&Disk) -> &AtomicU64| self.disk.as_ref().map_or(0, |disk| count(disk).load(Relaxed));
        Statistics {
            disk_bytes: self.disk.as_ref().map_or(0, |disk| disk.bytes()),
            memory_bytes: self.memory.objects.weight(),
            entries: of(|disk| &disk.entries),
            evictions: of(|disk| &disk.evictions),
            errors: of(|disk| &disk.errors),
        }
    }

    /// What the disk's threads have used for this tenant since the last call.
    pub fn take_cpu_time(&self) -> Duration {
        self.disk.as_ref().map_or(Duration::ZERO, |disk| disk.lane.take_cpu_time())
    }

    /// For a caller that has stopped waiting for the disk.
    pub fn note_timeout(&self) {
        if let Some(disk) = &self.disk {
            disk.errors.fetch_add(1, Relaxed);
        }
    }

    pub fn find_in_memory(&self, key: Key) -> Option<Arc<Object>> {
        let object = self.memory.objects.get(&key).filter(|object| self.owns(&object.head))?;
        if !object.was_hit.load(Relaxed) {
            object.was_hit.store(true, Relaxed);
        }
        Some(object)
    }

    /// From a file that is kept open, if the kernel has it in memory. It copies and verifies the whole body.
    pub fn find_in_open_file(&self, key: Key) -> Option<Arc<Object>> {
        self.memory.files.read(key).filter(|object| self.owns(&object.head)).map(Arc::new)
    }

    /// Wakes the pool only after `pause`, so that the lookups made meanwhile cost one switch of threads together.
    pub async fn find_on_disk(self: &Arc<Self>, key: Key, pause: impl Future<Output = ()>) -> Option<Arc<Object>> {
        let disk = self.disk.as_ref()?;
        let permit = self.permit(key);
        if self.invalidations.get(key).unsettled > 0 {
            return None;
        }
        let load = move |disk: &Arc<Disk>| match entry::load(disk, key, &disk.path_of(key)) {
            Ok((object, small)) => {
                let object = Some(Arc::new(object)).filter(|object| permit.cache.owns(&object.head));
                // What is in memory by now is newer.
                if let (Some(object), Some(small)) = (&object, small)
                    && permit.cache.find_in_memory(key).is_none()
                {
                    if permit.cache.memory.welcomes(object) {
                        permit.remember(object);
                    } else {
                        permit.keep_open(small, &object.head, disk);
                    }
                }
                Ok(object)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                disk.edit_index(|index| index.remove(key));
                Ok(None)
            }
            Err(error) if error.kind() == ErrorKind::InvalidData => disk.try_remove(key).and(Err(error)),
            Err(error) => Err(error),
        };
        let (answer, wake) = disk.queue(0, load)?;
        pause.await;
        drop(wake);
        answer.await.ok()??
    }

    /// In force when it returns, whatever the disk does.
    pub fn invalidate(self: &Arc<Self>, key: Key) {
        let unsettled = Unsettled::new(self, key);
        self.invalidations.edit(key, |state| state.invalidations += 1);
        self.memory.remove(key);
        self.flights.close_fetch(key);
        let Some(disk) = self.disk.clone() else { return };
        if self.pending_removals.load(Relaxed) >= MAX_PENDING_REMOVALS {
            return self.invalidate_all();
        }
        self.pending_removals.fetch_add(1, Relaxed);
        disk.clone().lane.submit_unbounded(move || {
            let Unsettled(cache, _) = &unsettled;
            if let Err(error) = disk.try_remove(key)
                && disk.path_of(key).exists()
            {
                disk.note_error(&error);
                cache.invalidate_all();
            }
            cache.pending_removals.fetch_sub(1, Relaxed);
        });
    }

    pub(crate) fn clear_memory(&self) {
        self.memory.clear();
    }

    pub(crate) fn close_kept_files(&self) {
        self.memory.files.shrink_to(0);
    }

    /// The last resort, when files that must go cannot be removed.
    pub(crate) fn invalidate_all(&self) {
        self.not_before
            .store(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64, SeqCst);
    }

    pub(crate) fn permit(self: &Arc<Self>, key: Key) -> Permit {
        let invalidations = self.invalidations.edit(key, |state| state.permits += 1).invalidations;
        Permit { cache: self.clone(), key, invalidations }
    }

    fn owns(&self, head: &Head) -> bool {
        head.received >= UNIX_EPOCH + Duration::from_micros(self.not_before.load(SeqCst))
    }
}

impl Clone for Permit {
    fn clone(&self) -> Self {
        let mut permit = self.cache.permit(self.key);
        permit.invalidations = self.invalidations;
        permit
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.cache.invalidations.edit(self.key, |state| state.permits -= 1);
    }
}

impl Permit {
    pub(crate) fn holds(&self) -> bool {
        self.cache.invalidations.get(self.key).invalidations == self.invalidations
    }

    /// Puts it in memory at once if it is small, and writes it out in the background. `guard` lives until then.
    pub(crate) fn store(&self, object: &Arc<Object>, guard: impl Send + 'static) {
        self.remember(object);
        self.cache.memory.files.remove(self.key);
        let (permit, object) = (self.clone(), object.clone());
        let Some(disk) = &self.cache.disk else { return };
        disk.run(object.footprint() as usize, move |disk| {
            let _guard = guard;
            let mut draft = Draft::create(disk, permit.key, &object.head, object.body.length())?;
            match &object.body {
                Body::Memory(bytes) => draft.append(bytes)?,
                Body::Disk { body, length } => {
                    while draft.length < *length {
                        draft.append(&body.read_now(draft.length, *length)?)?;
                    }
                }
            }
            permit.publish(draft)
        });
    }

    /// On the pool. It looks again after the rename, since an invalidation's own removal may have come before that.
    pub(crate) fn publish(&self, draft: Draft) -> io::Result<()> {
        let _unsettled = Unsettled::new(&self.cache, self.key);
        if self.holds() {
            draft.publish()?;
            self.cache.memory.files.remove(self.key);
        }
        match &self.cache.disk {
            Some(disk) if !self.holds() => disk.try_remove(self.key).inspect_err(|_| self.cache.invalidate_all()),
            _ => Ok(()),
        }
    }

    pub(crate) fn forget_memory(&self) {
        self.cache.memory.remove(self.key);
    }

    fn keep_open(&self, small: SmallFile, head: &Arc<Head>, disk: &Arc<Disk>) {
        let files = &self.cache.memory.files;
        if files.has_room_for(head)
            && let Some(file) = KeptFile::new(small, head.clone(), disk)
            && self.holds()
        {
            files.insert(self.key, file);
            if !self.holds() {
                files.remove(self.key);
            }
        }
    }

    fn remember(&self, object: &Arc<Object>) {
        if matches!(object.body, Body::Memory(_)) && self.holds() {
            self.cache.memory.objects.insert(self.key, object.clone());
            if !self.holds() {
                self.forget_memory();
            }
        }
    }
}

impl Unsettled {
    fn new(cache: &Arc<TenantCache>, key: Key) -> Self {
        cache.invalidations.edit(key, |state| state.unsettled += 1);
        Self(cache.clone(), key)
    }
}

impl Drop for Unsettled {
    fn drop(&mut self) {
        self.0.invalidations.edit(self.1, |state| state.unsettled -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::head::tests::admit;

    #[test]
    fn a_memory_tier_with_room_takes_whatever_is_read_and_a_full_one_takes_less_of_the_larger() {
        fastrand::seed(1);
        let cache = TenantCache::new("a".into(), None, &Arc::default());
        cache.resize(&Allowance { bytes: 0, max_object: 0, generation: 0, weight: 1 }, 0, 1 << 20);
        let head = Arc::new(admit("", "cache-control: max-age=5").unwrap());
        let [small, large] =
            [16_000, 128_000].map(|size| Arc::new(Object::new(head.clone(), Body::Memory(vec![0; size].into()))));
        let welcomed = |object: &Arc<Object>| (0..1600).filter(|_| cache.memory.welcomes(object)).count();
        assert_eq!([welcomed(&small), welcomed(&large)], [1600; 2]);
        (0..=255).for_each(|number| cache.permit(Key::of([&[number][..]])).remember(&small));
        assert!((150..250).contains(&welcomed(&small)) && (10..40).contains(&welcomed(&large)));
    }

    #[test]
    fn an_invalidation_withdraws_only_the_earlier_permits_for_its_own_key() {
        let cache = TenantCache::new("a".into(), None, &Arc::default());
        let key = |number: u32| Key::of([&number.to_le_bytes()[..]]);
        let earlier = cache.permit(key(0));
        (1..20_000).for_each(|number| cache.invalidate(key(number)));
        assert!(earlier.holds());
        cache.invalidate(key(0));
        assert!(!earlier.holds() && !earlier.clone().holds() && cache.permit(key(0)).holds());
    }
}
