//! Which workers each tenant may run on.

use std::hash::BuildHasher;
use std::sync::Arc;

use evenkeel_config::Name;
use foldhash::HashMap;
use foldhash::fast::FixedState;

pub(super) struct Placement {
    everyone: Arc<[usize]>,
    /// Of the tenants that may not use them all.
    chosen: HashMap<Name, Arc<[usize]>>,
    /// How many of those each worker has.
    tenants_on: Vec<usize>,
}

impl Placement {
    pub(super) fn new(workers: usize) -> Self {
        Self { everyone: (0..workers).collect(), chosen: HashMap::default(), tenants_on: vec![0; workers] }
    }

    /// A tenant keeps the workers that it has, and gets more from the least crowded. Zero means all of them.
    pub(super) fn place(&mut self, tenant: &Name, max_workers: u32) -> Arc<[usize]> {
        let had = self.chosen.remove(tenant).unwrap_or_default();
        had.iter().for_each(|worker| self.tenants_on[*worker] -= 1);
        if !(1..self.everyone.len()).contains(&(max_workers as usize)) {
            return self.everyone.clone();
        }
        let mut workers = self.everyone.to_vec();
        // The hash breaks ties differently for each tenant, so that few share their whole set.
        let shuffle = |worker: usize| FixedState::default().hash_one((tenant, worker));
        workers.sort_by_key(|worker| (!had.contains(worker), self.tenants_on[*worker], shuffle(*worker)));
        let workers: Arc<[_]> = workers[..max_workers as usize].into();
        workers.iter().for_each(|worker| self.tenants_on[*worker] += 1);
        self.chosen.insert(tenant.clone(), workers.clone());
        workers
    }

    pub(super) fn workers_of(&self, tenant: Option<&Name>) -> &[usize] {
        tenant.and_then(|tenant| self.chosen.get(tenant)).unwrap_or(&self.everyone)
    }

    pub(super) fn remove(&mut self, tenant: &Name) {
        self.place(tenant, 0);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn place(placement: &mut Placement, tenant: &str, max_workers: u32) -> BTreeSet<usize> {
        placement.place(&tenant.into(), max_workers).iter().copied().collect()
    }

    #[test]
    fn tenants_overlap_only_when_they_must_and_a_freed_place_is_used_again() {
        let mut placement = Placement::new(8);
        let sets = ["a", "b", "c", "d"].map(|tenant| place(&mut placement, tenant, 2));
        assert_eq!(sets.iter().flatten().collect::<BTreeSet<_>>().len(), 8);
        placement.remove(&"b".into());
        assert_eq!(place(&mut placement, "e", 2), sets[1]);
    }

    #[test]
    fn a_tenant_keeps_its_workers_as_others_come_and_its_own_number_changes() {
        let mut placement = Placement::new(8);
        let first = place(&mut placement, "a", 3);
        (0..20).for_each(|other| drop(place(&mut placement, &other.to_string(), 2)));
        assert_eq!(place(&mut placement, "a", 3), first);
        let more = place(&mut placement, "a", 5);
        assert!(more.len() == 5 && more.is_superset(&first));
        assert!(place(&mut placement, "a", 1).is_subset(&more));
        assert_eq!([0, 8, 100].map(|all| place(&mut placement, "a", all).len()), [8; 3]);
    }
}
