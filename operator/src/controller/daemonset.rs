//! Keeps the DaemonSet as the chart's ConfigMap describes it. That ConfigMap also owns it, so it goes at uninstall
//! and not when the operator does.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{Stream, StreamExt, stream};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject, Patch, PostParams};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::Arguments;
use super::api::{ApiServer, FIELD_MANAGER, applying, call};
use super::rollout::{CHECKSUM, IMAGE, ProxyVersion};
use super::watches::{Observed, Scope, Watch};

const MANIFEST: &str = "daemonset.json";
/// Names the Deployment whose image the proxies get. The first release's ConfigMap has none.
const IMAGE_FROM: &str = "imageFrom";
/// The objects of a release are applied one by one, so for this long they may disagree.
const SETTLING_TIME: Duration = Duration::from_secs(5);
/// What `kubectl rollout restart` sets. To take it away would restart the pods a second time.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub(super) async fn maintain(api: &ApiServer, arguments: &Arguments) -> Infallible {
    let name = arguments.proxy_name();
    let scopes = [
        Scope::named::<DaemonSet>(api, &name),
        Scope::named::<ConfigMap>(api, &name),
        Scope::named::<Deployment>(api, &arguments.rollout_name()),
    ];
    let mut edits = pin!(stream::select_all(scopes.map(|scope| Box::pin(edits_of(scope.watch(api))))));
    loop {
        tokio::select! {
            () = api.until_it_works("apply the DaemonSet", || apply(api, &name)) => drop(edits.next().await),
            _ = edits.next() => {}
        }
    }
}

/// Changes to anything but the object's status.
fn edits_of(watch: Watch) -> impl Stream<Item = ()> {
    let mut last = None;
    watch.filter_map(move |observed| {
        let now = match observed {
            Observed::Present(_, object) => {
                let DynamicObject { metadata, data, .. } = *object;
                Some((metadata.generation, metadata.labels, metadata.owner_references, data["data"].clone()))
            }
            Observed::Gone(_) => None,
            Observed::Listed | Observed::Failed => return std::future::ready(None),
        };
        std::future::ready((std::mem::replace(&mut last, now) != last).then_some(()))
    })
}

async fn apply(api: &ApiServer, name: &str) -> Result<()> {
    let (daemon_sets, config_maps) = (api.local_untyped::<DaemonSet>(), api.local_untyped::<ConfigMap>());
    let owner = call(config_maps.get_opt(name)).await?;
    let Some(owner) = owner.filter(|owner| owner.metadata.deletion_timestamp.is_none()) else { return Ok(()) };
    let manifest =
        owner.data["data"][MANIFEST].as_str().with_context(|| format!("ConfigMap {name} has no {MANIFEST}"))?;
    let mut wanted: DynamicObject =
        serde_json::from_str(manifest).with_context(|| format!("{MANIFEST} of ConfigMap {name}"))?;
    wanted.metadata.owner_references = Some(Vec::from_iter(owner.owner_ref(&ApiResource::erase::<ConfigMap>(&()))));
    if let Some(deployment) = owner.data["data"][IMAGE_FROM].as_str() {
        take_image(api, deployment, &mut wanted).await?;
    }

    let mut live = call(daemon_sets.patch(name, &applying(), &Patch::Apply(&wanted))).await?;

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

async fn take_image(api: &ApiServer, name: &str, daemon_set: &mut DynamicObject) -> Result<()> {
    let deployment = call(api.local::<Deployment>().get_opt(name)).await?;
    let checksum = daemon_set.annotations().get(CHECKSUM).map(String::as_str);
    let version = deployment.as_ref().and_then(ProxyVersion::wanted_by);
    let Some(ProxyVersion { image, .. }) = version.filter(|version| Some(version.checksum) == checksum) else {
        tokio::time::sleep(SETTLING_TIME).await;
        bail!("Deployment {name}, which names the proxies' image, is missing or is from another render of the chart");
    };
    daemon_set.annotations_mut().insert(IMAGE.to_owned(), image.to_owned());
    for field in ["initContainers", "containers"] {
        let containers = daemon_set.data.pointer_mut(&format!("/spec/template/spec/{field}"));
        for container in containers.and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
        {
            container.insert("image".to_owned(), image.into());
        }
    }
    Ok(())
}
