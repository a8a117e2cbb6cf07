//! What a set of objects takes of a quota. A backend or a Secret that several share counts once.

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_config::KeyPair;

use crate::backends::{BackendId, Services};
use crate::decode::{ObjectName, Secret};
use crate::quota::Quota;
use crate::route_object::RouteObject;
use crate::tenancy::TenantId;

/// An IPv4 address and port, as JSON.
const ENDPOINT_BYTES: u64 = 24;

/// What one Ingress or route asks for.
#[derive(PartialEq)]
pub(crate) struct Demand {
    pub(super) tenant: TenantId,
    pub(super) created: i64,
    pub(super) backends: Vec<BackendId>,
    secrets: Vec<ObjectName>,
    routes: u64,
    bytes: u64,
}

/// Where the sizes of what it refers to are looked up.
pub(crate) struct Sizes<'a> {
    pub(crate) services: &'a Services,
    pub(crate) secrets: &'a BTreeMap<ObjectName, Secret>,
}

#[derive(Default)]
pub(super) struct Usage {
    routes: u64,
    route_bytes: u64,
    /// In endpoints.
    backends: SharedTotal<BackendId>,
    /// In bytes.
    secrets: SharedTotal<ObjectName>,
}

struct SharedTotal<K> {
    items: BTreeMap<K, Item>,
    total: u64,
}

struct Item {
    users: usize,
    size: u64,
}

impl Demand {
    pub(crate) fn of(object: &RouteObject) -> Self {
        let spec = &object.spec;
        let (routes, bytes) = match &object.attached {
            Some(attached) => (attached.hosts.len() * spec.matches().count(), attached.bytes(spec)),
            None => (spec.matches().count() + usize::from(spec.default_rule.is_some()), spec.bytes()),
        };
        let backends: Vec<_> = object.backends().collect();
        let options = BTreeSet::from_iter(&backends).into_iter().filter_map(|backend| backend.options.as_ref());
        let bytes =
            bytes + options.map(|it| it.bytes()).sum::<usize>() + object.nginx.as_ref().map_or(0, |it| it.extra_bytes);
        Self {
            tenant: object.claimer.tenant.clone(),
            created: spec.created,
            backends,
            secrets: object.secrets().map(|(name, _)| name).collect(),
            // A host that it names only for a certificate has an entry too.
            routes: routes.max(spec.host_fields.len()) as u64,
            bytes: bytes as u64,
        }
    }
}

impl Sizes<'_> {
    fn of_backend(&self, backend: &BackendId) -> u64 {
        self.services.count_endpoints(&backend.service) as u64
    }

    fn of_secret(&self, name: &ObjectName) -> u64 {
        match self.secrets.get(name).map(|secret| &*secret.pair) {
            Some(KeyPair::Pem { chain, key }) => (chain.len() + key.len()) as u64,
            _ => 0,
        }
    }
}

impl Usage {
    pub(super) fn add(&mut self, demand: &Demand, sizes: &Sizes<'_>) {
        self.routes += demand.routes;
        self.route_bytes += demand.bytes;
        for backend in &demand.backends {
            self.backends.add(backend, || sizes.of_backend(backend));
        }
        for secret in &demand.secrets {
            self.secrets.add(secret, || sizes.of_secret(secret));
        }
    }

    pub(super) fn remove(&mut self, demand: &Demand) {
        self.routes -= demand.routes;
        self.route_bytes -= demand.bytes;
        for backend in &demand.backends {
            self.backends.remove(backend);
        }
        for secret in &demand.secrets {
            self.secrets.remove(secret);
        }
    }

    pub(super) fn has_backend(&self, backend: &BackendId) -> bool {
        self.backends.items.contains_key(backend)
    }

    /// Returns whether its size has changed.
    pub(super) fn measure_backend(&mut self, backend: &BackendId, sizes: &Sizes<'_>) -> bool {
        self.backends.resize(backend, sizes.of_backend(backend))
    }

    pub(super) fn measure_secret(&mut self, secret: &ObjectName, sizes: &Sizes<'_>) -> bool {
        self.secrets.resize(secret, sizes.of_secret(secret))
    }

    /// The first part of the quota that it is over, and that part's bound.
    pub(super) fn excess(&self, quota: &Quota) -> Option<(&'static str, u64)> {
        let bytes = self.route_bytes + self.backends.total * ENDPOINT_BYTES + self.secrets.total;
        let parts = [
            ("routes", self.routes, quota.routes),
            ("endpoints", self.backends.total, quota.endpoints),
            ("certificates", self.secrets.items.len() as u64, quota.certificates),
            ("bytes", bytes, quota.bytes),
        ];
        parts.into_iter().find(|(_, used, bound)| *bound > 0 && used > bound).map(|(what, _, bound)| (what, bound))
    }
}

impl<K: Ord + Clone> SharedTotal<K> {
    fn add(&mut self, key: &K, measure: impl FnOnce() -> u64) {
        let item = self.items.entry(key.clone()).or_insert_with(|| Item { users: 0, size: measure() });
        if item.users == 0 {
            self.total += item.size;
        }
        item.users += 1;
    }

    fn remove(&mut self, key: &K) {
        let item = self.items.get_mut(key).expect("only what was added is removed");
        item.users -= 1;
        if item.users == 0 {
            self.total -= item.size;
            self.items.remove(key);
        }
    }

    fn resize(&mut self, key: &K, size: u64) -> bool {
        let Some(item) = self.items.get_mut(key) else { return false };
        self.total = self.total - item.size + size;
        std::mem::replace(&mut item.size, size) != size
    }
}

impl<K> Default for SharedTotal<K> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), total: 0 }
    }
}
