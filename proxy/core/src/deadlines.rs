//! How far an exchange has got, and so which of its timeouts runs out next.
//!
//! It keeps the times at which waits began, and no deadline, so a timeout that changes applies to open exchanges.

use std::time::Duration;

use evenkeel_config::{BackendTimeouts, Profile, Timeouts};
use evenkeel_runtime::{Deadline, Instant};

use crate::direction::{ByDirection, Direction};
use crate::failure::Failure;

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// An attempt to connect to an endpoint begins.
    Connecting,
    /// The request begins to go to a backend.
    Sending,
    /// Whether it is the client, and not the backend, that the request's body waits for.
    WaitingForClient(bool),
    /// All of the request that is going to be sent has been.
    Sent,
    /// An attempt has failed, and the next has yet to begin.
    BackingOff,
    /// The exchange has no more use for its backend.
    LeftBackend,
    Responding,
    /// The protocols have switched, so the request that a route may limit is over.
    Tunnelling,
    /// Bytes have moved.
    Moved,
    /// A direction waits for its tenant's bandwidth until then, or no longer.
    Paced(Direction, Option<Instant>),
    /// From here on the exchange only tells the client so.
    Failed,
}

/// A route's own bounds on the whole exchange. They can only end it sooner than its tenant's timeouts would.
#[derive(Clone, Copy, Debug, Default)]
pub struct RouteTimeouts {
    pub request: Option<Duration>,
    /// Runs only while a backend has the request.
    pub backend: Option<Duration>,
    /// Otherwise `backend` covers all attempts together.
    pub is_for_each_attempt: bool,
    /// These take the place of some of the tenant's. See [`Deadlines::adjust`].
    pub hops: BackendTimeouts,
}

pub struct Deadlines {
    route: RouteTimeouts,
    started: Instant,
    attempt_started: Instant,
    last_moved: Instant,
    phase: Phase,
    paced_until: ByDirection<Option<Instant>>,
    waits_for_client: bool,
    is_at_backend: bool,
    has_failed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Connecting { since: Instant },
    Sending,
    Waiting { since: Instant },
    BackingOff,
    Responding,
}

/// When a timeout that began at `start` runs out, or `None` if it is switched off.
#[inline]
pub fn deadline(timeouts: &Timeouts, start: Instant, timeout: Duration) -> Option<Deadline> {
    (!timeout.is_zero()).then(|| Deadline::new(start + timeout, timeouts.resolution))
}

impl Deadlines {
    pub fn new(started: Instant, route: RouteTimeouts) -> Self {
        Self {
            route,
            started,
            attempt_started: started,
            last_moved: started,
            phase: Phase::Sending,
            paced_until: ByDirection::default(),
            waits_for_client: false,
            is_at_backend: false,
            has_failed: false,
        }
    }

    pub fn started(&self) -> Instant {
        self.started
    }

    pub fn last_moved(&self) -> Instant {
        self.last_moved
    }

    pub fn is_responding(&self) -> bool {
        self.phase == Phase::Responding
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    #[inline]
    pub fn handle(&mut self, event: Event, now: Instant) {
        if matches!(event, Event::Connecting | Event::Sending) && !self.is_at_backend {
            self.attempt_started = now;
        }
        match event {
            Event::Connecting => {
                self.phase = Phase::Connecting { since: now };
                self.is_at_backend = true;
            }
            Event::Sending => {
                self.phase = Phase::Sending;
                self.is_at_backend = true;
                self.last_moved = now;
            }
            Event::WaitingForClient(waits) => self.waits_for_client = waits,
            Event::Sent if self.phase == Phase::Sending => self.phase = Phase::Waiting { since: now },
            Event::Sent => {}
            Event::LeftBackend => self.is_at_backend = false,
            Event::BackingOff => {
                self.phase = Phase::BackingOff;
                self.is_at_backend = false;
            }
            Event::Responding => {
                self.phase = Phase::Responding;
                self.last_moved = now;
            }
            Event::Tunnelling => {
                self.phase = Phase::Responding;
                self.route = RouteTimeouts { hops: self.route.hops, ..RouteTimeouts::default() };
                self.last_moved = now;
            }
            Event::Moved => self.last_moved = now,
            Event::Paced(direction, until) => self.paced_until[direction] = until,
            Event::Failed => self.has_failed = true,
        }
    }

    pub fn hop_timeouts(&self) -> BackendTimeouts {
        self.route.hops
    }

    /// Puts the route's timeouts in place of the built-in ones. Those that a profile has `set` can only be shortened.
    #[inline]
    pub fn adjust(&self, timeouts: &mut Timeouts, set: impl FnOnce() -> Profile) {
        let BackendTimeouts { connect, send, read } = self.route.hops;
        if self.route.hops == BackendTimeouts::default() {
            return;
        }
        let adjust = |timeout: &mut Duration, seconds: u32, set: Option<Duration>| {
            if seconds > 0 {
                let most = set.filter(|set| !set.is_zero()).unwrap_or(Duration::MAX);
                *timeout = Duration::from_secs(seconds.into()).min(most);
            }
        };
        let set = set();
        adjust(&mut timeouts.connect, connect, set.connect);
        adjust(&mut timeouts.response_header, read, set.response_header);
        match self.phase {
            Phase::Sending if self.waits_for_client || !self.is_at_backend => {}
            Phase::Sending => adjust(&mut timeouts.stream_idle, send, set.stream_idle),
            _ => adjust(&mut timeouts.stream_idle, read, set.stream_idle),
        }
    }

    /// The first to run out, and what the exchange then fails with.
    pub fn next(&self, timeouts: &Timeouts) -> Option<(Deadline, Failure)> {
        let (start, timeout, failure) = match self.phase {
            Phase::Connecting { since } => (since, timeouts.connect, Failure::ConnectTimeout),
            Phase::Sending if self.waits_for_client => (self.idle_since(), timeouts.stream_idle, Failure::BodyTimeout),
            Phase::Sending | Phase::Responding => (self.idle_since(), timeouts.stream_idle, Failure::StreamIdle),
            Phase::Waiting { since } => (since, timeouts.response_header, Failure::ResponseTimeout),
            Phase::BackingOff => (self.started, Duration::ZERO, Failure::TotalTimeout),
        };
        let mut of_phase = deadline(timeouts, start, timeout).map(|due| (due, failure));
        if self.route.is_for_each_attempt {
            of_phase = of_phase.into_iter().chain(self.end_of_attempt(timeouts)).min_by_key(|(due, _)| *due);
        }
        let Some(total) = self.total(timeouts).and_then(|total| deadline(timeouts, self.started, total)) else {
            return of_phase;
        };
        of_phase.filter(|(due, _)| *due < total).or(Some((total, Failure::TotalTimeout)))
    }

    fn end_of_attempt(&self, timeouts: &Timeouts) -> Option<(Deadline, Failure)> {
        let limit = self.route.backend.filter(|_| self.is_at_backend && !self.has_failed)?;
        let is_connecting = matches!(self.phase, Phase::Connecting { .. });
        let failure = if is_connecting { Failure::ConnectTimeout } else { Failure::ResponseTimeout };
        Some((deadline(timeouts, self.attempt_started, limit)?, failure))
    }

    /// Waiting for bandwidth is not idleness.
    fn idle_since(&self) -> Instant {
        let ByDirection { inward, outward } = self.paced_until;
        self.last_moved.max(inward.max(outward).unwrap_or_default())
    }

    fn total(&self, timeouts: &Timeouts) -> Option<Duration> {
        if self.has_failed {
            return None;
        }
        let backend = self.route.backend.filter(|_| self.is_at_backend && !self.route.is_for_each_attempt);
        [Some(timeouts.total), self.route.request, backend].into_iter().flatten().filter(|limit| !limit.is_zero()).min()
    }
}

#[cfg(test)]
mod tests {
    use super::Event::*;
    use super::*;

