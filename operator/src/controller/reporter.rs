//! Keeps statuses and Events in step with the verdicts and the fleet. It writes only what differs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use evenkeel_compiler::decode::{Kind, ObjectId, Problem, Reason};
use evenkeel_compiler::{Compiled, ObjectStatus, Verdict};
use evenkeel_config::Name;
use evenkeel_crds::ProxyCounts;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{ApiResource, DynamicObject};
use serde_json::{Value, json};

use super::Arguments;
use super::api::{ApiServer, retry_delay, status_of};
use super::conditions::{PolicyStatusInputs, now};
use super::events::{Events, Warning};
use super::fleet::Fleet;
use super::gateway_status::GatewayStatusInputs;
use super::publication::{Publication, is_ip};
use super::status_patch::StatusPatch;

/// For each kind, so that one whose writes hang holds up no other.
const MAX_WRITES: usize = 8;

pub(super) struct Reporter {
    api: ApiServer,
    events: Events,
    records: BTreeMap<ObjectId, Record>,
    /// These have a generation that is yet to be compiled, or are gone.
    uncompiled: BTreeSet<ObjectId>,
    /// These are waiting for a proxy's acknowledgement.
    pending: BTreeSet<ObjectId>,
    stale: BTreeSet<ObjectId>,
    /// These are being written, or are waiting to be tried again.
    busy: BTreeSet<ObjectId>,
    failing: BTreeSet<ObjectId>,
    writes: FuturesUnordered<BoxFuture<'static, (StatusPatch, Result<()>)>>,
    writes_of: BTreeMap<Kind, usize>,
    pauses: FuturesUnordered<BoxFuture<'static, ObjectId>>,
    publication: Publication,
    controller: String,
    install: Name,
    /// All that share the policies.
    installs: BTreeSet<Name>,
}

/// Of an object's current version.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Usability {
    #[default]
    Usable,
    /// With the earlier generation that is used in its place.
    Unusable { in_force: Option<i64> },
}

#[derive(Default)]
struct Record {
    /// `None` for an object that is gone, or that this leader has not seen.
    uid: Option<String>,
    generation: Option<i64>,
    usability: Usability,
    /// The first revision that holds this generation.
    revision: u64,
    /// As text, which is a fraction of the size.
    stored_status: String,
    verdict: Verdict,
    object_status: Option<Box<ObjectStatus>>,
    /// Only of Gateway API's kinds, which a cluster may serve at an older one.
    api_version: Option<String>,
    /// Only of a route or a policy whose status other controllers write too.
    version: Option<String>,
    /// An Ingress that has been ours, and may still carry our addresses.
    was_ours: bool,
    failures: u32,
}

impl Reporter {
    pub(super) fn new(api: ApiServer, events: Events, arguments: &Arguments) -> Self {
        Self {
            api,
            events,
            records: BTreeMap::new(),
            uncompiled: BTreeSet::new(),
            pending: BTreeSet::new(),
            stale: BTreeSet::new(),
            busy: BTreeSet::new(),
            failing: BTreeSet::new(),
            writes: FuturesUnordered::new(),
            writes_of: BTreeMap::new(),
            pauses: FuturesUnordered::new(),
            publication: Publication::new(&arguments.publish),
            controller: arguments.rules.controller_name().to_owned(),
            install: arguments.name_prefix.as_str().into(),
            installs: BTreeSet::new(),
        }
    }

    pub(super) fn set_installs(&mut self, installs: BTreeSet<Name>) {
        self.installs = installs;
    }

    pub(super) fn observe(&mut self, id: &ObjectId, object: &DynamicObject, usability: Usability) {
        if self.publication.observe(id, object) {
            self.readdress();
        }
        // Other kinds have something to report only while they are unusable.
        if !id.kind.has_status() && id.kind != Kind::ConfigMap && usability == Usability::Usable {
            return self.forget(id);
        }
        let DynamicObject { types, metadata, data } = object;
        let record = self.records.entry(id.clone()).or_default();
        if record.uid != metadata.uid || record.generation != metadata.generation {
            self.uncompiled.insert(id.clone());
        }
        if record.uid != metadata.uid {
            let (verdict, object_status) = (record.verdict.take(), record.object_status.take());
            *record = Record { uid: metadata.uid.clone(), verdict, object_status, ..Record::default() };
        }
        record.generation = metadata.generation;
        record.usability = usability;
        record.api_version = types.as_ref().filter(|_| id.kind.is_gateway_api()).map(|it| it.api_version.clone());
        record.version =
            metadata.resource_version.clone().filter(|_| id.kind.is_gateway_route() || id.kind.is_attached_policy());
        record.stored_status = data["status"].to_string();
        self.stale.insert(id.clone());
    }

