//! Turns objects into the proxies' configuration and a verdict on each. It does no I/O and reads no clock.
//!
//! `inputs` takes each object and marks the keys that depend on it as stale. `compile` then works out only those, so
//! a change costs the same in a large cluster as in a small one. The result depends on the objects and the claims alone,
//! except that an object that turns invalid keeps its last good version.

mod backends;
mod grants;
mod hosts;
mod index;
mod inputs;
mod ownership;
mod rules;
mod tenancy;
#[cfg(test)]
mod tests;
mod tuning;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use evenkeel_config::{Change, Config, HostKey, HostPattern, Name, Profile};

use self::backends::{BackendId, Services};
use self::grants::Grants;
use self::hosts::{Losses, Served};
use self::index::{Index, in_namespace, replace};
pub(crate) use self::ownership::Claims;
use self::ownership::Ownership;
pub(crate) use self::rules::Rules;
use self::tenancy::{Tenancy, TenantId};
use self::tuning::Tuning;
use crate::objects::{Class, Ingress, Kind, ObjectId, ObjectName, Problem, Reason, Secret};

/// What is wrong with an object, which may be nothing. `None` when it is gone, or is none of our business.
pub(crate) type Verdict = Option<Vec<Problem>>;

#[derive(Default)]
pub(crate) struct Compiler {
    rules: Rules,

    tenancy: Tenancy,
    grants: Grants,
    services: Services,
    profiles: BTreeMap<Name, Arc<Profile>>,
    classes: BTreeMap<Name, Class>,
    secrets: BTreeMap<ObjectName, Secret>,
    ingresses: BTreeMap<ObjectName, Arc<Ingress>>,
    invalid: BTreeMap<ObjectId, String>,

    served: BTreeMap<ObjectName, Served>,
    ingresses_by: IngressesBy,
    backends_of: Index<ObjectName, BackendId>,
    losses: BTreeMap<HostPattern, Losses>,
    backend_problems: BTreeMap<BackendId, Problem>,
    stale: Stale,

    config: Config,
    claims: Claims,
    verdicts: BTreeMap<ObjectId, Vec<Problem>>,
    refused_routes: BTreeMap<Reason, i64>,
}

/// What differs from the last compilation.
#[derive(Default)]
pub(crate) struct Compiled {
    pub(crate) changes: Vec<Change>,
    pub(crate) verdicts: Vec<(ObjectId, Verdict)>,
    pub(crate) claims_changed: bool,
}

#[derive(Default)]
struct IngressesBy {
    host: Index<HostPattern, ObjectName>,
    backend: Index<BackendId, ObjectName>,
    secret: Index<ObjectName, ObjectName>,
    profile: Index<Name, ObjectName>,
    tenant: Index<TenantId, ObjectName>,
}

#[derive(Default)]
struct Stale {
    ingresses: BTreeSet<ObjectName>,
    grants: BTreeSet<HostPattern>,
    hosts: BTreeSet<HostPattern>,
    /// They have changed since the last compilation was handed out.
    claims: bool,
    backends: BTreeSet<BackendId>,
    secrets: BTreeSet<ObjectName>,
    profiles: BTreeSet<Name>,
    tenants: BTreeSet<TenantId>,
    verdicts: BTreeSet<ObjectId>,
}

impl Compiler {
    pub(crate) fn new(rules: Rules, claims: Claims) -> Self {
        let stale = Stale { hosts: claims.keys().cloned().collect(), ..Stale::default() };
        Self { rules, claims, stale, ..Self::default() }
    }

    pub(crate) fn claims(&self) -> &Claims {
        &self.claims
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn compile(&mut self) -> Compiled {
        let moves = self.tenancy.settle();
        for namespace in &moves.namespaces {
            self.stale.ingresses.extend(in_namespace(&self.ingresses, namespace).map(|(name, _)| name.clone()));
        }
        self.stale.verdicts.extend(moves.policies.iter().map(|policy| Kind::TenantPolicy.cluster_id(policy)));
        let sources: Vec<_> = take(&mut self.stale.ingresses).into_iter().filter_map(|name| self.serve(name)).collect();
        self.follow_grants();

        let mut changes = vec![Change::Settings(Arc::new(self.rules.settings(self.tuning().default_timeouts())))];
        changes.extend(take(&mut self.stale.tenants).iter().map(|tenant| self.compile_tenant(tenant)));
        changes.extend(take(&mut self.stale.profiles).into_iter().map(|name| self.compile_profile(name)));
        changes.extend(take(&mut self.stale.backends).iter().map(|backend| self.compile_backend(backend)));
        changes.extend(take(&mut self.stale.secrets).iter().map(|secret| self.compile_key_pair(secret)));
        changes.extend(sources);
        changes.extend(take(&mut self.stale.hosts).into_iter().map(|host| self.compile_host(host)));
        changes.retain(|change| self.config.apply(change));

        let verdicts = take(&mut self.stale.verdicts).into_iter().filter_map(|id| self.rejudge(id)).collect();
        Compiled { verdicts, changes, claims_changed: take(&mut self.stale.claims) }
    }

    /// Only a changed wildcard costs a pass over all hosts.
    fn follow_grants(&mut self) {
        let changed = take(&mut self.stale.grants);
        if changed.iter().any(|pattern| matches!(pattern, HostPattern::Wildcard { .. })) {
            let is_under = |host: &&HostPattern| grants::covering(host).iter().any(|pattern| changed.contains(pattern));
            self.stale.hosts.extend(self.ingresses_by.host.keys().filter(is_under).cloned());
        }
        let bidders = changed.iter().flat_map(|pattern| self.grants.bidders(pattern));
        self.stale.verdicts.extend(bidders.map(|policy| Kind::TenantPolicy.cluster_id(policy)));
        self.stale.hosts.extend(changed);
    }

    fn tuning(&self) -> Tuning<'_> {
        Tuning { policies: &self.tenancy.policies, profiles: &self.profiles }
    }

