//! The chart's objects on an API server with RBAC, the operator under its own ServiceAccount, and one proxy.

use std::path::{Path, PathBuf};
use std::process::Command;

use evenkeel_config::features::FEATURES;
use evenkeel_e2e::client::get;
use evenkeel_e2e::command;
use evenkeel_e2e::control_plane::{ControlPlane, Launch, Process, free_addresses};
use serde::Deserialize;

use super::front::Front;
use super::proxy::{Credentials, Proxy, has_endpoint};
use super::*;

pub(crate) const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const LAUNCH: Launch<'static> = &|command: &mut Command| Ok(command.spawn()?);

pub(crate) struct Installation {
    operator: Option<Process>,
    pub(crate) plane: ControlPlane,
    pub(crate) front: Front,
    /// What the chart renders.
    objects: Vec<Value>,
    arguments: String,
    stream: SocketAddr,
    metrics: SocketAddr,
    proxy: Option<Proxy>,
    rolls: u8,
}

impl Installation {
    /// The namespace `shop` serves `shop.test`.
    pub(crate) async fn start() -> Self {
        let mut installation = Self::prepare(json!({}), "").await;
        installation.install_gateway_api(|crd| crd).await;
        installation.launch("").await;
        installation
    }

    /// With the chart's `values` and the API server's `options`. The operator does not run yet.
    pub(crate) async fn prepare(values: Value, options: &str) -> Self {
        let mut plane = ControlPlane::start(LAUNCH, &format!("--authorization-mode RBAC {options}")).await.unwrap();
        let objects = render("evenkeel", "system", &values).await;
        for namespace in ["default", "system", "shop"] {
            plane.apply(&object("v1", "Namespace", namespace)).await.unwrap();
        }
        for object in objects.iter().chain(&site("shop", pod(1))) {
            plane.apply(object).await.unwrap();
        }
        let front = Front::start(plane.address, &plane.authority.pem()).await;
        let token = plane.token("system/evenkeel-operator", json!({})).await.unwrap();
        write_kubeconfig(plane.directory.path(), &front, &token);
        let [stream, metrics] = free_addresses().unwrap();
        let arguments = arguments_in(&objects, "system", stream, metrics);
        Self { operator: None, plane, front, objects, arguments, stream, metrics, proxy: None, rolls: 1 }
    }

    pub(crate) async fn install_gateway_api(&mut self, edit: impl Fn(Value) -> Value) {
        self.install_gateway_kinds(
            &["gatewayclasses", "gateways", "grpcroutes", "httproutes", "referencegrants"],
            edit,
        )
        .await;
    }

    pub(crate) async fn install_gateway_kinds(&mut self, plurals: &[&str], edit: impl Fn(Value) -> Value) {
        let directory = command(&format!("{REPOSITORY}/e2e/scripts/conformance"), &["crds"], "").await.unwrap();
        for plural in plurals {
            let text = std::fs::read_to_string(format!("{directory}/gateway.networking.k8s.io_{plural}.yaml")).unwrap();
            let crd = edit(documents(&text).remove(0));
            self.apply(std::slice::from_ref(&crd)).await;
            self.until("the CRD is established", &crd, |crd| condition(crd, "Established")["status"] == "True").await;
        }
    }

    /// Another release in the namespace of its name, with an operator and one proxy.
    pub(crate) async fn add_install(&mut self, name: &str, values: Value) -> (Process, Proxy) {
        let objects = render(name, name, &values.with("crds/enabled", json!(false))).await;
        self.add_namespaces(&[name]).await;
        self.apply(&objects).await;
        let directory = self.log_in(&format!("{name}/{name}-operator"), name).await;
        let [stream, metrics] = free_addresses().unwrap();
        let arguments = arguments_in(&objects, name, stream, metrics);
        let operator =
            Process::start(LAUNCH, &directory, Path::new(env!("CARGO_BIN_EXE_evenkeel")), &arguments).unwrap();
        let certificate = self.certificate(&format!("{name}/{name}-operator")).await;
        let token = self.plane.add_pod_of((name, name), 0).await.unwrap();
        let features = FEATURES.iter().map(|feature| feature.name).collect();
        (operator, Proxy::start(Credentials { operator: stream, certificate, token }, Some(features)))
    }

    /// Makes a directory of this name, with a kubeconfig for the ServiceAccount.
    pub(crate) async fn log_in(&mut self, service_account: &str, name: &str) -> PathBuf {
        let directory = self.plane.directory.path().join(name);
        std::fs::create_dir_all(&directory).unwrap();
        write_kubeconfig(&directory, &self.front, &self.plane.token(service_account, json!({})).await.unwrap());
        directory
    }

