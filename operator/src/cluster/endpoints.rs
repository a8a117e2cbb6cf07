//! Writes the EndpointSlices of the Services that lead to the proxies, with one endpoint for each node.
//!
//! A selector would list both pods of a surge under the node's one address, and kube-proxy may then keep the one that
//! is not ready, and drop that node's traffic.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::watches::{self, Observed};
use super::{Arguments, FIELD_MANAGER, call, retry_delay};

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
}

/// `nodes` is `None` until the pods have been listed.
pub(super) async fn maintain(
    client: &Client,
    arguments: &Arguments,
    mut nodes: watch::Receiver<Option<Nodes>>,
) -> Infallible {
    let api = |resource| Api::<DynamicObject>::namespaced_with(client.clone(), &arguments.namespace, &resource);
    let labelled = |key, value: &str| watcher::Config::default().labels(&format!("{key}={value}"));
    let slices = api(ApiResource::erase::<EndpointSlice>(&()));
    let mut service_events =
        pin!(watches::observe(api(ApiResource::erase::<Service>(&())), labelled(LEADS_TO, &arguments.proxy_name())));
    let mut slice_events = pin!(watches::observe(slices.clone(), labelled(MANAGED_BY, MANAGER)));
    let (mut services, mut applied, mut failures) = (BTreeMap::new(), BTreeMap::new(), 0);
    loop {
        tokio::select! {
            Some(observed) = service_events.next() => match observed {
                Observed::Present(name, service) => drop(services.insert(name, service)),
                Observed::Gone(name) => drop(services.remove(&name)),
                Observed::Listing | Observed::Listed => continue,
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
        let mut has_failed = false;
        for (name, slice) in services.values().flat_map(|service| slices_of(service, &nodes)) {
            if applied.get(&name) != Some(&slice) {
                match call(slices.patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(&slice))).await
                {
                    Ok(_) => drop(applied.insert(name, slice)),
                    Err(error) => {
                        tracing::warn!(slice = name, "cannot write the proxies' endpoints: {error:#}");
                        has_failed = true;
                    }
                }
            }
        }
        failures = if has_failed { failures + 1 } else { 0 };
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
    let ports: Value = list("ports").map(|port| json!({"name": port["name"], "port": port["targetPort"]})).collect();
    let slice = |family: &str| {
        let endpoint = |(name, node): (&String, &Node)| {
            let address = node.addresses.iter().find(|address| address.is_ipv6() == (family == "IPv6"))?;
            let conditions = json!({"ready": !node.is_leaving, "serving": true, "terminating": node.is_leaving});
            Some(json!({"addresses": [address], "nodeName": name, "conditions": conditions}))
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
