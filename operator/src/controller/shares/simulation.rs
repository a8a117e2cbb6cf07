//! 500 nodes on a virtual clock, each with the proxy's own accounting, whose reports and shares take time to arrive.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use evenkeel_config::usage::{NodeShare, PROBATION, REPORT_EVERY, Usage, UsageReport};
use evenkeel_config::{ClusterLimits, Name};
use evenkeel_core::cluster_limits::ClusterAccount;
use evenkeel_core::direction::Direction;
use evenkeel_runtime::Instant;

use super::allocator::{Allocator, NodeId};

const NODES: usize = 500;
const STEP: Duration = Duration::from_millis(10);
const STEPS_A_ROUND: u32 = (REPORT_EVERY.as_millis() / STEP.as_millis()) as u32;
const STEPS_A_SECOND: u32 = 100;

struct Cluster {
    tenant: Name,
    limits: ClusterLimits,
    nodes: Vec<Node>,
    allocator: Allocator,
    has_operator: bool,
    step: u32,
    random: fastrand::Rng,
}

#[derive(Default)]
struct Node {
    id: NodeId,
    account: ClusterAccount,
    /// Its place in a round, and how many steps a message takes.
    phase: u32,
    delay: u32,
    /// Requests or bytes a second, or connections.
    wants: f64,
    /// When each was opened, oldest first.
    connections: Vec<Duration>,
    reports: VecDeque<(u32, UsageReport)>,
    shares: VecDeque<(u32, NodeShare)>,
}

/// Of one second. For connections, `passed` is how many are open at its end.
#[derive(Debug, Default)]
struct Tally {
    passed: f64,
    refused: u64,
}

impl Cluster {
    fn new(limits: ClusterLimits) -> Self {
        let mut random = fastrand::Rng::with_seed(7);
        let node = |_| Node {
            id: random.u64(..),
            phase: random.u32(..STEPS_A_ROUND),
            delay: random.u32(..8),
            ..Node::default()
        };
        let (nodes, allocator) = ((0..NODES).map(node).collect(), Allocator::default());
        Self { tenant: "policy/a".into(), limits, nodes, allocator, has_operator: true, step: 1000, random }
    }

    /// Moves all of the load to `busy` nodes, of which the nth gets 1/n^`skew` of what the first does.
    fn shift(&mut self, total: f64, busy: usize, skew: f64) {
        let mut weights: Vec<_> =
            (1..=NODES).map(|rank| if rank <= busy { (rank as f64).powf(-skew) } else { 0.0 }).collect();
        self.random.shuffle(&mut weights);
        let (sum, mut carried) = (weights.iter().sum::<f64>(), 0.0);
        for (node, weight) in self.nodes.iter_mut().zip(weights) {
            node.wants = total * weight / sum;
            if self.limits.connections > 0 {
                carried += node.wants;
                node.wants = carried.round();
                carried -= node.wants;
            }
        }
    }

    fn second(&mut self) -> Tally {
        let mut tally = Tally::default();
        for _ in 0..STEPS_A_SECOND {
            self.step += 1;
            let now = STEP * self.step;
            for node in &mut self.nodes {
                node.take_shares(self.step, &mut tally);
                node.serve(&self.limits, now, &mut self.random, &mut tally);
                if self.step % STEPS_A_ROUND == node.phase {
                    let demand = node.account.take_demand(&self.limits, node.connections.len() as u32, REPORT_EVERY);
                    let tenants = vec![(self.tenant.clone(), Usage { demand, ..Usage::default() })];
                    // No two nodes' clocks agree.
                    let ended = now + Duration::from_secs(node.id % 1000);
                    node.reports
                        .push_back((self.step + node.delay, UsageReport { ended, span: REPORT_EVERY, tenants }));
                }
                while let Some((_, report)) = node.reports.pop_front_if(|(due, _)| *due <= self.step) {
                    self.allocator.note(node.id, &report, now);
                }
            }
            if self.step.is_multiple_of(STEPS_A_ROUND) && self.has_operator {
                let allocation = self.allocator.allocate(now, &BTreeMap::from([(self.tenant.clone(), self.limits)]));
                for node in &mut self.nodes {
                    let share = allocation.shares_of(node.id).remove(&self.tenant).unwrap_or_default();
                    node.shares.push_back((self.step + node.delay, share));
                }
            }
        }
        tally.passed += self.nodes.iter().map(|node| node.connections.len() as f64).sum::<f64>();
        tally
    }

    /// What passes in each of the fourth and the fifth second, as a part of the limit.
    fn after_three_seconds(&mut self, limit: f64) -> [f64; 2] {
        for _ in 0..3 {
            self.second();
        }
        [(); 2].map(|()| self.second().passed / limit)
    }
}

impl Node {
    fn take_shares(&mut self, step: u32, tally: &mut Tally) {
        while let Some((_, share)) = self.shares.pop_front_if(|(due, _)| *due <= step) {
            self.account.set_share(&share);
            let keep = share.connections.map_or(usize::MAX, |connections| connections.keep as usize);
            while self.connections.len() > keep
                && self.connections.pop_if(|since| *since + PROBATION > STEP * step).is_some()
            {
                tally.refused += 1;
            }
        }
    }

