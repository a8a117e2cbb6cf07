//! Which part of a stored response a request is to get, by its conditions and its range (RFC 9110 13 and 14).

use std::ops::Range;

use http::header::{DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE};
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::{Head, policy};

/// Of those in If-None-Match. A client whose tag comes later gets the whole response.
const MAX_TAGS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    Whole,
    NotModified,
    Part(Range<u64>),
    Unsatisfiable,
}

/// Whether the client has a copy of its own to ask about.
pub fn has_validators(request: &HeaderMap) -> bool {
    request.contains_key(IF_NONE_MATCH) || request.contains_key(IF_MODIFIED_SINCE)
}

/// With no `length` a range is ignored, as are several ranges and a malformed one.
pub fn select(head: &Head, request: &HeaderMap, length: Option<u64>) -> Selection {
    if head.status != StatusCode::OK {
        Selection::Whole
    } else if is_not_modified(&head.headers, request) {
        Selection::NotModified
    } else {
        let range =
            request.get(RANGE).filter(|_| request.get(IF_RANGE).is_none_or(|held| is_same(&head.headers, held)));
        range.and_then(|range| part(range.to_str().ok()?, length?)).unwrap_or(Selection::Whole)
    }
}

/// An entity tag without its mark of weakness.
pub(crate) fn opaque(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

fn is_not_modified(stored: &HeaderMap, request: &HeaderMap) -> bool {
    if request.contains_key(IF_NONE_MATCH) {
        let own = stored.get(ETAG).map(|tag| opaque(tag.as_bytes()));
        let tags = request.get_all(IF_NONE_MATCH).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
        return tags.take(MAX_TAGS).map(<[u8]>::trim_ascii).any(|tag| tag == b"*" || Some(opaque(tag)) == own);
    }
    let date = |value: Option<&HeaderValue>| policy::date(value?);
    let modified = || date(stored.get(LAST_MODIFIED).or(stored.get(DATE)));
    date(request.get(IF_MODIFIED_SINCE)).is_some_and(|held| modified().is_some_and(|modified| modified <= held))
}

fn is_same(stored: &HeaderMap, held: &HeaderValue) -> bool {
    let name = if held.as_bytes().starts_with(b"\"") { ETAG } else { LAST_MODIFIED };
    stored.get(name) == Some(held)
}

fn part(range: &str, length: u64) -> Option<Selection> {
    let (unit, range) = range.split_once('=')?;
    let (first, last) = range.trim().split_once('-').filter(|_| unit.eq_ignore_ascii_case("bytes") && length > 0)?;
    let number = |text: &str| {
        (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())).then(|| text.parse().unwrap_or(u64::MAX))
    };
    let range = match (first, last) {
        ("", suffix) => length.saturating_sub(number(suffix)?)..length,
        (first, "") => number(first)?..length,
        (first, last) if number(first)? <= number(last)? => number(first)?..number(last)?.saturating_add(1).min(length),
        _ => return None,
    };
    Some(if range.is_empty() { Selection::Unsatisfiable } else { Selection::Part(range) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::head::tests::{admit, headers};

    #[test]
    fn conditions_come_before_the_range_and_a_doubtful_range_gets_the_whole() {
        use Selection::*;
        let head =
            admit("", "cache-control: max-age=5|etag: \"a\"|last-modified: Mon, 01 Jan 2001 00:00:00 GMT").unwrap();
        for (request, expected) in [
            ("if-none-match: \"b\", W/\"a\"|range: bytes=0-1", NotModified),
            ("if-none-match: *", NotModified),
            ("if-none-match: \"b\"|if-modified-since: Mon, 01 Jan 2001 00:00:00 GMT", Whole),
            ("if-modified-since: Mon, 01 Jan 2001 00:00:00 GMT", NotModified),
            ("if-modified-since: Sun, 31 Dec 2000 23:59:59 GMT", Whole),
            ("range: bytes=2-4", Part(2..5)),
            ("range: bytes=2-", Part(2..10)),
            ("range: bytes=-3", Part(7..10)),
            ("range: bytes=-30", Part(0..10)),
            ("range: bytes=9-99999999999999999999999", Part(9..10)),
            ("range: bytes=10-", Unsatisfiable),
            ("range: bytes=-0", Unsatisfiable),
            ("range: bytes=4-2", Whole),
            ("range: bytes=0-1,4-5", Whole),
            ("range: lines=0-1", Whole),
            ("range: bytes=0-1|if-range: \"a\"", Part(0..2)),
            ("range: bytes=0-1|if-range: Mon, 01 Jan 2001 00:00:00 GMT", Part(0..2)),
            ("range: bytes=0-1|if-range: W/\"a\"", Whole),
            ("range: bytes=0-1|if-range: \"b\"", Whole),
        ] {
            assert_eq!(select(&head, &headers(request), Some(10)), expected, "{request}");
        }
    }
}
