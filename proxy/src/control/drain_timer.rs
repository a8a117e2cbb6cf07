//! How long a stopping proxy waits for its connections to end.

use std::time::Duration;

use tokio::time::Instant;

/// A drain lasts the usual time, unless it is extended because a successor serves the node.
pub(super) struct DrainTimer {
    began: Instant,
    usual: Duration,
    extended: Duration,
    /// Since when it has not been extended.
    usual_since: Option<Instant>,
}

impl DrainTimer {
    pub(super) fn start(now: Instant, usual: Duration, extended: Duration) -> Self {
        Self { began: now, usual, extended: extended.max(usual), usual_since: Some(now) }
    }

    /// An extension that ends leaves the usual time, in which a successor that has crashed may come back.
    pub(super) fn set_extended(&mut self, is_extended: bool, now: Instant) {
        self.usual_since = if is_extended { None } else { self.usual_since.or(Some(now)) };
    }

    pub(super) fn is_past_usual_time(&self, now: Instant) -> bool {
        now - self.began >= self.usual
    }

    pub(super) fn has_expired(&self, now: Instant) -> bool {
        now - self.began >= self.extended || self.usual_since.is_some_and(|since| now - since >= self.usual)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a usual time of 25 seconds. It is extended in the seconds for which `is_extended` holds.
    fn seconds_to_expiry(extended: u64, is_extended: impl Fn(u64) -> bool) -> u64 {
        let began = Instant::now();
        let mut timer = DrainTimer::start(began, Duration::from_secs(25), Duration::from_secs(extended));
        let has_expired = |second: &u64| {
            let now = began + Duration::from_secs(*second);
            timer.set_extended(is_extended(*second), now);
            timer.has_expired(now)
        };
        (0..10_000).find(has_expired).unwrap()
    }

    #[test]
    fn a_drain_lasts_while_it_is_extended_and_the_usual_time_after_that() {
        assert_eq!(seconds_to_expiry(3600, |_| false), 25);
        assert_eq!(seconds_to_expiry(3600, |_| true), 3600);
        assert_eq!(seconds_to_expiry(3600, |second| second < 100), 125);
        assert_eq!(seconds_to_expiry(3600, |second| second < 3590), 3600);
        assert_eq!(seconds_to_expiry(3600, |second| second % 100 > 10), 3600);
        assert_eq!(seconds_to_expiry(0, |_| true), 25);
    }
}
