//! Evenkeel's own kinds. A field that this version does not know is an error, since to ignore it would be to mislead.

use evenkeel_config::Profile;
use evenkeel_crds::{Resolution, TenantPolicySpec, Timeout, TimeoutProfileSpec};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(super) fn policy(manifest: &Value) -> Result<TenantPolicySpec, String> {
    let spec: TenantPolicySpec = spec_of(manifest)?;
    spec.validate().map(|()| spec)
}

pub(super) fn profile(manifest: &Value) -> Result<Profile, String> {
    let spec: TimeoutProfileSpec = spec_of(manifest)?;
    let connection = spec.connection.unwrap_or_default();
    let get = |timeout: Option<Timeout>| timeout.as_ref().map(Timeout::get);
    Ok(Profile {
        resolution: spec.resolution.as_ref().map(Resolution::get),
        connect: get(spec.connect),
        response_header: get(spec.response_header),
        stream_idle: get(spec.stream_idle),
        total: get(spec.total),
        backend_idle: get(spec.backend_idle),
        tls_handshake: get(connection.tls_handshake),
        request_header: get(connection.request_header),
        keep_alive: get(connection.keep_alive),
    })
}

fn spec_of<S: DeserializeOwned + Default>(manifest: &Value) -> Result<S, String> {
    let mut fields = manifest.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    if let Some(name) = fields.find(|name| !["apiVersion", "kind", "metadata", "spec", "status"].contains(name)) {
        return Err(format!("{name}: unknown field"));
    }
    if manifest["spec"].is_null() {
        return Ok(S::default());
    }
    let mut unknown = Vec::new();
    // serde_ignored shows each `Option` on the way as a `?`.
    let mut note = |path: serde_ignored::Path<'_>| unknown.push(format!("spec.{path}").replace(".?", ""));
    let spec = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&manifest["spec"], &mut note));
    let spec = spec.map_err(|error| format!("spec.{}: {}", error.path(), error.inner()))?;
    if unknown.is_empty() { Ok(spec) } else { Err(format!("{}: unknown field", unknown.join(", "))) }
}
