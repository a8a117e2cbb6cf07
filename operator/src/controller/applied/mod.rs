//! Keeps an AppliedTenantPolicy in each namespace that has routes. It writes only what differs, at a bounded rate.
//!
//! A report is made when its namespace's turn comes, so many changes cost one write, and none holds up the proxies.

mod refusals;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use evenkeel_compiler::Compiler;
use evenkeel_config::Name;
use evenkeel_crds::{AppliedTenantPolicy, AppliedTenantPolicySpec, TenantReport};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, Patch};
use kube::{Api, Resource};
use serde::Deserialize;

use tokio::time::{Instant, sleep_until};
use xxhash_rust::xxh3::xxh3_64;

use self::refusals::{EVENT_LIFE, REFRESH, Refusals};
use super::api::{ApiServer, applying, call_expecting, call_optional, retry_delay, status_of};
use super::conditions::now;
use super::events::Events;
use super::shares::Excess;
use super::watches::{Observed, Scope, Watch};

/// Between two writes for one namespace, and between two for any.
const NAMESPACE_GAP: Duration = Duration::from_secs(2);
const WRITE_GAP: Duration = Duration::from_millis(10);
const MAX_WRITES: usize = 4;
const WRITE_TIME: Duration = Duration::from_secs(10);
/// Reports are made for this long at a time, and then the leader's other work goes on.
const MAX_PASS: Duration = Duration::from_micros(500);
/// A namespace waits this many times as long as its report took to make, which bounds its part of the operator's time.
const COST_FACTOR: u32 = 200;
const TASK: &str = "write an AppliedTenantPolicy";

pub(super) struct AppliedPolicies {
    api: ApiServer,
    events: Events,
    name: String,
    owner: Option<OwnerReference>,
    watch: Watch,
    is_listed: bool,
    namespaces: BTreeMap<Name, Entry>,
    tenants: BTreeMap<Name, TenantEntry>,
    schedule: BTreeSet<(Instant, Name)>,
    writes: FuturesUnordered<BoxFuture<'static, (Name, Result<Option<Stored>>)>>,
    next_write: Instant,
}

struct Entry {
    tenant: Option<Name>,
    stored: Option<Stored>,
    due: Option<Instant>,
    rests_until: Instant,
    written: Option<Instant>,
    is_being_written: bool,
    failures: u32,
}

#[derive(Default)]
struct TenantEntry {
    namespaces: BTreeSet<Name>,
    /// Those of this term.
    refusals: Refusals,
}

#[derive(PartialEq)]
struct Stored {
    uid: Option<String>,
    /// Of all but the refusals. The report itself would take a hundred times the room.
    /// `None` if those have been edited.
    digest: Option<u64>,
    /// Whose the refusals are.
    tenant: Box<str>,
    refusals: Refusals,
}

impl AppliedPolicies {
    pub(super) fn new(api: &ApiServer, events: Events, name: &str) -> Self {
        Self {
            api: api.clone(),
            events,
            name: name.to_owned(),
            owner: None,
            watch: Scope::named_everywhere::<AppliedTenantPolicy>(name).watch(api),
            is_listed: false,
            namespaces: BTreeMap::new(),
            tenants: BTreeMap::new(),
            schedule: BTreeSet::new(),
            writes: FuturesUnordered::new(),
            next_write: Instant::now(),
        }
    }

    /// It takes them along at uninstall.
    pub(super) fn set_owner(&mut self, owner: &Option<OwnerReference>) {
        if self.owner != *owner {
            self.owner.clone_from(owner);
            for namespace in Vec::from_iter(self.namespaces.keys().cloned()) {
                self.touch(&namespace);
            }
        }
    }

    pub(super) fn note_change(&mut self, namespace: &Name, tenant: Option<Name>) {
        let earlier = std::mem::replace(&mut self.entry(namespace).tenant, tenant.clone());
        if let Some(earlier) = earlier.filter(|earlier| Some(earlier) != tenant.as_ref())
            && let Some(entry) = self.tenants.get_mut(&earlier)
            && entry.namespaces.remove(namespace)
            && entry.namespaces.is_empty()
        {
            self.tenants.remove(&earlier);
        }
        if let Some(tenant) = tenant {
            self.tenants.entry(tenant).or_default().namespaces.insert(namespace.clone());
        }
        self.touch(namespace);
    }

