//! One worker's view of the configuration, and the state that outlives each version of it.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use evenkeel_config::{self as config, HostKey, Name, Profile, Settings};
use evenkeel_runtime::rouse_all;
use foldhash::HashMap;

use super::Tenant;
use crate::backend::{Backend, Blueprint};
use crate::headers::StripSets;
use crate::router::{Router, Site};
use crate::tls::Identity;

/// Pays for requests that name no tenant. Real names have a slash, so none can collide with it.
const UNROUTED: &str = "unrouted";

/// A change with its slow parts already done, on the control thread.
pub(crate) enum Update {
    Settings(Arc<Settings>, Arc<StripSets>),
    Tenant(Name, Option<(Arc<config::Tenant>, Arc<StripSets>)>),
    Profile(Name, Option<Profile>),
    Backend(Name, Option<Arc<Blueprint>>),
    Identity(Name, Option<Identity>),
    Site(HostKey, Option<Arc<Site>>),
}

pub(crate) struct Tables {
    pub(crate) settings: Arc<Settings>,
    pub(crate) strip: Arc<StripSets>,
    pub(crate) unrouted: Rc<Tenant>,
    pub(crate) tenants: HashMap<Name, Rc<Tenant>>,
    pub(crate) profiles: HashMap<Name, Rc<Cell<Profile>>>,
    pub(crate) backends: HashMap<Name, Rc<Backend>>,
    pub(crate) router: Router,
    identities: HashMap<Name, Identity>,
}

impl Tables {
    pub(crate) fn new() -> Self {
        let strip = Arc::new(StripSets::new(&config::StripLists::default()));
        Self {
            settings: Arc::default(),
            unrouted: Tenant::new(UNROUTED.into(), &config::Tenant::default(), strip.clone()),
            strip,
            tenants: HashMap::default(),
            profiles: HashMap::default(),
            backends: HashMap::default(),
            router: Router::default(),
            identities: HashMap::default(),
        }
    }

    pub(crate) fn tenant_of(&self, host: &str) -> &Rc<Tenant> {
        let site = self.router.sites(HostKey::MAIN_LISTENER, host).next();
        site.and_then(|site| self.tenants.get(&site.host.tenant)).unwrap_or(&self.unrouted)
    }

    /// The certificates that may serve `host`, best first.
    pub(crate) fn identities_of<'a>(&'a self, host: &'a str) -> impl Iterator<Item = &'a Identity> {
        let own = self.router.sites(HostKey::MAIN_LISTENER, host).flat_map(|site| &site.host.key_pairs);
        own.chain(&self.settings.default_key_pair).filter_map(|name| self.identities.get(name))
    }

    pub(crate) fn apply(&mut self, update: &Update) {
        match update {
            Update::Settings(settings, strip) => {
                let tuning = config::Tenant { timeouts: settings.timeouts, ..Default::default() };
                self.unrouted.retune(&tuning, strip.clone());
                (self.settings, self.strip) = (settings.clone(), strip.clone());
                rouse_all();
            }
            Update::Tenant(name, Some((tuning, strip))) => match self.tenants.get(name) {
                Some(tenant) => tenant.retune(tuning, strip.clone()),
                None => drop(self.tenants.insert(name.clone(), Tenant::new(name.clone(), tuning, strip.clone()))),
            },
            Update::Tenant(name, None) => drop(self.tenants.remove(name)),
            Update::Profile(name, profile) => {
                let shared = self.profiles.entry(name.clone()).or_default();
                shared.set(profile.unwrap_or_default());
                if Rc::strong_count(shared) > 1 {
                    rouse_all();
                }
                if profile.is_none() {
                    self.profiles.remove(name);
                }
            }
            Update::Backend(name, Some(blueprint)) => self.backends.entry(name.clone()).or_default().follow(blueprint),
            Update::Backend(name, None) => drop(self.backends.remove(name)),
            Update::Identity(name, Some(identity)) => drop(self.identities.insert(name.clone(), identity.clone())),
            Update::Identity(name, None) => drop(self.identities.remove(name)),
            Update::Site(key, site) => self.router.set(key, site.clone()),
        }
    }
}