    fn at(second: u64) -> Instant {
        Instant::from_nanos(second * 1_000_000_000)
    }

    fn after(route: RouteTimeouts, events: &[(u64, Event)]) -> Deadlines {
        let mut deadlines = Deadlines::new(at(0), route);
        for (second, event) in events {
            deadlines.handle(*event, at(*second));
        }
        deadlines
    }

    fn due(second: u64, failure: Failure) -> Option<(Deadline, Failure)> {
        Some((Deadline::new(at(second), Duration::ZERO), failure))
    }

    #[test]
    fn each_phase_has_its_own_timeout_counted_from_its_own_start() {
        let paced = Paced(Direction::Outward, Some(at(50)));
        for (events, expected) in [
            (&[(1, Connecting)][..], due(6, Failure::ConnectTimeout)),
            (&[(1, Connecting), (6, Connecting)], due(11, Failure::ConnectTimeout)),
            (&[(1, Sending), (9, Moved)], due(309, Failure::StreamIdle)),
            (&[(1, Sending), (2, WaitingForClient(true))], due(301, Failure::BodyTimeout)),
            (&[(1, Sending), (2, Sent), (30, Moved)], due(62, Failure::ResponseTimeout)),
            (&[(1, Sending), (3, Responding), (4, Sent)], due(303, Failure::StreamIdle)),
            (&[(3, Responding), (4, paced)], due(350, Failure::StreamIdle)),
        ] {
            assert_eq!(after(RouteTimeouts::default(), events).next(&Timeouts::default()), expected, "{events:?}");
        }
    }

    #[test]
    fn a_new_timeout_counts_from_when_the_wait_began_and_zero_switches_it_off() {
        let waiting = after(RouteTimeouts::default(), &[(1, Sending), (2, Sent)]);
        let with = |seconds| Timeouts { response_header: Duration::from_secs(seconds), ..Timeouts::default() };
        assert_eq!(waiting.next(&with(3)), due(5, Failure::ResponseTimeout));
        assert_eq!(waiting.next(&with(0)), None);
    }

    #[test]
    fn a_route_only_shortens_the_total_and_not_for_a_tunnel_or_an_error_page() {
        let route = RouteTimeouts {
            request: Some(Duration::from_secs(20)),
            backend: Some(Duration::from_secs(10)),
            ..RouteTimeouts::default()
        };
        for (total, events, expected) in [
            (0, &[(1, Sending)][..], due(10, Failure::TotalTimeout)),
            (7, &[(1, Sending)], due(7, Failure::TotalTimeout)),
            (30, &[(1, Sending), (2, LeftBackend)], due(20, Failure::TotalTimeout)),
            (30, &[(1, Sending), (2, Tunnelling)], due(30, Failure::TotalTimeout)),
            (30, &[(1, Sending), (10, Failed), (10, Responding)], due(310, Failure::StreamIdle)),
        ] {
            let timeouts = Timeouts { total: Duration::from_secs(total), ..Timeouts::default() };
            assert_eq!(after(route, events).next(&timeouts), expected, "{total} {events:?}");
        }
    }
}
