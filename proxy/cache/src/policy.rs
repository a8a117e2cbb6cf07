//! Whether a response may be stored (RFC 9111 3), and for how long it is fresh (4.2.1).

use std::time::{Duration, SystemTime};

use http::header::{DATE, EXPIRES};
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::directives::{Directives, MAX_SECONDS};

/// These may be stored with no stated lifetime (RFC 9110 15.1).
const CACHEABLE_BY_DEFAULT: [u16; 11] = [200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501];
/// The first four answer one request's conditions or range, and RFC 6585 forbids the rest.
const NEVER_STORED: [u16; 8] = [206, 304, 412, 416, 428, 429, 431, 511];
/// `Wednesday, 06-Nov-94 08:49:37 GMT`.
const MAX_DATE_LENGTH: usize = 33;

pub(crate) fn is_storable(status: StatusCode, headers: &HeaderMap, directives: &Directives) -> bool {
    let code = status.as_u16();
    let states_lifetime =
        directives.s_maxage.is_some() || directives.max_age.is_some() || expires(headers, directives).is_some();
    (200..600).contains(&code)
        && !NEVER_STORED.contains(&code)
        && (!directives.must_understand || status.canonical_reason().is_some())
        && !directives.no_store
        && !directives.private
        && (states_lifetime || directives.public || CACHEABLE_BY_DEFAULT.contains(&code))
}

/// With no guessing: only a backend that states a lifetime gets one.
pub(crate) fn lifetime(headers: &HeaderMap, directives: &Directives, received: SystemTime) -> Duration {
    if directives.no_cache {
        return Duration::ZERO;
    }
    let until_expiry = || {
        let expiry = date(expires(headers, directives)?)?;
        expiry.duration_since(headers.get(DATE).and_then(date).unwrap_or(received)).ok()
    };
    let stated = directives.s_maxage.or(directives.max_age).or_else(until_expiry);
    stated.unwrap_or_default().min(Duration::from_secs(MAX_SECONDS))
}

/// In any of HTTP's three formats and, as RFC 9111 4.2 asks, in any case.
pub(crate) fn date(value: &HeaderValue) -> Option<SystemTime> {
    if value.len() > MAX_DATE_LENGTH {
        return None;
    }
    let text = value.to_str().ok()?;
    httpdate::parse_http_date(text).or_else(|_| httpdate::parse_http_date(&in_usual_case(text))).ok()
}

fn in_usual_case(date: &str) -> String {
    let mut text = String::with_capacity(date.len());
    for letter in date.chars() {
        let is_in_word = text.ends_with(char::is_alphabetic);
        text.push(if is_in_word { letter.to_ascii_lowercase() } else { letter.to_ascii_uppercase() });
    }
    text.replace("Gmt", "GMT")
}

fn expires<'a>(headers: &'a HeaderMap, directives: &Directives) -> Option<&'a HeaderValue> {
    headers.get(EXPIRES).filter(|_| !directives.are_targeted)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::head::tests::headers;

    /// `None` if it may not be stored.
    fn seconds_fresh(status: u16, fields: &str) -> Option<u64> {
        let received = httpdate::parse_http_date("Sun, 06 Nov 1994 08:00:00 GMT").unwrap();
        let headers = headers(fields);
        let directives = Directives::of_response(&headers);
        is_storable(status.try_into().unwrap(), &headers, &directives)
            .then(|| lifetime(&headers, &directives, received).as_secs())
    }

    #[test]
    fn the_lifetime_is_the_first_that_is_stated_and_none_if_that_cannot_be_read() {
        for (fields, expected) in [
            ("cache-control: max-age=5, s-maxage=7", 7),
            ("cache-control: max-age=5|cache-control: max-age=9", 5),
            ("cache-control: max-age=5, no-cache", 0),
            ("cache-control: max-age=5|pragma: no-cache", 5),
            ("cache-control: max-age=99999999999999999999", 1 << 31),
            ("cache-control: immutable|last-modified: Thu, 01 Jan 1970 00:00:00 GMT", 0),
            ("cache-control: max-age=-5|expires: Sun, 06 Nov 1994 08:01:00 GMT", 0),
            ("expires: Sun, 06 Nov 1994 08:01:00 GMT", 60),
            ("expires: SUN, 06 nov 1994 08:01:00 gmt", 60),
            ("expires: Sunday, 06-Nov-94 08:01:00 GMT", 60),
            ("expires: Sun Nov  6 08:01:00 1994", 60),
            ("expires: Sun, 06 Nov 1994 08:01:00 GMT|date: Sunday, 06-Nov-94 07:59:00 GMT", 120),
            ("expires: Sun, 06 Nov 1994 08:01:00 GMT|pragma: no-cache", 0),
            ("expires: Sun, 06 Nov 1994 08:01:00 EST", 0),
            ("expires: Sun, 06 Nov 1994 07:00:00 GMT", 0),
            ("expires: 0", 0),
        ] {
            assert_eq!(seconds_fresh(200, fields), Some(expected), "{fields}");
        }
    }

    #[test]
    fn a_valid_cdn_cache_control_replaces_cache_control_and_expires() {
        for (targeted, expected) in [
            ("max-age=600", Some(600)),
            ("max-age=1, max-age=600;x=y, other=(a b)", Some(600)),
            ("public|cdn-cache-control: max-age=600", Some(600)),
            ("max-age=600, no-store=?0", Some(600)),
            ("max-age=600, no-cache", Some(0)),
            ("max-age=600.5", Some(0)),
            ("max-age=\"600\"", Some(0)),
            ("none", Some(0)),
            ("max-age=600, no-store", None),
            ("max-age=600, private=\"a, b\"", None),
            ("", Some(5)),
            ("Max-Age=600", Some(5)),
            ("max-age =600", Some(5)),
            ("max-age=600, &", Some(5)),
        ] {
            let others = "cache-control: max-age=5|expires: Sun, 06 Nov 1994 08:01:00 GMT";
            assert_eq!(seconds_fresh(200, &format!("{others}|cdn-cache-control: {targeted}")), expected, "{targeted}");
        }
        assert_eq!(seconds_fresh(200, "cache-control: no-store|cdn-cache-control: max-age=600"), Some(600));
    }

    #[test]
    fn most_statuses_are_stored_only_when_the_backend_asks() {
        for (status, control, is_stored) in [
            (404, "no-cache", true),
            (503, "no-cache", false),
            (503, "max-age=5", true),
            (299, "max-age=5", true),
            (299, "max-age=5, must-understand", false),
            (206, "max-age=5", false),
            (429, "max-age=5", false),
            (999, "max-age=5", false),
        ] {
            let lifetime = seconds_fresh(status, &format!("cache-control: {control}"));
            assert_eq!(lifetime.is_some(), is_stored, "{status} {control}");
        }
    }
}
