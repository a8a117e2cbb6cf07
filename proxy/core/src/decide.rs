//! Whose request this is, and what is to be done with it. The proxy and `evenkeel explain` both ask [`decide`].

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use evenkeel_config::{Action, Name, Route, Settings, Share, host, path};
use http::{Method, StatusCode, Version};

use crate::edit::StripSets;
use crate::failure::Failure;
use crate::features::balancing::share_of_session;
use crate::features::redirect::Redirected;
use crate::forwarded::{ClientIdentity, Trust};
use crate::head::{Header, MAX_FIELDS, Preview, RequestHead, ResponseHead};
use crate::peer::Peer;
use crate::policy::Policies;
use crate::router::{Matches, RouteMatch, RouteQuery, RouteSearch, Router};
use crate::work::{Paused, Work};

/// No grant has a longer path.
const MAX_PREVIEWED_PATH: usize = 2 << 10;
/// Of a search among routes that keep changing.
const MAX_RESTARTS: u32 = 16;

/// The settings for all tenants, with what is compiled from them.
pub struct Globals {
    pub settings: Arc<Settings>,
    pub strip: StripSets,
    pub trust: Trust,
}

/// The configuration, in whatever form its holder keeps it.
pub trait Environment {
    type Backend;

    fn router(&self) -> &Router;
    fn globals(&self) -> &Globals;
    /// The one that clients dial, if the proxy serves HTTPS.
    fn https_port(&self) -> Option<u16>;
    fn has_key_pair(&self, name: &Name) -> bool;
    fn backend(&self, name: &Name) -> Option<&Self::Backend>;

    fn has_endpoints(&self, backend: &Name) -> bool;

    fn now(&self) -> SystemTime;

    /// At random, by weight.
    fn choose_share<'a>(&self, shares: &'a [Share]) -> Option<&'a Share> {
        let total: u64 = shares.iter().map(|share| u64::from(share.weight)).sum();
        let mut lot = fastrand::u64(..total.max(1));
        for share in shares {
            match lot.checked_sub(share.weight.into()) {
                Some(rest) => lot = rest,
                None => return Some(share),
            }
        }
        None
    }
}

/// How far [`decide`] has got with one request.
#[derive(Default)]
pub struct Progress {
    path: PathState,
    pub search: RouteSearch,
    pub work: Work,
}

#[derive(Default)]
enum PathState {
    #[default]
    Unread,
    Resolved,
    /// It is its own match key.
    OwnKey {
        length: usize,
    },
    OtherKey(Vec<u8>),
    Bad,
}

pub struct Decision<'a, B> {
    pub client: ClientIdentity,
    /// Who pays, even if no route matches.
    pub tenant: Option<&'a Name>,
    pub route: Option<RouteMatch<'a>>,
    pub policies: Policies,
    pub verdict: Result<Verdict<'a, B>, Failure>,
}

pub enum Verdict<'a, B> {
    Forward {
        name: &'a Name,
        backend: &'a B,
    },
    /// The proxy answers, with no body and at no cost to the tenant's limits.
    Answer(Answer, ResponseHead),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    RedirectToHttps,
    Redirect,
    /// `OPTIONS *` asks about the server, and not about any resource.
    ServerOptions,
    Health,
}

impl Globals {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { strip: StripSets::new(&settings.strip), trust: Trust::new(settings.clone()), settings }
    }
}

/// Does one step, which for nearly every request is all. After a pause it is to be called again with the same head and
/// progress. It leaves the head with its authority settled, and the dot segments of its path resolved.
pub fn decide<'a, E: Environment>(
    environment: &'a E,
    peer: &Peer,
    head: &mut RequestHead,
    progress: &mut Progress,
) -> Result<Decision<'a, E::Backend>, Paused> {
    let mut decision = Decision {
        client: environment.globals().trust.identify(peer, &head.fields),
        tenant: None,
        route: None,
        policies: Policies::default(),
        verdict: Err(Failure::NoRoute),
    };
    if let Err(failure) = settle_authority(peer, head) {
        return Ok(Decision { verdict: Err(failure), ..decision });
    }
    progress.read_path(head)?;
    let Some(host) = head.host() else {
        return Ok(Decision { verdict: Err(Failure::BadHost), ..decision });
    };
    let matches = environment.router().matches(peer.port_id, peer.over_tls, &host);
    let Progress { path, search, work } = progress;
    let key = path.match_key(head);
    match key {
        Some(_) if search.restarts() > MAX_RESTARTS => {
            return Ok(Decision { tenant: matches.payer(), verdict: Err(Failure::RoutesChanging), ..decision });
        }
        Some(key) => {
            let (globals, client) = (environment.globals(), decision.client);
            let is_hidden = |name: &str| {
                globals.strip.request.contains(name.as_bytes()) || globals.trust.disbelieves(&client, name.as_bytes())
            };
            decision.route = search.step(&matches, &RouteQuery { head, path_key: key, is_hidden: &is_hidden }, work)?;
            decision.tenant = match decision.route {
                Some(route) => Some(route.tenant),
                None => matches.expected(key).unwrap_or_else(|| matches.owner(key)),
            };
        }
        None => decision.tenant = matches.payer(),
    }
    if let Some(failure) = search.failure() {
        return Ok(Decision { verdict: Err(failure), ..decision });
    }
    decision.verdict = decision.settle(environment, peer, head, &matches, key.is_some());
    Ok(decision)
}

