//! Finds the proxies, and fetches their metrics through the API server.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use kube::{Api, Client, Config, ResourceExt};
use tokio::io::AsyncReadExt;

use crate::commands::access::{Access, in_plain_words};
use crate::controller::PROXY_LABEL;
use crate::output::causes;

const CONTAINER: &str = "proxy";
/// For each way of asking.
const FETCH_TIME: Duration = Duration::from_secs(5);

pub(super) enum Fleet {
    Cluster(Client, Access),
    Addresses(Vec<SocketAddr>),
}

/// Two that are equal have the same counters, and are read in the same ways.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ProxyId {
    pub(super) node: String,
    pub(super) pod: Option<String>,
    pub(super) restarts: i32,
    pub(super) shares_node: bool,
}

pub(super) struct Proxy {
    pub(super) id: ProxyId,
    client: Client,
    /// The one that worked last comes first.
    ways: Vec<Way>,
}

enum Way {
    Get(String),
    Exec { namespace: String, pod: String },
}

impl Fleet {
    pub(super) async fn proxies(&self) -> Result<Vec<Proxy>> {
        let (client, access) = match self {
            Self::Cluster(client, access) => (client, access),
            Self::Addresses(addresses) => return addresses.iter().map(Proxy::at).collect(),
        };
        let pods: Vec<Pod> = access.find(client, PROXY_LABEL).await?;
        let mut on_node = BTreeMap::<_, usize>::new();
        pods.iter().filter(|pod| is_running(pod)).for_each(|pod| *on_node.entry(node_of(pod)).or_default() += 1);
        Ok(pods.iter().map(|pod| Proxy::in_pod(client, pod, on_node.get(node_of(pod)) > Some(&1))).collect())
    }
}

impl Proxy {
    fn at(address: &SocketAddr) -> Result<Self> {
        Ok(Self {
            id: ProxyId { node: address.to_string(), pod: None, restarts: 0, shares_node: false },
            client: Config::new(format!("http://{address}").parse()?).try_into()?,
            ways: vec![Way::Get("/metrics".to_owned())],
        })
    }

    /// During an upgrade two pods share a node's ports, and only exec is sure to reach the right one.
    fn in_pod(client: &Client, pod: &Pod, shares_node: bool) -> Self {
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let port = metrics_port(pod).filter(|_| !shares_node);
        let get = port.map(|port| Way::Get(format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/metrics")));
        let ways = get.into_iter().chain([Way::Exec { namespace, pod: name.clone() }]).filter(|_| is_running(pod));
        let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let restarts = statuses.map(|status| status.restart_count).sum();
        let id = ProxyId { node: node_of(pod).to_owned(), pod: Some(name), restarts, shares_node };
        Self { id, client: client.clone(), ways: ways.collect() }
    }

    pub(super) fn can_be_asked(&self) -> bool {
        !self.ways.is_empty()
    }

    pub(super) async fn fetch(&mut self) -> Result<String> {
        ensure!(self.can_be_asked(), "its pod is not running");
        let mut failures = Vec::new();
        for (index, way) in self.ways.iter().enumerate() {
            let fetched = tokio::time::timeout(FETCH_TIME, way.fetch(&self.client)).await;
            match fetched.unwrap_or_else(|_| Err(anyhow!("no answer in {FETCH_TIME:?}"))) {
                Ok(text) => {
                    self.ways.swap(0, index);
                    return Ok(text);
                }
                Err(error) => failures.push(format!("{}: {}", way.name(), causes(&error))),
            }
        }
        bail!(failures.join("; "))
    }
}

impl Way {
    fn name(&self) -> &'static str {
        match self {
            Self::Get(_) => "metrics port",
            Self::Exec { .. } => "pods/exec",
        }
    }

    async fn fetch(&self, client: &Client) -> Result<String> {
        match self {
            Self::Get(path) => {
                client.request_text(http::Request::get(path).body(Vec::new())?).await.map_err(in_plain_words)
            }
            Self::Exec { namespace, pod } => exec(Api::namespaced(client.clone(), namespace), pod).await,
        }
    }
}

async fn exec(pods: Api<Pod>, pod: &str) -> Result<String> {
    let params = AttachParams::default().container(CONTAINER);
    let mut process = pods.exec(pod, ["/bin/evenkeel-proxy", "metrics"], &params).await.map_err(in_plain_words)?;
    let (mut stdout, mut stderr) = process.stdout().zip(process.stderr()).context("the command has no output")?;
    let (mut text, mut complaint) = (String::new(), String::new());
    tokio::try_join!(stdout.read_to_string(&mut text), stderr.read_to_string(&mut complaint))?;
    if text.is_empty() && complaint.is_empty() {
        let status = process.take_status().context("the command has no status")?.await;
        complaint = status.and_then(|status| status.message).unwrap_or_default();
    }
    ensure!(!text.is_empty(), "{}", complaint.lines().next().unwrap_or("the command printed nothing"));
    Ok(text)
}

fn node_of(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or("no node")
}

fn is_running(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"))
}

/// The API server cannot reach one on the node's loopback.
fn metrics_port(pod: &Pod) -> Option<u16> {
    let container = pod.spec.as_ref()?.containers.iter().find(|container| container.name == CONTAINER)?;
    let address = container.args.iter().flatten().find_map(|argument| argument.strip_prefix("--metrics="))?;
    // The host may be a variable, such as $(NODE_IP).
    let is_loopback = address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback());
    address.rsplit_once(':')?.1.parse().ok().filter(|_| !is_loopback)
}
