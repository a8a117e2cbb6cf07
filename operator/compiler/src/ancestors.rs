//! The status of a policy that attaches to other objects.

use std::collections::BTreeSet;

use crate::Compiler;
use crate::decode::{BackendTlsPolicy, Kind, ObjectId, ObjectName, PolicyTarget, Problem, Reason, RoutePolicy};
use crate::route_policies::Outcome;

/// How a policy fares under one object: a RoutePolicy's target, or a Gateway that leads to a BackendTLSPolicy's.
#[derive(Clone, Debug, PartialEq)]
pub struct AncestorStatus {
    pub ancestor: PolicyTarget,
    pub refusal: Option<Problem>,
    pub unresolved: Option<Problem>,
    pub warning: Option<Problem>,
}

impl Compiler {
    /// `None` for one that bears on nothing of ours.
    pub(crate) fn ancestors_of(&self, id: &ObjectId) -> Option<Vec<AncestorStatus>> {
        let ancestors = match id.kind {
            Kind::RoutePolicy => self.targets_of(&id.name, self.route_policies.get(&id.name)?),
            _ => self.gateways_of(&id.name, self.services.tls_policies.get(&id.name)?),
        };
        Some(ancestors).filter(|ancestors| !ancestors.is_empty())
    }

    fn targets_of(&self, name: &ObjectName, policy: &RoutePolicy) -> Vec<AncestorStatus> {
        let status = |target: &PolicyTarget| {
            let exists = self.routes.get(&target.id.kind).is_some_and(|routes| routes.contains_key(&target.id.name));
            let outcome = if exists {
                self.outcome_of(name, policy, target)?
            } else {
                let missing =
                    || Reason::TargetNotFound.because(format!("there is no {}", target.id)).at("spec.targetRefs");
                Outcome {
                    refusal: Some(policy.settings.as_ref().err().cloned().unwrap_or_else(missing)),
                    ..Outcome::default()
                }
            };
            let Outcome { refusal, unresolved, warning } = outcome;
            Some(AncestorStatus { ancestor: target.clone(), refusal, unresolved, warning })
        };
        policy.targets.iter().filter_map(status).collect()
    }

    /// `None` for another controller's target.
    fn outcome_of(&self, name: &ObjectName, policy: &RoutePolicy, target: &PolicyTarget) -> Option<Outcome> {
        let served = self.served.get(&target.id)?;
        let mut outcome = served.policies.as_ref()?.outcomes.get(&(name.clone(), target.section.clone()))?.clone();
        let helpers = policy
            .settings
            .iter()
            .flat_map(|it| [("externalAuth", &it.external_auth), ("errorPages", &it.error_pages)]);
        for (field, helper) in helpers.filter_map(|(field, helper)| Some((field, helper.as_ref()?))) {
            let fault = self.problems_of_backend(served, &helper.backend).into_iter().next();
            let fault = fault.map(|problem| problem.without_field().at(format!("spec.{field}.service.name")));
            outcome.unresolved = outcome.unresolved.or(fault);
        }
        Some(outcome)
    }

    fn gateways_of(&self, name: &ObjectName, policy: &BackendTlsPolicy) -> Vec<AncestorStatus> {
        let routes = policy.targets.iter().flat_map(|target| self.routes_by.service.get(&target.id.name));
        let parents = routes.filter_map(|id| self.served[id].attached.as_ref()).flat_map(|attached| &attached.parents);
        let gateways: BTreeSet<_> = parents.filter(|parent| parent.listeners.is_ok()).map(|it| &it.gateway).collect();

        let authorities = self.authority_store().gather(policy.authorities(), |_| Ok(()));
        let unresolved = authorities.unresolved.into_iter().next().map(|problem| match problem.reason {
            Reason::InvalidCACertificateKind => Problem { reason: Reason::InvalidKind, ..problem },
            _ => problem,
        });
        let of_target = |target: &PolicyTarget| {
            let winner = self.services.tls_policies.winner(target)?.0;
            if winner != name {
                return Some(
                    Reason::Conflicted.because(format!("the older BackendTLSPolicy {winner} has {}", target.id)),
                );
            }
            let port = target.section.as_ref().map(|port| format!(" with a port named {port:?}")).unwrap_or_default();
            (!self.services.has_section(&target.id.name, target.section.as_deref()))
                .then(|| Reason::TargetNotFound.because(format!("there is no {}{port}", target.id)))
        };
        let refusal = (policy.validation.as_ref().err().cloned())
            .or(authorities.bundle.err())
            .or_else(|| policy.targets.iter().find_map(of_target).map(|problem| problem.at("spec.targetRefs")));
        let status = |gateway: &ObjectName| AncestorStatus {
            ancestor: PolicyTarget { id: Kind::Gateway.id(gateway.clone()), section: None },
            refusal: refusal.clone(),
            unresolved: unresolved.clone(),
            warning: None,
        };
        gateways.into_iter().map(status).collect()
    }
}
