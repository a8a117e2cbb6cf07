//! The ports that Gateways may have on the nodes, and the Services of those with an address of their own.
//!
//! Those Services are the record of which host port leads to which Gateway, so that outlasts the operator.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use evenkeel_config::{ListenPort, Name};
use ipnet::IpNet;
use xxhash_rust::xxh3::xxh3_64;

use super::layout::{Layout, LayoutInputs, Place};
use super::services::{self, ServiceExtras};
use super::sharing::refuse_repeats;
use crate::decode::{GatewayService, ObjectName, PortKey, Reason};

#[derive(Clone, Debug, Default)]
pub struct GatewayRules {
    /// Those that Gateways may open on the nodes, besides the proxy's own.
    pub ports: Vec<u16>,
    pub udp_ports: Vec<u16>,
    /// The numbers by which a listener may ask for the proxy's own ports. `None` means 80 and 443.
    pub main_ports: Option<Vec<(u16, ListenPort)>>,
    pub own_addresses: Option<OwnAddressRules>,
}

#[derive(Clone, Debug)]
pub struct OwnAddressRules {
    /// Where the Services are, and the start of their names.
    pub namespace: Name,
    pub prefix: String,
    pub host_ports: RangeInclusive<u16>,
    pub ports_per_tenant: usize,
    /// Those that Gateways may ask for, and how many one may have.
    pub static_addresses: Vec<IpNet>,
    pub addresses_per_gateway: usize,
    /// The annotations that a Gateway may give its Service. A trailing `*` matches a prefix.
    pub allowed_annotations: Vec<String>,
}

/// What is to be done about one Service.
#[derive(Clone, Debug, PartialEq)]
pub enum OwnAddress {
    /// With the host port of each port.
    Wanted {
        gateway: ObjectName,
        ports: BTreeMap<PortKey, u16>,
        extras: ServiceExtras,
        is_in_place: bool,
    },
    Unwanted,
}

/// Those that have been given out, by Gateway and port. A new Service takes a while to show up.
#[derive(Default)]
pub(super) struct HostPorts(BTreeMap<(ObjectName, PortKey), u16>);

impl GatewayRules {
    pub(super) fn has_own_addresses(&self) -> bool {
        self.own_addresses.is_some()
    }

    pub(super) fn listen_port(&self, PortKey { number: port, is_udp }: PortKey) -> Option<ListenPort> {
        if is_udp {
            return self.udp_ports.contains(&port).then_some(ListenPort::UdpPort(port));
        }
        let own = self.main().iter().find(|(number, _)| *number == port).map(|(_, listen_port)| *listen_port);
        own.or_else(|| self.ports.contains(&port).then_some(ListenPort::Port(port)))
    }

    pub(super) fn why_not(&self, PortKey { number: port, is_udp }: PortKey) -> String {
        if is_udp {
            return format!(
                "UDP port {port} is not allowed; gateway.udpPorts in the chart, or --gateway-udp-port, allows it"
            );
        }
        let allowed: BTreeSet<_> = self.main().iter().map(|(number, _)| number).chain(&self.ports).collect();
        format!("port {port} is not one of {allowed:?}; gateway.ports in the chart, or --gateway-port, allows more")
    }

    fn main(&self) -> &[(u16, ListenPort)] {
        self.main_ports.as_deref().unwrap_or(&[(80, ListenPort::Http), (443, ListenPort::Https)])
    }
}

impl OwnAddressRules {
    fn service_name(&self, gateway: &ObjectName) -> Name {
        let mut start = format!("{}-{}", self.prefix, gateway.name).replace('.', "-");
        start.truncate(start.floor_char_boundary(46));
        format!("{start}-{:016x}", xxh3_64(gateway.to_string().as_bytes())).into()
    }
}

