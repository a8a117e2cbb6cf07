//! Turns objects into the proxies' configuration and a verdict on each. It does no I/O and reads no clock.
//!
//! `inputs` takes each object and marks the keys that depend on it as stale. `compile` then works out only those, so
//! a change costs the same in a large cluster as in a small one. The result depends on the objects and the claims alone,
//! except that an object that turns invalid keeps its last good version.

mod admission;
mod ancestors;
mod authorities;
mod backends;
mod claims;
mod closures;
pub mod decode;
mod gateways;
mod grants;
mod host_changes;
mod hosts;
mod index;
mod inputs;
mod installs;
pub mod nginx;
mod origins;
mod ownership;
mod policies;
mod port_maps;
mod quota;
mod reports;
mod route_object;
mod route_policies;
mod routing;
mod rules;
mod status;
mod tenancy;
mod terms;
#[cfg(test)]
mod tests;
mod tuning;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use evenkeel_config::{Change, Config, HostKey, HostPattern, Name, Profile, Tenant};

use self::admission::Admission;
pub use self::ancestors::AncestorStatus;
use self::authorities::AuthorityStore;
use self::backends::{BackendId, Services};
pub use self::claims::Claims;
use self::gateways::Gateways;
pub use self::gateways::{GatewayRules, OwnAddress, OwnAddressRules, ServiceExtras};
use self::grants::Grants;
use self::hosts::Rejections;
use self::index::{Index, replace};
pub use self::installs::{InstallIdentity, InstallRules, Installs};
use self::nginx::ConfigSummary;
use self::policies::Policies;
use self::port_maps::PortMaps;

use self::route_object::RouteObject;
use self::routing::RoutesBy;
pub use self::rules::{NginxRules, Rules};
pub use self::status::{GatewayStatus, ListenerStatus, ObjectStatus, ParentStatus};
use self::tenancy::{Tenancy, TenantId};
pub use self::terms::{Term, Terms};
use self::tuning::Tuning;
pub use self::verdicts::MAX_PROBLEMS;
use crate::decode::{Class, Kind, Labels, ObjectId, ObjectName, Problem, Reason, RoutePolicy, RouteSpec, Secret};

/// What is wrong with an object, which may be nothing. `None` when it is gone, or is none of our business.
pub type Verdict = Option<Vec<Problem>>;

#[derive(Default)]
pub struct Compiler {
    rules: Rules,

    tenancy: Tenancy,
    grants: Grants,
    services: Services,
    profiles: BTreeMap<Name, Arc<Profile>>,
    classes: BTreeMap<Name, Class>,
    installs: Installs,
    secrets: BTreeMap<ObjectName, Secret>,
    config_maps: BTreeMap<ObjectName, Arc<Labels>>,
    /// ingress-nginx's is gone, and its last version is in use.
    is_nginx_config_gone: bool,
    gateways: Gateways,
    routes: BTreeMap<Kind, BTreeMap<ObjectName, Arc<RouteSpec>>>,
    route_policies: Policies<RoutePolicy>,
    port_maps: PortMaps,
    invalid: BTreeMap<ObjectId, Problem>,
    holds_claims: bool,

    admission: Admission,
    served: BTreeMap<ObjectId, RouteObject>,
    routes_by: RoutesBy,
    backends_of: Index<ObjectName, BackendId>,
    /// A canary's backend takes the options of its main Ingress, so it is known only with its host.
    canary_backends: Index<HostKey, BackendId>,
    canary_hosts: Index<BackendId, HostKey>,
    nginx_config: ConfigSummary,
    rejections: BTreeMap<HostKey, Rejections>,
    backend_problems: BTreeMap<BackendId, Vec<Problem>>,
    stale: Stale,

    config: Config,
    claims: Claims,
    verdicts: BTreeMap<ObjectId, Vec<Problem>>,
    statuses: BTreeMap<ObjectId, ObjectStatus>,
    refused_routes: BTreeMap<Reason, i64>,
}

/// What differs from the last compilation.
#[derive(Default)]
pub struct Compiled {
    pub changes: Vec<Change>,
    pub verdicts: Vec<(ObjectId, Verdict)>,
    /// `None` for an object that is gone, or no longer ours.
    pub statuses: Vec<(ObjectId, Option<ObjectStatus>)>,
    pub changed_claims: BTreeSet<HostKey>,
    /// The namespaces whose [report](Compiler::report_on) may differ.
    pub changed_reports: BTreeSet<Name>,
    /// Secrets and ConfigMaps, each with whether any object names it now. No others need be read.
    pub named: Vec<(ObjectId, bool)>,
    /// All the Services of Gateways, whenever that may have changed.
    pub own_addresses: Option<BTreeMap<Name, OwnAddress>>,
}

