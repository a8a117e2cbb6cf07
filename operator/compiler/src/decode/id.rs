use std::fmt;
use std::str::FromStr;

use evenkeel_config::Name;
use evenkeel_crds::{RoutePolicy, TenantPolicy, TimeoutProfile};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use kube::core::{ApiResource, GroupVersionKind};

use super::gateway_api::GROUP;

/// The platform team's kinds sort first, so that no number of Ingresses can delay their statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    TenantPolicy,
    TimeoutProfile,
    Namespace,
    IngressClass,
    GatewayClass,
    ReferenceGrant,
    BackendTlsPolicy,
    RoutePolicy,
    Gateway,
    ListenerSet,
    Secret,
    ConfigMap,
    Service,
    EndpointSlice,
    Ingress,
    HttpRoute,
    GrpcRoute,
    TlsRoute,
    TcpRoute,
    UdpRoute,
}

/// The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectName {
    pub namespace: Name,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId {
    pub kind: Kind,
    pub name: ObjectName,
}

impl Kind {
    pub const ALL: [Self; 20] = [
        Self::TenantPolicy,
        Self::TimeoutProfile,
        Self::Namespace,
        Self::IngressClass,
        Self::GatewayClass,
        Self::ReferenceGrant,
        Self::BackendTlsPolicy,
        Self::RoutePolicy,
        Self::Gateway,
        Self::ListenerSet,
        Self::Secret,
        Self::ConfigMap,
        Self::Service,
        Self::EndpointSlice,
        Self::Ingress,
        Self::HttpRoute,
        Self::GrpcRoute,
        Self::TlsRoute,
        Self::TcpRoute,
        Self::UdpRoute,
    ];

    /// As a manifest has it.
    pub fn name(self) -> String {
        match self {
            Self::HttpRoute => "HTTPRoute".to_owned(),
            Self::GrpcRoute => "GRPCRoute".to_owned(),
            Self::TlsRoute => "TLSRoute".to_owned(),
            Self::TcpRoute => "TCPRoute".to_owned(),
            Self::UdpRoute => "UDPRoute".to_owned(),
            Self::BackendTlsPolicy => "BackendTLSPolicy".to_owned(),
            other => format!("{other:?}"),
        }
    }

    pub fn resource(self) -> ApiResource {
        let of_gateway_api =
            |plural| ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, "v1", &self.name()), plural);
        match self {
            Self::TenantPolicy => ApiResource::erase::<TenantPolicy>(&()),
            Self::TimeoutProfile => ApiResource::erase::<TimeoutProfile>(&()),
            Self::Namespace => ApiResource::erase::<Namespace>(&()),
            Self::IngressClass => ApiResource::erase::<IngressClass>(&()),
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
            Self::Service => ApiResource::erase::<Service>(&()),
            Self::EndpointSlice => ApiResource::erase::<EndpointSlice>(&()),
            Self::Ingress => ApiResource::erase::<Ingress>(&()),
            Self::GatewayClass => of_gateway_api("gatewayclasses"),
            Self::ReferenceGrant => of_gateway_api("referencegrants"),
            Self::Gateway => of_gateway_api("gateways"),
            Self::HttpRoute => of_gateway_api("httproutes"),
            Self::GrpcRoute => of_gateway_api("grpcroutes"),
            Self::TlsRoute => of_gateway_api("tlsroutes"),
            Self::TcpRoute => of_gateway_api("tcproutes"),
            Self::UdpRoute => of_gateway_api("udproutes"),
            Self::ListenerSet => of_gateway_api("listenersets"),
            Self::BackendTlsPolicy => of_gateway_api("backendtlspolicies"),
            Self::RoutePolicy => ApiResource::erase::<RoutePolicy>(&()),
        }
    }

    /// At each version that a cluster may serve it at, newest first. They have the same fields.
    pub fn resources(self) -> Vec<ApiResource> {
        let older: &[&str] = match self {
            Self::GrpcRoute | Self::TcpRoute | Self::UdpRoute => &["v1alpha2"],
            Self::TlsRoute => &["v1alpha3", "v1alpha2"],
            Self::BackendTlsPolicy => &["v1alpha3"],
            Self::ListenerSet => &[],
            _ if self.is_gateway_api() => &["v1beta1", "v1alpha2"],
            _ => &[],
        };
        let at = |version: &&str| ApiResource {
            version: (*version).to_owned(),
            api_version: format!("{GROUP}/{version}"),
            ..self.resource()
        };
        [self.resource()].into_iter().chain(older.iter().map(at)).collect()
    }

    pub fn has_version(self, api_version: &str) -> bool {
        self.resources().iter().any(|resource| resource.api_version == api_version)
    }

    pub fn is_gateway_api(self) -> bool {
        self.is_gateway_route()
            || matches!(
                self,
                Self::GatewayClass | Self::ReferenceGrant | Self::BackendTlsPolicy | Self::Gateway | Self::ListenerSet
            )
    }

    /// A cluster need not have their CRDs.
    pub fn is_optional(self) -> bool {
        self.is_gateway_api() || self == Self::RoutePolicy
    }

    pub fn is_gateway_route(self) -> bool {
        self.is_layer_4_route() || matches!(self, Self::HttpRoute | Self::GrpcRoute)
    }

    pub fn is_layer_4_route(self) -> bool {
        matches!(self, Self::TlsRoute | Self::TcpRoute | Self::UdpRoute)
    }

    /// These attach to other objects, and have a status for each ancestor.
    pub fn is_attached_policy(self) -> bool {
        matches!(self, Self::BackendTlsPolicy | Self::RoutePolicy)
    }

    pub fn has_listeners(self) -> bool {
        matches!(self, Self::Gateway | Self::ListenerSet)
    }

    /// A cluster may have very many of these, so only those that some object names are read.
    pub fn is_read_by_name(self) -> bool {
        matches!(self, Self::Secret | Self::ConfigMap)
    }

    pub fn is_route(self) -> bool {
        self == Self::Ingress || self.is_gateway_route()
    }

    /// Whether the operator writes its status.
    pub fn has_status(self) -> bool {
        self.is_platform_policy()
            || self.is_route()
            || self.is_attached_policy()
            || self.has_listeners()
            || self == Self::GatewayClass
    }

    pub fn is_namespaced(self) -> bool {
        !(self.is_platform_policy() || matches!(self, Self::Namespace | Self::IngressClass | Self::GatewayClass))
    }

    /// Evenkeel's own kinds for the platform team, which have conditions.
    pub fn is_platform_policy(self) -> bool {
        matches!(self, Self::TenantPolicy | Self::TimeoutProfile)
    }

    pub fn id(self, name: ObjectName) -> ObjectId {
        ObjectId { kind: self, name }
    }

    pub fn cluster_id(self, name: &Name) -> ObjectId {
        self.id(ObjectName::new("", name.clone()))
    }
}

impl ObjectName {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Another object of the same namespace.
    /// Whether a namespaced object could have it. A tenant may have written it, and it may go into a URL.
    pub fn is_valid(&self) -> bool {
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        [&self.namespace, &self.name].iter().all(|part| part.len() <= 253 && part.split('.').all(is_label))
    }

    pub fn sibling(&self, name: &Name) -> Self {
        Self::new(self.namespace.clone(), name.clone())
    }
}

impl FromStr for ObjectName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
        parts.map(|(namespace, name)| Self::new(namespace, name)).ok_or("must be written NAMESPACE/NAME")
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(out, "{}/", self.namespace.escape_debug())?;
        }
        self.name.escape_debug().fmt(out)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind.name(), self.name)
    }
}
