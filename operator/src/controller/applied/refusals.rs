//! When a tenant has been over which limits, and the Events that say so.

use std::cmp::Reverse;

use evenkeel_config::usage::Limit;
use evenkeel_crds::Refusal;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::controller::events::Warning;

/// While a tenant stays over a limit, the time is written this often.
pub(super) const REFRESH: SignedDuration = SignedDuration::from_mins(1);
/// An Event is renewed until the tenant has been under the limit for this long.
pub(super) const EVENT_LIFE: SignedDuration = SignedDuration::from_mins(10);

/// One for each limit and each way of enforcing it, the latest first.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Refusals(pub(super) Vec<Refusal>);

fn time_of(refusal: &Refusal) -> Timestamp {
    refusal.last_time.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
}

fn effect_of(limit: Limit) -> &'static str {
    match limit {
        Limit::Connections | Limit::ConnectionsPerNode => "connections are refused with 429, or closed",
        Limit::Requests | Limit::RequestsPerNode | Limit::InFlightPerNode => "requests are refused with 429",
        Limit::Bytes | Limit::BytesPerNode => "transfers are slowed down",
        Limit::RequestBody => "requests are refused with 413",
        Limit::Weight => "connections are closed, on a node that is short of memory or descriptors",
    }
}

impl Refusals {
    pub(super) fn note(&mut self, limit: Limit, is_dry_run: bool, now: Time) {
        let mut refusal = Refusal::default();
        refusal.limit = limit.field().to_owned();
        refusal.effect = format!("{}{}", if is_dry_run { "none, but if enforced: " } else { "" }, effect_of(limit));
        refusal.dry_run = is_dry_run;
        refusal.last_time = Some(now);
        *self = self.with(&Self(vec![refusal]));
    }

    /// Of those that are stored, which an administrator can edit, the ones that the operator could have written by `now`.
    pub(super) fn genuine(&self, now: Timestamp) -> Self {
        let mut genuine = Self::default();
        for refusal in self.0.iter().filter(|refusal| time_of(refusal) <= now + REFRESH) {
            if let (Some(limit), Some(time)) = (Limit::with_field(&refusal.limit), &refusal.last_time) {
                genuine.note(limit, refusal.dry_run, time.clone());
            }
        }
        genuine
    }

    pub(super) fn with(&self, more: &Self) -> Self {
        let mut all = self.clone();
        for refusal in &more.0 {
            if self.time_of_same(refusal).is_none_or(|known| known < time_of(refusal)) {
                all.0.retain(|other| !is_same(other, refusal));
                all.0.push(refusal.clone());
            }
        }
        all.0.sort_by_key(|refusal| Reverse(time_of(refusal)));
        all
    }

    /// Whether it says more than that what is `stored` has gone on for a while.
    pub(super) fn is_news_beside(&self, stored: &Self) -> bool {
        self.0.iter().any(|it| stored.time_of_same(it).is_none_or(|known| time_of(it).duration_since(known) >= REFRESH))
    }

    /// They have no times or counts in them, so each stays one Event.
    pub(super) fn warnings(&self, tenant: &str, now: Timestamp) -> Vec<Warning> {
        let warning = |Refusal { limit, effect, dry_run, .. }: &Refusal| Warning {
            reason: if *dry_run { "WouldBeThrottled" } else { "Throttled" }.to_owned(),
            message: format!("{tenant} is over its {limit}. Effect: {effect}"),
        };
        self.0.iter().filter(|refusal| now.duration_since(time_of(refusal)) < EVENT_LIFE).map(warning).collect()
    }

    fn time_of_same(&self, refusal: &Refusal) -> Option<Timestamp> {
        self.0.iter().find(|other| is_same(other, refusal)).map(time_of)
    }
}

fn is_same(one: &Refusal, other: &Refusal) -> bool {
    one.limit == other.limit && one.dry_run == other.dry_run
}

#[cfg(test)]
mod tests {
    use super::*;

    fn over(limit: Limit, second: i64) -> Refusals {
        let mut refusals = Refusals::default();
        refusals.note(limit, false, Time(Timestamp::from_second(second).unwrap()));
        refusals
    }

    #[test]
    fn staying_over_a_limit_is_news_once_a_minute_and_one_event_until_long_after() {
        let stored = over(Limit::Requests, 1000);
        let is_news = |limit, second| over(limit, second).is_news_beside(&stored);
        assert_eq!(
            [is_news(Limit::Requests, 1059), is_news(Limit::Requests, 1060), is_news(Limit::Bytes, 1001)],
            [false, true, true]
        );

        let later = stored.with(&over(Limit::Requests, 1500));
        assert!(later == later.with(&stored) && later.0.len() == 1);
        let warnings =
            |refusals: &Refusals, second| refusals.warnings("policy/a", Timestamp::from_second(second).unwrap());
        assert_eq!(warnings(&later, 2099), warnings(&stored, 1000));
        assert_eq!((warnings(&later, 2099).len(), warnings(&later, 2100).len()), (1, 0));
    }
}