#[derive(Default)]
struct Stale {
    routes: BTreeSet<ObjectId>,
    gateways: bool,
    grants: BTreeSet<HostPattern>,
    hosts: BTreeSet<HostKey>,
    /// They have changed since the last compilation was handed out.
    claims: BTreeSet<HostKey>,
    reports: BTreeSet<Name>,
    backends: BTreeSet<BackendId>,
    secrets: BTreeSet<ObjectName>,
    /// Whether anything names them.
    references: BTreeSet<ObjectId>,
    nginx_config: bool,
    profiles: BTreeSet<Name>,
    tenants: BTreeSet<TenantId>,
    verdicts: BTreeSet<ObjectId>,
}

impl Compiler {
    pub fn new(rules: Rules, claims: Claims) -> Self {
        let mut compiler = Self { rules, claims, ..Self::default() };
        compiler.touch_claims();
        compiler.stale.secrets.extend(compiler.rules.default_certificate.clone());
        compiler.stale.references.extend(compiler.nginx_config_id());
        compiler
            .stale
            .references
            .extend(compiler.rules.nginx.port_maps().map(|(name, _)| Kind::ConfigMap.id(name.clone())));
        compiler
    }

    pub fn claims(&self) -> &Claims {
        &self.claims
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn installs(&self) -> &Installs {
        &self.installs
    }

    /// Unless another install has its controller name.
    pub fn is_serving(&self) -> bool {
        self.installs.rival_class.is_none()
    }

    pub fn compile(&mut self) -> Compiled {
        let moves = self.tenancy.settle();
        for namespace in &moves.namespaces {
            self.touch_routes_in(namespace, Kind::is_route);
        }
        self.stale.verdicts.extend(moves.policies.iter().map(|policy| Kind::TenantPolicy.cluster_id(policy)));
        let moves_gateways = take(&mut self.stale.gateways) || !moves.namespaces.is_empty();
        let listeners = if moves_gateways { self.lay_out_gateways() } else { Vec::new() };
        let sources = self.serve_stale_routes();
        self.follow_grants();
        self.follow_aliases();

        if take(&mut self.stale.nginx_config) {
            let summary = self.nginx_inputs().summary();
            self.stale
                .references
                .extend(summary.references.symmetric_difference(&self.nginx_config.references).cloned());
            self.nginx_config = summary;
            self.stale.verdicts.extend(self.nginx_config_id());
        }
        let hosts: Vec<_> = take(&mut self.stale.hosts).into_iter().map(|host| self.compile_host(host)).collect();

        let peers = self.nginx_config.proxy_protocol_peers.clone();
        let mut changes =
            vec![Change::Settings(Arc::new(self.rules.settings(self.tuning().default_timeouts(), peers)))];
        changes.extend(take(&mut self.stale.tenants).iter().map(|tenant| self.compile_tenant(tenant)));
        changes.extend(take(&mut self.stale.profiles).into_iter().map(|name| self.compile_profile(name)));
        changes.extend(take(&mut self.stale.backends).iter().map(|backend| self.compile_backend(backend)));
        self.services.forget_unused_addresses();
        self.stale.references.extend(self.stale.secrets.iter().map(|name| Kind::Secret.id(name.clone())));
        let named = take(&mut self.stale.references).into_iter().map(|id| (id.clone(), self.is_named(&id))).collect();
        changes.extend(take(&mut self.stale.secrets).iter().map(|secret| self.compile_key_pair(secret)));
        changes.extend(sources.into_iter().chain(listeners).chain(hosts));
        changes.retain(|change| self.config.apply(change));

        // From the last, so that routes are judged before the Gateways that count them, and before their policies.
        let (mut verdicts, mut statuses) = (Vec::new(), Vec::new());
        while let Some(id) = self.stale.verdicts.pop_last() {
            self.stale.verdicts.extend(self.route_policies.on(&id).map(|(name, _)| Kind::RoutePolicy.id(name.clone())));
            let (object_status, source) =
                (self.update_status(&id).map(|it| (id.clone(), it)), self.port_maps.source_of(&id));
            let verdict = self.rejudge(id);
            match source {
                Some(config_map) => _ = self.stale.verdicts.insert(config_map),
                None => {
                    statuses.extend(object_status);
                    verdicts.extend(verdict);
                }
            }
        }
        verdicts.reverse();
        let own_addresses = moves_gateways.then(|| self.gateways.own_addresses.clone());
        let (changed_claims, changed_reports) = (take(&mut self.stale.claims), take(&mut self.stale.reports));
        Compiled { changes, verdicts, statuses, changed_claims, changed_reports, named, own_addresses }
    }

    /// Only a changed wildcard costs a pass over all hosts.
    fn follow_grants(&mut self) {
        let changed = take(&mut self.stale.grants);
        if changed.iter().any(|pattern| matches!(pattern, HostPattern::Wildcard { .. })) {
            let is_under =
                |host: &&HostKey| grants::covering(&host.pattern).iter().any(|pattern| changed.contains(pattern));
            self.stale.hosts.extend(self.routes_by.host.keys().filter(is_under).cloned());
        }
        for policy in BTreeSet::from_iter(changed.iter().flat_map(|pattern| self.grants.requesters(pattern)).cloned()) {
            self.stale.verdicts.insert(Kind::TenantPolicy.cluster_id(&policy));
            self.touch_reports_of(&TenantId::Policy(policy));
        }
        for pattern in changed {
            let elsewhere = self
                .gateways
                .tables()
                .into_iter()
                .map(|table| HostKey { listener: table.clone(), pattern: pattern.clone() });
            self.stale.hosts.extend(elsewhere.filter(|key| self.routes_by.host.contains(key)));
            self.stale.hosts.insert(HostKey::main(pattern));
        }
    }

    fn tuning(&self) -> Tuning<'_> {
        Tuning { policies: &self.tenancy.policies, profiles: &self.profiles }
    }

