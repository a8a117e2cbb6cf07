//! Keeps the claims on hostnames, so that they outlast the operator.
//!
//! The first part is in the key `claims` of a ConfigMap, with a copy in a HostnameClaimSet, which outlasts the release.
//! Each further part is a HostnameClaimSet of its own, and both of the first say how many there are in `parts`.

mod parts;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use evenkeel_crds::HostnameClaimSet;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::Patch;
use kube::{Api, Client, Resource};
use serde_json::{Value, json};
use tokio::sync::watch;

pub(super) use self::parts::{Parts, Texts};
use super::Arguments;
use super::api::{ApiServer, applying, call, call_optional, merging, until_disturbed};
use super::watches::{Observed, Scope};

const KEY: &str = "claims";
const PARTS: &str = "parts";
/// So that something which keeps emptying the ConfigMap does not make the operator spin.
const WRITE_GAP: Duration = Duration::from_millis(200);

/// One part's text. For the first, with how many others there are, unless there are none.
type Content = (Arc<str>, Option<usize>);

fn config_map_name(arguments: &Arguments) -> String {
    format!("{}-claims", arguments.name_prefix)
}

fn set_name(arguments: &Arguments, part: usize) -> String {
    if part == 0 { arguments.name_prefix.clone() } else { format!("{}.{part}", arguments.name_prefix) }
}

fn content_of(texts: &Texts, part: usize) -> Content {
    (texts[part].clone(), Some(texts.len() - 1).filter(|others| part == 0 && *others > 0))
}

/// The ConfigMap comes before its copy, since the first release writes only that.
pub(super) async fn load(client: &Client, arguments: &Arguments) -> Result<Parts> {
    let sets = Api::<HostnameClaimSet>::all(client.clone());
    let get =
        async |part| anyhow::Ok(call_optional(sets.get(&set_name(arguments, part))).await?.unwrap_or_default().spec);
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), &arguments.namespace);
    let stored = call_optional(config_maps.get(&config_map_name(arguments))).await?;
    let mut data = stored.and_then(|map| map.data).unwrap_or_default();
    let (first, others) = match data.remove(KEY) {
        Some(first) => (first, data.get(PARTS).and_then(|parts| parts.parse().ok())),
        None => get(0).await.map(|copy| (copy.claims, copy.parts))?,
    };
    let mut texts = vec![first];
    for part in 1..=others.unwrap_or(0).max(0) {
        texts.push(get(part as usize).await?.claims);
    }
    Ok(Parts::read(&texts))
}

/// Writes each new text, or the latest if they come faster than that.
pub(super) async fn maintain(api: &ApiServer, arguments: &Arguments, mut texts: watch::Receiver<Texts>) -> Infallible {
    // Nothing is written before the stored claims have been read.
    let _ = texts.changed().await;
    let (mut sets, mut started) = (FuturesUnordered::new(), 0);
    let mut config_map = std::pin::pin!(maintain_config_map(api, arguments, texts.clone()));
    loop {
        let parts = texts.borrow_and_update().len();
        sets.extend(
            (std::mem::replace(&mut started, parts)..parts)
                .map(|part| maintain_set(api, arguments, part, texts.clone())),
        );
        tokio::select! {
            never = &mut config_map => return never,
            Some(never) = sets.next() => return never,
            Ok(()) = texts.changed() => {}
        }
    }
}

/// `helm upgrade --force` empties it.
async fn maintain_config_map(api: &ApiServer, arguments: &Arguments, mut texts: watch::Receiver<Texts>) -> Infallible {
    let (name, config_maps) = (config_map_name(arguments), api.local::<ConfigMap>());
    let mut edits = Scope::named::<ConfigMap>(api, &name).watch(api);
    let data_of = |(text, others): &Content| json!({KEY: text, PARTS: others.map(|others| others.to_string())});
    loop {
        let attempt = || {
            let (name, config_maps, content) = (&name, &config_maps, content_of(&texts.borrow(), 0));
            let patch = Patch::Merge(json!({"data": data_of(&content)}));
            async move { call(config_maps.patch_metadata(name, &merging(), &patch)).await.map(|_| content) }
        };
        let written = api.until_it_works("store the claims on hostnames", attempt).await;
        tokio::time::sleep(WRITE_GAP).await;
        let differs = |found: &Value| [KEY, PARTS].iter().any(|key| found["data"][key] != data_of(&written)[key]);
        loop {
            tokio::select! {
                () = until_changed(&mut texts, 0, &written) => break,
                Some(observed) = edits.next() => if matches!(observed, Observed::Present(_, it) if differs(&it.data)) {
                    break;
                },
            }
        }
    }
}

async fn maintain_set(
    api: &ApiServer,
    arguments: &Arguments,
    part: usize,
    mut texts: watch::Receiver<Texts>,
) -> Infallible {
    let (name, sets) = (&set_name(arguments, part), &Api::<HostnameClaimSet>::all(api.client.clone()));
    let task = match part {
        0 => "store the copy of the claims on hostnames".to_owned(),
        _ => format!("store part {part} of the claims on hostnames"),
    };
    loop {
        let attempt = || {
            let content = content_of(&texts.borrow(), part);
            let mut set = HostnameClaimSet::new(name, Default::default());
            set.spec.claims = content.0.to_string();
            set.spec.parts = content.1.map(|others| others as i32);
            async move { Ok((call(sets.patch_metadata(name, &applying(), &Patch::Apply(set))).await?, content)) }
        };
        let (stored, written) = api.until_it_works(&task, attempt).await;
        tokio::select! {
            () = until_changed(&mut texts, part, &written) => {}
            () = until_disturbed(sets, name, stored.meta().resource_version.clone()) => {}
        }
    }
}

async fn until_changed(texts: &mut watch::Receiver<Texts>, part: usize, written: &Content) {
    if texts.wait_for(|texts| content_of(texts, part) != *written).await.is_err() {
        std::future::pending().await
    }
}
