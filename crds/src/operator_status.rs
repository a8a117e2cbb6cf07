use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// It has no settings.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "evenkeel.io",
    version = "v1alpha1",
    kind = "OperatorStatus",
    plural = "operatorstatuses",
    category = "evenkeel",
    status = "OperatorReport",
    doc = "An OperatorStatus says whether the operator can do its work. The leader writes it, under the name that the \
           chart's objects begin with.",
    printcolumn(name = "Synced", type_ = "string", json_path = ".status.conditions[?(@.type=='Synced')].status"),
    printcolumn(name = "Writing", type_ = "string", json_path = ".status.conditions[?(@.type=='Writing')].status"),
    printcolumn(
        name = "Authorized",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Authorized')].status"
    ),
    printcolumn(
        name = "Compatible",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Compatible')].status"
    ),
    printcolumn(name = "Leader", type_ = "string", json_path = ".status.leader", priority = 1),
    printcolumn(name = "Problem", type_ = "string", json_path = ".status.problem")
)]
pub struct OperatorStatusSpec {}

/// As the last leader left it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OperatorReport {
    /// Synced: every watch is up to date. Writing: its other calls to the API server work. Authorized: its ClusterRole
    /// has all that it needs. Compatible: every proxy has the features that are in use. Accepted: no other install has
    /// its controller name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
    /// The start of the message of the first condition that is false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The operator's pod that wrote this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<String>,
    /// What the operator has and some proxies lack, as during an upgrade.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_features: Option<Vec<MissingFeature>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MissingFeature {
    /// The feature's name.
    pub name: String,
    /// The first 100 of the proxy pods that lack it.
    pub proxies: Vec<String>,
    /// How many lack it.
    pub proxy_count: i32,
    /// The first 100 of the routes, or other parts of the configuration, that use it.
    pub used_by: Vec<String>,
    /// How many use it.
    pub user_count: i32,
}
