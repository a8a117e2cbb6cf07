use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Conditions, Name, Redirect, RoutePolicy, Share, TlsVersions};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostKey {
    pub listener: Name,
    pub pattern: HostPattern,
}

/// Names are in the form that [`crate::host::canonical`] gives.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum HostPattern {
    Exact(Name),
    /// `*.shop.test` has the suffix `shop.test`.
    Wildcard {
        suffix: Name,
        depth: WildcardDepth,
    },
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WildcardDepth {
    OneLabel,
    AnyLabels,
}

/// Everything under one host pattern.
///
/// A request belongs to the tenant of the most specific grant that covers it, under any pattern that matches its host,
/// and failing that to the most specific claimant. Only that tenant's sites may serve it, and a claimant's guests'.
/// The exception is a route [for any owner](Target::for_any_owner).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Host {
    pub grants: Vec<Grant>,
    pub claimant: Option<Name>,
    /// Tenants whose routes here share what falls to this pattern's claimant.
    #[serde(rename = "lodgers", default, skip_serializing_if = "Vec::is_empty")]
    pub guests: Vec<Name>,
    /// Boxed, like the routes, since a vector that is deserialized has room for four.
    pub sites: Box<[Site]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub tenant: Name,
    /// `/` grants the whole name.
    pub path_prefix: String,
}

/// One tenant's routes and certificates under one host pattern.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Site {
    pub tenant: Name,
    pub routes: Box<[Route]>,
    /// For requests that no route matches.
    pub fallback: Option<Target>,
    /// A handshake takes the one that covers its server name best, or else the first.
    pub key_pairs: Vec<Name>,
    /// The listeners that it relies on: those of its routes that have certificates, which come after its own, and the
    /// plain ones of the other tenants' Gateways that its routes use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<Name>,
    /// Whether plain HTTP is redirected, once there is a certificate to redirect to.
    pub prefers_https: bool,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub handshake: Handshake,
}

/// How a handshake for a site's name differs from the usual.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Handshake {
    /// It is each route that checks the certificate, or refuses a request with none.
    pub asks_for_certificate: bool,
    pub versions: TlsVersions,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub path: String,
    pub matching: PathMatch,
    pub target: Target,
    /// Of the routes of one path, those with conditions are tried first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Box<Conditions>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PathMatch {
    Exact,
    /// By whole segments.
    Prefix,
    /// By characters, so that `/admin` covers `/admin.php`.
    Start,
    /// As [`crate::regex::of_path`] reads it. These are tried in their order, after exact paths. One gives way only to
    /// a prefix that is longer than its [literal start](crate::regex::literal_start).
    Regex,
    /// A regular expression as it stands, which gives way to no prefix.
    Search,
    /// It takes no request, but whole connections or UDP sessions. Its path is `/`.
    Connection,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    pub action: Action,
    /// Laid over the tenant's timeouts.
    pub profile: Option<Name>,
    /// Exempts this route from its host's redirect to HTTPS.
    pub allows_http: bool,
    /// Names the object that it comes from, in logs and as the key of its [`RouteLabels`].
    pub source: Name,
    #[serde(rename = "filters", default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<Arc<RoutePolicy>>,
    /// The route is that of its listeners' owner, and applies on each whichever tenant has the host name, provided that
    /// the tenant [relies on that listener](Site::listeners).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_any_owner: bool,
}

/// The metric labels of an object that routes come from. Traffic is counted by object only while it has these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouteLabels {
    pub tenant: Name,
    pub namespace: Name,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Forward(Name),
    /// The path stays taken, so that its requests do not reach a broader route.
    Refuse,
    /// By weight. With no weight at all, requests fail.
    Split(Box<[Share]>),
    Redirect(Box<Redirect>),
    /// Like `Refuse`, but the answer is that no route matches.
    NotFound,
}

impl PathMatch {
    pub fn is_regex(self) -> bool {
        matches!(self, Self::Regex | Self::Search)
    }
}

impl HostKey {
    /// The listener that stands for the proxy's own HTTP and HTTPS ports.
    pub const MAIN_LISTENER: &str = "main";

    pub fn main(pattern: HostPattern) -> Self {
        Self { listener: Self::MAIN_LISTENER.into(), pattern }
    }
}

impl Host {
    /// Whether the claimant has nothing here but routes for any owner. Such a claim lets those routes serve, and
    /// leaves the name to whoever has a broader pattern.
    pub fn has_provisional_claim(&self) -> bool {
        let site = self.sites.iter().find(|site| Some(&site.tenant) == self.claimant.as_ref());
        self.guests.is_empty()
            && site.is_some_and(|site| {
                site.fallback.is_none()
                    && !site.routes.is_empty()
                    && site.routes.iter().all(|route| route.target.for_any_owner)
            })
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.sites.iter().flat_map(Site::targets)
    }

    pub(crate) fn targets_mut(&mut self) -> impl Iterator<Item = &mut Target> {
        let sites = self.sites.iter_mut();
        sites.flat_map(|site| site.routes.iter_mut().map(|route| &mut route.target).chain(&mut site.fallback))
    }
}

impl Site {
    /// With no routes and no certificates.
    pub fn new(tenant: Name) -> Self {
        Self {
            tenant,
            routes: Box::default(),
            fallback: None,
            key_pairs: Vec::new(),
            listeners: Vec::new(),
            prefers_https: false,
            handshake: Handshake::default(),
        }
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.routes.iter().map(|route| &route.target).chain(&self.fallback)
    }
}

impl Route {
    /// A certificate authority asks for paths under this over plain HTTP, before there is a certificate.
    pub const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";
}

impl Target {
    /// It answers 503, and uses nothing that a proxy could lack.
    pub fn refusing(source: Name) -> Self {
        Self { action: Action::Refuse, profile: None, allows_http: false, source, policy: None, for_any_owner: false }
    }

    pub fn backends(&self) -> impl Iterator<Item = &Name> {
        let (one, shares) = match &self.action {
            Action::Forward(name) => (Some(name), &[][..]),
            Action::Split(shares) => (None, &shares[..]),
            Action::Refuse | Action::Redirect(_) | Action::NotFound => (None, &[][..]),
        };
        let others = self.policy.iter().flat_map(|policy| policy.backends());
        one.into_iter().chain(shares.iter().filter_map(|share| share.backend.as_ref())).chain(others)
    }

    /// Whether it keeps out some callers, or all.
    pub fn is_guarded(&self) -> bool {
        self.action == Action::Refuse || self.policy.as_ref().is_some_and(|policy| policy.guards.is_some())
    }
}

impl HostPattern {
    pub fn matches(&self, host: &str) -> bool {
        match self {
            Self::Exact(name) => **name == *host,
            Self::Wildcard { suffix, depth } => {
                let labels = host.strip_suffix(&**suffix).and_then(|labels| labels.strip_suffix('.'));
                labels.is_some_and(|labels| *depth == WildcardDepth::AnyLabels || !labels.contains('.'))
            }
            Self::Any => true,
        }
    }
}

impl std::fmt::Display for HostPattern {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exact(name) => out.write_str(name),
            Self::Wildcard { suffix, .. } => write!(out, "*.{suffix}"),
            Self::Any => out.write_str("*"),
        }
    }
}
