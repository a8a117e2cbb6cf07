//! The `evenkeel.io` API. These types are the one source of the CRDs that the chart installs.
//!
//! Each rule is stated twice from one set of constants: in the schema, for the API server, and in the type's own
//! parser, for manifests that never meet an API server.

#![expect(clippy::duplicated_attributes, reason = "each printer column must state its own type")]

mod applied_tenant_policy;
mod bounded;
mod definitions;
mod duration;
mod full_tenant_policy;
mod header_pattern;
mod hostname;
mod hostname_claim_set;
mod operator_status;
mod percent;
mod quantity;
mod route_policy;
mod selector;
mod status;
mod tenant_policy;
mod timeout_profile;

pub use applied_tenant_policy::{
    AppliedTenantPolicy, AppliedTenantPolicySpec, HeldHostname, Refusal, RouteProblem, RouteReport, TenantReport,
    TermInForce,
};
pub use bounded::Bounded;
pub use definitions::definitions;
pub use duration::{Resolution, Timeout};
pub use full_tenant_policy::{Enforcement, FullTenantPolicySpec, Limits, Quota, Tracing};
pub use header_pattern::HeaderPattern;
pub use hostname::{Hostname, OtherHostnames};
pub use hostname_claim_set::{HostnameClaimSet, HostnameClaimSetSpec};
pub use operator_status::{MissingFeature, OperatorReport, OperatorStatus, OperatorStatusSpec};
pub use percent::Percent;
pub use quantity::ByteCount;
pub use route_policy::{
    AddressLists, AncestorStatus, BasicAuth, ClientLimits, Compression, ErrorPages, ExternalAuth, Hsts, RoutePolicy,
    RoutePolicySpec, RoutePolicyStatus, ServiceRef, TargetRef,
};
pub use selector::NamespaceSelector;
pub use status::{InstallStatus, ProxyCounts, SharedStatus, Status, TenantPolicyStatus};
pub use tenant_policy::{Budget, Headers, InvalidField, LimitsPerNode, RequestBody, TenantPolicy, TenantPolicySpec};
pub use timeout_profile::{ConnectionTimeouts, TimeoutProfile, TimeoutProfileSpec};

/// The name of the TenantPolicy and of the TimeoutProfile that all others inherit from.
pub const DEFAULT: &str = "default";
