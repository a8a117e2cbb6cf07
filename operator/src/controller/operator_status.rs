//! Shows the leader's own health: in the OperatorStatus, in Events on it, and in metrics.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use evenkeel_config::Name;
use evenkeel_crds::{MissingFeature, OperatorReport, OperatorStatus, OperatorStatusSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::Patch;
use kube::{Api, Resource};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::api::{ApiServer, applying, call, call_optional, merging};
use super::conditions::{Stamp, now};
use super::events::{Events, Warning};
use super::health::Outcomes;
use super::{Arguments, rights};
use crate::metrics::METRICS;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How often to review its rights, and to see whether the object is still as it was written.
const CHECK_EVERY: Duration = Duration::from_secs(10);
const MAX_PROBLEM: usize = 160;
const MAX_MESSAGE: usize = 8 << 10;

/// What the leader's loop has to add.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Progress {
    /// It has read enough of the cluster to configure proxies.
    pub(super) is_serving: bool,
    /// The IngressClass of another install that has its controller name.
    pub(super) rival_class: Option<Name>,
    pub(super) owner: Option<OwnerReference>,
    pub(super) missing_features: Vec<MissingFeature>,
    /// Those that have refused a configuration.
    pub(super) rejecting_pods: Vec<String>,
}

#[derive(Clone, PartialEq)]
struct Findings {
    watches: Outcomes,
    tasks: Outcomes,
    /// `None` when the cluster cannot say.
    missing_rights: Option<Vec<String>>,
    progress: Progress,
}

/// One condition, which is false when there is a complaint.
struct Check {
    type_: &'static str,
    reason: &'static str,
    complaints: Vec<String>,
}

pub(super) async fn maintain(
    api: &ApiServer,
    arguments: &Arguments,
    events: &Events,
    progress: watch::Receiver<Progress>,
) -> Infallible {
    let (missing_rights, findings) = (watch::Sender::new(Some(Vec::new())), watch::Sender::new(None));
    // These run side by side, so that the metrics are right while the API server hangs.
    let review = async {
        loop {
            sleep(LOOK_EVERY).await;
            missing_rights
                .send_replace(api.until_it_works("review its rights", || rights::missing(api, arguments)).await);
            sleep(CHECK_EVERY).await;
        }
    };
    let gather = async {
        loop {
            let latest = Findings {
                watches: api.health.watches(),
                tasks: api.health.tasks(),
                missing_rights: missing_rights.borrow().clone(),
                progress: progress.borrow().clone(),
            };
            METRICS.set_stale_watches(latest.watches.iter().map(|(name, failure)| (name.as_str(), failure.is_some())));
            METRICS.serving.set((latest.progress.is_serving && latest.progress.rival_class.is_none()).into());
            // While it is only starting, the last leader's word stands.
            if latest.progress.is_serving || latest.watches.values().chain(latest.tasks.values()).any(Option::is_some) {
                findings.send_if_modified(|known| known.replace(latest.clone()) != Some(latest));
            }
            sleep(LOOK_EVERY).await;
        }
    };
    tokio::select! {
        never = review => never,
        never = gather => never,
        never = publish(api, arguments, events, findings.subscribe()) => never,
    }
}

async fn publish(
    api: &ApiServer,
    arguments: &Arguments,
    events: &Events,
    mut findings: watch::Receiver<Option<Findings>>,
) -> Infallible {
    let mut object = OperatorStatus::new(&arguments.name_prefix, OperatorStatusSpec {});
    loop {
        let (started, latest) = (Instant::now(), findings.borrow_and_update().clone());
        if let Some(latest) = latest {
            let written = write(api, arguments, &latest).await;
            api.health.set_task("write the OperatorStatus", written.as_ref().err());
            object.metadata.uid = written.ok().flatten().or(object.metadata.uid);
            events.set(object.object_ref(&()), "Operate", latest.warnings());
        }
        let _ = tokio::time::timeout_at(started + CHECK_EVERY, findings.changed()).await;
    }
}

