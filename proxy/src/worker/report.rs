//! What the control thread asks of a worker: copies of its counts, and to make room.

use std::sync::Arc;

use evenkeel_cache::TenantCache;
use evenkeel_config::Name;
use evenkeel_runtime::{Load, Usage, load};

use super::Worker;
use crate::tenant::{Counts, Quota, Resource, Shed, Traffic};

/// Cancelling closes sockets, so this bounds how long the worker's other tenants wait.
const MAX_SHED_AT_ONCE: usize = 64;

pub(crate) struct WorkerReport {
    pub(crate) load: Load,
    pub(crate) requests: u64,
    pub(crate) connections: usize,
}

pub(crate) struct TenantReport {
    pub(crate) weight: u32,
    pub(crate) quota: Arc<Quota>,
    pub(crate) cache: Option<Arc<TenantCache>>,
    pub(crate) usage: Usage,
    pub(crate) counts: Counts,
}

/// How much of one resource a tenant has on one worker.
pub(crate) struct TenantUse {
    pub(crate) tenant: Name,
    pub(crate) weight: u32,
    pub(crate) amount: u64,
}

impl Worker {
    pub(crate) fn report(&self) -> WorkerReport {
        WorkerReport { load: load(), requests: self.server.requests(), connections: self.server.connections() }
    }

    pub(crate) fn report_tenant(&self, name: &Name) -> Option<TenantReport> {
        let tenant = self.server.config().any_tenant(name)?;
        Some(TenantReport {
            weight: tenant.account.budget().weight,
            quota: tenant.quota.clone(),
            cache: tenant.cache.borrow().clone(),
            usage: tenant.account.usage(),
            counts: *tenant.counts.borrow(),
        })
    }

    pub(crate) fn report_source(&self, name: &Name) -> Option<Traffic> {
        Some(*self.server.config().traffic_of(name)?.borrow())
    }

    pub(crate) fn tenant_uses(&self, resource: Resource) -> Vec<TenantUse> {
        let config = self.server.config();
        let uses = config.every_tenant().filter_map(|tenant| {
            let amount = Some(tenant.ledger.total().of(resource)).filter(|amount| *amount > 0)?;
            Some(TenantUse { tenant: tenant.name.clone(), weight: tenant.account.budget().weight, amount })
        });
        uses.collect()
    }

    /// Takes each tenant down towards the amount that it may keep. Returns whether it ended anything.
    pub(crate) fn shed(&self, resource: Resource, allowances: &[(Name, u64)]) -> bool {
        let reason = match resource {
            Resource::Descriptors => Shed::Descriptors,
            Resource::Memory => Shed::Memory,
        };
        let mut ended = 0;
        for (name, allowance) in allowances {
            let Some(tenant) = self.server.config().any_tenant(name) else { continue };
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