/// Every step at once, for where no other tenant is waiting.
pub fn decide_at_once<'a, E: Environment>(
    environment: &'a E,
    peer: &Peer,
    head: &mut RequestHead,
) -> Decision<'a, E::Backend> {
    let mut progress = Progress::default();
    loop {
        if let Ok(decision) = decide(environment, peer, head, &mut progress) {
            return decision;
        }
        progress.work.take();
        if let Some(job) = progress.search.take_job() {
            progress.search.finish_job(job.run());
        }
    }
}

/// Whose request it is likely to be, found with little work. The outer `None` is for when that cannot be told, and
/// the inner one for a request that is nobody's. It settles only who pays for the real decision.
pub fn expected_tenant<'a>(router: &'a Router, peer: &Peer, preview: Preview<'_>) -> Option<Option<&'a Name>> {
    let host = host::of_authority(preview.authority)?;
    let start = &preview.target[..preview.target.len().min(MAX_PREVIEWED_PATH)];
    let start = &start[..memchr::memchr2(b'?', b'#', start).unwrap_or(start.len())];
    let path = start.starts_with(b"/").then(|| path::resolve_dots(start))?;
    router.matches(peer.port_id, peer.over_tls, &host).expected(&path::match_key(&path).ok()?)
}

/// Whether the request has come on a connection that was made for another listener, as a browser's may when one
/// certificate has both names. A route that has no listener is served on any connection.
pub fn is_misdirected(
    router: &Router,
    peer: &Peer,
    server_name: &str,
    head: &RequestHead,
    route: Option<RouteMatch<'_>>,
    work: &mut Work,
) -> bool {
    if route.is_some_and(|found| found.route.is_none_or(|route| route.conditions.is_none())) {
        return false;
    }
    let (Some(named), Some(host)) = (host::canonical(server_name), head.host()) else {
        return false;
    };
    let mut listener_of = |name: &str| router.matches(peer.port_id, true, name).listener(work);
    named != host && listener_of(&named).zip(listener_of(&host)).is_some_and(|(one, other)| !std::ptr::eq(one, other))
}

impl Progress {
    /// A long path takes a step for each of its two forms.
    #[inline]
    fn read_path(&mut self, head: &mut RequestHead) -> Result<(), Paused> {
        if matches!(self.path, PathState::Unread) {
            self.work.add(head.target().len());
            self.path = if resolve_path(head) { PathState::Resolved } else { PathState::Bad };
            self.work.pause_if_spent()?;
        }
        if matches!(self.path, PathState::Resolved) {
            let path = head.path();
            self.work.add(path.len());
            self.path = match path::match_key(path) {
                Ok(Cow::Borrowed(_)) => PathState::OwnKey { length: path.len() },
                Ok(Cow::Owned(key)) => PathState::OtherKey(key),
                Err(path::Ambiguous) => PathState::Bad,
            };
            self.work.pause_if_spent()?;
        }
        Ok(())
    }
}

impl PathState {
    fn match_key<'k>(&'k self, head: &'k RequestHead) -> Option<&'k [u8]> {
        match self {
            Self::OwnKey { length } => Some(&head.target()[..*length]),
            Self::OtherKey(key) => Some(key),
            Self::Unread | Self::Resolved | Self::Bad => None,
        }
    }
}

impl<'a, B> Decision<'a, B> {
    /// For once the route has been looked for.
    fn settle(
        &mut self,
        environment: &'a impl Environment<Backend = B>,
        peer: &Peer,
        head: &RequestHead,
        matches: &Matches<'a, '_>,
        is_path_good: bool,
    ) -> Result<Verdict<'a, B>, Failure> {
        check_support(head)?;
        if head.method == Method::OPTIONS && head.target() == b"*" {
            return Ok(Verdict::Answer(Answer::ServerOptions, ResponseHead::new(StatusCode::OK)));
        }
        if !is_path_good {
            return Err(Failure::BadPath);
        }

        if environment.globals().settings.answers_health_checks && head.path() == b"/healthz" && !matches.is_named() {
            return Ok(Verdict::Answer(Answer::Health, ResponseHead::new(StatusCode::OK)));
        }

