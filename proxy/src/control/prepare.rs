//! Does the slow part of each change once, so that the workers have only to swap it in.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use evenkeel_cache::{Allowance, Cache};
use evenkeel_config::{self as config, Change, Config, EndpointChanges, KeyPair, Name, RouteLabels};
use evenkeel_core::decide::Globals;
use evenkeel_core::edit::StripSets;
use evenkeel_core::router::Host;
use foldhash::HashMap;

use super::apply_keeping_good_keys;
use super::placement::Placement;
use super::route_users::RouteUsers;
use crate::backend::BackendConfig;
use crate::net::tls::Identities;
use crate::tenant::{ActiveTenants, Quota, TenantConfig, UsageNotes};
use crate::worker_config::{Action, ProfileUpdate, Slot, Switch, TableEdit, Tables, Update};

pub(super) struct Preparer {
    identities: Identities,
    pub(super) cache: Cache,
    placement: Placement,
    /// A tenant that goes and comes back while it still has connections finds its counts again.
    quotas: HashMap<Name, Weak<Quota>>,
    active_tenants: ActiveTenants,
    users: RouteUsers,
    /// Two copies take turns, so that a change costs two edits and no copying, however large the tables are.
    in_use: Tables,
    spare: Tables,
    /// What `spare` lacks.
    edits: Vec<TableEdit>,
    backend_slots: Slots,
    source_slots: Slots,
}

#[derive(Default)]
struct Slots {
    count: usize,
    free: Vec<Slot>,
    /// The workers use these until they have switched.
    released: Vec<Slot>,
}

/// The parts for which workers have state of their own, that one update touches. Each is dealt with once, as it ends up.
#[derive(Default)]
struct Touched {
    globals: Option<Arc<Globals>>,
    /// With whether it was there before.
    tenants: BTreeMap<Name, bool>,
    profiles: BTreeMap<Name, bool>,
    /// With the tenant that it had before.
    backends: BTreeMap<Name, Option<Name>>,
    sources: BTreeMap<Name, Option<Name>>,
    ports: bool,
}

/// What the workers do before they switch, and after.
#[derive(Default)]
struct UpdatePlan {
    before: Vec<Update>,
    after: Vec<Update>,
}

impl Preparer {
    pub(super) fn new(identities: Identities, cache: Cache, workers: usize, active_tenants: ActiveTenants) -> Self {
        Self {
            identities,
            cache,
            placement: Placement::new(workers),
            quotas: HashMap::default(),
            active_tenants,
            users: RouteUsers::default(),
            in_use: Tables::default(),
            spare: Tables::default(),
            edits: Vec::new(),
            backend_slots: Slots::default(),
            source_slots: Slots::default(),
        }
    }

    /// Applies the changes to `config`. Returns what each worker is to do in order, and whether any port has changed.
    pub(super) fn prepare(&mut self, config: &mut Config, changes: Vec<Change>) -> (Arc<[Update]>, bool) {
        let mut touched = Touched::default();
        for change in changes {
            self.take_in(config, change, &mut touched);
        }
        let (mut plan, mut retuned) = (UpdatePlan::default(), HashMap::default());
        for (name, was_there) in &touched.tenants {
            let Some(tenant) = config.tenants.get(name) else { continue };
            let tuned = self.tune(name, tenant.clone());
            if *was_there {
                retuned.insert(name.clone(), tuned);
                plan.after.push(Update { tenant: Some(name.clone()), action: Action::RetuneTenant(name.clone()) });
            } else {
                plan.before.push(Update { tenant: Some(name.clone()), action: Action::AddTenant(name.clone(), tuned) });
            }
        }
        for (name, earlier_tenant) in touched.backends {
            let tenant = self.users.of_backend(&name).or(earlier_tenant);
            self.plan_backend(&name, config.backends.get(&name), tenant, &mut plan);
        }
        for (name, earlier_tenant) in touched.sources {
            self.plan_source(&name, config.sources.get(&name), earlier_tenant, &mut plan);
        }
        let gone = touched.tenants.into_keys().filter(|name| !config.tenants.contains_key(name));
        self.plan_removal(gone.collect(), &mut plan);
        self.cache.settle();

        for edit in &self.edits {
            self.spare.edit(edit.clone());
        }
        std::mem::swap(&mut self.in_use, &mut self.spare);
        let profiles = touched.profiles.into_iter().filter_map(|(name, was_there)| {
            let update = match config.profiles.get(&name) {
                Some(profile) => ProfileUpdate::Set(**profile),
                None if was_there => ProfileUpdate::Remove(self.users.take_of_profile(&name)),
                None => return None,
            };
            Some((name, update))
        });
        let (profiles, retuned) = (profiles.collect(), Arc::new(retuned));
        let switch = Switch { tables: self.in_use.clone(), globals: touched.globals, profiles, retuned };
        plan.before.push(Update { tenant: None, action: Action::Switch(switch) });
        plan.after.push(Update { tenant: None, action: Action::Finish });
        (plan.before.into_iter().chain(plan.after).collect(), touched.ports)
    }

