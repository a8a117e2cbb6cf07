//! From an Ingress as it is written to what ingress-nginx would make of it.

use std::sync::Arc;

use evenkeel_config::{HostPattern, PathMatch, RoutePolicy, Variable, regex};

use super::annotations::{Support, support_of};
use super::host_wide::{HostSnippet, HostWide};
use super::policy::Policies;
use super::reader::{Findings, Inputs, Key, Reader};
use super::snippet::{Context, Snippet};
use super::{Translation, passthrough, paths};
use crate::decode::{
    BackendRef, Binding, Effect, Guard, Labels, MAX_KEY_PAIRS, Match, ObjectName, Port, Purpose, Reason, RouteSpec,
    Rule, annotation_field, has_pattern_marks, is_off, looks_like_guard,
};
use crate::quota::json_length;
use crate::tenancy::TenantId;

/// What each alias is charged, since it repeats the routes of other Ingresses too.
const ALIAS_BYTES: usize = 16 << 10;

pub(crate) fn translate(
    inputs: Inputs<'_>,
    (name, written): (&ObjectName, &RouteSpec),
    tenant: &TenantId,
    is_adopted: bool,
) -> (RouteSpec, Translation) {
    let empty = Labels::new();
    let mut reader = Reader {
        inputs,
        ingress: name,
        tenant,
        annotations: &written.annotations.nginx,
        config: is_adopted.then(|| inputs.config().unwrap_or(&empty)),
        scope: <_>::default(),
        findings: Findings::default(),
    };
    let mut spec = RouteSpec { annotations: written.annotations.without_nginx(), ..written.clone() };
    if is_adopted {
        pass_over_other_controllers(&mut spec);
    }
    let mut translation = Translation { is_adopted, ..Translation::default() };
    if reader.is_on("canary") {
        reader.canary_of(&mut spec, &mut translation);
    } else if !spec.annotations.is_canary {
        reader.main_ingress(&mut spec, &mut translation);
    }
    let Findings { problems, references, backends, .. } = reader.findings;
    spec.problems.extend(problems);
    (spec, Translation { references, backends, ..translation })
}

/// ingress-nginx serves an Ingress without them, and so its owner cannot be relying on them.
fn pass_over_other_controllers(spec: &mut RouteSpec) {
    let annotations = &mut spec.annotations;
    (annotations.guard, annotations.is_canary) = (None, false);
    spec.problems.retain(|problem| {
        let is_own = problem.field.as_ref().is_some_and(|field| field.starts_with(&annotation_field("evenkeel.io/")));
        is_own || !matches!(problem.reason, Reason::UnsafeAnnotation | Reason::IgnoredAnnotation)
    });
}

/// With any `tls`, ingress-nginx serves all of an Ingress's hosts over HTTPS, by whichever of its Secrets fits.
fn offer_certificates(spec: &mut RouteSpec, hosts: &[HostPattern]) {
    let unlisted =
        hosts.iter().filter(|host| **host != HostPattern::Any && spec.certificates_for(host).next().is_none());
    let unlisted: Vec<_> = unlisted.cloned().collect();
    for certificate in spec.certificates.iter_mut().take(MAX_KEY_PAIRS) {
        certificate.hosts.extend(unlisted.iter().cloned());
    }
}

