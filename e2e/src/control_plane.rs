//! A real API server and etcd on loopback, with no nodes and no controllers.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::certificates::Authority;
use crate::client::{Client, Protocol};
use crate::eventually;
use crate::manifests::{Edit, object};
use crate::origin::full;

/// An API server takes no loopback address as an endpoint, so `scripts/bench` adds this one to its own network.
pub const POD_ADDRESS: &str = "192.0.2.1";
const CRDS: [(&str, &str); 6] = [
    ("appliedtenantpolicies", include_str!("../../charts/evenkeel/files/appliedtenantpolicies.yaml")),
    ("hostnameclaimsets", include_str!("../../charts/evenkeel/files/hostnameclaimsets.yaml")),
    ("operatorstatuses", include_str!("../../charts/evenkeel/files/operatorstatuses.yaml")),
    ("routepolicies", include_str!("../../charts/evenkeel/files/routepolicies.yaml")),
    ("tenantpolicies", include_str!("../../charts/evenkeel/files/tenantpolicies.yaml")),
    ("timeoutprofiles", include_str!("../../charts/evenkeel/files/timeoutprofiles.yaml")),
];
const APPLY: &str = "application/apply-patch+yaml";

/// Starts a program, such as on the cores of the caller's choice.
pub type Launch<'a> = &'a dyn Fn(&mut Command) -> Result<Child>;

/// Killed when dropped.
pub struct Process(Child);

pub struct ControlPlane {
    client: Client,
    _processes: [Process; 2],
    pub address: SocketAddr,
    pub authority: Authority,
    pub directory: TempDir,
}

impl Process {
    /// It runs in `directory`, with the file `kubeconfig` there, and logs to a file there.
    pub fn start(launch: Launch<'_>, directory: &Path, program: &Path, arguments: &str) -> Result<Self> {
        let log = directory.join(program.file_name().unwrap_or_default()).with_extension("log");
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(directory).env("KUBECONFIG", "kubeconfig");
        Ok(Self(launch(command.stderr(File::options().create(true).append(true).open(log)?))?))
    }

