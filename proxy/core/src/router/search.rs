//! Tries a name's routes in their order, in steps, since a tenant may have thousands with conditions.

use evenkeel_config::regex::StepLimit;
use evenkeel_config::{Conditions, Name, PathMatch, Route};

use super::conditions::Indexes;
use super::regex_conditions::RegexVerdicts;
use super::regex_search::{RegexJob, RegexSearch};
use super::{Host, Matches, RouteMatch, RouteQuery};
use crate::failure::Failure;
use crate::work::{Paused, Work};

/// How far the search for one request's route has got. It borrows nothing, so the configuration may change meanwhile.
#[derive(Default)]
pub struct RouteSearch {
    indexes: Indexes,
    among_routes: Cursor,
    among_challenges: Cursor,
    /// Only for a name that has some.
    among_regexes: Option<Box<RegexSearch>>,
    regex_verdicts: Option<Box<RegexVerdicts>>,
    /// It cannot be told which route matches.
    failure: Option<Failure>,
    /// Of what the cursors point into. Empty until the search has paused.
    versions: Vec<u64>,
    restarts: u32,
}

/// It stays at a route that matches, so that is found again at once.
#[derive(Clone, Copy, Default)]
struct Cursor {
    host: usize,
    tried: usize,
}

impl RouteSearch {
    /// How often it has had to begin again, because the name's routes changed.
    pub(crate) fn restarts(&self) -> u32 {
        self.restarts
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.failure
    }

    /// After a pause. Its outcome must go to `finish_job` before the next step.
    pub fn take_job(&mut self) -> Option<RegexJob> {
        let of_conditions = self.regex_verdicts.as_mut().and_then(|verdicts| verdicts.job.take());
        of_conditions.or_else(|| self.among_regexes.as_mut()?.job.take())
    }

    pub fn finish_job(&mut self, outcome: Result<bool, StepLimit>) {
        if !self.regex_verdicts.as_mut().is_some_and(|verdicts| verdicts.finish_job(outcome)) {
            self.among_regexes.get_or_insert_default().outcome = Some(outcome);
        }
    }

    /// Any route beats any fallback.
    pub fn step<'a>(
        &mut self,
        matches: &Matches<'a, '_>,
        query: &RouteQuery<'_>,
        work: &mut Work,
    ) -> Result<Option<RouteMatch<'a>>, Paused> {
        if !self.versions.is_empty() && !matches.versions().eq(self.versions.iter().copied()) {
            self.among_routes = Cursor::default();
            self.among_challenges = Cursor::default();
            self.among_regexes = None;
            self.regex_verdicts = None;
            self.restarts += 1;
        }
        let found = self.go_on(matches, query, work);
        if found.is_err() {
            self.versions = matches.versions().collect();
        }
        found
    }

    fn go_on<'a>(
        &mut self,
        matches: &Matches<'a, '_>,
        query: &RouteQuery<'_>,
        work: &mut Work,
    ) -> Result<Option<RouteMatch<'a>>, Paused> {
        let (key, owner) = (query.path_key, matches.owner(query.path_key));
        let Self { indexes, regex_verdicts, failure, .. } = self;
        let mut trial = Trial { matches, query, owner, indexes, regex_verdicts, failure, work };
        let mut found = trial.first_of(&mut self.among_routes, |host| host.candidates(key))?;
        // The answer to a challenge must be reached even where a narrower host has a prefix that covers it.
        if key.starts_with(Route::ACME_CHALLENGES.as_bytes())
            && found.and_then(|found| found.route).is_some_and(|route| route.matching != PathMatch::Exact)
        {
            found = trial.first_of(&mut self.among_challenges, |host| host.challenge_candidates(key))?.or(found);
        }
        if self.failure.is_some() {
            return Ok(None);
        }
        if let Some(owner) = owner.filter(|_| matches.own().any(|host| !host.regexes.is_empty())) {
            match self.among_regexes.get_or_insert_default().step(matches, query, owner, found, work)? {
                Ok(better) => found = better.or(found),
                Err(failure) => {
                    self.failure = Some(failure);
                    return Ok(None);
                }
            }
        }
        Ok(found.or_else(|| matches.own().find_map(|host| host.fallback(owner?))))
    }
}

struct Trial<'s, 'a, 'n> {
    matches: &'s Matches<'a, 'n>,
    query: &'s RouteQuery<'s>,
    owner: Option<&'a Name>,
    indexes: &'s mut Indexes,
    regex_verdicts: &'s mut Option<Box<RegexVerdicts>>,
    failure: &'s mut Option<Failure>,
    work: &'s mut Work,
}

impl<'a> Trial<'_, 'a, '_> {
    /// Each call tries at least one more route, or host, before it pauses.
    fn first_of<I: Iterator<Item = RouteMatch<'a>>>(
        &mut self,
        cursor: &mut Cursor,
        candidates: impl Fn(&'a Host) -> I,
    ) -> Result<Option<RouteMatch<'a>>, Paused> {
        for host in self.matches.own().skip(cursor.host) {
            self.work.add(host.lookup_work(self.query.path_key));
            for candidate in candidates(host).skip(cursor.tried) {
                if self.will_do(candidate)? {
                    return Ok(Some(candidate));
                }
                cursor.tried += 1;
                self.work.pause_if_spent()?;
            }
            *cursor = Cursor { host: cursor.host + 1, tried: 0 };
            self.work.pause_if_spent()?;
        }
        Ok(None)
    }

    fn will_do(&mut self, candidate: RouteMatch<'a>) -> Result<bool, Paused> {
        self.work.add(16);
        if Some(candidate.tenant) != self.owner && !self.matches.admits_other(self.query.path_key, candidate, self.work)
        {
            return Ok(false);
        }
        match candidate.route.and_then(|route| route.conditions.as_deref()) {
            Some(conditions) => Ok(self.meets(conditions)? && self.meets_regexes(conditions, candidate.host)?),
            None => Ok(true),
        }
    }

    /// A failure ends the search, as a match does.
    fn meets_regexes(&mut self, conditions: &Conditions, host: &Host) -> Result<bool, Paused> {
        if conditions.regexes.is_empty() {
            return Ok(true);
        }
        let verdicts = self.regex_verdicts.get_or_insert_default();
        let verdict = verdicts.are_met(&conditions.regexes, host, self.query, self.work)?;
        *self.failure = self.failure.or(verdict.err());
        Ok(verdict.unwrap_or(true))
    }

    fn meets(&mut self, conditions: &Conditions) -> Result<bool, Paused> {
        let mut listeners = conditions.listeners.iter().inspect(|name| self.work.add(64 + name.len()));
        let is_on_listener = listeners.any(|name| self.matches.listener_named(name).is_some());
        Ok(is_on_listener && self.query.meets(conditions, self.indexes, self.work)?)
    }
}
