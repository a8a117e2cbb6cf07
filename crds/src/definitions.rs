use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSONSchemaProps};
use kube::CustomResourceExt;

use crate::{AppliedTenantPolicy, HostnameClaimSet, OperatorStatus, RoutePolicy, TenantPolicy, TimeoutProfile};

/// The CRDs as the chart installs them.
pub fn definitions() -> Vec<CustomResourceDefinition> {
    // Programs that use this crate rely on the types of these two's own spec and status, which lack later fields.
    let (mut policies, mut profiles) = (TenantPolicy::crd(), TimeoutProfile::crd());
    let mut extended = extended::TenantPolicy::crd();
    field(schema_of(&mut policies), "spec").properties = field(schema_of(&mut extended), "spec").properties.take();
    *field(schema_of(&mut policies), "status") = field(schema_of(&mut extended), "status").clone();
    *field(schema_of(&mut profiles), "status") =
        field(schema_of(&mut extended::TimeoutProfile::crd()), "status").clone();
    // Only the operator writes it, so its status needs no call of its own.
    let mut applied = AppliedTenantPolicy::crd();
    applied.spec.versions[0].subresources = None;

    let mut all = vec![policies, profiles, RoutePolicy::crd(), applied, OperatorStatus::crd(), HostnameClaimSet::crd()];
    for definition in &mut all {
        // A spec whose fields are all optional is optional too.
        let schema = schema_of(definition);
        if field(schema, "spec").required.is_none() {
            schema.required = None;
        }
    }
    all
}

fn schema_of(definition: &mut CustomResourceDefinition) -> &mut JSONSchemaProps {
    let validation = definition.spec.versions[0].schema.as_mut();
    validation.and_then(|validation| validation.open_api_v3_schema.as_mut()).expect("the derive writes a schema")
}

fn field<'a>(schema: &'a mut JSONSchemaProps, name: &str) -> &'a mut JSONSchemaProps {
    schema.properties.as_mut().and_then(|fields| fields.get_mut(name)).expect("the derive writes this field")
}

/// Only for their schemas.
mod extended {
    use schemars::JsonSchema;
    use serde::{Deserialize, Serialize};

    use crate::{FullTenantPolicySpec, SharedStatus, TenantPolicyStatus};

    #[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "evenkeel.io", version = "v1alpha1", kind = "TenantPolicy", status = "TenantPolicyStatus")]
    pub(super) struct Spec {
        #[serde(flatten)]
        full: FullTenantPolicySpec,
    }

    #[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "evenkeel.io", version = "v1alpha1", kind = "TimeoutProfile", status = "SharedStatus")]
    pub(super) struct ProfileSpec {}
}
