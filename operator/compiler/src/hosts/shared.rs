//! What one tenant's Ingresses decide together for a host, as ingress-nginx's do for a server. The oldest comes first.

use std::sync::Arc;

use evenkeel_config::{
    Action, AddressRule, ClientCertificate, Handshake, PathMatch, Route, Script, Target, TlsVersions,
};

use super::Merge;
use crate::closures::{Cause, Closure};
use crate::decode::{NGINX_PREFIX, Reason, Rule, annotation_field};
use crate::nginx::{self, HostSnippet, HostWide, paths};
use crate::route_object::{Requester, RouteCandidate, RouteObject};

pub(super) struct Shared<'a> {
    /// Paths are read as regular expressions.
    pub(super) has_regexes: bool,
    pub(super) is_under_tls: bool,
    client_certificate: Option<&'a Arc<ClientCertificate>>,
    snippets: Vec<(&'a RouteObject, &'a HostSnippet)>,
    script: Option<Arc<Script>>,
    addresses: Arc<[AddressRule]>,
    versions: TlsVersions,
    unmatched: Option<(&'a RouteObject, &'a Rule)>,
}

impl Merge<'_> {
    /// A guard that loses to another of its kind adds a closure.
    pub(super) fn shared<'a>(&mut self, own: &[&'a RouteObject], closures: &mut Vec<Closure<'a>>) -> Shared<'a> {
        let key = self.key;
        let declaring = own.iter().filter(|served| served.declares(key));
        let translated: Vec<_> = declaring.filter_map(|served| Some((*served, served.nginx.as_deref()?))).collect();
        let host_settings: Vec<(_, &HostWide)> =
            translated.iter().map(|(served, nginx)| (*served, &nginx.host_wide)).collect();

        let mut certificates =
            host_settings.iter().filter_map(|(served, it)| Some((*served, it.client_certificate.as_ref()?)));
        let certificate = certificates.next();
        if let Some((winner, first)) = certificate {
            let losers = certificates.filter(|(_, other)| !admit_the_same(first, other));
            closures.extend(losers.map(|(culprit, _)| Closure { culprit, cause: Cause::Outranked(&winner.id) }));
        }
        let mut own_snippets =
            host_settings.iter().filter_map(|(served, it)| Some((*served, it.own_snippet.as_ref()?)));
        let own_snippet = own_snippets.next();
        if let Some((winner, first)) = own_snippet {
            for (loser, other) in own_snippets.filter(|(_, other)| other.snippet != first.snippet) {
                if other.snippet.can_refuse() {
                    closures.push(Closure { culprit: loser, cause: Cause::Outranked(&winner.id) });
                    continue;
                }
                let why =
                    format!("server-snippet has no effect on host {}, which has that of {}", key.pattern, winner.id);
                self.reject(
                    loser,
                    Reason::IgnoredAnnotation
                        .because(why)
                        .at(annotation_field(&format!("{NGINX_PREFIX}server-snippet"))),
                );
            }
        }

        let shared_snippet = host_settings.iter().find_map(|(served, it)| Some((*served, it.shared_snippet.as_ref()?)));
        let snippets: Vec<_> = own_snippet.into_iter().chain(shared_snippet).collect();
        let mut script = Script::default();
        snippets.iter().for_each(|(_, it)| nginx::append(&mut script, &it.snippet.script));
        script.steps.extend(host_settings.iter().find_map(|(_, it)| it.app_root.clone()));
        Shared {
            has_regexes: translated.iter().any(|(_, nginx)| nginx.regex_hosts.contains(&key.pattern)),
            is_under_tls: own.iter().any(|served| served.spec.certificates_for(&key.pattern).next().is_some()),
            client_certificate: certificate.map(|(_, certificate)| certificate),
            script: (script != Script::default()).then(|| Arc::new(script)),
            addresses: snippets.iter().flat_map(|(_, it)| it.snippet.addresses.iter().cloned()).collect(),
            snippets,
            versions: host_settings
                .iter()
                .map(|(_, it)| it.versions)
                .find(|it| *it != TlsVersions::Both)
                .unwrap_or_default(),
            unmatched: host_settings
                .iter()
                .filter(|(served, it)| it.binds_host() || !served.is_only_for_challenges(key))
                .find_map(|(served, it)| Some((*served, it.unmatched.as_ref()?))),
        }
    }
}

impl<'a> Shared<'a> {
    pub(super) fn handshake(&self) -> Handshake {
        Handshake { asks_for_certificate: self.client_certificate.is_some(), versions: self.versions }
    }

