//! Who may route what on one host pattern: its grantees, and for the rest one claimant.

use std::collections::BTreeSet;

use evenkeel_config::{HostKey, HostPattern, Name};

use crate::claims::Claimer;
use crate::decode::{Problem, Reason};
use crate::grants::ApplicableGrants;
use crate::route_object::RouteObject;
use crate::tenancy::TenantId;

pub(crate) struct Ownership<'a> {
    pattern: &'a HostPattern,
    grants: ApplicableGrants,
    pub(crate) claimant: Option<&'a TenantId>,
    /// With no claimant, the oldest that has routes here as the owner of their listeners. It gets only those.
    pub(crate) provisional: Option<&'a TenantId>,
    /// The tenants whose routes are on a listener of the claimant's that has just this hostname.
    pub(crate) guests: BTreeSet<&'a TenantId>,
    /// What to remember until the next compilation.
    pub(crate) claim: Option<Name>,
}

impl<'a> Ownership<'a> {
    /// `earlier` is the last claim and its tenant now. That tenant keeps the name for as long as it, or a guest of
    /// its, routes it; otherwise `reserved_for` does, or else the oldest of `candidates` gets it.
    pub(crate) fn settle(
        host: &'a HostKey,
        grants: ApplicableGrants,
        candidates: &[&'a RouteObject],
        earlier: Option<(&Name, TenantId)>,
        reserved_for: Option<&'a Claimer>,
    ) -> Self {
        let pattern = &host.pattern;
        let eligible = || candidates.iter().copied().filter(|served| served.claimer.may_claim);
        let wants = |served: &RouteObject| served.keys_on(host).any(|key| grants.grantee(key).is_none());
        // A Gateway's owner that names a host only to redirect it gives way to the Gateway's users, and to nobody else.
        let redirector = eligible().find(|served| served.redirects_by_name(host) && grants.grantee(b"").is_none());
        let defender = redirector.filter(|redirector| {
            let rivals = || eligible().filter(|served| wants(served));
            rivals().next().is_some() && !rivals().any(|rival| rival.uses_gateway_of(host, &redirector.claimer.tenant))
        });
        let wanting = || eligible().filter(|served| wants(served) || defender.is_some_and(|it| it.id == served.id));
        let guests_of = |tenant: &'a TenantId| {
            wanting().filter(move |served| {
                served.listener_owner(host).is_some_and(|listener_owner| listener_owner.tenant == *tenant)
            })
        };
        let keeper = earlier.and_then(|(namespace, tenant)| {
            let claimers =
                wanting().flat_map(|served| [&served.claimer].into_iter().chain(served.listener_owner(host)));
            claimers.filter(|claimer| claimer.tenant == tenant).min_by_key(|claimer| claimer.namespace != *namespace)
        });
        // Whoever attaches to another's listener by its own hostname shares it, unless an Ingress still needs it.
        let holder = keeper.or(reserved_for).or_else(|| Some(&wanting().next()?.claimer)).map(|claimer| {
            let own = || wanting().filter(|served| served.claimer.tenant == claimer.tenant);
            let yields = guests_of(&claimer.tenant).next().is_none() && own().all(|served| served.attached.is_some());
            own().find_map(|served| served.listener_owner(host)).filter(|_| yields).unwrap_or(claimer)
        });
        // A default backend beside other rules takes the hosts that nobody routes only while nobody asks for them.
        let has_default = |served: &&RouteObject| !served.is_canary() && served.spec.default_rule.is_some();
        let provisional = eligible().find(|it| it.keys_for_any_owner(host).any(|key| grants.grantee(key).is_none()));
        let provisional = provisional.map(|served| &served.claimer.tenant);
        let stand_in = || {
            let mut defaults = eligible().filter(has_default).filter(|_| *pattern == HostPattern::Any);
            Some(&defaults.find(|served| provisional.is_none_or(|tenant| *tenant == served.claimer.tenant))?.claimer)
        };
        let claimant = holder.or_else(stand_in).map(|claimer| &claimer.tenant);
        let provisional = provisional.filter(|_| claimant.is_none());
        let guests = claimant.into_iter().flat_map(guests_of).map(|served| &served.claimer.tenant).collect();
        // A grantee's is recorded too, so that it keeps the name if the grant is withdrawn, and so is a redirector's.
        let is_grantee =
            |served: &&RouteObject| served.keys_on(host).any(|key| grants.grantee(key) == Some(&served.claimer.tenant));
        let holder = holder.or_else(|| Some(&candidates.iter().copied().find(is_grantee).or(redirector)?.claimer));
        Self { pattern, claimant, provisional, guests, claim: holder.map(|claimer| claimer.namespace.clone()), grants }
    }

