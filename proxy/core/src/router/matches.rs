//! The patterns that match one host name on one port, and what follows from them.

use evenkeel_config::{Action, Handshake, HostPattern, ListenPort, Listener, Name, Route, Site, Target, WildcardDepth};
use smallvec::SmallVec;

use super::{Host, Hosts, Router};
use crate::work::Work;

pub struct Matches<'a, 'n> {
    pub(super) router: &'a Router,
    /// `None` once the port has closed.
    pub(super) listen_port: Option<ListenPort>,
    pub(super) name: &'n str,
    /// Most specific first.
    patterns: SmallVec<[Pattern<'a>; 4]>,
}

/// Where a request goes.
#[derive(Clone, Copy)]
pub struct RouteMatch<'a> {
    /// Whose route it is.
    pub tenant: &'a Name,
    pub target: &'a Target,
    /// `None` where the target is a fallback.
    pub route: Option<&'a Route>,
    pub(crate) host: &'a Host,
}

#[derive(Clone, Copy)]
struct Pattern<'a> {
    host: &'a Host,
    /// It belongs to another port, so only its grants count here.
    is_foreign: bool,
}

fn suffixes(name: &str) -> impl Iterator<Item = &str> {
    memchr::memchr_iter(b'.', name.as_bytes()).map(|dot| &name[dot + 1..])
}

impl<'a, 'n> Matches<'a, 'n> {
    pub(super) fn new(
        router: &'a Router,
        listen_port: Option<ListenPort>,
        name: &'n str,
        own: Option<&'a Hosts>,
        foreign: Option<&'a Hosts>,
    ) -> Self {
        let mut patterns = SmallVec::new();
        let mut add = |find: &dyn Fn(&'a Hosts) -> Option<&'a Host>| {
            for (hosts, is_foreign) in [(own, false), (foreign, true)] {
                if let Some(host) = hosts.and_then(find).filter(|host| !is_foreign || !host.config.grants.is_empty()) {
                    patterns.push(Pattern { host, is_foreign });
                }
            }
        };
        add(&|hosts| hosts.exact.get(name).map(AsRef::as_ref));
        for (depth, suffix) in suffixes(name).enumerate() {
            if depth == 0 {
                add(&|hosts| hosts.one_label.get(suffix).map(AsRef::as_ref));
            }
            add(&|hosts| hosts.any_labels.get(suffix).map(AsRef::as_ref));
        }
        add(&|hosts| hosts.any.as_deref());
        Self { router, listen_port, name, patterns }
    }

    pub fn name(&self) -> &'n str {
        self.name
    }

    /// Whether any pattern names it, or a domain above it.
    pub fn is_named(&self) -> bool {
        let any = self.router.main.any.as_deref();
        self.patterns.iter().any(|pattern| !any.is_some_and(|any| std::ptr::eq(any, pattern.host)))
    }

    /// What its holders ask of a handshake, each by its most specific site. The first chooses the versions.
    pub fn handshake(&self) -> Handshake {
        let own = self.holders().into_iter().filter_map(|holder| Some(self.sites(holder).next()?.handshake));
        let merge = |first: Handshake, next: Handshake| Handshake {
            asks_for_certificate: first.asks_for_certificate || next.asks_for_certificate,
            ..first
        };
        own.reduce(merge).unwrap_or_default()
    }

    /// Whether the platform team has given this path to someone.
    pub fn is_granted(&self, key: &[u8]) -> bool {
        self.grantee(key).is_some()
    }

