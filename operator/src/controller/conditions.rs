//! The status of a TenantPolicy or a TimeoutProfile.
//!
//! Where several installs share them, each writes its own counts. Only the first by name writes the rest, so that two
//! which disagree, as different releases may, cannot write in turn for ever. If the first is silent,
//! another says so, once for each generation.

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_compiler::ObjectStatus;
use evenkeel_compiler::decode::{Kind, Problem, Reason};
use evenkeel_config::Name;
use evenkeel_crds::{InstallStatus, ProxyCounts, Status, TenantPolicyStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_NAMESPACES: usize = 1024;
const NAMESPACES_IN_SUMMARY: usize = 3;

/// All that a status depends on besides a policy's namespaces.
pub(super) struct PolicyStatusInputs<'a> {
    pub(super) kind: Kind,
    pub(super) generation: Option<i64>,
    /// The generation that the proxies are given.
    pub(super) in_force: Option<i64>,
    pub(super) problems: &'a [Problem],
    pub(super) proxies: ProxyCounts,
    pub(super) install: &'a str,
    /// With none or one, it is alone.
    pub(super) installs: &'a BTreeSet<Name>,
}

/// To the second, as the API server stores it.
pub(super) fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}

/// For an object whose current generation cannot be used.
pub(super) fn describe_fallback(in_force: Option<i64>) -> String {
    match in_force {
        Some(generation) => format!("generation {generation} stays in force"),
        None => "no earlier generation is known, so it has no effect".to_owned(),
    }
}

/// What a new condition takes from the object and from the one that it replaces.
pub(super) struct Stamp<'a> {
    pub(super) stored: &'a [Condition],
    pub(super) generation: Option<i64>,
    pub(super) now: &'a Time,
}

impl Stamp<'_> {
    pub(super) fn condition(&self, type_: &str, holds: bool, reason: &str, message: &str) -> Condition {
        self.with_status(type_, if holds { "True" } else { "False" }, reason, message)
    }

    /// It keeps its time until it flips.
    pub(super) fn with_status(&self, type_: &str, status: &str, reason: &str, message: &str) -> Condition {
        let same = self.stored.iter().find(|old| old.type_ == type_ && old.status == status);
        Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            observed_generation: self.generation,
            last_transition_time: same.map_or(self.now, |old| &old.last_transition_time).clone(),
        }
    }
}

