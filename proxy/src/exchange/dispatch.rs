//! Decides whose request this is, and what is to be done with it.

use std::borrow::Cow;
use std::sync::Arc;

use evenkeel_cache::Shelf;
use evenkeel_config::{Action, Name, Share, host, path};
use http::header::HOST;
use http::{HeaderValue, Method, Request, Uri, Version};

use super::filters::{Chain, with_query};
use super::forward::Destination;
use super::record::Record;
use super::redirect::Location;
use crate::client::{Client, MAX_FIELDS};
use crate::failure::Failure;
use crate::headers::{self, forwarded};
use crate::observe::Entry;
use crate::router::Asked;
use crate::worker::{Tables, Terms};

/// What an exchange takes with it from routing.
pub(super) struct Case {
    pub(super) terms: Terms,
    pub(super) record: Record,
    pub(super) filters: Chain,
}

pub(super) enum Decision {
    /// With the host as the client spelled it.
    Forward {
        destination: Destination,
        host: HeaderValue,
        /// With the name of the backend, if the tenant has a cache.
        cache: Option<(Arc<Shelf>, Name)>,
    },
    Redirect(Location),
}

impl From<Terms> for Case {
    fn from(terms: Terms) -> Self {
        Self { terms, record: Record::default(), filters: Chain::default() }
    }
}

/// Leaves the request's target in origin form, with its dot segments resolved.
pub(super) fn decide<B>(client: &Client, request: &mut Request<B>) -> (Case, Result<Decision, Failure>) {
    let tables = client.payer.worker.tables();
    let mut case = Case::from(Terms { tenant: tables.unrouted.clone(), profile: None });
    case.record.entry = tables.settings.access_log.then(|| Box::new(Entry::new(client.peer.address, request).into()));
    let decision = route(client, &tables, request, &mut case);
    (case, decision)
}

fn route<B>(client: &Client, tables: &Tables, request: &mut Request<B>, case: &mut Case) -> Result<Decision, Failure> {
    let Case { terms, record, filters } = case;
    let sent_host = host_of(client, request)?;
    let host = sent_host.to_str().ok().and_then(host::canonical).ok_or(Failure::BadHost)?;
    let matches = tables.matches(&client.peer, &host);
    let resolved = origin_form(request.uri());
    let key = resolved.as_ref().and_then(|target| path::match_key(target.path()).ok());
    if request.version() == Version::HTTP_2 {
        headers::join_cookies(request.headers_mut());
    }
    let is_hidden = |name: &str| {
        tables.strip.request.contains(name.as_bytes())
            || forwarded::CLAIMS.contains(name.as_bytes())
                && !forwarded::is_trusted(client.peer.address, &tables.settings.trusted_peers)
    };
    let (tenant, target) = match key.as_deref() {
        Some(path_key) => {
            match matches.route(&Asked { request, host: sent_host.as_bytes(), path_key, is_hidden: &is_hidden }) {
                Some((tenant, target)) => (Some(tenant), Some(target)),
                None => (matches.expected(path_key).unwrap_or_else(|| matches.owner(path_key)), None),
            }
        }
        None => (matches.payer(), None),
    };
    terms.tenant = tables.tenant_or_unrouted(tenant).clone();

    if request.method() == Method::CONNECT || !headers::is_at_most_chunked(request.headers()) {
        return Err(Failure::Unsupported);
    }
    if request.headers().len() > MAX_FIELDS {
        return Err(Failure::HeadTooLarge);
    }
    key.ok_or(Failure::BadPath)?;
    *request.uri_mut() = resolved.ok_or(Failure::BadPath)?;
    if let Some(target) = target {
        record.route = tables.sources.get(&target.source).map(|(_, traffic)| traffic.clone());
        record.entry().into_iter().for_each(|mut entry| entry.route = Some(target.source.clone()));
    }

    if !client.peer.over_tls
        && !target.is_some_and(|target| target.allows_http)
        && tenant.and_then(|tenant| matches.sites(tenant).next()).is_some_and(|site| site.prefers_https)
        && let Some(location) = Location::secure(client, tables, &host, request)
    {
        return Ok(Decision::Redirect(location));
    }
    let target = target.ok_or(Failure::NoRoute)?;
    terms.profile = target.profile.as_ref().and_then(|name| tables.profiles.get(name)).cloned();
    filters.0[0] = target.filters.clone();
    let (name, backend) = match &target.action {
        Action::Forward(name) => tables.backends.get_key_value(name).ok_or(Failure::NoEndpoints)?,
        Action::Refuse => return Err(Failure::RouteRefused),
        Action::Redirect(redirect) => {
            let location = Location::of_route(redirect, client, tables, &host, request);
            return location.map(Decision::Redirect).ok_or(Failure::BadPath);
        }
        Action::Split(shares) => {
            let share = draw(shares);
            filters.0[1] = share.and_then(|share| share.filters.clone());
            let backend = share.and_then(|share| tables.backends.get_key_value(share.backend.as_ref()?));
            backend.ok_or_else(|| without_backend(request))?
        }
    };
    let cache = terms.tenant.shelf.borrow().clone().map(|shelf| (shelf, name.clone()));
    let destination = Destination { blueprint: backend.blueprint(), backend: backend.clone() };
    drop(matches);
    Ok(Decision::Forward { destination, host: sent_host, cache })
}

fn draw(shares: &[Share]) -> Option<&Share> {
    let total: u64 = shares.iter().map(|share| u64::from(share.weight)).sum();
    let mut lot = Some(total).filter(|total| *total > 0).map(|total| fastrand::u64(..total))?;
    shares.iter().find(|share| lot.checked_sub(share.weight.into()).map(|rest| lot = rest).is_none())
}

/// Gateway API asks for a 500, and of gRPC for UNAVAILABLE, which its clients make of a 503.
fn without_backend<B>(request: &Request<B>) -> Failure {
    if headers::is_grpc(request.headers()) { Failure::RouteRefused } else { Failure::InvalidBackend }
}

/// RFC 9112 3.2: an absolute target overrides Host. RFC 9113 8.3.1: `:authority` and Host must agree.
fn host_of<B>(client: &Client, request: &Request<B>) -> Result<HeaderValue, Failure> {
    let mut lines = request.headers().get_all(HOST).iter();
    let (header, None) = (lines.next(), lines.next()) else { return Err(Failure::BadHost) };
    let host = match (request.uri().authority().map(|authority| authority.as_str()), header, request.version()) {
        (Some(authority), Some(header), Version::HTTP_2)
            if !header.as_bytes().eq_ignore_ascii_case(authority.as_bytes()) =>
        {
            None
        }
        (Some(authority), ..) => HeaderValue::from_str(authority).ok(),
        (None, None, Version::HTTP_10) => {
            let local = client.peer.local;
            HeaderValue::try_from(std::net::SocketAddr::new(local.ip().to_canonical(), local.port()).to_string()).ok()
        }
        (None, header, _) => header.cloned(),
    };
    host.ok_or(Failure::BadHost)
}

fn origin_form(target: &Uri) -> Option<Uri> {
    let path = Some(target.path()).filter(|path| path.starts_with('/'))?;
    let path = match path::resolve_dots(path) {
        Cow::Borrowed(_) if target.authority().is_none() => return Some(target.clone()),
        path => path,
    };
    Some(http::uri::PathAndQuery::try_from(with_query(path.into_owned(), target)).ok()?.into())
}
