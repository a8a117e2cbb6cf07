//! What the RFC 9111 library says of a response.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::time::{Duration, SystemTime};

use http::header::{AGE, CACHE_CONTROL, EXPIRES};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_cache_semantics::{CacheOptions, CachePolicy};
use lru::LruCache;

use crate::directives;

const MAX_LIFETIME: Duration = Duration::from_secs(1 << 31);
const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const MAX_REMEMBERED_LENGTH: usize = 128;

pub(crate) fn is_storable(status: StatusCode, headers: &HeaderMap, received: SystemTime) -> bool {
    policy(status, headers, received).is_storable()
}

/// Of a response that has been admitted, and so has neither Set-Cookie nor `Vary: *`.
///
/// Every read from disk needs it, and the library takes as long as the read. So the answers for the commonest kind of
/// response, which depend on one line of Cache-Control alone, are remembered.
pub(crate) fn lifetime(status: StatusCode, headers: &HeaderMap, received: SystemTime) -> Duration {
    thread_local!(static KNOWN: RefCell<LruCache<Vec<u8>, Duration>> = RefCell::new(LruCache::new(MAX_REMEMBERED)));
    let ask = || policy(status, headers, received).time_to_live(received).min(MAX_LIFETIME);
    let mut lines = headers.get_all(CACHE_CONTROL).iter().map(HeaderValue::as_bytes);
    match (status, lines.next(), lines.next()) {
        (StatusCode::OK, Some(line), None) if line.len() <= MAX_REMEMBERED_LENGTH && !headers.contains_key(EXPIRES) => {
            KNOWN.with_borrow_mut(|known| *known.get_or_insert_ref(line, ask))
        }
        _ => ask(),
    }
}

/// With no guessing: only a backend that states a lifetime gets one.
fn policy(status: StatusCode, headers: &HeaderMap, received: SystemTime) -> CachePolicy {
    let mut response = Response::new(());
    (*response.status_mut(), *response.headers_mut()) = (status, headers.clone());
    // The library takes proxy-revalidate to mean that nothing is ever fresh.
    let control = directives::normalized(headers).map(|text| text.replace("proxy-revalidate", "must-revalidate"));
    if let Some(value) = control.and_then(|text| HeaderValue::try_from(text).ok()) {
        response.headers_mut().insert(CACHE_CONTROL, value);
    }
    response.headers_mut().remove(AGE);
    let options = CacheOptions {
        shared: true,
        cache_heuristic: 0.0,
        immutable_min_time_to_live: Duration::ZERO,
        ignore_cargo_cult: false,
    };
    CachePolicy::new_options(&Request::new(()), &response, received, options)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::head::tests::headers;

    #[test]
    fn a_remembered_lifetime_is_the_one_that_the_library_would_give() {
        let controls = [
            "max-age=5",
            "max-age=5, s-maxage=7",
            "public",
            "immutable",
            "no-cache, max-age=5",
            "max-age=5|cache-control: s-maxage=9",
        ];
        let others = [
            "",
            "expires: Thu, 01 Jan 2099 00:00:00 GMT",
            "pragma: no-cache",
            "vary: accept",
            "date: Thu, 01 Jan 1970 00:00:00 GMT",
            "last-modified: Thu, 01 Jan 1970 00:00:00 GMT",
        ];
        for (control, other) in controls.into_iter().flat_map(|control| others.map(|other| (control, other))) {
            for status in [StatusCode::OK, StatusCode::NOT_FOUND, StatusCode::IM_A_TEAPOT] {
                let (headers, now) = (headers(&format!("cache-control: {control}|{other}")), SystemTime::now());
                let expected = policy(status, &headers, now).time_to_live(now).min(MAX_LIFETIME);
                assert_eq!(lifetime(status, &headers, now), expected, "{status} {headers:?}");
            }
        }
    }
}
