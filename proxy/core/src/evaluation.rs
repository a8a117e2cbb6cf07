//! One request's way through a route's [`Rules`]. Whoever drives it does the waiting between the stages.
//!
//! Each stage reads the request as it came. What a stage may cost is known beforehand, from [`Evaluation::work`], so
//! that a costly one can be run beside the worker.

use std::sync::Arc;
use std::time::SystemTime;

use evenkeel_config::{ExternalAuth, HeaderRule, HttpsRedirect, Name, Part, Script, Subrequest, Template, Variable};

use crate::edit::ensure_request_id;
use crate::escape;
use crate::failure::Failure;
use crate::features::access::{self, Digest, Tally};
use crate::features::balancing::{self, Preference};
use crate::features::request_edits::RequestEdits;
use crate::features::response_edits::ResponseEdits;
use crate::features::script::{self, Runner};
use crate::features::{certificate, cors, error_pages, forwarding, mirror};
use crate::forwarded::ClientIdentity;
use crate::head::{RequestHead, ResponseHead};
use crate::peer::Peer;
use crate::regexes::MAX_SUBJECT;
use crate::reply::Reply;
use crate::rules::{Rules, scripts};
pub use crate::variables::CertificateReport;
use crate::variables::{Scope, joined};
use crate::work::STEP_WORK;

#[derive(Clone)]
pub struct Evaluation {
    rules: Arc<Rules>,
    scope: Scope,
    /// The last condition that held in the host's script, and in the route's.
    host_branch: Option<usize>,
    branch: Option<usize>,
    /// The one that a split has chosen, on a route with sessions.
    session_backend: Option<Name>,
}

/// What [`Evaluation::guard`] must know besides the request's head.
pub struct GuardInputs {
    /// The one that clients dial.
    pub https_port: Option<u16>,
    pub body_length: Option<u64>,
    /// The TLS handshake was for the request's own host.
    pub was_named: bool,
}

/// For a request that is going to a backend.
pub struct Forwarded {
    pub edits: RequestEdits,
    pub is_for_canary: bool,
    pub preference: Preference,
    /// For each mirror that is to get it, by its place among the route's.
    pub mirrors: Vec<(usize, RequestEdits)>,
}

/// For any answer, the proxy's own too.
#[derive(Default)]
pub struct Answering {
    pub edits: ResponseEdits,
    /// Only on a route with error pages.
    pub error_request: Option<RequestEdits>,
    pub is_unlogged: bool,
}

impl Evaluation {
    pub fn new(rules: Arc<Rules>, peer: Peer, mut client: ClientIdentity, head: &mut RequestHead) -> Self {
        if let Some(config) = &rules.options.forwarding {
            forwarding::drop_odd_names(config, head);
            client = forwarding::identify(config, &rules.trusted_peers, &peer, head, client);
        }
        ensure_request_id(&mut head.fields);
        Self {
            scope: Scope::new(rules.options.clone(), peer, client),
            rules,
            host_branch: None,
            branch: None,
            session_backend: None,
        }
    }

    pub fn client(&self) -> ClientIdentity {
        self.scope.client
    }

    /// The most that any one stage takes, in the scheduler's units.
    pub fn work(&self, head: &RequestHead) -> usize {
        let (rules, options) = (&*self.rules, &*self.rules.options);
        let origins = options.cors.as_ref().and_then(|cors| cors.origins.as_ref()).map_or(0, Vec::len);
        let headers = rules.guards.external.as_ref().map_or(0, |auth| auth.response_headers.len());
        let answer = self
            .scope
            .auth
            .as_ref()
            .filter(|_| rules.guards.external.as_ref().is_some_and(|it| it.passes_on_all_headers));
        let headers = headers + answer.map_or(0, |answer| answer.len()) + options.mirrors.len();
        let of_text = (1 + rules.variables) * head.fields.work() + rules.text + 16 * origins + 1000 * headers;
        if of_text > STEP_WORK {
            return of_text;
        }
        let length = |subject: Option<&Template>| match subject.map(|template| &template.0[..]) {
            None => head.path().len(),
            Some([Part::Variable(Variable::Local(_) | Variable::Group(_))]) => MAX_SUBJECT,
            Some([Part::Variable(variable)]) => self.scope.value(variable, head).len(),
            Some(_) => MAX_SUBJECT,
        };
        let canary = options.canary.as_ref().and_then(|it| it.header_regex.as_ref().zip(it.header.as_ref()));
        let subject = rules.guards.client_certificate.as_ref().and_then(|it| it.subject.as_ref());
        let regexes = (scripts(options).flat_map(Script::regexes).map(|(regex, subject)| (regex, length(subject))))
            .chain(options.path_regex.iter().map(|regex| (&**regex, 2 * head.path().len())))
            .chain(canary.map(|(regex, header)| (&**regex, joined(&head.fields, header).len())))
            .chain(subject.map(|regex| (&**regex, self.scope.value(&Variable::CertificateSubject, head).len())));
        of_text + regexes.map(|(regex, length)| rules.regexes.work(regex, length)).sum::<usize>()
    }

