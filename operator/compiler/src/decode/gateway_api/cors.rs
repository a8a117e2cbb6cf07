//! The CORS filter.

use evenkeel_config::{Cors, Preflight};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::decode::texts::header_name;

const MAX_ITEMS: usize = 64;
const USUAL_MAX_AGE: u32 = 5;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct CorsSpec {
    allow_origins: Vec<String>,
    allow_credentials: bool,
    allow_methods: Vec<String>,
    allow_headers: Vec<String>,
    expose_headers: Vec<String>,
    max_age: Option<u32>,
}

impl CorsSpec {
    pub(super) fn decode(self) -> Result<Cors, String> {
        if self.allow_origins.len() > MAX_ITEMS {
            return Err(format!("there may be {MAX_ITEMS} allowOrigins"));
        }
        let is_for_any = self.allow_origins.iter().any(|origin| origin == "*");
        let origins = (!is_for_any).then(|| self.allow_origins.iter().map(|text| origin(text)).collect());
        let mut headers =
            vec![("access-control-expose-headers".to_owned(), list("exposeHeaders", &self.expose_headers)?)];
        headers
            .extend(self.allow_credentials.then(|| ("access-control-allow-credentials".to_owned(), "true".to_owned())));
        let preflight = Preflight {
            methods: list("allowMethods", &self.allow_methods)?,
            headers: list("allowHeaders", &self.allow_headers)?,
            max_age: self.max_age.unwrap_or(USUAL_MAX_AGE),
        };
        Ok(Cors { origins: origins.transpose()?, headers, preflight: Some(preflight) })
    }
}

/// As a browser writes it: in lower case, and without its scheme's usual port.
fn origin(text: &str) -> Result<String, String> {
    let lower = text.to_ascii_lowercase();
    let is_authority = |rest: &str| {
        let fixed = rest.strip_prefix('*').map_or_else(|| rest.to_owned(), |after| format!("a{after}"));
        evenkeel_config::host::canonical(&fixed).is_some()
    };
    let usual_port = match lower.split_once("://") {
        Some(("http", rest)) if is_authority(rest) => ":80",
        Some(("https", rest)) if is_authority(rest) => ":443",
        _ => return Err(format!("the origin {text:?} must be http:// or https://, a host and perhaps a port")),
    };
    Ok(lower.strip_suffix(usual_port).unwrap_or(&lower).to_owned())
}

fn list(field: &str, names: &[String]) -> Result<String, String> {
    if names.len() > MAX_ITEMS || names.iter().any(|name| header_name(name).is_err()) {
        return Err(format!("{field} may have {MAX_ITEMS} names, with no space or comma in any"));
    }
    Ok(if names.iter().any(|name| name == "*") { "*".to_owned() } else { names.join(", ") })
}
