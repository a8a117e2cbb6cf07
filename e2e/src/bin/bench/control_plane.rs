//! A real API server and etcd with no nodes, so that the two cores are left to what is measured.

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command};

use anyhow::{Result, ensure};
use evenkeel_e2e::certificates::Authority;
use evenkeel_e2e::client::{Client, Protocol};
use evenkeel_e2e::eventually;
use evenkeel_e2e::origin::full;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::machine::Cores;
use crate::subject::free_addresses;

/// An API server takes no loopback address as an endpoint, so `scripts/bench` adds this one to its own network.
pub(crate) const POD_ADDRESS: &str = "192.0.2.1";
const CRDS: [(&str, &str); 2] = [
    ("tenantpolicies", include_str!("../../../../charts/evenkeel/files/tenantpolicies.yaml")),
    ("timeoutprofiles", include_str!("../../../../charts/evenkeel/files/timeoutprofiles.yaml")),
];
const APPLY: &str = "application/apply-patch+yaml";

/// Killed when dropped.
pub(crate) struct Process(Child);

pub(crate) struct ControlPlane {
    client: Client,
    _processes: [Process; 2],
    pub(crate) directory: TempDir,
}

impl Process {
    /// It runs in `directory`, on any core, and logs to a file there.
    pub(crate) fn start(cores: &Cores, directory: &Path, program: &Path, arguments: &str) -> Result<Self> {
        let log = File::create(directory.join(program.file_name().unwrap_or_default()).with_extension("log"))?;
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(directory).env("KUBECONFIG", "kubeconfig").stderr(log);
        Ok(Self(cores.spawn_on_last(cores.for_proxy() + 1, &mut command)?))
    }

    pub(crate) fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl ControlPlane {
    pub(crate) async fn start(cores: &Cores) -> Result<Self> {
        let (directory, authority, [etcd, peer, api]) = (tempfile::tempdir()?, Authority::default(), free_addresses()?);
        let pair = authority.issue("localhost");
        let kubeconfig = json!({
            "current-context": "bench",
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "clusters": [{"name": "bench", "cluster": {"server": format!("https://{api}"), "tls-server-name": "localhost", "certificate-authority": "ca.crt"}}],
            "users": [{"name": "bench", "user": {"token": "bench"}}],
        });
        let tokens = "bench,bench,bench,system:masters".to_owned();
        for (name, text) in [
            ("ca.crt", authority.pem()),
            ("tls.crt", pair.certificate),
            ("tls.key", pair.key),
            ("tokens", tokens),
            ("kubeconfig", kubeconfig.to_string()),
        ] {
            std::fs::write(directory.path().join(name), text)?;
        }
        let start =
            |program: &str, arguments: String| Process::start(cores, directory.path(), program.as_ref(), &arguments);
        let processes = [
            start(
                "kube-apiserver",
                format!(
                    "--etcd-servers http://{etcd} --bind-address 127.0.0.1 --secure-port {} --advertise-address {POD_ADDRESS} \
                 --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens \
                 --service-account-key-file tls.crt --service-account-signing-key-file tls.key \
                 --service-account-issuer https://bench.test --service-cluster-ip-range 10.96.0.0/16",
                    api.port(),
                ),
            )?,
            start(
                "etcd",
                format!(
                    "--listen-client-urls http://{etcd} --advertise-client-urls http://{etcd} --listen-peer-urls http://{peer}"
                ),
            )?,
        ];
        let client = eventually("the API server listens", async || connect(&authority, api).await).await;
        let mut plane = Self { client, _processes: processes, directory };
        eventually("it is ready", async || plane.call("GET", "/readyz", "", String::new()).await.ok()).await;
        for (plural, yaml) in CRDS {
            let path = format!(
                "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.evenkeel.io?fieldManager=bench"
            );
            plane.call("PATCH", &path, APPLY, yaml.to_owned()).await?;
        }
        Ok(plane)
    }

    pub(crate) async fn apply(&mut self, object: &Value) -> Result<Value> {
        let path = format!("{}?fieldManager=bench", path_of(object));
        Ok(serde_json::from_str(&self.call("PATCH", &path, APPLY, object.to_string()).await?)?)
    }

    /// `part` is empty, or a subresource such as `/status`.
    pub(crate) async fn send(&mut self, method: &str, object: &Value, part: &str, body: Value) -> Result<Value> {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Ok(serde_json::from_str(&self.call(method, &(path_of(object) + part), kind, body).await?)?)
    }

    /// Requests to write anything but a Lease, since the start.
    pub(crate) async fn writes(&mut self) -> Result<f64> {
        let text = self.call("GET", "/metrics", "", String::new()).await?;
        let is_write = |line: &&str| {
            line.starts_with("apiserver_request_total{")
                && !line.contains("resource=\"leases\"")
                && ["APPLY", "DELETE", "PATCH", "POST", "PUT"]
                    .iter()
                    .any(|verb| line.contains(&format!("verb=\"{verb}\"")))
        };
        Ok(text.lines().filter(is_write).filter_map(|line| line.rsplit_once(' ')?.1.parse::<f64>().ok()).sum())
    }

    async fn call(&mut self, method: &str, path: &str, kind: &str, body: String) -> Result<String> {
        let request = self
            .client
            .request(path)
            .method(method)
            .header("authorization", "Bearer bench")
            .header("content-type", kind);
        let reply = self.client.send(request, full(body)).await?;
        ensure!(reply.status() < 300, "{method} {path}: {}", reply.text());
        Ok(reply.text())
    }
}

async fn connect(authority: &Authority, address: SocketAddr) -> Option<Client> {
    tokio::net::TcpStream::connect(address).await.ok()?;
    let tls = authority.connect(address, "localhost", Protocol::Http1).await.ok()?;
    Some(Client::over(tls, "localhost", Protocol::Http1).await)
}

fn path_of(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (version, kind) = (text("/apiVersion"), text("/kind").to_lowercase());
    let root = if version == "v1" { "api" } else { "apis" };
    let plural = if kind.ends_with('s') { kind + "es" } else { kind + "s" };
    let scope = match text("/metadata/namespace") {
        "" => String::new(),
        namespace => format!("/namespaces/{namespace}"),
    };
    format!("/{root}/{version}{scope}/{plural}/{}", text("/metadata/name"))
}
