//! From a Service's port to the addresses behind it.

mod id;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use evenkeel_config::{Backend, BackendProtocol, BackendTls, Name};

pub(crate) use self::id::{BackendId, BackendOptions};
use crate::Rules;
use crate::authorities::AuthorityStore;
use crate::decode::{
    BackendTlsPolicy, EndpointSlice, ObjectName, Port, Problem, Purpose, Readiness, Reason, Secret, Service,
    ServicePort,
};
use crate::index::{Index, in_namespace, replace};
use crate::policies::Policies;

const MAX_ENDPOINTS: usize = 10_000;

/// The setters return the Services that the change bears on.
#[derive(Default)]
pub(crate) struct Services {
    services: BTreeMap<ObjectName, Service>,
    slices: BTreeMap<ObjectName, EndpointSlice>,
    slices_of: Index<ObjectName, ObjectName>,
    services_named: Index<Name, ObjectName>,
    resolved: BTreeMap<Name, Vec<IpAddr>>,
    pub(crate) tls_policies: Policies<BackendTlsPolicy>,
}

impl Services {
    /// The Secret that vouches for a Service's pods.
    pub(crate) fn authority_of(&self, name: &ObjectName) -> Option<ObjectName> {
        Some(name.sibling(self.services.get(name)?.authorities.as_ref()?))
    }

    pub(crate) fn set_service(&mut self, name: &ObjectName, service: Option<Service>) {
        let new = service.as_ref().and_then(|service| service.external_name.clone());
        let old = replace(&mut self.services, name, service).and_then(|service| service.external_name);
        old.iter().for_each(|external| self.services_named.set(external, name, false));
        new.iter().for_each(|external| self.services_named.set(external, name, true));
    }

    /// Whether a backend leads to a name that is no Service's.
    pub(crate) fn set_outside(&mut self, name: &ObjectName, is_used: bool) {
        if name.name.parse::<IpAddr>().is_err() {
            self.services_named.set(&name.name, name, is_used);
        }
    }

    /// Only after a whole compilation, since a name may pass from one user to another in it.
    pub(crate) fn forget_unused_addresses(&mut self) {
        self.resolved.retain(|name, _| self.services_named.contains(name));
    }

    pub(crate) fn set_slice(&mut self, name: &ObjectName, slice: Option<EndpointSlice>) -> Vec<ObjectName> {
        let owner = |slice: &EndpointSlice| slice.service.as_ref().map(|service| name.sibling(service));
        let new = slice.as_ref().and_then(owner);
        let old = replace(&mut self.slices, name, slice).as_ref().and_then(owner);
        old.iter().for_each(|service| self.slices_of.set(service, name, false));
        new.iter().for_each(|service| self.slices_of.set(service, name, true));
        old.into_iter().chain(new).collect()
    }

    pub(crate) fn set_resolved(&mut self, external: &Name, addresses: Vec<IpAddr>) -> Vec<ObjectName> {
        replace(&mut self.resolved, external, Some(addresses).filter(|_| self.services_named.contains(external)));
        self.services_named.get(external).cloned().collect()
    }

    pub(crate) fn external_names(&self, of_services: bool) -> impl Iterator<Item = &Name> {
        let is_outside = |name: &Name| self.services_named.get(name).any(|user| user.namespace.is_empty());
        self.services_named.keys().filter(move |name| of_services || is_outside(name))
    }

