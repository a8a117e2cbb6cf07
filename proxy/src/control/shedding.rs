//! When descriptors or memory run short, takes from the tenants that are furthest over their weighted shares.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_config::Name;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::memory::{self, Cgroup};
use super::trimming::{self, Schedule};
use super::{Proxy, sleep, within};
use crate::net::pressure;
use crate::tenant::Resource;
use crate::worker::TenantUse;

/// Fractions of the memory limit.
const SHED_DOWN_TO: f64 = 0.7;
const START_SHEDDING: f64 = 0.8;
const STOP_ACCEPTING: f64 = 0.9;
/// When traffic holds less than this, something else is using the memory, and ending connections would not help.
const WORTH_SHEDDING: f64 = 0.05;
/// Memory is read again before it could be gone at this many bytes a second.
const FASTEST_GROWTH: f64 = 2e9;
const MEMORY_CHECKS: [Duration; 2] = [Duration::from_millis(5), Duration::from_secs(1)];
/// Under a steady flood a plan is never done, and meanwhile other tenants may grow.
const PLAN_LIFE: Duration = Duration::from_millis(25);
const WARNING_GAP: Duration = Duration::from_secs(10);

/// For each worker, what each tenant that must give something up may keep there.
type SheddingPlan = Vec<Vec<(Name, u64)>>;

pub(super) async fn guard_descriptors(proxy: &Proxy) -> Result<Infallible> {
    let mut warned = None;
    loop {
        pressure::descriptors_run_short().await;
        proxy.preparer.borrow().cache.close_kept_files();
        loop {
            let uses = proxy.ask_all(|worker| worker.tenant_uses(Resource::Descriptors)).await?;
            if !shed(proxy, Resource::Descriptors, plan(&uses, pressure::sockets_to_keep()), &mut warned).await? {
                break;
            }
        }
        // What was shed may still be closing.
        sleep(pressure::PAUSE).await;
    }
}

pub(super) async fn guard_memory(proxy: &Proxy) -> Result<Infallible> {
    let (cgroup, mut warned) = (Cgroup::find(), None);
    let mut trims = Schedule::new(Instant::now().into_std());
    // What the tenants may hold between them, until the next trim shows how much is really in use.
    let mut allowance = None;
    let mut is_short = false;
    loop {
        let mut wait = MEMORY_CHECKS[1];
        let mut is_critical = false;
        let was_short = std::mem::take(&mut is_short);
        if let Some(memory) = cgroup.as_ref().and_then(Cgroup::read) {
            let (mut used, limit) = (memory.used as f64, memory.limit as f64);
            let headroom = (limit * START_SHEDDING - used).max(0.0);
            wait = Duration::from_secs_f64(headroom / FASTEST_GROWTH).clamp(MEMORY_CHECKS[0], MEMORY_CHECKS[1]);
            is_short = headroom == 0.0;
            if is_short {
                let uses = proxy.ask_all(|worker| worker.tenant_uses(Resource::Memory)).await?;
                let held = uses.iter().flatten().map(|used| used.amount).sum::<u64>() as f64;
                let is_traffic = held >= limit * WORTH_SHEDDING;
                // Memory that was freed still counts until it is given back, so that comes before any shedding.
                if (is_traffic || !was_short) && trims.allows_urgent(Instant::now().into_std()) {
                    trimming::trim(proxy, &mut trims).await?;
                    used = cgroup.as_ref().and_then(Cgroup::read).map_or(used, |memory| memory.used as f64);
                    allowance = (used > limit * START_SHEDDING).then(|| held * limit * SHED_DOWN_TO / used);
                }
                if !is_traffic {
                    allowance = None;
                    wait *= 10;
                } else if used > limit * START_SHEDDING {
                    is_critical = used > limit * STOP_ACCEPTING;
                    pressure::set_memory_critical(is_critical);
                    let plan = plan(&uses, *allowance.get_or_insert(held) as u64);
                    let until_done = async {
                        while shed(proxy, Resource::Memory, plan.clone(), &mut warned).await? {}
                        anyhow::Ok(())
                    };
                    within(PLAN_LIFE, until_done).await.transpose()?;
                }
            }
        }
        if !is_short {
            allowance = None;
        }
        if trims.is_due(Instant::now().into_std(), memory::resident) {
            trimming::trim(proxy, &mut trims).await?;
        }
        pressure::set_memory_critical(is_critical);
        sleep(wait).await;
    }
}

