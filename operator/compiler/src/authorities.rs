//! Gathers the certificates of the authorities that a Gateway or a policy names.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::decode::{AuthorityRef, Kind, Labels, ObjectId, ObjectName, Problem, Reason, Secret};

/// Those of one reference list together. They travel with each route or backend that uses them.
pub(crate) const MAX_AUTHORITY_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(crate) struct AuthorityStore<'a> {
    pub(crate) secrets: &'a BTreeMap<ObjectName, Secret>,
    pub(crate) config_maps: &'a BTreeMap<ObjectName, Arc<Labels>>,
}

pub(crate) struct Authorities {
    /// PEM, from the references that are valid.
    pub(crate) bundle: Result<String, Problem>,
    pub(crate) unresolved: Vec<Problem>,
}

impl AuthorityStore<'_> {
    pub(crate) fn gather(
        &self,
        references: &[AuthorityRef],
        permits: impl Fn(&ObjectId) -> Result<(), Problem>,
    ) -> Authorities {
        let (mut bundle, mut unresolved) = (String::new(), Vec::new());
        for AuthorityRef { field, object } in references {
            let of_other_kind =
                || Reason::InvalidCACertificateKind.because("an authority must be in a ConfigMap or a Secret");
            let read = object.as_ref().ok_or_else(of_other_kind).and_then(|id| {
                permits(id)?;
                self.read(id, MAX_AUTHORITY_BYTES.saturating_sub(bundle.len()))
            });
            match read {
                Ok(pem) => bundle.extend([pem, "\n"]),
                Err(problem) => unresolved.push(problem.at(field)),
            }
        }
        let bundle = match unresolved.first().filter(|_| bundle.is_empty()) {
            Some(first) => {
                let problem = Reason::NoValidCACertificate.because(format!("it has no valid authority: {first}"));
                Err(problem.at(&references[0].field))
            }
            None => Ok(bundle),
        };
        Authorities { bundle, unresolved }
    }

    fn read(&self, id: &ObjectId, room: usize) -> Result<&str, Problem> {
        let text = match id.kind {
            Kind::Secret => self.secrets.get(&id.name).map(|secret| secret.authorities.as_deref()),
            _ => self.config_maps.get(&id.name).map(|data| data.get("ca.crt").map(String::as_str)),
        };
        let why = match text {
            None => format!("there is no {id}"),
            Some(Some(pem)) if pem.len() > room => {
                format!("with {id} the authorities would take over {} KiB", MAX_AUTHORITY_BYTES >> 10)
            }
            Some(Some(pem)) if evenkeel_keys::authorities(pem).is_ok() => return Ok(pem),
            Some(_) => format!("{id} has no valid ca.crt"),
        };
        Err(Reason::InvalidCACertificateRef.because(why))
    }
}