    pub(crate) fn vouched_for_by<'a>(&'a self, secret: &'a ObjectName) -> impl Iterator<Item = ObjectName> {
        let nearby = in_namespace(&self.services, &secret.namespace);
        nearby.filter(|(_, service)| service.authorities.as_ref() == Some(&secret.name)).map(|(name, _)| name.clone())
    }

    /// Whether the Service is there, and has the port that a policy names.
    pub(crate) fn has_section(&self, name: &ObjectName, section: Option<&str>) -> bool {
        let has =
            |service: &Service| section.is_none_or(|section| service.ports.iter().any(|port| port.name == section));
        self.services.get(name).is_some_and(has)
    }

    /// The most that one of its ports can have. It reads no endpoint but the first of each slice.
    pub(crate) fn count_endpoints(&self, name: &ObjectName) -> usize {
        if let Some(external) = self.services.get(name).and_then(|service| service.external_name.as_ref()) {
            return self.resolved.get(external).map_or(0, Vec::len);
        }
        if name.namespace.is_empty() {
            return self.resolved.get(&name.name).map_or(1, Vec::len);
        }
        let of_family = |is_ipv6: bool| {
            let lists = self.slices_of.get(name).map(|slice| &self.slices[slice].endpoints);
            lists.filter(|list| list.first().is_some_and(|(first, _)| first.is_ipv6() == is_ipv6)).map(Vec::len).sum()
        };
        usize::max(of_family(false), of_family(true)).min(MAX_ENDPOINTS)
    }

    /// With a problem there is no backend, or one with only the endpoints that are free of it.
    pub(crate) fn compile(
        &self,
        id: &BackendId,
        store: AuthorityStore<'_>,
        rules: &Rules,
    ) -> (Option<Backend>, Vec<Problem>) {
        let unfiltered =
            if id.is_outside() { Ok(self.outside(id)) } else { self.of_service(id, store, rules).map(Some) };
        let mut backend = match unfiltered {
            Ok(Some(backend)) => backend,
            Ok(None) => return (None, Vec::new()),
            Err(problem) => return (None, vec![problem]),
        };
        let refused: Vec<_> = backend.endpoints.extract_if(.., |address| !is_permitted(address.ip(), rules)).collect();
        let too_many = (backend.endpoints.len() > MAX_ENDPOINTS).then(|| {
            Reason::TooManyEndpoints.because(format!(
                "Service {} has over {MAX_ENDPOINTS} endpoints for port {}; the rest get no requests",
                id.service, id.port,
            ))
        });
        backend.endpoints.truncate(MAX_ENDPOINTS);
        let refused = refused.first().map(|address| {
            Reason::BackendRefused.because(format!(
                "{}{} leads to {}, which is not used: the proxy shares its node's network, so a backend may not \
                 be a loopback, link-local, multicast or unspecified address",
                if id.is_outside() { "" } else { "Service " },
                id.service,
                address.ip(),
            ))
        });
        (Some(backend), refused.into_iter().chain(too_many).collect())
    }

    /// `None` until its name has been looked up.
    fn outside(&self, id: &BackendId) -> Option<Backend> {
        let (name, Port::Number(port)) = (&id.service.name, &id.port) else { return None };
        let addresses = name.parse().map(|address| vec![address]).ok().or_else(|| self.resolved.get(name).cloned())?;
        let endpoints =
            of_one_family(false, addresses.iter().map(|it: &IpAddr| SocketAddr::new(it.to_canonical(), *port)));
        let (protocol, tls) = id.options.as_ref()?.protocol.clone()?;
        Some(Backend { endpoints, protocol, tls })
    }

    fn of_service(&self, id: &BackendId, store: AuthorityStore<'_>, rules: &Rules) -> Result<Backend, Problem> {
        let name = &id.service;
        let service = self
            .services
            .get(name)
            .ok_or_else(|| Reason::ServiceNotFound.because(format!("there is no Service {name}")))?;
        let is_udp = id.purpose == Purpose::Udp;
        let port = find_port(service, &id.port, is_udp).ok_or_else(|| {
            Reason::PortNotFound.because(format!(
                "Service {name} has no {} port {}",
                if is_udp { "UDP" } else { "TCP" },
                id.port
            ))
        })?;
        let cluster_ip = service.cluster_ip.filter(|_| id.options.as_ref().is_some_and(|it| it.by_cluster_ip));
        let endpoints = match &service.external_name {
            None if cluster_ip.is_some() => {
                Vec::from_iter(cluster_ip.map(|it| SocketAddr::new(it.to_canonical(), port.number)))
            }
            None => self.pod_addresses(name, service, &port),
            Some(external) if rules.allow_external_names => {
                let addresses = self.resolved.get(external).into_iter().flatten();
                of_one_family(
                    service.prefers_ipv6,
                    addresses.map(|address| SocketAddr::new(address.to_canonical(), port.number)),
                )
            }
            Some(_) => {
                return Err(Reason::BackendRefused.because(format!(
                    "Service {name} is of type ExternalName, which this installation does not allow"
                )));
            }
        };
        if let Some((protocol, mut tls)) = id.options.as_ref().and_then(|options| options.protocol.clone()) {
            if let Some(tls) = tls.as_mut().filter(|tls| tls.authorities.is_none() || tls.server_name.is_empty()) {
                // What the Service asks to be verified by still holds.
                let own = backend_tls(name, service, store.secrets)?;
                tls.authorities = tls.authorities.take().or(own.authorities);
                if tls.server_name.is_empty() {
                    tls.server_name = own.server_name;
                }
            }
            return Ok(Backend { endpoints, protocol, tls });
        }
        let protocol = match id.purpose {
            Purpose::Requests | Purpose::Subrequests => port.protocol,
            Purpose::Grpc => BackendProtocol::Http2,
            Purpose::Tcp => BackendProtocol::Tcp,
            Purpose::Udp => BackendProtocol::Udp,
        };
        if let Some(options) = id.options.as_ref().filter(|options| options.follows_tls_policy)
            && let Some(mut tls) = self.tls_policies.tls_of(name, &port.name, store)?
        {
            tls.options.identity = options.identity.as_deref().cloned();
            return Ok(Backend { endpoints, protocol, tls: Some(tls) });
        }
        // A relayed connection brings its own TLS.
        let over_tls = port.over_tls && id.purpose != Purpose::Tcp;
        Ok(Backend {
            endpoints,
            protocol,
            tls: over_tls.then(|| backend_tls(name, service, store.secrets)).transpose()?,
        })
    }

    fn pod_addresses(&self, name: &ObjectName, service: &Service, port: &ServicePort) -> Vec<SocketAddr> {
        let addresses = |wanted: Readiness| {
            let slices = self.slices_of.get(name).map(|slice| &self.slices[slice]);
            let slices =
                slices.filter_map(|slice| Some((slice, slice.ports.iter().find(|(name, _)| *name == port.name)?.1)));
            let addresses = slices.flat_map(|(slice, number)| {
                let endpoints = slice.endpoints.iter().filter(move |(_, readiness)| *readiness == wanted);
                endpoints.map(move |(address, _)| SocketAddr::new(address.to_canonical(), number))
            });
            of_one_family(service.prefers_ipv6, addresses)
        };
        Some(addresses(Readiness::Ready))
            .filter(|ready| !ready.is_empty())
            .unwrap_or_else(|| addresses(Readiness::LastResort))
    }
}

