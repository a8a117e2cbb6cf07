//! Percent-encoding, with the sets of characters that nginx uses for each purpose.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

const PATH: AsciiSet = CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
const QUERY: AsciiSet = PATH.add(b'&').add(b'+').add(b';');
const COMPONENT: AsciiSet = NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) fn path(decoded: &[u8]) -> Vec<u8> {
    encoded(decoded, &PATH)
}

pub(crate) fn query(decoded: &[u8]) -> Vec<u8> {
    encoded(decoded, &QUERY)
}

pub(crate) fn component(text: &[u8]) -> Vec<u8> {
    encoded(text, &COMPONENT)
}

/// Escapes only what could end a header.
pub(crate) fn header_value(text: &[u8]) -> Vec<u8> {
    only(text.trim_ascii(), |byte| byte.is_ascii_control() && byte != b'\t')
}

/// Escapes only what could end a request's target.
pub(crate) fn target(text: &[u8]) -> Vec<u8> {
    only(text, |byte| byte.is_ascii_control() || byte == b' ')
}

/// Before the query, undoes the escapes that a URL does not need. Unlike in nginx, those that would change what the
/// URL means stay.
pub(crate) fn relax(url: &[u8]) -> Vec<u8> {
    let (mut rest, query) = url.split_at(memchr::memchr(b'?', url).unwrap_or(url.len()));
    let mut relaxed = Vec::with_capacity(url.len());
    while let [first, after @ ..] = rest {
        let escape = rest.get(..3).filter(|_| *first == b'%');
        let decoded = escape.and_then(|escape| percent_encoding::percent_decode(escape).next());
        match decoded.filter(|byte| (b'&'..0x7f).contains(byte) && !matches!(byte, b'?' | b'\\')) {
            Some(byte) => {
                relaxed.push(byte);
                rest = &rest[3..];
            }
            None => {
                relaxed.push(*first);
                rest = after;
            }
        }
    }
    relaxed.extend_from_slice(query);
    relaxed
}

fn encoded(text: &[u8], set: &'static AsciiSet) -> Vec<u8> {
    Cow::from(percent_encode(text, set)).into_owned().into_bytes()
}

fn only(text: &[u8], must_escape: impl Fn(u8) -> bool) -> Vec<u8> {
    // With no early exit, this looks at many bytes at once.
    if !text.iter().fold(false, |found, byte| found | must_escape(*byte)) {
        return text.to_vec();
    }
    let mut escaped = Vec::with_capacity(text.len());
    for byte in text {
        if must_escape(*byte) {
            escaped.extend(percent_encoding::percent_encode_byte(*byte).bytes());
        } else {
            escaped.push(*byte);
        }
    }
    escaped
}
