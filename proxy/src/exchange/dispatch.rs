//! Decides whose request this is, and what is to be done with it.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use evenkeel_cache::Shelf;
use evenkeel_config::{Action, Name, host, path};
use http::header::{HOST, LOCATION};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, Version};

use super::forward::Destination;
use super::record::Record;
use crate::client::{Client, MAX_FIELDS};
use crate::failure::Failure;
use crate::headers::{self, forwarded};
use crate::observe::Entry;
use crate::worker::{Tables, Terms};

/// A certificate authority asks for this over plain HTTP, before there is a certificate.
const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";

pub(super) enum Decision {
    /// With the host as the client spelled it.
    Forward {
        destination: Destination,
        host: HeaderValue,
        /// With the name of the backend, if the tenant has a cache.
        cache: Option<(Arc<Shelf>, Name)>,
    },
    Redirect(HeaderValue),
}

/// Leaves the request's target in origin form, with its dot segments resolved.
pub(super) fn decide<B>(client: &Client, request: &mut Request<B>) -> (Terms, Record, Result<Decision, Failure>) {
    let tables = client.payer.worker.tables();
    let mut terms = Terms { tenant: tables.unrouted.clone(), profile: None };
    let mut record = Record::default();
    record.entry = tables.settings.access_log.then(|| Box::new(Entry::new(client.peer.address, request).into()));
    let decision = route(client, &tables, request, &mut terms, &mut record);
    (terms, record, decision)
}

fn route<B>(
    client: &Client,
    tables: &Tables,
    request: &mut Request<B>,
    terms: &mut Terms,
    record: &mut Record,
) -> Result<Decision, Failure> {
    let sent_host = host_of(client, request)?;
    let host = sent_host.to_str().ok().and_then(host::canonical).ok_or(Failure::BadHost)?;
    let resolved = origin_form(request.uri());
    let key = resolved.as_ref().and_then(|target| path::match_key(target.path()).ok());
    terms.tenant = key.as_ref().map_or_else(|| tables.holder_of(&host), |key| tables.tenant_of(&host, key)).clone();

    if request.method() == Method::CONNECT || !headers::is_at_most_chunked(request.headers()) {
        return Err(Failure::Unsupported);
    }
    if request.version() == Version::HTTP_2 {
        headers::join_cookies(request.headers_mut());
        if request.headers().len() > MAX_FIELDS {
            return Err(Failure::HeadTooLarge);
        }
    }
    let matches = tables.matches(&host);
    let target = matches.route(&terms.tenant.name, &key.ok_or(Failure::BadPath)?);
    *request.uri_mut() = resolved.ok_or(Failure::BadPath)?;
    if let Some(target) = target {
        record.route = tables.sources.get(&target.source).map(|(_, traffic)| traffic.clone());
        record.entry().into_iter().for_each(|mut entry| entry.route = Some(target.source.clone()));
    }

    if !client.peer.over_tls
        && !target.is_some_and(|target| target.allows_http)
        && matches.sites(&terms.tenant.name).next().is_some_and(|site| site.prefers_https)
        && let Some(location) = secure_location(client, tables, &host, request)
    {
        return Ok(Decision::Redirect(location));
    }
    let target = target.ok_or(Failure::NoRoute)?;
    terms.profile = target.profile.as_ref().and_then(|name| tables.profiles.get(name)).cloned();
    let Action::Forward(backend) = &target.action else { return Err(Failure::RouteRefused) };
    let cache = terms.tenant.shelf.borrow().clone().map(|shelf| (shelf, backend.clone()));
    let backend = tables.backends.get(backend).ok_or(Failure::NoEndpoints)?.clone();
    Ok(Decision::Forward {
        destination: Destination { blueprint: backend.blueprint(), backend },
        host: sent_host,
        cache,
    })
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
    let whole = target.query().map_or_else(|| path.to_string(), |query| format!("{path}?{query}"));
    Some(http::uri::PathAndQuery::try_from(whole).ok()?.into())
}

/// Where to send a request that should have come over HTTPS, provided that it could have.
fn secure_location<B>(client: &Client, tables: &Tables, host: &str, request: &Request<B>) -> Option<HeaderValue> {
    let port = client.payer.worker.fixtures.https_port?;
    let is_wanted = tables.identities_of(host).next().is_some()
        && !request.uri().path().starts_with(ACME_CHALLENGES)
        && !(forwarded::is_trusted(client.peer.address, &tables.settings.trusted_peers)
            && forwarded::claims_https(request.headers()));
    let location = is_wanted.then(|| match port {
        443 => format!("https://{host}{}", request.uri()),
        _ => format!("https://{host}:{port}{}", request.uri()),
    });
    HeaderValue::try_from(location?).ok()
}

pub(super) fn redirect(location: HeaderValue) -> Response<Bytes> {
    let mut response = Response::new(Bytes::new());
    *response.status_mut() = StatusCode::PERMANENT_REDIRECT;
    response.headers_mut().insert(LOCATION, location);
    response
}
