//! Puts a request to [`decide`](crate::decide) with no connection and no worker, for `evenkeel explain`.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use evenkeel_config::{Backend, Config, KeyPair, Name, PathMatch, Route, Share, Target, host};

use crate::decide::{Answer, Environment, Globals, Verdict, decide_at_once};
use crate::evaluation::{Evaluation, GuardInputs};
use crate::failure::Failure;
use crate::head::{Header, RequestHead, parse_length};
use crate::peer::{Peer, PortId, usual_port};
use crate::relayed::decide_relay;
use crate::reply::Reply;
use crate::router::{CertificateNames, Host, Router, choose_certificate};
use crate::work::Work;

/// A configuration, compiled as a proxy would.
pub struct DryRun<'a> {
    config: &'a Config,
    router: Router,
    globals: Globals,
    serves_https: bool,
}

/// What becomes of a request.
pub struct Prediction {
    pub tenant: Option<Name>,
    pub target: Option<Target>,
    /// `None` where the target is a fallback.
    pub route: Option<Route>,
    /// The one that a handshake for the host would get.
    pub key_pair: Option<Name>,
    /// With its dot segments resolved.
    pub path: Vec<u8>,
    /// With no answer of the proxy's own, the request is forwarded.
    pub outcome: Result<Option<Answer>, Failure>,
    /// What the route's rules answer before any address or credentials are looked at. It comes before `outcome`.
    pub reply: Option<Reply>,
    /// The backend's target, where those rules change it.
    pub rewritten: Option<Vec<u8>>,
}

struct Candidate {
    key_pair: Name,
    names: CertificateNames,
}

impl<'a> DryRun<'a> {
    pub fn new(config: &'a Config, serves_https: bool) -> Self {
        let mut router = Router::default();
        for (key, host) in &config.hosts {
            router.set_host(key, Some(Arc::new(Host::new(host.clone()))));
        }
        for (name, listener) in &config.listeners {
            router.set_listener(name, Some(listener.clone()));
        }
        for (number, port) in &config.ports {
            router.set_port(*number, Some(port.clone()));
        }
        // The request is taken to come from a stranger.
        let settings = evenkeel_config::Settings { trusted_peers: Vec::new(), ..(*config.settings).clone() };
        Self { config, router, globals: Globals::new(Arc::new(settings)), serves_https }
    }

    /// The request has an absolute URI. It comes in on one of the configured ports, or with `None` on the proxy's own.
    pub fn predict(&self, request: &http::Request<()>, port: Option<u16>) -> Prediction {
        let over_tls = request.uri().scheme_str() == Some("https");
        let peer = Peer {
            address: Ipv4Addr::UNSPECIFIED.into(),
            port: 0,
            local: SocketAddr::from((Ipv4Addr::UNSPECIFIED, request.uri().port_u16().unwrap_or(usual_port(over_tls)))),
            over_tls,
            port_id: port.and_then(|number| Some(PortId::new(number, self.config.ports.get(&number)?))),
        };
        let name = request.uri().authority().and_then(|authority| host::canonical(authority.as_str()));
        if let Some(relayed) = self.predict_relay(&peer, name.as_deref().filter(|_| over_tls).unwrap_or_default()) {
            return relayed;
        }
        let mut head = RequestHead::from(request);
        let decision = decide_at_once(self, &peer, &mut head);
        let is_closed = matches!(decision.verdict, Err(Failure::RouteRefused));
        let (reply, rewritten) = match decision.policies.rules().filter(|_| !is_closed) {
            Some(rules) => self.evaluate(Evaluation::new(rules.clone(), peer, decision.client, &mut head), &head),
            None => (None, None),
        };
        Prediction {
            reply,
            rewritten,
            tenant: decision.tenant.cloned(),
            target: decision.route.map(|found| found.target.clone()),
            route: decision.route.and_then(|found| found.route).cloned(),
            key_pair: name.and_then(|name| self.key_pair(peer.port_id.filter(|_| over_tls), &name)),
            path: head.path().to_vec(),
            outcome: decision.verdict.and_then(|verdict| match verdict {
                Verdict::Forward { backend, .. } if backend.endpoints.is_empty() => Err(Failure::NoEndpoints),
                Verdict::Forward { .. } => Ok(None),
                Verdict::Answer(answer, _) => Ok(Some(answer)),
            }),
        }
    }

