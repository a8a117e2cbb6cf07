//! A route's guards and options, with what is compiled from them once for all workers.

use std::net::IpAddr;
use std::sync::Arc;

use evenkeel_config::{Balancing, Guards, HeaderRule, RouteOptions, RoutePolicy, Script, Template, Variable};

use evenkeel_runtime::Instant;

use crate::features::access::{Digest, digest_of};
use crate::features::addresses::{self, AddressRules, AddressSet};
use crate::features::certificate::{self, CertificateCheck};
use crate::features::client_limits::{ClientCounts, InFlight};
use crate::features::{balancing, client_limits, cors, error_pages, mirror, response_edits, script};
use crate::regexes::Regexes;
use crate::reply::Reply;

pub struct Rules {
    pub guards: Arc<Guards>,
    pub options: Arc<RouteOptions>,
    pub certificate: Option<CertificateCheck>,
    pub(crate) addresses: AddressRules,
    pub(crate) trusted_peers: AddressSet,
    pub(crate) exempt_from_limits: AddressSet,
    pub(crate) regexes: Regexes,
    /// How many variables its templates have in all, and how much text.
    pub(crate) variables: usize,
    pub(crate) text: usize,
    pub(crate) uses_groups: bool,
    /// Tells its auth service's answers from those that other routes have had.
    pub(crate) auth_digest: Digest,
    /// What it adds to the cache's key. `None` if a response may be for one client alone.
    pub(crate) cache_key: Option<String>,
    /// It sets or removes `Server`, so the proxy adds none.
    pub(crate) decides_server: bool,
}

impl Rules {
    /// `None` for a policy with neither guards nor options.
    pub(crate) fn new(policy: &RoutePolicy, regexes: &mut Regexes) -> Option<Self> {
        if policy.guards.is_none() && policy.options.is_none() {
            return None;
        }
        let (guards, options) = (policy.guards.clone().unwrap_or_default(), policy.options.clone().unwrap_or_default());
        let templates = templates(&guards, &options);
        let variables = || templates.iter().flat_map(|template| template.variables());
        let others = [
            options.path_regex.as_deref(),
            options.canary.as_ref().and_then(|canary| canary.header_regex.as_deref()),
            guards.client_certificate.as_ref().and_then(|it| it.subject.as_deref()),
        ];
        let patterns = scripts(&options).flat_map(Script::regexes).map(|(pattern, _)| pattern);
        let is_about_server = |rule: &HeaderRule| matches!(rule, HeaderRule::SetResponse(name, _) if response_edits::covers(name, b"server"));
        Some(Self {
            certificate: guards.client_certificate.as_deref().map(CertificateCheck::new),
            addresses: AddressRules::new(&guards.addresses),
            trusted_peers: AddressSet::new(options.forwarding.as_ref().map_or(&[], |it| &it.trusted_peers)),
            exempt_from_limits: AddressSet::new(options.client_limits.as_ref().map_or(&[], |it| &it.exempt)),
            regexes: regexes.select(patterns.chain(others.into_iter().flatten())),
            variables: variables().count(),
            text: templates.iter().map(|template| 64 + template.to_string().len()).sum(),
            uses_groups: variables().any(|variable| matches!(variable, Variable::Group(_) | Variable::Local(_))),
            auth_digest: digest_of(&[format!("{:?} {:?}", guards.external, options.origin).as_bytes()]),
            cache_key: cache_key(&guards, &options),
            decides_server: scripts(&options).flat_map(|script| &script.headers).any(is_about_server),
            guards: guards.clone(),
            options: options.clone(),
        })
    }

    pub fn may_cache(&self) -> bool {
        self.cache_key.is_some()
    }