    /// For when every worker has done all that `prepare` returned. The old values are freed here, and not on a worker.
    pub(super) fn finish(&mut self) {
        for edit in std::mem::take(&mut self.edits) {
            self.spare.edit(edit);
        }
        for slots in [&mut self.backend_slots, &mut self.source_slots] {
            slots.free.append(&mut slots.released);
        }
    }

    /// Any of those that the tenant may run on.
    pub(super) fn worker_for(&self, tenant: Option<&Name>) -> usize {
        fastrand::choice(self.placement.workers_of(tenant)).copied().unwrap_or(0)
    }

    pub(super) fn quota_of(&self, tenant: &Name) -> Option<Arc<Quota>> {
        self.quotas.get(tenant)?.upgrade()
    }

    fn tune(&mut self, name: &Name, config: Arc<config::Tenant>) -> TenantConfig {
        let new = || Arc::new(Quota::new(UsageNotes::new(name.clone(), self.active_tenants.clone())));
        let quota = self.quota_of(name).unwrap_or_else(new);
        // The connections that are open count against a new limit too.
        if config.cluster_limits.connections > 0 && quota.connections() > 0 {
            quota.usage.note_activity();
        }
        self.quotas.insert(name.clone(), Arc::downgrade(&quota));
        let workers = self.placement.place(name, config.max_workers);
        let allowance = config.cache.map(|cache| Allowance {
            bytes: cache.bytes,
            max_object: cache.max_object,
            generation: cache.generation,
            weight: config.weight,
        });
        TenantConfig {
            cache: self.cache.set(name, allowance),
            strip: Arc::new(StripSets::new(&config.strip)),
            config,
            quota,
            workers,
        }
    }

    fn take_in(&mut self, config: &mut Config, change: Change, touched: &mut Touched) {
        let was_there = match &change {
            Change::Tenant(name, _) => config.tenants.contains_key(name),
            Change::Profile(name, _) => config.profiles.contains_key(name),
            _ => false,
        };
        let old_host = if let Change::Host(key, _) = &change { config.hosts.get(key).cloned() } else { None };
        let old_source = if let Change::Source(name, _) = &change { config.sources.get(name).cloned() } else { None };
        if !apply_keeping_good_keys(config, &change) {
            return;
        }
        match change {
            Change::Settings(settings) => touched.globals = Some(Arc::new(Globals::new(settings))),
            Change::Tenant(name, _) => _ = touched.tenants.entry(name).or_insert(was_there),
            Change::Profile(name, _) => _ = touched.profiles.entry(name).or_insert(was_there),
            Change::Backend(name, _) | Change::Endpoints(name, _) => {
                touched.backends.entry(name).or_insert_with_key(|name| self.users.of_backend(name));
            }
            Change::Source(name, _) => {
                touched.sources.entry(name).or_insert(old_source.map(|labels| labels.tenant.clone()));
            }
            Change::Listener(name, listener) => self.edits.push(TableEdit::Listener(name, listener)),
            Change::Port(number, port) => {
                touched.ports = true;
                self.edits.push(TableEdit::Port(number, port));
            }
            Change::UdpPort(number, port) => {
                touched.ports = true;
                self.edits.push(TableEdit::UdpPort(number, port));
            }
            Change::Host(key, host) => {
                if let Some(old) = &old_host {
                    self.users.remove(old);
                }
                if let Some(new) = &host {
                    self.users.add(new);
                }
                self.edits.push(TableEdit::Host(key, host.map(|host| Arc::new(Host::new(host)))));
            }
            // The workers keep what they have in place of one that cannot be used.
            Change::KeyPair(name, pair) => match pair.as_deref() {
                None => self.edits.push(TableEdit::Identity(name, None)),
                Some(KeyPair::Broken) => {}
                Some(KeyPair::Pem { chain, key }) => {
                    if let Some(identity) = usable(&name, self.identities.load(chain, key)) {
                        self.edits.push(TableEdit::Identity(name, Some(identity)));
                    }
                }
            },
        }
    }

