//! Makes the installation's GatewayClasses whenever their CRD is there.
//!
//! They are not the chart's, because Helm cannot upgrade a release that has an object whose CRD has been removed.

use std::convert::Infallible;

use anyhow::{Context, Result};
use evenkeel_compiler::decode::{CLASS_ADDRESS, Kind};
use k8s_openapi::api::networking::v1::IngressClass;
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tokio::sync::watch;

use super::Arguments;
use super::api::{ApiServer, FIELD_MANAGER, call, call_optional};
use super::operator_status::Progress;
use super::watches::LOOK_EVERY;

/// Their names, each with where its Gateways' addresses come from.
pub(super) fn wanted(arguments: &Arguments) -> Vec<(String, &'static str)> {
    let Some(name) = &arguments.gateway_class else { return Vec::new() };
    let own = arguments.own_addresses.are_allowed().then(|| (format!("{name}-own-address"), "service"));
    [(name.clone(), "nodes")].into_iter().chain(own).collect()
}

pub(super) async fn maintain(
    api: &ApiServer,
    arguments: &Arguments,
    mut progress: watch::Receiver<Progress>,
) -> Infallible {
    let Some(name) = &arguments.gateway_class else { return std::future::pending().await };
    let wanted = wanted(arguments);
    loop {
        // An install that has its controller name would serve them.
        let _ = progress.wait_for(|progress| progress.is_serving && progress.rival_class.is_none()).await;
        let make = || make_missing(&api.client, name, arguments.rules.controller_name(), &wanted);
        api.until_it_works("make the GatewayClasses", make).await;
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// With the version that is served. `None` when there is no CRD.
async fn list(client: &Client) -> Result<Option<(ApiResource, Vec<DynamicObject>)>> {
    for resource in Kind::GatewayClass.resources() {
        if let Some(list) = call_optional(Api::all_with(client.clone(), &resource).list(&ListParams::default())).await?
        {
            return Ok(Some((resource, list.items)));
        }
    }
    Ok(None)
}

/// One that is there already is left as it is, whoever made it.
async fn make_missing(client: &Client, ingress_class: &str, controller: &str, wanted: &[(String, &str)]) -> Result<()> {
    let Some((resource, existing)) = list(client).await? else { return Ok(()) };
    let classes = Api::<DynamicObject>::all_with(client.clone(), &resource);
    for (name, address) in wanted.iter().filter(|(name, _)| existing.iter().all(|class| class.name_any() != *name)) {
        // The owner takes it along at uninstall.
        let named = ListParams::default().fields(&format!("metadata.name={ingress_class}"));
        let owner = call(Api::<IngressClass>::all(client.clone()).list(&named)).await?.items.pop();
        let owner = owner.with_context(|| format!("there is no IngressClass {ingress_class} to own them"))?;
        let class = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": name, "annotations": {CLASS_ADDRESS: address}, "ownerReferences": [owner.owner_ref(&())]},
            "spec": {"controllerName": controller},
        });
        call(classes.patch(name, &PatchParams::apply(FIELD_MANAGER), &Patch::Apply(class))).await?;
    }
    Ok(())
}
