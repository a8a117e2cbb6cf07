//! An Ingress of our class or a route of our Gateways, with what its namespace makes of it.

mod target;

use std::sync::Arc;

use evenkeel_config::{Conditions, HostKey, HostPattern, Name, PathMatch, Route, RouteLabels, Target};

use crate::backends::{BackendId, BackendOptions};
use crate::claims::Claimer;
use crate::decode::{BackendRef, Effect, Kind, Match, ObjectId, ObjectName, Port, Problem, Purpose, RouteSpec, Rule};
use crate::gateways::{Attached, Attachment, ListenerTls};
use crate::nginx::{Alias, Translation, paths};
use crate::route_policies::Applied;
use crate::tenancy::TenantId;

#[derive(PartialEq)]
pub(crate) struct RouteObject {
    pub(crate) id: ObjectId,
    pub(crate) spec: Arc<RouteSpec>,
    /// Only of an Ingress that is adopted, or has ingress-nginx's annotations. `spec` is then what they make of it.
    pub(crate) nginx: Option<Box<Translation>>,
    /// Only of one that is bound to Gateways.
    pub(crate) attached: Option<Box<Attached>>,
    /// Only of one that has RoutePolicies. `spec` then has what they ask for.
    pub(crate) policies: Option<Box<Applied>>,
    pub(crate) claimer: Claimer,
    pub(crate) profile: Result<Option<Name>, Problem>,
    /// Its namespace is not selected, or its tenant's quota has no room for it. It then has no host, backend or certificate.
    pub(crate) refusal: Option<Box<Problem>>,
}

/// One route that an object asks for on a host.
#[derive(Clone)]
pub(crate) struct RouteCandidate<'a> {
    pub(crate) matched: &'a Match,
    pub(crate) route: Route,
    pub(crate) is_guarded: bool,
    pub(crate) requester: Requester,
    /// It answers a challenge, or redirects to HTTPS.
    pub(crate) is_listener_task: bool,
}

/// Who asks for a route. The first go before the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Requester {
    Rule,
    /// A snippet for the whole host. It claims nothing, and applies to whatever requests are its tenant's.
    Snippet,
    /// Nobody, but ingress-nginx would add it.
    Implied,
}

impl RouteObject {
    pub(crate) fn refuse(&mut self, why: &Problem) {
        if let Some(attached) = &mut self.attached {
            attached.withdraw(&self.spec, why);
        }
        self.refusal = Some(Box::new(why.clone()));
    }

    /// Every host that it has a say in.
    pub(crate) fn hosts(&self) -> Vec<HostKey> {
        if self.refusal.is_some() {
            return Vec::new();
        }
        let attached = self.attached.iter().flat_map(|attached| attached.hosts.keys().cloned());
        self.spec.own_hosts().cloned().map(HostKey::main).chain(attached).collect()
    }

    /// `None` unless it asks for the host outright. A canary asks for nothing.
    pub(crate) fn rules_on(&self, host: &HostKey) -> Option<&[Rule]> {
        self.spec.rules_for(&host.pattern).filter(|_| !self.is_canary())
    }

    pub(crate) fn routes(&self, host: &HostKey) -> bool {
        self.rules_on(host).is_some()
    }

    pub(crate) fn attachment(&self, host: &HostKey) -> Option<&Attachment> {
        self.attached.as_ref()?.hosts.get(host)
    }

    pub(crate) fn is_canary(&self) -> bool {
        self.spec.annotations.is_canary
    }

    /// It has a guard that is not enforced, so it answers 503.
    pub(crate) fn is_closed(&self) -> bool {
        self.spec.annotations.guard.is_some()
    }

    /// Enforced or not.
    pub(crate) fn has_guards(&self) -> bool {
        self.is_closed()
            || self.nginx.as_ref().is_some_and(|nginx| nginx.has_guards)
            || self.policies.is_some() && self.spec.all_rules().any(|rule| rule.is_guarded)
    }

    pub(crate) fn is_adopted(&self) -> bool {
        self.nginx.as_ref().is_some_and(|nginx| nginx.is_adopted)
    }

    pub(crate) fn aliases(&self) -> impl Iterator<Item = (&HostPattern, &Alias)> {
        self.nginx.iter().flat_map(|nginx| &nginx.aliases)
    }

    pub(crate) fn alias(&self, host: &HostKey) -> Option<&Alias> {
        self.nginx.as_ref()?.aliases.get(&host.pattern)
    }

    /// Whether it routes the host, and not only as an alias of another.
    pub(crate) fn declares(&self, host: &HostKey) -> bool {
        self.routes(host) && self.alias(host).is_none()
    }

    /// As cert-manager's are.
    pub(crate) fn is_only_for_challenges(&self, host: &HostKey) -> bool {
        let mut matches = self.matches_on(host).peekable();
        matches.peek().is_some() && matches.all(|(_, matched)| paths::is_challenge(&matched.path))
    }

