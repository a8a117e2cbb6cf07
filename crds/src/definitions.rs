use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSONSchemaProps};
use kube::CustomResourceExt;

use crate::{HostnameClaimSet, OperatorStatus, RoutePolicy, TenantPolicy, TimeoutProfile};

/// The CRDs as the chart installs them.
pub fn definitions() -> Vec<CustomResourceDefinition> {
    let mut policies = TenantPolicy::crd();
    // Programs that use this crate rely on the types of `TenantPolicy`'s own spec and status, which lack later fields.
    let mut extended = extended::TenantPolicy::crd();
    for part in ["spec", "status"] {
        field(schema_of(&mut policies), part).properties = field(schema_of(&mut extended), part).properties.take();
    }
    field(schema_of(&mut policies), "status").description =
        field(schema_of(&mut extended), "status").description.take();

    let mut all =
        vec![policies, TimeoutProfile::crd(), RoutePolicy::crd(), OperatorStatus::crd(), HostnameClaimSet::crd()];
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

/// Only for its schema.
mod extended {
    use schemars::JsonSchema;
    use serde::{Deserialize, Serialize};

    use crate::{FullTenantPolicySpec, TenantPolicyStatus};

    #[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "evenkeel.io", version = "v1alpha1", kind = "TenantPolicy", status = "TenantPolicyStatus")]
    pub(super) struct Spec {
        #[serde(flatten)]
        full: FullTenantPolicySpec,
    }
}
