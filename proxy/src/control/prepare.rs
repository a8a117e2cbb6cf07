//! Does the slow part of each change once, so that the workers have only to swap it in.

use std::sync::{Arc, Weak};

use evenkeel_cache::{Cache, Terms};
use evenkeel_config::{self as config, Change, KeyPair, Name};
use foldhash::HashMap;

use super::placement::Placement;
use crate::backend::Blueprint;
use crate::headers::StripSets;
use crate::limits::Quota;
use crate::router::Host;
use crate::tls::Identities;
use crate::worker::{Tuning, Update};

pub(super) struct Preparer {
    identities: Identities,
    pub(super) cache: Cache,
    placement: Placement,
    /// A tenant that goes and comes back while it still has connections finds its counts again.
    quotas: HashMap<Name, Weak<Quota>>,
}

impl Preparer {
    pub(super) fn new(identities: Identities, cache: Cache, workers: usize) -> Self {
        Self { identities, cache, placement: Placement::new(workers), quotas: HashMap::default() }
    }

    pub(super) fn prepare(&mut self, changes: Vec<Change>) -> Arc<[Update]> {
        if changes.iter().any(|change| matches!(change, Change::Tenant(_, None))) {
            self.quotas.retain(|_, quota| quota.strong_count() > 0);
        }
        let updates = changes.into_iter().filter_map(|change| self.update_for(change)).collect();
        self.cache.settle();
        updates
    }

    /// Any of those that the tenant may run on.
    pub(super) fn worker_for(&self, tenant: Option<&Name>) -> usize {
        fastrand::choice(self.placement.workers_of(tenant)).copied().unwrap_or(0)
    }

    fn tune(&mut self, name: &Name, config: Arc<config::Tenant>) -> Tuning {
        let quota = self.quotas.get(name).and_then(Weak::upgrade).unwrap_or_default();
        self.quotas.insert(name.clone(), Arc::downgrade(&quota));
        let workers = self.placement.place(name, config.max_workers);
        let terms = config.cache.map(|cache| Terms {
            bytes: cache.bytes,
            max_object: cache.max_object,
            generation: cache.generation,
            weight: config.weight,
        });
        Tuning {
            shelf: self.cache.set(name, terms),
            strip: Arc::new(StripSets::new(&config.strip)),
            config,
            quota,
            workers,
        }
    }

    /// `None` when the workers should keep what they have.
    fn update_for(&mut self, change: Change) -> Option<Update> {
        Some(match change {
            Change::Settings(settings) => Update::Settings(settings.clone(), Arc::new(StripSets::new(&settings.strip))),
            Change::Tenant(name, Some(tenant)) => Update::Tenant(name.clone(), Some(self.tune(&name, tenant))),
            Change::Tenant(name, None) => {
                self.placement.remove(&name);
                self.cache.set(&name, None);
                Update::Tenant(name, None)
            }
            Change::Listener(name, listener) => Update::Listener(name, listener),
            Change::Port(number, port) => Update::Port(number, port),
            Change::Source(name, source) => Update::Source(name, source),
            Change::Profile(name, profile) => Update::Profile(name, profile.as_deref().copied()),
            Change::Host(key, host) => Update::Host(key, host.map(|host| Arc::new(Host::new(host)))),
            Change::Backend(name, backend) => {
                // One that cannot be verified as asked gets no requests.
                let blueprint = backend.and_then(|backend| usable(&name, Blueprint::new(&backend)));
                Update::Backend(name, blueprint.map(Arc::new))
            }
            Change::KeyPair(name, pair) => match pair.as_deref() {
                None => Update::Identity(name, None),
                Some(KeyPair::Broken) => return None,
                Some(KeyPair::Pem { chain, key }) => {
                    let identity = usable(&name, self.identities.load(chain, key))?;
                    Update::Identity(name, Some(identity))
                }
            },
        })
    }
}

fn usable<T>(name: &str, built: anyhow::Result<T>) -> Option<T> {
    built.inspect_err(|error| tracing::warn!(name, "cannot be used: {error:#}")).ok()
}