    /// `None` unless a route takes the connection before any request is read.
    fn predict_relay(&self, peer: &Peer, name: &str) -> Option<Prediction> {
        let matches = self.router.matches(peer.port_id, peer.over_tls, name);
        let is_relayed = peer.over_tls || peer.port_id.is_some();
        let decision = decide_relay(self, &matches, &mut Work::default()).filter(|_| is_relayed)?;
        let target = decision.target.clone();
        Some(Prediction {
            tenant: Some(decision.tenant.clone()),
            route: Some(Route {
                path: String::new(),
                matching: PathMatch::Connection,
                target: target.clone(),
                conditions: None,
            }),
            target: Some(target),
            key_pair: decision.terminates.then(|| self.key_pair(peer.port_id, name)).flatten(),
            path: Vec::new(),
            outcome: decision
                .backend
                .and_then(|it| if it.endpoints.is_empty() { Err(Failure::NoEndpoints) } else { Ok(None) }),
            reply: None,
            rewritten: None,
        })
    }

    fn evaluate(&self, mut evaluation: Evaluation, head: &RequestHead) -> (Option<Reply>, Option<Vec<u8>>) {
        let body_length = head.fields.get(Header::ContentLength).and_then(parse_length);
        let circumstances = GuardInputs { https_port: self.https_port(), body_length, was_named: true };
        match evaluation.guard(head, &circumstances).and_then(|()| Ok(evaluation.forward(head, false, UNIX_EPOCH)?)) {
            Ok(forwarded) => (None, forwarded.edits.target().map(<[u8]>::to_vec)),
            Err(reply) => (Some(reply), None),
        }
    }

    fn key_pair(&self, port_id: Option<PortId>, name: &str) -> Option<Name> {
        let candidate = |key_pair: &Name| match &**self.config.key_pairs.get(key_pair)? {
            KeyPair::Pem { chain, .. } => {
                Some(Candidate { key_pair: key_pair.clone(), names: CertificateNames::of_pem(chain) })
            }
            KeyPair::Broken => None,
        };
        let default = self.config.settings.default_key_pair.as_ref().and_then(candidate);
        let matches = self.router.matches(port_id, true, name);
        choose_certificate(name, matches.key_pairs().filter_map(candidate), default).map(|chosen| chosen.key_pair)
    }
}

impl Environment for DryRun<'_> {
    type Backend = Backend;

    fn router(&self) -> &Router {
        &self.router
    }

    fn globals(&self) -> &Globals {
        &self.globals
    }

    fn https_port(&self) -> Option<u16> {
        self.serves_https.then_some(usual_port(true))
    }

    fn has_key_pair(&self, name: &Name) -> bool {
        self.config.key_pairs.get(name).is_some_and(|pair| **pair != KeyPair::Broken)
    }

    fn backend(&self, name: &Name) -> Option<&Backend> {
        self.config.backends.get(name).map(Arc::as_ref)
    }

    fn has_endpoints(&self, backend: &Name) -> bool {
        self.backend(backend).is_some_and(|backend| !backend.endpoints.is_empty())
    }

    fn now(&self) -> SystemTime {
        UNIX_EPOCH
    }

    /// The luckiest, so that a failure is predicted only if every request would fail.
    fn choose_share<'s>(&self, shares: &'s [Share]) -> Option<&'s Share> {
        let has_endpoints = |share: &Share| share.backend.as_ref().map(|name| self.has_endpoints(name));
        shares.iter().filter(|share| share.weight > 0).max_by_key(|share| has_endpoints(share))
    }
}

impl AsRef<CertificateNames> for Candidate {
    fn as_ref(&self) -> &CertificateNames {
        &self.names
    }
}
