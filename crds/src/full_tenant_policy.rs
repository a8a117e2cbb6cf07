//! Programs build a `TenantPolicySpec` field by field, so it can never gain one. Later fields are here.

use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Bounded, ByteCount, Percent, TenantPolicySpec};

type Count = Bounded<0, 1_000_000_000>;

/// Which namespaces form the tenant, and how it is tuned. A tuning field left out comes from the TenantPolicy named
/// `default`, then from the built-in value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FullTenantPolicySpec {
    #[serde(flatten)]
    pub base: TenantPolicySpec,
    /// How much configuration the tenant may have. Past it, its newest Ingresses, routes and Gateways are refused.
    /// 0 means no bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<Quota>,
    /// What the tenant may use of all nodes together. They share it by demand. 0 means no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// Enforce or DryRun. With DryRun, whatever is over limits, limitsPerNode or requestBody.max, or against
    /// otherHostnames, is counted and shown, and is served all the same. Built in: Enforce.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enforcement: Option<Enforcement>,
    /// Which of the tenant's requests get a span, where the chart sets tracing.endpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracing: Option<Tracing>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Limits {
    /// Open client connections. One more is answered with 429 and closed, or over TLS just closed. Built in: 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<Count>,
    /// Requests each second. Those past it are answered with 429. Built in: 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_per_second: Option<Count>,
    /// Bytes of bodies and tunnels each second, in each direction, such as 100Mi. They are paced, not dropped.
    /// Built in: 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_second: Option<ByteCount>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Enforcement {
    #[default]
    Enforce,
    DryRun,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tracing {
    /// How many in a hundred requests get one, such as 0.5. With 0 none does, whatever its caller says. Built in: 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample_percent: Option<Percent>,
    /// Whether a request that comes with a traceparent header is sampled as that says, and not by samplePercent.
    /// Built in: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow_caller: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Quota {
    /// Paths and matches, counted once for each host. Built in: 100000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routes: Option<Count>,
    /// Endpoints, counted once for each Service port that a route uses. Built in: 250000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoints: Option<Count>,
    /// TLS Secrets that its Ingresses name, and again those that its Gateways name. Built in: 20000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificates: Option<Count>,
    /// About what its routes, their endpoints and their certificates take when sent to a proxy. Built in: 256Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<ByteCount>,
}

impl Deref for FullTenantPolicySpec {
    type Target = TenantPolicySpec;

    fn deref(&self) -> &TenantPolicySpec {
        &self.base
    }
}