    pub fn note_session_backend(&mut self, backend: Option<Name>) {
        self.session_backend = backend;
    }

    /// Before `guard`, since it bears on what that costs.
    pub fn note_certificate(&mut self, report: Option<Arc<CertificateReport>>) {
        self.scope.certificate = report;
    }

    /// All that may answer or rewrite a request before it counts against any limit.
    pub fn guard(&mut self, head: &RequestHead, inputs: &GuardInputs) -> Result<(), Reply> {
        let (guards, options) = (&self.rules.guards, &self.rules.options);
        let to_https = options.https_redirect.filter(|_| !self.scope.client.used_tls);
        let to_https = to_https.map(|config| https_redirect(config, &self.scope, head, inputs.https_port));
        let mut runner = Runner { scope: &mut self.scope, regexes: &self.rules.regexes, head };
        if let Some(config) = &guards.client_certificate {
            if let Some(redirect) = to_https {
                return Err(redirect);
            }
            certificate::judge(config, &runner, inputs.was_named)?;
        }
        if let Some(script) = &options.host_script {
            runner.run(script, &mut self.host_branch)?;
        }
        if options.max_body > 0 && inputs.body_length.is_some_and(|length| length > options.max_body) {
            return Err(Failure::BodyTooLarge.into());
        }
        if options.cors.as_ref().is_some_and(|it| cors::is_preflight(it, head)) {
            return Err(Reply::empty(204));
        }
        if let Some(regex) = options.path_regex.as_ref().filter(|_| self.rules.uses_groups && options.script.is_some())
        {
            runner.match_path(regex)?;
        }
        let has_rewritten = options.script.as_ref().map_or(Ok(false), |script| runner.run(script, &mut self.branch))?;
        match (&options.path_regex, &options.rewrite) {
            _ if has_rewritten => {}
            // Only another spelling of the path matched. Unchanged, it could reach what the rewrite keeps it from.
            (Some(regex), Some(replacement)) if !runner.rewrite(regex, replacement)? => {
                return Err(Failure::BadPath.into());
            }
            (Some(regex), None) if self.rules.uses_groups && options.script.is_none() => {
                _ = runner.match_path(regex)?
            }
            _ => {}
        }
        to_https.map_or(Ok(()), Err)
    }

    /// Passwords and the auth service follow, in the same tally.
    pub fn check_address(&self) -> Result<Tally, Reply> {
        let mut tally = Tally::new(self.rules.guards.any_will_do);
        if let Some(is_allowed) = self.rules.addresses.allows(self.scope.client.address) {
            tally.note(if is_allowed { Ok(()) } else { Err(Failure::AddressDenied.into()) })?;
        }
        Ok(tally)
    }

    /// With what its answer may be remembered by. A key that tells no client from another is not used.
    pub fn auth_request(
        &self,
        auth: &ExternalAuth,
        head: &RequestHead,
    ) -> Result<(RequestEdits, Option<Digest>), Failure> {
        let mut edits = self.subrequest(&auth.request, head, RequestEdits::default())?;
        self.add_certificate_headers(head, &mut edits);
        let tells_clients = |key: &&Template| key.variables().any(|it| !self.scope.value(it, head).is_empty());
        let Some(key) = auth.cache_key.as_ref().filter(tells_clients) else { return Ok((edits, None)) };
        let values: Vec<_> = key.variables().map(|variable| self.scope.value(variable, head)).collect();
        let host = head.host().unwrap_or_default().into_owned();
        let parts = [&self.rules.auth_digest[..], host.as_bytes()].into_iter().chain(values.iter().map(AsRef::as_ref));
        Ok((edits, Some(access::digest_of(&Vec::from_iter(parts)))))
    }