    pub fn pid(&self) -> u32 {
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
    /// `options` are the API server's.
    pub async fn start(launch: Launch<'_>, options: &str) -> Result<Self> {
        let (directory, authority, [etcd, peer, api]) = (tempfile::tempdir()?, Authority::default(), free_addresses()?);
        let pair = authority.issue("localhost");
        let kubeconfig = json!({
            "current-context": "admin",
            "contexts": [{"name": "admin", "context": {"cluster": "admin", "user": "admin"}}],
            "clusters": [{"name": "admin", "cluster": {"server": format!("https://{api}"), "tls-server-name": "localhost", "certificate-authority": "ca.crt"}}],
            "users": [{"name": "admin", "user": {"token": "admin"}}],
        });
        let tokens = "admin,admin,admin,system:masters".to_owned();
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
            |program: &str, arguments: String| Process::start(launch, directory.path(), program.as_ref(), &arguments);
        let processes = [
            start(
                "kube-apiserver",
                format!(
                    "--etcd-servers http://{etcd} --bind-address 127.0.0.1 --secure-port {} --advertise-address {POD_ADDRESS} \
                 --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens \
                 --service-account-key-file tls.crt --service-account-signing-key-file tls.key \
                 --service-account-issuer https://issuer.test --service-cluster-ip-range 10.96.0.0/16 {options}",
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
        let mut plane = Self { client, _processes: processes, address: api, authority, directory };
        eventually("it is ready", async || plane.call("GET", "/readyz", "", String::new()).await.ok()).await;
        for (plural, yaml) in CRDS {
            let path = format!(
                "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.evenkeel.io?fieldManager=admin"
            );
            plane.call("PATCH", &path, APPLY, yaml.to_owned()).await?;
        }
        Ok(plane)
    }

    pub async fn apply(&mut self, object: &Value) -> Result<Value> {
        let path = format!("{}?fieldManager=admin&force=true", path_of(object));
        Ok(serde_json::from_str(&self.call("PATCH", &path, APPLY, object.to_string()).await?)?)
    }

    /// An apply that stores nothing.
    pub async fn try_out(&mut self, object: &Value) -> Result<()> {
        let path = format!("{}?fieldManager=admin&force=true&dryRun=All", path_of(object));
        self.call("PATCH", &path, APPLY, object.to_string()).await.map(drop)
    }

    /// `part` is empty, or a subresource such as `/status`.
    pub async fn send(&mut self, method: &str, object: &Value, part: &str, body: Value) -> Result<Value> {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Ok(serde_json::from_str(&self.call(method, &(path_of(object) + part), kind, body).await?)?)
    }

    /// A ready pod of the release `evenkeel` in `system`, which no kubelet runs. Returns its token.
    pub async fn add_proxy_pod(&mut self, number: usize) -> Result<String> {
        self.add_pod_of(("system", "evenkeel"), number).await
    }

    /// The same for a namespace and a release.
    pub async fn add_pod_of(&mut self, (namespace, release): (&str, &str), number: usize) -> Result<String> {
        let proxy = format!("{release}-proxy");
        let spec = json!({
            "nodeName": format!("node-{number}"),
            "serviceAccountName": proxy,
            "containers": [{"name": "proxy", "image": "none"}],
        });
        let pod = object("v1", "Pod", &format!("{namespace}/proxy-{number}"))
            .with("metadata/labels", json!({"evenkeel.io/proxy": proxy}))
            .with("spec", spec);
        let stored = self.apply(&pod).await?;
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}], "hostIP": POD_ADDRESS, "hostIPs": [{"ip": POD_ADDRESS}]});
        self.send("PATCH", &pod, "/status", json!({"status": ready})).await?;
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": stored["metadata"]["name"], "uid": stored["metadata"]["uid"]});
        self.token(
            &format!("{namespace}/{proxy}"),
            json!({"audiences": ["evenkeel.io/operator"], "boundObjectRef": bound}),
        )
        .await
    }

    pub async fn token(&mut self, service_account: &str, spec: Value) -> Result<String> {
        let issued = self
            .send("POST", &object("v1", "ServiceAccount", service_account), "/token", json!({"spec": spec}))
            .await?;
        Ok(issued["status"]["token"].as_str().context("no token was issued")?.to_owned())
    }

    /// Requests to store anything but a Lease, since the start.
    pub async fn writes(&mut self) -> Result<f64> {
        let text = self.call("GET", "/metrics", "", String::new()).await?;
        let is_write = |line: &&str| {
            line.starts_with("apiserver_request_total{")
                && !["leases", "selfsubjectrulesreviews"]
                    .iter()
                    .any(|kind| line.contains(&format!("resource=\"{kind}\"")))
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
            .header("authorization", "Bearer admin")
            .header("content-type", kind);
        let reply = self.client.send(request, full(body)).await?;
        ensure!(reply.status() < 300, "{method} {path}: {}", reply.text());
        Ok(reply.text())
    }
}

/// For programs that must be told their ports. They lie below those that the kernel hands out, and this process gives
/// each only once, so nothing takes one before its program binds it.
pub fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(10_000..19_000)));
    let candidates = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed)).take(1000);
    let free = candidates.filter(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok());
    let addresses: Vec<_> = free.take(N).map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))).collect();
    addresses.try_into().ok().context("there are too few free ports")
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
    let plural = match kind.strip_suffix("icy") {
        Some(stem) => format!("{stem}icies"),
        None if kind.ends_with('s') => kind + "es",
        None => kind + "s",
    };
    let scope = match text("/metadata/namespace") {
        "" => String::new(),
        namespace => format!("/namespaces/{namespace}"),
    };
    format!("/{root}/{version}{scope}/{plural}/{}", text("/metadata/name"))
}
