//! Holds a tenant's Gateways and ListenerSets to its quota of certificates. The oldest are admitted first.

use std::collections::{BTreeMap, BTreeSet};

use super::Layout;
use crate::decode::{Kind, ObjectName};
use crate::quota::exceeded;
use crate::tuning::Tuning;

pub(super) fn refuse_excess(layouts: &mut BTreeMap<ObjectName, Layout>, tuning: &Tuning<'_>) {
    let by_parent =
        layouts.values_mut().flat_map(|it| it.listeners.chunk_by_mut(|one, next| one.parent == next.parent));
    let mut by_age = Vec::from_iter(by_parent);
    by_age.sort_by_key(|listeners| listeners[0].created);
    let (mut admitted, mut refusals) = (BTreeMap::<_, BTreeSet<ObjectName>>::new(), BTreeMap::new());
    for listeners in by_age {
        let tenant = &listeners[0].owner.tenant;
        let (bound, earlier) = (tuning.quota(tenant).certificates, admitted.entry(tenant.clone()).or_default());
        let named = listeners.iter().flat_map(|listener| &listener.secrets);
        let new: BTreeSet<_> = named.filter(|secret| !earlier.contains(secret)).cloned().collect();
        if bound == 0 || (earlier.len() + new.len()) as u64 <= bound {
            earlier.extend(new);
            continue;
        }
        let problem = exceeded(tenant, "certificates", bound);
        for listener in &mut *listeners {
            listener.place = Err(problem.clone().at("tls.certificateRefs"));
            // Its Secrets are no longer followed, so nothing that they decided may stay.
            if !std::mem::take(&mut listener.secrets).is_empty() {
                listener.unresolved = vec![problem.clone().at("tls.certificateRefs")];
                listener.key_pairs.clear();
                listener.can_serve = false;
            }
        }
        refusals.insert(listeners[0].parent.clone(), problem);
    }
    for (name, layout) in layouts {
        let sets = layout.sets.iter_mut().map(|(name, refusal)| (Kind::ListenerSet.id(name.clone()), refusal));
        for (id, refusal) in sets.chain([(Kind::Gateway.id(name.clone()), &mut layout.refusal)]) {
            *refusal = refusal.take().or_else(|| refusals.remove(&id));
        }
    }
}