    /// The verdict stays until the compiler withdraws it, which it will not if a twin follows at once.
    pub(super) fn forget(&mut self, id: &ObjectId) {
        // A class decides which Ingresses are adopted, and comes here whether it is there or gone.
        if id.kind == Kind::IngressClass {
            self.readdress();
        }
        if let Some(record) = self.records.get_mut(id) {
            record.uid = None;
            self.uncompiled.insert(id.clone());
        }
    }

    /// Everything observed so far is in `revision`.
    pub(super) fn compiled(&mut self, revision: u64, compilations: Vec<Compiled>) {
        let mut touched = std::mem::take(&mut self.uncompiled);
        for id in &touched {
            self.records.entry(id.clone()).or_default().revision = revision;
        }
        for compiled in compilations {
            for (id, object_status) in compiled.statuses {
                let record = self.records.entry(id.clone()).or_default();
                // A listener that comes into service, as when its Secret arrives, is programmed only from here on.
                let open = |object_status: Option<&ObjectStatus>| object_status.map(ObjectStatus::open_listen_ports);
                if open(record.object_status.as_deref()) != open(object_status.as_ref()) {
                    record.revision = revision;
                }
                record.object_status = object_status.map(Box::new);
                touched.insert(id);
            }
            for (id, verdict) in compiled.verdicts {
                self.records.entry(id.clone()).or_default().verdict = verdict;
                touched.insert(id);
            }
        }
        for id in touched {
            let record = &self.records[&id];
            let problems = record.verdict.iter().flatten().filter(|_| record.uid.is_some());
            self.events.set(record.reference(&id), "Compile", problems.map(Warning::from).collect());
            if record.uid.is_none() && record.verdict.is_none() && record.object_status.is_none() {
                self.records.remove(&id);
            }
            self.stale.insert(id);
        }
    }

    pub(super) fn pods_changed(&mut self, fleet: &Fleet) {
        if self.publication.follow_nodes(fleet.addresses()) {
            self.readdress();
        }
        self.stale
            .extend(self.records.keys().filter(|id| id.kind.is_platform_policy() || id.kind.has_listeners()).cloned());
    }

    fn readdress(&mut self) {
        self.stale.extend(self.records.keys().filter(|id| matches!(id.kind, Kind::Ingress | Kind::Gateway)).cloned());
    }

    pub(super) fn acknowledged(&mut self) {
        self.stale.append(&mut self.pending);
    }

    /// Must follow `compiled`, with nothing observed in between.
    pub(super) fn start_writes(&mut self, fleet: &Fleet, is_adopted: impl Fn(&ObjectId) -> bool) {
        for kind in Kind::ALL {
            while self.writes_of.get(&kind).is_none_or(|writes| *writes < MAX_WRITES)
                && let Some(id) = first_of(&self.stale, kind).cloned()
            {
                self.stale.remove(&id);
                // A busy object is looked at again when it is free.
                if self.busy.contains(&id) {
                    continue;
                }
                let is_left_alone = is_adopted(&id) && !self.publication.covers_adopted();
                let Some(patch) = (!is_left_alone).then(|| self.patch_for(&id, fleet)).flatten() else {
                    self.stop_failing(&id);
                    continue;
                };
                self.busy.insert(id);
                *self.writes_of.entry(kind).or_default() += 1;
                let client = self.api.client.clone();
                self.writes.push(Box::pin(async move {
                    let written = patch.write(client).await;
                    (patch, written)
                }));
            }
        }
    }

    /// Returns when there may be more to write. Safe to cancel.
    pub(super) async fn progress(&mut self) {
        tokio::select! {
            Some(id) = self.pauses.next() => self.release(id),
            Some((patch, written)) = self.writes.next() => self.finish(patch, written),
            else => std::future::pending().await,
        }
    }

    fn finish(&mut self, patch: StatusPatch, written: Result<()>) {
        *self.writes_of.entry(patch.id.kind).or_default() -= 1;
        let Some(record) = self.records.get_mut(&patch.id).filter(|record| record.uid == patch.uid) else {
            return self.release(patch.id);
        };
        let Err(error) = written else {
            record.failures = 0;
            // The watch may have brought a newer one already.
            if record.version == patch.version {
                let mut stored = serde_json::from_str(&record.stored_status).unwrap_or_default();
                json_patch::merge(&mut stored, &patch.status);
                record.stored_status = stored.to_string();
            }
            return self.release(patch.id);
        };
        record.failures += 1;
        let pause = tokio::time::sleep(retry_delay(record.failures));
        // The object has changed or gone, and the watch will say so.
        if !matches!(status_of(&error), Some(404 | 409)) {
            self.api.health.set_task(&task_of(patch.id.kind), Some(&error));
            self.failing.insert(patch.id.clone());
        }
        self.pauses.push(Box::pin(async {
            pause.await;
            patch.id
        }));
    }

