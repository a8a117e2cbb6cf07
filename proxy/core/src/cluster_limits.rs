//! One node's part in a tenant's limits for the whole cluster: it counts the demand, and keeps to its latest share.
//!
//! With no share, a node may use all of a limit. So traffic that is under it can move anywhere at once.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use evenkeel_config::ClusterLimits;
use evenkeel_config::usage::{Demand, NodeShare};
use evenkeel_runtime::Instant;

use crate::direction::{ByDirection, Direction};
use crate::rate::RateLimiter;

/// A share allows bursts of this many seconds' worth. With more, nodes that traffic moves to would long be over.
const SHARE_BURST: f64 = 0.25;
const MIN_SHARE_BURST: f64 = 2.0;
/// Pacing hides how much more is wanted. A node that has used this much of its share asks for twice as much, unless
/// there is no more to give it.
const SATURATED: f64 = 0.9;

#[derive(Default)]
pub struct ClusterAccount {
    requests: RateLimiter,
    request_share: Rate,
    byte_shares: ByDirection<Rate>,
    /// One more than may be open, so that zero is no share.
    connection_share: AtomicU32,
    asked_requests: AtomicU64,
    passed_bytes: ByDirection<AtomicU64>,
    refused_connections: AtomicU32,
}

/// The bits of a number. Zero is no share.
#[derive(Default)]
struct Rate(AtomicU64);

impl Rate {
    fn set(&self, rate: Option<f64>) {
        self.0.store(rate.map_or(0, f64::to_bits), Relaxed);
    }

    fn get(&self) -> Option<f64> {
        Some(f64::from_bits(self.0.load(Relaxed))).filter(|rate| *rate > 0.0)
    }
}

/// Each `limit` is the cluster's, and is not zero.
impl ClusterAccount {
    pub fn admit_request(&self, limit: u32, now: Instant) -> bool {
        self.asked_requests.fetch_add(1, Relaxed);
        let limit = f64::from(limit);
        match self.request_share.get().map(|share| share.min(limit)) {
            Some(rate) => self.requests.admit(rate, (rate * SHARE_BURST).max(MIN_SHARE_BURST.min(limit)), now),
            None => self.requests.admit(limit, limit, now),
        }
    }

    /// How many may be open on this node.
    pub fn max_connections(&self, limit: u32) -> u32 {
        self.connection_share.load(Relaxed).checked_sub(1).map_or(limit, |share| share.min(limit))
    }

    pub fn note_refused_connection(&self) {
        self.refused_connections.fetch_add(1, Relaxed);
    }

    pub fn bytes_per_second(&self, direction: Direction, limit: u64) -> u64 {
        self.byte_shares[direction].get().map_or(limit, |share| (share as u64).clamp(1, limit))
    }

    pub fn note_bytes(&self, direction: Direction, bytes: u64) {
        self.passed_bytes[direction].fetch_add(bytes, Relaxed);
    }

    pub fn set_share(&self, share: &NodeShare) {
        self.request_share.set(share.requests_per_second);
        self.byte_shares.inward.set(share.bytes_in_per_second);
        self.byte_shares.outward.set(share.bytes_out_per_second);
        self.connection_share.store(share.connections.map_or(0, |share| share.admit.saturating_add(1)), Relaxed);
    }

    /// Of the last `span`, and starts counting afresh.
    pub fn take_demand(&self, limits: &ClusterLimits, open_connections: u32, span: Duration) -> Demand {
        let bytes = |direction| {
            let passed = self.passed_bytes[direction].swap(0, Relaxed);
            let rate = self.bytes_per_second(direction, limits.bytes_per_second.max(1));
            let allowed = rate as f64 * span.as_secs_f64();
            let is_saturated = (SATURATED * allowed..2.0 * allowed).contains(&(passed as f64));
            if is_saturated && rate < limits.bytes_per_second { (2.0 * allowed) as u64 } else { passed }
        };
        Demand {
            requests: self.asked_requests.swap(0, Relaxed),
            bytes_in: bytes(Direction::Inward),
            bytes_out: bytes(Direction::Outward),
            open_connections: if limits.connections > 0 { open_connections } else { 0 },
            refused_connections: self.refused_connections.swap(0, Relaxed),
        }
    }
}
