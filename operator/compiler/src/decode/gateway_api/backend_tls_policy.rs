//! A BackendTLSPolicy. Its targets are read apart, so that a fault in the rest keeps requests from them.

use evenkeel_config::{SubjectName, host};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{AuthorityRef, ObjectSpec, created, strict_spec_of};
use crate::decode::{Kind, Labels, ObjectName, PolicyTarget, Problem, host_pattern, invalid};

const MAX_TARGETS: usize = 16;
const MAX_AUTHORITIES: usize = 8;
const MAX_NAMES: usize = 5;

#[derive(Debug, PartialEq)]
pub struct BackendTlsPolicy {
    pub created: i64,
    /// Only Services. A section is the name of a port.
    pub targets: Vec<PolicyTarget>,
    pub validation: Result<Validation, Problem>,
}

#[derive(Debug, PartialEq)]
pub struct Validation {
    pub hostname: String,
    pub authorities: Vec<AuthorityRef>,
    pub subject_names: Vec<SubjectName>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec {
    target_refs: Vec<TargetSpec>,
    validation: ValidationSpec,
    #[serde(default)]
    options: Labels,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TargetSpec {
    #[serde(default)]
    group: String,
    kind: String,
    name: String,
    section_name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ValidationSpec {
    hostname: String,
    #[serde(default)]
    ca_certificate_refs: Vec<ObjectSpec>,
    #[serde(default, rename = "wellKnownCACertificates")]
    well_known: String,
    #[serde(default)]
    subject_alt_names: Vec<NameSpec>,
}

#[derive(Deserialize, JsonSchema)]
struct NameSpec {
    r#type: String,
    hostname: Option<String>,
    uri: Option<String>,
}

impl BackendTlsPolicy {
    pub(in crate::decode) fn decode(name: &ObjectName, manifest: &Value) -> Result<Self, Problem> {
        let listed = manifest["spec"]["targetRefs"].as_array().into_iter().flatten();
        // A near miss is an error, which keeps plain text from the Service that is meant.
        let services = listed
            .filter_map(|it| TargetSpec::deserialize(it).ok())
            .filter(|it| it.kind.eq_ignore_ascii_case("Service"));
        let target = |it: TargetSpec| PolicyTarget {
            id: Kind::Service.id(name.sibling(&it.name.into())),
            section: it.section_name,
        };
        let targets: Vec<_> = services.map(target).collect();
        match strict_spec_of(manifest).and_then(|spec: Spec| spec.decode(name)) {
            Err(problem) if targets.is_empty() => Err(problem),
            validation => Ok(Self { created: created(manifest), targets, validation }),
        }
    }

    pub fn authorities(&self) -> &[AuthorityRef] {
        self.validation.as_ref().map_or(&[], |validation| &validation.authorities)
    }
}

impl Spec {
    fn decode(self, policy: &ObjectName) -> Result<Validation, Problem> {
        let ValidationSpec { hostname, ca_certificate_refs: references, well_known, subject_alt_names: names } =
            self.validation;
        let field = "spec.validation.caCertificateRefs";
        if self.target_refs.len() > MAX_TARGETS {
            return Err(invalid("spec.targetRefs", format!("there may be {MAX_TARGETS}")));
        }
        if let Some(index) = self.target_refs.iter().position(|it| !it.group.is_empty() || it.kind != "Service") {
            return Err(invalid(format!("spec.targetRefs[{index}]"), "must have the kind Service and the group \"\""));
        }
        if !self.options.is_empty() {
            return Err(invalid("spec.options", "Evenkeel has none, and cannot tell what these would guard"));
        }
        if !well_known.is_empty() {
            let why = "the proxy has no authorities of its own; name them in caCertificateRefs";
            return Err(invalid("spec.validation.wellKnownCACertificates", why));
        }
        if !(1..=MAX_AUTHORITIES).contains(&references.len()) || references.iter().any(|it| it.namespace.is_some()) {
            return Err(invalid(field, format!("must name from 1 to {MAX_AUTHORITIES} objects, with no namespace")));
        }
        if host::dns_name(&hostname).is_none() {
            return Err(invalid("spec.validation.hostname", format!("{hostname:?} must be a DNS name")));
        }
        let subject_names: Option<Vec<_>> = names.into_iter().map(NameSpec::decode).collect();
        let subject_names = subject_names.filter(|names| names.len() <= MAX_NAMES).ok_or_else(|| {
            let why = format!("may have {MAX_NAMES}, each a Hostname with a hostname or a URI with a uri");
            invalid("spec.validation.subjectAltNames", why)
        })?;
        Ok(Validation { hostname, authorities: ObjectSpec::as_authorities(&references, field, policy), subject_names })
    }
}

impl NameSpec {
    fn decode(self) -> Option<SubjectName> {
        match (self.r#type.as_str(), self.hostname, self.uri) {
            ("Hostname", Some(name), None) if !name.is_empty() && host_pattern(&name).is_ok() => {
                Some(SubjectName::Dns(name))
            }
            ("URI", None, Some(uri)) => Some(SubjectName::Uri(uri)),
            _ => None,
        }
    }
}
