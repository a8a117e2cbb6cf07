//! What the tests do to the cluster.

use std::net::{IpAddr, SocketAddr};

use evenkeel_e2e::certificates::Authority;
use evenkeel_e2e::load::Load;
use evenkeel_e2e::manifests::{list, secret, with_tls};
use rustix::process::{Pid, Signal, kill_process};

use super::*;

pub(crate) const SYSTEM: &str = "--namespace evenkeel-system";
pub(crate) const OPERATORS: &str = "pods --namespace evenkeel-system --selector app.kubernetes.io/component=operator";
pub(crate) const PROXIES: &str = "pods --namespace evenkeel-system --selector evenkeel.io/proxy";
pub(crate) const SERVE: &str = "/bin/evenkeel-proxy\0serve";
pub(crate) const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[derive(Debug, PartialEq)]
pub(crate) struct Proxy {
    pub(crate) pod: String,
    pub(crate) uid: String,
    pub(crate) node: String,
    pub(crate) address: IpAddr,
    pub(crate) restarts: u64,
}

pub(crate) async fn try_run(line: &str, input: &str) -> Result<String, String> {
    let words: Vec<_> = line.split_whitespace().collect();
    command(words[0], &words[1..], input).await
}

pub(crate) async fn run(line: &str) -> String {
    try_run(line, "").await.unwrap_or_else(|error| panic!("{line}: {error}"))
}

pub(crate) async fn kubectl(line: &str) -> String {
    run(&format!("kubectl {line}")).await
}

/// Null if there is no such object.
pub(crate) async fn fetch(what: &str) -> Value {
    let text = kubectl(&format!("get {what} --ignore-not-found --output json")).await;
    if text.is_empty() { Value::Null } else { serde_json::from_str(&text).unwrap() }
}

pub(crate) async fn items(what: &str) -> Vec<Value> {
    fetch(what).await["items"].as_array().cloned().unwrap_or_default()
}

pub(crate) async fn apply(objects: &[Value]) {
    try_run("kubectl apply --filename -", &list(objects)).await.unwrap();
}

pub(crate) async fn delete(objects: &[Value]) {
    try_run("kubectl delete --ignore-not-found --filename -", &list(objects)).await.unwrap();
}

/// Applies Evenkeel's own objects, and waits as a user would.
pub(crate) async fn program(objects: &[Value]) {
    apply(objects).await;
    try_run("kubectl wait --for=condition=Programmed --timeout=90s --filename -", &list(objects)).await.unwrap();
}

/// Installs or upgrades the chart, and waits for the proxies.
pub(crate) async fn install(options: &str) {
    run(&format!("{REPOSITORY}/e2e/scripts/install {options}")).await;
}

pub(crate) async fn await_rollout() {
    run(&format!("{REPOSITORY}/e2e/scripts/await-rollout")).await;
}

/// Of this tree's image.
pub(crate) fn image_tag() -> String {
    let file = format!("{}/image-tag", std::env::var("CACHE").unwrap());
    std::fs::read_to_string(file).unwrap().trim().to_owned()
}

pub(crate) async fn gateway_crds() -> String {
    run(&format!("{REPOSITORY}/e2e/scripts/conformance crds")).await
}

pub(crate) fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

/// The message of an Event.
pub(crate) async fn event(namespace: &str, kind: &str, reason: &str) -> String {
    let what = format!("events --namespace {namespace} --field-selector involvedObject.kind={kind},reason={reason}");
    eventually(reason, async || Some(items(&what).await.pop()?["message"].as_str()?.to_owned())).await
}

/// The proxies of the two workers, once those are the only ones and are ready. The static CPU manager's is second.
pub(crate) async fn proxies() -> [Proxy; 2] {
    eventually("each worker has one ready proxy", async || {
        let mut pods = items(PROXIES).await;
        pods.sort_by_key(|pod| pod["spec"]["nodeName"].as_str().map(str::to_owned));
        let proxies: Option<Vec<_>> = pods.iter().map(Proxy::if_ready).collect();
        proxies?.try_into().ok()
    })
    .await
}

/// A namespace in which the Ingress, Service and Deployment `web` serve `NAMESPACE.test`. It returns once they do.
pub(crate) async fn site(namespace: &str) {
    apply(&[object("v1", "Namespace", namespace)]).await;
    backend(&format!("{namespace}/web"), None).await;
    let host = format!("{namespace}.test");
    apply(&[ingress(&format!("{namespace}/web"), &host, &[("/", "web")])]).await;
    until_answered(&host, "/", 200).await;
}

