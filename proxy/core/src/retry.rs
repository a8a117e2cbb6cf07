//! When a request that got no response may be sent again.

use std::time::Duration;

use evenkeel_config::RetryRules;
use evenkeel_runtime::Instant;
use http::Method;

use crate::cause::Cause;

/// For one request, of whatever kind.
const MAX_ATTEMPTS: u8 = 10;
const MAX_FAILED_CONNECTS: u8 = 3;
/// A backend that keeps turning a request away may be overloaded, so further attempts come out of the budget.
const FREE_UNPROCESSED: u8 = 3;
/// Attempts that a backend may have worked on.
const MAX_PROCESSED: u8 = 3;

/// The budget is kept in tenths of a retry. Each request earns a fifth of one, and each second ten.
const PRICE: u32 = 10;
const EARNED_BY_REQUEST: u32 = 2;
const TIME_TO_EARN_ONE: Duration = Duration::from_millis(10);
const MAX_DEBT: u32 = 100 * PRICE;

/// How an attempt ended, as far as that bears on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    Unconnected,
    /// None of it was sent, or the backend says that it did nothing with it (RFC 9113 8.7).
    Unprocessed,
    /// A pooled connection closed, perhaps as an idle one while the request was on its way.
    Stale,
    /// The endpoint closed a new connection, or reset the stream.
    Broken,
    /// The request timed out, and the endpoint has answered no other meanwhile.
    Silent,
    /// There is no reason to expect better from another attempt.
    Final,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Free,
    FromBudget,
    Denied,
}

/// One request's setbacks so far.
#[derive(Default)]
pub struct Retries {
    total: u8,
    unconnected: u8,
    unprocessed: u8,
    processed: u8,
    was_stale: bool,
    was_silent: bool,
}

/// Keeps a tenant's retries to a fraction of its requests, so that they cannot swamp a backend that is failing.
#[derive(Default)]
pub struct RetryBudget {
    debt: u32,
    earned_until: Instant,
}

impl Retries {
    pub fn after(&mut self, setback: Setback, is_idempotent: bool) -> Permission {
        self.total += 1;
        let (is_allowed, is_free) = match setback {
            Setback::Unconnected => {
                self.unconnected += 1;
                (self.unconnected < MAX_FAILED_CONNECTS, true)
            }
            Setback::Unprocessed => {
                self.unprocessed += 1;
                (true, self.unprocessed <= FREE_UNPROCESSED)
            }
            Setback::Stale | Setback::Broken | Setback::Silent => {
                self.processed += 1;
                let is_first_stale = setback == Setback::Stale && !std::mem::replace(&mut self.was_stale, true);
                // Each makes the client wait for a whole timeout.
                let is_second_silence = setback == Setback::Silent && std::mem::replace(&mut self.was_silent, true);
                (is_idempotent && self.processed < MAX_PROCESSED && !is_second_silence, is_first_stale)
            }
            Setback::Final => (false, false),
        };
        if !is_allowed || self.total >= MAX_ATTEMPTS {
            Permission::Denied
        } else if is_free {
            Permission::Free
        } else {
            Permission::FromBudget
        }
    }
}

/// What a route's own rules tell apart.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Missed(Setback, Cause),
    Status(u16),
}

impl Retries {
    /// In place of `after`, for a route with rules of its own. `elapsed` is since the request came.
    pub fn after_by_rules(
        &mut self,
        rules: &RetryRules,
        outcome: Outcome,
        method: &Method,
        elapsed: Duration,
    ) -> Permission {
        let may_repeat = rules.is_for_any_method || !matches!(method.as_str(), "POST" | "PATCH" | "LOCK");
        let (is_wanted, was_sent) = match outcome {
            // These are no fault of the endpoint's, so no rule is about them.
            Outcome::Missed(setback @ (Setback::Unprocessed | Setback::Stale), _) => {
                return self.after(setback, may_repeat);
            }
            Outcome::Missed(_, Cause::ConnectTimeout) => (rules.after_timeout, false),
            Outcome::Missed(Setback::Unconnected, _) => (rules.after_error, false),
            Outcome::Missed(_, Cause::Timeout) => (rules.after_timeout, true),
            Outcome::Missed(_, Cause::Malformed) => (rules.after_malformed, true),
            Outcome::Missed(..) => (rules.after_error, true),
            Outcome::Status(status) => (rules.after_statuses.contains(&status), true),
        };
        self.total += 1;
        self.processed += 1;
        let has_attempts = self.total < MAX_ATTEMPTS && (rules.attempts == 0 || self.processed < rules.attempts);
        let has_time = rules.within_seconds == 0 || elapsed.as_secs() < rules.within_seconds.into();
        match is_wanted && has_attempts && has_time {
            true if !was_sent => Permission::Free,
            true if may_repeat => Permission::FromBudget,
            _ => Permission::Denied,
        }
    }
}

