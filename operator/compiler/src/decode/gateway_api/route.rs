//! An HTTPRoute or a GRPCRoute.

use std::num::NonZeroU16;
use std::sync::Arc;

use evenkeel_config::{Balancing, RoutePolicy};
use evenkeel_crds::Timeout;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::backend_ref::ServiceSpec;
use super::filters::{self, FilterSpec, Filters};
use super::matches::{GrpcMatch, HttpMatch};
use super::parent::{ParentRef, ParentSpec};
use super::rule_options::{RetrySpec, SessionSpec};
use super::{created, hostname, layer_4, spec_of};
use crate::decode::{
    Annotations, BackendRef, Binding, Effect, Kind, Labels, Match, ObjectId, ObjectName, Problem, Purpose, Reason,
    RouteSpec, Rule, invalid,
};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", bound = "M: DeserializeOwned + Default")]
#[schemars(bound = "M: JsonSchema + Default")]
pub(super) struct Spec<M: Default> {
    #[serde(default)]
    parent_refs: Vec<ParentSpec>,
    #[serde(default)]
    hostnames: Vec<String>,
    rules: Option<Vec<RuleSpec<M>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct RuleSpec<M: Default> {
    name: Option<String>,
    matches: Vec<M>,
    filters: Vec<FilterSpec>,
    backend_refs: Vec<BackendSpec>,
    timeouts: Timeouts,
    retry: Option<RetrySpec>,
    session_persistence: Option<SessionSpec>,
}

#[derive(Deserialize, JsonSchema)]
struct BackendSpec {
    group: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: String,
    port: Option<NonZeroU16>,
    weight: Option<u32>,
    #[serde(default)]
    filters: Vec<FilterSpec>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Timeouts {
    request: Option<Timeout>,
    backend_request: Option<Timeout>,
}

struct Decoder<'a> {
    route: &'a ObjectId,
    purpose: Purpose,
    manifest: &'a Value,
    /// The fields that `Spec` does not have.
    unknown: Vec<String>,
    is_guarded: bool,
    problems: Vec<Problem>,
}

pub(in crate::decode) fn decode_route(id: &ObjectId, manifest: &Value) -> Result<RouteSpec, Problem> {
    match id.kind {
        Kind::HttpRoute => decode_with_matches::<HttpMatch>(id, manifest, Purpose::Requests),
        Kind::GrpcRoute => decode_with_matches::<GrpcMatch>(id, manifest, Purpose::Grpc),
        _ => layer_4::decode(id, manifest),
    }
}

fn decode_with_matches<M>(id: &ObjectId, manifest: &Value, purpose: Purpose) -> Result<RouteSpec, Problem>
where
    M: DeserializeOwned + Default + TryInto<Match, Error = String>,
{
    let (spec, unknown) = spec_of::<Spec<M>>(manifest)?;
    let mut problems = Vec::new();
    let annotations = Annotations::of_gateway_route(&annotations_of(manifest)?, &mut problems);
    let mut decoder =
        Decoder { route: id, purpose, manifest, unknown, is_guarded: annotations.guard.is_some(), problems };
    let rules = spec.rules.unwrap_or_else(|| vec![RuleSpec::default()]);
    let rules = rules.into_iter().enumerate().map(|(index, rule)| decoder.rule(rule, index)).collect();
    let route = with_rules(&id.name, manifest, spec.parent_refs, &spec.hostnames, rules)?;
    Ok(RouteSpec { annotations, problems: decoder.problems, ..route })
}

pub(super) fn annotations_of(manifest: &Value) -> Result<Labels, Problem> {
    let texts = Option::<Labels>::deserialize(&manifest["metadata"]["annotations"]);
    Ok(texts.map_err(|error| invalid("metadata.annotations", error.to_string()))?.unwrap_or_default())
}

pub(super) fn with_rules(
    name: &ObjectName,
    manifest: &Value,
    parents: Vec<ParentSpec>,
    hostnames: &[String],
    rules: Vec<Rule>,
) -> Result<RouteSpec, Problem> {
    let mut route = RouteSpec::new(created(manifest), Binding::Gateways(ParentRef::decode_all(parents, name)));
    route.rules.insert(None, rules);
    for (index, text) in hostnames.iter().enumerate() {
        let field = format!("spec.hostnames[{index}]");
        route.host_fields.push((hostname(text).map_err(|why| invalid(&field, why))?, field));
    }
    Ok(route)
}

impl Decoder<'_> {
    fn rule<M: Default + TryInto<Match, Error = String>>(&mut self, mut spec: RuleSpec<M>, index: usize) -> Rule {
        let field = format!("spec.rules[{index}]");
        let name = spec.name.clone();
        let words = name.as_ref().map(|name| format!("in the rule {name:?}, ")).unwrap_or_default();
        let unsupported =
            |why: &str, effect: &str| Reason::UnsupportedValue.in_field(&field, format!("{words}{why}; {effect}"));
        let mut all_filters = spec.filters.iter().chain(spec.backend_refs.iter().flat_map(|backend| &backend.filters));
        let leads_nowhere = spec.filters.is_empty() && spec.backend_refs.is_empty();
        let is_guarded = self.is_guarded || leads_nowhere || all_filters.any(FilterSpec::may_guard);

        let is_implied = spec.matches.is_empty();
        let wanted = if is_implied { vec![M::default()] } else { std::mem::take(&mut spec.matches) };
        let (mut matches, mut has_unknown_reach) = (Vec::new(), false);
        for (number, matched) in wanted.into_iter().enumerate() {
            match matched.try_into() {
                Ok(matched) if is_implied => matches.push(Match { field: field.clone(), ..matched }),
                Ok(matched) => {
                    matches.push(Match { field: format!("{field}.matches[{number}].{}", matched.field), ..matched })
                }
                Err(why) => {
                    self.problems.push(unsupported(&why, "that match is not routed"));
                    has_unknown_reach = true;
                }
            }
        }

        let inside = self.unknown.iter().find(|path| path.starts_with(&format!("{field}.")));
        let unknown = inside.or_else(|| self.unknown.iter().find(|path| !path.starts_with("spec.rules[")));
        let decoded =
            match (self.effect(spec, &field), unknown) {
                (Ok(decoded), None) => Ok(decoded),
                (Ok(_), Some(path)) => Err(unsupported(&format!("{path} is not supported"), "its requests fail")
                    .for_unknown(vec![path.clone()])),
                (Err(why), _) => Err(unsupported(&why, "its requests fail")),
            };
        let rule = decoded.unwrap_or_else(|problem| {
            self.problems.push(problem);
            Rule::new(Effect::Unsupported)
        });
        let parts = self.manifest["spec"]["rules"][index].as_object().into_iter().flatten();
        let bytes = parts.filter(|(name, _)| *name != "matches").map(|(_, value)| value.to_string().len()).sum();
        Rule { name, matches, is_guarded, has_unknown_reach, bytes, ..rule }
    }

