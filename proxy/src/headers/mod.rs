//! What is taken out of, and put into, the headers that pass through.

pub(crate) mod forwarded;
mod trie;
#[cfg(test)]
mod trie_tests;

use std::sync::LazyLock;

use evenkeel_config::StripLists;
use http::header::{CONNECTION, CONTENT_TYPE, COOKIE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

pub(crate) use self::trie::{NameSet, strip};

const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_REQUEST_ID: usize = 128;

/// These are about one connection, and go no further.
pub(crate) static HOP_BY_HOP: LazyLock<NameSet> = LazyLock::new(|| {
    NameSet::new([
        "connection",
        "http2-settings",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    ])
});

pub(crate) struct StripSets {
    pub(crate) request: NameSet,
    pub(crate) response: NameSet,
}

impl StripSets {
    pub(crate) fn new(lists: &StripLists) -> Self {
        Self { request: NameSet::new(&lists.request), response: NameSet::new(&lists.response) }
    }
}

/// The members of a comma-separated header, over all its lines.
pub(crate) fn tokens(headers: &HeaderMap, name: HeaderName) -> impl DoubleEndedIterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

pub(crate) fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|candidate| candidate.eq_ignore_ascii_case(token.as_bytes()))
}

/// Any other coding would be lost with its header, and the body misread.
pub(crate) fn is_at_most_chunked(headers: &HeaderMap) -> bool {
    let mut codings = tokens(headers, TRANSFER_ENCODING);
    codings.next().is_none_or(|coding| coding.eq_ignore_ascii_case(b"chunked")) && codings.next().is_none()
}

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// No other upgrade is passed on: through one to h2c, a client could send requests that are never routed.
pub(crate) fn is_websocket_upgrade(headers: &HeaderMap) -> bool {
    has_token(headers, UPGRADE, "websocket") && has_token(headers, CONNECTION, "upgrade")
}

pub(crate) fn add_websocket_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

pub(crate) fn remove_those_named_by_connection(headers: &mut HeaderMap) {
    let named = tokens(headers, CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok());
    for name in named.filter(|name| headers.contains_key(name)).collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// HTTP/2 may split cookies over many lines, where HTTP/1 allows only one.
pub(crate) fn join_cookies(headers: &mut HeaderMap) {
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        let joined = join_lines(headers, COOKIE, b"; ");
        headers.insert(COOKIE, value_of(joined));
    }
}

/// A sane id from further out is kept, so that one id follows the request all the way.
pub(crate) fn ensure_request_id(headers: &mut HeaderMap) {
    let is_sane =
        |id: &&HeaderValue| (1..=MAX_REQUEST_ID).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic);
    let given = headers.get(X_REQUEST_ID).filter(is_sane).cloned();
    headers.insert(X_REQUEST_ID, given.unwrap_or_else(new_request_id));
}

fn new_request_id() -> HeaderValue {
    let bits = fastrand::u128(..);
    let digits: [u8; 32] = std::array::from_fn(|at| b"0123456789abcdef"[(bits >> (4 * at)) as usize % 16]);
    value_of(digits.to_vec())
}

fn join_lines(headers: &HeaderMap, name: HeaderName, separator: &[u8]) -> Vec<u8> {
    headers.get_all(name).iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(separator)
}

/// For text made only of other header values, numbers and addresses.
pub(crate) fn value_of(text: impl Into<bytes::Bytes>) -> HeaderValue {
    HeaderValue::from_maybe_shared(text.into()).expect("made of valid parts")
}
