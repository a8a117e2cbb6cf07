//! Decodes each Kubernetes object, alone, into the little that the compiler needs of it.

mod annotations;
mod custom;
mod gateway_api;
mod guards;
mod id;
mod ingress;
mod manifest;
mod problem;
mod reason;
mod route;
mod route_policy;
mod schema;
mod secret;
mod service;
pub(crate) mod texts;

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_config::{Name, Profile};
use evenkeel_crds::FullTenantPolicySpec;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::api::networking::v1::IngressClass;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::annotations::{Annotations, PROFILE, annotation_field};
pub(crate) use self::gateway_api::relaying;
pub use self::gateway_api::{
    Admits, AuthorityRef, BackendTlsPolicy, CLASS_ADDRESS, ClientValidation, GROUP, Gateway, GatewayClass,
    Infrastructure, Listener, ListenerSet, ParentRef, Protocol, ReferenceGrant,
};
pub use self::guards::{Guard, NGINX_PREFIX, is_on};
pub(crate) use self::guards::{is_among, is_off, looks_like_guard};
pub use self::id::{Kind, ObjectId, ObjectName};
pub(crate) use self::ingress::has_pattern_marks;
pub use self::manifest::{Manifest, Objects, with_implied};
use self::problem::invalid;
pub use self::problem::{Problem, Unreadable};
pub use self::reason::Reason;
pub(crate) use self::route::MAX_KEY_PAIRS;
pub use self::route::{
    BackendRef, Binding, Certificate, Effect, Helper, HelperTask, Match, Port, Purpose, RouteSpec, Rule, host_pattern,
};
pub use self::route_policy::{PolicySettings, PolicyTarget, RoutePolicy};
pub use self::schema::{UnknownField, unknown_fields};
pub use self::secret::Secret;
pub use self::service::{
    EndpointSlice, GATEWAY_OF_SERVICE, GatewayService, PortKey, Readiness, Service, ServicePort, addresses_of,
};

/// Unless the chart names another.
pub const CONTROLLER: &str = "evenkeel.io/controller";
/// On the IngressClass that a chart makes, the name of its install.
const INSTALL: &str = "evenkeel.io/install";

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    TenantPolicy(Arc<FullTenantPolicySpec>),
    TimeoutProfile(Arc<Profile>),
    Namespace(Labels),
    IngressClass(Class),
    Secret(Secret),
    ConfigMap(Arc<Labels>),
    Service(Service),
    EndpointSlice(EndpointSlice),
    GatewayClass(GatewayClass),
    ReferenceGrant(ReferenceGrant),
    Gateway(Arc<Gateway>),
    ListenerSet(Arc<ListenerSet>),
    BackendTlsPolicy(Arc<BackendTlsPolicy>),
    RoutePolicy(Arc<RoutePolicy>),
    Route(Arc<RouteSpec>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Class {
    pub controller: String,
    pub is_default: bool,
    pub(crate) created: i64,
    pub(crate) is_from_chart: bool,
    /// The first release's chart does not say.
    pub(crate) install: Option<Name>,
}

pub type Decoded = Result<Object, Problem>;

pub fn decode(id: &ObjectId, manifest: &Value) -> Decoded {
    Ok(match id.kind {
        Kind::TenantPolicy => Object::TenantPolicy(custom::policy(manifest)?.into()),
        Kind::TimeoutProfile => Object::TimeoutProfile(custom::profile(manifest)?.into()),
        Kind::Namespace => namespace(&id.name.name, typed::<Namespace>(manifest)?.metadata.labels.unwrap_or_default()),
        Kind::IngressClass => Object::IngressClass(class(typed(manifest)?, created(manifest))),
        Kind::Secret => Object::Secret(Secret::decode(manifest)),
        Kind::ConfigMap => Object::ConfigMap(typed::<ConfigMap>(manifest)?.data.unwrap_or_default().into()),
        Kind::Service => Object::Service(Service::decode(typed(manifest)?)?),
        Kind::EndpointSlice => Object::EndpointSlice(EndpointSlice::decode(typed(manifest)?)?),
        Kind::Ingress => Object::Route(ingress::decode(&id.name, typed(manifest)?)?.into()),
        Kind::GatewayClass => Object::GatewayClass(GatewayClass::decode(manifest)),
        Kind::ReferenceGrant => Object::ReferenceGrant(ReferenceGrant::decode(manifest)?),
        Kind::Gateway => Object::Gateway(Gateway::decode(&id.name, manifest)?.into()),
        Kind::ListenerSet => Object::ListenerSet(ListenerSet::decode(&id.name, manifest)?.into()),
        Kind::BackendTlsPolicy => Object::BackendTlsPolicy(BackendTlsPolicy::decode(&id.name, manifest)?.into()),
        Kind::RoutePolicy => Object::RoutePolicy(RoutePolicy::decode(&id.name, manifest)?.into()),
        Kind::HttpRoute | Kind::GrpcRoute | Kind::TlsRoute | Kind::TcpRoute | Kind::UdpRoute => {
            Object::Route(gateway_api::decode_route(id, manifest)?.into())
        }
    })
}

impl Object {
    /// Whether this version takes the place of an earlier one. If not, the earlier one stays in force.
    pub fn is_usable(&self) -> bool {
        match self {
            Self::Secret(secret) => secret.fault.is_none(),
            Self::Gateway(gateway) => gateway.refusal.is_none(),
            _ => true,
        }
    }
}

/// With the label that the API server gives every namespace.
fn namespace(name: &str, mut labels: Labels) -> Object {
    labels.insert("kubernetes.io/metadata.name".to_owned(), name.to_owned());
    Object::Namespace(labels)
}

fn class(class: IngressClass, created: i64) -> Class {
    let (annotations, labels) =
        (class.metadata.annotations.unwrap_or_default(), class.metadata.labels.unwrap_or_default());
    let install = annotations.get(INSTALL).map(|name| name.as_str().into());
    Class {
        controller: class.spec.and_then(|spec| spec.controller).unwrap_or_default(),
        is_default: annotations.get("ingressclass.kubernetes.io/is-default-class").is_some_and(|value| value == "true"),
        created,
        is_from_chart: install.is_some() || labels.get("app.kubernetes.io/name").is_some_and(|name| name == "evenkeel"),
        install,
    }
}

fn typed<T: DeserializeOwned>(manifest: &Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(manifest).map_err(mistyped)
}

fn mistyped(error: serde_path_to_error::Error<serde_json::Error>) -> Problem {
    match error.path().iter().next() {
        Some(_) => invalid(error.path().to_string(), error.inner().to_string()),
        None => Reason::Invalid.because(error.inner().to_string()),
    }
}

fn mistyped_spec(error: serde_path_to_error::Error<serde_json::Error>) -> Problem {
    let problem = mistyped(error).under("spec");
    invalid(problem.field.unwrap_or_default(), problem.message)
}

fn port_number(number: i32) -> Result<u16, String> {
    u16::try_from(number).ok().filter(|port| *port > 0).ok_or_else(|| format!("port {number} must be from 1 to 65535"))
}

/// In seconds. One from a file, which has no age, counts as the newest.
fn created(manifest: &Value) -> i64 {
    let time = manifest["metadata"]["creationTimestamp"].as_str().and_then(|time| time.parse().ok());
    time.map_or(i64::MAX, k8s_openapi::jiff::Timestamp::as_second)
}
