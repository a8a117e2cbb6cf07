//! A rule as a proxy gets it, with the names of its backends filled in.

use std::sync::Arc;

use evenkeel_config::{
    Action, ClientCertificate, Destination, ErrorPages, HeaderRule, Mirror, PathEdit, Redirect, RoutePolicy, Script,
    Share, Subrequest, Target, Template,
};

use super::RouteObject;
use crate::decode::{BackendRef, Effect, Helper, HelperTask, Purpose, Rule};
use crate::gateways::ListenerTls;

impl RouteObject {
    /// For a rule that is on no listener. `key` is that of the match that leads to it.
    pub(crate) fn target(&self, rule: &Rule, key: &[u8]) -> Target {
        self.target_on(rule, key, ListenerTls::NONE)
    }

    pub(super) fn target_on(&self, rule: &Rule, key: &[u8], terms: &ListenerTls) -> Target {
        let for_match = |edit: &Option<PathEdit>| match edit.clone()? {
            PathEdit::Prefix { with, .. } => {
                let segments = key.split(|byte| *byte == b'/').filter(|segment| !segment.is_empty()).count();
                Some(PathEdit::Prefix { segments, with })
            }
            whole => Some(whole),
        };
        let mut policy = rule.policy.as_deref().map(|own| RoutePolicy { path: for_match(&own.path), ..own.clone() });
        let mut lacks_guard = false;
        for helper in &rule.helpers {
            let is_added = self.add_helper(helper, terms, &mut policy).is_some();
            lacks_guard |= !is_added && matches!(helper.task, HelperTask::Authorize(_));
        }
        if let Some(certificate) = &terms.client_certificate {
            policy.get_or_insert_default().guards_mut().client_certificate = Some(certificate.clone());
        } else if self.attached.as_ref().is_some_and(|attached| attached.asks_for_certificates) {
            // Its backend believes these, and must not get a client's own by a listener that checks none.
            let headers = ClientCertificate::HEADERS
                .map(|name| HeaderRule::SetRequest(name.to_owned(), Template::default()))
                .into();
            policy.get_or_insert_default().options_mut().script =
                Some(Arc::new(Script { headers, ..Script::default() }));
        }

        let name = |backend: &BackendRef| self.backend_on(backend, terms).map(|id| id.name());
        let share = |it: &BackendRef| Share { weight: it.weight, backend: name(it), policy: it.policy.clone() };
        let action = match &rule.effect {
            // Such a rule is for the whole host, and not for the paths that a guard closes.
            Effect::NotFound => Action::NotFound,
            _ if self.is_closed() || lacks_guard => Action::Refuse,
            Effect::Closed => Action::Refuse,
            Effect::Forward(backend) => name(backend).map_or(Action::Refuse, Action::Forward),
            Effect::Split(backends) => Action::Split(backends.iter().map(share).collect()),
            Effect::Redirect(to) => Action::Redirect(Box::new(Redirect { path: for_match(&to.path), ..to.clone() })),
            Effect::Unsupported => Action::Split(Box::default()),
        };
        Target {
            action,
            profile: self.profile.clone().unwrap_or_default(),
            allows_http: self.spec.annotations.allows_http,
            source: Self::source_name(&self.id),
            policy: policy.map(Arc::new),
            for_any_owner: false,
        }
    }

    /// `None` if its backend cannot be used.
    fn add_helper(&self, helper: &Helper, terms: &ListenerTls, policy: &mut Option<RoutePolicy>) -> Option<()> {
        let backend = self.backend_on(&helper.backend, terms)?.name();
        let policy = policy.get_or_insert_default();
        match &helper.task {
            HelperTask::Mirror(part, whole) => {
                let mut request = Subrequest::copy_for(backend);
                if helper.backend.purpose == Purpose::Grpc {
                    request.headers.push(("te".to_owned(), Template::text("trailers")));
                }
                policy.options_mut().mirrors.push(Mirror {
                    request,
                    has_body: true,
                    share: (*part, *whole),
                    is_edited: true,
                });
            }
            HelperTask::Authorize(auth) => {
                let mut auth = auth.clone();
                Arc::make_mut(&mut auth).request.destination = Destination::Backend(backend);
                policy.guards_mut().external = Some(auth);
            }
            HelperTask::ErrorPages(statuses) => {
                let pages = ErrorPages {
                    backend: Some(backend),
                    statuses: statuses.clone(),
                    intercepts: true,
                    stands_in: false,
                };
                policy.options_mut().error_pages = Some(Arc::new(pages));
            }
        }
        Some(())
    }
}
