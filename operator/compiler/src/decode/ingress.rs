//! An Ingress. Each of its paths becomes a rule with one match.

use std::collections::BTreeMap;

use evenkeel_config::{Name, PathMatch, Route, path};
use k8s_openapi::api::networking::v1 as api;

use super::route::MAX_PATH;
use super::{
    Annotations, BackendRef, Binding, Certificate, Effect, Match, ObjectName, Port, Problem, Purpose, Reason,
    RouteSpec, Rule, host_pattern, invalid, port_number,
};

const PATTERN_MARKS: [char; 10] = ['(', '[', '{', '*', '+', '?', '|', '^', '$', '\\'];

struct Decoder<'a> {
    ingress: &'a ObjectName,
    is_guarded: bool,
    problems: Vec<Problem>,
}

pub(super) fn decode(name: &ObjectName, ingress: api::Ingress) -> Result<RouteSpec, Problem> {
    let (spec, texts) = (ingress.spec.unwrap_or_default(), ingress.metadata.annotations.unwrap_or_default());
    let mut problems = Vec::new();
    let class = spec.ingress_class_name.as_ref().or(texts.get("kubernetes.io/ingress.class"));
    let binding = Binding::Class(class.map(|name| name.as_str().into()));
    let annotations = Annotations::of_ingress(texts, &mut problems);
    let mut decoder = Decoder { ingress: name, is_guarded: annotations.guard.is_some(), problems };

    let (mut rules, mut host_fields) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (index, rule) in spec.rules.into_iter().flatten().enumerate() {
        let field = format!("spec.rules[{index}]{}", if rule.host.is_some() { ".host" } else { "" });
        let host = host_pattern(&rule.host.unwrap_or_default()).map_err(|why| invalid(&field, why))?;
        let of_host = rules.entry(Some(host.clone())).or_insert_with(|| {
            host_fields.push((host, field));
            Vec::new()
        });
        for (number, path) in rule.http.into_iter().flat_map(|http| http.paths).enumerate() {
            of_host.push(decoder.path(path, &format!("spec.rules[{index}].http.paths[{number}]"))?);
        }
    }
    // A vector that has grown by pushes has room for four.
    rules.values_mut().for_each(Vec::shrink_to_fit);
    let default_rule = spec.default_backend.map(|backend| decoder.rule(backend, "spec.defaultBackend")).transpose()?;
    let certificates = spec.tls.into_iter().flatten().enumerate().map(certificate).collect::<Result<_, _>>()?;
    Ok(RouteSpec {
        created: ingress.metadata.creation_timestamp.map_or(i64::MAX, |time| time.0.as_second()),
        binding,
        rules,
        default_rule: default_rule.map(Box::new),
        host_fields,
        certificates,
        annotations,
        problems: decoder.problems,
    })
}

impl Decoder<'_> {
    /// A path that the API server accepts, but that no request could match, gives a rule with no match.
    fn path(&mut self, spec: api::HTTPIngressPath, parent: &str) -> Result<Rule, Problem> {
        let matching = match spec.path_type.as_str() {
            "Exact" => PathMatch::Exact,
            "Prefix" | "ImplementationSpecific" => PathMatch::Prefix,
            other => {
                let why = format!("{other:?} must be Exact, Prefix or ImplementationSpecific");
                return Err(invalid(format!("{parent}.pathType"), why));
            }
        };
        let field = format!("{parent}.path");
        let path = spec.path.filter(|path| !path.is_empty()).unwrap_or_else(|| "/".to_owned());
        if !path.starts_with('/') {
            return Err(invalid(field, format!("{path:?} must begin with a slash")));
        }
        let rule = self.rule(spec.backend, &format!("{parent}.backend"))?;
        let Some(key) = path::route_key(&path, matching).ok().filter(|_| path.len() <= MAX_PATH) else {
            let why = format!("a path over {MAX_PATH} bytes, or that hides a dot segment, is not routed");
            self.problems.push(invalid(field, why));
            return Ok(Rule { has_unknown_reach: true, ..rule });
        };
        // To nginx, such a prefix covers `/admin.php` as well as `/admin/`. What lies beside a challenge is public too.
        let is_implementation_specific = spec.path_type == "ImplementationSpecific";
        let is_open_ended =
            is_implementation_specific && !path.ends_with('/') && !path.starts_with(Route::ACME_CHALLENGES);
        let has_unknown_reach = is_open_ended || has_pattern_marks(&path);
        let matched = Match { field, path, matching, is_implementation_specific, key, conditions: None };
        Ok(Rule { matches: vec![matched], has_unknown_reach, ..rule })
    }

    /// With no match.
    fn rule(&self, backend: api::IngressBackend, field: &str) -> Result<Rule, Problem> {
        let (service, port_field) = match (backend.service, backend.resource) {
            (Some(service), _) => {
                let (port, port_field) = port(service.port.unwrap_or_default()).map_err(|why| invalid(field, why))?;
                (Ok((self.ingress.sibling(&service.name.into()), port)), port_field)
            }
            (None, Some(_)) => {
                let why = "only a Service can be a backend; a resource answers 503";
                (Err(Reason::UnsupportedBackend.because(why).at(format!("{field}.resource.kind"))), "")
            }
            (None, None) => return Err(invalid(field, "must have a service")),
        };
        let (name_field, port_field) = (format!("{field}.service.name"), format!("{field}.service.port.{port_field}"));
        let backend =
            BackendRef { name_field, port_field, purpose: Purpose::Requests, weight: 1, service, policy: None };
        Ok(Rule { is_guarded: self.is_guarded, ..Rule::new(Effect::Forward(backend)) })
    }
}

/// Whether it looks like a regular expression or a glob.
pub(crate) fn has_pattern_marks(path: &str) -> bool {
    path.contains(PATTERN_MARKS)
}

/// With the name of the field that gives it.
fn port(port: api::ServiceBackendPort) -> Result<(Port, &'static str), String> {
    match (port.name.filter(|name| !name.is_empty()), port.number.filter(|number| *number != 0)) {
        (Some(name), None) => Ok((Port::Name(name.into()), "name")),
        (None, Some(number)) => Ok((Port::Number(port_number(number)?), "number")),
        _ => Err("service.port must have a name or a number, and not both".to_owned()),
    }
}

fn certificate((index, tls): (usize, api::IngressTLS)) -> Result<Certificate, Problem> {
    let hosts = tls.hosts.iter().flatten().map(|host| host_pattern(host)).collect::<Result<_, _>>();
    Ok(Certificate {
        field: format!("spec.tls[{index}].secretName"),
        hosts: hosts.map_err(|why| invalid(format!("spec.tls[{index}].hosts"), why))?,
        secret: tls.secret_name.filter(|name| !name.is_empty()).map(Name::from),
    })
}
