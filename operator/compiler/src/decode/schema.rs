//! Finds the fields of a manifest that its kind does not have, which decoding would pass over in silence.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use evenkeel_crds::{FullTenantPolicySpec, RoutePolicySpec, TimeoutProfileSpec};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use kube::core::ObjectMeta;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::Kind;
use super::gateway_api::spec_schema;

/// Of two names, from 0 to 1. Below this a suggestion would be a guess.
const MIN_LIKENESS: f64 = 0.8;

static SCHEMAS: LazyLock<BTreeMap<Kind, Value>> =
    LazyLock::new(|| Kind::ALL.into_iter().map(|kind| (kind, schema_of(kind))).collect());

pub struct UnknownField {
    pub path: String,
    /// The likeliest known field, relative to the same parent.
    pub nearest: Option<String>,
    pub known: Vec<String>,
}

pub fn unknown_fields(kind: Kind, manifest: &Value) -> Vec<UnknownField> {
    let mut found = Vec::new();
    walk(&SCHEMAS[&kind], manifest, "", &mut found);
    found
}

fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |name: &str| {
        let (word, name) = (word.to_lowercase(), name.to_lowercase());
        // Jaro's measure misses a slip in a word as short as `tls`.
        strsim::jaro_winkler(&word, &name).max(if strsim::osa_distance(&word, &name) == 1 { MIN_LIKENESS } else { 0.0 })
    };
    let alike = known.into_iter().map(|name| (likeness(name), name)).filter(|(likeness, _)| *likeness >= MIN_LIKENESS);
    alike.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, name)| name)
}

fn schema_of(kind: Kind) -> Value {
    let mut schema = match kind {
        Kind::TenantPolicy => with_spec(generate::<FullTenantPolicySpec>()),
        Kind::TimeoutProfile => with_spec(generate::<TimeoutProfileSpec>()),
        Kind::Namespace => generate::<Namespace>(),
        Kind::IngressClass => generate::<IngressClass>(),
        Kind::Secret => generate::<Secret>(),
        Kind::ConfigMap => generate::<ConfigMap>(),
        Kind::Service => generate::<Service>(),
        Kind::EndpointSlice => generate::<EndpointSlice>(),
        Kind::Ingress => generate::<Ingress>(),
        Kind::RoutePolicy => with_spec(generate::<RoutePolicySpec>()),
        _ => with_spec(json!(spec_schema(kind, generator()))),
    };
    // A cluster wrote it, and may be newer than these types.
    schema["properties"]["status"] = json!({});
    schema
}

fn generate<T: JsonSchema>() -> Value {
    generator().into_root_schema_for::<T>().to_value()
}

fn generator() -> SchemaGenerator {
    SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true).into_generator()
}

fn with_spec(spec: Value) -> Value {
    json!({"properties": {"apiVersion": {}, "kind": {}, "metadata": generate::<ObjectMeta>(), "spec": spec}})
}

fn walk(schema: &Value, value: &Value, path: &str, found: &mut Vec<UnknownField>) {
    match (value, schema["properties"].as_object()) {
        (Value::Array(items), _) => {
            for (index, item) in items.iter().enumerate() {
                walk(&schema["items"], item, &format!("{path}[{index}]"), found);
            }
        }
        (Value::Object(fields), Some(known)) => {
            for (name, field) in fields {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                match known.get(name) {
                    Some(schema) => walk(schema, field, &path, found),
                    None => found.push(UnknownField::new(path, name, known)),
                }
            }
        }
        _ => {}
    }
}

impl UnknownField {
    fn new(path: String, name: &str, known: &Map<String, Value>) -> Self {
        // A slip of indentation leaves a field one level too high.
        let parent = known.iter().find(|(_, schema)| !schema["properties"][name].is_null());
        let below = parent.map(|(parent, _)| format!("{parent}.{name}"));
        let nearest = below.or_else(|| nearest(name, known.keys().map(String::as_str)).map(str::to_owned));
        Self { path, nearest, known: known.keys().cloned().collect() }
    }

    /// A newer API server may add these to any object.
    pub fn is_metadata(&self) -> bool {
        self.path.starts_with("metadata.")
    }

    pub fn advice(&self) -> String {
        match &self.nearest {
            Some(nearest) => format!("did you mean {nearest}?"),
            None => format!("remove it, or use one of {}", self.known.join(", ")),
        }
    }
}

impl fmt::Display for UnknownField {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: unknown field", self.path)?;
        self.nearest.iter().try_for_each(|nearest| write!(out, " (did you mean {nearest}?)"))
    }
}
