//! What the control thread asks of a worker: copies of its counts, and to make room.

use std::sync::Arc;

use evenkeel_cache::Shelf;
use evenkeel_config::{Name, Source};
use evenkeel_runtime::{Load, Usage, load};

use super::Worker;
use crate::limits::{Quota, Resource};
use crate::observe::{Counts, Shed, Traffic};

/// Cancelling closes sockets, so this bounds how long the worker's other tenants wait.
const MAX_SHED_AT_ONCE: usize = 64;

pub(crate) struct Report {
    pub(crate) load: Load,
    pub(crate) requests: u64,
    pub(crate) connections: usize,
    pub(crate) tenants: Vec<TenantReport>,
    pub(crate) sources: Vec<(Name, Arc<Source>, Traffic)>,
}

pub(crate) struct TenantReport {
    pub(crate) name: Name,
    pub(crate) weight: u32,
    pub(crate) quota: Arc<Quota>,
    pub(crate) shelf: Option<Arc<Shelf>>,
    pub(crate) usage: Usage,
    pub(crate) counts: Counts,
}

/// How much of one resource a tenant has on one worker.
pub(crate) struct Stake {
    pub(crate) tenant: Name,
    pub(crate) weight: u32,
    pub(crate) amount: u64,
}

impl Worker {
    pub(crate) fn report(&self) -> Report {
        let tables = self.tables();
        let tenants = tables.tenants.values().chain([&tables.unrouted]).map(|tenant| TenantReport {
            name: tenant.name.clone(),
            weight: tenant.account.budget().weight,
            quota: tenant.quota.clone(),
            shelf: tenant.shelf.borrow().clone(),
            usage: tenant.account.usage(),
            counts: *tenant.counts.borrow(),
        });
        let sources =
            tables.sources.iter().map(|(name, (source, traffic))| (name.clone(), source.clone(), *traffic.borrow()));
        Report {
            load: load(),
            requests: self.requests.get(),
            connections: self.connections(),
            tenants: tenants.collect(),
            sources: sources.collect(),
        }
    }

    pub(crate) fn stakes(&self, resource: Resource) -> Vec<Stake> {
        let tables = self.tables();
        let stakes = tables.every_tenant().filter_map(|tenant| {
            let amount = Some(tenant.ledger.total().of(resource)).filter(|amount| *amount > 0)?;
            Some(Stake { tenant: tenant.name.clone(), weight: tenant.account.budget().weight, amount })
        });
        stakes.collect()
    }

    /// Takes each tenant down towards the amount that it may keep. Returns whether it ended anything.
    pub(crate) fn shed(&self, resource: Resource, allowances: &[(Name, u64)]) -> bool {
        let reason = match resource {
            Resource::Descriptors => Shed::Descriptors,
            Resource::Memory => Shed::Memory,
        };
        let mut ended = 0;
        for (name, allowance) in allowances {
            let Some(tenant) = self.tables().any_tenant(name) else { continue };
            while ended < MAX_SHED_AT_ONCE
                && tenant.ledger.total().of(resource) > *allowance
                && let Some(task) = tenant.ledger.first_to_go(resource)
            {
                tenant.shed(task, reason);
                ended += 1;
            }
        }
        ended > 0
    }
}
