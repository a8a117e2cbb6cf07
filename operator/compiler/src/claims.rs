//! Claims on hostnames, and those who make them.

use std::collections::BTreeMap;

use evenkeel_config::{HostKey, Name};

use crate::tenancy::{Tenancy, TenantId};
use crate::tuning::Tuning;

/// The namespace that serves each name. A claim follows its namespace from tenant to tenant.
pub type Claims = BTreeMap<HostKey, Name>;

/// A namespace, as one that may want a name.
#[derive(Clone, PartialEq)]
pub(crate) struct Claimer {
    pub(crate) namespace: Name,
    pub(crate) tenant: TenantId,
    /// Whether its tenant may route names that it was not granted.
    pub(crate) may_claim: bool,
    /// It may only because `otherHostnames: Deny` is not enforced.
    pub(crate) claims_in_dry_run: bool,
}

impl Claimer {
    pub(crate) fn of(namespace: &Name, tenancy: &Tenancy, tuning: &Tuning<'_>) -> Self {
        let tenant = tenancy.tenant_of(namespace);
        let (is_denied, is_dry_run) = (tuning.denies_other_hostnames(&tenant), tuning.is_dry_run(&tenant));
        let claims_in_dry_run = is_denied && is_dry_run;
        Self { namespace: namespace.clone(), may_claim: !is_denied || is_dry_run, claims_in_dry_run, tenant }
    }
}