    fn serve(&mut self, limits: &ClusterLimits, now: Duration, random: &mut fastrand::Rng, tally: &mut Tally) {
        if limits.requests_per_second > 0 {
            // They arrive at random.
            let mut gap = || -random.f64().ln() / self.wants;
            let mut at = gap();
            while at < STEP.as_secs_f64() {
                let time = Instant::from_nanos((now + Duration::from_secs_f64(at)).as_nanos() as u64);
                match self.account.admit_request(limits.requests_per_second, time) {
                    true => tally.passed += 1.0,
                    false => tally.refused += 1,
                }
                at += gap();
            }
        } else if limits.bytes_per_second > 0 {
            let allowed = self.account.bytes_per_second(Direction::Outward, limits.bytes_per_second) as f64;
            let passed = allowed.min(self.wants) * STEP.as_secs_f64();
            self.account.note_bytes(Direction::Outward, passed as u64);
            tally.passed += passed;
            tally.refused += u64::from(allowed < self.wants);
        } else {
            // Clients hold on to what they get, and keep asking for the rest.
            self.connections.drain(..self.connections.len().saturating_sub(self.wants as usize));
            for _ in self.connections.len()..self.wants as usize {
                if self.connections.len() < self.account.max_connections(limits.connections) as usize {
                    self.connections.push(now);
                } else {
                    self.account.note_refused_connection();
                    tally.refused += 1;
                }
            }
        }
    }
}

fn each_limit() -> [(f64, ClusterLimits); 5] {
    let none = ClusterLimits::default();
    [
        (20_000.0, ClusterLimits { requests_per_second: 20_000, ..none }),
        (2500.0, ClusterLimits { requests_per_second: 2500, ..none }),
        (1e9, ClusterLimits { bytes_per_second: 1_000_000_000, ..none }),
        (3000.0, ClusterLimits { connections: 3000, ..none }),
        (200.0, ClusterLimits { connections: 200, ..none }),
    ]
}

#[test]
fn three_seconds_after_a_shift_the_total_is_within_a_tenth_of_the_limit() {
    // How many times the limit is wanted, on how many nodes, and how unevenly.
    let shifts = [(3.0, 500, 1.0), (1.15, 40, 0.5), (6.0, 1, 0.0), (4.0, 500, 0.0), (2.0, 3, 2.0), (1.5, 500, 1.2)];
    for (limit, limits) in each_limit() {
        let mut cluster = Cluster::new(limits);
        for shift @ (times, busy, skew) in shifts {
            cluster.shift(times * limit, busy, skew);
            let parts = cluster.after_three_seconds(limit);
            println!("{limit} {shift:?}: {parts:.3?}");
            assert!(parts.iter().all(|part| (0.9..=1.1).contains(part)), "{limits:?} {shift:?}: {parts:?}");
        }
    }
}

#[test]
fn a_tenant_under_its_limit_is_not_refused_wherever_its_traffic_moves() {
    for (limit, limits) in each_limit() {
        let mut cluster = Cluster::new(limits);
        for (busy, skew) in [(1, 0.0), (1, 0.0), (500, 1.0), (1, 0.0), (20, 0.5), (500, 0.0), (2, 0.0)] {
            cluster.shift(0.9 * limit, busy, skew);
            let refused = [(); 2].map(|()| cluster.second().refused);
            assert_eq!(refused, [0, 0], "{limits:?} on {busy} nodes");
        }
    }
}

#[test]
fn without_the_operator_each_node_keeps_its_last_share() {
    for (limit, limits) in each_limit() {
        let mut cluster = Cluster::new(limits);
        cluster.shift(3.0 * limit, 100, 0.7);
        cluster.after_three_seconds(limit);
        cluster.has_operator = false;
        let parts = cluster.after_three_seconds(limit);
        assert!(parts.iter().all(|part| (0.9..=1.1).contains(part)), "{limits:?}: {parts:?}");
    }
}

#[test]
fn reports_that_are_held_up_and_arrive_together_are_no_burst() {
    let (mut allocator, tenant) = (Allocator::default(), Name::from("policy/a"));
    let limits = BTreeMap::from([(tenant.clone(), ClusterLimits { requests_per_second: 100, ..<_>::default() })]);
    for round in 8..40 {
        let (ended, mut usage) = (REPORT_EVERY * round, Usage::default());
        usage.demand.requests = 24;
        let arrived = REPORT_EVERY * round.next_multiple_of(8);
        allocator.note(1, &UsageReport { ended, span: REPORT_EVERY, tenants: vec![(tenant.clone(), usage)] }, arrived);
        if ended == arrived {
            for later in 0..8 {
                assert!(allocator.allocate(arrived + REPORT_EVERY * later, &limits).shares_of(1).is_empty());
            }
        }
    }
}
