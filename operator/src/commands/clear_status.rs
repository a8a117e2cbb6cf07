//! `evenkeel clear-status`: after an uninstall, no operator is left to say that objects are no longer programmed.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use evenkeel_compiler::decode::{CONTROLLER, Kind};
use futures_util::{StreamExt, stream};
use k8s_openapi::api::networking::v1::IngressClass;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::access::with_timeout;
use super::cluster::for_each;
use crate::output;

const WRITES_AT_ONCE: usize = 32;
const EXAMPLES: &str = "\
Examples:
  evenkeel clear-status --gateway-class evenkeel";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// The controller name of the install that is gone.
    #[arg(long, value_name = "NAME", default_value = CONTROLLER)]
    controller_name: String,
    /// A GatewayClass that went with it. May be repeated.
    #[arg(long = "gateway-class", value_name = "NAME")]
    gateway_classes: Vec<String>,
}

/// An object, with the version of its kind that the cluster serves.
type Listed = (ApiResource, DynamicObject);

pub(crate) async fn run(arguments: Arguments) -> Result<()> {
    let client = Client::try_default().await.context("cannot find a cluster")?;
    let of_installs = ListParams::default().labels("app.kubernetes.io/name=evenkeel");
    let installs = with_timeout(Api::<IngressClass>::all(client.clone()).list(&of_installs)).await;
    let mut installs = installs.context("cannot list IngressClasses")?.items;
    installs.retain(|class| class.metadata.deletion_timestamp.is_none());
    let has_the_name = |class: &&IngressClass| {
        class.spec.as_ref().and_then(|it| it.controller.as_ref()) == Some(&arguments.controller_name)
    };
    if let Some(class) = installs.iter().find(has_the_name) {
        return output::print(&format!(
            "The install with IngressClass {} is there. Nothing changed.\n",
            class.name_any()
        ));
    }

    let mut objects = gateways_and_sets(&client, &arguments).await?;
    // All installs share these, and one that remains keeps their status right.
    if installs.is_empty() {
        objects.extend(list(&client, Kind::TenantPolicy).await?);
        objects.extend(list(&client, Kind::TimeoutProfile).await?);
    }
    let writes =
        objects.iter().filter_map(|listed| Some(write(&client, listed, unprogrammed(&listed.1.data["status"])?)));
    let outcomes: Vec<_> = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
    let changed = outcomes.into_iter().collect::<Result<Vec<()>>>()?.len();
    output::print(&format!("Objects that no longer say Programmed: {changed}.\n"))
}

async fn gateways_and_sets(client: &Client, arguments: &Arguments) -> Result<Vec<Listed>> {
    let mut classes: BTreeSet<_> = arguments.gateway_classes.iter().cloned().collect();
    for (_, class) in list(client, Kind::GatewayClass).await? {
        if class.data["spec"]["controllerName"] == arguments.controller_name {
            classes.insert(class.name_any());
        } else {
            classes.remove(&class.name_any());
        }
    }
    let mut gateways = list(client, Kind::Gateway).await?;
    gateways.retain(|(_, it)| it.data["spec"]["gatewayClassName"].as_str().is_some_and(|name| classes.contains(name)));
    let parents: BTreeSet<_> =
        gateways.iter().map(|(_, it)| (it.metadata.namespace.as_deref(), it.metadata.name.as_deref())).collect();
    let mut sets = list(client, Kind::ListenerSet).await?;
    sets.retain(|(_, set)| {
        let parent = &set.data["spec"]["parentRef"];
        parents.contains(&(parent["namespace"].as_str().or(set.metadata.namespace.as_deref()), parent["name"].as_str()))
    });
    gateways.extend(sets);
    Ok(gateways)
}

/// Empty for a kind that has no CRD.
async fn list(client: &Client, kind: Kind) -> Result<Vec<Listed>> {
    for resource in kind.resources() {
        let (api, mut objects) = (Api::all_with(client.clone(), &resource), Vec::new());
        let listed = for_each(&api, |object| objects.push((resource.clone(), object))).await;
        if listed.with_context(|| format!("cannot list {}", resource.plural))? {
            return Ok(objects);
        }
    }
    Ok(Vec::new())
}

/// As a merge patch. `None` when nothing in the status says Programmed.
fn unprogrammed(status: &Value) -> Option<Value> {
    let mut patch = status.clone();
    let mut has_changed = unprogram(&mut patch);
    for listener in patch.get_mut("listeners").and_then(Value::as_array_mut).into_iter().flatten() {
        has_changed |= unprogram(listener);
    }
    for counts in ["proxies", "installs"].into_iter().filter(|field| status.get(field).is_some()) {
        patch[counts] = Value::Null;
    }
    has_changed.then_some(patch)
}

/// Returns whether it said Programmed.
fn unprogram(status: &mut Value) -> bool {
    let mut conditions = status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten();
    let Some(condition) = conditions.find(|it| it["type"] == "Programmed" && it["status"] == "True") else {
        return false;
    };
    condition["status"] = json!("False");
    condition["reason"] = json!("Pending");
    condition["message"] = json!("Evenkeel has been uninstalled");
    condition["lastTransitionTime"] = json!(format!("{:.0}", Timestamp::now()));
    true
}

async fn write(client: &Client, (resource, object): &Listed, status: Value) -> Result<()> {
    let api = match &object.metadata.namespace {
        Some(namespace) => Api::<DynamicObject>::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    };
    let (name, patch) = (object.name_any(), Patch::Merge(json!({"status": status})));
    let writing = async {
        match api.patch_status(&name, &PatchParams::default(), &patch).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            outcome => outcome.map(drop),
        }
    };
    with_timeout(writing).await.with_context(|| format!("cannot write the status of {} {name}", resource.kind))
}
