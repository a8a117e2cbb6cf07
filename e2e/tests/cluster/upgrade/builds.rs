//! The two builds, and moving the cluster between them with Helm.

use super::*;

/// The operator is replaced, and the proxies stay as they are for as long as the test likes.
pub(super) const WHEN_DELETED: &str = "--set proxy.updateStrategy=OnDelete";
pub(super) const SURGE: &str = "--set proxy.updateStrategy=Surge";
/// With a `minReadySeconds`, the pods of the two builds share a node's sockets for a while, as they do by default.
const SETTINGS: &str = "--set gateway.ports={8080},proxy.minReadySeconds=4";

pub(super) struct Build {
    tree: String,
    tag: String,
}

/// Of the Helm release.
#[derive(Clone, Copy)]
pub(super) struct Revision(u64);

impl Build {
    pub(super) async fn released() -> Self {
        let released = async |verb| run(&format!("{REPOSITORY}/e2e/scripts/released {verb}")).await;
        Self { tree: released("build").await, tag: released("load").await }
    }

    pub(super) fn ours() -> Self {
        Self { tree: REPOSITORY.to_owned(), tag: image_tag() }
    }

    pub(super) async fn install(&self, strategy: &str) -> Revision {
        self.helm(
            "install",
            &format!("--create-namespace --values {}/e2e/values.yaml {SETTINGS} {strategy}", self.tree),
        )
        .await
    }

    pub(super) async fn upgrade(&self, strategy: &str) -> Revision {
        self.helm("upgrade", &format!("--reuse-values {strategy}")).await
    }

    async fn helm(&self, verb: &str, options: &str) -> Revision {
        let Self { tree, tag } = self;
        let line = format!("helm {verb} evenkeel {tree}/charts/evenkeel {SYSTEM} --set image.tag={tag} {options}");
        let release: Value = serde_json::from_str(&run(&format!("{line} --output json")).await).unwrap();
        Revision(release["version"].as_u64().unwrap())
    }

    /// Whether a pod, or a pod template, has this build's image.
    fn is_in(&self, pod: &Value) -> bool {
        pod["spec"]["containers"][0]["image"] == format!("localhost/evenkeel:{}", self.tag)
    }
}

/// With what an uninstall keeps, so that the next install is a first one.
pub(super) async fn remove_evenkeel() {
    run(&format!("helm uninstall evenkeel {SYSTEM} --ignore-not-found")).await;
    // A namespace that still has pods is looked at again only after half of their grace period.
    until("the pods are gone", async || items(&format!("pods {SYSTEM}")).await.is_empty()).await;
    kubectl("delete namespace evenkeel-system --ignore-not-found --timeout=180s").await;
    for crd in items("crds").await.iter().filter(|crd| crd["spec"]["group"] == "evenkeel.io") {
        kubectl(&format!("delete crd {} --timeout=90s", crd["metadata"]["name"].as_str().unwrap())).await;
    }
}

pub(super) async fn roll_back(Revision(revision): Revision) {
    run(&format!("helm rollback evenkeel {revision} {SYSTEM}")).await;
}

/// Waits until no pod of another build is left, not even one that is stopping.
pub(super) async fn await_versions(operator: &Build, proxy: &Build) -> [Proxy; 2] {
    kubectl(&format!("rollout status deployment/evenkeel-operator {SYSTEM} --timeout=180s")).await;
    until(&format!("{} leads, and is the only operator", operator.tag), async || {
        let (pods, leader) = (items(OPERATORS).await, leader().await);
        pods.iter().all(|pod| operator.is_in(pod)) && pods.iter().any(|pod| pod["metadata"]["name"] == leader)
    })
    .await;
    // The chart names one image for both, so in a mixed state only the strategy keeps the proxies as they are.
    until("the DaemonSet follows the chart", async || {
        operator.is_in(&fetch(&format!("daemonset evenkeel-proxy {SYSTEM}")).await["spec"]["template"])
    })
    .await;
    let proxies = proxies().await;
    assert!(items(PROXIES).await.iter().all(|pod| proxy.is_in(pod)), "not every proxy is {}", proxy.tag);
    assert!(proxies.iter().all(|proxy| proxy.restarts == 0), "{proxies:?}");
    proxies
}
