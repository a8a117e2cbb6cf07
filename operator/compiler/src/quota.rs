//! How much configuration a tenant may have.

use crate::decode::{Problem, Reason};
use crate::tenancy::TenantId;

/// 0 is no bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quota {
    pub routes: u64,
    pub endpoints: u64,
    pub certificates: u64,
    pub bytes: u64,
}

impl Quota {
    pub(crate) const BUILT_IN: Self =
        Self { routes: 100_000, endpoints: 250_000, certificates: 20_000, bytes: 256 << 20 };
}

/// For an object that would take its tenant past the `bound` on `what`, which is also the name of the policy's field.
pub(crate) fn exceeded(tenant: &TenantId, what: &str, bound: u64) -> Problem {
    let tenant = tenant.name();
    let why = format!("it is not served, because with its older objects {tenant} would be over quota.{what}, {bound}");
    Reason::QuotaExceeded.because(why).at("spec")
}

/// What a value counts for in a tenant's bytes.
pub(crate) fn json_length(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}
