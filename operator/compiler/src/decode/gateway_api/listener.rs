//! A listener, of a Gateway or of a ListenerSet.

use std::num::NonZeroU16;

use evenkeel_config::{HostPattern, Name};
use evenkeel_crds::NamespaceSelector;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{GROUP, ObjectSpec, hostname};
use crate::decode::{Kind, Labels, ObjectName, PortKey, Problem, Reason, invalid};

const MAX_LISTENERS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    pub name: Name,
    pub port: u16,
    pub hostname: HostPattern,
    pub protocol: Protocol,
    /// Only for a port of ingress-nginx's, since the API has no way to ask for it.
    pub expects_proxy_header: bool,
    /// The fields of its problems are named from within the listener.
    pub refusal: Option<Problem>,
    pub warning: Option<Problem>,
    pub certificates: Vec<Result<ObjectName, Problem>>,
    /// Those of the kinds of route that it admits that are supported, and a word on the rest.
    pub kinds: Vec<Kind>,
    pub unknown_kinds: Option<Problem>,
    pub admits: Admits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Https,
    TlsPassthrough,
    TlsTerminate,
    Tcp,
    Udp,
}

/// The namespaces whose objects may attach.
#[derive(Clone, Debug, PartialEq)]
pub enum Admits {
    Same,
    All,
    Selected(NamespaceSelector),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListenerSpec {
    name: Name,
    port: NonZeroU16,
    protocol: String,
    #[serde(default)]
    hostname: String,
    #[serde(default)]
    tls: TlsSpec,
    #[serde(default)]
    allowed_routes: AllowedRoutes,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct TlsSpec {
    mode: Option<String>,
    certificate_refs: Vec<ObjectSpec>,
    options: Labels,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct AllowedRoutes {
    namespaces: NamespacesSpec,
    kinds: Vec<KindSpec>,
}

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct NamespacesSpec {
    pub(super) from: Option<String>,
    /// The API server accepts some that mean nothing.
    #[serde(default)]
    selector: Value,
}

#[derive(Deserialize, JsonSchema)]
struct KindSpec {
    group: Option<String>,
    kind: String,
}

impl Protocol {
    pub fn is_over_tls(self) -> bool {
        matches!(self, Self::Https | Self::TlsPassthrough | Self::TlsTerminate)
    }

    pub fn needs_certificate(self) -> bool {
        matches!(self, Self::Https | Self::TlsTerminate)
    }

    /// Its port has one listener, since nothing names a host.
    pub fn is_nameless(self) -> bool {
        matches!(self, Self::Tcp | Self::Udp)
    }

    /// As a manifest has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "HTTP",
            Self::Https => "HTTPS",
            Self::TlsPassthrough | Self::TlsTerminate => "TLS",
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
        }
    }

    /// Listeners can share a port if they have the same. Claims are stored by it.
    pub fn scheme(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https | Self::TlsPassthrough | Self::TlsTerminate => "https",
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        }
    }

    fn route_kinds(self) -> &'static [Kind] {
        match self {
            Self::Http | Self::Https => &[Kind::HttpRoute, Kind::GrpcRoute],
            Self::TlsPassthrough | Self::TlsTerminate => &[Kind::TlsRoute],
            Self::Tcp => &[Kind::TcpRoute],
            Self::Udp => &[Kind::UdpRoute],
        }
    }
}

impl Admits {
    /// `labels` are those of `namespace`.
    pub fn admits(&self, own_namespace: &str, namespace: &str, labels: &Labels) -> bool {
        match self {
            Self::Same => own_namespace == namespace,
            Self::All => true,
            Self::Selected(selector) => selector.matches(labels),
        }
    }
}

impl NamespacesSpec {
    pub(super) fn decode(&self) -> Option<Admits> {
        let is_known = |key: &String| key == "matchLabels" || key == "matchExpressions";
        match self.from.as_deref() {
            None | Some("Same") => Some(Admits::Same),
            Some("All") => Some(Admits::All),
            Some("Selector") if self.selector.as_object()?.keys().all(is_known) => {
                NamespaceSelector::deserialize(&self.selector).ok().map(Admits::Selected)
            }
            Some(_) => None,
        }
    }
}

impl Listener {
    /// For any name, and for the routes of its own namespace.
    pub(crate) fn new(name: Name, port: u16, protocol: Protocol) -> Self {
        Self {
            name,
            port,
            hostname: HostPattern::Any,
            protocol,
            expects_proxy_header: false,
            refusal: None,
            warning: None,
            certificates: Vec::new(),
            kinds: protocol.route_kinds().to_vec(),
            unknown_kinds: None,
            admits: Admits::Same,
        }
    }

    pub fn port_key(&self) -> PortKey {
        PortKey { number: self.port, is_udp: self.protocol == Protocol::Udp }
    }