    /// `counts` is called only if the route has limits for this client.
    pub fn limit<'a>(
        &self,
        client: IpAddr,
        counts: impl FnOnce() -> &'a Arc<ClientCounts>,
        now: Instant,
    ) -> Result<Option<InFlight>, Reply> {
        match &self.options.client_limits {
            Some(limits) if !self.exempt_from_limits.contains(client) => counts().admit(limits, client, now),
            _ => Ok(None),
        }
    }

    /// In the order of the stages.
    pub(crate) fn describe(&self) -> Vec<String> {
        let (guards, options) = (&self.guards, &self.options);
        let mut lines = Vec::from_iter(guards.client_certificate.as_deref().map(certificate::describe));
        lines.extend(options.host_script.iter().flat_map(|it| script::describe(it)));
        lines.extend((options.max_body > 0).then(|| format!("refuse a body over {} bytes", options.max_body)));
        lines.extend(options.cors.as_deref().map(cors::describe));
        lines.extend(options.script.iter().flat_map(|it| script::describe(it)));
        lines.extend(
            options.path_regex.iter().zip(&options.rewrite).map(|(regex, to)| script::describe_rewrite(regex, to)),
        );
        lines.extend(options.https_redirect.map(|it| format!("redirect plain HTTP to HTTPS with {}", it.status)));
        lines.extend(options.client_limits.as_deref().map(client_limits::describe));
        lines.extend(addresses::describe(&guards.addresses));
        lines
            .extend(guards.basic.as_ref().map(|it| format!("require the password of one of {} users", it.users.len())));
        lines.extend(guards.external.as_ref().map(|it| format!("ask {} whether to let it in", it.request)));
        lines.extend(guards.any_will_do.then(|| "let it in if any of these checks does".to_owned()));
        lines.extend(options.forwarding.as_ref().map(|_| "set forwarding headers as ingress-nginx does".to_owned()));
        lines.extend(options.buffers_request.then(|| "read the body before sending any of it".to_owned()));
        lines.extend(options.mirrors.iter().map(mirror::describe));
        lines.extend(options.canary.as_deref().map(balancing::describe_canary));
        lines.extend(options.balancing.as_deref().map(balancing::describe));
        lines.extend(options.retries.as_deref().map(crate::retry::describe));
        lines.extend(options.error_pages.iter().flat_map(|it| error_pages::describe(it)));
        lines.extend(options.response_rewrites.iter().flat_map(|it| response_edits::describe(it)));
        lines.extend(options.hsts.as_ref().map(|value| format!("over TLS, set Strict-Transport-Security: {value}")));
        lines.extend(options.brotli.as_ref().map(|it| format!("compress with brotli at level {}", it.level)));
        lines.extend(options.gzip.as_ref().map(|it| format!("compress with gzip at level {}", it.level)));
        lines.extend(options.pacing.map(|it| format!("send each response at {} bytes a second", it.bytes_per_second)));
        lines
    }
}

pub(crate) fn scripts(options: &RouteOptions) -> impl Iterator<Item = &Script> {
    options.host_script.as_deref().into_iter().chain(options.script.as_deref())
}

fn all_balancing(options: &RouteOptions) -> impl Iterator<Item = &Balancing> {
    options.balancing.as_deref().into_iter().chain(options.canary.as_ref().and_then(|it| it.balancing.as_ref()))
}

fn templates<'a>(guards: &'a Guards, options: &'a RouteOptions) -> Vec<&'a Template> {
    let mut all: Vec<_> = scripts(options).flat_map(Script::templates).collect();
    all.extend(options.rewrite.iter().flat_map(|it| it.templates()));
    all.extend(guards.client_certificate.iter().flat_map(|it| &it.error_page));
    all.extend(guards.external.iter().flat_map(|it| it.request.templates().chain(&it.sign_in).chain(&it.cache_key)));
    all.extend(options.mirrors.iter().flat_map(|it| it.request.templates()));
    all.extend(
        all_balancing(options).filter_map(|it| if let Balancing::ByKey { key, .. } = it { Some(key) } else { None }),
    );
    if let Some(rewrites) = &options.response_rewrites {
        let pairs = [&rewrites.location, &rewrites.cookie_domain, &rewrites.cookie_path];
        all.extend(pairs.into_iter().flatten().flat_map(|(from, to)| [from, to]));
    }
    all
}

/// A backend cannot know to name in `Vary` the headers that a route sets, so they must be the same for every request.
fn cache_key(guards: &Guards, options: &RouteOptions) -> Option<String> {
    let has_sessions = all_balancing(options).any(|it| matches!(it, Balancing::ByCookie(_)));
    if guards.basic.is_some() || guards.external.is_some() || guards.client_certificate.is_some() || has_sessions {
        return None;
    }
    let mut key = String::new();
    for (depth, script) in scripts(options).flat_map(|script| script.with_branches().enumerate()) {
        for rule in &script.headers {
            if let HeaderRule::SetRequest(name, value) = rule {
                if depth > 0 || value.variables().next().is_some() {
                    return None;
                }
                key += &format!("{name}: {value}\n");
            }
        }
    }
    Some(key)
}
