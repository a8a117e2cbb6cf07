//! Shares each tenant's limits for the cluster among the nodes, from what they report. It reads no clock.
//!
//! While a tenant wants less than a limit, any node may use all of it. Past that, all nodes get one ceiling: the lowest
//! at which they use the whole limit between them. Nodes that want less than that refuse nothing.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use evenkeel_config::usage::{ConnectionShare, Demand, NodeShare, PROBATION, REPORT_EVERY, UsageReport};
use evenkeel_config::{ClusterLimits, Name};

/// Rates are those of a window that ends this long ago, by when every node has reported on it. So traffic that moves is
/// not counted on both nodes.
const LAG: Duration = Duration::from_millis(400);
const WINDOW: Duration = Duration::from_secs(1);
/// What a tenant may be over a rate by before it is held to it, in seconds' worth. Traffic is never even.
const TOLERANCE: f64 = 0.15;
/// Rounds in a row for which a tenant must be at its limit on connections. In fewer, some may just have been moving.
const FULL_ROUNDS: u8 = 3;
/// Connections that a node has had for this long are its to keep.
const SETTLING: Duration = Duration::from_millis(1500);
const HISTORY: Duration = Duration::from_secs(2);
/// How much slower than ours a node's clock may run.
const MAX_DRIFT: f64 = 1.01;

const _: () = assert!(SETTLING.as_millis() + 2 * REPORT_EVERY.as_millis() < PROBATION.as_millis());

pub(in crate::controller) type NodeId = u64;

#[derive(Default)]
pub(super) struct Allocator {
    tenants: BTreeMap<Name, TenantDemand>,
    /// When each node's last report ended, by its clock and by ours.
    clocks: HashMap<NodeId, (Duration, Duration)>,
}

/// Of the tenants that want more than a limit.
#[derive(Default, PartialEq)]
pub(in crate::controller) struct Allocation(BTreeMap<Name, Ceilings>);

#[derive(Default, PartialEq)]
struct Ceilings {
    /// Without connections, which differ from node to node.
    rates: NodeShare,
    connections: Option<f64>,
    settled: BTreeMap<NodeId, u32>,
}

#[derive(Default)]
struct TenantDemand {
    nodes: BTreeMap<NodeId, VecDeque<Sample>>,
    /// How far it has got ahead of its requests, its bytes in and its bytes out, in seconds' worth.
    debts: [f64; 3],
    full_rounds: u8,
}

struct Sample {
    ended: Duration,
    span: Duration,
    demand: Demand,
}

impl Allocator {
    pub(super) fn is_idle(&self) -> bool {
        self.tenants.is_empty()
    }

    pub(super) fn note(&mut self, node: NodeId, report: &UsageReport, arrived: Duration) {
        let last = self.clocks.get(&node);
        let due = last.and_then(|(theirs, ours)| Some(*ours + report.ended.checked_sub(*theirs)?.mul_f64(MAX_DRIFT)));
        let ended = due.map_or(arrived, |due| due.min(arrived));
        self.clocks.insert(node, (report.ended, ended));
        for (tenant, usage) in &report.tenants {
            let samples = self.tenants.entry(tenant.clone()).or_default().nodes.entry(node).or_default();
            samples.push_back(Sample { ended, span: report.span.max(Duration::from_millis(1)), demand: usage.demand });
        }
    }

    /// To be called every [`REPORT_EVERY`].
    pub(super) fn allocate(&mut self, now: Duration, limits: &BTreeMap<Name, ClusterLimits>) -> Allocation {
        self.clocks.retain(|_, (_, ended)| *ended + 10 * HISTORY > now);
        let mut allocation = Allocation::default();
        self.tenants.retain(|name, demand| {
            let Some(limits) = limits.get(name) else { return false };
            demand.nodes.retain(|_, samples| {
                while samples.pop_front_if(|sample| sample.ended + HISTORY < now).is_some() {}
                !samples.is_empty()
            });
            let ceilings = demand.ceilings(limits, now);
            if ceilings != Ceilings::default() && !demand.nodes.is_empty() {
                allocation.0.insert(name.clone(), ceilings);
            }
            !demand.nodes.is_empty()
        });
        allocation
    }
}