/// Returns the object's UID.
async fn write(api: &ApiServer, arguments: &Arguments, findings: &Findings) -> Result<Option<String>> {
    let (objects, name) = (Api::<OperatorStatus>::all(api.client.clone()), &arguments.name_prefix);
    let owners = findings.progress.owner.clone().map(|owner| vec![owner]);
    let stored = match call_optional(objects.get(name)).await {
        Ok(Some(stored)) if owners.is_none() || stored.metadata.owner_references == owners => stored,
        // An apply answers with the object too, so the status does not stay green for want of the right to get it.
        _ => {
            let mut empty = OperatorStatus::new(name, OperatorStatusSpec {});
            empty.metadata.owner_references = owners;
            call(objects.patch(name, &applying(), &Patch::Apply(empty))).await?
        }
    };
    let earlier = stored.status.unwrap_or_default();
    let report = findings.report(&earlier, &arguments.pod_name);
    if report != earlier {
        // A merge removes only what it is given as null.
        let mut status = json!(report);
        status["problem"] = json!(report.problem);
        status["missingFeatures"] = json!(report.missing_features);
        call(objects.patch_status(name, &merging(), &Patch::Merge(json!({"status": status})))).await?;
    }
    Ok(stored.metadata.uid)
}

impl Findings {
    fn checks(&self) -> [Check; 5] {
        let failures = |outcomes: &Outcomes, verb: &str| {
            let describe = |(name, why): (&String, &Option<String>)| Some(format!("{verb} {name}: {}", why.as_ref()?));
            outcomes.iter().filter_map(describe).collect::<Vec<_>>()
        };
        let mut stale = failures(&self.watches, "cannot watch");
        if !self.progress.is_serving {
            stale.extend(failures(&self.tasks, "cannot"));
            stale.push(
                "proxies keep the configuration that they have until the operator has read the cluster".to_owned(),
            );
        }
        let rights = self.missing_rights.iter().filter(|missing| !missing.is_empty());
        let rights = rights.map(|missing| format!("the operator may not {}", missing.join(", "))).collect();
        let in_use = self.progress.missing_features.iter().filter(|feature| feature.user_count > 0);
        let mut lacks: Vec<_> = in_use.map(describe_lack).collect();
        if let Some(pod) = self.progress.rejecting_pods.first() {
            lacks.push(format!("pod {pod} has refused its configuration; see the DaemonSet's Events"));
        }
        let rivals = self.progress.rival_class.iter().map(|class| {
            format!(
                "it serves nothing: the older install with IngressClass {class} has its controllerName. Uninstall this \
                 one, and install it with another"
            )
        });
        [
            Check { type_: "Accepted", reason: "ControllerNameInUse", complaints: rivals.collect() },
            Check { type_: "Synced", reason: "WatchStale", complaints: stale },
            Check { type_: "Writing", reason: "CallsFailing", complaints: failures(&self.tasks, "cannot") },
            Check { type_: "Authorized", reason: "RightsMissing", complaints: rights },
            Check { type_: "Compatible", reason: "ProxiesLackFeatures", complaints: lacks },
        ]
    }

    fn report(&self, stored: &OperatorReport, pod_name: &str) -> OperatorReport {
        let stamp = Stamp { stored: stored.conditions.as_deref().unwrap_or_default(), generation: None, now: &now() };
        let condition = |Check { type_, reason, complaints }: &Check| match &complaints[..] {
            [] if *type_ == "Authorized" && self.missing_rights.is_none() => {
                stamp.with_status(type_, "Unknown", "NotReviewed", "this cluster cannot list the operator's rights")
            }
            [] => stamp.condition(type_, true, type_, ""),
            _ => stamp.condition(type_, false, reason, &shortened(&complaints.join("; "), MAX_MESSAGE)),
        };
        let checks = self.checks();
        let mut report = OperatorReport::default();
        report.conditions = Some(checks.iter().map(condition).collect());
        report.problem = checks.iter().find_map(|check| check.complaints.first()).map(|it| shortened(it, MAX_PROBLEM));
        report.leader = Some(pod_name.to_owned());
        report.missing_features = Some(self.progress.missing_features.clone()).filter(|missing| !missing.is_empty());
        report
    }

    fn warnings(&self) -> Vec<Warning> {
        let of_check = |check: Check| {
            check.complaints.into_iter().map(move |message| Warning { reason: check.reason.to_owned(), message })
        };
        self.checks().into_iter().flat_map(of_check).collect()
    }
}

/// With no counts, which would make a new Event at each step of a rollout.
fn describe_lack(feature: &MissingFeature) -> String {
    format!("some proxies lack the feature {}, which is in use; see status.missingFeatures", feature.name)
}

fn shortened(text: &str, limit: usize) -> String {
    if text.len() <= limit { text.to_owned() } else { format!("{}...", &text[..text.floor_char_boundary(limit)]) }
}
