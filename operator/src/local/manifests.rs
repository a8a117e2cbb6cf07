//! Finds the objects that matter in a manifest file.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use evenkeel_config::host;
use serde_json::Value;

use super::yaml;
use crate::objects::{self, Decoded, Kind, ObjectId, ObjectName, TLS_TYPE};

pub(crate) type Objects = BTreeMap<ObjectId, Decoded>;

/// An error means that it is not even known which objects the file holds.
pub(crate) fn parse(bytes: &[u8]) -> Result<Objects> {
    let mut objects = Objects::new();
    for (index, document) in yaml::documents(bytes)?.iter().enumerate() {
        collect(document, &mut objects).with_context(|| format!("document {}", index + 1))?;
    }
    Ok(objects)
}

fn collect(manifest: &Value, objects: &mut Objects) -> Result<()> {
    let text = |field| manifest[field].as_str().with_context(|| format!("{field} is missing"));
    let (api_version, kind_name) = (text("apiVersion")?, text("kind")?);
    if let Some(items) = manifest["items"].as_array().filter(|_| kind_name.ends_with("List")) {
        return items.iter().try_for_each(|item| collect(item, objects));
    }
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let Some(kind) =
        Kind::ALL.into_iter().find(|kind| kind.resource().kind == kind_name && kind.resource().group == group)
    else {
        ensure!(
            group != "evenkeel.io",
            "{kind_name:?} is not a kind of evenkeel.io, which has TenantPolicy and TimeoutProfile"
        );
        return Ok(());
    };
    if kind == Kind::Secret && manifest["type"] != TLS_TYPE {
        return Ok(());
    }

    let namespace = if kind.is_namespaced() { name_in(manifest, "namespace")?.unwrap_or("default") } else { "" };
    let id = kind.id(ObjectName::new(namespace, name_in(manifest, "name")?.context("metadata.name is missing")?));
    let object = if kind.has_version(api_version) {
        objects::decode(&id, manifest)
    } else {
        Err(format!("apiVersion must be {}", kind.resource().api_version))
    };
    // As with kubectl, the last one wins.
    objects.insert(id, object);
    Ok(())
}

/// Names go into metric labels, and no API server has checked these.
fn name_in<'a>(manifest: &'a Value, field: &str) -> Result<Option<&'a str>> {
    match &manifest["metadata"][field] {
        Value::Null => Ok(None),
        Value::String(name) if name.is_empty() => Ok(None),
        Value::String(name)
            if !name.starts_with('[') && host::canonical(name).is_some_and(|canonical| canonical == *name) =>
        {
            Ok(Some(name))
        }
        other => bail!("metadata.{field}: {other} must be a name of lower-case letters, digits, '-' and '.'"),
    }
}
