//! Merges the listeners on the nodes' addresses.
//!
//! A listener's place is a claim like a hostname's, so that editing an older Gateway cannot take it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use evenkeel_config::{HostKey, ListenPort};

use super::layout::{Layout, LayoutInputs, Place, Placed};
use crate::Claims;
use crate::decode::{Listener, ObjectName, Protocol, Reason};

pub(crate) const CLAIM_PREFIX: &str = "listener/";

pub(crate) fn is_listeners_claim(key: &HostKey) -> bool {
    key.listener.starts_with(CLAIM_PREFIX)
}

fn claim_of(listener: &Listener) -> HostKey {
    let scheme = listener.protocol.scheme();
    HostKey { listener: format!("{CLAIM_PREFIX}{scheme}/{}", listener.port).into(), pattern: listener.hostname.clone() }
}

/// A port keeps its protocol. A hostname on it goes to the tenant that it is granted to, or else stays where it is.
/// Among newcomers the oldest wins. Returns the listeners' claims.
pub(super) fn share_nodes(layouts: &mut BTreeMap<ObjectName, Layout>, inputs: &LayoutInputs<'_>) -> Claims {
    let mut contenders = Vec::new();
    for layout in layouts.values_mut().filter(|layout| layout.own_addresses.is_none()) {
        let unsupported = (!layout.gateway.addresses.is_empty()).then(|| {
            Reason::UnsupportedAddress
                .because("a Gateway on the nodes' addresses cannot choose its own")
                .at("spec.addresses")
        });
        layout.refusal = layout.refusal.take().or(unsupported.clone());
        let infrastructure = &layout.gateway.infrastructure;
        if !infrastructure.labels.is_empty() || !infrastructure.annotations.is_empty() {
            let why = "spec.infrastructure has no effect, since nothing is made for a Gateway on the nodes' addresses";
            layout.warnings.push(Reason::IgnoredField.because(why).at("spec.infrastructure"));
        }
        for listener in layout.placed() {
            let Placed { spec, owner, .. } = &*listener;
            let is_grantee = inputs.grants.applicable_to(&spec.hostname).grantees().any(|it| *it == owner.tenant);
            let is_new = inputs.claims.get(&claim_of(spec)) != Some(&owner.namespace);
            match unsupported.as_ref().filter(|_| is_new) {
                // One that was serving before the mistake goes on.
                Some(problem) => listener.place = Err(problem.clone().without_field()),
                None => contenders.push(((!is_grantee, !owner.may_claim), (is_new, listener.created), listener)),
            }
        }
    }
    contenders.sort_by_key(|(_, seniority, _)| *seniority);
    let mut protocols = BTreeMap::new();
    for (.., Placed { spec, place, .. }) in &mut contenders {
        let Some(listen_port) = inputs.rules.listen_port(spec.port_key()) else {
            *place = Err(Reason::PortUnavailable.because(inputs.rules.why_not(spec.port_key())).at("port"));
            continue;
        };
        let protocol = match listen_port {
            ListenPort::Http => Protocol::Http,
            ListenPort::Https => Protocol::Https,
            ListenPort::Port(_) | ListenPort::UdpPort(_) => *protocols.entry(listen_port).or_insert(spec.protocol),
        };
        if protocol.scheme() != spec.protocol.scheme() {
            let why = format!("the nodes' port {} speaks {}", spec.port, protocol.name());
            *place = Err(Reason::ProtocolConflict.because(why).at("protocol"));
        } else if matches!(listen_port, ListenPort::Http | ListenPort::Https) {
            *place = Ok(Place { listen_port, hosts: HostKey::MAIN_LISTENER.into() });
        }
    }
    contenders.sort_by_key(|(right, ..)| *right);
    refuse_repeats(contenders.iter_mut().map(|(.., listener)| &mut **listener));
    let winners = contenders.into_iter().filter(|(.., listener)| listener.place.is_ok());
    winners.map(|(.., listener)| (claim_of(&listener.spec), listener.owner.namespace.clone())).collect()
}

/// The first of each port and hostname stays.
pub(super) fn refuse_repeats<'a>(listeners: impl Iterator<Item = &'a mut Placed>) {
    let mut taken = BTreeMap::<_, &Placed>::new();
    for listener in listeners {
        let Ok(Place { listen_port, .. }) = listener.place else { continue };
        match taken.entry((listen_port, listener.spec.hostname.clone())) {
            Entry::Vacant(vacant) => _ = vacant.insert(listener),
            Entry::Occupied(winner) => listener.place = Err(winner.get().hostname_conflict()),
        }
    }
}
