//! Puts an Ingress's settings together into the policy of each of its paths.

use std::sync::Arc;

use evenkeel_config::{
    BackendProtocol, Guards, HeaderRule, HttpsRedirect, Replacement, Route, RouteOptions, RouteOrigin, RoutePolicy,
    Script, Step, Template, regex,
};

use super::access::refuses_anyone;
use super::reader::{Key, Reader};
use super::snippet::{Context, Location};
use super::values;
use crate::backends::BackendOptions;
use crate::decode::{Effect, Rule};

/// What all of an Ingress's paths have in common.
pub(super) struct Policies {
    /// For the requests of its hosts that reach none of its backends.
    plain: RouteOptions,
    options: RouteOptions,
    guards: Guards,
    snippets_can_refuse: bool,
    /// With the text that it was read from.
    rewrite: Option<(String, Arc<Replacement>)>,
    /// In place of the usual script, where a path is rewritten.
    rewriting_script: Option<Arc<Script>>,
    /// The starts of the paths that need no sign-in, and of those that need no HTTPS.
    public_paths: Vec<String>,
    plain_http_paths: Vec<String>,
    /// It redirects to HTTPS even where its host is under no `tls`.
    pub(super) forces_https: bool,
    pub(super) allows_http: bool,
    pub(super) uses_regex: bool,
}

impl Reader<'_> {
    pub(super) fn policies(&mut self, backend: Option<&BackendOptions>) -> Policies {
        // First, since the other settings may use the variables that these set.
        let keys = ["configuration-snippet".into(), Key::Config("location-snippet")];
        let snippets: Vec<_> = keys.into_iter().filter_map(|key| self.snippet(key, Context::Path)).collect();

        let plain = self.plain_options();
        let mut script = plain.script.as_deref().cloned().unwrap_or_default();
        let mut snippets_can_refuse = !script.steps.is_empty();
        let host = self.or_close("upstream-vhost", |reader, text| reader.scope.line(text));
        script.headers.extend(host.map(|host| HeaderRule::SetRequest("host".to_owned(), host)));
        let mut addresses = self.addresses();
        for snippet in snippets {
            snippets_can_refuse |= snippet.can_refuse();
            addresses.extend(snippet.addresses);
            super::append(&mut script, &snippet.script);
        }
        script.headers.extend(self.custom_headers());
        script.steps.extend(self.redirect());
        script.is_unlogged |= self.is_off("enable-access-log");
        let rewriting_script = self.optional_template("x-forwarded-prefix".into()).map(|prefix| {
            let mut script = script.clone();
            script.headers.push(HeaderRule::SetRequest("x-forwarded-prefix".to_owned(), prefix));
            Arc::new(script)
        });

        let (forces_https, wants_https) = (self.is_on("force-ssl-redirect"), !self.is_off("ssl-redirect"));
        let https_redirect = HttpsRedirect {
            status: self.redirect_status(),
            keeps_trailing_slash: self
                .optional("preserve-trailing-slash", values::boolean)
                .unwrap_or(!self.is_adopted()),
            has_port: self.is_on("use-port-in-redirects"),
        };
        // On Evenkeel's own class the proxy has a redirect of its own, which knows only its defaults.
        let is_particular = self.is_adopted() || !https_redirect.keeps_trailing_slash || https_redirect.has_port;
        let https_redirect = (forces_https || wants_https && is_particular).then_some(https_redirect);
        let is_grpc = backend.is_some_and(|backend| backend.protocol() == Some(BackendProtocol::Http2));
        let buffers = self.optional("proxy-request-buffering", values::on_or_off).unwrap_or(self.is_adopted());
        let options = RouteOptions {
            max_body: self.optional("proxy-body-size", values::size).or(self.if_adopted(1 << 20)).unwrap_or(0),
            cors: self.cors(),
            script: (script != Script::default()).then(|| Arc::new(script)),
            https_redirect,
            client_limits: self.client_limits(),
            buffers_request: buffers && !is_grpc,
            mirrors: Vec::from_iter(self.mirror()),
            balancing: self.balancing().map(Arc::new),
            retries: self.retries(),
            timeouts: self.timeouts(),
            error_pages: self.error_pages(),
            response_rewrites: self.response_rewrites(),
            gzip: self.gzip(),
            brotli: self.brotli(),
            pacing: self.pacing(),
            ..plain.clone()
        };
        let guards = Guards {
            addresses: addresses.into(),
            basic: self.basic_auth(),
            external: self.external_auth(),
            any_will_do: self.any_guard_will_do(),
            client_certificate: None,
        };
        Policies {
            plain,
            options,
            guards,
            snippets_can_refuse,
            rewrite: self.or_close("rewrite-target", |reader, text| {
                Ok((text.to_owned(), Arc::new(reader.scope.replacement(text, None)?)))
            }),
            rewriting_script,
            public_paths: self.exempt_paths("no-auth-locations").or(self.if_adopted(challenges())).unwrap_or_default(),
            plain_http_paths: self.exempt_paths("no-tls-redirect-locations").unwrap_or_else(challenges),
            forces_https,
            allows_http: https_redirect.is_some() || !wants_https,
            uses_regex: self.is_on("use-regex"),
        }
    }

    fn plain_options(&mut self) -> RouteOptions {
        let script = Script {
            steps: self.blocked_clients(),
            headers: self.shared_headers(),
            is_unlogged: self.is_on(Key::Config("disable-access-log")),
            ..Script::default()
        };
        let (namespace, ingress) = (self.ingress.namespace.clone(), self.ingress.name.clone());
        RouteOptions {
            origin: RouteOrigin { namespace, ingress, ..RouteOrigin::default() },
            forwarding: self.forwarding(),
            script: (script != Script::default()).then(|| Arc::new(script)),
            has_relative_redirects: self.is_on("relative-redirects"),
            hsts: self.hsts(),
            ..RouteOptions::default()
        }
    }

    fn redirect(&mut self) -> Option<Step> {
        let kinds = [
            ("temporal-redirect", "temporal-redirect-code", 302),
            ("permanent-redirect", "permanent-redirect-code", 301),
        ];
        kinds.into_iter().find_map(|(name, code, usual)| {
            let text = Some(self.or_close(name, |reader, url| reader.scope.line(url))?);
            Some(Step::Return { status: self.optional(code, values::redirect_status).unwrap_or(usual), text })
        })
    }

    /// `None` unless the ConfigMap has the key. An empty value is an empty list.
    fn exempt_paths(&mut self, key: &str) -> Option<Vec<String>> {
        self.config?.get(key)?;
        Some(self.optional(Key::Config(key), |text| values::list(text, values::line)).unwrap_or_default())
    }
}

