//! Canaries, hashing and affinity. Each choice depends only on the request and the endpoints, so every node and every
//! version makes the same one.

use std::net::{IpAddr, SocketAddr};
use std::time::{SystemTime, UNIX_EPOCH};

use evenkeel_config::{AffinityCookie, Balancing, Canary, RouteOrigin, Share};
use httpdate::fmt_http_date;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::response_edits::shifted;
use crate::escape;
use crate::failure::Failure;
use crate::head::RequestHead;
use crate::regexes::Regexes;
use crate::variables::{Scope, cookie, joined};

/// In the scheduler's units.
pub const WORK_PER_ENDPOINT: usize = 12;

/// Which of its backend's endpoints a request is for.
#[derive(Default)]
pub enum Preference {
    #[default]
    LeastLoaded,
    InTurn,
    Key {
        key: u64,
        subset: u16,
    },
    Session(Box<Session>),
}

pub struct Session {
    held: Option<Token>,
    /// For if it has to begin afresh.
    new_key: u64,
    is_persistent: bool,
    moves_on_failure: bool,
    /// The header that gives the client its token.
    header: String,
    /// That header's text before the token, and after it.
    text: (String, Vec<u8>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Token {
    Key(u64),
    Endpoint(u64),
}

#[derive(Clone, Copy)]
pub struct Choice {
    pub address: SocketAddr,
    /// No other endpoint may have the request, even if this one fails.
    pub is_binding: bool,
    is_new_session: bool,
}

impl Preference {
    /// `service` tells the route's own backend from its canary.
    pub(crate) fn new(
        balancing: Option<&Balancing>,
        service: &str,
        scope: &Scope,
        head: &RequestHead,
        now: SystemTime,
    ) -> Result<Self, Failure> {
        Ok(match balancing {
            None => Self::LeastLoaded,
            Some(Balancing::InTurn) => Self::InTurn,
            Some(Balancing::ByKey { key, subset }) => {
                Self::Key { key: xxh3_64(&scope.render(key, head)?), subset: *subset }
            }
            Some(Balancing::ByCookie(config)) => Self::Session(Box::new(Session {
                held: token_text(config, head).filter(|text| !has_expired(text, now)).and_then(Token::parse),
                new_key: fastrand::u64(..),
                is_persistent: config.is_persistent,
                moves_on_failure: config.moves_on_failure,
                header: if config.is_header { config.name.clone() } else { "set-cookie".to_owned() },
                text: match config.is_header {
                    true => (String::new(), after_token(config, service, now).into_bytes()),
                    false => (format!("{}=", config.name), attributes(config, service, scope, head, now)),
                },
            })),
        })
    }

    /// `None` where the backend itself chooses. `addresses` are sorted.
    pub fn choose(&self, addresses: &[SocketAddr]) -> Option<Choice> {
        let choice = |address| Choice { address, is_binding: false, is_new_session: false };
        match self {
            Self::LeastLoaded | Self::InTurn => None,
            Self::Key { key, subset: ..2 } => highest(*key, addresses).map(choice),
            Self::Key { key, subset } => {
                let size = usize::from(*subset);
                let sets = 0..addresses.len().div_ceil(size);
                let set = sets.max_by_key(|set| xxh3_64_with_seed(&(*set as u64).to_le_bytes(), *key))?;
                Some(choice(addresses[(set * size + fastrand::usize(..size)) % addresses.len()]))
            }
            Self::Session(session) => match session.held.and_then(|token| token.find(addresses)) {
                Some(address) => Some(Choice { is_binding: !session.moves_on_failure, ..choice(address) }),
                None => Some(Choice { is_new_session: true, ..choice(highest(session.new_key, addresses)?) }),
            },
        }
    }

    /// The name and the value of a header with the token, if the session has begun or has moved.
    pub fn token_header(&self, choice: Choice, served_by: SocketAddr) -> Option<(String, Vec<u8>)> {
        let Self::Session(session) = self else { return None };
        let has_moved = served_by != choice.address;
        let token = match session.is_persistent || has_moved {
            true => format!("e{:016x}", hash_of(served_by, 0)),
            false => format!("k{:016x}", session.new_key),
        };
        let (before, after) = &session.text;
        (choice.is_new_session || has_moved)
            .then(|| (session.header.clone(), [before.as_bytes(), token.as_bytes(), after].concat()))
    }
}

impl Token {
    /// Any other text, such as a cookie that ingress-nginx has set, is a key.
    fn parse(value: &[u8]) -> Option<Self> {
        let token = value.split(|byte| *byte == b'|').next()?;
        let (kind, digits) = token.split_first()?;
        match (kind, str::from_utf8(digits).ok().and_then(|digits| u64::from_str_radix(digits, 16).ok())) {
            (b'k', Some(key)) => Some(Self::Key(key)),
            (b'e', Some(hash)) => Some(Self::Endpoint(hash)),
            _ => Some(Self::Key(xxh3_64(token))),
        }
    }

    fn find(self, addresses: &[SocketAddr]) -> Option<SocketAddr> {
        match self {
            Self::Key(key) => highest(key, addresses),
            Self::Endpoint(hash) => addresses.iter().copied().find(|address| hash_of(*address, 0) == hash),
        }
    }
}

/// A session stays with the backend that it began on.
pub(crate) fn is_for_canary(
    canary: &Canary,
    scope: &Scope,
    regexes: &Regexes,
    head: &RequestHead,
) -> Result<bool, Failure> {
    let has_session =
        |balancing: Option<&Balancing>, service| balancing.is_some_and(|it| has_session_on(service, it, head));
    let main = service_of(&scope.options.origin);
    if has_session(scope.options.balancing.as_deref(), &main) {
        return Ok(false);
    }
    if has_session(canary.balancing.as_ref(), &canary.service) {
        return Ok(true);
    }
    let as_asked = |word: &[u8]| match word {
        b"always" => Some(true),
        b"never" => Some(false),
        _ => None,
    };
    let header = canary.header.as_ref().map(|name| joined(&head.fields, name)).filter(|value| !value.is_empty());
    let by_header = match (header, &canary.header_value, &canary.header_regex) {
        (None, ..) => None,
        (Some(value), Some(wanted), _) => (value == wanted.as_bytes()).then_some(true),
        (Some(value), None, Some(regex)) => regexes.is_match(regex, &value)?.then_some(true),
        (Some(value), None, None) => as_asked(&value),
    };
    let by_cookie = || as_asked(cookie(head, canary.cookie.as_ref()?)?);
    Ok(by_header.or_else(by_cookie).unwrap_or_else(|| fastrand::u32(..canary.total_weight.max(1)) < canary.weight))
}

/// The same for the backends of a split.
pub(crate) fn share_of_session<'a>(
    balancing: &Balancing,
    shares: &'a [Share],
    head: &RequestHead,
    now: SystemTime,
) -> Option<&'a Share> {
    let Balancing::ByCookie(config) = balancing else { return None };
    let text = token_text(config, head).filter(|text| !has_expired(text, now))?;
    shares.iter().find(|share| share.backend.as_ref().is_some_and(|name| text.ends_with(tag(name).as_bytes())))
}