    fn release(&mut self, id: ObjectId) {
        self.busy.remove(&id);
        self.stale.insert(id);
    }

    fn stop_failing(&mut self, id: &ObjectId) {
        if self.failing.remove(id) && first_of(&self.failing, id.kind).is_none() {
            self.api.health.set_task(&task_of(id.kind), None);
        }
    }

    /// `None` when the stored status is right.
    fn patch_for(&mut self, id: &ObjectId, fleet: &Fleet) -> Option<StatusPatch> {
        let record = self.records.get_mut(id).filter(|record| record.uid.is_some())?;
        let stored: Value = serde_json::from_str(&record.stored_status).unwrap_or_default();
        let waits_for_proxies = record.verdict.is_some() && (id.kind.is_platform_policy() || id.kind.has_listeners());
        let proxies =
            if waits_for_proxies { fleet.counts(record.revision) } else { ProxyCounts { ready: 0, programmed: 0 } };
        if proxies.programmed < proxies.ready {
            self.pending.insert(id.clone());
        }
        let (generation, now, addresses) = (record.generation, &now(), self.publication.addresses());
        let in_force = match record.usability {
            Usability::Usable => generation,
            Usability::Unusable { in_force } => in_force,
        };
        let object_status = record.object_status.as_deref();
        let (controller, install, installs) = (&*self.controller, &*self.install, &self.installs);
        let status = match &record.verdict {
            _ if id.kind.is_optional() => {
                let circumstances =
                    GatewayStatusInputs { controller, generation, in_force, now, proxies, fleet, addresses };
                circumstances.patch(id.kind, object_status, &stored)
            }
            Some(problems) if id.kind.is_platform_policy() => {
                let facts =
                    PolicyStatusInputs { kind: id.kind, generation, in_force, problems, proxies, install, installs };
                facts.patch(object_status, &stored, now)
            }
            _ if id.kind == Kind::Ingress && !addresses.is_empty() => record.ingress_status(&stored, addresses),
            _ => None,
        }?;
        let (resource, uid, version) = (record.resource(id.kind), record.uid.clone(), record.version.clone());
        Some(StatusPatch { id: id.clone(), resource, uid, version, status })
    }
}

impl Record {
    fn resource(&self, kind: Kind) -> ApiResource {
        let served = kind.resources().into_iter().find(|it| Some(&it.api_version) == self.api_version.as_ref());
        served.unwrap_or_else(|| kind.resource())
    }

    fn reference(&self, id: &ObjectId) -> ObjectReference {
        let resource = self.resource(id.kind);
        ObjectReference {
            api_version: Some(resource.api_version),
            kind: Some(resource.kind),
            name: Some(id.name.name.to_string()),
            namespace: Some(id.name.namespace.to_string()).filter(|namespace| !namespace.is_empty()),
            uid: self.uid.clone(),
            ..ObjectReference::default()
        }
    }

    fn ingress_status(&mut self, stored: &Value, addresses: &[String]) -> Option<Value> {
        let entry =
            |address: &String| if is_ip(address) { json!({"ip": address}) } else { json!({"hostname": address}) };
        let ours: Value = addresses.iter().map(entry).collect();
        let has_ours = stored["loadBalancer"]["ingress"] == ours;
        let is_unselected = |problem: &Problem| problem.reason == Reason::NamespaceNotSelected;
        let wanted = if self.verdict.as_ref().is_some_and(|problems| !problems.iter().any(is_unselected)) {
            self.was_ours = true;
            (!has_ours).then_some(ours)
        } else {
            // Whatever else is there now is its new controller's.
            self.was_ours &= has_ours;
            self.was_ours.then_some(Value::Null)
        };
        wanted.map(|addresses| json!({"loadBalancer": {"ingress": addresses}}))
    }
}

fn first_of(ids: &BTreeSet<ObjectId>, kind: Kind) -> Option<&ObjectId> {
    ids.range(kind.cluster_id(&"".into())..).next().filter(|id| id.kind == kind)
}

fn task_of(kind: Kind) -> String {
    format!("write the status of {}", kind.resource().plural)
}
