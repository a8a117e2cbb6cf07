//! All that is known of one request. Serialized, this is the JSON that scripts read.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use evenkeel_compiler::Term;
use evenkeel_compiler::decode::{Kind, Object, ObjectId, Port};
use evenkeel_config::{Action, BackendProtocol, Name, PathMatch, RegexCondition, RegexSubject, Route, RoutePolicy};
use evenkeel_core::decide::Answer;
use evenkeel_core::explain::{DryRun, Prediction};
use evenkeel_core::failure::Failure;
use evenkeel_core::features::redirect;
use evenkeel_core::policy::Policy;
use evenkeel_core::regexes::Regexes;
use evenkeel_core::reply::Reply;
use serde::{Serialize, Serializer};

use super::request::Question;

use super::world::World;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Explanation {
    pub(super) request: String,
    /// For a port that a Gateway has opened.
    pub(super) node_port: Option<u16>,
    /// The proxy's own answer. With none, the request goes to a backend.
    pub(super) status: Option<u16>,
    pub(super) outcome: String,
    pub(super) route: Option<String>,
    pub(super) matched: Option<String>,
    pub(super) tenant: Option<Name>,
    pub(super) tenant_from: Option<String>,
    pub(super) certificate: Option<String>,
    pub(super) filters: Vec<String>,
    /// The path and query that the backend gets, where ingress-nginx's rules change them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) rewritten: Option<String>,
    pub(super) backends: Vec<Backend>,
    #[serde(serialize_with = "by_name")]
    pub(super) policy: Vec<Term>,
    #[serde(serialize_with = "by_name")]
    pub(super) timeouts: Vec<Term>,
    pub(super) notes: Vec<String>,
    /// What could make it otherwise, for a caller who may read only one namespace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) unseen: Vec<String>,
    #[serde(skip)]
    pub(super) source: Option<ObjectId>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Backend {
    /// `NAMESPACE/NAME:PORT`. With none, its share of the requests fails.
    pub(super) service: Option<String>,
    pub(super) share: f64,
    pub(super) protocol: Option<String>,
    pub(super) endpoints: Vec<SocketAddr>,
    pub(super) external_name: Option<Name>,
    pub(super) filters: Vec<String>,
}

impl Explanation {
    pub(super) fn new(world: &World, question: &Question) -> Result<Self> {
        let (config, request) = (world.config(), question.request()?);
        let dry_run = DryRun::new(config, world.serves_https);
        let predictions = question.ports(config)?.into_iter().map(|port| (port, dry_run.predict(&request, port)));
        let (node_port, prediction) =
            predictions.min_by_key(|(_, prediction)| prediction.target.is_none()).context("no port takes it")?;
        let source =
            prediction.target.as_ref().and_then(|target| world.compiler().source_named(&target.source).cloned());
        let mut explanation = Self {
            request: format!("{} {}", request.method(), request.uri()),
            node_port,
            route: source.as_ref().map(ObjectId::to_string),
            matched: prediction
                .target
                .as_ref()
                .map(|_| prediction.route.as_ref().map_or("its default backend".to_owned(), matched)),
            tenant: prediction.tenant.clone(),
            tenant_from: prediction
                .tenant
                .as_ref()
                .map(|tenant| tenant_from(world.compiler().policy_of_tenant(tenant), source.as_ref())),
            certificate: question.over_tls().then(|| {
                prediction
                    .key_pair
                    .as_ref()
                    .map_or("none for this host".to_owned(), |secret| format!("Secret {secret}"))
            }),
            notes: world.notes_on(source.as_ref(), request.uri().host().unwrap_or_default()),
            source,
            ..Self::default()
        };
        explanation.follow(world, &prediction);
        if let Some(terms) = prediction.tenant.as_ref().and_then(|name| world.compiler().terms_named(name)) {
            let target = prediction.target.as_ref();
            explanation.policy = terms.of_policies();
            // Those that it lists are for requests.
            if !is_relayed(&prediction) {
                explanation.timeouts = terms.timeouts(
                    target.and_then(|target| target.profile.as_deref()),
                    target.and_then(|target| target.policy.as_deref()),
                    explanation.route.as_deref().unwrap_or_default(),
                );
            }
        }
        Ok(explanation)
    }

    fn follow(&mut self, world: &World, prediction: &Prediction) {
        let action = prediction.target.as_ref().map(|target| &target.action);
        self.filters = edits(prediction.target.as_ref().and_then(|target| target.policy.as_deref()), &prediction.path);
        self.rewritten = prediction.rewritten.as_ref().map(|target| String::from_utf8_lossy(target).into_owned());
        let options = prediction.target.as_ref().and_then(|target| target.policy.as_ref()?.options.as_ref());
        match action {
            Some(Action::Forward(name)) => {
                let canary = options.and_then(|options| options.canary.as_deref());
                let share = canary.map_or(0.0, |it| (f64::from(it.weight) / f64::from(it.total_weight)).min(1.0));
                self.backends.push(Backend::new(world, Some(name), 1.0 - share, Vec::new()));
                self.backends.extend(canary.map(|it| Backend::new(world, Some(&it.backend), share, Vec::new())));
            }
            Some(Action::Split(shares)) => {
                let total = shares.iter().map(|share| f64::from(share.weight)).sum::<f64>().max(1.0);
                self.backends.extend(shares.iter().map(|share| {
                    let filters = edits(share.policy.as_deref(), &prediction.path);
                    Backend::new(world, share.backend.as_ref(), f64::from(share.weight) / total, filters)
                }));
            }
            _ => {}
        }
        // Only the operator knows what such a name resolves to.
        let is_external = self.backends.iter().any(|backend| backend.external_name.is_some());
        let is_relayed = is_relayed(prediction);
        (self.status, self.outcome) = match (&prediction.outcome, action) {
            (Err(failure), _) if is_relayed && !is_external => (None, format!("reset: {}", failure.label())),
            _ if let Some(reply) = &prediction.reply => (Some(reply.head.status.as_u16()), outcome_of(reply)),
            (Ok(Some(Answer::Health)), _) => (Some(200), "answered as a health check".to_owned()),
            (Ok(Some(Answer::RedirectToHttps)), _) => (Some(308), "redirected to HTTPS".to_owned()),
            (Err(failure), _) if !(is_external && *failure == Failure::NoEndpoints) => {
                (Some(failure.status().as_u16()), format!("refused: {}", failure.label()))
            }
            (_, Some(Action::Redirect(redirect))) => {
                (Some(redirect.status), redirect::describe(redirect, &prediction.path))
            }
            _ if is_relayed => (None, "relayed".to_owned()),
            _ => (None, "forwarded".to_owned()),
        };
    }
}

impl Backend {
    fn new(world: &World, name: Option<&Name>, share: f64, filters: Vec<String>) -> Self {
        let Some((name, backend)) = name.and_then(|name| world.config().backends.get_key_value(name)) else {
            return Self { share, ..Self::default() };
        };
        let origin = world.compiler().backend_named(name);
        let service = origin.map(|(service, port)| match port {
            Port::Number(number) => format!("{service}:{number}"),
            Port::Name(name) => format!("{service}:{}", name.escape_debug()),
            Port::First => service.to_string(),
        });
        let external_name = match origin.and_then(|(service, _)| world.object(&Kind::Service.id(service.clone()))) {
            Some(Object::Service(service)) if world.allows_external_names => service.external_name.clone(),
            _ => None,
        };
        let version = match backend.protocol {
            BackendProtocol::Http1 => "HTTP/1.1",
            BackendProtocol::Http2 => "HTTP/2",
            BackendProtocol::Tcp => "TCP",
            BackendProtocol::Udp => "UDP",
        };
        let security = match &backend.tls {
            Some(tls) if tls.authorities.is_some() => " over TLS",
            Some(_) => " over TLS, not verified",
            None => "",
        };
        let (protocol, endpoints) = (Some(format!("{version}{security}")), backend.endpoints.clone());
        Self { service, share, protocol, endpoints, external_name, filters }
    }
}

fn is_relayed(prediction: &Prediction) -> bool {
    prediction.route.as_ref().is_some_and(|route| route.matching == PathMatch::Connection)
}

fn outcome_of(reply: &Reply) -> String {
    match (reply.failure, reply.head.fields.get("location")) {
        (Some(failure), _) => format!("refused: {}", failure.label()),
        (None, Some(location)) => format!("redirected to {}", String::from_utf8_lossy(location)),
        (None, None) => "answered by the route's own rules".to_owned(),
    }
}

fn tenant_from(policy: Option<&Name>, source: Option<&ObjectId>) -> String {
    match (policy, source) {
        (Some(policy), Some(route)) => format!("TenantPolicy {policy} has the namespace {}", route.name.namespace),
        (None, Some(_)) => "no TenantPolicy has the namespace".to_owned(),
        (_, None) => "it holds the host".to_owned(),
    }
}

fn matched(route: &Route) -> String {
    let how = match route.matching {
        PathMatch::Exact => "path",
        PathMatch::Prefix => "prefix",
        PathMatch::Start => "any path that begins with",
        PathMatch::Regex | PathMatch::Search => "regular expression",
        PathMatch::Connection => return "the whole connection".to_owned(),
    };
    let mut parts = vec![format!("{how} {}", route.path)];
    if let Some(conditions) = &route.conditions {
        parts.extend(conditions.method.iter().map(|method| format!("method {method}")));
        parts.extend(conditions.last_segment.iter().map(|method| format!("gRPC method {method}")));
        parts.extend(conditions.headers.iter().map(|(name, value)| format!("header {name}: {value}")));
        parts.extend(conditions.query.iter().map(|(name, value)| format!("query {name}={value}")));
        parts.extend(conditions.regexes.iter().map(|RegexCondition { subject, regex }| match subject {
            RegexSubject::Path => format!("path matching {regex}"),
            RegexSubject::Header(name) => format!("header {name} matching {regex}"),
            RegexSubject::Parameter(name) => format!("query {name} matching {regex}"),
        }));
    }
    parts.join(", ")
}

fn edits(policy: Option<&RoutePolicy>, path: &[u8]) -> Vec<String> {
    policy.map(|policy| Policy::new(policy, &mut Regexes::default()).describe(path)).unwrap_or_default()
}

fn by_name<S: Serializer>(terms: &[Term], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(terms.iter().map(|term| (&term.name, term)))
}
