//! A shared HTTP cache, in memory and on disk, with a cache for each tenant. It knows nothing of routing.
//!
//! Every public function may be called from a worker: file operations that can wait run on the pool's threads or the
//! janitor's, and no lock is held across one.

mod directives;
mod disk;
mod entry;
mod flight;
mod head;
mod index;
mod invalidations;
mod janitor;
mod kept_files;
mod key;
mod memory;
mod open_file;
mod policy;
mod pool;
mod selection;
mod tenant_cache;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

pub use self::directives::Directives;
use self::disk::{Location, Volume};
pub use self::entry::StoredBody;
pub use self::flight::{FetchRole, Fill, Lead, Outcome, Piece, Reader};
pub use self::head::{Head, MAX_FIELDS, Reuse};
use self::janitor::Janitor;
pub use self::key::Key;
use self::open_file::OpenFiles;
pub use self::open_file::{CountDescriptor, CountSpareDescriptor};
use self::pool::Pool;
pub use self::pool::THREADS;
pub use self::selection::{Selection, has_validators, select};
pub use self::tenant_cache::{Body, Object, Statistics, TenantCache};

/// The node's whole cache. It belongs to the control thread.
pub struct Cache {
    options: Options,
    /// Started with the first cache, so that a proxy with no cache has no threads for one.
    threads: Option<(Arc<Pool>, Janitor)>,
    tenants: BTreeMap<Arc<str>, (Allowance, Arc<TenantCache>)>,
    volume: Arc<Volume>,
    /// A tenant whose cache is purged or closed goes on paying for the files that its clients keep open.
    open_files: BTreeMap<Arc<str>, Weak<OpenFiles>>,
    has_changed: bool,
    is_first_configuration: bool,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// With none there is only the memory tier.
    pub directory: Option<PathBuf>,
    pub disk_bytes: u64,
    pub memory_bytes: u64,
    pub count_descriptor: CountDescriptor,
    pub count_spare_descriptor: CountSpareDescriptor,
}

/// What one tenant is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub bytes: u64,
    pub max_object: u64,
    pub generation: i64,
    pub weight: u32,
}

impl Cache {
    pub fn new(options: Options) -> Self {
        let volume = Arc::new(Volume {
            disks: Default::default(),
            count_descriptor: options.count_descriptor,
            count_spare_descriptor: options.count_spare_descriptor,
        });
        Self {
            options,
            threads: None,
            tenants: BTreeMap::new(),
            volume,
            open_files: BTreeMap::new(),
            has_changed: false,
            is_first_configuration: true,
        }
    }

    /// Opens, retunes or closes a tenant's cache. Follow any number of these with `settle`.
    pub fn set(&mut self, tenant: &Arc<str>, allowance: Option<Allowance>) -> Option<Arc<TenantCache>> {
        let earlier = self.tenants.remove(tenant);
        self.has_changed |= earlier.as_ref().map(|(allowance, _)| *allowance) != allowance;
        let is_kept = |earlier: &Allowance| allowance.is_some_and(|new| new.generation == earlier.generation);
        if let Some((_, cache)) = earlier.as_ref().filter(|(earlier, _)| !is_kept(earlier)) {
            // Or the last worker to let go of it would have to.
            cache.clear_memory();
        }
        let allowance = allowance?;
        let cache = match earlier.filter(|(earlier, _)| is_kept(earlier)) {
            Some((_, cache)) => cache,
            None => {
                let pool = self.threads().0.clone();
                let cache = TenantCache::new(tenant.clone(), self.locate(tenant, allowance.generation), &pool);
                // An earlier cache of this name may not have been cleared away yet.
                if !self.is_first_configuration {
                    cache.invalidate_all();
                }
                cache
            }
        };
        self.tenants.insert(tenant.clone(), (allowance, cache.clone()));
        Some(cache)
    }

    /// Divides the node's room. If the tenants are allowed more than there is, each gets the same fraction.
    pub fn settle(&mut self) {
        // What an earlier proxy left must go even if no tenant has a cache now.
        let may_have_leftovers = std::mem::take(&mut self.is_first_configuration) && self.options.directory.is_some();
        if !std::mem::take(&mut self.has_changed) && !may_have_leftovers {
            return;
        }
        let allowed: u128 = self.tenants.values().map(|(allowance, _)| u128::from(allowance.bytes)).sum();
        for (allowance, cache) in self.tenants.values() {
            let share_of = |whole: u64| {
                (u128::from(whole) * u128::from(allowance.bytes) / allowed.max(1)).min(allowance.bytes.into()) as u64
            };
            cache.resize(allowance, share_of(self.options.disk_bytes), share_of(self.options.memory_bytes));
        }
        let tenants: Vec<_> = self.tenants.values().map(|(_, cache)| cache.clone()).collect();
        *self.volume.disks.lock() =
            tenants.iter().filter_map(|cache| cache.disk.as_ref()).map(Arc::downgrade).collect();
        self.open_files.retain(|_, files| files.strong_count() > 0);
        if !tenants.is_empty() {
            self.threads().0.start();
        }
        self.threads().1.keep_only(tenants);
    }

    /// For when another process may have written to the directory, or invalidated what is in memory here.
    pub fn rescan(&self) {
        self.tenants.values().for_each(|(_, cache)| cache.clear_memory());
        if let Some((_, janitor)) = &self.threads {
            janitor.rescan();
        }
    }

    /// For when descriptors run short.
    pub fn close_kept_files(&self) {
        self.tenants.values().for_each(|(_, cache)| cache.close_kept_files());
    }

    fn locate(&mut self, tenant: &Arc<str>, generation: i64) -> Option<Location> {
        let directory = self.root()?.join(format!("{}.{generation}", Key::of([tenant.as_bytes()])));
        let open_files = self.open_files.get(tenant).and_then(Weak::upgrade).unwrap_or_default();
        self.open_files.insert(tenant.clone(), Arc::downgrade(&open_files));
        Some(Location { directory, volume: self.volume.clone(), open_files })
    }

    fn root(&self) -> Option<PathBuf> {
        self.options.directory.as_ref().map(|directory| directory.join(entry::FORMAT_DIRECTORY))
    }

    fn threads(&mut self) -> &(Arc<Pool>, Janitor) {
        let root = self.root();
        self.threads.get_or_insert_with(|| (Arc::default(), Janitor::start(root)))
    }
}
