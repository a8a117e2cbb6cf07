use std::collections::BTreeMap;
use std::net::IpAddr;

use evenkeel_config::Name;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::listener::{Admits, Listener, ListenerSpec, NamespacesSpec, Protocol};
use super::{AuthorityRef, ObjectSpec, created, spec_of};
use crate::decode::{Kind, Labels, ObjectName, Problem, Reason, invalid};

const MAX_ADDRESSES: usize = 16;
const MAX_AUTHORITIES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gateway {
    pub created: i64,
    pub class: Name,
    pub listeners: Vec<Listener>,
    /// Why this version cannot be served at all.
    pub refusal: Option<Problem>,
    /// With none, whichever its class gives it.
    pub addresses: Vec<IpAddr>,
    pub infrastructure: Infrastructure,
    /// With `None`, it takes no ListenerSets.
    pub admits_sets: Option<Admits>,
    /// By port, and under `None` for all the others.
    client_validation: BTreeMap<Option<u16>, Option<ClientValidation>>,
    /// It asks clients for certificates in a way that is not understood.
    has_unknown_guard: bool,
    /// The Secret with what the proxy presents to backends.
    pub backend_certificate: Option<Result<ObjectName, Problem>>,
}

/// For its Service.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Infrastructure {
    pub labels: Labels,
    pub annotations: Labels,
    parameters_ref: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClientValidation {
    pub authorities: Vec<AuthorityRef>,
    /// A client with no valid certificate is served too.
    pub allows_insecure: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec {
    gateway_class_name: Name,
    listeners: Vec<ListenerSpec>,
    #[serde(default)]
    addresses: Vec<AddressSpec>,
    #[serde(default)]
    infrastructure: Infrastructure,
    #[serde(default)]
    allowed_listeners: AllowedListeners,
    #[serde(default)]
    tls: TlsSpec,
}

#[derive(Deserialize, JsonSchema)]
struct AddressSpec {
    r#type: Option<String>,
    #[serde(default)]
    value: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct AllowedListeners {
    namespaces: NamespacesSpec,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct TlsSpec {
    frontend: FrontendSpec,
    backend: BackendSpec,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct FrontendSpec {
    default: PortTlsSpec,
    per_port: Vec<PortSpec>,
}

#[derive(Deserialize, JsonSchema)]
struct PortSpec {
    port: u16,
    tls: PortTlsSpec,
}

#[derive(Default, Deserialize, JsonSchema)]
struct PortTlsSpec {
    validation: Option<ValidationSpec>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ValidationSpec {
    #[serde(default)]
    ca_certificate_refs: Vec<ObjectSpec>,
    mode: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct BackendSpec {
    client_certificate_ref: Option<ObjectSpec>,
}

impl Gateway {
    pub(in crate::decode) fn decode(name: &ObjectName, manifest: &Value) -> Result<Self, Problem> {
        let (spec, unknown) = spec_of::<Spec>(manifest)?;
        let (addresses, client_validation) = (addresses(&spec.addresses), spec.tls.frontend.decode(name));
        let admits_sets = match spec.allowed_listeners.namespaces.from.as_deref() {
            None | Some("None") => Ok(None),
            Some(_) => spec.allowed_listeners.namespaces.decode().map(Some).ok_or_else(|| {
                invalid(
                    "spec.allowedListeners.namespaces",
                    "from must be None, Same, All, or Selector with a valid selector",
                )
            }),
        };
        let parameters = (!spec.infrastructure.parameters_ref.is_null()).then(|| {
            let why = "spec.infrastructure.parametersRef is not supported";
            Reason::InvalidParameters.because(why).at("spec.infrastructure.parametersRef.name")
        });
        // Any of them may be a guard, so they cannot just be passed over.
        let of_unknown = unknown.first().map(|first| {
            Reason::Invalid
                .because(format!("not supported: {}", unknown.join(", ")))
                .at(first)
                .for_unknown(unknown.clone())
        });
        let fault =
            addresses.as_ref().err().or(client_validation.as_ref().err()).or(admits_sets.as_ref().err()).cloned();
        let is_about_clients =
            |field: &String| field.starts_with("spec.tls.") || field.ends_with(".frontendValidation");
        let backend_certificate = spec.tls.backend.client_certificate_ref.map(|it| {
            let not_secret = || Reason::InvalidClientCertificateRef.because(format!("{:?} must be a Secret", it.name));
            it.referent(Kind::Secret, name).ok_or_else(not_secret)
        });
        Ok(Self {
            created: created(manifest),
            class: spec.gateway_class_name,
            listeners: Listener::decode_all(spec.listeners, name)?,
            refusal: parameters.or(fault).or(of_unknown),
            has_unknown_guard: client_validation.is_err() || unknown.iter().any(is_about_clients),
            addresses: addresses.unwrap_or_default(),
            infrastructure: spec.infrastructure,
            admits_sets: admits_sets.unwrap_or_default(),
            client_validation: client_validation.unwrap_or_default(),
            backend_certificate,
        })
    }

    /// What it asks of the clients of a listener, its own or a ListenerSet's. With an error the listener is closed.
    pub fn client_validation(&self, listener: &Listener) -> Result<Option<&ClientValidation>, Problem> {
        if listener.protocol != Protocol::Https {
            return Ok(None);
        }
        if self.has_unknown_guard {
            let why =
                "it is closed, because the Gateway asks for client certificates in a way that Evenkeel cannot check";
            return Err(Reason::UnsupportedValue.because(why));
        }
        Ok(self
            .client_validation
            .get(&Some(listener.port))
            .or(self.client_validation.get(&None))
            .and_then(Option::as_ref))
    }

    pub fn client_validations(&self) -> impl Iterator<Item = &ClientValidation> {
        self.client_validation.values().flatten()
    }

    /// One that nobody wrote, for a port of ingress-nginx's.
    pub(crate) fn implied(class: &str, listener: Listener) -> Self {
        Self { created: i64::MIN, class: class.into(), listeners: vec![listener], ..Self::default() }
    }

    /// What stays in force of this version when `later` is refused. A guard that `later` adds holds all the same.
    pub fn in_place_of(&self, later: &Self) -> Self {
        let mut kept = Self { has_unknown_guard: later.has_unknown_guard, ..self.clone() };
        let is_strict = |it: &Option<ClientValidation>| it.as_ref().is_some_and(|it| !it.allows_insecure);
        if later.client_validation.get(&None).is_some_and(is_strict) {
            // A port that was an exception, and no longer is, comes under that default.
            kept.client_validation.retain(|port, it| is_strict(it) || later.client_validation.contains_key(port));
        }
        let added = later.client_validation.iter().filter(|(_, validation)| is_strict(validation));
        kept.client_validation.extend(added.map(|(port, validation)| (*port, validation.clone())));
        kept
    }
}

/// One with no value asks for any.
fn addresses(specs: &[AddressSpec]) -> Result<Vec<IpAddr>, Problem> {
    let refuse = |index: usize, why: String| {
        Reason::UnsupportedAddress.because(why).at(format!("spec.addresses[{index}].value"))
    };
    if specs.len() > MAX_ADDRESSES {
        return Err(refuse(MAX_ADDRESSES, format!("there may be {MAX_ADDRESSES} addresses")));
    }
    let mut addresses = Vec::new();
    for (index, AddressSpec { r#type, value }) in specs.iter().enumerate() {
        match r#type.as_deref() {
            None | Some("IPAddress") if value.is_empty() => {}
            None | Some("IPAddress") => {
                addresses.push(value.parse().map_err(|_| refuse(index, format!("{value:?} is not an IP address")))?);
            }
            Some(other) => {
                return Err(refuse(index, format!("an address's type must be IPAddress, and not {other:?}")));
            }
        }
    }
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}

impl FrontendSpec {
    fn decode(&self, gateway: &ObjectName) -> Result<BTreeMap<Option<u16>, Option<ClientValidation>>, Problem> {
        let mut all = BTreeMap::from([(None, self.default.decode("spec.tls.frontend.default", gateway)?)]);
        for (index, PortSpec { port, tls }) in self.per_port.iter().enumerate() {
            let field = format!("spec.tls.frontend.perPort[{index}]");
            if all.insert(Some(*port), tls.decode(&format!("{field}.tls"), gateway)?).is_some() {
                return Err(invalid(format!("{field}.port"), format!("{port} is there twice")));
            }
        }
        Ok(all)
    }
}

impl PortTlsSpec {
    fn decode(&self, field: &str, gateway: &ObjectName) -> Result<Option<ClientValidation>, Problem> {
        let Some(ValidationSpec { ca_certificate_refs: references, mode }) = &self.validation else { return Ok(None) };
        let allows_insecure = match mode.as_deref() {
            None | Some("AllowValidOnly") => false,
            Some("AllowInsecureFallback") => true,
            Some(_) => {
                return Err(invalid(
                    format!("{field}.validation.mode"),
                    "must be AllowValidOnly or AllowInsecureFallback",
                ));
            }
        };
        let field = format!("{field}.validation.caCertificateRefs");
        if !(1..=MAX_AUTHORITIES).contains(&references.len()) {
            return Err(invalid(field, format!("must have from 1 to {MAX_AUTHORITIES}")));
        }
        Ok(Some(ClientValidation {
            authorities: ObjectSpec::as_authorities(references, &field, gateway),
            allows_insecure,
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_strict_default_that_a_refused_version_adds_covers_a_port_that_is_no_longer_an_exception() {
        let with = |frontend: Value| {
            let listeners = json!([{"name": "web", "port": 443, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "tls"}]}}]);
            let spec = json!({"gatewayClassName": "a", "listeners": listeners, "tls": {"frontend": frontend}});
            Gateway::decode(&ObjectName::new("a", "a"), &json!({"spec": spec})).unwrap()
        };
        let strict = json!({"validation": {"caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": "ca"}]}});
        let exception = json!([{"port": 443, "tls": {}}]);
        let good = with(json!({"default": {}, "perPort": exception}));
        for (later, asks) in
            [(json!({"default": strict}), true), (json!({"default": strict, "perPort": exception}), false)]
        {
            let kept = good.in_place_of(&with(later));
            assert_eq!(kept.client_validation(&kept.listeners[0]).unwrap().is_some(), asks);
        }
    }
}