    pub(crate) fn references(&self) -> impl Iterator<Item = &ObjectId> {
        self.nginx.iter().flat_map(|nginx| &nginx.references).chain(self.policies.iter().flat_map(|it| &it.references))
    }

    /// The hosts on which it has no route, and that a guard may close all the same.
    pub(crate) fn may_close(&self) -> Vec<HostKey> {
        match (&self.attached, &self.refusal) {
            (Some(attached), _) => attached.closed_hosts.to_vec(),
            (None, Some(_)) if self.has_guards() => {
                self.spec.own_hosts().cloned().map(HostKey::main).filter(|host| self.routes(host)).collect()
            }
            (None, _) => Vec::new(),
        }
    }

    pub(crate) fn aliased_hosts(&self) -> impl Iterator<Item = HostKey> {
        self.aliases().map(|(_, alias)| HostKey::main(alias.of.clone()))
    }

    pub(crate) fn listener_owner(&self, host: &HostKey) -> Option<&Claimer> {
        self.attachment(host)?.listener_owner.as_ref()
    }

    pub(crate) fn listener_owners(&self) -> impl Iterator<Item = &Claimer> {
        self.attached.iter().flat_map(|it| it.hosts.values()).filter_map(|it| it.listener_owner.as_ref())
    }

    pub(crate) fn backends(&self) -> impl Iterator<Item = BackendId> {
        let of_rules = self
            .all_listener_tls()
            .into_iter()
            .flat_map(|terms| self.backend_refs().filter_map(|it| self.backend_on(it, terms)));
        of_rules.chain(self.helper_backends().map(|(id, _)| id.clone()))
    }

    /// Those of its listeners, each once.
    pub(crate) fn all_listener_tls(&self) -> Vec<&ListenerTls> {
        let mut all = Vec::new();
        let listeners = self.attached.iter().flat_map(|it| it.hosts.values()).flat_map(|it| it.listeners.values());
        for terms in listeners.map(|listener| &*listener.terms) {
            if !all.contains(&terms) {
                all.push(terms);
            }
        }
        if all.is_empty() { vec![ListenerTls::NONE] } else { all }
    }

    pub(crate) fn backend_refs(&self) -> impl Iterator<Item = &BackendRef> {
        let unmatched = self.nginx.iter().filter_map(|nginx| nginx.host_wide.unmatched.as_ref());
        self.spec.backends().chain(unmatched.flat_map(Rule::backends))
    }

    /// Those that get its subrequests and errors, each with the field that names it.
    pub(crate) fn helper_backends(&self) -> impl Iterator<Item = &(BackendId, String)> {
        self.nginx.iter().filter(|_| self.refusal.is_none() && !self.is_closed()).flat_map(|nginx| &nginx.backends)
    }

    /// `None` for one that gets no requests.
    pub(crate) fn backend_on(&self, backend: &BackendRef, terms: &ListenerTls) -> Option<BackendId> {
        let (service, port) = backend.service.clone().ok()?;
        let is_forbidden = self.attached.as_ref().is_some_and(|attached| attached.forbidden.contains_key(&service));
        let is_idle = self.is_canary() && self.nginx.as_ref().is_none_or(|nginx| nginx.canary.is_none());
        // The installation's default backend is the only one with no port, and the annotations are not about it.
        let is_annotated = port != Port::First && backend.purpose == Purpose::Requests;
        let has_tls_policy = self.attached.as_ref().is_some_and(|it| it.under_tls_policy.contains(&service));
        let options = match &self.nginx {
            Some(nginx) if is_annotated => nginx.backend_options.clone(),
            _ => (has_tls_policy && !terms.passes_through)
                .then(|| BackendOptions::under_tls_policy(terms.identity.clone())),
        };
        let purpose = if backend.purpose == Purpose::Subrequests { Purpose::Requests } else { backend.purpose };
        Some(BackendId { tenant: self.claimer.tenant.clone(), service, port, purpose, options })
            .filter(|_| !is_forbidden && self.refusal.is_none() && !self.is_closed() && !is_idle)
    }

