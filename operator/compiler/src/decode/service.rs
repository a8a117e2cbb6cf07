use std::collections::BTreeMap;
use std::net::IpAddr;

use evenkeel_config::{BackendProtocol, Name, host};
use k8s_openapi::api::{core::v1 as core, discovery::v1 as discovery};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{ObjectName, Problem, invalid, port_number};

/// On a Service that the operator has made: the operator's name prefix, a space, and the Gateway.
pub const GATEWAY_OF_SERVICE: &str = "evenkeel.io/gateway";
const AUTHORITIES: &str = "evenkeel.io/backend-ca-secret";

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub ports: Vec<ServicePort>,
    pub external_name: Option<Name>,
    pub cluster_ip: Option<IpAddr>,
    /// A pod of a dual-stack Service is listed once for each family.
    pub prefers_ipv6: bool,
    /// The Secret whose `ca.crt` vouches for the pods.
    pub authorities: Option<Name>,
    /// What it says that it is, which counts only in the operator's namespace.
    pub of_gateway: Option<Box<GatewayService>>,
}

/// A Gateway's own address.
#[derive(Clone, Debug, PartialEq)]
pub struct GatewayService {
    pub maker: String,
    pub gateway: ObjectName,
    /// With the host port of each.
    pub ports: BTreeMap<PortKey, u16>,
    pub addresses: Vec<String>,
    /// Those that it has asked for.
    pub static_addresses: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortKey {
    pub number: u16,
    pub is_udp: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServicePort {
    pub name: String,
    pub number: u16,
    /// `Udp` for a UDP port.
    pub protocol: BackendProtocol,
    pub over_tls: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EndpointSlice {
    pub service: Option<Name>,
    pub ports: Vec<(String, u16)>,
    pub endpoints: Vec<(IpAddr, Readiness)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// Terminating, but still serving.
    LastResort,
}

impl Service {
    pub(super) fn decode(service: core::Service) -> Result<Self, Problem> {
        let of_gateway = GatewayService::decode(&service).map(Box::new);
        let spec = service.spec.unwrap_or_default();
        let ports = spec
            .ports
            .into_iter()
            .flatten()
            .filter(|port| port.protocol.as_deref() != Some("SCTP"))
            .map(ServicePort::decode);
        let external_name = spec.external_name.filter(|_| spec.type_.as_deref() == Some("ExternalName"));
        let checked = |name: String| match host::dns_name(&name) {
            Some(_) => Ok(Name::from(name)),
            None => Err(invalid("spec.externalName", format!("{name:?} must be a DNS name"))),
        };
        Ok(Self {
            ports: ports.collect::<Result<_, _>>().map_err(|why| invalid("spec.ports", why))?,
            of_gateway,
            cluster_ip: spec.cluster_ip.and_then(|address| address.parse().ok()),
            external_name: external_name.map(checked).transpose()?,
            prefers_ipv6: spec.ip_families.iter().flatten().next().is_some_and(|family| family == "IPv6"),
            authorities: service.metadata.annotations.unwrap_or_default().remove(AUTHORITIES).map(Name::from),
        })
    }
}

impl GatewayService {
    fn decode(service: &core::Service) -> Option<Self> {
        let (maker, gateway) = service.metadata.annotations.as_ref()?.get(GATEWAY_OF_SERVICE)?.split_once(' ')?;
        let spec = service.spec.as_ref()?;
        let ports = spec.ports.iter().flatten().filter_map(|port| {
            let Some(IntOrString::Int(target)) = port.target_port else { return None };
            Some((PortKey { number: port_number(port.port).ok()?, is_udp: is_udp(port) }, port_number(target).ok()?))
        });
        let asked_for = spec.external_ips.iter().flatten().chain(&spec.load_balancer_ip);
        Some(Self {
            maker: maker.to_owned(),
            gateway: gateway.parse().ok()?,
            ports: ports.collect(),
            addresses: addresses_of(service),
            static_addresses: asked_for.filter_map(|address| address.parse().ok()).collect(),
        })
    }
}

/// The IP addresses or names at which clients reach it.
pub fn addresses_of(service: &core::Service) -> Vec<String> {
    let Some(spec) = &service.spec else { return Vec::new() };
    let external = spec.external_ips.iter().flatten();
    if spec.type_.as_deref() == Some("LoadBalancer") {
        let balancers =
            service.status.iter().filter_map(|status| status.load_balancer.as_ref()?.ingress.as_ref()).flatten();
        balancers.filter_map(|it| it.ip.as_ref().or(it.hostname.as_ref())).chain(external).cloned().collect()
    } else if external.clone().count() > 0 {
        external.cloned().collect()
    } else {
        spec.cluster_ips.iter().flatten().filter(|address| *address != "None").cloned().collect()
    }
}

impl ServicePort {
    fn decode(port: core::ServicePort) -> Result<Self, String> {
        let (protocol, over_tls) = match port.app_protocol.as_deref().unwrap_or_default().to_ascii_lowercase().as_str()
        {
            _ if is_udp(&port) => (BackendProtocol::Udp, false),
            "kubernetes.io/h2c" | "h2c" | "http2" | "grpc" => (BackendProtocol::Http2, false),
            "h2" | "grpcs" => (BackendProtocol::Http2, true),
            "https" | "kubernetes.io/wss" => (BackendProtocol::Http1, true),
            _ => (BackendProtocol::Http1, false),
        };
        Ok(Self { name: port.name.unwrap_or_default(), number: port_number(port.port)?, protocol, over_tls })
    }
}

impl EndpointSlice {
    pub(super) fn decode(slice: discovery::EndpointSlice) -> Result<Self, Problem> {
        let ports = slice
            .ports
            .into_iter()
            .flatten()
            .filter_map(|port| Some(port_number(port.port?).map(|number| (port.name.unwrap_or_default(), number))));
        let mut endpoints = Vec::new();
        // Kubernetes gives no meaning to FQDN slices, nor to an endpoint's addresses after the first.
        for endpoint in slice.endpoints.into_iter().filter(|_| slice.address_type != "FQDN") {
            let Some(address) = endpoint.addresses.first() else { continue };
            let address: IpAddr = address
                .parse()
                .map_err(|_| invalid("endpoints.addresses", format!("{address:?} must be an IP address")))?;
            let conditions = endpoint.conditions.unwrap_or_default();
            if conditions.ready != Some(false) && conditions.terminating != Some(true) {
                endpoints.push((address, Readiness::Ready));
            } else if conditions.serving != Some(false) && conditions.terminating == Some(true) {
                endpoints.push((address, Readiness::LastResort));
            }
        }
        Ok(Self {
            service: slice.metadata.labels.unwrap_or_default().remove("kubernetes.io/service-name").map(Name::from),
            ports: ports.collect::<Result<_, _>>().map_err(|why| invalid("ports", why))?,
            endpoints,
        })
    }
}

fn is_udp(port: &core::ServicePort) -> bool {
    port.protocol.as_deref() == Some("UDP")
}
