//! Tells the operator what tenants ask of this node, and puts the shares that it answers with into force.

use std::collections::{BTreeMap, BTreeSet};

use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_config::usage::{ConnectionShare, Demand, Limit, NodeShare, REPORT_EVERY, Usage, UsageReport};
use evenkeel_config::{ClusterLimits, Name};
use evenkeel_runtime::{Instant, wake_account};
use tokio::sync::mpsc;

use super::{Proxy, sleep};
use crate::tenant::{Quota, TenantLimits};
use crate::worker::Worker;

/// Those that are furthest from their limits are left out.
const MAX_REPORTED: usize = 500;

pub(super) struct UsageReporter {
    newly_active: mpsc::Receiver<(Name, Instant)>,
    /// Those for the next report, and since when that has been gathered.
    active: BTreeSet<Name>,
    since: Instant,
    shares: BTreeMap<Name, NodeShare>,
}

impl UsageReporter {
    pub(super) fn new(newly_active: mpsc::Receiver<(Name, Instant)>) -> Self {
        Self { newly_active, active: BTreeSet::new(), since: Instant::now(), shares: BTreeMap::new() }
    }

    /// What was asked for while no operator listened is no demand any more.
    pub(super) fn begin_stream(&mut self, proxy: &Proxy) {
        self.since = Instant::now();
        for (name, tenant) in &proxy.config.borrow().tenants {
            if tenant.cluster_limits != ClusterLimits::default()
                && let Some(quota) = proxy.preparer.borrow().quota_of(name)
            {
                quota.cluster.take_demand(&tenant.cluster_limits, 0, REPORT_EVERY);
                quota.usage.note_activity();
            }
        }
    }

    /// The last shares stay. With nobody to hand the room on, a connection that closes makes room on this node.
    pub(super) async fn end_stream(&mut self, proxy: &Proxy) -> Result<()> {
        let mut shares = self.shares.clone();
        for connections in shares.values_mut().filter_map(|share| share.connections.as_mut()) {
            connections.admit = connections.keep;
        }
        if shares == self.shares { Ok(()) } else { self.set_shares(proxy, shares).await }
    }

    /// Waits until there is something to say. Safe to cancel.
    pub(super) async fn next_report(&mut self, proxy: &Proxy) -> Option<UsageReport> {
        if self.active.is_empty() {
            let (name, since) = self.newly_active.recv().await?;
            self.active.insert(name);
            self.since = self.since.max(since);
        }
        sleep((self.since + REPORT_EVERY).since(Instant::now())).await;
        while let Ok((name, _)) = self.newly_active.try_recv() {
            self.active.insert(name);
        }
        let now = Instant::now();
        let span = now.since(std::mem::replace(&mut self.since, now));
        let mut tenants = Vec::new();
        for name in std::mem::take(&mut self.active) {
            let Some(quota) = proxy.preparer.borrow().quota_of(&name) else { continue };
            let limits = limits_of(proxy, &name).unwrap_or_default();
            let exceeded = quota.usage.take_recently_over().map(|limit| limit.field().to_owned()).collect();
            let demand = quota.cluster.take_demand(&limits.cluster, quota.connections(), span);
            // No worker says when a connection closes.
            if demand.open_connections > 0 {
                self.active.insert(name.clone());
            }
            let usage = Usage { demand, exceeded, is_dry_run: limits.is_dry_run };
            tenants.push((urgency(&usage, &limits.cluster, span), name, usage));
        }
        tenants.sort_by(|one, other| other.0.total_cmp(&one.0));
        let tenants = tenants.into_iter().take(MAX_REPORTED).map(|(_, name, usage)| (name, usage)).collect();
        Some(UsageReport { ended: Duration::from_nanos(now.as_nanos()), span, tenants })
    }

    /// A tenant that has none may use the whole of its limits again.
    pub(super) async fn set_shares(&mut self, proxy: &Proxy, shares: BTreeMap<Name, NodeShare>) -> Result<()> {
        let earlier = std::mem::replace(&mut self.shares, shares.clone());
        let lapsed = earlier.keys().filter(|name| !shares.contains_key(*name)).cloned();
        for (name, share) in lapsed.map(|name| (name, NodeShare::default())).chain(shares.clone()) {
            let Some(quota) = proxy.preparer.borrow().quota_of(&name) else { continue };
            let limits = limits_of(proxy, &name).unwrap_or_default();
            if quota.set_share(&share, &limits) {
                let name = name.clone();
                let wake = move |worker: &Worker| {
                    worker.server.config().any_tenant(&name).inspect(|tenant| wake_account(&tenant.account));
                };
                proxy.ask_all(wake).await?;
            }
            let Some(ConnectionShare { keep, .. }) = share.connections.filter(|_| limits.cluster.connections > 0)
            else {
                continue;
            };
            if limits.is_dry_run {
                // Those over the earlier share have been counted already.
                let earlier = earlier.get(&name).and_then(|share| share.connections).map_or(u32::MAX, |it| it.keep);
                (keep..quota.connections().min(earlier)).for_each(|_| quota.usage.note_over(Limit::Connections, true));
            } else {
                close_surplus(proxy, &name, &quota, keep).await?;
            }
        }
        Ok(())
    }
}

fn limits_of(proxy: &Proxy, tenant: &Name) -> Option<TenantLimits> {
    proxy.config.borrow().tenants.get(tenant).map(|tenant| TenantLimits::of(tenant))
}

async fn close_surplus(proxy: &Proxy, name: &Name, quota: &Quota, keep: u32) -> Result<()> {
    // Counted first, so that a flood that keeps coming cannot hold up the stream.
    let mut surplus = quota.connections().saturating_sub(keep) as usize;
    if surplus == 0 {
        return Ok(());
    }
    let tenant = name.clone();
    let newest = move |worker: &Worker| {
        Some(worker.server.probation.newest(&*worker.server.config().any_tenant(&tenant)?, surplus))
    };
    let mut times: Vec<_> = proxy.ask_all(newest).await?.into_iter().flatten().flatten().collect();
    times.sort_unstable();
    let Some(&cutoff) = times.get(times.len().saturating_sub(surplus)) else { return Ok(()) };
    // One worker at a time, since they share the count.
    for worker in &proxy.workers {
        while surplus > 0 {
            let name = name.clone();
            let close = move |worker: &Worker| {
                let tenant = worker.server.config().any_tenant(&name);
                tenant.map_or(0, |tenant| worker.server.probation.close_surplus(&tenant, keep, cutoff))
            };
            match worker.ask(close).await.context("a worker has died")? {
                0 => break,
                closed => surplus = surplus.saturating_sub(closed),
            }
        }
    }
    Ok(())
}

/// The greatest part of any limit that the tenant asks for.
fn urgency(usage: &Usage, limits: &ClusterLimits, span: Duration) -> f64 {
    let Demand { requests, bytes_in, bytes_out, open_connections, .. } = usage.demand;
    let parts = [
        requests as f64 / span.as_secs_f64() / f64::from(limits.requests_per_second.max(1)),
        bytes_in.max(bytes_out) as f64 / span.as_secs_f64() / limits.bytes_per_second.max(1) as f64,
        f64::from(open_connections) / f64::from(limits.connections.max(1)),
    ];
    parts.into_iter().fold(if usage.exceeded.is_empty() { 0.0 } else { 1.0 }, f64::max)
}
