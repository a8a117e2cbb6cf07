//! Takes the proxies' reports of tenants' traffic, and gives them their shares of the limits for the whole cluster.

mod allocator;
#[cfg(test)]
mod simulation;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use evenkeel_config::usage::{Limit, REPORT_EVERY, UsageReport};
use evenkeel_config::{ClusterLimits, Name};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use self::allocator::Allocator;
pub(super) use self::allocator::{Allocation, NodeId};

/// A new leader hears the nodes out for this long. Meanwhile they keep the shares that they have.
const FIRST_HEARING: Duration = Duration::from_secs(3);

/// A tenant, a limit that it has been over, and whether that is only being tried.
pub(super) type Excess = (Name, Limit, bool);

pub(super) struct Received {
    pub(super) node: NodeId,
    pub(super) report: UsageReport,
    pub(super) arrived: Instant,
}

/// `limits` is `None` until the cluster has been read.
pub(super) async fn maintain(
    mut reports: mpsc::Receiver<Received>,
    mut limits: watch::Receiver<Option<BTreeMap<Name, ClusterLimits>>>,
    allocations: &watch::Sender<Option<Allocation>>,
    excesses: mpsc::Sender<BTreeSet<Excess>>,
) -> Infallible {
    let started = Instant::now();
    let _ = limits.wait_for(Option::is_some).await;
    let (mut allocator, mut exceeded) = (Allocator::default(), BTreeSet::new());
    let (heard, mut next_round) = (Instant::now() + FIRST_HEARING, Instant::now());
    loop {
        let is_at_rest = allocator.is_idle() && allocations.borrow().is_some();
        tokio::select! {
            Some(Received { node, report, arrived }) = reports.recv() => {
                allocator.note(node, &report, arrived - started);
                for (tenant, usage) in &report.tenants {
                    let limits = usage.exceeded.iter().filter_map(|field| Limit::with_field(field));
                    exceeded.extend(limits.map(|limit| (tenant.clone(), limit, usage.is_dry_run && limit != Limit::Weight)));
                }
            }
            () = sleep_until(next_round), if !is_at_rest => {
                let now = Instant::now();
                let is_late = now - std::mem::replace(&mut next_round, now + REPORT_EVERY) > REPORT_EVERY;
                // After a stall, the reports of that time have yet to be read.
                if is_late {
                    continue;
                }
                let allocation = limits.borrow().as_ref().map(|limits| allocator.allocate(now - started, limits));
                if now >= heard && *allocations.borrow() != allocation {
                    allocations.send_replace(allocation);
                }
                if !exceeded.is_empty() {
                    let _ = excesses.send(std::mem::take(&mut exceeded)).await;
                }
            }
            else => std::future::pending().await,
        }
    }
}