    /// Each with the field that names it.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = (ObjectName, &str)> {
        let certificates = self.spec.certificates.iter().filter(|_| self.refusal.is_none());
        certificates.filter_map(|it| Some((self.id.name.sibling(it.secret.as_ref()?), it.field.as_str())))
    }

    /// The match keys of what it asks to own of a host. A default backend, or a host with no paths, asks for all of it.
    pub(crate) fn keys_on(&self, host: &HostKey) -> impl Iterator<Item = &[u8]> {
        let has_no_paths = self.attached.is_none() && self.matches_on(host).next().is_none();
        // Without the name, a guard could not keep its requests from the routes of a broader host.
        let closes_all = self.spec.has_host_wide_guard()
            || self.rules_on(host).into_iter().flatten().any(|rule| rule.is_guarded && rule.has_unknown_reach);
        let closes_all = closes_all && self.matches_on(host).next().is_none();
        let wants_all = self.routes(host) && (has_no_paths || closes_all || self.spec.default_rule.is_some());
        self.match_keys(host, false).chain(wants_all.then_some(&[][..]))
    }

    /// Those of the routes that it has on a host as the owner of their listeners.
    pub(crate) fn keys_for_any_owner(&self, host: &HostKey) -> impl Iterator<Item = &[u8]> {
        self.match_keys(host, true)
    }

    /// Whether, as the owner of its listeners, it redirects this host in particular to HTTPS.
    pub(crate) fn redirects_by_name(&self, host: &HostKey) -> bool {
        let redirects = |(rule, matched): (&Rule, &Match)| {
            matches!(rule.effect, Effect::Redirect(_)) && is_listener_owners_task(host, rule, matched)
        };
        host.pattern != HostPattern::Any && self.owns_listeners(host) && self.matches_on(host).any(redirects)
    }

    pub(crate) fn uses_gateway_of(&self, host: &HostKey, tenant: &TenantId) -> bool {
        self.attachment(host).is_some_and(|it| it.listeners.values().any(|it| it.tenant == *tenant))
    }

    fn match_keys(&self, host: &HostKey, for_any_owner: bool) -> impl Iterator<Item = &[u8]> {
        let owns_listeners = self.owns_listeners(host);
        self.matches_on(host).filter_map(move |(rule, matched)| {
            let is_for_any_owner = owns_listeners && is_listener_owners_task(host, rule, matched);
            (is_for_any_owner == for_any_owner).then_some(&matched.key[..])
        })
    }

    pub(crate) fn matches_on(&self, host: &HostKey) -> impl Iterator<Item = (&Rule, &Match)> {
        let rules = self.rules_on(host).into_iter().flatten();
        rules.flat_map(|rule| rule.matches.iter().map(move |matched| (rule, matched)))
    }

    fn owns_listeners(&self, host: &HostKey) -> bool {
        self.attachment(host).is_some_and(|it| it.listeners.values().all(|it| it.tenant == self.claimer.tenant))
    }

    /// `seniority` is its place among all that want the host.
    pub(crate) fn candidates(&self, host: &HostKey, seniority: u32) -> impl Iterator<Item = RouteCandidate<'_>> {
        let owns_listeners = self.owns_listeners(host);
        let groups = self.attachment(host).map_or_else(|| vec![(ListenerTls::NONE, Vec::new())], Attachment::by_tls);
        groups.into_iter().flat_map(move |(terms, listeners)| {
            self.matches_on(host).map(move |(rule, matched)| {
                let conditions = (matched.conditions.as_deref())
                    .map(|own| Box::new(Conditions { listeners: listeners.clone(), seniority, ..own.clone() }));
                let is_listener_task = is_listener_owners_task(host, rule, matched);
                let target = Target {
                    for_any_owner: owns_listeners && is_listener_task,
                    ..self.target_on(rule, &matched.key, terms)
                };
                let route = Route { path: matched.path.clone(), matching: matched.matching, target, conditions };
                RouteCandidate {
                    matched,
                    route,
                    is_guarded: rule.is_guarded,
                    requester: Requester::Rule,
                    is_listener_task,
                }
            })
        })
    }

    /// An Ingress's has no kind in it.
    pub(crate) fn source_name(id: &ObjectId) -> Name {
        format!("{}/{}", id.name.namespace, label_of(id)).into()
    }

    pub(crate) fn source(&self) -> RouteLabels {
        let (tenant, namespace) = (self.claimer.tenant.name(), self.id.name.namespace.clone());
        RouteLabels { tenant, namespace, name: label_of(&self.id).into() }
    }
}

/// Whether it answers one ACME challenge, or redirects to the same URL over HTTPS.
fn is_listener_owners_task(host: &HostKey, rule: &Rule, matched: &Match) -> bool {
    match &rule.effect {
        _ if rule.is_guarded => false,
        Effect::Forward(_) | Effect::Split(_) => {
            let token = matched.key.strip_prefix(Route::ACME_CHALLENGES.as_bytes());
            matched.matching == PathMatch::Exact && token.is_some_and(|token| !token.is_empty())
        }
        Effect::Redirect(to) => {
            let is_same = |name: &String| matches!(&host.pattern, HostPattern::Exact(own) if **own == **name);
            to.over_tls == Some(true) && to.path.is_none() && to.host.as_ref().is_none_or(is_same)
        }
        Effect::NotFound | Effect::Unsupported | Effect::Closed => false,
    }
}

fn label_of(id: &ObjectId) -> String {
    match id.kind {
        Kind::Ingress => id.name.name.to_string(),
        kind => format!("{}/{}", kind.name().to_lowercase(), id.name.name),
    }
}
