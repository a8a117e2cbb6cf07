//! Releases old proxy pods from the DaemonSet while they keep their streams, which may take an hour.
//!
//! A DaemonSet reports on each node's oldest pod, so until then the node would count as neither ready nor up to date.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::Patch;
use serde_json::json;
use tokio::sync::watch;

use super::api::{ApiServer, call_optional, merging};

/// A released pod keeps its owner's kind and name, with this UID. The DaemonSet controller goes by the UID, and lets
/// the pod go. `kubectl drain` and autoscalers go by the kind, and would refuse or wait for a pod with no DaemonSet.
pub(super) const RELEASED_OWNER_UID: &str = "00000000-0000-0000-0000-000000000000";
const REPLACES: &str = "evenkeel.io/replaces";
/// A pod with no long streams is gone within this, and needs no release.
const EXIT_TIME: Duration = Duration::from_secs(2);

/// One that is stopping, on a node where another is ready.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ReplacedPod {
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) successor: String,
    pub(super) daemon_set: String,
}

/// A new leader releases each pod again, since the last one may have stopped halfway.
pub(super) async fn maintain(api: &ApiServer, mut replaced: watch::Receiver<Vec<ReplacedPod>>) -> Infallible {
    let (pods, mut released) = (api.local::<Pod>(), BTreeSet::new());
    while replaced.changed().await.is_ok() {
        tokio::time::sleep(EXIT_TIME).await;
        let latest = replaced.borrow_and_update().clone();
        for pod in latest.iter().filter(|pod| !released.contains(&pod.uid)) {
            api.until_it_works("release an old proxy pod", || release(&pods, pod)).await;
        }
        released = latest.into_iter().map(|pod| pod.uid).collect();
    }
    std::future::pending().await
}

async fn release(pods: &Api<Pod>, ReplacedPod { name, uid, successor, daemon_set }: &ReplacedPod) -> Result<()> {
    let owner = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "name": daemon_set,
        "uid": RELEASED_OWNER_UID,
        "controller": true,
    });
    let disown = Patch::Merge(json!({"metadata": {"uid": uid, "ownerReferences": [owner]}}));
    call_optional(pods.patch_metadata(name, &merging(), &disown)).await?;
    // The DaemonSet controller does not notice that change to a stopping pod. This one makes it count again.
    let mark = Patch::Merge(json!({"metadata": {"annotations": {REPLACES: name}}}));
    call_optional(pods.patch_metadata(successor, &merging(), &mark)).await.map(drop)
}