pub(crate) fn describe(rules: &RetryRules) -> String {
    let kinds = [
        (rules.after_error, "an error"),
        (rules.after_timeout, "a timeout"),
        (rules.after_malformed, "a malformed response"),
    ];
    let kinds = kinds.iter().filter(|(is_on, _)| *is_on).map(|(_, kind)| (*kind).to_owned());
    let kinds: Vec<_> = kinds.chain(rules.after_statuses.iter().map(u16::to_string)).collect();
    let attempts = if rules.attempts == 0 { MAX_ATTEMPTS } else { rules.attempts.min(MAX_ATTEMPTS) };
    match kinds.is_empty() {
        true => "try no second endpoint".to_owned(),
        false => format!("try up to {attempts} endpoints, after {}", kinds.join(" or ")),
    }
}

impl RetryBudget {
    #[inline]
    pub fn handle_request(&mut self) {
        self.debt = self.debt.saturating_sub(EARNED_BY_REQUEST);
    }

    /// Returns whether there was enough for one retry.
    pub fn withdraw(&mut self, now: Instant) -> bool {
        let earned = now.since(self.earned_until).as_nanos() / TIME_TO_EARN_ONE.as_nanos();
        if earned >= self.debt.into() {
            *self = Self { debt: 0, earned_until: now };
        } else {
            self.debt -= earned as u32;
            self.earned_until = self.earned_until + TIME_TO_EARN_ONE * earned as u32;
        }
        let has_enough = self.debt + PRICE <= MAX_DEBT;
        if has_enough {
            self.debt += PRICE;
        }
        has_enough
    }
}

#[cfg(test)]
mod tests {
    use super::Permission::*;
    use super::Setback::*;
    use super::*;

    fn until_denied(setback: Setback, is_idempotent: bool) -> Vec<Permission> {
        let mut retries = Retries::default();
        std::iter::repeat_with(|| retries.after(setback, is_idempotent)).take_while(|next| *next != Denied).collect()
    }

    #[test]
    fn only_what_no_backend_has_worked_on_is_sent_again_whatever_its_method() {
        for is_idempotent in [false, true] {
            assert_eq!(until_denied(Unconnected, is_idempotent), [Free; 2]);
            assert_eq!(until_denied(Unprocessed, is_idempotent), [&[Free; 3][..], &[FromBudget; 6]].concat());
            assert_eq!(until_denied(Final, is_idempotent), []);
        }
        for (setback, expected) in
            [(Stale, &[Free, FromBudget][..]), (Broken, &[FromBudget; 2]), (Silent, &[FromBudget])]
        {
            assert_eq!(until_denied(setback, true), expected);
            assert_eq!(until_denied(setback, false), []);
        }
    }

    #[test]
    fn the_budget_is_a_hundred_at_once_and_then_a_fifth_of_the_requests_and_ten_a_second() {
        let drain = |budget: &mut RetryBudget, millis: u64| {
            (0..1000).filter(|_| budget.withdraw(Instant::from_nanos(millis * 1_000_000))).count()
        };
        let mut budget = RetryBudget::default();
        assert_eq!(drain(&mut budget, 5000), 100);
        for _ in 0..50 {
            budget.handle_request();
        }
        assert_eq!(drain(&mut budget, 5000), 10);
        assert_eq!((5001..=7000).map(|millis| drain(&mut budget, millis)).sum::<usize>(), 20);
        assert_eq!(drain(&mut budget, 1_000_000), 100);
    }
}
