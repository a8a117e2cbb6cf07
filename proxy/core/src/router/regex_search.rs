//! Tries a name's regular expressions in their order. One that is too costly for a step is left to the caller.

use evenkeel_config::regex::{Regex, StepLimit};
use evenkeel_config::{Name, PathMatch, path};

use super::host::RegexRoute;
use super::{Host, Matches, RouteMatch, RouteQuery};
use crate::failure::Failure;
use crate::regexes::MAX_SUBJECT;
use crate::work::{Paused, STEP_WORK, Work};

#[derive(Default)]
pub(super) struct RegexSearch {
    /// The path has other readings, and the widest has been found to need no guard.
    has_tried_key: bool,
    /// How many are known not to match.
    tried: usize,
    pub(super) job: Option<RegexJob>,
    /// Of the job for the next one.
    pub(super) outcome: Option<Result<bool, StepLimit>>,
}

/// A match that cannot be paused, and may take long.
pub struct RegexJob {
    pub(super) regex: Regex,
    pub(super) subject: Vec<u8>,
}

impl RegexJob {
    pub fn run(self) -> Result<bool, StepLimit> {
        self.regex.is_match(&self.subject)
    }
}

impl RegexSearch {
    /// The route that beats `plain`, which is the best of those that are no regular expressions.
    pub(super) fn step<'a>(
        &mut self,
        matches: &Matches<'a, '_>,
        query: &RouteQuery<'_>,
        owner: &'a Name,
        plain: Option<RouteMatch<'a>>,
        work: &mut Work,
    ) -> Result<Result<Option<RouteMatch<'a>>, Failure>, Paused> {
        let rivals = || rivals(matches, owner, plain);
        work.add(matches.own().map(|host| 4 * host.regexes.len()).sum());
        if rivals().next().is_none() {
            return Ok(Ok(None));
        }
        if query.head.path().len() > MAX_SUBJECT {
            return Ok(Err(Failure::TooLongToMatch));
        }
        let decoded = path::decoded(query.head.path());
        work.add(decoded.len());
        // No spelling of a guarded path may be left to a broader route.
        if !self.has_tried_key && *decoded != *query.path_key {
            match self.first_match(rivals(), query.path_key, work)? {
                Ok(found) if found.is_none_or(|found| !found.target.is_guarded()) => {
                    *self = Self { has_tried_key: true, ..Self::default() };
                }
                outcome => return Ok(outcome),
            }
        }
        self.first_match(rivals(), &decoded, work)
    }

    fn first_match<'a>(
        &mut self,
        rivals: impl Iterator<Item = (&'a Host, &'a RegexRoute)>,
        subject: &[u8],
        work: &mut Work,
    ) -> Result<Result<Option<RouteMatch<'a>>, Failure>, Paused> {
        for (host, route) in rivals.skip(self.tried) {
            let Some(regex) = &route.regex else { return Ok(Err(Failure::RuleTooCostly)) };
            let outcome = match self.outcome.take() {
                Some(outcome) => outcome,
                None if regex.work(subject.len()) > STEP_WORK => {
                    self.job = Some(RegexJob { regex: regex.clone(), subject: subject.to_vec() });
                    return Err(Paused);
                }
                None => {
                    work.add(regex.work(subject.len()));
                    regex.is_match(subject)
                }
            };
            match outcome {
                Ok(true) => return Ok(Ok(Some(host.route_at(route.place)))),
                Ok(false) => self.tried += 1,
                Err(StepLimit) => return Ok(Err(Failure::RuleTooCostly)),
            }
            work.pause_if_spent()?;
        }
        Ok(Ok(None))
    }
}

/// The owner's own, on the hosts that are no broader than that of `plain`.
fn rivals<'a>(
    matches: &Matches<'a, '_>,
    owner: &'a Name,
    plain: Option<RouteMatch<'a>>,
) -> impl Iterator<Item = (&'a Host, &'a RegexRoute)> {
    let is_its_host = move |host: &Host| plain.is_some_and(|plain| std::ptr::eq(plain.host, host));
    let count = matches.own().position(is_its_host).map_or(usize::MAX, |place| place + 1);
    let all = matches.own().take(count).flat_map(|host| host.regexes.iter().map(move |route| (host, route)));
    all.filter(move |(host, route)| {
        let beats_plain = match plain.and_then(|plain| plain.route).filter(|_| is_its_host(host)) {
            Some(plain) => plain.matching != PathMatch::Exact && plain.path.len() <= route.rank,
            None => true,
        };
        beats_plain && host.route_at(route.place).tenant == owner
    })
}
