use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// It has no settings.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "evenkeel.io",
    version = "v1alpha1",
    kind = "AppliedTenantPolicy",
    plural = "appliedtenantpolicies",
    shortname = "atpol",
    category = "evenkeel",
    namespaced,
    status = "TenantReport",
    doc = "An AppliedTenantPolicy tells a namespace's users on what terms their routes are served. The operator keeps \
           one in each namespace that has routes, under the name that the chart's objects begin with.",
    printcolumn(name = "Tenant", type_ = "string", json_path = ".status.tenant"),
    printcolumn(name = "Weight", type_ = "integer", json_path = ".status.weight"),
    printcolumn(name = "Limits", type_ = "string", json_path = ".status.limits"),
    printcolumn(name = "Routes", type_ = "integer", json_path = ".status.routeCount"),
    printcolumn(name = "Problems", type_ = "integer", json_path = ".status.problemCount"),
    printcolumn(name = "Last over", type_ = "string", json_path = ".status.refusals[0].limit"),
    printcolumn(name = "When", type_ = "date", json_path = ".status.refusals[0].lastTime")
)]
pub struct AppliedTenantPolicySpec {}

/// It says nothing of other tenants.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TenantReport {
    /// policy/NAME where a TenantPolicy has this namespace, and otherwise namespace/NAME.
    pub tenant: String,
    /// Why it is that one.
    pub tenant_from: String,
    /// The tenant's share of a worker's time when others want it too.
    pub weight: i64,
    /// Its limits, in short. All of its namespaces count against them together.
    pub limits: String,
    /// Its budget, limits and quota, by their fields in a TenantPolicy.
    pub terms: Vec<TermInForce>,
    /// Its timeouts, by their fields in a TimeoutProfile. A route may pick another profile.
    pub timeouts: Vec<TermInForce>,
    /// The first 256 of the names that are granted to the tenant, or that it holds for this namespace's routes.
    pub hostnames: Vec<HeldHostname>,
    /// How many of those there are.
    pub hostname_count: i64,
    /// The first 256 of the namespace's Ingresses and routes, beginning with those that have problems.
    pub routes: Vec<RouteReport>,
    /// How many of those there are.
    pub route_count: i64,
    /// How many problems they have in all.
    pub problem_count: i64,
    /// Each limit that the tenant has been over, the latest first.
    pub refusals: Vec<Refusal>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TermInForce {
    /// The field.
    pub name: String,
    /// As one would write it there.
    pub value: String,
    /// The same as a count, or in bytes or seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<f64>,
    /// The object that sets it.
    pub from: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HeldHostname {
    /// A name, a wildcard, or * for rules with no host.
    pub name: String,
    /// For a grant of only the paths under this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_prefix: Option<String>,
    /// Granted, by the tenant's policy; or Routed, by one of this namespace's routes.
    pub by: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RouteReport {
    /// Such as Ingress.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// It is served with ingress-nginx's defaults.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopted: Option<bool>,
    /// What is wrong with it now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problems: Option<Vec<RouteProblem>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RouteProblem {
    /// As in its Event.
    pub reason: String,
    /// What is wrong.
    pub message: String,
    /// The route is served all the same.
    pub warning: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Refusal {
    /// The field of the TenantPolicy.
    pub limit: String,
    /// What happened to the traffic that was over it.
    pub effect: String,
    /// The limit was only being tried, so nothing was refused.
    pub dry_run: bool,
    /// While it goes on, this is brought up to date once a minute.
    pub last_time: Option<Time>,
}
