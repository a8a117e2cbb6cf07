//! What a route attaches to.

use evenkeel_config::Name;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{GROUP, referent};
use crate::decode::{Kind, ObjectId, ObjectName};

#[derive(Clone, Debug, PartialEq)]
pub struct ParentRef {
    /// A Gateway or a ListenerSet.
    pub parent: ObjectId,
    pub section: Option<Name>,
    pub port: Option<u16>,
    names_namespace: bool,
    pub field: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ParentSpec {
    group: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: String,
    section_name: Option<Name>,
    port: Option<u16>,
}

impl ParentRef {
    pub(crate) fn to_all_of(gateway: ObjectName) -> Self {
        Self {
            parent: Kind::Gateway.id(gateway),
            section: None,
            port: None,
            names_namespace: false,
            field: "spec".to_owned(),
        }
    }

    /// Parents of other kinds are left to their own controllers.
    pub(super) fn decode_all(specs: Vec<ParentSpec>, route: &ObjectName) -> Vec<Self> {
        let decode = |(index, spec): (usize, ParentSpec)| {
            let as_kind = |kind: Kind| {
                Some(kind.id(referent(kind, [&spec.group, &spec.kind, &spec.namespace], &spec.name, route)?))
            };
            Some(Self {
                parent: as_kind(Kind::Gateway).or_else(|| as_kind(Kind::ListenerSet))?,
                section: spec.section_name,
                port: spec.port,
                names_namespace: spec.namespace.is_some(),
                field: format!("spec.parentRefs[{index}]"),
            })
        };
        specs.into_iter().enumerate().filter_map(decode).collect()
    }

    /// As the API server stores it.
    pub fn to_json(&self) -> Value {
        let ObjectId { kind, name } = &self.parent;
        let mut reference = json!({
            "group": GROUP,
            "kind": kind.name(),
            "namespace": self.names_namespace.then_some(&name.namespace),
            "name": name.name,
            "sectionName": self.section,
            "port": self.port,
        });
        if let Some(fields) = reference.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        reference
    }
}
