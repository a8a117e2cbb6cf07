//! A TLSRoute, a TCPRoute or a UDPRoute. Its one rule takes connections or sessions whole.

use std::num::NonZeroU16;
use std::sync::Arc;

use evenkeel_config::{ProxyProtocol, RouteOptions, RoutePolicy};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::backend_ref::ServiceSpec;
use super::parent::ParentSpec;
use super::route::{annotations_of, with_rules};
use super::spec_of;
use crate::decode::{
    Annotations, BackendRef, Effect, Kind, Match, ObjectId, Problem, Purpose, Reason, RouteSpec, Rule, invalid,
};

const MAX_BACKENDS: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec {
    #[serde(default)]
    parent_refs: Vec<ParentSpec>,
    #[serde(default)]
    hostnames: Vec<String>,
    rules: Vec<RuleSpec>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RuleSpec {
    name: Option<String>,
    #[serde(default)]
    backend_refs: Vec<BackendSpec>,
}

#[derive(Deserialize, JsonSchema)]
struct BackendSpec {
    group: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: String,
    port: Option<NonZeroU16>,
    weight: Option<u32>,
}

pub(super) fn decode(id: &ObjectId, manifest: &Value) -> Result<RouteSpec, Problem> {
    let (spec, unknown) = spec_of::<Spec>(manifest)?;
    if id.kind != Kind::TlsRoute && !spec.hostnames.is_empty() {
        return Err(invalid("spec.hostnames", format!("a {} has none", id.kind.name())));
    }
    let (mut texts, mut problems) = (annotations_of(manifest)?, Vec::new());
    let (purpose, proxy_protocol) = match id.kind {
        Kind::UdpRoute => (Purpose::Udp, None),
        _ => (Purpose::Tcp, Annotations::take_proxy_protocol(&mut texts)?),
    };
    let annotations = Annotations::of_gateway_route(&texts, &mut problems);
    if spec.rules.len() > 1 {
        let why = "only the first rule is used, since nothing tells it from the others";
        problems.push(Reason::UnsupportedValue.in_field("spec.rules[1]", why));
    }
    let rule = spec.rules.into_iter().next().ok_or_else(|| invalid("spec.rules", "must have a rule"))?;
    if rule.backend_refs.len() > MAX_BACKENDS {
        return Err(invalid("spec.rules[0].backendRefs", format!("there may be {MAX_BACKENDS}")));
    }
    let backend = |(index, BackendSpec { group, kind, namespace, name, port, weight })| {
        let field = format!("spec.rules[0].backendRefs[{index}]");
        let backend = ServiceSpec { group, kind, namespace, name, port }.decode(&id.name, &field, purpose);
        BackendRef { weight: weight.unwrap_or(1), ..backend }
    };
    let mut effect = Effect::Split(rule.backend_refs.into_iter().enumerate().map(backend).collect());
    if let Some(first) = unknown.first() {
        let why = "it is not supported, so the route's connections are refused";
        problems.push(Reason::UnsupportedValue.in_field(first, why).for_unknown(unknown.clone()));
        effect = Effect::Unsupported;
    }
    let rule = Rule { name: rule.name, is_guarded: annotations.guard.is_some(), ..relaying(effect, proxy_protocol) };
    Ok(RouteSpec {
        annotations,
        problems,
        ..with_rules(&id.name, manifest, spec.parent_refs, &spec.hostnames, vec![rule])?
    })
}

pub(crate) fn relaying(effect: Effect, proxy_protocol: Option<ProxyProtocol>) -> Rule {
    let options = proxy_protocol.map(|_| Arc::new(RouteOptions { proxy_protocol, ..RouteOptions::default() }));
    Rule {
        matches: vec![Match::of_connections("spec.rules[0]".to_owned(), Some(Box::default()))],
        policy: options.map(|options| Box::new(RoutePolicy { options: Some(options), ..RoutePolicy::default() })),
        ..Rule::new(effect)
    }
}
