//! The filters of a rule or of a backend. One that cannot be honoured is an error, since it may be a guard.

use std::num::NonZeroU16;
use std::sync::Arc;

use evenkeel_config::{HeaderEdit, PathEdit, Redirect, RoutePolicy, host};
use schemars::JsonSchema;
use serde::Deserialize;

use super::backend_ref::ServiceSpec;
use super::cors::CorsSpec;
use super::external_auth::ExternalAuthSpec;
use crate::decode::texts::{check_path, editable_header_name, is_header_value};
use crate::decode::{Helper, HelperTask, ObjectName, Purpose};

const MAX_EDITS: usize = 64;
const MAX_FILTERS: usize = 16;
/// A rule may have one filter of each of these groups.
const EXCLUSIVE: [&[&str]; 3] = [&["RequestRedirect", "URLRewrite"], &["CORS"], &["ExternalAuth"]];

#[derive(Default)]
pub(super) struct Filters {
    pub(super) policy: RoutePolicy,
    pub(super) redirect: Option<Redirect>,
    pub(super) helpers: Vec<Helper>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct FilterSpec {
    r#type: String,
    request_header_modifier: Option<Modifier>,
    response_header_modifier: Option<Modifier>,
    request_redirect: Option<RedirectSpec>,
    url_rewrite: Option<RewriteSpec>,
    request_mirror: Option<MirrorSpec>,
    cors: Option<CorsSpec>,
    external_auth: Option<ExternalAuthSpec>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct MirrorSpec {
    backend_ref: ServiceSpec,
    percent: Option<u32>,
    fraction: Option<Fraction>,
}

#[derive(Deserialize, JsonSchema)]
struct Fraction {
    numerator: u32,
    denominator: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Modifier {
    set: Vec<Header>,
    add: Vec<Header>,
    remove: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Header {
    name: String,
    value: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RedirectSpec {
    scheme: Option<String>,
    hostname: Option<String>,
    path: Option<PathSpec>,
    port: Option<NonZeroU16>,
    status_code: Option<u16>,
}

#[derive(Deserialize, JsonSchema)]
struct RewriteSpec {
    hostname: Option<String>,
    path: Option<PathSpec>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PathSpec {
    r#type: String,
    replace_full_path: Option<String>,
    replace_prefix_match: Option<String>,
}

impl FilterSpec {
    /// Whether it could be there to keep callers out.
    pub(super) fn may_guard(&self) -> bool {
        const HARMLESS: [&str; 6] = [
            "RequestHeaderModifier",
            "ResponseHeaderModifier",
            "RequestRedirect",
            "URLRewrite",
            "RequestMirror",
            "CORS",
        ];
        !HARMLESS.contains(&self.r#type.as_str())
    }

    pub(super) fn modifies_headers(&self) -> bool {
        matches!(self.r#type.as_str(), "RequestHeaderModifier" | "ResponseHeaderModifier")
    }

    fn count_settings(&self) -> usize {
        let present = [
            self.request_header_modifier.is_some(),
            self.response_header_modifier.is_some(),
            self.request_redirect.is_some(),
            self.url_rewrite.is_some(),
            self.request_mirror.is_some(),
            self.cors.is_some(),
            self.external_auth.is_some(),
        ];
        present.into_iter().filter(|is_present| *is_present).count()
    }
}

/// How many segments a prefix replaces is left for each match to fill in.
pub(super) fn decode(
    specs: Vec<FilterSpec>,
    route: &ObjectName,
    parent: &str,
    purpose: Purpose,
) -> Result<Filters, String> {
    if specs.len() > MAX_FILTERS {
        return Err(format!("there may be {MAX_FILTERS} filters"));
    }
    let is_repeated = |group: &&[&str]| specs.iter().filter(|spec| group.contains(&spec.r#type.as_str())).count() > 1;
    if let Some(group) = EXCLUSIVE.into_iter().find(is_repeated) {
        return Err(format!("there may be one {}", group.join(" or one ")));
    }
    let mut filters = Filters::default();
    for (index, spec) in specs.into_iter().enumerate() {
        let (kind, field) = (spec.r#type.as_str(), format!("{parent}.filters[{index}]"));
        let (policy, is_alone) = (&mut filters.policy, spec.count_settings() == 1);
        let mismatch = || format!("a filter of type {kind} must have the settings of that type and no other");
        match kind {
            "RequestHeaderModifier" => {
                policy.request.extend(spec.request_header_modifier.ok_or_else(mismatch)?.edits()?)
            }
            "ResponseHeaderModifier" => {
                policy.response.extend(spec.response_header_modifier.ok_or_else(mismatch)?.edits()?)
            }
            "RequestRedirect" => filters.redirect = Some(spec.request_redirect.ok_or_else(mismatch)?.decode()?),
            "URLRewrite" => {
                let RewriteSpec { hostname, path } = spec.url_rewrite.ok_or_else(mismatch)?;
                policy.host = checked_host(hostname)?;
                policy.path = path_edit(path)?;
            }
            "RequestMirror" => {
                filters.helpers.push(spec.request_mirror.ok_or_else(mismatch)?.decode(route, &field, purpose)?)
            }
            "CORS" => policy.options_mut().cors = Some(Arc::new(spec.cors.ok_or_else(mismatch)?.decode()?)),
            "ExternalAuth" => filters.helpers.push(spec.external_auth.ok_or_else(mismatch)?.decode(route, &field)?),
            _ => return Err(format!("a filter of type {kind:?} is not supported")),
        }
        if !is_alone {
            return Err(mismatch());
        }
    }
    if filters.policy.request.len().max(filters.policy.response.len()) > MAX_EDITS {
        return Err(format!("there may be {MAX_EDITS} changes to headers each way"));
    }
    Ok(filters)
}

impl Modifier {
    fn edits(self) -> Result<Vec<HeaderEdit>, String> {
        let edit = |make: fn(String, String) -> HeaderEdit, header: Header| match is_header_value(&header.value) {
            true => Ok(make(editable_header_name(&header.name)?, header.value)),
            false => Err(format!("{:?} has a control character", header.name)),
        };
        (self.remove.iter().map(|text| editable_header_name(text).map(HeaderEdit::Remove)))
            .chain(self.set.into_iter().map(|header| edit(HeaderEdit::Set, header)))
            .chain(self.add.into_iter().map(|header| edit(HeaderEdit::Add, header)))
            .collect()
    }
}

impl MirrorSpec {
    fn decode(self, route: &ObjectName, field: &str, purpose: Purpose) -> Result<Helper, String> {
        let (part, whole) = match (self.percent, self.fraction) {
            (Some(_), Some(_)) => return Err("a mirror may have a percent or a fraction, and not both".to_owned()),
            (None, Some(fraction)) => (fraction.numerator, fraction.denominator.unwrap_or(100)),
            (percent, None) => (percent.unwrap_or(100), 100),
        };
        if whole == 0 || part > whole {
            return Err(format!("a mirror cannot get {part} of {whole} requests"));
        }
        let backend = self.backend_ref.decode(route, &format!("{field}.requestMirror.backendRef"), purpose);
        Ok(Helper { backend, task: HelperTask::Mirror(part, whole) })
    }
}

impl RedirectSpec {
    fn decode(self) -> Result<Redirect, String> {
        let status = self.status_code.unwrap_or(302);
        if !matches!(status, 301..=303 | 307 | 308) {
            return Err(format!("statusCode {status} must be 301, 302, 303, 307 or 308"));
        }
        if let Some(scheme) = self.scheme.as_ref().filter(|scheme| *scheme != "http" && *scheme != "https") {
            return Err(format!("scheme {scheme:?} must be http or https"));
        }
        Ok(Redirect {
            status,
            over_tls: self.scheme.map(|scheme| scheme == "https"),
            host: checked_host(self.hostname)?,
            port: self.port.map(NonZeroU16::get),
            path: path_edit(self.path)?,
        })
    }
}

fn checked_host(name: Option<String>) -> Result<Option<String>, String> {
    match name {
        Some(name) if host::dns_name(&name).is_none() => {
            Err(format!("hostname {name:?} must be a DNS name with no port"))
        }
        name => Ok(name),
    }
}

fn path_edit(spec: Option<PathSpec>) -> Result<Option<PathEdit>, String> {
    let Some(spec) = spec else { return Ok(None) };
    let edit = match (spec.r#type.as_str(), spec.replace_full_path, spec.replace_prefix_match) {
        ("ReplaceFullPath", Some(path), None) => PathEdit::Whole(path),
        ("ReplacePrefixMatch", None, Some(with)) => PathEdit::Prefix { segments: 0, with },
        _ => return Err("path.type must be ReplaceFullPath or ReplacePrefixMatch, with that field alone".to_owned()),
    };
    check_path(&String::from_utf8_lossy(&edit.apply(b"")))?;
    Ok(Some(edit))
}
