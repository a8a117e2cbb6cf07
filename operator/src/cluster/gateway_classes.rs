//! Makes the installation's GatewayClasses whenever their CRD is there.
//!
//! They are not the chart's, because Helm cannot upgrade a release that has an object whose CRD has been removed.

use std::convert::Infallible;

use anyhow::{Context, Result};
use k8s_openapi::api::networking::v1::IngressClass;
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::watches::{LOOK_EVERY, is_undefined};
use super::{Arguments, FIELD_MANAGER, call, until_it_works};
use crate::objects::{CLASS_ADDRESS, CONTROLLER, Kind};

pub(super) async fn maintain(client: &Client, arguments: &Arguments) -> Infallible {
    let Some(name) = &arguments.gateway_class else { return std::future::pending().await };
    let own = arguments.own_addresses.are_allowed().then(|| (format!("{name}-own-address"), "service"));
    let wanted: Vec<_> = [(name.clone(), "nodes")].into_iter().chain(own).collect();
    loop {
        until_it_works("make the GatewayClasses", || make_missing(client, name, &wanted)).await;
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// One that is there already is left as it is, whoever made it.
async fn make_missing(client: &Client, ingress_class: &str, wanted: &[(String, &str)]) -> Result<()> {
    let resource = Kind::GatewayClass.resource();
    let classes = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let list = async {
        match classes.list(&ListParams::default()).await {
            Err(error) if is_undefined(&error) => Ok(None),
            other => other.map(Some),
        }
    };
    let Some(existing) = call(list).await? else { return Ok(()) };
    for (name, address) in wanted.iter().filter(|(name, _)| existing.iter().all(|class| class.name_any() != *name)) {
        // The owner takes it along at uninstall.
        let named = ListParams::default().fields(&format!("metadata.name={ingress_class}"));
        let owner = call(Api::<IngressClass>::all(client.clone()).list(&named)).await?.items.pop();
        let owner = owner.with_context(|| format!("there is no IngressClass {ingress_class} to own them"))?;
        let class = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": name, "annotations": {CLASS_ADDRESS: address}, "ownerReferences": [owner.owner_ref(&())]},
            "spec": {"controllerName": CONTROLLER},
        });
        call(classes.patch(name, &PatchParams::apply(FIELD_MANAGER), &Patch::Apply(class))).await?;
    }
    Ok(())
}
