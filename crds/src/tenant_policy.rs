use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Bounded, ByteCount, HeaderPattern, Hostname, NamespaceSelector, OtherHostnames, Status};

type Count = Bounded<0, 1_000_000_000>;

const NAMESPACE_RULE: &str =
    "must be a namespace's name: up to 63 lower-case letters, digits and '-', with no wildcard";
const PRIORITY_RULE: &str = "must be a whole number from -2147483648 to 2147483647";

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
    printcolumn(name = "Namespaces", type_ = "string", json_path = ".status.namespaceSummary"),
    printcolumn(name = "Weight", type_ = "integer", json_path = ".status.weight"),
    printcolumn(name = "Limits", type_ = "string", json_path = ".status.limits"),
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
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": format!("self >= {} && self <= {}", i32::MIN, i32::MAX), "message": PRIORITY_RULE},
    ]))]
    pub priority: Option<i32>,
    /// Names that only this tenant may route. The most specific grant wins; of two that are the same, that of the
    /// higher priority, then of the first name. Not inherited.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub hostnames: Option<Vec<Hostname>>,
    /// Allow or Deny: whether the tenant may also route names that nobody holds. Built in: Allow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_hostnames: Option<OtherHostnames>,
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
    /// What the tenant may use of each node, over all its workers. 0 means no limit but the fair share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits_per_node: Option<LimitsPerNode>,
    /// What a request may carry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_body: Option<RequestBody>,
    /// Headers and trailers to remove. These lists add to those of `default` and of the chart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<Headers>,
    /// A response cache on each node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<Cache>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cache {
    /// The tenant's room on each node, such as 1Gi. Built in: 0, which means no cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size_per_node: Option<ByteCount>,
    /// The largest body to store; with 0, any that fits. Built in: 64Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_object_size: Option<ByteCount>,
    /// Change it to purge the tenant's cache. Built in: 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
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
    /// How many of a node's workers the tenant runs on, from 0 to 1024. Built in: 0, which means all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_workers: Option<Bounded<0, 1024>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LimitsPerNode {
    /// Open client connections. One more is answered with 429 and closed, or over TLS just closed. Built in: 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<Count>,
    /// Requests in progress. One more is answered with 429. Built in: 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_flight_requests: Option<Count>,
    /// Requests each second. Those past it are answered with 429. Built in: 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_per_second: Option<Count>,
    /// Requests that may come at once after a quiet spell. Built in, or with 0: requestsPerSecond.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_burst: Option<Count>,
    /// Bytes of bodies and tunnels each second, in each direction, such as 100Mi. They are paced, not dropped.
    /// Built in: 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_second: Option<ByteCount>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RequestBody {
    /// The largest body, such as 1Gi. A larger one is answered with 413. Built in: 0, which means no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<ByteCount>,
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

/// A field that breaks one of the schema's rules.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InvalidField {
    /// Such as `spec.namespaces`.
    pub field: String,
    pub rule: String,
}

impl TenantPolicySpec {
    /// The schema's rules that parsing alone does not check.
    pub fn check(&self) -> Result<(), InvalidField> {
        let is_name = |name: &str| {
            (1..=63).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        if let Some(name) = self.namespaces.iter().flatten().find(|name| !is_name(name)) {
            return Err(InvalidField {
                field: "spec.namespaces".to_owned(),
                rule: format!("{name:?} {NAMESPACE_RULE}"),
            });
        }
        for (index, hostname) in self.hostnames.iter().flatten().enumerate() {
            let in_list = |(field, rule)| InvalidField { field: format!("spec.hostnames[{index}].{field}"), rule };
            hostname.validate().map_err(in_list)?;
        }
        let selector = self.namespace_selector.as_ref().map_or(Ok(()), NamespaceSelector::validate);
        selector.map_err(|rule| InvalidField { field: "spec.namespaceSelector".to_owned(), rule: rule.to_owned() })
    }

    /// As [`Self::check`], with the error in words.
    pub fn validate(&self) -> Result<(), String> {
        self.check().map_err(|InvalidField { field, rule }| format!("{field}: {rule}"))
    }
}
