//! A shared HTTP cache, in memory and on disk, with a shelf for each tenant. It knows nothing of routing.
//!
//! Every public function may be called from a worker: file operations run on the pool's threads or the janitor's, and
//! no lock is held across one.

mod directives;
mod disk;
mod entry;
mod flight;
mod head;
mod janitor;
mod key;
mod policy;
mod pool;
mod selection;
mod shelf;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use self::directives::Directives;
pub use self::entry::StoredBody;
pub use self::flight::{Boarding, Fill, Lead, Outcome, Piece, Reader};
pub use self::head::{Head, Reuse};
use self::janitor::Janitor;
pub use self::key::Key;
use self::pool::Pool;
pub use self::pool::THREADS;
pub use self::selection::{Selection, has_validators, select};
pub use self::shelf::{Body, Object, Shelf, Statistics};

/// The node's whole cache. It belongs to the control thread.
pub struct Cache {
    options: Options,
    /// Started with the first shelf, so that a proxy with no cache has no threads for one.
    crew: Option<(Arc<Pool>, Janitor)>,
    shelves: BTreeMap<Arc<str>, (Terms, Arc<Shelf>)>,
    has_changed: bool,
    is_first_configuration: bool,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// With none there is only the memory tier.
    pub directory: Option<PathBuf>,
    pub disk_bytes: u64,
    pub memory_bytes: u64,
}

/// What one tenant is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub bytes: u64,
    pub max_object: u64,
    pub generation: i64,
    pub weight: u32,
}

impl Cache {
    pub fn new(options: Options) -> Self {
        Self { options, crew: None, shelves: BTreeMap::new(), has_changed: false, is_first_configuration: true }
    }

    /// Opens, retunes or closes a tenant's shelf. Follow any number of these with `settle`.
    pub fn set(&mut self, tenant: &Arc<str>, terms: Option<Terms>) -> Option<Arc<Shelf>> {
        let earlier = self.shelves.remove(tenant);
        self.has_changed |= earlier.as_ref().map(|(terms, _)| *terms) != terms;
        let terms = terms?;
        let shelf = match earlier.filter(|(earlier, _)| earlier.generation == terms.generation) {
            Some((_, shelf)) => shelf,
            None => {
                let root = self.root();
                let pool = self.crew().0.clone();
                let directory =
                    root.map(|root| root.join(format!("{}.{}", Key::of([tenant.as_bytes()]), terms.generation)));
                let shelf = Shelf::new(tenant.clone(), directory, &pool);
                // An earlier shelf of this name may not have been cleared away yet.
                if !self.is_first_configuration {
                    shelf.disown_everything();
                }
                shelf
            }
        };
        self.shelves.insert(tenant.clone(), (terms, shelf.clone()));
        Some(shelf)
    }

    /// Divides the node's room. If the tenants are allowed more than there is, each gets the same fraction.
    pub fn settle(&mut self) {
        // What an earlier proxy left must go even if no tenant has a cache now.
        let may_have_leftovers = std::mem::take(&mut self.is_first_configuration) && self.options.directory.is_some();
        if !std::mem::take(&mut self.has_changed) && !may_have_leftovers {
            return;
        }
        let allowed: u128 = self.shelves.values().map(|(terms, _)| u128::from(terms.bytes)).sum();
        for (terms, shelf) in self.shelves.values() {
            let share_of = |whole: u64| {
                (u128::from(whole) * u128::from(terms.bytes) / allowed.max(1)).min(terms.bytes.into()) as u64
            };
            shelf.resize(terms, share_of(self.options.disk_bytes), share_of(self.options.memory_bytes));
        }
        let shelves: Vec<_> = self.shelves.values().map(|(_, shelf)| shelf.clone()).collect();
        if !shelves.is_empty() {
            self.crew().0.start();
        }
        self.crew().1.keep_only(shelves);
    }

    /// For when another process may have written to the directory, or invalidated what is in memory here.
    pub fn rescan(&self) {
        self.shelves.values().for_each(|(_, shelf)| shelf.clear_memory());
        if let Some((_, janitor)) = &self.crew {
            janitor.rescan();
        }
    }

    fn root(&self) -> Option<PathBuf> {
        self.options.directory.as_ref().map(|directory| directory.join(entry::FORMAT_DIRECTORY))
    }

    fn crew(&mut self) -> &(Arc<Pool>, Janitor) {
        let root = self.root();
        self.crew.get_or_insert_with(|| (Arc::default(), Janitor::start(root)))
    }
}