        let request = Redirected { head, host: matches.name() };
        if let Some(port) = self.https_port_to_use(environment, matches, head) {
            return Ok(Verdict::Answer(Answer::RedirectToHttps, request.to_https(port).ok_or(Failure::BadPath)?));
        }
        let route = self.route.ok_or(Failure::NoRoute)?;
        self.policies.route = route.host.policy(route.target.policy.as_ref());
        let forward = |name: &'a Name| Some(Verdict::Forward { name, backend: environment.backend(name)? });
        match &route.target.action {
            Action::Forward(name) => forward(name).ok_or(Failure::NoEndpoints),
            Action::Refuse => Err(Failure::RouteRefused),
            Action::NotFound => Err(Failure::NoRoute),
            Action::Redirect(redirect) => {
                let response = request.as_route_says(redirect, peer, &self.client).ok_or(Failure::BadPath)?;
                Ok(Verdict::Answer(Answer::Redirect, response))
            }
            Action::Split(shares) => {
                let sessions = self.policies.rules().and_then(|rules| rules.options.balancing.as_deref());
                let can_serve = |share: &&Share| share.backend.as_ref().is_some_and(|it| environment.has_endpoints(it));
                let share =
                    sessions.and_then(|it| share_of_session(it, shares, head, environment.now())).filter(can_serve);
                let share = share.or_else(|| environment.choose_share(shares));
                self.policies.session_backend = sessions.and_then(|_| share?.backend.clone());
                self.policies.share = route.host.policy(share.and_then(|share| share.policy.as_ref()));
                // Gateway API asks for a 500, and of gRPC for UNAVAILABLE, which its clients make of a 503.
                let failure = if head.is_grpc() { Failure::RouteRefused } else { Failure::InvalidBackend };
                share.and_then(|share| forward(share.backend.as_ref()?)).ok_or(failure)
            }
        }
    }

    /// For a request that should have come over HTTPS, provided that it could have.
    fn https_port_to_use(
        &self,
        environment: &impl Environment,
        matches: &Matches<'a, '_>,
        head: &RequestHead,
    ) -> Option<u16> {
        let is_wanted = !self.client.used_tls
            && !self.route.is_some_and(|route| route.target.allows_http)
            && matches.sites(self.tenant?).next()?.prefers_https
            && !head.target().starts_with(Route::ACME_CHALLENGES.as_bytes());
        let port = environment.https_port().filter(|_| is_wanted)?;
        let secure = environment.router().matches(None, true, matches.name());
        let default = environment.globals().settings.default_key_pair.as_ref();
        secure.key_pairs().chain(default).any(|name| environment.has_key_pair(name)).then_some(port)
    }
}

/// RFC 9112 3.2: an absolute target overrides Host. RFC 9113 8.3.1: `:authority` and Host must agree.
fn settle_authority(peer: &Peer, head: &mut RequestHead) -> Result<(), Failure> {
    if head.fields.get_all(Header::Host).nth(1).is_some() {
        return Err(Failure::BadHost);
    }
    let header = head.fields.spans_of(Header::Host.into()).next();
    match (head.authority(), header) {
        (Some(authority), Some(header)) => {
            if head.version == Version::HTTP_2 && !authority.eq_ignore_ascii_case(head.fields.text(header)) {
                return Err(Failure::BadHost);
            }
        }
        (Some(_), None) => {}
        (None, None) if head.version == Version::HTTP_10 => {
            let local = SocketAddr::new(peer.local.ip().to_canonical(), peer.local.port());
            head.authority = Some(head.fields.store(local.to_string().as_bytes()));
        }
        (None, header) => head.authority = header,
    }
    Ok(())
}

/// Returns whether the path is one that can be routed.
fn resolve_path(head: &mut RequestHead) -> bool {
    let (path, rest) = head.split_target();
    // A fragment is forwarded as it came, and some backends take it for more of the path.
    let fragment = rest.split(|byte| *byte == b'?').next().unwrap_or_default();
    if !path.starts_with(b"/") || !(fragment.is_empty() || path::is_resolved(&[b"/", fragment].concat())) {
        return false;
    }
    if let Cow::Owned(resolved) = path::resolve_dots(path) {
        head.set_path(&resolved);
    }
    true
}

fn check_support(head: &RequestHead) -> Result<(), Failure> {
    // The framing is known to end in `chunked`. A coding before that would be lost with its header.
    if head.method == Method::CONNECT || head.fields.tokens(Header::TransferEncoding).nth(1).is_some() {
        Err(Failure::Unsupported)
    } else if head.fields.len() > MAX_FIELDS {
        Err(Failure::HeadTooLarge)
    } else {
        Ok(())
    }
}
