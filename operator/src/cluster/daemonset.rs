//! Keeps the DaemonSet as the chart's ConfigMap describes it. That ConfigMap also owns it, so it goes at uninstall
//! and not when the operator does.

use std::convert::Infallible;
use std::pin::pin;

use anyhow::{Context, Result};
use futures_util::{Stream, StreamExt, stream};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde_json::{Value, json};

use super::{Arguments, FIELD_MANAGER, call, until_it_works, watches};

const MANIFEST: &str = "daemonset.json";
/// What `kubectl rollout restart` sets. To take it away would restart the pods a second time.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub(super) async fn maintain(client: &Client, arguments: &Arguments) -> Infallible {
    let (name, namespace) = (arguments.proxy_name(), &arguments.namespace);
    // Untyped, so that fields newer than our Kubernetes types pass through.
    let daemon_sets = Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<DaemonSet>(&()));
    let config_maps = Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<ConfigMap>(&()));
    let mut edits = pin!(stream::select(edits_of(daemon_sets.clone(), &name), edits_of(config_maps.clone(), &name)));
    loop {
        tokio::select! {
            () = until_it_works("apply the DaemonSet", || apply(&config_maps, &daemon_sets, &name)) => drop(edits.next().await),
            _ = edits.next() => {}
        }
    }
}

/// Changes to anything but the object's status.
fn edits_of(api: Api<DynamicObject>, name: &str) -> impl Stream<Item = ()> + use<> {
    let mut last = None;
    watches::follow(api, watcher::Config::default().fields(&format!("metadata.name={name}"))).filter_map(move |event| {
        let now = match event {
            Event::Apply(DynamicObject { metadata, data, .. }) => {
                Some((metadata.generation, metadata.labels, metadata.owner_references, data["data"].clone()))
            }
            _ => None,
        };
        let is_edit = now.is_none() || now != last;
        last = now;
        std::future::ready(is_edit.then_some(()))
    })
}

async fn apply(config_maps: &Api<DynamicObject>, daemon_sets: &Api<DynamicObject>, name: &str) -> Result<()> {
    let owner = call(config_maps.get_opt(name)).await?;
    let Some(owner) = owner.filter(|owner| owner.metadata.deletion_timestamp.is_none()) else { return Ok(()) };
    let manifest =
        owner.data["data"][MANIFEST].as_str().with_context(|| format!("ConfigMap {name} has no {MANIFEST}"))?;
    let mut wanted: DynamicObject =
        serde_json::from_str(manifest).with_context(|| format!("{MANIFEST} of ConfigMap {name}"))?;
    wanted.metadata.owner_references = Some(Vec::from_iter(owner.owner_ref(&ApiResource::erase::<ConfigMap>(&()))));

    let params = PatchParams::apply(FIELD_MANAGER).force();
    let mut live = call(daemon_sets.patch(name, &params, &Patch::Apply(&wanted))).await?;

    // Applying restores our fields but leaves what others have added, such as a node selector. Replacing the spec
    // removes that, and stores nothing when there is no difference.
    let restarted_at = live.data["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT].clone();
    live.data = json!({"spec": wanted.data["spec"]});
    if restarted_at != Value::Null {
        live.data["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT] = restarted_at;
    }
    let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
    call(daemon_sets.replace(name, &params, &live)).await.map(drop)
}
