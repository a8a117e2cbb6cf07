//! The Cache-Control directives that decide whether a stored response may be used.

use std::time::Duration;

use http::HeaderMap;
use http::header::{CACHE_CONTROL, PRAGMA};

/// RFC 9111 1.2.2.
const MAX_SECONDS: u64 = 1 << 31;

/// A request's or a response's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Directives {
    pub no_store: bool,
    pub only_if_cached: bool,
    pub no_cache: bool,
    /// Any of the directives that forbid a shared cache to serve it stale.
    pub(crate) must_revalidate: bool,
    pub(crate) has_s_maxage: bool,
    /// It may be stored although its request had credentials.
    pub(crate) waives_authorization: bool,
    pub(crate) max_age: Option<Duration>,
    pub(crate) min_fresh: Option<Duration>,
    pub(crate) max_stale: Option<Duration>,
    pub(crate) stale_while_revalidate: Duration,
    pub(crate) stale_if_error: Duration,
}

/// All its lines as one, in lower case and in ASCII. The library overlooks a directive that is not.
pub(crate) fn normalized(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(CACHE_CONTROL).iter().map(|line| {
        let letter = |byte: &u8| if byte.is_ascii() { char::from(byte.to_ascii_lowercase()) } else { '?' };
        line.as_bytes().iter().map(letter).collect::<String>()
    });
    lines.reduce(|all, line| all + "," + &line)
}

/// One that is too large counts as the largest.
pub(crate) fn seconds(text: &str) -> Option<Duration> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| Duration::from_secs(text.parse().unwrap_or(MAX_SECONDS).min(MAX_SECONDS)))
}

impl Directives {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut found = Self::default();
        let Some(text) = normalized(headers) else {
            found.no_cache =
                headers.get(PRAGMA).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"no-cache"));
            return found;
        };
        for directive in text.split(',') {
            let (name, value) =
                directive.split_once('=').map_or((directive, None), |(name, value)| (name, Some(value)));
            let time = value.and_then(|value| seconds(value.trim().trim_matches('"')));
            found.waives_authorization |= matches!(name.trim(), "public" | "s-maxage" | "must-revalidate");
            match name.trim() {
                "no-store" => found.no_store = true,
                "no-cache" => found.no_cache = true,
                "only-if-cached" => found.only_if_cached = true,
                "must-revalidate" | "proxy-revalidate" => found.must_revalidate = true,
                "s-maxage" => found.has_s_maxage = true,
                "max-age" => found.max_age = time,
                "min-fresh" => found.min_fresh = time,
                "max-stale" => found.max_stale = if value.is_none() { Some(Duration::MAX) } else { time },
                "stale-while-revalidate" => found.stale_while_revalidate = time.unwrap_or_default(),
                "stale-if-error" => found.stale_if_error = time.unwrap_or_default(),
                _ => {}
            }
        }
        found
    }
}