    /// The forms that one of an object's routes takes here.
    pub(super) fn readings(&self, served: &RouteObject, mut candidate: RouteCandidate<'a>) -> Vec<RouteCandidate<'a>> {
        if candidate.route.matching == PathMatch::Connection {
            return vec![candidate];
        }
        settle_https_redirect(served, &mut candidate.route.target, self.is_under_tls);
        // On Evenkeel's own class a path keeps its meaning, unless that could let a request slip past its guard.
        let follows_host = served.is_adopted() || candidate.is_guarded && served.attached.is_none();
        let regexes = (self.has_regexes && follows_host).then(|| paths::beside_regexes(candidate.matched)).flatten();
        let Some(regexes) = regexes else {
            let redirect = self.slash_redirect(served, &candidate);
            return [candidate].into_iter().chain(redirect).collect();
        };
        let of_reading = |paths::Reading { path, matching, is_implied }| RouteCandidate {
            route: Route { path, matching, ..candidate.route.clone() },
            requester: if is_implied { Requester::Implied } else { Requester::Rule },
            ..candidate
        };
        regexes.into_iter().map(of_reading).collect()
    }

    fn slash_redirect(&self, served: &RouteObject, to: &RouteCandidate<'a>) -> Option<RouteCandidate<'a>> {
        let path = to.route.path.strip_suffix('/').filter(|path| !path.is_empty() && served.is_adopted())?;
        let policy = served.nginx.as_ref()?.host_wide.plain.clone().filter(|_| !to.route.matching.is_regex());
        let mut target = Target { action: Action::NotFound, allows_http: true, policy, ..to.route.target.clone() };
        let options = Arc::make_mut(Arc::make_mut(target.policy.as_mut()?).options.as_mut()?);
        Arc::make_mut(options.script.get_or_insert_default()).steps.push(nginx::slash_redirect(&to.route.path));
        let route = Route { path: path.to_owned(), matching: PathMatch::Exact, target, conditions: None };
        Some(RouteCandidate {
            matched: to.matched,
            route,
            is_guarded: false,
            requester: Requester::Implied,
            is_listener_task: false,
        })
    }

    /// The locations of the host's snippets.
    pub(super) fn locations(&self) -> impl Iterator<Item = (&'a RouteObject, RouteCandidate<'a>)> {
        let rules = self.snippets.iter().flat_map(|(served, it)| it.rules.iter().map(move |rule| (*served, rule)));
        rules.filter_map(|(served, rule)| {
            let matched = rule.matches.first()?;
            let target = Target { allows_http: true, ..served.target(rule, &matched.key) };
            let route = Route { path: matched.path.clone(), matching: matched.matching, target, conditions: None };
            Some((
                served,
                RouteCandidate {
                    matched,
                    route,
                    is_guarded: rule.is_guarded,
                    requester: Requester::Snippet,
                    is_listener_task: false,
                },
            ))
        })
    }

    /// For the requests that no path takes. A host that is here only for a challenge leaves them to a broader one.
    pub(super) fn unmatched(&self) -> Option<Target> {
        let (served, rule) = self.unmatched?;
        let mut target = served.target(rule, b"");
        settle_https_redirect(served, &mut target, self.is_under_tls);
        target.allows_http |= !served.is_adopted();
        if served.is_closed() {
            // Its guard is about its own paths.
            target.action = Action::NotFound;
        }
        self.apply(&mut target, false);
        Some(target)
    }

    pub(super) fn apply(&self, target: &mut Target, is_spared: bool) {
        let has_guards = self.client_certificate.is_some() || !self.addresses.is_empty();
        if is_spared || target.action == Action::Refuse || !has_guards && self.script.is_none() {
            return;
        }
        let policy = Arc::make_mut(target.policy.get_or_insert_default());
        if self.script.is_some() {
            Arc::make_mut(policy.options.get_or_insert_default()).host_script = self.script.clone();
        }
        if has_guards || self.snippets.iter().any(|(_, it)| it.snippet.can_refuse()) {
            let guards = Arc::make_mut(policy.guards.get_or_insert_default());
            guards.client_certificate = self.client_certificate.cloned();
            // As in nginx, a path's own list stands in place of its host's.
            if guards.addresses.is_empty() {
                guards.addresses = self.addresses.clone();
            }
        }
    }
}

/// Unless it is forced, the redirect is only for a host that some Ingress lists under `tls`.
pub(super) fn settle_https_redirect(served: &RouteObject, target: &mut Target, is_under_tls: bool) {
    if !is_under_tls
        && served.nginx.as_ref().is_some_and(|nginx| !nginx.forces_https)
        && let Some(options) = target.policy.as_mut().and_then(|policy| Arc::make_mut(policy).options.as_mut())
    {
        Arc::make_mut(options).https_redirect = None;
    }
}

fn admit_the_same(one: &ClientCertificate, other: &ClientCertificate) -> bool {
    (&one.authorities, &one.revoked, one.need, &one.subject)
        == (&other.authorities, &other.revoked, other.need, &other.subject)
}
