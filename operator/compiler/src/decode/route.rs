//! The one form that an Ingress and each kind of Gateway route all take.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evenkeel_config::{
    Conditions, ExternalAuth, HostPattern, Name, PathMatch, Redirect, RoutePolicy, WildcardDepth, host,
};

use super::{Annotations, Guard, ObjectName, ParentRef, Problem};

/// A tenant's for one host.
pub(crate) const MAX_KEY_PAIRS: usize = 8;
pub(super) const MAX_PATH: usize = 1024;
/// What a match takes in a host's configuration besides its own text and its rule's.
const MATCH_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct RouteSpec {
    /// In seconds. One from a file, which has no age, counts as the newest.
    pub created: i64,
    pub binding: Binding,
    /// For each host that it names, or under `None` for all that its listeners give it.
    pub rules: BTreeMap<Option<HostPattern>, Vec<Rule>>,
    /// For requests to its hosts that no rule of any object takes. It has no matches.
    pub default_rule: Option<Box<Rule>>,
    /// The host patterns that it names, each with the first field that does.
    pub host_fields: Vec<(HostPattern, String)>,
    pub certificates: Vec<Certificate>,
    pub annotations: Annotations,
    /// Those that can be seen in the object alone.
    pub problems: Vec<Problem>,
}

/// What decides whether it is ours, and where it is served.
#[derive(Clone, Debug, PartialEq)]
pub enum Binding {
    /// An IngressClass, or with `None` the default one.
    Class(Option<Name>),
    Gateways(Vec<ParentRef>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: Option<String>,
    pub matches: Vec<Match>,
    pub policy: Option<Box<RoutePolicy>>,
    pub effect: Effect,
    pub helpers: Vec<Helper>,
    /// It may be there to keep callers out: by a filter, by having no backend, or by its object's annotations.
    pub is_guarded: bool,
    /// Its owner may mean it to cover requests that none of its matches does here.
    pub has_unknown_reach: bool,
    /// About what each of its matches adds to a host's configuration, besides its own text.
    pub bytes: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Match {
    pub field: String,
    pub path: String,
    pub matching: PathMatch,
    /// Its `pathType` leaves it to the controller.
    pub is_implementation_specific: bool,
    /// The same for every spelling of the path.
    pub key: Vec<u8>,
    /// With none, it has its path to itself. With some, even empty ones, it shares the path with others that have.
    pub conditions: Option<Box<Conditions>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// With no backend behind it, it answers 503.
    Forward(BackendRef),
    /// By weight. A share with no backend behind it answers 500.
    Split(Vec<BackendRef>),
    Redirect(Redirect),
    /// Unless its policy answers first.
    NotFound,
    /// It keeps its matches, so that their requests do not reach a broader rule.
    Unsupported,
    /// The same, for want of a guard. It answers 503.
    Closed,
}

/// A backend that works on a rule's requests besides their own. Its name is known only once its tenant is.
#[derive(Clone, Debug, PartialEq)]
pub struct Helper {
    pub backend: BackendRef,
    pub task: HelperTask,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HelperTask {
    /// So many of so many requests.
    Mirror(u32, u32),
    /// With its destination yet to be set.
    Authorize(Arc<ExternalAuth>),
    /// For these statuses.
    ErrorPages(Vec<u16>),
}

/// What a backend is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Requests,
    /// HTTP/2, whatever its Service says.
    Grpc,
    /// Requests, to which an Ingress's annotations about its backends do not apply.
    Subrequests,
    Tcp,
    Udp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BackendRef {
    pub name_field: String,
    pub port_field: String,
    pub purpose: Purpose,
    pub weight: u32,
    pub service: Result<(ObjectName, Port), Problem>,
    pub policy: Option<Arc<RoutePolicy>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    Number(u16),
    Name(Name),
    /// Of its Service.
    First,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Certificate {
    pub field: String,
    /// When empty, the hosts of all the rules.
    pub(crate) hosts: BTreeSet<HostPattern>,
    pub secret: Option<Name>,
}

impl RouteSpec {
    /// With no rule.
    pub fn new(created: i64, binding: Binding) -> Self {
        Self {
            created,
            binding,
            rules: BTreeMap::new(),
            default_rule: None,
            host_fields: Vec::new(),
            certificates: Vec::new(),
            annotations: Annotations::default(),
            problems: Vec::new(),
        }
    }

    pub fn parents(&self) -> &[ParentRef] {
        if let Binding::Gateways(parents) = &self.binding { parents } else { &[] }
    }

    pub fn hostnames(&self) -> impl Iterator<Item = &HostPattern> {
        self.host_fields.iter().map(|(host, _)| host)
    }

    /// Every host that it has a say in by itself. A default backend has one in the hosts that nobody routes.
    pub fn own_hosts(&self) -> impl Iterator<Item = &HostPattern> {
        let unrouted = self.default_rule.as_ref().map(|_| &HostPattern::Any);
        let certified = self.certificates.iter().flat_map(|certificate| &certificate.hosts);
        self.rules.keys().flatten().chain(certified).chain(unrouted)
    }

    /// `None` unless it asks for the host outright, and not only by a certificate or by a default backend beside rules.
    pub fn rules_for(&self, host: &HostPattern) -> Option<&[Rule]> {
        let rules = self.rules.get(&None).or_else(|| self.rules.get(&Some(host.clone())));
        let is_all_default = *host == HostPattern::Any && self.rules.is_empty() && self.default_rule.is_some();
        rules.map(Vec::as_slice).or(is_all_default.then_some(&[]))
    }

    pub fn all_rules(&self) -> impl Iterator<Item = &Rule> + Clone {
        self.rules.values().flatten().chain(self.default_rule.as_deref())
    }

    pub fn matches(&self) -> impl Iterator<Item = (&Rule, &Match)> {
        self.all_rules().flat_map(|rule| rule.matches.iter().map(move |matched| (rule, matched)))
    }

    /// About what its matches take in a proxy's configuration, once each.
    pub fn bytes(&self) -> usize {
        let of_match = |(rule, matched): (&Rule, &Match)| {
            let pairs = matched.conditions.iter().flat_map(|it| it.headers.iter().chain(&it.query));
            let conditions: usize = pairs.map(|(name, value)| name.len() + value.len()).sum();
            let regexes = matched.conditions.iter().flat_map(|it| &it.regexes).map(|it| it.regex.len());
            MATCH_BYTES + rule.bytes + matched.path.len() + conditions + regexes.sum::<usize>()
        };
        self.matches().map(of_match).sum()
    }

    pub fn backends(&self) -> impl Iterator<Item = &BackendRef> {
        self.all_rules().flat_map(|rule| rule.backends().iter().chain(rule.helpers.iter().map(|it| &it.backend)))
    }

    pub fn has_valid_rule(&self) -> bool {
        self.all_rules()
            .any(|rule| !matches!(rule.effect, Effect::Unsupported | Effect::Closed) && !rule.matches.is_empty())
    }

    pub fn has_host_wide_guard(&self) -> bool {
        self.annotations.guard == Some(Guard::Hosts)
    }

    pub fn certificates_for(&self, host: &HostPattern) -> impl Iterator<Item = &Certificate> {
        let wildcard = match host {
            HostPattern::Exact(name) => name.split_once('.').map(|(_, suffix)| wildcard(suffix)),
            _ => None,
        };
        self.certificates.iter().filter(move |certificate| {
            certificate.hosts.contains(host)
                || wildcard.as_ref().is_some_and(|wildcard| certificate.hosts.contains(wildcard))
                || (certificate.hosts.is_empty() && self.rules_for(host).is_some())
        })
    }

    /// The field that brings it to a host.
    pub fn field_of(&self, host: &HostPattern) -> &str {
        let name = match host {
            HostPattern::Exact(name) | HostPattern::Wildcard { suffix: name, .. } => name,
            HostPattern::Any => "",
        };
        let is_same = |own: &HostPattern| own.to_string() == host.to_string();
        let find = |test: &dyn Fn(&HostPattern) -> bool| self.host_fields.iter().find(|(own, _)| test(own));
        find(&is_same).or_else(|| find(&|own| own.matches(name))).map_or("spec", |(_, field)| field)
    }
}

impl BackendRef {
    /// With a weight of 1, and one field for both its name and its port.
    pub fn new(field: &str, service: ObjectName, port: Port, purpose: Purpose) -> Self {
        let (name_field, port_field) = (field.to_owned(), field.to_owned());
        Self { name_field, port_field, purpose, weight: 1, service: Ok((service, port)), policy: None }
    }
}

impl Match {
    /// For whole connections. With `conditions`, it is a Gateway route's.
    pub fn of_connections(field: String, conditions: Option<Box<Conditions>>) -> Self {
        let (path, matching) = ("/".to_owned(), PathMatch::Connection);
        Self { field, path, matching, is_implementation_specific: false, key: Vec::new(), conditions }
    }
}

impl Rule {
    /// With no match.
    pub fn new(effect: Effect) -> Self {
        Self {
            name: None,
            matches: Vec::new(),
            policy: None,
            effect,
            helpers: Vec::new(),
            is_guarded: false,
            has_unknown_reach: false,
            bytes: 0,
        }
    }

    pub fn backends(&self) -> &[BackendRef] {
        match &self.effect {
            Effect::Forward(backend) => std::slice::from_ref(backend),
            Effect::Split(backends) => backends,
            Effect::Redirect(_) | Effect::NotFound | Effect::Unsupported | Effect::Closed => &[],
        }
    }
}

impl Certificate {
    /// For one that is among [`RouteSpec::certificates_for`] the host.
    pub fn is_by_wildcard(&self, host: &HostPattern) -> bool {
        !self.hosts.is_empty() && !self.hosts.contains(host)
    }
}

impl Port {
    /// With no quotes around a name.
    pub fn plain(&self) -> String {
        if let Self::Name(name) = self { name.to_string() } else { self.to_string() }
    }
}

impl std::fmt::Display for Port {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Name(name) => write!(out, "{name:?}"),
            Self::First => out.write_str("(first)"),
        }
    }
}

/// A wildcard is one label deep.
pub fn host_pattern(text: &str) -> Result<HostPattern, String> {
    if text.is_empty() {
        return Ok(HostPattern::Any);
    }
    let suffix = text.strip_prefix("*.");
    let name = host::dns_name(suffix.unwrap_or(text));
    let name = name.ok_or_else(|| format!("{text:?} must be a DNS name with no port, which may begin with \"*.\""))?;
    Ok(if suffix.is_some() { wildcard(&name) } else { HostPattern::Exact(name.into()) })
}

fn wildcard(suffix: &str) -> HostPattern {
    HostPattern::Wildcard { suffix: suffix.into(), depth: WildcardDepth::OneLabel }
}