    /// A rule with no match.
    fn effect<M: Default>(&self, spec: RuleSpec<M>, field: &str) -> Result<Rule, String> {
        let Filters { mut policy, redirect, helpers } =
            filters::decode(spec.filters, &self.route.name, field, self.purpose)?;
        let limit = |timeout: Option<Timeout>| timeout.map(|it| it.get()).filter(|limit| !limit.is_zero());
        policy.request_timeout = limit(spec.timeouts.request);
        policy.backend_timeout = limit(spec.timeouts.backend_request);
        if let Some(retry) = spec.retry {
            policy.options_mut().retries = Some(Arc::new(retry.decode()?));
        }
        if let Some(sessions) = spec.session_persistence {
            let rule = format!("{} {}", self.route, spec.name.as_deref().unwrap_or(field));
            policy.options_mut().balancing = Some(Arc::new(Balancing::ByCookie(sessions.decode(&rule)?)));
        }
        let backends = spec.backend_refs.into_iter().enumerate();
        let backends = backends.map(|(index, backend)| self.backend(backend, &format!("{field}.backendRefs[{index}]")));
        let effect = match (redirect, backends.collect::<Result<Vec<_>, _>>()?) {
            (None, backends) => Effect::Split(backends),
            (Some(redirect), backends) if backends.is_empty() => Effect::Redirect(redirect),
            _ => return Err("a RequestRedirect cannot go with backendRefs".to_owned()),
        };
        let policy = Some(policy).filter(|policy| *policy != RoutePolicy::default()).map(Box::new);
        Ok(Rule { policy, helpers, ..Rule::new(effect) })
    }

    fn backend(&self, spec: BackendSpec, field: &str) -> Result<BackendRef, String> {
        let BackendSpec { group, kind, namespace, name, port, weight, filters } = spec;
        if !filters.iter().all(FilterSpec::modifies_headers) {
            return Err("a backend's own filters may only modify headers".to_owned());
        }
        let policy = filters::decode(filters, &self.route.name, field, self.purpose)?.policy;
        let policy = Some(policy).filter(|policy| *policy != RoutePolicy::default()).map(Arc::new);
        let backend = ServiceSpec { group, kind, namespace, name, port }.decode(&self.route.name, field, self.purpose);
        Ok(BackendRef { weight: weight.unwrap_or(1), policy, ..backend })
    }
}