    pub fn note_auth(&mut self, auth: &ExternalAuth, answer: &ResponseHead) -> Result<(), Reply> {
        self.scope.auth = Some(answer.fields.clone());
        access::verdict_of(auth, answer)
    }

    /// What a client that has been refused gets.
    pub fn offer_sign_in(&mut self, head: &RequestHead, refusal: Reply) -> Reply {
        let page = self.rules.guards.external.as_ref().and_then(|auth| auth.sign_in.as_ref());
        let Some(page) = page.filter(|_| refusal.failure == Some(Failure::Unauthorized)) else { return refusal };
        match self.scope.render(page, head) {
            Ok(url) => {
                let runner = Runner { scope: &mut self.scope, regexes: &self.rules.regexes, head };
                Reply { failure: refusal.failure, ..runner.redirect(302, &url) }
            }
            Err(failure) => failure.into(),
        }
    }

    /// `has_canary` if the canary's backend has an endpoint.
    pub fn forward(&self, head: &RequestHead, has_canary: bool, now: SystemTime) -> Result<Forwarded, Failure> {
        let (rules, options, scope) = (&*self.rules, &*self.rules.options, &self.scope);
        let canary = match options.canary.as_deref().filter(|_| has_canary) {
            Some(canary) if balancing::is_for_canary(canary, scope, &rules.regexes, head)? => Some(canary),
            _ => None,
        };
        let preference = match canary {
            Some(canary) => Preference::new(canary.balancing.as_ref(), &canary.service, scope, head, now)?,
            None => Preference::new(
                options.balancing.as_deref(),
                &self.session_backend.as_deref().map_or_else(|| balancing::service_of(&options.origin), str::to_owned),
                scope,
                head,
                now,
            )?,
        };
        let mirrors = options.mirrors.iter().enumerate().filter(|(_, it)| mirror::gets_request(it));
        let mirrors = mirrors.map(|(place, it)| {
            let edits = if it.is_edited { self.request_edits(head)? } else { RequestEdits::default() };
            Ok((place, self.subrequest(&it.request, head, edits)?))
        });
        let mirrors = mirrors.collect::<Result<_, Failure>>()?;
        Ok(Forwarded { edits: self.request_edits(head)?, is_for_canary: canary.is_some(), preference, mirrors })
    }

    pub fn answering(&self, head: &RequestHead) -> Result<Answering, Failure> {
        let (options, scope, mut edits) = (&*self.rules.options, &self.scope, ResponseEdits::default());
        if let Some(value) = options.hsts.as_ref().filter(|_| scope.peer.over_tls) {
            edits.set("strict-transport-security", escape::header_value(value.as_bytes()));
        }
        let adds = |script: &&Script| script.headers.iter().any(|rule| matches!(rule, HeaderRule::AddResponse { .. }));
        let adder = self.scripts_in_force().filter(adds).last();
        for script in self.scripts_in_force() {
            edits.expiry = script.expiry.or(edits.expiry);
            for rule in &script.headers {
                match rule {
                    HeaderRule::SetResponse(name, value) => edits.set(name, scope.header_value(value, head)?),
                    HeaderRule::AddResponse { name, value, always }
                        if adder.is_some_and(|it| std::ptr::eq(it, script)) =>
                    {
                        edits.add(name.clone(), scope.header_value(value, head)?, *always);
                    }
                    HeaderRule::AddResponse { .. } | HeaderRule::SetRequest(..) => {}
                }
            }
        }
        if let Some(config) = &options.cors {
            cors::add_headers(config, head, &mut edits);
        }
        let auth = self.rules.guards.external.as_ref().filter(|auth| !auth.passes_on_refusals);
        if let Some((auth, answer)) = auth.zip(scope.auth.as_ref()) {
            for cookie in answer.get_all("set-cookie") {
                edits.add("set-cookie", cookie.to_vec(), auth.always_sets_cookie);
            }
        }
        if let Some(rewrites) = &options.response_rewrites {
            edits.rewrite(rewrites, scope, head)?;
        }
        let error_request = options.error_pages.as_ref().map(|_| error_pages::describe_request(&options.origin, head));
        Ok(Answering { edits, error_request, is_unlogged: self.scripts_in_force().any(|script| script.is_unlogged) })
    }

