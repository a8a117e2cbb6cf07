//! The ExternalAuth filter.

use std::sync::Arc;

use evenkeel_config::{ExternalAuth, Name, Part, Subrequest, Template, Variable};
use schemars::JsonSchema;
use serde::Deserialize;

use super::backend_ref::ServiceSpec;
use crate::decode::texts::{check_path, editable_header_name, header_name};
use crate::decode::{Helper, HelperTask, ObjectName, Purpose};

const MAX_HEADERS: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ExternalAuthSpec {
    protocol: String,
    backend_ref: ServiceSpec,
    #[serde(default)]
    http: HttpSpec,
    #[serde(default)]
    forward_body: BodySpec,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct HttpSpec {
    path: String,
    allowed_headers: Vec<String>,
    allowed_response_headers: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct BodySpec {
    max_size: u32,
}

impl ExternalAuthSpec {
    pub(super) fn decode(self, route: &ObjectName, field: &str) -> Result<Helper, String> {
        let HttpSpec { path, allowed_headers, allowed_response_headers } = self.http;
        if self.protocol != "HTTP" {
            return Err(format!("externalAuth.protocol {:?} is not supported; HTTP is", self.protocol));
        }
        if self.forward_body.max_size > 0 {
            return Err("externalAuth.forwardBody is not supported".to_owned());
        }
        if allowed_headers.len().max(allowed_response_headers.len()) > MAX_HEADERS {
            return Err(format!("externalAuth may list {MAX_HEADERS} headers each way"));
        }
        let prefix = path.trim_end_matches('/');
        check_path(&format!("{prefix}/"))?;
        let kept = allowed_headers.iter().map(String::as_str).chain(["authorization"]).map(header_name);
        let request = Subrequest {
            target: Template(vec![Part::Text(prefix.to_owned()), Part::Variable(Variable::Target)]),
            kept_headers: Some(kept.collect::<Result<_, _>>()?),
            ..Subrequest::copy_for(Name::default())
        };
        let auth = ExternalAuth {
            passes_on_refusals: true,
            passes_on_all_headers: allowed_response_headers.is_empty(),
            response_headers: allowed_response_headers
                .iter()
                .map(|it| editable_header_name(it))
                .collect::<Result<_, _>>()?,
            ..ExternalAuth::new(request)
        };
        let backend = self.backend_ref.decode(route, &format!("{field}.externalAuth.backendRef"), Purpose::Subrequests);
        Ok(Helper { backend, task: HelperTask::Authorize(Arc::new(auth)) })
    }
}
