//! Evenkeel's own kinds. A field that this version does not know is an error, since to ignore it would be to mislead.

use evenkeel_config::Profile;
use evenkeel_crds::{FullTenantPolicySpec, Resolution, TenantPolicySpec, Timeout, TimeoutProfileSpec};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Kind, Problem, Reason, invalid, mistyped_spec, unknown_fields};

pub(super) fn policy(manifest: &Value) -> Result<FullTenantPolicySpec, Problem> {
    // First by itself, since an error in a flattened struct does not name its field.
    let base: TenantPolicySpec = spec_of(manifest, Kind::TenantPolicy)?;
    base.check().map_err(|error| invalid(error.field, error.rule))?;
    spec_of(manifest, Kind::TenantPolicy)
}

pub(super) fn profile(manifest: &Value) -> Result<Profile, Problem> {
    let spec: TimeoutProfileSpec = spec_of(manifest, Kind::TimeoutProfile)?;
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

pub(super) fn spec_of<S: DeserializeOwned + Default>(manifest: &Value, kind: Kind) -> Result<S, Problem> {
    let unknown: Vec<_> = unknown_fields(kind, manifest).into_iter().filter(|field| !field.is_metadata()).collect();
    if let Some(first) = unknown.first() {
        let why = unknown.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
        return Err(Reason::Invalid
            .because(why)
            .at(&first.path)
            .for_unknown(unknown.into_iter().map(|it| it.path).collect()));
    }
    if manifest["spec"].is_null() {
        return Ok(S::default());
    }
    serde_path_to_error::deserialize(&manifest["spec"]).map_err(mistyped_spec)
}
