//! Keeps statuses and Events in step with the verdicts and the fleet. It writes only what differs.

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_crds::{ProxyCounts, Status};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::conditions::Standing;
use super::fleet::Fleet;
use super::gateway_status::Circumstances;
use super::publication::{Publication, is_ip};
use super::retry_delay;
use super::writes::{Report, Writer};
use crate::compiler::{self, Verdict};
use crate::objects::{Kind, ObjectId, Problem};

const MAX_WRITES: usize = 8;

pub(super) struct Reporter {
    writer: Writer,
    records: BTreeMap<ObjectId, Record>,
    /// These have a generation that is yet to be compiled.
    uncompiled: BTreeSet<ObjectId>,
    /// These are waiting for a proxy's acknowledgement.
    pending: BTreeSet<ObjectId>,
    stale: BTreeSet<ObjectId>,
    /// These are being written, or are waiting to be tried again.
    busy: BTreeSet<ObjectId>,
    writes: FuturesUnordered<BoxFuture<'static, (Report, bool)>>,
    pauses: FuturesUnordered<BoxFuture<'static, ObjectId>>,
    publication: Publication,
}

#[derive(Default)]
struct Record {
    uid: Option<String>,
    generation: Option<i64>,
    /// The first revision that holds this generation.
    revision: u64,
    /// As text, which is a fraction of the size.
    stored_status: String,
    verdict: Verdict,
    standing: Option<Box<compiler::Standing>>,
    /// Only of a route, whose status other controllers write too.
    version: Option<String>,
    announced: Vec<Problem>,
    /// An Ingress that has been ours, and may still carry our addresses.
    was_ours: bool,
    failures: u32,
}

impl Reporter {
    pub(super) fn new(writer: Writer, publication: Publication) -> Self {
        Self {
            writer,
            records: BTreeMap::new(),
            uncompiled: BTreeSet::new(),
            pending: BTreeSet::new(),
            stale: BTreeSet::new(),
            busy: BTreeSet::new(),
            writes: FuturesUnordered::new(),
            pauses: FuturesUnordered::new(),
            publication,
        }
    }

    pub(super) fn observe(&mut self, id: &ObjectId, object: Option<&DynamicObject>) {
        if self.publication.observe(id, object) {
            self.readdress();
        }
        if !(id.kind.is_custom() || id.kind.is_gateway_api() || matches!(id.kind, Kind::Ingress | Kind::Secret)) {
            return;
        }
        let Some(DynamicObject { metadata, data, .. }) = object else {
            // The verdict stays until the compiler withdraws it, which it will not if a twin follows at once.
            self.records.entry(id.clone()).and_modify(|record| record.uid = None);
            self.uncompiled.insert(id.clone());
            return;
        };
        let record = self.records.entry(id.clone()).or_default();
        if record.uid != metadata.uid {
            *record = Record {
                uid: metadata.uid.clone(),
                verdict: record.verdict.take(),
                standing: record.standing.take(),
                ..Record::default()
            };
        }
        if std::mem::replace(&mut record.generation, metadata.generation) != metadata.generation {
            self.uncompiled.insert(id.clone());
        }
        record.version = metadata.resource_version.clone().filter(|_| Kind::GATEWAY_ROUTES.contains(&id.kind));
        record.stored_status = data["status"].to_string();
        self.stale.insert(id.clone());
    }

    /// Everything observed so far is in `revision`.
    pub(super) fn compiled(
        &mut self,
        revision: u64,
        verdicts: Vec<(ObjectId, Verdict)>,
        standings: Vec<(ObjectId, Option<compiler::Standing>)>,
    ) {
        for (id, standing) in standings {
            if let Some(record) = self.records.get_mut(&id) {
                // A listener that comes into service, as when its Secret arrives, is programmed only from here on.
                let open = |standing: Option<&compiler::Standing>| standing.map(compiler::Standing::open_entrances);
                if open(record.standing.as_deref()) != open(standing.as_ref()) {
                    record.revision = revision;
                }
                record.standing = standing.map(Box::new);
                self.stale.insert(id);
            }
        }
        for (id, verdict) in verdicts {
            if let Some(record) = self.records.get_mut(&id) {
                record.announced.retain(|problem| verdict.iter().flatten().any(|current| current == problem));
                record.verdict = verdict;
                self.stale.insert(id);
            }
        }
        for id in std::mem::take(&mut self.uncompiled) {
            match self.records.get_mut(&id) {
                Some(record) if record.uid.is_some() => record.revision = revision,
                _ => drop(self.records.remove(&id)),
            }
        }
    }

    pub(super) fn pods_changed(&mut self, fleet: &Fleet) {
        if self.publication.follow_nodes(fleet.addresses()) {
            self.readdress();
        }
        self.stale.extend(self.records.keys().filter(|id| id.kind.is_custom() || id.kind == Kind::Gateway).cloned());
    }

