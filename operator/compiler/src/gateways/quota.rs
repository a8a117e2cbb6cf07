//! Holds a tenant's Gateways to its quota of certificates. The oldest are admitted first.

use std::collections::{BTreeMap, BTreeSet};

use super::Layout;
use crate::decode::ObjectName;
use crate::quota::exceeded;
use crate::tuning::Tuning;

pub(super) fn refuse_excess(layouts: &mut BTreeMap<ObjectName, Layout>, tuning: &Tuning<'_>) {
    let mut by_age = Vec::from_iter(layouts.values_mut());
    by_age.sort_by_key(|layout| layout.gateway.created);
    let mut admitted = BTreeMap::<_, BTreeSet<ObjectName>>::new();
    for layout in by_age {
        let tenant = &layout.owner.tenant;
        let (bound, earlier) = (tuning.quota(tenant).certificates, admitted.entry(tenant.clone()).or_default());
        let named = layout.listeners.iter().flat_map(|listener| &listener.secrets);
        let new: BTreeSet<_> = named.filter(|secret| !earlier.contains(secret)).cloned().collect();
        if bound == 0 || (earlier.len() + new.len()) as u64 <= bound {
            earlier.extend(new);
            continue;
        }
        let problem = exceeded(tenant, "certificates", bound);
        for listener in &mut layout.listeners {
            listener.place = Err(problem.clone().at("tls.certificateRefs"));
            listener.secrets.clear();
        }
        layout.refusal.get_or_insert(problem);
    }
}