    /// Why `served` may not route the path with this match key, if it may not.
    pub(crate) fn refusal(&self, served: &RouteObject, key: &[u8]) -> Option<Problem> {
        let pattern = self.pattern;
        match (self.grants.grantee(key), self.claimant) {
            (Some(owner), _) | (None, Some(owner)) if *owner == served.claimer.tenant => None,
            (None, _) if served.attached.is_some() && self.guests.contains(&served.claimer.tenant) => None,
            (Some(grantee), _) => {
                let path = if self.grants.grantee(b"") == Some(grantee) { "".into() } else { String::from_utf8_lossy(key) };
                let why = |grantee: &str| format!("{pattern}{path} is not routed here, because it is granted to {grantee}");
                Some(Reason::HostTaken.because_of(&grantee.name(), why))
            }
            (None, Some(claimant)) if served.claimer.may_claim => {
                let why = |claimant: &str| format!("host {pattern} is not routed here, because {claimant} already serves it");
                Some(Reason::HostTaken.because_of(&claimant.name(), why))
            }
            (None, _) => Some(Reason::HostNotAllowed.because(format!(
                "a rule for {pattern} is not routed, because it is outside the hostnames of {}, whose otherHostnames is Deny",
                served.claimer.tenant.name(),
            ))),
        }
    }

    /// What `otherHostnames: Deny` would refuse it, were that not a dry run.
    pub(crate) fn would_refuse(&self, served: &RouteObject, host: &HostKey) -> Option<Problem> {
        let is_only_claimed = |key: &[u8]| self.grants.grantee(key).is_none() && self.refusal(served, key).is_none();
        (served.claimer.claims_in_dry_run && served.keys_on(host).any(is_only_claimed)).then(|| {
            let (pattern, tenant) = (self.pattern, served.claimer.tenant.name());
            Reason::HostWouldBeRefused.because(format!(
                "a rule for {pattern} is outside the hostnames of {tenant}, and is routed only because its enforcement is DryRun"
            ))
        })
    }

    pub(crate) fn owner(&self, key: &[u8]) -> Option<&TenantId> {
        self.grants.grantee(key).or(self.claimant)
    }

    /// The claimant, if `served` would have this path only as its guest.
    pub(crate) fn listener_owner_of(&self, served: &RouteObject, key: &[u8]) -> Option<&TenantId> {
        self.claimant.filter(|claimant| **claimant != served.claimer.tenant && self.grants.grantee(key).is_none())
    }

    pub(crate) fn other_grantee(&self, tenant: &TenantId) -> Option<&TenantId> {
        self.grants.grantees().find(|grantee| *grantee != tenant && self.grants.grantee(b"") != Some(grantee))
    }

    pub(crate) fn has_part(&self, tenant: &TenantId) -> bool {
        self.grants.grantees().chain(self.claimant).any(|holder| holder == tenant)
    }

    /// Who holds an exact name in place of `tenant`, so that its certificate cannot be used. A wildcard's certificate
    /// may still serve names of its own below it, and the proxy decides that name by name.
    pub(crate) fn other_holder(&self, tenant: &TenantId) -> Option<&TenantId> {
        let is_exact = matches!(self.pattern, HostPattern::Exact(_));
        let holder = self.grants.grantees().chain(self.claimant).next();
        holder
            .filter(|holder| is_exact && *holder != tenant && !self.grants.grantees().any(|grantee| grantee == tenant))
    }
}
