//! What the chart's rollout Deployment and the DaemonSet say of each other.
//!
//! The DaemonSet is no object of the release, so Helm, Argo CD and Flux cannot wait for it, and Kustomize cannot change
//! its image. The Deployment stands in for it: the proxies get its image, and it is ready once they have rolled out.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use kube::ResourceExt;

/// Of the DaemonSet as the chart renders it.
pub(super) const CHECKSUM: &str = "evenkeel.io/checksum";
/// The image as the operator found it, since an admission webhook may rewrite the one in the pod template.
pub(super) const IMAGE: &str = "evenkeel.io/image";

#[derive(PartialEq)]
pub(super) struct ProxyVersion<'a> {
    pub(super) checksum: &'a str,
    pub(super) image: &'a str,
}

impl<'a> ProxyVersion<'a> {
    pub(super) fn wanted_by(deployment: &'a Deployment) -> Option<Self> {
        let template = &deployment.spec.as_ref()?.template;
        Some(Self {
            checksum: template.metadata.as_ref()?.annotations.as_ref()?.get(CHECKSUM)?,
            image: template.spec.as_ref()?.containers.first()?.image.as_ref()?,
        })
    }

    fn of(daemon_set: &'a DaemonSet) -> Option<Self> {
        let annotations = daemon_set.annotations();
        Some(Self { checksum: annotations.get(CHECKSUM)?, image: annotations.get(IMAGE)? })
    }
}

/// What the rollout waits for. `None` when it has finished.
pub(crate) fn outstanding(deployment: &Deployment, daemon_set: &DaemonSet) -> Option<String> {
    let version = ProxyVersion::of(daemon_set);
    if version.is_none() || version != ProxyVersion::wanted_by(deployment) {
        return Some("the operator has not updated the DaemonSet; see kubectl get operatorstatus".to_owned());
    }
    let Some(status) = daemon_set.status.as_ref().filter(|it| it.observed_generation >= daemon_set.metadata.generation)
    else {
        return Some("Kubernetes has not begun the rollout".to_owned());
    };
    let strategy = daemon_set.spec.as_ref().and_then(|spec| spec.update_strategy.as_ref()?.type_.as_deref());
    let nodes = status.desired_number_scheduled;
    let updated = status.updated_number_scheduled.unwrap_or_default();
    let available = status.number_available.unwrap_or_default();
    if updated < nodes && strategy != Some("OnDelete") {
        Some(format!("{updated} of {nodes} nodes have the new proxy"))
    } else {
        (available < nodes).then(|| format!("{available} of {nodes} nodes have a ready proxy"))
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_e2e::manifests::Edit;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_rollout_has_finished_when_every_node_has_a_ready_proxy_of_the_wanted_version() {
        let pod = json!({
            "metadata": {"annotations": {CHECKSUM: "1"}},
            "spec": {"containers": [{"name": "idle", "image": "a"}]},
        });
        let deployment = from_value(json!({"spec": {"selector": {}, "template": pod}})).unwrap();
        let finished = json!({
            "metadata": {"generation": 2, "annotations": {CHECKSUM: "1", IMAGE: "a"}},
            "status": {"observedGeneration": 2, "desiredNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": 3},
        });
        let behind = finished.clone().with("status/updatedNumberScheduled", json!(1));
        for (daemon_set, expected) in [
            (finished.clone(), None),
            (finished.clone().annotated(CHECKSUM, "0"), Some("has not updated")),
            (finished.clone().annotated(IMAGE, "b"), Some("has not updated")),
            (finished.clone().with("metadata/generation", json!(3)), Some("has not begun")),
            (behind.clone(), Some("1 of 3 nodes have the new proxy")),
            (behind.with("spec/updateStrategy/type", json!("OnDelete")), None),
            (finished.with("status/numberAvailable", json!(2)), Some("2 of 3 nodes have a ready proxy")),
        ] {
            match (outstanding(&deployment, &from_value(daemon_set).unwrap()), expected) {
                (Some(text), Some(part)) => assert!(text.contains(part), "{text}"),
                (text, part) => assert_eq!(text.as_deref(), part),
            }
        }
    }
}