fn challenges() -> Vec<String> {
    vec![Route::ACME_CHALLENGES.trim_end_matches('/').to_owned()]
}

impl Policies {
    pub(super) fn rewrites(&self, path: &str) -> bool {
        self.rewrite.as_ref().is_some_and(|(text, _)| text != path)
    }

    /// Whether it can answer a request with no backend.
    pub(super) fn answers(&self) -> bool {
        self.options.script.as_ref().is_some_and(|script| !script.steps.is_empty())
    }

    /// Whether the path has something that keeps callers out.
    pub(super) fn guards(&self, path: &str) -> bool {
        let asks_who = self.guards.basic.is_some() || self.guards.external.is_some();
        self.snippets_can_refuse
            || refuses_anyone(&self.guards.addresses)
            || asks_who && !starts_with_any(path, &self.public_paths)
    }

    pub(super) fn of_path(&self, rule: &Rule, path: &str, is_regex: bool) -> Option<RoutePolicy> {
        let mut options = self.options.clone();
        if is_regex {
            options.path_regex = Some(regex::of_path(path));
        }
        if let Some((_, replacement)) = self.rewrite.as_ref().filter(|_| self.rewrites(path)) {
            options.rewrite = Some(replacement.clone());
            options.script = self.rewriting_script.clone().or(options.script);
        }
        if starts_with_any(path, &self.plain_http_paths) {
            options.https_redirect = None;
        }
        let mut guards = self.guards.clone();
        if starts_with_any(path, &self.public_paths) {
            (guards.basic, guards.external) = (None, None);
        }
        let has_guards = self.guards(path) || !guards.addresses.is_empty();
        if !has_guards && options == (RouteOptions { origin: options.origin.clone(), ..RouteOptions::default() }) {
            return None;
        }
        options.origin.path = path.to_owned();
        if let Effect::Forward(backend) = &rule.effect
            && let Ok((service, port)) = &backend.service
        {
            options.origin.service = service.name.to_string();
            options.origin.port = port.plain();
        }
        Some(policy(options, has_guards.then_some(guards)))
    }

    pub(super) fn plain(&self) -> RoutePolicy {
        policy(self.plain.clone(), None)
    }

    pub(super) fn of_location(&self, location: &Location) -> RoutePolicy {
        let mut script = self.plain.script.as_deref().cloned().unwrap_or_default();
        super::append(&mut script, &location.snippet.script);
        let path_regex = location.matching.is_regex().then(|| location.path.clone());
        let options = RouteOptions { script: Some(Arc::new(script)), path_regex, ..self.plain.clone() };
        let guards = Guards { addresses: location.snippet.addresses.clone().into(), ..Guards::default() };
        policy(options, location.snippet.can_refuse().then_some(guards))
    }
}

/// What nginx answers to a path that lacks the slash at the end of a location's.
pub(crate) fn slash_redirect(path: &str) -> Step {
    let mut to = Template::text(path);
    to.0.extend(super::template::Scope::fixed("$is_args$args").0);
    Step::Return { status: 301, text: Some(to) }
}

fn policy(options: RouteOptions, guards: Option<Guards>) -> RoutePolicy {
    RoutePolicy { options: Some(Arc::new(options)), guards: guards.map(Arc::new), ..RoutePolicy::default() }
}

fn starts_with_any(path: &str, starts: &[String]) -> bool {
    starts.iter().any(|start| path.starts_with(start))
}
