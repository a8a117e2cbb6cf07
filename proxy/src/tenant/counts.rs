//! Plain numbers that each worker keeps for itself. A scrape adds them up.

use std::ops::AddAssign;
use std::time::Duration;

use evenkeel_core::cause::Cause;
use evenkeel_core::direction::ByDirection;
use evenkeel_core::failure::Failure;
use evenkeel_runtime::Histogram;
use http::StatusCode;

/// Kept for each tenant, and optionally for each source of routes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    /// By status class, from 1xx.
    pub(crate) responses: [u64; 5],
    pub(crate) latency: Histogram,
    pub(crate) bytes: ByDirection<u64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) traffic: Traffic,
    pub(crate) failures: FailureCounts,
    pub(crate) backend_errors: [u64; Cause::ALL.len()],
    pub(crate) relays: [u64; Layer4::ALL.len()],
    pub(crate) retries: u64,
    pub(crate) retries_over_budget: u64,
    pub(crate) shed: [u64; Shed::ALL.len()],
    pub(crate) cache: [u64; CacheResult::LABELS.len()],
    pub(crate) dropped_log_lines: u64,
    pub(crate) dropped_spans: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum CacheResult {
    Hit,
    Stale,
    Revalidated,
    Collapsed,
    Miss,
    Bypass,
}

impl CacheResult {
    /// In the order of the variants.
    pub(crate) const LABELS: [&str; 6] = ["hit", "stale", "revalidated", "collapsed", "miss", "bypass"];
}

/// What a route that is not HTTP's relays.
#[derive(Clone, Copy)]
pub(crate) enum Layer4 {
    Tcp,
    Tls,
    Udp,
}

impl Layer4 {
    pub(crate) const ALL: [Self; 3] = [Self::Tcp, Self::Tls, Self::Udp];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Tls => "TLS",
            Self::Udp => "UDP",
        }
    }
}

/// Why a connection or an exchange was ended to make room.
#[derive(Clone, Copy)]
pub(crate) enum Shed {
    Descriptors,
    Memory,
    Unnamed,
}

impl Shed {
    pub(crate) const ALL: [Self; 3] = [Self::Descriptors, Self::Memory, Self::Unnamed];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Descriptors => "descriptors",
            Self::Memory => "memory",
            Self::Unnamed => "unnamed",
        }
    }
}

impl Traffic {
    /// A backend may send any status up to 999. RFC 9110 15 has those past 599 taken as 5xx.
    pub(crate) fn count_response(&mut self, status: StatusCode, latency: Option<Duration>) {
        self.responses[usize::from(status.as_u16() / 100).clamp(1, 5) - 1] += 1;
        if let Some(latency) = latency {
            self.latency.record(latency);
        }
    }
}

impl AddAssign<&Self> for Traffic {
    fn add_assign(&mut self, other: &Self) {
        add_each(&mut self.responses, &other.responses);
        self.bytes.inward += other.bytes.inward;
        self.bytes.outward += other.bytes.outward;
        self.latency += &other.latency;
    }
}

impl AddAssign<&Self> for Counts {
    fn add_assign(&mut self, other: &Self) {
        self.traffic += &other.traffic;
        add_each(&mut self.failures.0, &other.failures.0);
        add_each(&mut self.backend_errors, &other.backend_errors);
        add_each(&mut self.relays, &other.relays);
        self.retries += other.retries;
        self.retries_over_budget += other.retries_over_budget;
        add_each(&mut self.shed, &other.shed);
        add_each(&mut self.cache, &other.cache);
        self.dropped_log_lines += other.dropped_log_lines;
        self.dropped_spans += other.dropped_spans;
    }
}

fn add_each<const N: usize>(sums: &mut [u64; N], more: &[u64; N]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

/// By [`Failure`]. There are too many for an array to have a default.
#[derive(Clone, Copy)]
pub(crate) struct FailureCounts(pub(crate) [u64; Failure::ALL.len()]);

impl Default for FailureCounts {
    fn default() -> Self {
        Self([0; Failure::ALL.len()])
    }
}