    fn compile_tenant(&self, tenant: &TenantId) -> Change {
        let is_used = self.routes_by.tenant.contains(tenant);
        Change::Tenant(tenant.name(), is_used.then(|| Arc::new(self.tenant_config(tenant))))
    }

    fn tenant_config(&self, tenant: &TenantId) -> Tenant {
        let mut config = self.tuning().tenant(tenant);
        if self.rules.settings.collector.is_some() {
            config.sampling = self.tuning().sampling(tenant);
        }
        config
    }

    fn compile_profile(&self, name: Name) -> Change {
        let profile = self.profiles.get(&name).filter(|_| self.routes_by.profile.contains(&name)).cloned();
        Change::Profile(name, profile)
    }

    fn compile_backend(&mut self, id: &BackendId) -> Change {
        let is_used = self.routes_by.backend.contains(id) || self.canary_hosts.contains(id);
        self.backends_of.set(&id.service, id, is_used);
        if id.is_outside() {
            self.services.set_outside(&id.service, self.backends_of.contains(&id.service));
        }
        let (backend, problems) =
            is_used.then(|| self.services.compile(id, self.authority_store(), &self.rules)).unzip();
        let problems = problems.filter(|problems| !problems.is_empty());
        if replace(&mut self.backend_problems, id, problems.clone()) != problems {
            self.stale.verdicts.extend(self.routes_by.backend.get(id).cloned());
        }
        self.config.as_difference(Change::Backend(id.name(), backend.flatten().map(Arc::new)))
    }

    fn compile_key_pair(&mut self, name: &ObjectName) -> Change {
        self.stale.verdicts.insert(Kind::Secret.id(name.clone()));
        Change::KeyPair(name.to_string().into(), self.secret_in_use(name).map(|secret| secret.pair.clone()))
    }

    /// No other Secret's key leaves the operator.
    fn secret_in_use(&self, name: &ObjectName) -> Option<&Secret> {
        self.secrets.get(name).filter(|_| self.is_certificate(name))
    }

    fn is_certificate(&self, secret: &ObjectName) -> bool {
        self.routes_by.secret.contains(secret)
            || self.gateways.secrets.contains(secret)
            || self.rules.default_certificate.as_ref() == Some(secret)
    }

    /// Whether any object, or the installation, names a Secret or a ConfigMap.
    pub fn is_named(&self, id: &ObjectId) -> bool {
        let is_for_tls = || self.is_certificate(&id.name) || self.services.vouched_for_by(&id.name).next().is_some();
        self.routes_by.reference.contains(id)
            || self.gateways.references.contains(id)
            || self.services.tls_policies.naming(id).next().is_some()
            || self.outlives_deletion(id)
            || id.kind == Kind::Secret && is_for_tls()
    }

    /// The ConfigMap that adopted Ingresses take their defaults from.
    pub fn nginx_config_id(&self) -> Option<ObjectId> {
        self.rules.nginx.config_map.clone().map(|name| Kind::ConfigMap.id(name))
    }

    fn authority_store(&self) -> AuthorityStore<'_> {
        AuthorityStore { secrets: &self.secrets, config_maps: &self.config_maps }
    }

    fn nginx_inputs(&self) -> nginx::Inputs<'_> {
        nginx::Inputs { rules: &self.rules.nginx, secrets: &self.secrets, config_maps: &self.config_maps }
    }
}
