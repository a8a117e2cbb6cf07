//! The matches of both kinds of route, as a path and conditions.

use evenkeel_config::{Conditions, PathMatch, path};
use http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::decode::Match;
use crate::decode::route::MAX_PATH;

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
        let matching = match spec.path.r#type.as_deref() {
            None | Some("PathPrefix") => PathMatch::Prefix,
            Some("Exact") => PathMatch::Exact,
            Some(other) => return Err(format!("path.type {other:?} must be Exact or PathPrefix")),
        };
        let (headers, query) = (headers(spec.headers)?, exact_pairs("queryParams", spec.query_params)?);
        let conditions = Conditions { method: spec.method, headers, query, ..Conditions::default() };
        new_match("path.value", spec.path.value.unwrap_or_else(|| "/".to_owned()), matching, conditions)
    }
}

impl TryFrom<GrpcMatch> for Match {
    type Error = String;

    fn try_from(GrpcMatch { method: spec, headers: pairs }: GrpcMatch) -> Result<Self, String> {
        exactly("method", &spec.r#type)?;
        let (path, matching, last_segment) = match [spec.service, spec.method].map(|it| it.filter(|it| !it.is_empty()))
        {
            [Some(service), Some(method)] => (format!("/{service}/{method}"), PathMatch::Exact, None),
            [Some(service), None] => (format!("/{service}"), PathMatch::Prefix, None),
            [None, method] => ("/".to_owned(), PathMatch::Prefix, method),
        };
        new_match(
            "method",
            path,
            matching,
            Conditions { last_segment, headers: headers(pairs)?, ..Conditions::default() },
        )
    }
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

fn headers(mut pairs: Vec<Pair>) -> Result<Vec<(String, String)>, String> {
    for pair in &mut pairs {
        pair.name = header_name(&pair.name)?;
    }
    exact_pairs("headers", pairs)
}

/// In lower case.
pub(super) fn header_name(text: &str) -> Result<String, String> {
    HeaderName::try_from(text).map(|name| name.to_string()).map_err(|_| format!("{text:?} is not a header's name"))
}

/// Only the first of each name counts.
fn exact_pairs(field: &str, pairs: Vec<Pair>) -> Result<Vec<(String, String)>, String> {
    if pairs.len() > MAX_CONDITIONS {
        return Err(format!("there may be {MAX_CONDITIONS} {field}"));
    }
    let mut kept = Vec::<(String, String)>::new();
    for pair in pairs {
        exactly(field, &pair.r#type)?;
        if pair.name.len() > MAX_NAME || pair.value.chars().count() > MAX_VALUE {
            return Err(format!("in {field}, a name may have {MAX_NAME} characters and a value {MAX_VALUE}"));
        }
        if kept.iter().all(|(name, _)| *name != pair.name) {
            kept.push((pair.name, pair.value));
        }
    }
    Ok(kept)
}

fn exactly(field: &str, kind: &Option<String>) -> Result<(), String> {
    match kind.as_deref() {
        None | Some("Exact") => Ok(()),
        Some(other) => Err(format!("{field}.type {other:?} must be Exact")),
    }
}