    /// The tenant whose path this is. Only it may serve it, with its guests and the owners of the Gateways it uses.
    pub fn owner(&self, key: &[u8]) -> Option<&'a Name> {
        self.grantee(key).or_else(|| self.claimed()?.config.claimant.as_ref())
    }

    /// The tenant that would serve this path, as far as that can be told without the rest of the request.
    pub fn expected(&self, key: &[u8]) -> Option<Option<&'a Name>> {
        match self.claimed().filter(|host| !host.config.guests.is_empty() && self.grantee(key).is_none()) {
            None => Some(self.owner(key)),
            Some(host) => match &host.config.sites[..] {
                [only] => Some(Some(&only.tenant)),
                _ => None,
            },
        }
    }

    /// Who pays while only the host is known.
    pub fn payer(&self) -> Option<&'a Name> {
        self.expected(b"").flatten().filter(|_| !self.is_shared()).or_else(|| self.holders().first().copied())
    }

    /// Whether it takes a request to tell the tenant.
    pub fn is_shared(&self) -> bool {
        let owner = self.owner(b"");
        self.expected(b"").is_none() || self.holders().into_iter().any(|holder| Some(holder) != owner)
    }

    /// Whether a route may serve a path that is not its tenant's.
    pub(super) fn admits_other(&self, key: &[u8], candidate: RouteMatch<'a>, work: &mut Work) -> bool {
        let RouteMatch { tenant, target, host, .. } = candidate;
        if !target.for_any_owner {
            work.add(8 * host.config.guests.len() + 32 * self.patterns.len());
            return host.config.guests.contains(tenant)
                && self.grantee(key).is_none()
                && self.claimed().is_some_and(|claimed| std::ptr::eq(claimed, host));
        }
        let sites: usize = self.own().map(|host| 4 + host.config.sites.len()).sum();
        work.add(32 * sites);
        let claimant = self.spoken_for().next().and_then(|pattern| pattern.claimant());
        if claimant == Some(tenant) && self.grantee(key).is_none() {
            return true;
        }
        let holders = self.owner(key).map_or_else(|| self.holders(), |owner| vec![owner]);
        let is_redirect = matches!(target.action, Action::Redirect(_));
        let conditions = candidate.route.and_then(|route| route.conditions.as_deref());
        conditions.iter().flat_map(|conditions| &conditions.listeners).any(|listener| {
            work.add(64);
            let Some(key_pairs) = self.key_pairs_of(listener) else { return false };
            work.add(32 * sites * holders.len());
            let would_loop = is_redirect && !key_pairs.is_empty();
            !would_loop
                && holders.iter().flat_map(|holder| self.sites(holder)).any(|it| it.listeners.contains(listener))
        })
    }

    /// Differs once anything has changed that a search among these depends on.
    pub(super) fn versions(&self) -> impl Iterator<Item = u64> {
        std::iter::once(self.router.version).chain(self.patterns.iter().map(|pattern| pattern.host.version))
    }

    /// Only one tenant's: a path that it does not route never falls through to another's wildcard.
    pub fn sites(&self, tenant: &'a str) -> impl Iterator<Item = &'a Site> {
        self.own().filter_map(move |host| host.site(tenant))
    }

    /// Best first. A listener gives the name a certificate only if its holders use that listener, or own it.
    pub fn key_pairs(&self) -> impl Iterator<Item = &'a Name> {
        let holders = self.holders();
        let of_site = |site: &'a Site| {
            site.key_pairs.iter().chain(site.listeners.iter().filter_map(|name| self.key_pairs_of(name)).flatten())
        };
        let used = holders.clone().into_iter().flat_map(|holder| self.sites(holder)).flat_map(of_site);
        used.chain(self.owned_listeners(holders).flat_map(|listener| &listener.key_pairs))
    }

    /// Those of its holders that match the name, or with no holders anyone's. The most specific comes first.
    pub(super) fn owned_listeners(&self, holders: Vec<&'a Name>) -> impl Iterator<Item = &'a Listener> {
        let wildcard = |suffix: &str| HostPattern::Wildcard { suffix: suffix.into(), depth: WildcardDepth::AnyLabels };
        let patterns = std::iter::once_with(|| HostPattern::Exact(self.name.into()))
            .chain(suffixes(self.name).map(wildcard))
            .chain([HostPattern::Any]);
        let listeners =
            patterns.filter_map(|pattern| self.router.listeners_by_place.get(&(self.listen_port?, pattern)));
        listeners.map(AsRef::as_ref).filter(move |listener| holders.is_empty() || holders.contains(&&listener.tenant))
    }

    /// Its grantees, best first, or with none its claimant.
    pub(super) fn holders(&self) -> Vec<&'a Name> {
        let mut holders = Vec::new();
        for Pattern { host, .. } in &self.patterns {
            holders.extend(host.config.grants.iter().map(|grant| &grant.tenant));
            if let Some(whole) = host.grantee(b"") {
                holders.insert(0, whole);
                break;
            }
        }
        if holders.is_empty() {
            holders.extend(self.claimed().and_then(|host| host.config.claimant.as_ref()));
        }
        holders
    }

    /// `None` unless the listener takes this name on this port.
    pub(super) fn listener_named(&self, name: &Name) -> Option<&'a Listener> {
        let listener = self.router.listeners.get(name)?;
        listener.takes(self.listen_port?, self.name).then_some(listener)
    }

    fn key_pairs_of(&self, listener: &Name) -> Option<&'a [Name]> {
        Some(&self.listener_named(listener)?.key_pairs)
    }

    /// Whether Ingresses are served there too.
    pub(super) fn is_on_own_port(&self) -> bool {
        matches!(self.listen_port, Some(ListenPort::Http | ListenPort::Https))
    }

    pub(super) fn own(&self) -> impl Iterator<Item = &'a Host> {
        self.patterns.iter().filter(|pattern| !pattern.is_foreign).map(|pattern| pattern.host)
    }

    fn grantee(&self, key: &[u8]) -> Option<&'a Name> {
        self.patterns.iter().find_map(|pattern| pattern.host.grantee(key))
    }

    /// The pattern whose claim counts. A name that is granted even in part does not fall to a broader one.
    fn claimed(&self) -> Option<&'a Host> {
        let firm = self
            .spoken_for()
            .find(|Pattern { host, .. }| !host.has_provisional_claim || !host.config.grants.is_empty());
        let firm = firm.filter(|pattern| pattern.claimant().is_some());
        firm.or_else(|| self.spoken_for().next()).filter(|pattern| !pattern.is_foreign).map(|pattern| pattern.host)
    }

    fn spoken_for(&self) -> impl Iterator<Item = Pattern<'a>> {
        let patterns = self.patterns.iter().copied();
        patterns.filter(|Pattern { host, .. }| host.config.claimant.is_some() || !host.config.grants.is_empty())
    }
}

impl<'a> Pattern<'a> {
    fn claimant(self) -> Option<&'a Name> {
        self.host.config.claimant.as_ref().filter(|_| !self.is_foreign)
    }
}
