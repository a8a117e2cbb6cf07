//! Gives each canary its share of the path of a main Ingress.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_config::{Action, Balancing, Canary, HostKey, PathMatch};

use super::Merge;
use crate::decode::{Match, Reason, Rule};
use crate::gateways::ListenerTls;
use crate::nginx::CanaryRules;
use crate::route_object::{RouteCandidate, RouteObject};

/// One tenant's on a host, by path. The oldest has each.
pub(super) struct Canaries<'a> {
    by_path: BTreeMap<(&'a str, bool), Entry<'a>>,
    late: Vec<Entry<'a>>,
}

struct Entry<'a> {
    served: &'a RouteObject,
    rules: &'a CanaryRules,
    rule: &'a Rule,
    matched: &'a Match,
    /// With whether that path has a guard.
    main: Option<(&'a RouteObject, bool)>,
}

impl<'a> Canaries<'a> {
    pub(super) fn among(host: &HostKey, own: impl Iterator<Item = &'a RouteObject>) -> Self {
        let mut canaries = Self { by_path: BTreeMap::new(), late: Vec::new() };
        for served in own {
            let Some(rules) = served.nginx.as_ref().and_then(|nginx| nginx.canary.as_ref()) else { continue };
            for rule in served.spec.rules_for(&host.pattern).into_iter().flatten() {
                let Some(matched) = rule.matches.first() else { continue };
                let entry = Entry { served, rules, rule, matched, main: None };
                match canaries.by_path.entry((&matched.path, matched.matching == PathMatch::Exact)) {
                    std::collections::btree_map::Entry::Vacant(vacant) => _ = vacant.insert(entry),
                    std::collections::btree_map::Entry::Occupied(_) => canaries.late.push(entry),
                }
            }
        }
        canaries
    }
}

impl Merge<'_> {
    pub(super) fn share<'a>(
        &mut self,
        canaries: &mut Canaries<'a>,
        main: &'a RouteObject,
        candidate: &mut RouteCandidate<'a>,
    ) {
        let is_for_requests =
            candidate.route.matching != PathMatch::Connection && candidate.route.target.action != Action::NotFound;
        if main.attached.is_some() || canaries.by_path.is_empty() || !is_for_requests {
            return;
        }
        // Where the main path is a regular expression, its type no longer tells.
        let (path, matching) = (candidate.matched.path.as_str(), candidate.matched.matching);
        let is_exact =
            matching == PathMatch::Exact || matching.is_regex() && !canaries.by_path.contains_key(&(path, false));
        let Some(entry) = canaries.by_path.get_mut(&(path, is_exact)) else { return };
        entry.main.get_or_insert((main, candidate.is_guarded));
        let Some(mut backend) =
            entry.rule.backends().first().and_then(|it| entry.served.backend_on(it, ListenerTls::NONE))
        else {
            return;
        };
        let Action::Forward(_) = candidate.route.target.action else { return };
        backend.options = main.nginx.as_ref().and_then(|nginx| nginx.backend_options.clone());

        let policy = Arc::make_mut(candidate.route.target.policy.get_or_insert_default());
        let options = Arc::make_mut(policy.options.get_or_insert_default());
        let cookie =
            options.balancing.as_deref().filter(|it| entry.rules.is_sticky && matches!(it, Balancing::ByCookie(_)));
        options.canary = Some(Arc::new(Canary {
            backend: backend.name(),
            service: format!("{}:{}", backend.service, backend.port.plain()),
            balancing: cookie.or(entry.rules.canary.balancing.as_ref()).cloned(),
            ..entry.rules.canary.clone()
        }));
        self.canary_backends.insert(backend);
    }

    pub(super) fn report_canaries(&mut self, canaries: Canaries<'_>, is_host_guarded: bool) {
        let late = canaries.late.into_iter().map(|entry| (entry, "an older canary has it"));
        for (entry, why) in canaries.by_path.into_values().map(|it| (it, "no Ingress of its tenant has it")).chain(late)
        {
            let place = format!("{}{}", self.key.pattern, entry.matched.path);
            let problem = match entry.main {
                None => Reason::CanaryUnmatched.because(format!("it gets no requests for {place}, because {why}")),
                Some((main, false)) if entry.served.has_guards() && !is_host_guarded => Reason::IgnoredAnnotation.because(format!(
                    "its guards keep nobody out of {place}: a canary has those of its main Ingress, and {} has none", main.id,
                )),
                Some(_) => continue,
            };
            self.reject(entry.served, problem.at(&entry.matched.field));
        }
    }
}