    fn is_ours(&self, ingress: &Ingress) -> bool {
        match &ingress.class {
            Some(name) => self.classes.get(name).is_some_and(|class| class.is_ours),
            None => self.classes.values().any(|class| class.is_ours && class.is_default),
        }
    }

    /// Returns the change to its metric labels, where routes have those.
    fn serve(&mut self, name: ObjectName) -> Option<Change> {
        let new = self.ingresses.get(&name).filter(|ingress| self.is_ours(ingress)).map(|ingress| {
            let tenant = self.tenancy.tenant_of(&name.namespace);
            let profile = ingress
                .annotations
                .profile
                .as_ref()
                .map_or(Ok(None), |profile| self.tuning().route_profile(&tenant, profile));
            Served {
                name: name.clone(),
                ingress: ingress.clone(),
                may_claim: self.tuning().may_claim(&tenant),
                tenant,
                profile,
            }
        });
        if self.served.get(&name) == new.as_ref() {
            return None;
        }
        let source = self
            .rules
            .route_metrics
            .then(|| Change::Source(name.to_string().into(), new.as_ref().map(|new| Arc::new(new.source()))));
        if let Some(old) = self.served.remove(&name) {
            self.index(&old, false);
        }
        if let Some(new) = new {
            self.index(&new, true);
            self.served.insert(name, new);
        }
        source
    }

    /// Enters or strikes out all that an Ingress depends on, and marks it stale.
    fn index(&mut self, served: &Served, is_present: bool) {
        fn mark<K: Ord + Clone>(
            index: &mut Index<K, ObjectName>,
            stale: &mut BTreeSet<K>,
            keys: impl IntoIterator<Item = K>,
            (name, is_present): (&ObjectName, bool),
        ) {
            for key in keys {
                index.set(&key, name, is_present);
                stale.insert(key);
            }
        }
        let (by, stale, entry) = (&mut self.ingresses_by, &mut self.stale, (&served.name, is_present));
        mark(&mut by.host, &mut stale.hosts, served.ingress.hosts().cloned(), entry);
        mark(&mut by.backend, &mut stale.backends, served.backends(), entry);
        mark(&mut by.secret, &mut stale.secrets, served.secrets(), entry);
        mark(&mut by.profile, &mut stale.profiles, served.ingress.annotations.profile.clone(), entry);
        mark(&mut by.tenant, &mut stale.tenants, [served.tenant.clone()], entry);
        stale.verdicts.insert(Kind::Ingress.id(served.name.clone()));
    }

    fn compile_tenant(&self, tenant: &TenantId) -> Change {
        let is_used = self.ingresses_by.tenant.contains(tenant);
        Change::Tenant(tenant.name(), is_used.then(|| Arc::new(self.tuning().tenant(tenant))))
    }

    fn compile_profile(&self, name: Name) -> Change {
        let profile = self.profiles.get(&name).filter(|_| self.ingresses_by.profile.contains(&name)).cloned();
        Change::Profile(name, profile)
    }

    fn compile_backend(&mut self, id: &BackendId) -> Change {
        let is_used = self.ingresses_by.backend.contains(id);
        self.backends_of.set(&id.service, id, is_used);
        let (backend, problem) = is_used.then(|| self.services.compile(id, &self.secrets, &self.rules)).unzip();
        let problem = problem.flatten();
        if replace(&mut self.backend_problems, id, problem.clone()) != problem {
            self.stale.rejudge(self.ingresses_by.backend.get(id));
        }
        Change::Backend(id.name(), backend.map(Arc::new))
    }

    fn compile_key_pair(&mut self, name: &ObjectName) -> Change {
        self.stale.verdicts.insert(Kind::Secret.id(name.clone()));
        Change::KeyPair(name.to_string().into(), self.secret_in_use(name).map(|secret| secret.pair.clone()))
    }

    /// No other Secret's key leaves the operator.
    fn secret_in_use(&self, name: &ObjectName) -> Option<&Secret> {
        let is_used = self.ingresses_by.secret.contains(name) || self.rules.default_certificate.as_ref() == Some(name);
        self.secrets.get(name).filter(|_| is_used)
    }

    fn compile_host(&mut self, pattern: HostPattern) -> Change {
        let mut candidates: Vec<_> = self.ingresses_by.host.get(&pattern).map(|name| &self.served[name]).collect();
        candidates.sort_by_key(|served| (!served.ingress.routes(&pattern), served.ingress.created, &served.name));
        let earlier = self.claims.get(&pattern).map(|namespace| (namespace, self.tenancy.tenant_of(namespace)));
        let ownership = Ownership::settle(&pattern, self.grants.cover(&pattern), &candidates, earlier);
        let (host, losses) = hosts::compile(&pattern, self.grants.of(&pattern), &ownership, &candidates);
        self.stale.claims |= replace(&mut self.claims, &pattern, ownership.claim.clone()) != ownership.claim;
        self.stale.rejudge(losses.keys());
        let old = replace(&mut self.losses, &pattern, Some(losses).filter(|losses| !losses.is_empty()));
        self.stale.rejudge(old.iter().flat_map(Losses::keys));
        Change::Host(HostKey::main(pattern), host.map(Arc::new))
    }
}

impl Stale {
    fn rejudge<'a>(&mut self, ingresses: impl Iterator<Item = &'a ObjectName>) {
        self.verdicts.extend(ingresses.map(|name| Kind::Ingress.id(name.clone())));
    }
}
