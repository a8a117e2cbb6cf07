//! Finds the objects that matter in a manifest that no API server has seen.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use evenkeel_config::host;
use serde_json::Value;

use super::{
    CONTROLLER, Class, Decoded, GatewayClass, Kind, Labels, Object, ObjectId, ObjectName, Reason, Secret, Unreadable,
};

/// The operator writes these itself, and they come along in a dump of a cluster.
const OPERATORS_KINDS: [&str; 3] = ["AppliedTenantPolicy", "OperatorStatus", "HostnameClaimSet"];

pub type Objects = BTreeMap<ObjectId, Decoded>;

pub struct Manifest {
    pub id: ObjectId,
    pub value: Value,
}

fn is_incidental(kind: Kind, manifest: &Value) -> bool {
    kind == Kind::ConfigMap || kind == Kind::Secret && !Secret::is_for_tls(manifest)
}

impl Manifest {
    /// It is none of Evenkeel's business, nor is any fault in it, unless something names it.
    pub fn is_incidental(&self) -> bool {
        is_incidental(self.id.kind, &self.value)
    }

    /// Those of Evenkeel's concern: one, none, or the items of a List.
    pub fn all_in(document: Value) -> Result<Vec<Self>> {
        let mut manifests = Vec::new();
        collect(document, &mut manifests)?;
        Ok(manifests)
    }

    pub fn decode(&self) -> Decoded {
        let (resource, api_version) = (self.id.kind.resource(), self.value["apiVersion"].as_str().unwrap_or_default());
        if self.value["kind"] != resource.kind {
            Err(Reason::Invalid.in_field("kind", format!("must be {}", resource.kind)))
        } else if !self.id.kind.has_version(api_version) {
            Err(Reason::Invalid.in_field("apiVersion", format!("must be {}", resource.api_version)))
        } else {
            super::decode(&self.id, &self.value)
        }
    }
}

/// Adds what a cluster with the chart installed would have: the namespaces, and the classes.
pub fn with_implied(mut objects: Objects) -> Objects {
    let namespaces: Vec<_> =
        objects.keys().filter(|id| id.kind.is_namespaced()).map(|id| id.name.namespace.clone()).collect();
    for name in namespaces {
        objects.entry(Kind::Namespace.cluster_id(&name)).or_insert_with(|| Ok(super::namespace(&name, Labels::new())));
    }
    let class = Object::IngressClass(Class { controller: CONTROLLER.to_owned(), ..Class::default() });
    objects.entry(Kind::IngressClass.cluster_id(&"evenkeel".into())).or_insert(Ok(class));
    let class = Object::GatewayClass(GatewayClass {
        controller: CONTROLLER.to_owned(),
        has_own_addresses: false,
        refusal: None,
    });
    objects.entry(Kind::GatewayClass.cluster_id(&"evenkeel".into())).or_insert(Ok(class));
    objects
}

fn collect(mut value: Value, manifests: &mut Vec<Manifest>) -> Result<()> {
    ensure!(
        value.is_object(),
        Unreadable::new("it is not a Kubernetes object", "give it apiVersion, kind and metadata")
    );
    let text = |field| {
        value[field]
            .as_str()
            .map(str::to_owned)
            .ok_or_else(|| Unreadable::new(format!("{field} is missing"), "every object needs one"))
    };
    let (api_version, kind_name) = (text("apiVersion")?, text("kind")?);
    if let Some(item_kind) = kind_name.strip_suffix("List")
        && let Some(items) = value.get_mut("items").and_then(Value::as_array_mut)
    {
        for (index, mut item) in std::mem::take(items).into_iter().enumerate() {
            // The API server leaves these out of the items of an IngressList and the like.
            if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
                fields.entry("apiVersion").or_insert_with(|| api_version.as_str().into());
                fields.entry("kind").or_insert_with(|| item_kind.into());
            }
            collect(item, manifests).with_context(|| format!("items[{index}]"))?;
        }
        return Ok(());
    }
    let Some(kind) = kind_meant(&api_version, &kind_name)? else { return Ok(()) };
    let can_be_named = matches!((name_in(&value, "name"), name_in(&value, "namespace")), (Ok(Some(_)), Ok(_)));
    if is_incidental(kind, &value) && !can_be_named {
        return Ok(());
    }
    fill_in_empty_strings(&mut value);
    let namespace = if kind.is_namespaced() { name_in(&value, "namespace")?.unwrap_or("default") } else { "" };
    let name = name_in(&value, "name")?
        .ok_or_else(|| Unreadable::new("metadata.name is missing", format!("name the {kind_name}")))?;
    manifests.push(Manifest { id: kind.id(ObjectName::new(namespace, name)), value });
    Ok(())
}

/// In a map of strings, the API server takes a key with no value to have an empty one.
fn fill_in_empty_strings(manifest: &mut Value) {
    const MAPS: [&str; 5] = ["/metadata/annotations", "/metadata/labels", "/spec/selector", "/data", "/stringData"];
    for pointer in MAPS {
        let map = manifest.pointer_mut(pointer).and_then(Value::as_object_mut);
        for value in map.into_iter().flat_map(|map| map.values_mut()).filter(|value| value.is_null()) {
            *value = "".into();
        }
    }
}

/// A near miss counts, so that it is refused and not taken for someone else's kind. Knative's Service is no near miss.
fn kind_meant(api_version: &str, name: &str) -> Result<Option<Kind>> {
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let is_ours = group.starts_with("evenkeel");
    let is_meant = |kind: &Kind| {
        let resource = kind.resource();
        if *kind == Kind::ConfigMap {
            // Nearly all of them are someone else's.
            resource.api_version == api_version && resource.kind == name
        } else if resource.group == group {
            strsim::osa_distance(&resource.kind.to_lowercase(), &name.to_lowercase()) <= 1
        } else {
            resource.kind == name && (is_ours || !group.contains('.') || group.ends_with("networking.k8s.io"))
        }
    };
    let kind = Kind::ALL.into_iter().find(is_meant);
    ensure!(
        kind.is_some() || !is_ours || name.ends_with("List") || OPERATORS_KINDS.contains(&name),
        Unreadable::new(
            format!("{name:?} is not a kind of evenkeel.io"),
            "use TenantPolicy, TimeoutProfile or RoutePolicy"
        )
    );
    Ok(kind)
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
