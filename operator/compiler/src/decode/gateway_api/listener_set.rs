//! Listeners that someone else adds to a Gateway.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::listener::{Listener, ListenerSpec};
use super::{ObjectSpec, created, strict_spec_of};
use crate::decode::{Kind, ObjectName, Problem};

#[derive(Debug, PartialEq)]
pub struct ListenerSet {
    pub created: i64,
    /// `None` if its parent is of another kind.
    pub gateway: Option<ObjectName>,
    pub listeners: Vec<Listener>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec {
    parent_ref: ObjectSpec,
    listeners: Vec<ListenerSpec>,
}

impl ListenerSet {
    pub(in crate::decode) fn decode(name: &ObjectName, manifest: &Value) -> Result<Self, Problem> {
        let spec: Spec = strict_spec_of(manifest)?;
        Ok(Self {
            created: created(manifest),
            gateway: spec.parent_ref.referent(Kind::Gateway, name),
            listeners: Listener::decode_all(spec.listeners, name)?,
        })
    }
}