/// A Deployment of the sample origin and its Service, whose port 81 is for HTTP/2.
pub(crate) async fn backend(name: &str, node: Option<&str>) {
    let (namespace, app) = name.split_once('/').unwrap();
    let container = json!({
        "name": "origin",
        "image": "localhost/evenkeel-origin:sample",
        "args": [app],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 2},
    });
    let pod = json!({"metadata": {"labels": {"app": app}}, "spec": {"nodeName": node, "containers": [container]}});
    let ports = json!([
        {"name": "http", "port": 80, "targetPort": 8080},
        {"name": "grpc", "port": 81, "targetPort": 8080, "appProtocol": "kubernetes.io/h2c"},
        {"name": "https", "port": 443, "targetPort": 8443},
    ]);
    let deployment = json!({"selector": {"matchLabels": {"app": app}}, "template": pod});
    apply(&[
        object("apps/v1", "Deployment", name).with("spec", deployment),
        object("v1", "Service", name).with("spec", json!({"selector": {"app": app}, "ports": ports})),
    ])
    .await;
    kubectl(&format!("rollout status deployment/{app} --namespace {namespace} --timeout=120s")).await;
}

pub(crate) async fn until_answered(host: &str, path: &str, status: u16) {
    for proxy in proxies().await {
        let what = format!("{host}{path} is answered with {status}");
        until(&what, async || get(proxy.http(), host, path).await.status() == status).await;
    }
}

/// A `site` with a certificate, and steady load on each node over TLS and not, on kept connections and new ones.
pub(crate) async fn loaded_site(namespace: &str) -> (Load, Authority) {
    let (authority, host, mut load) = (Authority::default(), format!("{namespace}.test"), Load::default());
    site(namespace).await;
    let route = with_tls(ingress(&format!("{namespace}/web"), &host, &[("/", "web")]), "tls");
    apply(&[
        route.annotated("evenkeel.io/ssl-redirect", "false"),
        secret(&format!("{namespace}/tls"), &authority.issue(&host)),
    ])
    .await;
    for proxy in proxies().await {
        until("the certificate is served", async || {
            authority.connect(proxy.https(), &host, Protocol::Http1).await.is_ok()
        })
        .await;
        load.add_every_kind([proxy.http(), proxy.https()], &host, &authority).await;
        load.add_counting_tunnel(proxy.http(), &host).await;
    }
    (load, authority)
}

/// The pod that holds the Lease.
pub(crate) async fn leader() -> String {
    let holder = format!("get lease evenkeel-operator {SYSTEM} --output jsonpath={{.spec.holderIdentity}}");
    eventually("there is a leader", async || Some(kubectl(&holder).await).filter(|pod| !pod.is_empty())).await
}

/// As this machine numbers it: a kind node's processes are the host's too.
pub(crate) fn pid_in_pod(uid: &str, command: &str) -> Option<u32> {
    let read = |pid: u32, file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let pids = std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|pid| read(*pid, "cmdline").contains(command))
        .find(|pid| read(*pid, "cgroup").replace('_', "-").contains(uid))
}

/// To the main process of one of the cluster's pods.
pub(crate) fn signal(pod: &Value, command: &str, signal: Signal) {
    // A static pod's cgroup is named by its hash.
    let metadata = &pod["metadata"];
    let uid = metadata["annotations"]["kubernetes.io/config.hash"].as_str().or(metadata["uid"].as_str()).unwrap();
    let pid = Pid::from_raw(pid_in_pod(uid, command).expect("the pod's process") as i32).unwrap();
    kill_process(pid, signal).unwrap();
}

/// Frees the two cores for the next test.
pub(crate) async fn remove(namespace: &str) {
    kubectl(&format!("delete namespace {namespace} --wait=false")).await;
}

impl Proxy {
    fn if_ready(pod: &Value) -> Option<Self> {
        let text = |pointer| Some(pod.pointer(pointer)?.as_str()?.to_owned());
        let proxy = Self {
            pod: text("/metadata/name")?,
            uid: text("/metadata/uid")?,
            node: text("/spec/nodeName")?,
            address: text("/status/hostIP")?.parse().ok()?,
            restarts: pod.pointer("/status/containerStatuses/0/restartCount")?.as_u64()?,
        };
        (condition(pod, "Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null()).then_some(proxy)
    }

    pub(crate) fn http(&self) -> SocketAddr {
        (self.address, 80).into()
    }

    pub(crate) fn https(&self) -> SocketAddr {
        (self.address, 443).into()
    }

    pub(crate) async fn connect(&self, host: &str, protocol: Protocol) -> Client {
        Client::over(tcp(self.http()).await, host, protocol).await
    }

    pub(crate) async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        evenkeel_e2e::client::metric((self.address, 9145).into(), name, labels).await
    }

    pub(crate) fn pid(&self) -> u32 {
        pid_in_pod(&self.uid, SERVE).expect("the pod's process")
    }
}