impl PolicyStatusInputs<'_> {
    /// `None` when the stored status is right.
    pub(super) fn patch(&self, object_status: Option<&ObjectStatus>, stored: &Value, now: &Time) -> Option<Value> {
        let stored = TenantPolicyStatus::deserialize(stored).unwrap_or_default();
        let mut counts = stored.shared.installs.clone().unwrap_or_default();
        let is_own_stored = counts.insert(self.install.to_owned(), self.own_counts()) == Some(self.own_counts());
        let mut counts_patch = json!({self.install: self.own_counts()});
        if let Some(first) = self.installs.first().filter(|first| ***first != *self.install) {
            let mut patch = json!({"installs": counts_patch});
            let conditions = self.while_first_is_silent(first, &stored.shared.common, now);
            let is_needed = self.installs.contains(self.install) && (!is_own_stored || conditions.is_some());
            if let Some(conditions) = conditions {
                patch["conditions"] = json!(conditions);
            }
            return is_needed.then_some(patch);
        }
        for (gone, _) in counts.extract_if(.., |name, _| name != self.install && !self.installs.contains(&**name)) {
            counts_patch[gone] = Value::Null;
        }

        let mut wanted = TenantPolicyStatus::default();
        wanted.shared.common = self.status(&stored.shared.common, &counts, now);
        wanted.shared.installs = Some(counts).filter(|_| self.installs.len() > 1);
        if self.kind == Kind::TenantPolicy {
            describe_tenant(object_status, &mut wanted);
        }
        (wanted != stored).then(|| {
            // A merge removes only what it is given as null, and the others' counts may be newer than those seen here.
            let mut patch = json!(wanted);
            patch["installs"] = wanted.shared.installs.map_or(Value::Null, |_| counts_patch);
            patch
        })
    }

    /// `None` if `Programmed` is already about this generation.
    fn while_first_is_silent(&self, first: &str, stored: &Status, now: &Time) -> Option<Vec<Condition>> {
        let stored = stored.conditions.as_deref().unwrap_or_default();
        let (programmed, mut conditions): (Vec<_>, Vec<_>) =
            stored.iter().cloned().partition(|it| it.type_ == "Programmed");
        if programmed.iter().any(|it| it.observed_generation >= self.generation) {
            return None;
        }
        conditions.push(pending_on(first, &Stamp { stored, generation: self.generation, now }));
        Some(conditions)
    }

    fn own_counts(&self) -> InstallStatus {
        let mut own = InstallStatus::default();
        own.observed_generation = self.generation.unwrap_or_default();
        own.ready = self.proxies.ready;
        own.programmed = if self.problem(Reason::Invalid).is_none() { self.proxies.programmed } else { 0 };
        own
    }

    /// Equal to `stored` when nothing has changed.
    fn status(&self, stored: &Status, counts: &BTreeMap<String, InstallStatus>, now: &Time) -> Status {
        let stamp =
            Stamp { stored: stored.conditions.as_deref().unwrap_or_default(), generation: self.generation, now };
        let condition =
            |type_: &str, holds, reason: &str, message: &str| stamp.condition(type_, holds, reason, message);
        let unless = |type_, when_well: bool, reasons: &[Reason], well: &str| match reasons
            .iter()
            .find_map(|reason| self.problem(*reason))
        {
            Some(problem) => condition(type_, !when_well, &problem.reason.to_string(), &problem.to_string()),
            None => condition(type_, when_well, well, ""),
        };

        let is_valid = self.problem(Reason::Invalid).is_none();
        let is_current = |counts: &&InstallStatus| counts.observed_generation == self.generation.unwrap_or_default();
        let proxies = ProxyCounts {
            ready: counts.values().map(|counts| counts.ready).sum(),
            programmed: counts.values().filter(is_current).map(|counts| counts.programmed).sum(),
        };
        let silent = self.installs.iter().find(|name| counts.get(&***name).filter(is_current).is_none());
        let tally = format!("{} of {} ready proxies run this generation", proxies.programmed, proxies.ready);
        let programmed = match proxies {
            _ if !is_valid => condition("Programmed", false, "Invalid", &describe_fallback(self.in_force)),
            _ if let Some(name) = silent => pending_on(name, &stamp),
            ProxyCounts { ready: 0, .. } => condition("Programmed", false, "NoReadyProxy", "no proxy is ready"),
            ProxyCounts { ready, programmed } if programmed < ready => {
                condition("Programmed", false, "Pending", &tally)
            }
            _ => condition("Programmed", true, "Programmed", &tally),
        };
        let mut conditions = vec![unless("Accepted", true, &[Reason::Invalid], "Accepted"), programmed];
        if self.kind == Kind::TenantPolicy {
            conditions.push(unless(
                "ResolvedRefs",
                true,
                &[Reason::ProfileNotFound, Reason::NamespaceNotFound],
                "ResolvedRefs",
            ));
            conditions.push(unless("Conflicted", false, &[Reason::NamespaceTaken, Reason::HostTaken], "NoConflicts"));
        }
        Status { conditions: Some(conditions), proxies: Some(proxies) }
    }

    fn problem(&self, reason: Reason) -> Option<&Problem> {
        self.problems.iter().find(|problem| problem.reason == reason)
    }
}

fn pending_on(install: &str, stamp: &Stamp<'_>) -> Condition {
    stamp.condition(
        "Programmed",
        false,
        "Pending",
        &format!("the install {install} has not reported on this generation"),
    )
}