/// Returns whether anything was ended.
async fn shed(proxy: &Proxy, resource: Resource, plan: SheddingPlan, warned: &mut Option<Instant>) -> Result<bool> {
    if let Some((tenant, _)) = plan.iter().flatten().next()
        && warned.is_none_or(|when| when.elapsed() >= WARNING_GAP)
    {
        *warned = Some(Instant::now());
        tracing::warn!(
            ?resource,
            tenant = &**tenant,
            "running short, so ending connections of tenants over their share"
        );
    }
    let orders = proxy.workers.iter().zip(plan);
    let answers = join_all(orders.map(|(worker, part)| worker.ask(move |worker| worker.shed(resource, &part)))).await;
    Ok(answers.into_iter().collect::<Option<Vec<_>>>().context("a worker has died")?.contains(&true))
}

/// Finds the one amount per unit of weight at which the tenants together keep `keep`. Those under it lose nothing.
fn plan(uses: &[Vec<TenantUse>], keep: u64) -> SheddingPlan {
    let mut totals = BTreeMap::<&Name, (f64, f64)>::new();
    for used in uses.iter().flatten() {
        totals.entry(&used.tenant).or_insert((0.0, used.weight.max(1).into())).0 += used.amount as f64;
    }
    let mut modest_first: Vec<_> = totals.values().copied().collect();
    modest_first.sort_by(|one, other| (one.0 / one.1).total_cmp(&(other.0 / other.1)));
    let (mut left, mut weights) = (keep as f64, modest_first.iter().map(|(_, weight)| weight).sum::<f64>());
    let level = modest_first.into_iter().find_map(|(amount, weight)| {
        let level = (amount * weights > left * weight).then(|| left / weights);
        (left, weights) = (left - amount, weights - weight);
        level
    });

    let part = |uses: &Vec<TenantUse>| {
        let mut kept: Vec<_> = (uses.iter())
            .filter_map(|used| {
                let (amount, weight) = totals[&used.tenant];
                Some((used, level? * weight / amount)).filter(|(_, fraction)| *fraction < 1.0)
            })
            .collect();
        kept.sort_by(|one, other| one.1.total_cmp(&other.1));
        kept.into_iter().map(|(used, fraction)| (used.tenant.clone(), (used.amount as f64 * fraction) as u64)).collect()
    };
    uses.iter().map(part).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn used(tenant: impl ToString, weight: u32, amount: u64) -> TenantUse {
        TenantUse { tenant: tenant.to_string().into(), weight, amount }
    }

    #[test]
    fn a_tenant_gives_up_the_same_fraction_on_each_worker() {
        let uses = [vec![used("big", 100, 600), used("small", 100, 100)], vec![used("big", 100, 200)]];
        assert_eq!(plan(&uses, 500), [[("big".into(), 300)], [("big".into(), 100)]]);
        assert!(plan(&uses, 900).iter().all(Vec::is_empty));
    }

    proptest! {
        /// The model takes one unit at a time from whoever has the most for its weight.
        #[test]
        fn the_plan_takes_from_whoever_is_furthest_over_its_share(
            tenants in prop::collection::vec((1u32..5, 1u64..300), 1..6),
            keep in 0u64..1000,
        ) {
            let mut model: Vec<_> = tenants.iter().map(|(_, amount)| *amount).collect();
            while model.iter().sum::<u64>() > keep {
                let furthest = (0..model.len()).max_by_key(|index| model[*index] * 12 / u64::from(tenants[*index].0));
                model[furthest.unwrap()] -= 1;
            }
            let uses = tenants.iter().enumerate().map(|(index, (weight, amount))| used(index, *weight, *amount));
            let plan: BTreeMap<_, _> = plan(&[uses.collect()], keep).remove(0).into_iter().collect();
            let kept: Vec<_> = (0..model.len()).map(|index| *plan.get(&*index.to_string()).unwrap_or(&tenants[index].1)).collect();
            prop_assert!(kept.iter().sum::<u64>() <= keep);
            prop_assert!(kept.iter().zip(&model).all(|(kept, model)| kept.abs_diff(*model) <= 4), "{kept:?} {model:?}");
        }
    }
}
