//! A route's reference to a Service.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;

use super::referent;
use crate::decode::{BackendRef, Kind, ObjectName, Port, Purpose, Reason};

/// As a filter has it. A rule's has more fields, and a flattened struct would hide those that are unknown.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ServiceSpec {
    pub(super) group: Option<String>,
    pub(super) kind: Option<String>,
    pub(super) namespace: Option<String>,
    pub(super) name: String,
    pub(super) port: Option<NonZeroU16>,
}

impl ServiceSpec {
    pub(super) fn decode(self, route: &ObjectName, field: &str, purpose: Purpose) -> BackendRef {
        let (name_field, port_field) = (format!("{field}.name"), format!("{field}.port"));
        let service = referent(Kind::Service, [&self.group, &self.kind, &self.namespace], &self.name, route);
        let service = match (service, self.port) {
            (Some(service), Some(port)) => Ok((service, Port::Number(port.get()))),
            (Some(service), None) => {
                Err(Reason::PortNotFound.because(format!("Service {service} needs a port")).at(&port_field))
            }
            (None, _) => {
                Err(Reason::InvalidKind.because(format!("backend {:?} must be a Service", self.name)).at(&name_field))
            }
        };
        BackendRef { name_field, port_field, purpose, weight: 1, service, policy: None }
    }
}