fn find_port(service: &Service, wanted: &Port, is_udp: bool) -> Option<ServicePort> {
    let mut of_protocol = service.ports.iter().filter(|port| (port.protocol == BackendProtocol::Udp) == is_udp);
    let declared = of_protocol.find(|port| match wanted {
        Port::Number(number) => port.number == *number,
        Port::Name(name) => port.name == **name,
        Port::First => true,
    });
    match (declared, wanted) {
        // An ExternalName Service need not declare its ports.
        (None, Port::Number(number)) if service.external_name.is_some() => {
            Some(ServicePort { number: *number, ..Default::default() })
        }
        _ => declared.cloned(),
    }
}

/// Sorted, and without repeats.
fn of_one_family(prefers_ipv6: bool, addresses: impl Iterator<Item = SocketAddr>) -> Vec<SocketAddr> {
    let (preferred, others): (Vec<_>, _) = addresses.partition(|address| address.is_ipv6() == prefers_ipv6);
    let mut addresses = if preferred.is_empty() { others } else { preferred };
    addresses.sort();
    addresses.dedup();
    addresses.shrink_to_fit();
    addresses
}

fn backend_tls(
    name: &ObjectName,
    service: &Service,
    secrets: &BTreeMap<ObjectName, Secret>,
) -> Result<BackendTls, Problem> {
    let authorities = service.authorities.as_ref().map(|secret| {
        let secret = name.sibling(secret);
        secrets.get(&secret).and_then(|secret| secret.authorities.clone()).ok_or_else(|| {
            Reason::SecretNotFound.because(format!("Service {name} needs a Secret {secret} with a valid ca.crt"))
        })
    });
    let server_name = match &service.external_name {
        Some(external) => external.trim_end_matches('.').to_owned(),
        None => format!("{}.{}.svc", name.name, name.namespace),
    };
    Ok(BackendTls { server_name, authorities: authorities.transpose()?, options: <_>::default() })
}

fn is_permitted(address: IpAddr, rules: &Rules) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_link_local
        || address.is_unspecified()
        || address.is_multicast()
        || address.is_loopback() && !rules.allow_loopback)
}
