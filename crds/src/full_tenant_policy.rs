//! Programs build a `TenantPolicySpec` field by field, so it can never gain one. Later fields are here.

use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Bounded, ByteCount, TenantPolicySpec};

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
