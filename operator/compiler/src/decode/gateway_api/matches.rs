//! The matches of both kinds of route, as a path and conditions.

use std::collections::BTreeSet;

use evenkeel_config::{Conditions, PathMatch, RegexCondition, RegexSubject, path, regex};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::decode::Match;
use crate::decode::route::MAX_PATH;
use crate::decode::texts::header_name;

const MAX_CONDITIONS: usize = 16;
/// Gateway API's own bounds, for manifests that meet no API server.
const MAX_NAME: usize = 256;
const MAX_VALUE: usize = 4096;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct HttpMatch {
    path: PathSpec,
    method: Option<String>,
    headers: Vec<Pair>,
    query_params: Vec<Pair>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct GrpcMatch {
    method: MethodSpec,
    headers: Vec<Pair>,
}

#[derive(Default, Deserialize, JsonSchema)]
struct PathSpec {
    r#type: Option<String>,
    value: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
struct MethodSpec {
    r#type: Option<String>,
    service: Option<String>,
    method: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Pair {
    r#type: Option<String>,
    name: String,
    value: String,
}

impl TryFrom<HttpMatch> for Match {
    type Error = String;

    fn try_from(spec: HttpMatch) -> Result<Self, String> {
        let mut conditions = Conditions { method: spec.method, ..Conditions::default() };
        conditions.headers = headers(spec.headers, &mut conditions.regexes)?;
        conditions.query = pairs("queryParams", spec.query_params, RegexSubject::Parameter, &mut conditions.regexes)?;
        let path = spec.path.value.unwrap_or_else(|| "/".to_owned());
        match spec.path.r#type.as_deref() {
            None | Some("PathPrefix") => new_match("path.value", path, PathMatch::Prefix, conditions),
            Some("Exact") => new_match("path.value", path, PathMatch::Exact, conditions),
            Some("RegularExpression") => regex_match("path.value", &path, conditions),
            Some(other) => Err(format!("path.type {other:?} must be Exact, PathPrefix or RegularExpression")),
        }
    }
}

impl TryFrom<GrpcMatch> for Match {
    type Error = String;

    fn try_from(GrpcMatch { method: spec, headers: pairs }: GrpcMatch) -> Result<Self, String> {
        let mut conditions = Conditions::default();
        conditions.headers = headers(pairs, &mut conditions.regexes)?;
        let parts = [spec.service, spec.method].map(|it| it.filter(|it| !it.is_empty()));
        if is_regex("method", &spec.r#type)? {
            let [service, method] = parts.each_ref().map(|part| match part {
                Some(part) => part.trim_start_matches('^').trim_end_matches('$'),
                None => "[^/]+",
            });
            return regex_match("method", &format!("/(?:{service})/(?:{method})"), conditions);
        }
        let (path, matching, last_segment) = match parts {
            [Some(service), Some(method)] => (format!("/{service}/{method}"), PathMatch::Exact, None),
            [Some(service), None] => (format!("/{service}"), PathMatch::Prefix, None),
            [None, method] => ("/".to_owned(), PathMatch::Prefix, method),
        };
        new_match("method", path, matching, Conditions { last_segment, ..conditions })
    }
}

/// It is filed under the whole segments that it begins with, which settles both its rank and whose it may be.
fn regex_match(field: &str, pattern: &str, mut conditions: Conditions) -> Result<Match, String> {
    conditions.regexes.push(regex_condition(RegexSubject::Path, pattern)?);
    let start = String::from_utf8(regex::required_start(pattern)).unwrap_or_default();
    let is_plain = |start: &&str| path::route_key(start, PathMatch::Prefix).is_ok_and(|key| key == start.as_bytes());
    let prefix = start.rsplit_once('/').map(|(segments, _)| segments).filter(|it| it.starts_with('/')).filter(is_plain);
    new_match(field, prefix.unwrap_or("/").to_owned(), PathMatch::Prefix, conditions)
}

fn regex_condition(subject: RegexSubject, pattern: &str) -> Result<RegexCondition, String> {
    let regex = regex::of_whole_text(pattern)
        .map_err(|why| format!("the regular expression {pattern:?} cannot be used: {why}"))?;
    Ok(RegexCondition { subject, regex })
}

/// `field` is named from within the match.
fn new_match(field: &str, path: String, matching: PathMatch, conditions: Conditions) -> Result<Match, String> {
    let key = (path.starts_with('/') && path.len() <= MAX_PATH).then(|| path::route_key(&path, matching).ok());
    let key = key.flatten().ok_or_else(|| {
        format!("path {path:?} must begin with a slash, be at most {MAX_PATH} bytes and hide no dot segment")
    })?;
    Ok(Match {
        field: field.to_owned(),
        path,
        matching,
        is_implementation_specific: false,
        key,
        conditions: Some(Box::new(conditions)),
    })
}

fn headers(mut specs: Vec<Pair>, regexes: &mut Vec<RegexCondition>) -> Result<Vec<(String, String)>, String> {
    for pair in &mut specs {
        pair.name = header_name(&pair.name)?;
    }
    pairs("headers", specs, RegexSubject::Header, regexes)
}

/// Returns the exact ones, and adds the rest to `regexes`. Only the first of each name counts.
fn pairs(
    field: &str,
    specs: Vec<Pair>,
    subject: fn(String) -> RegexSubject,
    regexes: &mut Vec<RegexCondition>,
) -> Result<Vec<(String, String)>, String> {
    if specs.len() > MAX_CONDITIONS {
        return Err(format!("there may be {MAX_CONDITIONS} {field}"));
    }
    let (mut exact, mut names) = (Vec::new(), BTreeSet::new());
    for pair in specs {
        if pair.name.len() > MAX_NAME || pair.value.chars().count() > MAX_VALUE {
            return Err(format!("in {field}, a name may have {MAX_NAME} characters and a value {MAX_VALUE}"));
        }
        match (is_regex(field, &pair.r#type)?, names.insert(pair.name.clone())) {
            (_, false) => {}
            (true, true) => regexes.push(regex_condition(subject(pair.name), &pair.value)?),
            (false, true) => exact.push((pair.name, pair.value)),
        }
    }
    Ok(exact)
}

fn is_regex(field: &str, kind: &Option<String>) -> Result<bool, String> {
    match kind.as_deref() {
        None | Some("Exact") => Ok(false),
        Some("RegularExpression") => Ok(true),
        Some(other) => Err(format!("{field}.type {other:?} must be Exact or RegularExpression")),
    }
}
