use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the operator made of this object, and how far it has spread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// Accepted: the object is valid. Programmed: at least one proxy is ready, and every ready one runs this
    /// generation on all its workers. A TenantPolicy also has ResolvedRefs: the profiles and namespaces that it
    /// names exist; and Conflicted: another policy has one of its namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
    /// The proxy pods behind the Programmed condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxies: Option<ProxyCounts>,
}

/// What the operator made of this object, and how far it has spread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SharedStatus {
    #[serde(flatten)]
    pub common: Status,
    /// In a cluster with several installs, each one's part of the Programmed condition, by its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installs: Option<BTreeMap<String, InstallStatus>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct InstallStatus {
    /// The generation that these counts are of.
    pub observed_generation: i64,
    /// Its proxy pods that are Ready.
    pub ready: i32,
    /// Those of them that run that generation.
    pub programmed: i32,
}

/// What the operator made of this policy, and how far it has spread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TenantPolicyStatus {
    #[serde(flatten)]
    pub shared: SharedStatus,
    /// The first 1024 of the namespaces that exist and are this tenant's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Vec<String>>,
    /// How many namespaces the tenant has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_count: Option<i32>,
    /// The first few of those namespaces, for `kubectl get`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_summary: Option<String>,
    /// The weight in force, which may be inherited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<i64>,
    /// The limits in force, in short.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProxyCounts {
    /// Proxy pods that are Ready, whether or not the operator can reach them.
    pub ready: i32,
    /// Those of them that run this generation.
    pub programmed: i32,
}
