//! Which tenant's routes name each backend and profile, so that a change to one falls on that tenant alone.

use std::collections::BTreeSet;

use evenkeel_config::{Host, Name};
use foldhash::HashMap;

#[derive(Default)]
pub(super) struct RouteUsers {
    /// With how many times its routes name it.
    backends: HashMap<Name, (Name, usize)>,
    /// A request may outlast its route, so a tenant stays here for as long as the profile does.
    profiles: HashMap<Name, BTreeSet<Name>>,
}

impl RouteUsers {
    pub(super) fn add(&mut self, host: &Host) {
        for site in &host.sites {
            for target in site.targets() {
                for backend in target.backends() {
                    self.backends.entry(backend.clone()).or_insert_with(|| (site.tenant.clone(), 0)).1 += 1;
                }
                if let Some(profile) = &target.profile {
                    self.profiles.entry(profile.clone()).or_default().insert(site.tenant.clone());
                }
            }
        }
    }

    pub(super) fn remove(&mut self, host: &Host) {
        for backend in host.targets().flat_map(|target| target.backends()) {
            match self.backends.get_mut(backend) {
                Some((_, count)) if *count > 1 => *count -= 1,
                _ => drop(self.backends.remove(backend)),
            }
        }
    }

    pub(super) fn of_backend(&self, name: &Name) -> Option<Name> {
        self.backends.get(name).map(|(tenant, _)| tenant.clone())
    }

    pub(super) fn take_of_profile(&mut self, name: &Name) -> Vec<Name> {
        self.profiles.remove(name).into_iter().flatten().collect()
    }
}