    fn readdress(&mut self) {
        self.stale.extend(self.records.keys().filter(|id| matches!(id.kind, Kind::Ingress | Kind::Gateway)).cloned());
    }

    pub(super) fn acknowledged(&mut self) {
        self.stale.append(&mut self.pending);
    }

    /// Must follow `compiled`, with nothing observed in between.
    pub(super) fn start_writes(&mut self, fleet: &Fleet) {
        while self.writes.len() < MAX_WRITES
            && let Some(id) = self.stale.pop_first()
        {
            // A busy object is looked at again when it is free.
            if !self.busy.contains(&id)
                && let Some(report) = self.report_on(id, fleet)
            {
                self.busy.insert(report.id.clone());
                let writer = self.writer.clone();
                self.writes.push(Box::pin(async move {
                    let written = writer.write(&report).await;
                    let written = written
                        .inspect_err(|error| tracing::warn!(object = %report.id, "cannot write a status: {error:#}"));
                    (report, written.is_ok())
                }));
            }
        }
    }

    /// Returns when there may be more to write. Safe to cancel.
    pub(super) async fn progress(&mut self) {
        let free = tokio::select! {
            Some(id) = self.pauses.next() => id,
            Some((report, is_written)) = self.writes.next() => {
                match self.records.get_mut(&report.id).filter(|record| record.uid == report.uid) {
                    Some(record) if is_written => record.note_written(&report),
                    Some(record) => {
                        record.failures += 1;
                        let pause = tokio::time::sleep(retry_delay(record.failures));
                        return self.pauses.push(Box::pin(async { pause.await; report.id }));
                    }
                    None => {}
                }
                report.id
            }
            else => std::future::pending().await,
        };
        self.busy.remove(&free);
        self.stale.insert(free);
    }

    fn report_on(&mut self, id: ObjectId, fleet: &Fleet) -> Option<Report> {
        let record = self.records.get_mut(&id)?;
        let stored: Value = serde_json::from_str(&record.stored_status).unwrap_or_default();
        let now = Time(Timestamp::from_second(Timestamp::now().as_second()).ok()?);
        let waits_for_proxies = record.verdict.is_some() && (id.kind.is_custom() || id.kind == Kind::Gateway);
        let proxies =
            if waits_for_proxies { fleet.counts(record.revision) } else { ProxyCounts { ready: 0, programmed: 0 } };
        if proxies.programmed < proxies.ready {
            self.pending.insert(id.clone());
        }
        let addresses = self.publication.addresses();
        let status = match &record.verdict {
            _ if id.kind.is_gateway_api() => {
                let circumstances =
                    Circumstances { generation: record.generation, now: &now, proxies, fleet, addresses };
                circumstances.patch(id.kind, record.standing.as_deref(), &stored)
            }
            Some(problems) if id.kind.is_custom() => {
                let stored = Status::deserialize(&stored).unwrap_or_default();
                let standing = Standing { kind: id.kind, generation: record.generation, problems, proxies };
                Some(standing.status(&stored, &now)).filter(|status| *status != stored).map(|status| json!(status))
            }
            _ if id.kind == Kind::Ingress && !addresses.is_empty() => record.ingress_status(&stored, addresses),
            _ => None,
        };
        let warnings: Vec<_> =
            record.verdict.iter().flatten().filter(|problem| !record.announced.contains(problem)).cloned().collect();
        (status.is_some() || !warnings.is_empty()).then(|| Report {
            id,
            uid: record.uid.clone(),
            version: record.version.clone(),
            status,
            warnings,
        })
    }
}

impl Record {
    fn ingress_status(&mut self, stored: &Value, addresses: &[String]) -> Option<Value> {
        let entry =
            |address: &String| if is_ip(address) { json!({"ip": address}) } else { json!({"hostname": address}) };
        let ours: Value = addresses.iter().map(entry).collect();
        let has_ours = stored["loadBalancer"]["ingress"] == ours;
        let wanted = if self.verdict.is_some() {
            self.was_ours = true;
            (!has_ours).then_some(ours)
        } else {
            // Whatever else is there now is its new controller's.
            self.was_ours &= has_ours;
            self.was_ours.then_some(Value::Null)
        };
        wanted.map(|addresses| json!({"loadBalancer": {"ingress": addresses}}))
    }

    fn note_written(&mut self, report: &Report) {
        self.failures = 0;
        let current =
            report.warnings.iter().filter(|warning| self.verdict.iter().flatten().any(|problem| problem == *warning));
        self.announced.extend(current.cloned());
        // The watch may have brought a newer one already.
        if let Some(status) = report.status.as_ref().filter(|_| self.version == report.version) {
            self.stored_status = status.to_string();
        }
    }
}
