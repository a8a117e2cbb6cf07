//! Which BackendTLSPolicy a Service's port has, and the TLS that it asks for.

use evenkeel_config::{BackendTls, TlsOptions};

use super::Policies;
use crate::authorities::AuthorityStore;
use crate::decode::{BackendTlsPolicy, Kind, ObjectId, ObjectName, PolicyTarget, Problem, Reason};
use crate::index::in_namespace;

impl Policies<BackendTlsPolicy> {
    /// The oldest that has just this target.
    pub(crate) fn winner(&self, target: &PolicyTarget) -> Option<(&ObjectName, &BackendTlsPolicy)> {
        self.on(&target.id).find(|(_, policy)| policy.targets.contains(target))
    }

    /// One for the port goes before one for the whole Service. With an error the port gets no requests.
    pub(crate) fn tls_of(
        &self,
        service: &ObjectName,
        port: &str,
        store: AuthorityStore<'_>,
    ) -> Result<Option<BackendTls>, Problem> {
        let target = |section| PolicyTarget { id: Kind::Service.id(service.clone()), section };
        let Some((name, policy)) = [Some(port.to_owned()), None].into_iter().find_map(|it| self.winner(&target(it)))
        else {
            return Ok(None);
        };
        let unusable = |problem: &Problem| {
            let why = format!(
                "Service {service} gets no requests, because BackendTLSPolicy {name} cannot be used: {problem}"
            );
            Reason::NoValidCACertificate.because(why).treated_as(problem.reason)
        };
        let validation = policy.validation.as_ref().map_err(unusable)?;
        let authorities = store.gather(&validation.authorities, |_| Ok(())).bundle.map_err(|it| unusable(&it))?;
        let options = TlsOptions { subject_names: validation.subject_names.clone(), ..TlsOptions::default() };
        Ok(Some(BackendTls { server_name: validation.hostname.clone(), authorities: Some(authorities), options }))
    }

    /// Those that take authorities from a Secret or a ConfigMap.
    pub(crate) fn naming<'a>(
        &'a self,
        id: &'a ObjectId,
    ) -> impl Iterator<Item = (&'a ObjectName, &'a BackendTlsPolicy)> {
        let nearby = in_namespace(&self.by_name, &id.name.namespace).map(|(name, policy)| (name, &**policy));
        nearby.filter(|(_, policy)| policy.authorities().iter().any(|it| it.object.as_ref() == Some(id)))
    }
}
