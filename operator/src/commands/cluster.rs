//! Reads a cluster's objects once, with the caller's own rights.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use evenkeel_compiler::decode::{self, Decoded, Kind, ObjectId, ObjectName, Objects};
use evenkeel_compiler::{Claims, Compiler, Rules};

use futures_util::{StreamExt, stream};
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::access::with_timeout;

const PAGE: u32 = 500;
const FETCHES_AT_ONCE: usize = 16;

/// Without the kinds that are read by name, or that the cluster does not have.
pub(super) async fn list(client: &Client, is_wanted: impl Fn(Kind) -> bool) -> Result<Objects> {
    let mut objects = Objects::new();
    for kind in Kind::ALL.into_iter().filter(|kind| !kind.is_read_by_name() && is_wanted(*kind)) {
        objects.append(&mut list_kind(client, kind, None).await?);
    }
    Ok(objects)
}

pub(super) async fn list_kind(client: &Client, kind: Kind, namespace: Option<&str>) -> Result<Objects> {
    let mut objects = Objects::new();
    for resource in kind.resources() {
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
            None => Api::all_with(client.clone(), &resource),
        };
        let listed = for_each(&api, |item| {
            let id = kind.id(ObjectName::new(item.namespace().unwrap_or_default(), item.name_any()));
            objects.insert(id.clone(), decode::decode(&id, &json!(item)));
        });
        if listed.await.with_context(|| format!("cannot list {}", resource.plural))? {
            break;
        }
    }
    Ok(objects)
}

/// Adds the Secrets and ConfigMaps that the objects name, and those that these name. Returns what could not be read.
pub(super) async fn fetch_named(client: &Client, rules: &Rules, objects: &mut Objects) -> Vec<String> {
    let mut compiler = Compiler::new(rules.clone(), Claims::new());
    objects.iter().for_each(|(id, object)| compiler.set(id, Some(object.clone())));
    let (mut tried, mut failures) = (BTreeSet::new(), Vec::new());
    loop {
        let named = compiler.compile().named.into_iter().filter_map(|(id, is_named)| is_named.then_some(id));
        let wanted: Vec<_> = named.filter(|id| tried.insert(id.clone())).collect();
        if wanted.is_empty() {
            return failures;
        }
        let fetches = wanted.into_iter().map(async |id| (fetch(client, &id).await, id));
        for (object, id) in stream::iter(fetches).buffered(FETCHES_AT_ONCE).collect::<Vec<_>>().await {
            match object {
                Ok(object) => {
                    compiler.set(&id, object.clone());
                    objects.extend(object.map(|object| (id, object)));
                }
                Err(error) => failures.push(format!("cannot read {id}: {error:#}")),
            }
        }
    }
}

async fn fetch(client: &Client, id: &ObjectId) -> Result<Option<Decoded>> {
    if !id.name.is_valid() {
        return Ok(None);
    }
    let ObjectName { namespace, name } = &id.name;
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &id.kind.resource());
    let Some(object) = with_timeout(api.get_opt(name)).await? else { return Ok(None) };
    Ok(Some(decode::decode(id, &json!(object))))
}

/// Returns whether the cluster serves such objects.
pub(super) async fn for_each(api: &Api<DynamicObject>, mut take: impl FnMut(DynamicObject)) -> Result<bool> {
    let mut params = ListParams::default().limit(PAGE);
    loop {
        let page = with_timeout(async {
            match api.list(&params).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                page => page.map(Some),
            }
        });
        let Some(page) = page.await? else { return Ok(false) };
        page.items.into_iter().for_each(&mut take);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(true);
        }
    }
}