/// One that has never been valid has no tenant.
fn describe_tenant(object_status: Option<&ObjectStatus>, status: &mut TenantPolicyStatus) {
    let (namespaces, weight, limits) = match object_status {
        Some(ObjectStatus::Policy { namespaces, weight, limits }) => (&namespaces[..], *weight, limits.as_str()),
        _ => (&[][..], 0, "none"),
    };
    let (shown, others) = namespaces.split_at(namespaces.len().min(NAMESPACES_IN_SUMMARY));
    status.namespace_summary = Some(match others.len() {
        _ if shown.is_empty() => "none".to_owned(),
        0 => shown.join(","),
        more => format!("{} and {more} more", shown.join(",")),
    });
    status.namespaces = Some(namespaces.iter().take(MAX_NAMESPACES).map(ToString::to_string).collect());
    status.namespace_count = Some(namespaces.len() as i32);
    status.weight = Some(weight.into());
    status.limits = Some(limits.to_owned());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(problems: &[Problem], ready: i32, programmed: i32, stored: &Status, second: i64) -> Status {
        let proxies = ProxyCounts { ready, programmed };
        let now = Time(Timestamp::from_second(second).unwrap());
        let (install, installs) = ("a", &BTreeSet::new());
        let facts = PolicyStatusInputs {
            kind: Kind::TimeoutProfile,
            generation: Some(1),
            in_force: None,
            problems,
            proxies,
            install,
            installs,
        };
        facts.status(stored, &[(install.to_owned(), facts.own_counts())].into(), &now)
    }

    /// Returns whether it wrote. It has two ready proxies.
    fn report(stored: &mut Value, install: &str, installs: &[&str], generation: i64, programmed: i32) -> bool {
        let (installs, proxies) =
            (&installs.iter().copied().map(Name::from).collect(), ProxyCounts { ready: 2, programmed });
        let (kind, generation) = (Kind::TenantPolicy, Some(generation));
        let facts = PolicyStatusInputs { kind, generation, in_force: None, problems: &[], proxies, install, installs };
        facts.patch(None, stored, &now()).inspect(|patch| json_patch::merge(stored, patch)).is_some()
    }

    #[test]
    fn with_several_installs_programmed_means_on_all_of_them_and_the_writes_stop() {
        let (mut stored, both) = (Value::Null, ["a", "b"]);
        for (install, generation, programmed, expected) in [
            ("a", 1, 2, "the install b has not reported on this generation"),
            ("b", 1, 1, "3 of 4 ready proxies run this generation"),
            ("b", 1, 2, "4 of 4 ready proxies run this generation"),
            ("a", 2, 2, "the install b has not reported on this generation"),
        ] {
            assert!(report(&mut stored, install, &both, generation, programmed));
            report(&mut stored, "a", &both, generation, 2);
            let condition = &stored["conditions"][1];
            assert_eq!(condition["message"], expected);
            assert_eq!(condition["status"] == "True", expected.starts_with("4 of 4"));
            assert!(
                !report(&mut stored, install, &both, generation, programmed)
                    && !report(&mut stored, "a", &both, generation, 2)
            );
        }
        let mut without_a = stored.clone();
        assert!(report(&mut without_a, "b", &both, 3, 2) && !report(&mut without_a, "b", &both, 3, 2));
        assert_eq!(without_a["conditions"][3]["message"], "the install a has not reported on this generation");
        assert!(report(&mut stored, "a", &["a"], 2, 2) && !report(&mut stored, "b", &["a"], 2, 2));
        assert_eq!((&stored["conditions"][1]["status"], &stored["installs"]), (&json!("True"), &Value::Null));
    }

    #[test]
    fn programmed_needs_a_valid_object_a_ready_proxy_and_every_ready_proxy() {
        let invalid = [Reason::Invalid.because("bad")];
        for (problems, ready, programmed, expected) in [
            (&[][..], 0, 0, ("False", "NoReadyProxy")),
            (&[], 2, 1, ("False", "Pending")),
            (&invalid, 2, 2, ("False", "Invalid")),
            (&[], 2, 2, ("True", "Programmed")),
        ] {
            let condition = &status(problems, ready, programmed, &Status::default(), 0).conditions.unwrap()[1];
            assert_eq!((&*condition.status, &*condition.reason), expected);
        }
    }

    #[test]
    fn only_a_condition_that_flips_gets_a_new_time() {
        let first = status(&[], 2, 1, &Status::default(), 10);
        assert_eq!(status(&[], 2, 1, &first, 20), first);
        let flipped = status(&[], 2, 2, &first, 30).conditions.unwrap();
        assert_eq!(
            flipped.iter().map(|condition| condition.last_transition_time.0.as_second()).collect::<Vec<_>>(),
            [10, 30]
        );
    }
}
