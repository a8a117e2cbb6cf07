use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The operator writes it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "evenkeel.io",
    version = "v1alpha1",
    kind = "HostnameClaimSet",
    derive = "Default",
    doc = "A HostnameClaimSet stores claims on hostnames, so that they outlast the release and its namespace. The first \
           is a copy of the claims ConfigMap, which the operator reads when that is empty."
)]
#[non_exhaustive]
pub struct HostnameClaimSetSpec {
    /// A line for each claim: the host, a space, and the namespace that has it.
    pub claims: String,
    /// How many further sets hold the claims for which this one has no room. Their names end in .1, .2 and so on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<i32>,
}
