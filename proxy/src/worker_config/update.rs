//! How a worker takes a change: in small steps, with turns between them, of which one makes all of it visible.
//!
//! What is new is added first, while no route names it. Then comes the [`Switch`]. Last, what has changed or gone is
//! tidied up; until that is done, a request brings its own tenant and backend up to date as it looks them up.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use evenkeel_config::{Name, Profile};
use evenkeel_core::decide::Globals;
use evenkeel_runtime::{Instant, wake_account, wake_all};
use foldhash::HashMap;

use super::{Slot, Tables, WorkerConfig};
use crate::backend::{Backend, BackendConfig};
use crate::tenant::{Tenant, TenantConfig};

/// Each takes about a microsecond at most, whatever the size of the configuration.
pub(crate) const UPDATES_IN_A_STEP: usize = 64;

pub(crate) struct Update {
    /// Whose configuration it is, and so who pays for it.
    pub(crate) tenant: Option<Name>,
    pub(crate) action: Action,
}

pub(crate) enum Action {
    AddTenant(Name, TenantConfig),
    AddBackend(Slot, Arc<BackendConfig>),
    AddSource(Slot),
    Switch(Switch),
    RetuneTenant(Name),
    FollowBackend { slot: Slot, config: Arc<BackendConfig>, removed: Arc<[SocketAddr]> },
    RemoveBackend(Slot),
    RemoveSource(Slot),
    RemoveTenant(Name),
    Finish,
}

pub(crate) struct Switch {
    pub(crate) tables: Tables,
    pub(crate) globals: Option<Arc<Globals>>,
    pub(crate) profiles: Vec<(Name, ProfileUpdate)>,
    pub(crate) retuned: Arc<HashMap<Name, TenantConfig>>,
}

pub(crate) enum ProfileUpdate {
    Set(Profile),
    /// With the tenants whose routes have had it. A tenant can cause this at will, so it wakes no others.
    Remove(Vec<Name>),
}

impl WorkerConfig {
    pub(crate) fn apply(&mut self, updates: &[Update]) {
        // Nothing is accepted before the first configuration, so that one keeps nobody waiting.
        let is_serving = self.is_configured;
        for own in updates.chunk_by(|one, next| one.tenant == next.tenant) {
            let (started, payer) = (Instant::now(), own[0].tenant.as_deref());
            for update in own {
                self.apply_one(&update.action, payer);
            }
            if is_serving {
                self.payer(payer).account.bill(Instant::now().since(started));
            }
        }
    }

    fn payer(&self, name: Option<&str>) -> Rc<Tenant> {
        name.and_then(|name| self.any_tenant(name)).unwrap_or_else(|| self.unrouted.clone())
    }

    fn apply_one(&mut self, action: &Action, payer: Option<&str>) {
        match action {
            Action::AddTenant(name, config) => {
                let revived = self.retired.remove(name).and_then(|tenant| tenant.upgrade());
                let revived = revived.inspect(|tenant| tenant.retune(config));
                self.tenants.insert(name.clone(), revived.unwrap_or_else(|| Tenant::new(name.clone(), config)));
            }
            Action::AddBackend(slot, config) => fill(&mut self.backends, *slot, Backend::new(config.clone())),
            Action::AddSource(slot) => fill(&mut self.sources, *slot, Rc::default()),
            Action::Switch(switch) => self.switch(switch),
            Action::RetuneTenant(name) => {
                if let Some(tenant) = self.tenants.get(name) {
                    self.catch_up(tenant);
                }
            }
            Action::FollowBackend { slot, config, removed } => {
                if let Some(backend) = &self.backends[*slot] {
                    backend.follow(config);
                    backend.close_removed(removed, &self.payer(payer).account);
                }
            }
            Action::RemoveBackend(slot) => {
                if let Some(backend) = self.backends[*slot].take() {
                    backend.close_all(&self.payer(payer).account);
                }
            }
            Action::RemoveSource(slot) => self.sources[*slot] = None,
            Action::RemoveTenant(name) => {
                if let Some(tenant) = self.tenants.remove(name).filter(|tenant| Rc::strong_count(tenant) > 1) {
                    self.retired.insert(name.clone(), Rc::downgrade(&tenant));
                }
            }
            Action::Finish => {
                self.catching_up = None;
                self.is_configured = true;
                self.retired.retain(|_, tenant| tenant.strong_count() > 0);
            }
        }
    }

    /// The control thread still has the old tables, so nothing is freed here.
    fn switch(&mut self, switch: &Switch) {
        let tables = switch.tables.clone();
        self.router = tables.router;
        self.identities = tables.identities;
        self.backend_slots = tables.backends;
        self.source_slots = tables.sources;
        self.catching_up = Some(switch.retuned.clone());
        if let Some(globals) = &switch.globals {
            self.unrouted.set_timeouts(globals.settings.timeouts);
            self.globals = globals.clone();
            wake_all();
        }
        for (name, update) in &switch.profiles {
            self.update_profile(name, update);
        }
    }

    fn update_profile(&mut self, name: &Name, update: &ProfileUpdate) {
        match update {
            ProfileUpdate::Set(profile) => {
                let shared = self.profiles.entry(name.clone()).or_default();
                shared.set(*profile);
                if Rc::strong_count(shared) > 1 {
                    wake_all();
                }
            }
            ProfileUpdate::Remove(users) => {
                let Some(shared) = self.profiles.remove(name).filter(|shared| Rc::strong_count(shared) > 1) else {
                    return;
                };
                shared.set(Profile::default());
                for tenant in users.iter().filter_map(|name| self.any_tenant(name)) {
                    wake_account(&tenant.account);
                }
            }
        }
    }
}

fn fill<T>(slots: &mut Vec<Option<T>>, slot: Slot, value: T) {
    if slots.len() <= slot {
        slots.resize_with(slot + 1, || None);
    }
    slots[slot] = Some(value);
}
