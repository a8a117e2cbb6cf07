//! Who may route what on one host pattern: its grantees, and for the rest one claimant.

use std::collections::BTreeMap;

use evenkeel_config::{HostPattern, Name};

use super::grants::Cover;
use super::hosts::Served;
use super::tenancy::TenantId;
use crate::objects::{Problem, Reason};

/// The namespace that serves each name. A claim follows its namespace from tenant to tenant.
pub(crate) type Claims = BTreeMap<HostPattern, Name>;

pub(super) struct Ownership<'a> {
    pattern: &'a HostPattern,
    cover: Cover,
    pub(super) claimant: Option<&'a TenantId>,
    /// What to remember until the next compilation.
    pub(super) claim: Option<Name>,
}

impl<'a> Ownership<'a> {
    /// `earlier` is the last claim and its tenant now. That tenant keeps the name for as long as it routes it;
    /// otherwise the oldest of `candidates` gets it.
    pub(super) fn settle(
        pattern: &'a HostPattern,
        cover: Cover,
        candidates: &[&'a Served],
        earlier: Option<(&Name, TenantId)>,
    ) -> Self {
        let eligible = || candidates.iter().copied().filter(|served| served.may_claim);
        let wanting = || eligible().filter(|served| served.keys_on(pattern).any(|key| cover.grantee(key).is_none()));
        let keeper = earlier.and_then(|(namespace, tenant)| {
            wanting().filter(|served| served.tenant == tenant).min_by_key(|served| served.name.namespace != *namespace)
        });
        let holder = keeper.or_else(|| wanting().next());
        // A default backend beside other rules takes the hosts that nobody routes only while nobody asks for them.
        let stand_in =
            || eligible().find(|served| *pattern == HostPattern::Any && served.ingress.default_backend.is_some());
        let claimant = holder.or_else(stand_in).map(|served| &served.tenant);
        // A grantee's is recorded too, so that it keeps the name if the grant is withdrawn.
        let is_grantee =
            |served: &&Served| served.keys_on(pattern).any(|key| cover.grantee(key) == Some(&served.tenant));
        let holder = holder.or_else(|| candidates.iter().copied().find(is_grantee));
        Self { pattern, claimant, claim: holder.map(|served| served.name.namespace.clone()), cover }
    }

    /// Why `served` may not route the path with this match key, if it may not.
    pub(super) fn refusal(&self, served: &Served, key: &[u8]) -> Option<Problem> {
        let pattern = self.pattern;
        match (self.cover.grantee(key), self.claimant) {
            (Some(owner), _) | (None, Some(owner)) if *owner == served.tenant => None,
            (Some(grantee), _) => {
                let path = if self.cover.grantee(b"") == Some(grantee) { "".into() } else { String::from_utf8_lossy(key) };
                Some(Reason::HostTaken.because(format!("{pattern}{path} is not routed here, because it is granted to {}", grantee.name())))
            }
            (None, Some(claimant)) if served.may_claim => Some(Reason::HostTaken.because(format!(
                "host {pattern} is not routed here, because {} already serves it", claimant.name(),
            ))),
            (None, _) => Some(Reason::HostNotAllowed.because(format!(
                "a rule for {pattern} is not routed, because it is outside the hostnames of {}, whose otherHostnames is Deny",
                served.tenant.name(),
            ))),
        }
    }

    pub(super) fn has_part(&self, tenant: &TenantId) -> bool {
        self.cover.grantees().chain(self.claimant).any(|holder| holder == tenant)
    }

    /// Who holds an exact name in place of `tenant`, so that its certificate cannot be used. A wildcard's certificate
    /// may still serve names of its own below it, and the proxy decides that name by name.
    pub(super) fn other_holder(&self, tenant: &TenantId) -> Option<&TenantId> {
        let is_exact = matches!(self.pattern, HostPattern::Exact(_));
        let holder = self.cover.grantees().chain(self.claimant).next();
        holder.filter(|holder| is_exact && *holder != tenant && !self.cover.grantees().any(|grantee| grantee == tenant))
    }
}