    async fn certificate(&mut self, config_map: &str) -> String {
        let published = object("v1", "ConfigMap", config_map);
        let published =
            self.until("there is a certificate", &published, |map| map["data"]["tls.crt"].is_string()).await;
        published["data"]["tls.crt"].as_str().unwrap().to_owned()
    }

    /// Returns once nothing has been stored for a while. Two operators that fight never let it.
    pub(crate) async fn until_writes_stop(&mut self) {
        let mut writes = -1.0;
        until("the writes stop", async || {
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            let now = self.plane.writes().await.unwrap();
            std::mem::replace(&mut writes, now) == now
        })
        .await;
    }

    /// Returns when the proxy has its configuration.
    pub(crate) async fn launch(&mut self, flags: &str) {
        self.add_flags(flags);
        self.start_operator();
        self.proxy = Some(self.add_proxy(0, Some(FEATURES.iter().map(|feature| feature.name).collect())).await);
        self.proxy().until("the proxy is configured", |config| has_endpoint(config, pod(1))).await;
    }

    pub(crate) async fn add_proxy(&mut self, number: usize, features: Option<Vec<&'static str>>) -> Proxy {
        let certificate = self.certificate("system/evenkeel-operator").await;
        let token = self.plane.add_proxy_pod(number).await.unwrap();
        Proxy::start(Credentials { operator: self.stream, certificate, token }, features)
    }