    pub(super) fn note_excess(&mut self, (tenant, limit, is_dry_run): Excess) {
        let Some(tenant) = self.tenants.get_mut(&tenant) else { return };
        tenant.refusals.note(limit, is_dry_run, now());
        let refusals = tenant.refusals.clone();
        for namespace in tenant.namespaces.clone() {
            let due = self.entry(&namespace).when_to_write(&refusals);
            self.touch_at(&namespace, due);
        }
    }

    /// Returns when there may be more to write. Safe to cancel.
    pub(super) async fn progress(&mut self, may_write: bool) {
        let next = self.next_turn().filter(|_| may_write);
        tokio::select! {
            Some(observed) = self.watch.next() => self.observe(observed),
            Some((namespace, written)) = self.writes.next() => self.finish(&namespace, written),
            () = sleep_until(next.unwrap_or(self.next_write)), if next.is_some() => {}
            else => std::future::pending().await,
        }
    }

    pub(super) fn start_writes(&mut self, compiler: &Compiler) {
        let started = Instant::now();
        while self.next_turn().is_some_and(|turn| turn <= started)
            && let Some((_, namespace)) = self.schedule.pop_first()
        {
            self.look_at(&namespace, compiler);
            if started.elapsed() > MAX_PASS {
                self.next_write = self.next_write.max(Instant::now());
                return;
            }
        }
    }

    fn next_turn(&self) -> Option<Instant> {
        let (due, _) = self.schedule.first().filter(|_| self.is_listed && self.writes.len() < MAX_WRITES)?;
        Some(self.next_write.max(*due))
    }

    fn observe(&mut self, observed: Observed) {
        let (namespace, stored) = match observed {
            Observed::Present(name, object) => {
                let report = TenantReport::deserialize(&object.data["status"]).unwrap_or_default();
                let owner = object.metadata.owner_references.iter().flatten().next();
                (name.namespace, Some(Stored::of(object.metadata.uid.clone(), report, owner)))
            }
            Observed::Gone(name) => (name.namespace, None),
            Observed::Listed => return self.is_listed = true,
            Observed::Failed => return,
        };
        let entry = self.entry(&namespace);
        if std::mem::replace(&mut entry.stored, stored) != entry.stored || entry.tenant.is_none() {
            self.touch(&namespace);
        }
    }

    fn look_at(&mut self, namespace: &Name, compiler: &Compiler) {
        let Some(entry) = self.namespaces.get_mut(namespace) else { return };
        entry.due = None;
        // It is looked at again when that ends.
        if entry.is_being_written {
            return;
        }
        let (started, report) = (Instant::now(), compiler.report_on(namespace));
        entry.rests_until = started + COST_FACTOR * started.elapsed();
        let mut object = AppliedTenantPolicy::new(&self.name, AppliedTenantPolicySpec {});
        object.metadata.namespace = Some(namespace.to_string());
        object.metadata.uid = entry.stored.as_ref().and_then(|stored| stored.uid.clone());

        let is_same_tenant = |stored: &&Stored| entry.tenant.as_deref() == Some(&stored.tenant);
        let stored_refusals =
            entry.stored.as_ref().filter(is_same_tenant).map(|stored| stored.refusals.clone()).unwrap_or_default();
        let tenant = entry.tenant.as_ref().and_then(|tenant| self.tenants.get(tenant));
        let refusals = tenant.map_or_else(Refusals::default, |tenant| stored_refusals.with(&tenant.refusals));
        let warnings =
            report.iter().filter(|_| entry.stored.is_some()).flat_map(|it| refusals.warnings(&it.tenant, now().0));
        let warnings = Vec::from_iter(warnings);
        let has_events = !warnings.is_empty();
        self.events.set(object.object_ref(&()), "Serve", warnings);

        let Some(mut report) = report else {
            return if entry.stored.is_some() {
                self.write(namespace, None)
            } else {
                _ = self.namespaces.remove(namespace)
            };
        };
        if entry.stored.as_ref().is_some_and(|stored| stored.digest == Some(digest_of(&report, self.owner.as_ref()))) {
            let due = (refusals != stored_refusals).then(|| entry.when_to_write(&refusals));
            match due.or(has_events.then(|| started + EVENT_LIFE.unsigned_abs())) {
                Some(due) if due <= Instant::now() => {}
                Some(due) => return self.touch_at(namespace, due),
                None => return,
            }
        }
        report.refusals = refusals.0;
        object.status = Some(report);
        object.metadata.uid = None;
        object.metadata.owner_references = self.owner.clone().map(|owner| vec![owner]);
        self.write(namespace, Some(object));
    }

