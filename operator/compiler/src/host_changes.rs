//! Gathers what bears on one host, has it merged, and records what came of that.

use std::collections::BTreeSet;
use std::sync::Arc;

use evenkeel_config::{Change, HostKey, Name, Site};

use crate::Compiler;
use crate::backends::BackendId;
use crate::claims::Claimer;
use crate::hosts::{self, Merged, Rejections};
use crate::index::replace;
use crate::ownership::Ownership;
use crate::tenancy::TenantId;

impl Compiler {
    pub(crate) fn compile_host(&mut self, key: HostKey) -> Change {
        let original = |host: &HostKey, tenant: &TenantId| {
            let sites = self.merge(host, &|_, _| None).0.host?.sites;
            sites.into_iter().find(|site| site.tenant == tenant.name())
        };
        let (Merged { host, rejections, canary_backends }, claim) = self.merge(&key, &original);
        if replace(&mut self.claims, &key, claim.clone()) != claim {
            self.stale.claims.insert(key.clone());
        }
        self.stale.verdicts.extend(rejections.keys().cloned());
        let old = replace(&mut self.rejections, &key, Some(rejections).filter(|rejections| !rejections.is_empty()));
        self.stale.verdicts.extend(old.into_iter().flat_map(Rejections::into_keys));
        self.follow_canaries(&key, &canary_backends);
        Change::Host(key, host.map(Arc::new))
    }

    /// With the claim to remember. `original` gives a tenant's site on a host of which this one is an alias.
    fn merge(&self, key: &HostKey, original: &dyn Fn(&HostKey, &TenantId) -> Option<Site>) -> (Merged, Option<Name>) {
        let mut candidates: Vec<_> = self.routes_by.host.get(key).map(|id| &self.served[id]).collect();
        candidates.sort_by_key(|it| (!it.routes(key), it.alias(key).is_some(), it.spec.created, &it.id.name));
        let earlier = self.claims.get(key).map(|namespace| (namespace, self.tenancy.tenant_of(namespace)));
        let held = self.claims.get(key).filter(|_| self.holds_claims);
        let held = held.map(|namespace| Claimer::of(namespace, &self.tenancy, &self.tuning()));
        let ownership =
            Ownership::settle(key, self.grants.applicable_to(&key.pattern), &candidates, earlier, held.as_ref());
        // A proxy looks there for the grants of every port.
        let grants = if *key.listener == *HostKey::MAIN_LISTENER { self.grants.of(&key.pattern) } else { Vec::new() };
        let merged = hosts::compile(key, grants, &ownership, &candidates, &self.closures_from_outside(key), original);
        (merged, ownership.claim)
    }

    fn follow_canaries(&mut self, key: &HostKey, backends: &BTreeSet<BackendId>) {
        let earlier: BTreeSet<_> = self.canary_backends.get(key).cloned().collect();
        for backend in earlier.symmetric_difference(backends) {
            self.canary_backends.set(key, backend, backends.contains(backend));
            self.canary_hosts.set(backend, key, backends.contains(backend));
            self.stale.backends.insert(backend.clone());
        }
    }

    /// An alias follows whatever happens on the host that it stands for.
    pub(crate) fn follow_aliases(&mut self) {
        let aliased = self.stale.hosts.iter().flat_map(|host| self.routes_by.aliased.get(host));
        let aliases: Vec<_> =
            aliased.flat_map(|id| self.served[id].aliases()).map(|(name, _)| HostKey::main(name.clone())).collect();
        self.stale.hosts.extend(aliases);
    }
}