    pub(super) fn decode_all(specs: Vec<ListenerSpec>, owner: &ObjectName) -> Result<Vec<Self>, Problem> {
        if specs.len() > MAX_LISTENERS {
            return Err(invalid("spec.listeners", format!("there may be {MAX_LISTENERS}")));
        }
        let mut listeners = Vec::<Self>::new();
        for (index, spec) in specs.into_iter().enumerate() {
            let field = format!("spec.listeners[{index}]");
            if listeners.iter().any(|earlier| earlier.name == spec.name) {
                return Err(invalid(format!("{field}.name"), format!("{:?} is used twice", spec.name)));
            }
            listeners.push(Self::decode(spec, owner).map_err(|problem| problem.under(field))?);
        }
        Ok(listeners)
    }

    fn decode(spec: ListenerSpec, owner: &ObjectName) -> Result<Self, Problem> {
        let protocol = spec.protocol();
        let mut listener = Self::new(spec.name.clone(), spec.port.get(), protocol.unwrap_or(Protocol::Http));
        listener.hostname = hostname(&spec.hostname).map_err(|why| invalid("hostname", why))?;
        let admits = spec.allowed_routes.namespaces.decode();
        listener.refusal = spec.refusal(protocol).or_else(|| {
            let why = "allowedRoutes.namespaces.from must be Same, All, or Selector with a valid selector";
            admits.is_none().then(|| Reason::UnsupportedValue.because(why).at("allowedRoutes.namespaces"))
        });
        listener.admits = admits.unwrap_or(Admits::Same);

        let tls = &spec.tls;
        let has_idle_certificates = protocol == Some(Protocol::TlsPassthrough) && !tls.certificate_refs.is_empty();
        let idle = [("tls.options", !tls.options.is_empty()), ("tls.certificateRefs", has_idle_certificates)];
        let idle = idle.into_iter().find_map(|(field, is_set)| is_set.then_some(field));
        listener.warning = idle.map(|field| Reason::IgnoredField.because(format!("{field} has no effect")).at(field));
        if listener.protocol.needs_certificate() {
            let certificate = |it: &ObjectSpec| {
                let not_secret = || Reason::InvalidCertificateRef.because(format!("{:?} must be a Secret", it.name));
                it.referent(Kind::Secret, owner).ok_or_else(not_secret)
            };
            listener.certificates = tls.certificate_refs.iter().map(certificate).collect();
            if listener.certificates.is_empty() {
                let problem = Reason::InvalidCertificateRef.because("tls.certificateRefs is empty");
                listener.certificates.push(Err(problem.at("tls")));
            }
        }

        let listed = &spec.allowed_routes.kinds;
        let names =
            |it: &KindSpec, kind: Kind| it.kind == kind.name() && it.group.as_ref().is_none_or(|it| it == GROUP);
        listener
            .kinds
            .retain(|kind| protocol.is_some() && (listed.is_empty() || listed.iter().any(|it| names(it, *kind))));
        let unknown = listed.iter().filter(|it| !listener.kinds.iter().any(|kind| names(it, *kind)));
        let unknown: Vec<_> = unknown.map(|it| format!("{:?}", it.kind)).collect();
        listener.unknown_kinds = (!unknown.is_empty()).then(|| {
            let why = format!("it cannot serve routes of the kind {}", unknown.join(" or "));
            Reason::InvalidRouteKinds.because(why).at("allowedRoutes.kinds")
        });
        Ok(listener)
    }
}

impl ListenerSpec {
    fn protocol(&self) -> Option<Protocol> {
        Some(match self.protocol.as_str() {
            "HTTP" => Protocol::Http,
            "HTTPS" => Protocol::Https,
            "TLS" if self.tls.mode.as_deref() == Some("Passthrough") => Protocol::TlsPassthrough,
            "TLS" => Protocol::TlsTerminate,
            "TCP" => Protocol::Tcp,
            "UDP" => Protocol::Udp,
            _ => return None,
        })
    }

    fn refusal(&self, protocol: Option<Protocol>) -> Option<Problem> {
        let Some(protocol) = protocol else {
            let why = format!("protocol {:?} must be HTTP, HTTPS, TLS, TCP or UDP", self.protocol);
            return Some(Reason::UnsupportedProtocol.because(why).at("protocol"));
        };
        let (why, field) = match protocol {
            Protocol::TlsPassthrough => return None,
            _ if self.tls.mode.as_ref().is_some_and(|mode| mode != "Terminate") => {
                ("tls.mode must be Terminate, or with the protocol TLS Passthrough", "tls.mode")
            }
            _ if !protocol.is_over_tls() && !self.tls.certificate_refs.is_empty() => {
                ("tls needs the protocol HTTPS or TLS", "tls")
            }
            _ if protocol.is_nameless() && !self.hostname.is_empty() => {
                ("a TCP or UDP listener has no hostname", "hostname")
            }
            _ => return None,
        };
        Some(Reason::UnsupportedValue.because(why).at(field))
    }
}
