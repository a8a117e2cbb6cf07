use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Bounded, HeaderPattern, NamespaceSelector, Status};

const NAMESPACE_RULE: &str =
    "must be a namespace's name: up to 63 lower-case letters, digits and '-', with no wildcard";

/// Which namespaces form the tenant, and how it is tuned. A tuning field left out comes from the TenantPolicy named
/// `default`, then from the built-in value.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "evenkeel.io",
    version = "v1alpha1",
    kind = "TenantPolicy",
    plural = "tenantpolicies",
    shortname = "tpol",
    category = "evenkeel",
    status = "Status",
    doc = "A TenantPolicy joins namespaces into one tenant and sets its share of each proxy. A namespace that no \
           policy selects is a tenant of its own, tuned by the policy named `default`.",
    printcolumn(name = "Weight", type_ = "integer", json_path = ".spec.budget.weight"),
    printcolumn(name = "Profile", type_ = "string", json_path = ".spec.timeoutProfile"),
    printcolumn(name = "Accepted", type_ = "string", json_path = ".status.conditions[?(@.type=='Accepted')].status"),
    printcolumn(
        name = "Resolved",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='ResolvedRefs')].status"
    ),
    printcolumn(
        name = "Conflicted",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Conflicted')].status"
    ),
    printcolumn(
        name = "Programmed",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Programmed')].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct TenantPolicySpec {
    /// The tenant's namespaces, by name. Not inherited.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), extend("items" = {
        "type": "string",
        "maxLength": 63,
        "x-kubernetes-validations": [{"rule": "self.matches('^[a-z0-9-]+$')", "message": NAMESPACE_RULE}],
    }))]
    pub namespaces: Option<Vec<String>>,
    /// More of the tenant's namespaces, by label. An empty selector is refused. Not inherited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<NamespaceSelector>,
    /// A namespace that several policies want goes to the highest priority, then to a policy that lists it before
    /// one that selects it, then to the first name. Built in: 0. Not inherited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// The TimeoutProfile of the tenant's connections and routes. Built in: default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub timeout_profile: Option<String>,
    /// The profiles that a route may pick with the annotation evenkeel.io/timeout-profile; "*" allows any.
    /// Built in: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), inner(length(max = 253)))]
    pub allowed_timeout_profiles: Option<Vec<String>>,
    /// The tenant's share of each worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// Headers and trailers to remove. These lists add to those of `default` and of the chart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<Headers>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Budget {
    /// The tenant's share of a worker's time when others want it too, from 1 to 10000. Built in: 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<Bounded<1, 10_000>>,
    /// Socket operations in one turn, for all the tenant's work on a worker together, from 1 to 4096. A turn also
    /// ends after about 100 microseconds. Built in: 128.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub polls_per_turn: Option<Bounded<1, 4096>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Headers {
    /// Removed from requests. Letter case does not matter, `_` equals `-`, and a trailing * matches a prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub strip_request: Option<Vec<HeaderPattern>>,
    /// Removed from responses, by the same rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub strip_response: Option<Vec<HeaderPattern>>,
}

impl TenantPolicySpec {
    /// The schema's rules that parsing alone does not check.
    pub fn validate(&self) -> Result<(), String> {
        let is_name = |name: &str| {
            (1..=63).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        if let Some(name) = self.namespaces.iter().flatten().find(|name| !is_name(name)) {
            return Err(format!("spec.namespaces: {name:?} {NAMESPACE_RULE}"));
        }
        let selector = self.namespace_selector.as_ref().map_or(Ok(()), NamespaceSelector::validate);
        selector.map_err(|rule| format!("spec.namespaceSelector: {rule}"))
    }
}
