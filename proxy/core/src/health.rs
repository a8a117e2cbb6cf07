//! What one worker has seen of an endpoint, and so whether it should get requests.

use std::time::Duration;

use evenkeel_runtime::Instant;

/// One request may be at fault for a broken exchange, so it takes this many in a row to blame the endpoint.
const MAX_STRIKES: u8 = 3;
/// A client that gives up is a strike only once the endpoint has answered nothing for this long.
const SILENCE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Health {
    answers: u32,
    strikes: u8,
    is_unreachable: bool,
    /// Those that it has been given since it was set aside.
    trials: u8,
    next_trial: Instant,
    /// When it was first picked after its last answer.
    asked_at: Option<Instant>,
}

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fitness {
    /// It is healthy, or due for a trial.
    Fit,
    /// Requests have gone unanswered. A client can bring that about, so it may well be healthy.
    Suspect,
    Unreachable,
}

/// Tells whether an endpoint has answered anything since it was taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mark(u32);

impl Health {
    #[inline]
    pub fn fitness(&self, now: Instant) -> Fitness {
        if !self.is_set_aside() || self.next_trial <= now {
            Fitness::Fit
        } else if self.is_unreachable {
            Fitness::Unreachable
        } else {
            Fitness::Suspect
        }
    }

    #[inline]
    pub fn is_set_aside(&self) -> bool {
        self.is_unreachable || self.strikes >= MAX_STRIKES
    }

    /// A request is going to it. If that is a trial, no other follows until it is answered or the next is due.
    #[inline]
    pub fn handle_pick(&mut self, now: Instant) -> Mark {
        if self.is_set_aside() && self.next_trial <= now {
            // A trial that cannot connect goes elsewhere, and so costs its client little.
            self.trials = if self.is_unreachable { 0 } else { self.trials.saturating_add(1) };
            self.next_trial = now + (FIRST_PAUSE * (1 << self.trials.min(8))).min(LONGEST_PAUSE);
        }
        self.asked_at.get_or_insert(now);
        Mark(self.answers)
    }

    pub fn handle_connected(&mut self) {
        self.is_unreachable = false;
    }

    pub fn handle_unreachable(&mut self, now: Instant) {
        self.is_unreachable = true;
        self.next_trial = now + FIRST_PAUSE;
    }

    #[inline]
    pub fn handle_answer(&mut self) {
        *self = Self { answers: self.answers.wrapping_add(1), ..Self::default() };
    }

    /// Most clients have less patience than the proxy, so no request to a hung endpoint might ever time out.
    pub fn handle_abandoned(&mut self, sent: Mark, now: Instant) {
        if self.asked_at.is_some_and(|asked_at| now.since(asked_at) >= SILENCE) {
            self.handle_no_answer(sent, now);
        }
    }

    /// Returns whether that is a strike. If it has answered others meanwhile, the request is more likely at fault.
    pub fn handle_no_answer(&mut self, sent: Mark, now: Instant) -> bool {
        if sent != Mark(self.answers) {
            return false;
        }
        self.strikes = self.strikes.saturating_add(1);
        if self.strikes == MAX_STRIKES {
            self.next_trial = now + FIRST_PAUSE;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> Instant {
        Instant::from_nanos(second * 1_000_000_000)
    }

    fn struck(times: usize) -> Health {
        let mut health = Health::default();
        for _ in 0..times {
            let mark = health.handle_pick(at(0));
            assert!(health.handle_no_answer(mark, at(0)));
        }
        health
    }

    fn trials_until(health: &mut Health, end: u64) -> Vec<u64> {
        let mut trials = Vec::new();
        for second in 0..end {
            while health.fitness(at(second)) == Fitness::Fit {
                health.handle_pick(at(second));
                trials.push(second);
            }
        }
        trials
    }

    #[test]
    fn three_strikes_leave_it_single_trials_at_growing_intervals_until_it_answers() {
        assert_eq!(struck(2).fitness(at(0)), Fitness::Fit);
        let mut health = struck(3);
        assert_eq!(trials_until(&mut health, 200), [10, 30, 70, 130, 190]);
        health.handle_connected();
        assert_eq!(health.fitness(at(200)), Fitness::Suspect);
        health.handle_answer();
        assert!(!health.is_set_aside());
    }

    #[test]
    fn an_unreachable_endpoint_is_tried_every_ten_seconds_until_it_connects() {
        let mut health = Health::default();
        health.handle_unreachable(at(0));
        assert_eq!(trials_until(&mut health, 35), [10, 20, 30]);
        assert_eq!(health.fitness(at(35)), Fitness::Unreachable);
        health.handle_connected();
        assert!(!health.is_set_aside());
    }

    #[test]
    fn slow_requests_are_no_strikes_while_others_are_answered() {
        let mut health = Health::default();
        let slow = [(); 10].map(|()| health.handle_pick(at(0)));
        health.handle_answer();
        assert!(slow.into_iter().all(|mark| !health.handle_no_answer(mark, at(60))));
        assert!(!health.is_set_aside());
    }

    #[test]
    fn clients_that_give_up_count_only_against_an_endpoint_that_has_long_been_silent() {
        let (mut health, mut now) = (Health::default(), Instant::default());
        for expected in [false, false, false, false, false, true] {
            let sent = health.handle_pick(now);
            now = now + SILENCE / 4;
            health.handle_abandoned(sent, now);
            assert_eq!(health.is_set_aside(), expected);
        }
    }
}