    fn request_edits(&self, head: &RequestHead) -> Result<RequestEdits, Failure> {
        let (scope, mut edits) = (&self.scope, RequestEdits::default());
        edits.target = script::new_target(scope)?;
        if let Some(config) = &self.rules.options.forwarding {
            forwarding::add_headers(config, scope, head, &mut edits);
        }
        self.add_identity_headers(head, &mut edits);
        for rule in self.scripts_in_force().flat_map(|script| &script.headers) {
            if let HeaderRule::SetRequest(name, value) = rule {
                edits.set(name, scope.header_value(value, head)?);
            }
        }
        Ok(edits)
    }

    /// Replaces the headers by which the route's guards tell a backend who the client is.
    pub fn add_identity_headers(&self, head: &RequestHead, edits: &mut RequestEdits) {
        let (guards, answer) = (&self.rules.guards, self.scope.auth.as_ref());
        self.add_certificate_headers(head, edits);
        if guards.basic.is_some() {
            edits.set("authorization", "");
        }
        let Some(auth) = &guards.external else { return };
        for name in &auth.response_headers {
            edits.set(name, answer.map(|answer| joined(answer, name)).unwrap_or_default());
        }
        if let Some(answer) = answer.filter(|_| auth.passes_on_all_headers) {
            for name in access::names_for_backend(answer) {
                edits.set(name, joined(answer, name));
            }
        }
    }

    fn add_certificate_headers(&self, head: &RequestHead, edits: &mut RequestEdits) {
        let Some(config) = &self.rules.guards.client_certificate else { return };
        for (name, variable) in &certificate::HEADERS {
            let is_withheld = *variable == Variable::EscapedCertificate && !config.is_passed_on;
            edits.set(
                name,
                if is_withheld { Vec::new() } else { escape::header_value(&self.scope.value(variable, head)) },
            );
        }
    }

    fn subrequest(
        &self,
        request: &Subrequest,
        head: &RequestHead,
        mut edits: RequestEdits,
    ) -> Result<RequestEdits, Failure> {
        edits.method = request.method.as_ref().and_then(|method| method.parse().ok());
        edits.kept = request.kept_headers.clone();
        if !request.target.0.is_empty() {
            let target = escape::target(&self.scope.render_with(&request.target, head, escape::path)?);
            edits.target = Some(if target.starts_with(b"/") { target } else { [b"/", &target[..]].concat() });
        }
        if !request.host.0.is_empty() {
            edits.set("host", escape::target(&self.scope.render(&request.host, head)?));
        }
        for (name, value) in &request.headers {
            edits.set(name, self.scope.header_value(value, head)?);
        }
        Ok(edits)
    }

    /// The outermost first.
    fn scripts_in_force(&self) -> impl Iterator<Item = &Script> {
        let options = &self.rules.options;
        let both = [(options.host_script.as_deref(), self.host_branch), (options.script.as_deref(), self.branch)];
        both.into_iter()
            .flat_map(|(script, branch)| [script, script.and_then(|it| script::branch_of(it, branch))])
            .flatten()
    }
}

fn https_redirect(config: HttpsRedirect, scope: &Scope, head: &RequestHead, https_port: Option<u16>) -> Reply {
    let claimed = scope.options.forwarding.as_ref().and_then(|config| forwarding::forwarded_host(config, head));
    let claimed = claimed.and_then(|host| evenkeel_config::host::canonical(str::from_utf8(host).ok()?));
    let host = claimed.map_or_else(|| head.host().unwrap_or_default().into_owned(), Into::into);
    let port = https_port.filter(|_| config.has_port).map(|port| format!(":{port}")).unwrap_or_default();
    let target = head.target().strip_suffix(b"/").filter(|_| !config.keeps_trailing_slash).unwrap_or(head.target());
    Reply::redirect(config.status, &[format!("https://{host}{port}").as_bytes(), target].concat())
}