    fn write(&mut self, namespace: &Name, object: Option<AppliedTenantPolicy>) {
        self.entry(namespace).is_being_written = true;
        self.next_write = Instant::now() + WRITE_GAP;
        let objects = Api::<AppliedTenantPolicy>::namespaced(self.api.client.clone(), namespace);
        let (namespace, name) = (namespace.clone(), self.name.clone());
        let write = async move {
            let Some(object) = object else {
                return call_optional(objects.delete(&name, &DeleteParams::default())).await.map(|_| None);
            };
            let (params, patch) = (applying(), Patch::Apply(&object));
            let written =
                call_expecting(&[403, 404], WRITE_TIME, objects.patch_metadata(&name, &params, &patch)).await?;
            let owner = object.metadata.owner_references.iter().flatten().next();
            Ok(object.status.map(|report| Stored::of(written.metadata.uid, report, owner)))
        };
        self.writes.push(Box::pin(async { (namespace, write.await) }));
    }

    fn finish(&mut self, namespace: &Name, written: Result<Option<Stored>>) {
        // A namespace that is being deleted, or is over a quota, refuses it. A right that is missing shows elsewhere.
        let trouble = written.as_ref().err().filter(|error| !matches!(status_of(error), Some(403 | 404)));
        self.api.health.set_task(TASK, trouble);
        let entry = self.entry(namespace);
        entry.is_being_written = false;
        entry.failures = if written.is_ok() { 0 } else { entry.failures + 1 };
        entry.rests_until = entry.rests_until.max(Instant::now() + NAMESPACE_GAP.max(retry_delay(entry.failures)));
        if let Ok(stored) = written {
            entry.stored = stored;
            entry.written = Some(Instant::now());
        }
        let earlier_turn = entry.due.take();
        if let Some(due) = earlier_turn {
            self.schedule.remove(&(due, namespace.clone()));
        }
        self.touch(namespace);
    }

    fn touch(&mut self, namespace: &Name) {
        self.touch_at(namespace, Instant::now());
    }

    /// Unless its turn comes sooner.
    fn touch_at(&mut self, namespace: &Name, due: Instant) {
        let entry = self.entry(namespace);
        let due = due.max(entry.rests_until);
        if entry.due.is_none_or(|earlier| due < earlier) {
            if let Some(earlier) = entry.due.replace(due) {
                self.schedule.remove(&(earlier, namespace.clone()));
            }
            self.schedule.insert((due, namespace.clone()));
        }
    }

    fn entry(&mut self, namespace: &Name) -> &mut Entry {
        self.namespaces.entry(namespace.clone()).or_insert_with(|| Entry {
            tenant: None,
            stored: None,
            due: None,
            rests_until: Instant::now(),
            written: None,
            is_being_written: false,
            failures: 0,
        })
    }
}

impl Entry {
    /// If nothing else changes.
    fn when_to_write(&self, refusals: &Refusals) -> Instant {
        let is_news = self.stored.as_ref().is_none_or(|stored| refusals.is_news_beside(&stored.refusals));
        self.written.filter(|_| !is_news).map_or_else(Instant::now, |written| written + REFRESH.unsigned_abs())
    }
}

impl Stored {
    fn of(uid: Option<String>, mut report: TenantReport, owner: Option<&OwnerReference>) -> Self {
        let found = Refusals(std::mem::take(&mut report.refusals));
        let refusals = found.genuine(now().0);
        let digest = (refusals == found).then(|| digest_of(&report, owner));
        Self { uid, digest, tenant: report.tenant.into(), refusals }
    }
}

fn digest_of(report: &TenantReport, owner: Option<&OwnerReference>) -> u64 {
    xxh3_64(&serde_json::to_vec(&(report, owner.map(|owner| &owner.uid))).unwrap_or_default())
}
