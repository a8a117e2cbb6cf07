//! Writes the EndpointSlices of the Services that lead to the proxies, with one endpoint for each node.
//!
//! A selector would list both pods of a surge under the node's one address, and kube-proxy may then keep the one that
//! is not ready, and drop that node's traffic.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::IpAddr;

use anyhow::anyhow;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{ObjectReference, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ApiResource, DynamicObject, Patch};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::Arguments;
use super::api::{ApiServer, applying, call, retry_delay};
use super::watches::{Observed, Scope};

/// On a Service with no selector in the proxies' namespace. Its value is their DaemonSet's name.
pub(super) const LEADS_TO: &str = "evenkeel.io/leads-to";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const MANAGER: &str = "evenkeel.io";
/// The API's limit for one slice.
const MAX_ENDPOINTS: usize = 1000;

/// Those with a ready proxy, by name.
pub(super) type Nodes = BTreeMap<String, Node>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Node {
    pub(super) addresses: Vec<IpAddr>,
    /// Every ready proxy on it is being deleted.
    pub(super) is_leaving: bool,
    /// Load balancers that address pods pass over an endpoint that names none.
    pub(super) pod: ObjectReference,
}

/// `nodes` is `None` until the pods have been listed.
pub(super) async fn maintain(
    api: &ApiServer,
    arguments: &Arguments,
    mut nodes: watch::Receiver<Option<Nodes>>,
) -> Infallible {
    let slices = api.local_untyped::<EndpointSlice>();
    let mut service_events = Scope::labelled::<Service>(api, LEADS_TO, &arguments.proxy_name()).watch(api);
    let mut slice_events = Scope::labelled::<EndpointSlice>(api, MANAGED_BY, MANAGER).watch(api);
    let (mut services, mut applied, mut failures) = (BTreeMap::new(), BTreeMap::new(), 0);
    loop {
        tokio::select! {
            Some(observed) = service_events.next() => match observed {
                Observed::Present(name, service) => drop(services.insert(name, service)),
                Observed::Gone(name) => drop(services.remove(&name)),
                Observed::Listed | Observed::Failed => continue,
            },
            Some(observed) = slice_events.next() => match observed {
                Observed::Gone(name) => drop(applied.remove(&*name.name)),
                Observed::Present(name, found) if applied.get(&*name.name).is_some_and(|ours| differs(ours, &found)) => {
                    applied.remove(&*name.name);
                }
                _ => continue,
            },
            Ok(()) = nodes.changed() => {}
            () = tokio::time::sleep(retry_delay(failures)), if failures > 0 => {}
            else => std::future::pending().await,
        }
        let Some(nodes) = nodes.borrow_and_update().clone() else { continue };
        let overflow = (nodes.len() > MAX_ENDPOINTS && !services.is_empty())
            .then(|| anyhow!("a Service leads to the first {MAX_ENDPOINTS} only"));
        api.health.set_task("put every node behind the proxies' Services", overflow.as_ref());
        let mut failure = None;
        for (name, slice) in services.values().flat_map(|service| slices_of(service, &nodes)) {
            if applied.get(&name) != Some(&slice) {
                match call(slices.patch(&name, &applying(), &Patch::Apply(&slice))).await {
                    Ok(_) => drop(applied.insert(name, slice)),
                    Err(error) => failure = Some(error.context(name)),
                }
            }
        }
        api.health.set_task("write the proxies' endpoints", failure.as_ref());
        failures = if failure.is_some() { failures + 1 } else { 0 };
    }
}

/// The API server gives `null` for no endpoints.
fn differs(ours: &Value, found: &DynamicObject) -> bool {
    let endpoints = |slice: &Value| slice["endpoints"].as_array().cloned().unwrap_or_default();
    endpoints(ours) != endpoints(&found.data)
}

/// One for each of its address families, with its name.
fn slices_of(service: &DynamicObject, nodes: &Nodes) -> Vec<(String, Value)> {
    let list = |field| service.data["spec"][field].as_array().into_iter().flatten();
    let ports: Value = list("ports")
        .map(|port| json!({"name": port["name"], "port": port["targetPort"], "protocol": port["protocol"]}))
        .collect();
    let slice = |family: &str| {
        let endpoint = |(name, node): (&String, &Node)| {
            let address = node.addresses.iter().find(|address| address.is_ipv6() == (family == "IPv6"))?;
            let conditions = json!({"ready": !node.is_leaving, "serving": true, "terminating": node.is_leaving});
            Some(json!({"addresses": [address], "nodeName": name, "targetRef": node.pod, "conditions": conditions}))
        };
        let name = format!("{}-{}", service.name_any(), family.to_lowercase());
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/service-name": service.name_any(), MANAGED_BY: MANAGER},
                "ownerReferences": [service.owner_ref(&ApiResource::erase::<Service>(&()))],
            },
            "addressType": family,
            "ports": ports,
            "endpoints": nodes.iter().filter_map(endpoint).take(MAX_ENDPOINTS).collect::<Value>(),
        });
        (name, slice)
    };
    list("ipFamilies").filter_map(Value::as_str).map(slice).collect()
}
