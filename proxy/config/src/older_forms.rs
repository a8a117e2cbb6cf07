//! The configuration as a proxy with fewer [features](crate::features) can take it. `None` where nothing would differ.

use std::sync::Arc;

use crate::{
    Action, Backend, BackendProtocol, Change, ClusterLimits, Handshake, Host, Limits, Listener, ListenerMode,
    PathMatch, Profile, Route, RoutePolicy, Sampling, Settings, Site, Target, Tenant, TlsOptions,
};

/// With no port, listener, backend or route that is not HTTP's. An Ingress's passthrough closes its site, since the
/// backend may be checking its clients in the handshake.
pub(crate) fn without_layer_4(change: &Change) -> Option<Change> {
    let is_relayed = |route: &Route| route.matching == PathMatch::Connection;
    match change {
        Change::Port(number, Some(port)) if port.is_relayed => Some(Change::Port(*number, None)),

        Change::Listener(name, Some(listener)) if listener.mode != ListenerMode::Http => {
            Some(Change::Listener(name.clone(), None))
        }
        Change::Backend(name, Some(backend))
            if matches!(backend.protocol, BackendProtocol::Tcp | BackendProtocol::Udp) =>
        {
            Some(Change::Backend(name.clone(), None))
        }
        _ => edit_sites(
            change,
            |site| site.routes.iter().any(is_relayed),
            |site| {
                let (relayed, mut routes): (Vec<_>, Vec<_>) =
                    std::mem::take(&mut site.routes).into_iter().partition(is_relayed);
                if let Some(passthrough) = relayed.iter().find(|route| route.conditions.is_none()) {
                    for route in routes.iter_mut().filter(|route| !route.path.starts_with(Route::ACME_CHALLENGES)) {
                        route.target = Target::refusing(passthrough.target.source.clone());
                    }
                }
                site.routes = routes.into();
            },
        ),
    }
}

/// No port has the number 0, so what takes its place changes nothing. Its listener counts as using `layer-4`.
pub(crate) fn without_udp_port(change: &Change) -> Option<Change> {
    matches!(change, Change::UdpPort(..)).then_some(Change::Port(0, None))
}

/// Its routes close all the same, by their guards.
pub(crate) fn without_client_certificate(change: &Change) -> Option<Change> {
    let Change::Listener(name, Some(listener)) = change else { return None };
    listener.client_certificate.as_ref()?;
    Some(Change::Listener(
        name.clone(),
        Some(Arc::new(Listener { client_certificate: None, ..Listener::clone(listener) })),
    ))
}

/// Such a route is left out. If it may be there to keep callers out, it closes all that its other conditions match.
pub(crate) fn without_regex_conditions(change: &Change) -> Option<Change> {
    let has_regexes = |route: &Route| route.conditions.as_ref().is_some_and(|it| !it.regexes.is_empty());
    edit_sites(
        change,
        |site| site.routes.iter().any(has_regexes),
        |site| {
            let is_guard = |target: &Target| target.is_guarded() || target.action == Action::Split(Box::default());
            let mut routes = Vec::from(std::mem::take(&mut site.routes));
            routes.retain(|route| !has_regexes(route) || is_guard(&route.target));
            for route in routes.iter_mut().filter(|route| has_regexes(route)) {
                route.target = Target::refusing(route.target.source.clone());
                if let Some(conditions) = &mut route.conditions {
                    conditions.regexes.clear();
                    conditions.seniority = 0;
                }
            }
            site.routes = routes.into();
        },
    )
}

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
            if !tls.options.subject_names.is_empty() {
                return Some(Change::Backend(name.clone(), None));
            }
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
    let plain = || Arc::new(Tenant { timeout_ceilings: Profile::default(), ..Tenant::clone(tenant) });
    (tenant.timeout_ceilings != Profile::default()).then(|| Change::Tenant(name.clone(), Some(plain())))
}

fn edit_sites(change: &Change, is_affected: impl Fn(&Site) -> bool, edit: impl Fn(&mut Site)) -> Option<Change> {
    let Change::Host(key, Some(host)) = change else { return None };
    let mut host = host.sites.iter().any(&is_affected).then(|| Host::clone(host))?;
    for site in host.sites.iter_mut().filter(|site| is_affected(site)) {
        edit(site);
    }
    Some(Change::Host(key.clone(), Some(Arc::new(host))))
}

/// With no limits, so that nothing is refused.
pub(crate) fn without_dry_run(change: &Change) -> Option<Change> {
    edit_tenant(change, |tenant| {
        let (limits, cluster_limits) = (Limits::default(), ClusterLimits::default());
        tenant.is_dry_run.then(|| Tenant { limits, cluster_limits, is_dry_run: false, ..tenant.clone() })
    })
}

/// The node may use all of each of the cluster's limits.
pub(crate) fn with_limits_per_node(change: &Change) -> Option<Change> {
    edit_tenant(change, |tenant| {
        let cluster = Some(tenant.cluster_limits).filter(|limits| *limits != ClusterLimits::default())?;
        let limits = Limits {
            connections: lower(tenant.limits.connections, cluster.connections),
            requests_per_second: lower(tenant.limits.requests_per_second, cluster.requests_per_second),
            request_burst: lower(tenant.limits.request_burst, cluster.requests_per_second),
            bytes_per_second: lower(tenant.limits.bytes_per_second, cluster.bytes_per_second),
            ..tenant.limits
        };
        Some(Tenant { limits, cluster_limits: ClusterLimits::default(), ..tenant.clone() })
    })
}

/// Zero is no limit.
fn lower<T: Copy + Default + Ord>(one: T, other: T) -> T {
    [one, other].into_iter().filter(|limit| *limit != T::default()).min().unwrap_or_default()
}

pub(crate) fn without_tracing(change: &Change) -> Option<Change> {
    match change {
        Change::Settings(settings) if settings.collector.is_some() => {
            Some(Change::Settings(Arc::new(Settings { collector: None, ..Settings::clone(settings) })))
        }
        _ => edit_tenant(change, |tenant| {
            (tenant.sampling != Sampling::default()).then(|| Tenant { sampling: Sampling::default(), ..tenant.clone() })
        }),
    }
}

fn edit_tenant(change: &Change, edit: impl FnOnce(&Tenant) -> Option<Tenant>) -> Option<Change> {
    let Change::Tenant(name, Some(tenant)) = change else { return None };
    Some(Change::Tenant(name.clone(), Some(Arc::new(edit(tenant)?))))
}