fn has_session_on(service: &str, balancing: &Balancing, head: &RequestHead) -> bool {
    let Balancing::ByCookie(config) = balancing else { return false };
    token_text(config, head).is_some_and(|text| text.ends_with(tag(service).as_bytes()))
}

/// The token, perhaps `|t` and when it expires, and the tag of its backend.
fn token_text<'a>(config: &'a AffinityCookie, head: &'a RequestHead) -> Option<&'a [u8]> {
    if config.is_header { head.fields.get(config.name.as_str()) } else { cookie(head, &config.name) }
}

fn after_token(config: &AffinityCookie, service: &str, now: SystemTime) -> String {
    let expiry = config.lifetime.map(|lifetime| format!("|t{}", seconds_of(now) + u64::from(lifetime)));
    expiry.unwrap_or_default() + &tag(service)
}

fn has_expired(text: &[u8], now: SystemTime) -> bool {
    let expiry = text.split(|byte| *byte == b'|').nth(1).and_then(|part| part.strip_prefix(b"t"));
    expiry.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).is_some_and(|it: u64| it <= seconds_of(now))
}

fn seconds_of(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub(crate) fn service_of(origin: &RouteOrigin) -> String {
    format!("{}/{}:{}", origin.namespace, origin.service, origin.port)
}

/// Rendezvous hashing: a change of endpoints moves only the keys of those that come or go.
fn highest(key: u64, addresses: &[SocketAddr]) -> Option<SocketAddr> {
    addresses.iter().copied().max_by_key(|address| hash_of(*address, key))
}

/// Cookies hold these, so they must not change.
fn hash_of(address: SocketAddr, seed: u64) -> u64 {
    let host = match address.ip() {
        IpAddr::V4(host) => host.to_ipv6_mapped(),
        IpAddr::V6(host) => host,
    };
    let mut bytes = [0; 18];
    bytes[..16].copy_from_slice(&host.octets());
    bytes[16..].copy_from_slice(&address.port().to_be_bytes());
    xxh3_64_with_seed(&bytes, seed)
}

fn tag(service: &str) -> String {
    format!("|{:016x}", xxh3_64(service.as_bytes()))
}

fn attributes(config: &AffinityCookie, service: &str, scope: &Scope, head: &RequestHead, now: SystemTime) -> Vec<u8> {
    let is_spared = |same_site: &&String| {
        config.spares_old_browsers
            && *same_site == "None"
            && head.fields.get("user-agent").is_some_and(misreads_same_site)
    };
    let attributes = [
        Some(after_token(config, service, now)),
        config.expires.map(|seconds| format!("Expires={}", fmt_http_date(shifted(now, seconds)))),
        config.max_age.map(|seconds| format!("Max-Age={seconds}")),
        config.domain.as_ref().map(|domain| format!("Domain={domain}")),
        Some(format!("Path={}", config.path.as_ref().unwrap_or(&scope.options.origin.path))),
        (config.is_secure || scope.peer.over_tls).then(|| "Secure".to_owned()),
        Some("HttpOnly".to_owned()),
        config.same_site.as_ref().filter(|it| !is_spared(it)).map(|same_site| format!("SameSite={same_site}")),
    ];
    escape::header_value(Vec::from_iter(attributes.into_iter().flatten()).join("; ").as_bytes())
}

/// Chrome before 70, and Safari on iOS 12 and macOS 10.14.
fn misreads_same_site(agent: &[u8]) -> bool {
    let has = |text: &str| memchr::memmem::find(agent, text.as_bytes()).is_some();
    ["Chrome/4", "Chrome/5", "Chrome/6", "CPU iPhone OS 12", "iPad; CPU OS 12"].into_iter().any(has)
        || has("Intel Mac OS X 10_14") && has("Safari") && !has("Chrome")
}

pub(crate) fn describe(balancing: &Balancing) -> String {
    match balancing {
        Balancing::InTurn => "give requests to the endpoints in turn".to_owned(),
        Balancing::ByKey { key, .. } => format!("choose the endpoint by {key}"),
        Balancing::ByCookie(it) if it.is_header => {
            format!("keep each session on its endpoint by the header {}", it.name)
        }
        Balancing::ByCookie(cookie) => format!("keep each session on its endpoint by the cookie {}", cookie.name),
    }
}

pub(crate) fn describe_canary(canary: &Canary) -> String {
    let share = format!("{} of {} requests", canary.weight, canary.total_weight);
    let header = canary.header.as_ref().map(|name| format!(", or as the header {name} says")).unwrap_or_default();
    let cookie = canary.cookie.as_ref().map(|name| format!(", or as the cookie {name} says")).unwrap_or_default();
    format!("give the canary {} {share}{header}{cookie}", canary.service)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pods(count: u8) -> Vec<SocketAddr> {
        (0..count).map(|number| ([10, 0, 0, number], 80).into()).collect()
    }

    #[test]
    fn a_new_endpoint_takes_keys_only_for_itself_and_about_its_share() {
        let (before, after) = (pods(9), pods(10));
        let moved: Vec<_> = (0..2000).filter(|key| highest(*key, &before) != highest(*key, &after)).collect();
        assert!(moved.iter().all(|key| highest(*key, &after) == Some(after[9])));
        assert!((150..250).contains(&moved.len()), "{}", moved.len());
    }

    #[test]
    fn cookies_that_have_been_handed_out_keep_their_meaning() {
        assert_eq!(format!("{:016x}", hash_of(pods(2)[1], 0)), "b0329a2cce123926");
        assert_eq!(Token::parse(b"k00000000000000ff|tag").and_then(|token| token.find(&pods(10))), Some(pods(10)[0]));
    }
}
