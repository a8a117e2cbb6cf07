//! Holds a tenant's Ingresses and routes to its quota. They are admitted oldest first, each if there is still room for it.
//!
//! Running totals show at once that a tenant is within its quota. Only one that is not costs a pass over its objects.

mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use self::usage::Usage;
pub(crate) use self::usage::{Demand, Sizes};
use crate::backends::BackendId;
use crate::decode::{ObjectId, ObjectName, Problem};
use crate::index::Index;
use crate::quota::{Quota, exceeded};
use crate::tenancy::TenantId;
use crate::tuning::Tuning;

#[derive(Default)]
pub(crate) struct Admission {
    demands: BTreeMap<ObjectId, Demand>,
    by_age: Index<TenantId, (i64, ObjectId)>,
    /// Of all that each tenant asks for, admitted or not.
    wanted: BTreeMap<TenantId, Usage>,
    backends_of: Index<ObjectName, BackendId>,
    refusals: BTreeMap<TenantId, BTreeMap<ObjectId, Problem>>,
    stale: BTreeSet<TenantId>,
}

impl Admission {
    pub(crate) fn set(&mut self, id: &ObjectId, new: Option<Demand>, sizes: &Sizes<'_>) {
        if self.demands.get(id) == new.as_ref() {
            return;
        }
        if let Some(old) = self.demands.remove(id) {
            self.wanted.entry(old.tenant.clone()).or_default().remove(&old);
            self.index(id, &old, false);
        }
        if let Some(new) = new {
            self.wanted.entry(new.tenant.clone()).or_default().add(&new, sizes);
            self.index(id, &new, true);
            self.demands.insert(id.clone(), new);
        }
    }

    pub(crate) fn follow_service(&mut self, service: &ObjectName, sizes: &Sizes<'_>) {
        for backend in self.backends_of.get(service) {
            if self.wanted.get_mut(&backend.tenant).is_some_and(|usage| usage.measure_backend(backend, sizes)) {
                self.stale.insert(backend.tenant.clone());
            }
        }
    }

    /// `tenant` is that of the Secret's namespace.
    pub(crate) fn follow_secret(&mut self, tenant: TenantId, secret: &ObjectName, sizes: &Sizes<'_>) {
        if self.wanted.get_mut(&tenant).is_some_and(|usage| usage.measure_secret(secret, sizes)) {
            self.stale.insert(tenant);
        }
    }

    /// For when its quota may have changed.
    pub(crate) fn touch(&mut self, tenant: TenantId) {
        self.stale.insert(tenant);
    }

    /// Returns the objects whose refusal has changed.
    pub(crate) fn settle(&mut self, tuning: &Tuning<'_>, sizes: &Sizes<'_>) -> Vec<ObjectId> {
        let mut changed = Vec::new();
        for tenant in take(&mut self.stale) {
            if !self.by_age.contains(&tenant) {
                self.wanted.remove(&tenant);
            }
            let new = self.refuse(&tenant, &tuning.quota(&tenant), sizes);
            let old = self.refusals.remove(&tenant).unwrap_or_default();
            changed.extend(old.keys().chain(new.keys()).filter(|id| old.get(id) != new.get(id)).cloned());
            if !new.is_empty() {
                self.refusals.insert(tenant, new);
            }
        }
        changed
    }

    pub(crate) fn refusal(&self, tenant: &TenantId, id: &ObjectId) -> Option<&Problem> {
        self.refusals.get(tenant)?.get(id)
    }

    fn refuse(&self, tenant: &TenantId, quota: &Quota, sizes: &Sizes<'_>) -> BTreeMap<ObjectId, Problem> {
        let (mut admitted, mut refusals) = (Usage::default(), BTreeMap::new());
        if self.wanted.get(tenant).is_none_or(|wanted| wanted.excess(quota).is_none()) {
            return refusals;
        }
        for (_, id) in self.by_age.get(tenant) {
            let demand = &self.demands[id];
            admitted.add(demand, sizes);
            if let Some((what, bound)) = admitted.excess(quota) {
                admitted.remove(demand);
                refusals.insert(id.clone(), exceeded(tenant, what, bound));
            }
        }
        refusals
    }

    fn index(&mut self, id: &ObjectId, demand: &Demand, is_present: bool) {
        self.by_age.set(&demand.tenant, &(demand.created, id.clone()), is_present);
        for backend in &demand.backends {
            self.backends_of.set(&backend.service, backend, self.wanted[&demand.tenant].has_backend(backend));
        }
        self.stale.insert(demand.tenant.clone());
    }
}
