//! Releases old proxy pods from the DaemonSet while they keep their streams, which may take an hour.
//!
//! A DaemonSet reports on each node's oldest pod, so until then the node would count as neither ready nor up to date.

use std::convert::Infallible;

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

/// One that is stopping, on a node where another is ready.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ReplacedPod {
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) daemon_set: String,
}

pub(super) async fn maintain(api: &ApiServer, mut replaced: watch::Receiver<Vec<ReplacedPod>>) -> Infallible {
    let pods = api.local::<Pod>();
    loop {
        let latest = replaced.borrow_and_update().clone();
        tokio::select! {
            () = api.until_it_works("release old proxy pods", || release(&pods, &latest)) => drop(replaced.changed().await),
            _ = replaced.changed() => {}
        }
    }
}

async fn release(pods: &Api<Pod>, replaced: &[ReplacedPod]) -> Result<()> {
    for ReplacedPod { name, uid, daemon_set } in replaced {
        let owner = json!({
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "name": daemon_set,
            "uid": RELEASED_OWNER_UID,
            "controller": true,
        });
        let patch = Patch::Merge(json!({"metadata": {"uid": uid, "ownerReferences": [owner]}}));
        call_optional(pods.patch_metadata(name, &merging(), &patch)).await?;
    }
    Ok(())
}
