//! The policies that attach to other objects: RoutePolicy and BackendTLSPolicy.

mod backend_tls;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::decode::{BackendTlsPolicy, ObjectId, ObjectName, PolicyTarget, RoutePolicy};
use crate::index::{Index, replace};

pub(crate) trait Policy {
    fn created(&self) -> i64;
    fn targets(&self) -> &[PolicyTarget];
}

impl Policy for RoutePolicy {
    fn created(&self) -> i64 {
        self.created
    }

    fn targets(&self) -> &[PolicyTarget] {
        &self.targets
    }
}

impl Policy for BackendTlsPolicy {
    fn created(&self) -> i64 {
        self.created
    }

    fn targets(&self) -> &[PolicyTarget] {
        &self.targets
    }
}

/// All those of one kind.
pub(crate) struct Policies<P> {
    by_name: BTreeMap<ObjectName, Arc<P>>,
    by_target: Index<ObjectId, (i64, ObjectName)>,
}

impl<P: Policy + PartialEq> Policies<P> {
    /// Returns the earlier version and this one, if they differ.
    pub(crate) fn set(&mut self, name: &ObjectName, new: Option<Arc<P>>) -> Vec<Arc<P>> {
        let old = replace(&mut self.by_name, name, new.clone());
        if old == new {
            return Vec::new();
        }
        for (policy, is_present) in old.iter().map(|it| (it, false)).chain(new.iter().map(|it| (it, true))) {
            for target in policy.targets() {
                self.by_target.set(&target.id, &(policy.created(), name.clone()), is_present);
            }
        }
        old.into_iter().chain(new).collect()
    }

    pub(crate) fn get(&self, name: &ObjectName) -> Option<&P> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    /// The oldest first.
    pub(crate) fn on(&self, target: &ObjectId) -> impl Iterator<Item = (&ObjectName, &P)> + use<'_, P> {
        self.by_target.get(target).map(|(_, name)| (name, &*self.by_name[name]))
    }
}

impl<P> Default for Policies<P> {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), by_target: Index::default() }
    }
}
