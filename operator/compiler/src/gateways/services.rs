//! What a Gateway may ask of its Service besides ports. The Service is the platform team's, so they set the bounds.

use std::collections::BTreeMap;
use std::net::IpAddr;

use evenkeel_config::Name;

use super::{Layout, OwnAddressRules};
use crate::decode::{GatewayService, Labels, ObjectName, Problem, Reason};

/// Kubernetes and the operator act on labels of these domains.
const RESERVED_DOMAINS: [&str; 3] = ["kubernetes.io", "k8s.io", "evenkeel.io"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServiceExtras {
    pub addresses: Vec<IpAddr>,
    pub labels: Labels,
    pub annotations: Labels,
}

/// An address stays with the Gateway whose Service has it.
pub(super) fn address_holders(services: &BTreeMap<Name, GatewayService>) -> BTreeMap<IpAddr, ObjectName> {
    let mut holders = BTreeMap::new();
    for service in services.values() {
        let assigned = service.addresses.iter().filter_map(|address| address.parse().ok());
        holders.extend(assigned.chain(service.static_addresses.clone()).map(|it| (it, service.gateway.clone())));
    }
    holders
}

impl ServiceExtras {
    /// What it cannot have is noted in `layout`.
    pub(super) fn of(
        name: &ObjectName,
        layout: &mut Layout,
        rules: &OwnAddressRules,
        holders: &mut BTreeMap<IpAddr, ObjectName>,
    ) -> Self {
        let (addresses, infrastructure) = (&layout.gateway.addresses, &layout.gateway.infrastructure);
        let fault = |address: &IpAddr| {
            if !rules.static_addresses.iter().any(|range| range.contains(address)) {
                return Some(format!("{address} is not among the addresses that Gateways may ask for"));
            }
            holders
                .get(address)
                .filter(|holder| *holder != name)
                .map(|holder| format!("Gateway {holder} has {address}"))
        };
        let too_many = (addresses.len() > rules.addresses_per_gateway)
            .then(|| format!("its Service can ask for {} address", rules.addresses_per_gateway));
        let why = addresses.iter().find_map(fault).or(too_many);
        layout.unusable_address = why.map(|why| Reason::AddressNotUsable.because(why).at("spec.addresses"));
        let addresses = if layout.unusable_address.is_none() { addresses.clone() } else { Vec::new() };
        holders.extend(addresses.iter().map(|address| (*address, name.clone())));

        let mut sift = |field: &str, asked: &Labels, is_allowed: &dyn Fn(&str) -> bool, fix| {
            let (kept, left): (Labels, Labels) = asked.clone().into_iter().partition(|(key, _)| is_allowed(key));
            if !left.is_empty() {
                let why =
                    format!("its Service does not get the {field} {}", Vec::from_iter(left.into_keys()).join(", "));
                let problem = Reason::IgnoredField.because(why).at(format!("spec.infrastructure.{field}"));
                layout.warnings.push(Problem { fix, ..problem });
            }
            kept
        };
        let is_listed = |key: &str| {
            rules
                .allowed_annotations
                .iter()
                .any(|it| it.strip_suffix('*').map_or(it == key, |start| key.starts_with(start)))
        };
        let allow = "the platform team can list them in the chart's gateway.ownAddress.allowedAnnotations";
        Self {
            addresses,
            labels: sift(
                "labels",
                &infrastructure.labels,
                &|key| !is_reserved(key),
                "use labels of a domain of your own",
            ),
            annotations: sift("annotations", &infrastructure.annotations, &is_listed, allow),
        }
    }
}

fn is_reserved(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    RESERVED_DOMAINS.iter().any(|it| domain.strip_suffix(it).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')))
}