    fn plan_backend(
        &mut self,
        name: &Name,
        new: Option<&Arc<config::Backend>>,
        tenant: Option<Name>,
        plan: &mut UpdatePlan,
    ) {
        let update = |action| Update { tenant: tenant.clone(), action };
        if let Some((slot, old)) = self.in_use.backends.get(name) {
            if let Some(config) = new.and_then(|new| old.with_addresses_of(new)).map(Arc::new) {
                let removed = EndpointChanges::between(old.addresses(), config.addresses()).removed.into();
                plan.after.push(update(Action::FollowBackend { slot: *slot, config: config.clone(), removed }));
                return self.edits.push(TableEdit::Backend(name.clone(), Some((*slot, config))));
            }
            plan.after.push(update(Action::RemoveBackend(*slot)));
            self.backend_slots.released.push(*slot);
        }
        // One that cannot be verified as asked gets no requests.
        let config = new.and_then(|new| usable(name, BackendConfig::new(new)));
        let entry = config.map(|config| (self.backend_slots.take(), Arc::new(config)));
        plan.before.extend(entry.clone().map(|(slot, config)| update(Action::AddBackend(slot, config))));
        self.edits.push(TableEdit::Backend(name.clone(), entry));
    }

    fn plan_source(
        &mut self,
        name: &Name,
        new: Option<&Arc<RouteLabels>>,
        old_tenant: Option<Name>,
        plan: &mut UpdatePlan,
    ) {
        if let Some(slot) = self.in_use.sources.get(name) {
            plan.after.push(Update { tenant: old_tenant, action: Action::RemoveSource(*slot) });
            self.source_slots.released.push(*slot);
        }
        let slot = new.map(|labels| {
            let slot = self.source_slots.take();
            let action = Action::AddSource(slot);
            plan.before.push(Update { tenant: Some(labels.tenant.clone()), action });
            slot
        });
        self.edits.push(TableEdit::Source(name.clone(), slot));
    }

    /// Last, so that they are there to pay for the removal of what they had.
    fn plan_removal(&mut self, tenants: Vec<Name>, plan: &mut UpdatePlan) {
        if !tenants.is_empty() {
            self.quotas.retain(|_, quota| quota.strong_count() > 0);
        }
        for name in tenants {
            self.placement.remove(&name);
            self.cache.set(&name, None);
            plan.after.push(Update { tenant: Some(name.clone()), action: Action::RemoveTenant(name) });
        }
    }
}

impl Slots {
    fn take(&mut self) -> Slot {
        self.free.pop().unwrap_or_else(|| {
            self.count += 1;
            self.count - 1
        })
    }
}

fn usable<T>(name: &str, built: anyhow::Result<T>) -> Option<T> {
    built.inspect_err(|error| tracing::warn!(name, "cannot be used: {error:#}")).ok()
}