impl Reader<'_> {
    /// As in ingress-nginx, it has the main Ingress's settings in place of its own, guards included.
    fn canary_of(&mut self, spec: &mut RouteSpec, translation: &mut Translation) {
        translation.canary = Some(self.canary());
        translation.has_guards = self.annotations.iter().any(|(name, value)| looks_like_guard(name, value));
        spec.problems.retain(|problem| problem.reason != Reason::UnsafeAnnotation);
        (spec.annotations.is_canary, spec.annotations.guard) = (true, None);
    }

    pub(super) fn main_ingress(&mut self, spec: &mut RouteSpec, translation: &mut Translation) {
        self.check_support();
        let hosts: Vec<_> = spec.rules.keys().flatten().cloned().collect();
        translation.aliases = self.aliases(&hosts);
        self.define_variables(spec, &hosts, translation.aliases.is_empty());
        let snippets = [Key::Config("server-snippet"), "server-snippet".into()];
        let [shared_snippet, own_snippet] = snippets.map(|key| self.snippet(key, Context::Server));
        translation.backend_options = self.backend_options();
        let policies = self.policies(translation.backend_options.as_deref());
        let mut host_wide = HostWide {
            client_certificate: self.client_certificate(),
            own_snippet: own_snippet.map(|snippet| self.host_snippet(snippet, &policies)),
            shared_snippet: shared_snippet.map(|snippet| self.host_snippet(snippet, &policies)),
            app_root: self.app_root(),
            versions: self.tls_versions(Key::Config("ssl-protocols")),
            ..HostWide::default()
        };

        let passes_tls_through = self.passes_tls_through(spec);
        spec.annotations.guard = spec.annotations.guard.max(self.findings.closes);
        spec.annotations.allows_http = policies.allows_http || spec.annotations.allows_http;
        let is_closed = spec.annotations.guard.is_some();
        // ingress-nginx gives the rest of a host the annotations of its first Ingress.
        let takes_the_rest = self.is_adopted() || spec.rules.values().any(Vec::is_empty) && policies.answers();
        if takes_the_rest || host_wide != HostWide::default() {
            host_wide.unmatched = Some(self.unmatched(&policies, takes_the_rest && !is_closed));
            host_wide.plain = Some(Arc::new(policies.plain()));
        }
        if self.is_adopted() {
            offer_certificates(spec, &hosts);
        }
        let mut shared_bytes = None;
        let of_hosts =
            spec.rules.iter_mut().flat_map(|(host, rules)| rules.iter_mut().map(move |it| (host.as_ref(), it)));
        for (host, rule) in of_hosts.chain(spec.default_rule.as_deref_mut().map(|rule| (None, rule))) {
            if self.translate_rule(rule, &policies, is_closed) {
                translation.regex_hosts.extend(host.cloned());
            }
            // The paths differ in little, and an Ingress may have very many.
            let shared = *shared_bytes.get_or_insert_with(|| json_length(&rule.policy));
            rule.bytes = shared + rule.matches.iter().map(|matched| 2 * matched.path.len()).sum::<usize>();
        }
        if passes_tls_through {
            passthrough::add_rules(spec);
        }
        for (name, alias) in &translation.aliases {
            spec.rules.insert(Some(name.clone()), Vec::new());
            spec.host_fields.push((name.clone(), alias.field.clone()));
        }
        translation.has_guards = host_wide.client_certificate.is_some()
            || host_wide.snippets().any(|it| it.snippet.can_refuse())
            || spec.all_rules().any(|rule| rule.is_guarded);
        translation.extra_bytes = hosts.len() * host_wide.bytes() + translation.aliases.len() * ALIAS_BYTES;
        translation.forces_https = policies.forces_https;
        translation.host_wide = host_wide;
    }

    /// Deals with the annotations that nothing else reads.
    fn check_support(&mut self) {
        if self.is_adopted()
            && let Some(name) = self.inputs.rules.config_map.as_ref().filter(|_| self.inputs.config().is_none())
        {
            let why = format!("its paths answer 503, because there is no ConfigMap {name}, which may hold its guards");
            let problem = Reason::UnsafeAnnotation.because(why).at("spec.ingressClassName");
            self.findings.problems.push(problem.treated_as(Reason::ConfigMapNotFound));
            self.findings.closes = Some(Guard::Paths);
        }
        // ModSecurity's other settings do nothing while it is off.
        let is_inspected = self
            .text("enable-modsecurity")
            .map_or_else(|| !self.is_adopted() || self.text("modsecurity-snippet").is_some(), |switch| !is_off(switch));
        if let Some(key @ Key::Config(_)) = self.source("enable-modsecurity").filter(|_| is_inspected) {
            self.close_unless_waived(key, "Evenkeel has no web application firewall.");
        }
        self.check_config_guards();
        for (name, value) in self.annotations.iter().filter(|(_, value)| !value.trim().is_empty() && !is_off(value)) {
            let key = Key::Annotation(name);
            match support_of(name) {
                Some((Support::Honoured | Support::NotNeeded, _)) => {}
                Some((Support::Ignored, note)) => self.warn(key, &format!("has no effect. {note}")),
                Some((Support::Refused, note)) => match name.as_str() {
                    "stream-snippet" => self.close(key, note, None),
                    _ if name.starts_with("fastcgi-") || is_inspected => self.close_unless_waived(key, note),
                    _ => {}
                },
                None if !self.is_adopted() && looks_like_guard(name, value) => {
                    self.close(key, "ingress-nginx has no such annotation, and it looks like a guard", None);
                }
                None => {}
            }
        }
    }

    fn define_variables(&mut self, spec: &RouteSpec, hosts: &[HostPattern], has_no_aliases: bool) {
        if has_no_aliases && hosts.iter().all(|host| matches!(host, HostPattern::Exact(_))) {
            self.scope.alias("server_name", Variable::Host).expect("it is no built-in variable");
        }
        for (_, matched) in spec.matches().filter(|(_, matched)| matched.path.contains("(?")) {
            // One that is no regular expression is reported with its rule, if it is read as one.
            self.scope.regex(&regex::of_path(&matched.path)).ok();
        }
    }

    /// Returns whether it has the host's paths read as regular expressions.
    fn translate_rule(&mut self, rule: &mut Rule, policies: &Policies, is_closed: bool) -> bool {
        let path = rule.matches.first().map_or("/", |matched| &matched.path).to_owned();
        let is_regex = policies.uses_regex || policies.rewrites(&path);
        rule.is_guarded = is_closed || policies.guards(&path);
        rule.policy = policies.of_path(rule, &path, is_regex).filter(|_| !is_closed).map(Box::new);
        let Some(matched) = rule.matches.pop() else { return false };
        if is_regex && let Err(why) = regex::Regex::check(&regex::of_path(&path)) {
            let why = format!("{path:?} is not routed, because it cannot be used as a regular expression: {why}");
            self.findings.problems.push(Reason::Invalid.in_field(&matched.field, why));
            rule.has_unknown_reach = true;
        } else if is_regex {
            rule.matches.push(paths::as_regex(&matched));
            rule.has_unknown_reach = false;
        } else if self.is_adopted() || rule.is_guarded {
            // A guard covers on any class what it covers in ingress-nginx.
            let is_as_nginx = self.is_adopted() || matched.is_implementation_specific;
            rule.matches.push(if is_as_nginx { paths::as_location(&matched) } else { matched });
            rule.has_unknown_reach = has_pattern_marks(&path);
        } else {
            rule.matches.push(matched);
        }
        is_regex
    }

    fn host_snippet(&mut self, snippet: Snippet, policies: &Policies) -> HostSnippet {
        let mut rules = Vec::new();
        for location in &snippet.locations {
            let (path, field) = (location.path.clone(), Key::Annotation("server-snippet").field());
            let matching = if path == "/" && location.matching == PathMatch::Start {
                PathMatch::Prefix
            } else {
                location.matching
            };
            let Some(key) = paths::key_of(&path, matching) else {
                self.close("server-snippet".into(), &format!("the location {path:?} hides a dot segment"), None);
                continue;
            };
            let matched = Match { field, path, matching, key, conditions: None, is_implementation_specific: false };
            let rule = rule_with(Effect::NotFound, policies.of_location(location));
            rules.push(Rule { matches: vec![matched], is_guarded: location.snippet.can_refuse(), ..rule });
        }
        HostSnippet { snippet, rules }
    }

    fn unmatched(&self, policies: &Policies, has_annotations: bool) -> Rule {
        let effect = self.default_backend().map_or(Effect::NotFound, |service| {
            Effect::Forward(BackendRef::new("spec.ingressClassName", service, Port::First, Purpose::Requests))
        });
        let rule = rule_with(effect, policies.plain());
        let annotated = has_annotations.then(|| policies.of_path(&rule, "/", policies.rewrites("/"))).flatten();
        Rule { policy: annotated.map(Box::new).or(rule.policy), ..rule }
    }
}

fn rule_with(effect: Effect, policy: RoutePolicy) -> Rule {
    Rule { policy: Some(Box::new(policy)), ..Rule::new(effect) }
}

/// An Ingress that asks for nothing, to read the ConfigMap through.
pub(super) fn empty_ingress() -> RouteSpec {
    RouteSpec::new(0, Binding::Class(None))
}
