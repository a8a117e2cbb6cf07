//! Gateway API's kinds. Only the fields that are honoured have types here, and any other is reported.

mod backend_ref;
mod backend_tls_policy;
mod cors;
mod external_auth;
mod filters;
mod gateway;
mod layer_4;
mod listener;
mod listener_set;
mod matches;
mod parent;
mod route;
mod rule_options;

use evenkeel_config::{HostPattern, Name, WildcardDepth};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::backend_tls_policy::BackendTlsPolicy;
pub use self::gateway::{ClientValidation, Gateway, Infrastructure};
pub(crate) use self::layer_4::relaying;
pub use self::listener::{Admits, Listener, Protocol};
pub use self::listener_set::ListenerSet;
pub use self::parent::ParentRef;
pub(super) use self::route::decode_route;
use super::{Kind, ObjectId, ObjectName, Problem, Reason, annotation_field, created, host_pattern, mistyped_spec};

pub const GROUP: &str = "gateway.networking.k8s.io";
pub const CLASS_ADDRESS: &str = "evenkeel.io/address";

#[derive(Clone, Debug, PartialEq)]
pub struct GatewayClass {
    pub controller: String,
    /// Each of its Gateways gets a Service, in place of a share of the nodes' ports.
    pub has_own_addresses: bool,
    pub refusal: Option<Problem>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct ReferenceGrant {
    from: Vec<Referrer>,
    to: Vec<Referent>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
struct Referrer {
    group: String,
    kind: String,
    namespace: Name,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
struct Referent {
    group: String,
    kind: String,
    name: Option<Name>,
}

/// A reference to another object, whose kind has a default.
#[derive(Deserialize, JsonSchema)]
struct ObjectSpec {
    group: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: String,
}

/// Where a bundle of authorities is.
#[derive(Clone, Debug, PartialEq)]
pub struct AuthorityRef {
    pub field: String,
    /// `None` unless it is a ConfigMap or a Secret.
    pub object: Option<ObjectId>,
}

impl ObjectSpec {
    fn referent(&self, wanted: Kind, from: &ObjectName) -> Option<ObjectName> {
        referent(wanted, [&self.group, &self.kind, &self.namespace], &self.name, from)
    }

    fn as_authorities(specs: &[Self], field: &str, from: &ObjectName) -> Vec<AuthorityRef> {
        let decode = |(index, spec): (usize, &Self)| AuthorityRef {
            field: format!("{field}[{index}].name"),
            object: [Kind::ConfigMap, Kind::Secret]
                .into_iter()
                .find_map(|kind| Some(kind.id(spec.referent(kind, from)?))),
        };
        specs.iter().enumerate().map(decode).collect()
    }
}

impl GatewayClass {
    pub(super) fn decode(manifest: &Value) -> Self {
        let address = manifest["metadata"]["annotations"][CLASS_ADDRESS].as_str();
        let refusal = if !manifest["spec"]["parametersRef"].is_null() {
            let why = "spec.parametersRef is not supported; the chart's values configure Evenkeel";
            Some(Reason::InvalidParameters.because(why).at("spec.parametersRef.name"))
        } else {
            let is_known = matches!(address, None | Some("nodes" | "service"));
            let why = format!("the annotation {CLASS_ADDRESS} must be \"nodes\" or \"service\"");
            (!is_known).then(|| Reason::InvalidParameters.because(why).at(annotation_field(CLASS_ADDRESS)))
        };
        Self {
            controller: manifest["spec"]["controllerName"].as_str().unwrap_or_default().to_owned(),
            has_own_addresses: address == Some("service"),
            refusal,
        }
    }
}

impl ReferenceGrant {
    /// A misspelled `name` would widen it, so here an unknown field is an error.
    pub(super) fn decode(manifest: &Value) -> Result<Self, Problem> {
        strict_spec_of(manifest)
    }

    pub fn referring_namespaces(&self) -> impl Iterator<Item = &Name> {
        self.from.iter().map(|referrer| &referrer.namespace)
    }

    /// `to` is a Service, a Secret or a ConfigMap in the grant's own namespace.
    pub fn permits(&self, from: &ObjectId, to: &ObjectId) -> bool {
        let is_from = |referrer: &Referrer| {
            referrer.group == GROUP && referrer.kind == from.kind.name() && referrer.namespace == from.name.namespace
        };
        let is_to = |referent: &Referent| {
            referent.group.is_empty()
                && referent.kind == to.kind.name()
                && referent.name.as_ref().is_none_or(|name| *name == to.name.name)
        };
        self.from.iter().any(is_from) && self.to.iter().any(is_to)
    }
}

/// The fields of a kind's spec that are honoured. A GatewayClass has no type, and so no schema.
pub(super) fn spec_schema(kind: Kind, generator: SchemaGenerator) -> Option<Schema> {
    Some(match kind {
        Kind::ReferenceGrant => generator.into_root_schema_for::<ReferenceGrant>(),
        Kind::Gateway => generator.into_root_schema_for::<gateway::Spec>(),
        Kind::ListenerSet => generator.into_root_schema_for::<listener_set::Spec>(),
        Kind::BackendTlsPolicy => generator.into_root_schema_for::<backend_tls_policy::Spec>(),
        Kind::TlsRoute | Kind::TcpRoute | Kind::UdpRoute => generator.into_root_schema_for::<layer_4::Spec>(),
        Kind::HttpRoute => generator.into_root_schema_for::<route::Spec<matches::HttpMatch>>(),
        Kind::GrpcRoute => generator.into_root_schema_for::<route::Spec<matches::GrpcMatch>>(),
        _ => return None,
    })
}

/// With the paths of the fields that `S` does not know, such as `spec.rules[0].timeout`.
fn spec_of<S: DeserializeOwned>(manifest: &Value) -> Result<(S, Vec<String>), Problem> {
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path<'_>| unknown.push(field_of(&path));
    let spec = without_nulls(&manifest["spec"]);
    let spec = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&spec, &mut note));
    Ok((spec.map_err(mistyped_spec)?, unknown))
}

/// For a kind in which a field that is not known is an error.
fn strict_spec_of<S: DeserializeOwned>(manifest: &Value) -> Result<S, Problem> {
    let (spec, unknown) = spec_of(manifest)?;
    let Some(first) = unknown.first() else { return Ok(spec) };
    Err(Reason::Invalid.because(format!("{}: unknown field", unknown.join(", "))).at(first).for_unknown(unknown))
}

fn field_of(path: &serde_ignored::Path<'_>) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => "spec".to_owned(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_of(parent)),
        Path::Map { parent, key } => format!("{}.{key}", field_of(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => field_of(parent),
    }
}

/// The API server drops them, and a file may have them.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let fields = fields.iter().filter(|(_, value)| !value.is_null());
            Value::Object(fields.map(|(name, value)| (name.clone(), without_nulls(value))).collect())
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

fn hostname(text: &str) -> Result<HostPattern, String> {
    Ok(match host_pattern(text)? {
        HostPattern::Wildcard { suffix, .. } => HostPattern::Wildcard { suffix, depth: WildcardDepth::AnyLabels },
        other => other,
    })
}

/// The object that a reference names, if it is of the `wanted` kind, which is also the default.
fn referent(
    wanted: Kind,
    [group, kind, namespace]: [&Option<String>; 3],
    name: &str,
    from: &ObjectName,
) -> Option<ObjectName> {
    let is_wanted = group.as_ref().is_none_or(|group| *group == wanted.resource().group)
        && kind.as_ref().is_none_or(|kind| *kind == wanted.name());
    is_wanted.then(|| ObjectName::new(namespace.as_deref().unwrap_or(&from.namespace), name))
}
