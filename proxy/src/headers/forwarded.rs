//! The headers that tell a backend who the client is, and how it came.

use std::net::IpAddr;
use std::sync::LazyLock;

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName, HeaderValue};
use ipnet::IpNet;

use super::{NameSet, join_lines, tokens, value_of};
use crate::client::Peer;

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub(crate) const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub(crate) const HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub(crate) const PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// Matches their underscore spellings too, which many backends cannot tell apart from the real ones.
pub(crate) static CLAIMS: LazyLock<NameSet> =
    LazyLock::new(|| NameSet::new([FOR, PROTO, HOST, PORT, REAL_IP, FORWARDED]));

/// What a connection has to say of itself, formatted once.
pub(crate) struct Origin {
    peer: Peer,
    address: HeaderValue,
    port: HeaderValue,
}

pub(crate) fn is_trusted(address: IpAddr, trusted: &[IpNet]) -> bool {
    trusted.iter().any(|network| network.contains(&address.to_canonical()))
}

pub(crate) fn scheme_of(peer: &Peer) -> &'static str {
    if peer.over_tls { "https" } else { "http" }
}

/// Whether the client's own hop was HTTPS, going by the nearest proxy's word.
pub(crate) fn claims_https(headers: &HeaderMap) -> bool {
    tokens(headers, PROTO).next_back().is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"https"))
}

/// Even a trusted proxy sets only the proper spellings, and lets its clients' imitations through.
pub(crate) fn remove_imitations(headers: &mut HeaderMap) {
    let is_imitation = |name: &&HeaderName| name.as_str().contains('_') && CLAIMS.contains(name.as_ref());
    for name in headers.keys().filter(is_imitation).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

impl Origin {
    pub(crate) fn new(peer: Peer) -> Self {
        Self { peer, address: value_of(peer.address.to_string()), port: peer.local.port().into() }
    }

    /// Completes `headers`, in which any claim that is left is believed.
    pub(crate) fn add_to(&self, headers: &mut HeaderMap, host: &HeaderValue, trusted: &[IpNet]) {
        if !headers.contains_key(REAL_IP) {
            headers.insert(REAL_IP, client_in_chain(headers, trusted).unwrap_or_else(|| self.address.clone()));
        }
        append(headers, FOR, self.address.clone());
        if headers.contains_key(FORWARDED) {
            let element = match self.peer.address {
                IpAddr::V4(address) => format!("for={address}"),
                IpAddr::V6(address) => format!("for=\"[{address}]\""),
            };
            append(headers, FORWARDED, value_of(element));
        }
        headers.entry(PROTO).or_insert(HeaderValue::from_static(scheme_of(&self.peer)));
        headers.entry(HOST).or_insert_with(|| host.clone());
        headers.entry(PORT).or_insert_with(|| self.port.clone());
    }
}

/// The nearest hop that is not a trusted proxy. What stands further left is only that hop's word.
fn client_in_chain(headers: &HeaderMap, trusted: &[IpNet]) -> Option<HeaderValue> {
    let mut client = None;
    for hop in tokens(headers, FOR).rev().map_while(|hop| str::from_utf8(hop).ok()?.parse::<IpAddr>().ok()) {
        client = Some(hop);
        if !is_trusted(hop, trusted) {
            break;
        }
    }
    client.map(|address| value_of(address.to_string()))
}

fn append(headers: &mut HeaderMap, name: HeaderName, member: HeaderValue) {
    if headers.append(&name, member) {
        let joined = join_lines(headers, name.clone(), b", ");
        headers.insert(name, value_of(joined));
    }
}
