//! A second release beside the first.

use std::net::SocketAddr;
use std::time::Duration;

use super::*;

const SECOND: &str = "evenkeel-internal";
const PORT: u16 = 8080;

async fn install_second(options: &str) {
    let values = format!("--values {REPOSITORY}/e2e/values.yaml --set image.tag={}", image_tag());
    let apart = format!(
        "--set crds.enabled=false,operator.replicas=1,proxy.ports.http={PORT},proxy.ports.https=0,proxy.metricsAddress="
    );
    // A two-core host has little left to allocate.
    let small = "--set proxy.resources.requests.cpu=1m,operator.resources.requests.cpu=1m,proxy.cores=1";
    let chart = format!("{REPOSITORY}/charts/evenkeel");
    run(&format!(
        "helm install {SECOND} {chart} --namespace {SECOND} --create-namespace {values} {apart} {small} {options}"
    ))
    .await;
    kubectl(&format!("wait daemonset {SECOND}-proxy --namespace {SECOND} --for=create --timeout=180s")).await;
    kubectl(&format!("rollout status daemonset {SECOND}-proxy --namespace {SECOND} --timeout=180s")).await;
}

async fn uninstall_second() {
    run(&format!("helm uninstall {SECOND} --namespace {SECOND}")).await;
    until("its pods are gone", async || items(&format!("daemonsets,pods --namespace {SECOND}")).await.is_empty()).await;
    until("its status is gone", async || fetch(&format!("operatorstatus {SECOND}")).await.is_null()).await;
}

/// Of all that either operator writes outside its own namespace.
async fn versions() -> String {
    let kinds = "evenkeel,ingresses,hostnameclaimsets";
    kubectl(&format!("get {kinds} --all-namespaces --output jsonpath={{.items[*].metadata.resourceVersion}}")).await
}

#[tokio::test]
async fn an_internal_ingress_is_served_only_by_the_internal_install_and_both_come_to_rest() {
    site("mixed").await;
    let [proxy, _] = proxies().await;
    let (external, internal) = (proxy.http(), SocketAddr::new(proxy.address, PORT));
    let statuses = async |host| [get(external, host, "/").await.status(), get(internal, host, "/").await.status()];
    apply(&[ingress("mixed/admin", "admin.test", &[("/", "web")]).with("spec/ingressClassName", json!(SECOND))]).await;

    install_second("").await;
    until("it says so", async || kubectl("get operatorstatus").await.contains("it serves nothing")).await;
    assert_eq!([statuses("mixed.test").await, statuses("admin.test").await], [[200, 404], [404, 404]]);
    uninstall_second().await;

    install_second("--set controllerName=evenkeel.io/internal,namespaceSelector.matchLabels.edge=internal").await;
    event("mixed", "Ingress", "NamespaceNotSelected").await;
    assert_eq!(statuses("admin.test").await, [404, 404]);
    kubectl("label namespace mixed edge=internal").await;
    until("the second serves it", async || statuses("admin.test").await == [404, 200]).await;
    assert_eq!(statuses("mixed.test").await, [200, 404]);

    let shared = [policy("mixed", json!({"namespaces": ["mixed"]}))];
    program(&shared).await;
    assert_eq!(fetch("tpol mixed").await["status"]["proxies"], json!({"ready": 4, "programmed": 4}));
    assert_eq!(items("atpol --namespace mixed").await.len(), 2);
    until("neither writes", async || {
        let before = versions().await;
        tokio::time::sleep(Duration::from_secs(12)).await;
        versions().await == before
    })
    .await;

    uninstall_second().await;
    until("its report is gone", async || items("atpol --namespace mixed").await.len() == 1).await;
    program(&[shared[0].clone().with("spec/budget/weight", json!(5))]).await;
    delete(&shared).await;
    remove("mixed").await;
    remove(SECOND).await;
}