    pub(crate) fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().unwrap()
    }

    /// For the operator's next start.
    pub(crate) fn add_flags(&mut self, flags: &str) {
        self.arguments += &format!(" {flags}");
    }

    pub(crate) fn replace_flag(&mut self, old: &str, new: &str) {
        self.arguments = self.arguments.replace(old, new);
    }

    pub(crate) fn stop_operator(&mut self) {
        self.operator = None;
    }

    pub(crate) fn start_operator(&mut self) {
        let program = Path::new(env!("CARGO_BIN_EXE_evenkeel"));
        self.operator = Some(Process::start(LAUNCH, self.plane.directory.path(), program, &self.arguments).unwrap());
    }

    /// Kills the operator if it runs, and returns when the proxy follows a new one.
    pub(crate) async fn restart(&mut self) {
        self.stop_operator();
        let epoch = self.proxy().epoch();
        self.start_operator();
        until("the proxy follows the new operator", async || self.proxy().epoch() > epoch).await;
    }

    /// Replaces the pod behind `shop.test`, and returns when the proxy has only the new one.
    pub(crate) async fn roll_backend(&mut self) {
        let (old, new) = (pod(self.rolls), pod(self.rolls + 1));
        self.rolls += 1;
        self.apply(&[slice("shop/web", new)]).await;
        self.delete(&slice("shop/web", old)).await;
        let has_rolled = |config: &_| has_endpoint(config, new) && !has_endpoint(config, old);
        self.proxy().until("the proxy has the new endpoint", has_rolled).await;
    }

    /// As the chart renders it.
    pub(crate) fn rendered(&self, kind: &str, name: &str) -> Value {
        self.objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap().clone()
    }

    /// Gives the operator the chart's ClusterRole, less these verbs on these resources.
    pub(crate) async fn forbid(&mut self, rights: &[(&str, &str)]) {
        let role = self.rendered("ClusterRole", "evenkeel-operator");
        let (role_rules, mut rules) = (role["rules"].clone(), Vec::new());
        for rule in role_rules.as_array().unwrap() {
            for resource in rule["resources"].as_array().unwrap() {
                let is_kept = |verb: &&Value| !rights.iter().any(|right| *verb == right.0 && resource == right.1);
                let verbs: Vec<_> = rule["verbs"].as_array().unwrap().iter().filter(is_kept).collect();
                if !verbs.is_empty() {
                    rules.push(rule.clone().with("resources", json!([resource])).with("verbs", json!(verbs)));
                }
            }
        }
        self.apply(&[role.with("rules", json!(rules))]).await;
        for (verb, resource) in rights {
            let has_it = |rule: &&Value| rule["resources"].as_array().unwrap().contains(&json!(resource));
            let group = role_rules.as_array().unwrap().iter().find(has_it).unwrap()["apiGroups"][0].clone();
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource});
            let spec =
                json!({"user": "system:serviceaccount:system:evenkeel-operator", "resourceAttributes": attributes});
            let review = object("authorization.k8s.io/v1", "SubjectAccessReview", "").with("spec", spec);
            until("the API server enforces that", async || {
                self.plane.send("POST", &review, "", review.clone()).await.unwrap()["status"]["allowed"] == false
            })
            .await;
        }
    }

    pub(crate) async fn apply(&mut self, objects: &[Value]) {
        for object in objects {
            self.plane.apply(object).await.unwrap();
        }
    }

    pub(crate) async fn add_namespaces(&mut self, names: &[&str]) {
        self.apply(&Vec::from_iter(names.iter().map(|name| object("v1", "Namespace", name)))).await;
    }

    pub(crate) async fn delete(&mut self, object: &Value) {
        self.plane.send("DELETE", object, "", Value::Null).await.unwrap();
    }

    /// Null if it is not there. With no name, the list of its kind.
    pub(crate) async fn fetch(&mut self, object: &Value) -> Value {
        self.plane.send("GET", object, "", Value::Null).await.unwrap_or_default()
    }

    pub(crate) async fn until(&mut self, what: &str, object: &Value, check: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || Some(self.fetch(object).await).filter(&check)).await
    }

    /// Returns the OperatorStatus once a condition has this status, and a message with this text in it.
    pub(crate) async fn until_status(&mut self, type_: &str, status: &str, text: &str) -> Value {
        let own = object("evenkeel.io/v1alpha1", "OperatorStatus", "evenkeel");
        self.until(&format!("{type_} is {status}: {text}"), &own, |own| says(condition(own, type_), status, text)).await
    }

    pub(crate) async fn events(&mut self, namespace: &str, reason: &str) -> Vec<Value> {
        let list = self.fetch(&object("events.k8s.io/v1", "Event", &format!("{namespace}/"))).await;
        list["items"].as_array().unwrap().iter().filter(|event| event["reason"] == reason).cloned().collect()
    }

    pub(crate) async fn metrics(&self) -> String {
        get(self.metrics, "localhost", "/metrics").await.text()
    }

    /// Returns when the store of last good versions holds this text, or with `is_there` false no longer does.
    pub(crate) async fn until_stored(&mut self, text: &str, is_there: bool) {
        let store = object("v1", "Secret", "system/evenkeel-last-good");
        self.until(&format!("{text} is stored: {is_there}"), &store, |store| {
            // The key may be absent or empty until the operator first has something to store.
            let bytes = k8s_openapi::ByteString::deserialize(&store["data"]["objects.jsonl.gz"]).unwrap_or_default();
            if bytes.0.is_empty() {
                return false;
            }
            std::io::read_to_string(flate2::read::GzDecoder::new(&bytes.0[..])).unwrap().contains(text) == is_there
        })
        .await;
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                std::fs::read_to_string(self.plane.directory.path().join("evenkeel.log")).unwrap_or_default()
            );
        }
    }
}

pub(crate) async fn render(release: &str, namespace: &str, values: &Value) -> Vec<Value> {
    let chart = format!("{REPOSITORY}/charts/evenkeel");
    let arguments = [
        "template",
        release,
        &chart,
        "--namespace",
        namespace,
        "--values=-",
        "--skip-tests",
        "--api-versions=batch/v1/Job",
    ];
    documents(&command("helm", &arguments, &values.to_string()).await.unwrap())
}

pub(crate) fn write_kubeconfig(directory: &Path, front: &Front, token: &str) {
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", front.address)}}],
        "users": [{"name": "test", "user": {"token": token}}],
    });
    std::fs::write(directory.join("kubeconfig"), kubeconfig.to_string()).unwrap();
}

/// The operator's.
fn arguments_in(objects: &[Value], namespace: &str, stream: SocketAddr, metrics: SocketAddr) -> String {
    let deployment = objects.iter().find(|object| object["kind"] == "Deployment").unwrap();
    let words = Vec::<String>::deserialize(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]).unwrap();
    let (words, stream, metrics) = (words.join(" "), stream.port(), metrics.port());
    format!("{words} --namespace {namespace} --pod-name operator --stream-port {stream} --metrics-port {metrics}")
}

pub(crate) fn documents(yaml: &str) -> Vec<Value> {
    let documents = serde_yaml::Deserializer::from_str(yaml).map(|document| Value::deserialize(document).unwrap());
    documents.filter(|object| !object.is_null()).collect()
}
