//! One worker's view of the configuration, and the state that outlives each version of it.

mod tables;
mod update;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::SystemTime;

use evenkeel_config::{self as config, Name, Profile, Target};
use evenkeel_core::decide::{Environment, Globals};
use evenkeel_core::edit::StripSets;
use evenkeel_core::router::{Matches, Router, choose_certificate};
use foldhash::HashMap;

pub(crate) use self::tables::{Slot, TableEdit, Tables};
pub(crate) use self::update::{Action, ProfileUpdate, Switch, UPDATES_IN_A_STEP, Update};
use crate::backend::{Backend, BackendConfig};
use crate::net::tls::Identity;
use crate::tenant::{Quota, Record, Sinks, Tenant, TenantConfig, Terms, Traffic};

/// Pays for requests that name no tenant. Real names have a slash, so none can collide with it.
pub(crate) const UNROUTED: &str = "unrouted";

/// What every worker starts with, and keeps for as long as the process runs.
pub(crate) struct BaseConfig {
    pub(crate) workers: usize,
    /// The one that clients dial.
    pub(crate) https_port: Option<u16>,
    pub(crate) sinks: Arc<Sinks>,
    pub(crate) unrouted_quota: Arc<Quota>,
}

pub(crate) struct WorkerConfig {
    pub(crate) globals: Arc<Globals>,
    pub(crate) sinks: Arc<Sinks>,
    https_port: Option<u16>,
    pub(crate) unrouted: Rc<Tenant>,
    pub(crate) tenants: HashMap<Name, Rc<Tenant>>,
    pub(crate) profiles: HashMap<Name, Rc<Cell<Profile>>>,
    backends: Vec<Option<Rc<Backend>>>,
    /// The traffic of each object that routes come from.
    sources: Vec<Option<Rc<RefCell<Traffic>>>>,
    pub(crate) router: Arc<Router>,
    /// Tenants that are gone from the configuration, but may still hold connections.
    retired: HashMap<Name, Weak<Tenant>>,
    identities: Arc<HashMap<Name, Identity>>,
    backend_slots: Arc<HashMap<Name, (Slot, Arc<BackendConfig>)>>,
    source_slots: Arc<HashMap<Name, Slot>>,
    /// From a switch until all has been tidied up after it, with the tenants that it retunes.
    catching_up: Option<Arc<HashMap<Name, TenantConfig>>>,
    is_configured: bool,
}

impl WorkerConfig {
    pub(crate) fn new(base: &BaseConfig) -> Self {
        let unrouted = TenantConfig {
            config: Arc::default(),
            strip: Arc::new(StripSets::new(&config::StripLists::default())),
            quota: base.unrouted_quota.clone(),
            workers: (0..base.workers).collect(),
            cache: None,
        };
        Self {
            globals: Arc::new(Globals::new(Arc::default())),
            sinks: base.sinks.clone(),
            https_port: base.https_port,
            unrouted: Tenant::new(UNROUTED.into(), &unrouted),
            tenants: HashMap::default(),
            profiles: HashMap::default(),
            backends: Vec::new(),
            sources: Vec::new(),
            retired: HashMap::default(),
            router: Arc::default(),
            identities: Arc::default(),
            backend_slots: Arc::default(),
            source_slots: Arc::default(),
            catching_up: None,
            is_configured: false,
        }
    }

    pub(crate) fn tenant_or_unrouted(&self, name: Option<&Name>) -> &Rc<Tenant> {
        let tenant = name.and_then(|name| self.tenants.get(name)).unwrap_or(&self.unrouted);
        self.catch_up(tenant);
        tenant
    }

    /// What traffic on a route runs under, and where it is counted.
    #[inline]
    pub(crate) fn terms_and_record(&self, tenant: Option<&Name>, target: Option<&Target>) -> (Terms, Record) {
        let tenant = self.tenant_or_unrouted(tenant).clone();
        let profile = target.and_then(|target| self.profiles.get(target.profile.as_ref()?)).cloned();
        (Terms { tenant, profile }, Record::new(target.and_then(|target| self.traffic_of(&target.source).cloned())))
    }

    pub(crate) fn traffic_of(&self, name: &Name) -> Option<&Rc<RefCell<Traffic>>> {
        self.sources[*self.source_slots.get(name)?].as_ref()
    }

    /// With the retired ones, and `unrouted`.
    pub(crate) fn every_tenant(&self) -> impl Iterator<Item = Rc<Tenant>> {
        self.tenants.values().chain([&self.unrouted]).cloned().chain(self.retired.values().filter_map(Weak::upgrade))
    }

    pub(crate) fn any_tenant(&self, name: &str) -> Option<Rc<Tenant>> {
        let current = if name == UNROUTED { Some(&self.unrouted) } else { self.tenants.get(name) };
        current.cloned().or_else(|| self.retired.get(name)?.upgrade())
    }

    pub(crate) fn name_of_profile(&self, terms: &Terms) -> Option<Name> {
        let profile = terms.profile.as_ref()?;
        self.profiles.iter().find(|(_, other)| Rc::ptr_eq(profile, other)).map(|(name, _)| name.clone())
    }

    /// The certificate for a handshake, of those that the client can use.
    pub(crate) fn identity_for<'a>(
        &'a self,
        matches: &Matches<'a, '_>,
        is_usable: impl Fn(&Identity) -> bool,
    ) -> Option<&'a Identity> {
        let usable = |name: &Name| self.identities.get(name).filter(|identity| is_usable(identity));
        let default = self.globals.settings.default_key_pair.as_ref().and_then(usable);
        choose_certificate(matches.name(), matches.key_pairs().filter_map(usable), default)
    }

    fn catch_up(&self, tenant: &Tenant) {
        if let Some(config) = self.catching_up.as_ref().and_then(|retuned| retuned.get(&tenant.name)) {
            tenant.retune(config);
        }
    }
}

impl Environment for WorkerConfig {
    type Backend = Rc<Backend>;

    fn router(&self) -> &Router {
        &self.router
    }

    fn globals(&self) -> &Globals {
        &self.globals
    }

    fn https_port(&self) -> Option<u16> {
        self.https_port
    }

    fn has_endpoints(&self, backend: &Name) -> bool {
        self.backend(backend).is_some_and(|backend| backend.count() > 0)
    }

    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn has_key_pair(&self, name: &Name) -> bool {
        self.identities.contains_key(name)
    }

    fn backend(&self, name: &Name) -> Option<&Rc<Backend>> {
        let (slot, config) = self.backend_slots.get(name)?;
        let backend = self.backends[*slot].as_ref()?;
        if self.catching_up.is_some() {
            backend.follow(config);
        }
        Some(backend)
    }
}