impl HostPorts {
    /// Gives host ports to the Gateways with addresses of their own, and says what Services that takes. Those of
    /// `stranded` Gateways stay as they are.
    pub(super) fn assign(
        &mut self,
        layouts: &mut BTreeMap<ObjectName, Layout>,
        services: &BTreeMap<Name, GatewayService>,
        stranded: &BTreeSet<&ObjectName>,
        inputs: &LayoutInputs<'_>,
    ) -> BTreeMap<Name, OwnAddress> {
        let Some(rules) = &inputs.rules.own_addresses else { return BTreeMap::new() };
        let is_on_nodes = |number| {
            [false, true].into_iter().any(|is_udp| inputs.rules.listen_port(PortKey { number, is_udp }).is_some())
        };
        let is_allowed = |port: &u16| rules.host_ports.contains(port) && !is_on_nodes(*port);
        let mut earlier = std::mem::take(&mut self.0);
        for service in services.values() {
            for (port, host_port) in &service.ports {
                earlier.entry((service.gateway.clone(), *port)).or_insert(*host_port);
            }
        }
        // While any Service leads to a port, it goes to nobody else.
        let mut reserved: BTreeSet<_> = earlier.values().copied().collect();
        let mut by_age: Vec<_> = layouts.iter_mut().filter(|(_, layout)| layout.own_addresses.is_some()).collect();
        by_age.sort_by_key(|(_, layout)| layout.gateway.created);

        let (mut given, mut counts) = (BTreeSet::new(), BTreeMap::<_, usize>::new());
        for service in services.values().filter(|service| stranded.contains(&service.gateway)) {
            *counts.entry(inputs.tenancy.tenant_of(&service.gateway.namespace)).or_default() += service.ports.len();
        }
        // Those that have a port go first, so that a new one never takes a tenant's room from one in use.
        for is_new in [false, true] {
            for (name, layout) in &mut by_age {
                let count = counts.entry(layout.owner.tenant.clone()).or_default();
                for listener in layout.placed() {
                    let key = ((*name).clone(), listener.spec.port_key());
                    if self.0.contains_key(&key) || *count >= rules.ports_per_tenant {
                        continue;
                    }
                    let port = if is_new {
                        let mut free = scattered(&rules.host_ports, &key).filter(is_allowed);
                        free.find(|port| reserved.insert(*port))
                    } else {
                        earlier.get(&key).copied().filter(is_allowed)
                    };
                    if let Some(port) = port.filter(|port| given.insert(*port)) {
                        *count += 1;
                        self.0.insert(key, port);
                    }
                }
            }
        }

        let loose = services.iter().filter(|(_, service)| !stranded.contains(&service.gateway));
        let mut work: BTreeMap<_, _> = loose.map(|(name, _)| (name.clone(), OwnAddress::Unwanted)).collect();
        let mut holders = services::address_holders(services);
        for (name, layout) in by_age {
            let (service_name, ports) = (rules.service_name(name), self.place(name, layout, rules));
            let service = services.get(&service_name);
            let extras = ServiceExtras::of(name, layout, rules, &mut holders);
            let is_asked_for = |address: &String| {
                extras.addresses.is_empty() || address.parse().is_ok_and(|it| extras.addresses.contains(&it))
            };
            layout.own_addresses =
                Some(service.iter().flat_map(|it| &it.addresses).filter(|it| is_asked_for(it)).cloned().collect());
            if ports.is_empty() || layout.unusable_address.is_some() {
                // It may get host ports, or its address, again.
                work.remove(&service_name);
            } else {
                let is_in_place =
                    service.is_some_and(|it| it.ports == ports && it.static_addresses == extras.addresses);
                work.insert(service_name, OwnAddress::Wanted { gateway: name.clone(), ports, extras, is_in_place });
            }
        }
        work
    }

    fn place(&self, name: &ObjectName, layout: &mut Layout, rules: &OwnAddressRules) -> BTreeMap<PortKey, u16> {
        let mut ports = BTreeMap::new();
        for listener in layout.placed() {
            listener.place = match self.0.get(&(name.clone(), listener.spec.port_key())) {
                Some(port) => {
                    ports.insert(listener.spec.port_key(), *port);
                    Ok(Place::new(&listener.spec, *port, Some(name)))
                }
                None => Err(Reason::PortUnavailable
                    .because(format!(
                        "no host port is left: a tenant may have {} of the {} in the chart's gateway.ownAddress",
                        rules.ports_per_tenant,
                        rules.host_ports.len(),
                    ))
                    .at("port")),
            };
        }
        refuse_repeats(layout.placed());
        ports
    }
}

/// The range from a start of the key's own, so that a port just given up is seldom the next to be given out.
fn scattered(
    range: &RangeInclusive<u16>,
    (gateway, port): &(ObjectName, PortKey),
) -> impl Iterator<Item = u16> + use<> {
    let start = xxh3_64(format!("{gateway}:{}", port.number).as_bytes()) as usize % range.len().max(1);
    range.clone().skip(start).chain(range.clone().take(start))
}
