//! The configuration as a proxy with fewer [features](crate::features) can take it. `None` where nothing would differ.

use std::sync::Arc;

use crate::{
    Action, Backend, Change, Handshake, Host, PathMatch, Profile, Route, RoutePolicy, Settings, Site, Target, Tenant,
    TlsOptions,
};

/// Each path is read as a prefix. If that loses requests for a guard, all of its tenant's routes on the host close.
pub(crate) fn with_plain_paths(change: &Change) -> Option<Change> {
    let is_plain = |route: &Route| matches!(route.matching, PathMatch::Exact | PathMatch::Prefix);
    let is_affected = |site: &Site| site.routes.iter().any(|it| !is_plain(it) || it.target.action == Action::NotFound);
    edit_sites(change, is_affected, |site| {
        let culprit = site.routes.iter().find(|route| !is_plain(route) && route.target.is_guarded());
        let closed = culprit.map(|route| Target::refusing(route.target.source.clone()));
        let mut routes = Vec::from(std::mem::take(&mut site.routes));
        routes.retain(|route| route.matching != PathMatch::Search);
        routes.retain(|route| route.target.action != Action::NotFound || route.target.is_guarded());
        for route in &mut routes {
            if !is_plain(route) {
                route.matching = PathMatch::Prefix;
            }
            if let Some(closed) = closed.as_ref().filter(|_| !route.path.starts_with(Route::ACME_CHALLENGES)) {
                route.target = closed.clone();
            } else if route.target.action == Action::NotFound {
                route.target.action = Action::Refuse;
            }
        }
        let rest = |target| Route { path: "/".to_owned(), matching: PathMatch::Prefix, target, conditions: None };
        site.routes = routes.into_iter().chain(closed.map(rest)).collect();
    })
}

pub(crate) fn without_options(target: &Target) -> Option<Target> {
    let policy = target.policy.as_deref()?;
    let redirects = policy.options.as_ref()?.https_redirect.is_some();
    let allows_http = target.allows_http && !redirects;
    let rest = Some(RoutePolicy { options: None, ..policy.clone() }).filter(|rest| *rest != RoutePolicy::default());
    Some(Target { policy: rest.map(Arc::new), allows_http, ..target.clone() })
}

/// With the usual handshakes on both sides, and none of the settings that come with ingress-nginx's classes.
pub(crate) fn with_plain_connections(change: &Change) -> Option<Change> {
    match change {
        Change::Settings(settings) if settings.answers_health_checks || !settings.proxy_protocol_peers.is_empty() => {
            let rest = Settings::clone(settings);
            let plain = Settings { answers_health_checks: false, proxy_protocol_peers: Vec::new(), ..rest };
            Some(Change::Settings(Arc::new(plain)))
        }
        Change::Backend(name, Some(backend)) => {
            let mut tls = backend.tls.clone().filter(|tls| tls.options != TlsOptions::default())?;
            tls.options = TlsOptions::default();
            Some(Change::Backend(name.clone(), Some(Arc::new(Backend { tls: Some(tls), ..Backend::clone(backend) }))))
        }
        _ => edit_sites(
            change,
            |site| site.handshake != Handshake::default(),
            |site| site.handshake = Handshake::default(),
        ),
    }
}

/// They matter only to a route's options.
pub(crate) fn without_set_timeouts(change: &Change) -> Option<Change> {
    let Change::Tenant(name, Some(tenant)) = change else { return None };
    let plain = || Arc::new(Tenant { set_timeouts: Profile::default(), ..Tenant::clone(tenant) });
    (tenant.set_timeouts != Profile::default()).then(|| Change::Tenant(name.clone(), Some(plain())))
}

fn edit_sites(change: &Change, is_affected: impl Fn(&Site) -> bool, edit: impl Fn(&mut Site)) -> Option<Change> {
    let Change::Host(key, Some(host)) = change else { return None };
    let mut host = host.sites.iter().any(&is_affected).then(|| Host::clone(host))?;
    for site in host.sites.iter_mut().filter(|site| is_affected(site)) {
        edit(site);
    }
    Some(Change::Host(key.clone(), Some(Arc::new(host))))
}
