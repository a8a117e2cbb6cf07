//! Whether a request meets a route's conditions that are regular expressions. A costly match is a job beside the worker.

use std::borrow::Cow;

use evenkeel_config::regex::StepLimit;
use evenkeel_config::{RegexCondition, RegexSubject};
use foldhash::HashMap;

use super::{Host, RegexJob, RouteQuery, parameters};
use crate::failure::Failure;
use crate::variables::joined;
use crate::work::{Paused, STEP_WORK, Work};

/// Of one request.
#[derive(Default)]
pub(super) struct RegexVerdicts {
    /// By the condition's address, which stays the same for as long as its host does.
    known: HashMap<usize, Result<bool, Failure>>,
    pub(super) job: Option<RegexJob>,
    /// The condition that a job is out for.
    awaited: Option<usize>,
}

impl RegexVerdicts {
    pub(super) fn are_met(
        &mut self,
        conditions: &[RegexCondition],
        host: &Host,
        query: &RouteQuery<'_>,
        work: &mut Work,
    ) -> Result<Result<bool, Failure>, Paused> {
        for condition in conditions {
            let address = std::ptr::from_ref(condition).addr();
            if !self.known.contains_key(&address) {
                let verdict = self.judge(condition, host, query, work).inspect_err(|_| self.awaited = Some(address))?;
                self.known.insert(address, verdict);
                work.pause_if_spent()?;
            }
            if self.known[&address] != Ok(true) {
                return Ok(self.known[&address]);
            }
        }
        Ok(Ok(true))
    }

    /// Returns whether the job was one of these.
    pub(super) fn finish_job(&mut self, outcome: Result<bool, StepLimit>) -> bool {
        let Some(address) = self.awaited.take() else { return false };
        self.known.insert(address, outcome.map_err(|_| Failure::RuleTooCostly));
        true
    }

    /// It pauses only to leave a job.
    fn judge(
        &mut self,
        condition: &RegexCondition,
        host: &Host,
        query: &RouteQuery<'_>,
        work: &mut Work,
    ) -> Result<Result<bool, Failure>, Paused> {
        work.add(64 + condition.regex.len());
        let Some(subject) = subject_of(&condition.subject, query, work) else { return Ok(Ok(false)) };
        let regex = match host.condition_regexes.for_subject(&condition.regex, &subject) {
            Ok(regex) => regex,
            Err(failure) => return Ok(Err(failure)),
        };
        if regex.work(subject.len()) > STEP_WORK / 2 {
            self.job = Some(RegexJob { regex: regex.clone(), subject: subject.into_owned() });
            return Err(Paused);
        }
        work.add(regex.work(subject.len()));
        Ok(regex.is_match(&subject).map_err(|_| Failure::RuleTooCostly))
    }
}

/// `None` if the request has none.
fn subject_of<'a>(subject: &RegexSubject, query: &RouteQuery<'a>, work: &mut Work) -> Option<Cow<'a, [u8]>> {
    let head = query.head;
    match subject {
        RegexSubject::Path => Some(query.path_key.into()),
        RegexSubject::Header(name) if name == "host" => head.authority().map(Cow::from),
        RegexSubject::Header(name) => {
            work.add(6 * head.fields.len() + head.fields.size() / 8);
            head.fields.get(name.as_str()).filter(|_| !(query.is_hidden)(name))?;
            Some(joined(&head.fields, name).into())
        }
        RegexSubject::Parameter(name) => {
            work.add(head.query()?.len());
            parameters::value_of(head.query()?, name)
        }
    }
}