impl Allocation {
    pub(in crate::controller) fn shares_of(&self, node: NodeId) -> BTreeMap<Name, NodeShare> {
        let share = |ceilings: &Ceilings| {
            let connections = ceilings.connections.map(|ceiling| {
                let admit = whole_connections(ceiling, node);
                ConnectionShare {
                    admit,
                    keep: ceilings.settled.get(&node).map_or(admit, |settled| admit.max(*settled)),
                }
            });
            NodeShare { connections, ..ceilings.rates }
        };
        self.0.iter().map(|(tenant, ceilings)| (tenant.clone(), share(ceilings))).collect()
    }
}

impl TenantDemand {
    fn ceilings(&mut self, limits: &ClusterLimits, now: Duration) -> Ceilings {
        let bytes = limits.bytes_per_second as f64;
        let rates = NodeShare {
            requests_per_second: self.rate_ceiling(0, |demand| demand.requests, limits.requests_per_second.into(), now),
            bytes_in_per_second: self.rate_ceiling(1, |demand| demand.bytes_in, bytes, now),
            bytes_out_per_second: self.rate_ceiling(2, |demand| demand.bytes_out, bytes, now),
            connections: None,
        };
        Ceilings { rates, ..self.connection_ceiling(limits.connections, now).unwrap_or_default() }
    }

    fn rate_ceiling(&mut self, debt: usize, amount: fn(&Demand) -> u64, limit: f64, now: Duration) -> Option<f64> {
        if limit == 0.0 {
            return None;
        }
        let end = now.saturating_sub(LAG);
        let within = |sample: &Sample| {
            let start = sample.ended.saturating_sub(sample.span).max(end.saturating_sub(WINDOW));
            amount(&sample.demand) as f64 * sample.ended.min(end).saturating_sub(start).div_duration_f64(sample.span)
        };
        let rate = |samples: &VecDeque<Sample>| samples.iter().map(within).sum::<f64>() / WINDOW.as_secs_f64();
        let rates: Vec<_> = self.nodes.values().map(rate).collect();
        let excess = rates.iter().sum::<f64>() / limit - 1.0;
        let debt = &mut self.debts[debt];
        *debt = (*debt + excess * REPORT_EVERY.as_secs_f64()).clamp(0.0, 2.0 * TOLERANCE);
        (*debt >= TOLERANCE).then(|| lowest_ceiling(limit, |ceiling| rates.iter().map(|it| it.min(ceiling)).sum()))
    }

    fn connection_ceiling(&mut self, limit: u32, now: Duration) -> Option<Ceilings> {
        let of_node = |(node, samples): (&NodeId, &VecDeque<Sample>)| {
            let latest = samples.back().map(|sample| sample.demand).unwrap_or_default();
            let is_old = |sample: &Sample| sample.ended + SETTLING <= now;
            let since = samples.iter().rposition(is_old);
            let settled = since.and_then(|since| samples.range(since..).map(|it| it.demand.open_connections).min());
            (*node, settled.unwrap_or(0), latest.open_connections.saturating_add(latest.refused_connections))
        };
        let nodes: Vec<_> = self.nodes.iter().map(of_node).collect();
        let is_full = limit > 0 && nodes.iter().map(|(.., wanted)| u64::from(*wanted)).sum::<u64>() >= limit.into();
        self.full_rounds = if is_full { self.full_rounds.saturating_add(1) } else { 0 };
        if self.full_rounds < FULL_ROUNDS {
            return None;
        }
        let total = |ceiling| {
            let held = nodes
                .iter()
                .map(|(node, settled, wanted)| whole_connections(ceiling, *node).min(*wanted).max(*settled));
            held.map(f64::from).sum()
        };
        let settled = nodes.iter().map(|(node, settled, _)| (*node, *settled)).collect();
        Some(Ceilings { connections: Some(lowest_ceiling(limit.into(), total)), settled, ..Ceilings::default() })
    }
}

/// The lowest at which `total` reaches the limit, or else the limit.
fn lowest_ceiling(limit: f64, total: impl Fn(f64) -> f64) -> f64 {
    let (mut low, mut high) = (0.0, limit);
    for _ in 0..32 {
        let middle = (low + high) / 2.0;
        if total(middle) >= limit { high = middle } else { low = middle }
    }
    high
}

/// Each node rounds up from a fraction of its own, so that a limit can be shared among more nodes than it allows.
fn whole_connections(ceiling: f64, node: NodeId) -> u32 {
    (ceiling + 0.999 * (node as f64 / NodeId::MAX as f64)) as u32
}
