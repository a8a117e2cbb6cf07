//! The directives of Cache-Control (RFC 9111) and CDN-Cache-Control (RFC 9213).

use std::time::Duration;

use http::header::{CACHE_CONTROL, PRAGMA};
use http::{HeaderMap, HeaderName};
use sfv::visitor::{DictionaryVisitor, EntryVisitor, Ignored, InnerListVisitor, ItemVisitor};
use sfv::{BareItemFromInput, KeyRef};

/// RFC 9111 1.2.2.
pub(crate) const MAX_SECONDS: u64 = 1 << 31;
/// Of a field that is a list, over all its lines. Each member costs far more to read than its bytes do.
const MAX_LIST_LENGTH: usize = 2048;

static CDN_CACHE_CONTROL: HeaderName = HeaderName::from_static("cdn-cache-control");

/// A request's or a response's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Directives {
    pub no_store: bool,
    pub only_if_cached: bool,
    pub no_cache: bool,
    /// They come from CDN-Cache-Control, so Expires does not count.
    pub(crate) are_targeted: bool,
    pub(crate) private: bool,
    pub(crate) public: bool,
    pub(crate) must_understand: bool,
    /// Any of the directives that forbid a shared cache to serve it stale.
    pub(crate) must_revalidate: bool,
    /// It may be stored although its request had credentials.
    pub(crate) waives_authorization: bool,
    pub(crate) s_maxage: Option<Duration>,
    pub(crate) max_age: Option<Duration>,
    pub(crate) min_fresh: Option<Duration>,
    pub(crate) max_stale: Option<Duration>,
    pub(crate) stale_while_revalidate: Duration,
    pub(crate) stale_if_error: Duration,
}

#[derive(Clone, Copy)]
enum Argument {
    Absent,
    Seconds(Duration),
    Other,
}

/// A Structured Fields dictionary, in its order. A member that is false has no argument.
#[derive(Default)]
struct Members<'a>(Vec<(&'a str, Option<Argument>)>);

struct Member<'a>(&'a mut Option<Argument>);

pub(crate) fn is_too_long(headers: &HeaderMap, name: &HeaderName) -> bool {
    headers.get_all(name).iter().map(|line| line.len() + 1).sum::<usize>() > MAX_LIST_LENGTH
}

fn joined(headers: &HeaderMap, name: &HeaderName) -> Vec<u8> {
    headers.get_all(name).iter().map(|line| line.as_bytes()).collect::<Vec<_>>().join(&b',')
}

/// One that is too large counts as the largest.
pub(crate) fn seconds(text: &str) -> Option<Duration> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| Duration::from_secs(text.parse().unwrap_or(MAX_SECONDS).min(MAX_SECONDS)))
}

impl Directives {
    /// Those of Cache-Control, which is all that a request has.
    pub fn of(headers: &HeaderMap) -> Self {
        let mut found = Self::default();
        if !headers.contains_key(CACHE_CONTROL) {
            found.no_cache =
                headers.get(PRAGMA).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"no-cache"));
            return found;
        }
        if is_too_long(headers, &CACHE_CONTROL) {
            return Self::unread();
        }
        let text = joined(headers, &CACHE_CONTROL).to_ascii_lowercase();
        // Backwards, so that the first of a repeated directive counts.
        for directive in String::from_utf8_lossy(&text).rsplit(',') {
            match directive.split_once('=') {
                None => found.set(directive.trim(), Argument::Absent),
                Some((name, value)) => {
                    let time = seconds(value.trim().trim_matches('"'));
                    found.set(name.trim(), time.map_or(Argument::Other, Argument::Seconds));
                }
            }
        }
        found
    }

    /// Those of CDN-Cache-Control if it is valid and not empty, and otherwise those of Cache-Control.
    pub(crate) fn of_response(headers: &HeaderMap) -> Self {
        if !headers.contains_key(&CDN_CACHE_CONTROL) {
            return Self::of(headers);
        }
        if is_too_long(headers, &CDN_CACHE_CONTROL) {
            return Self::unread();
        }
        let text = joined(headers, &CDN_CACHE_CONTROL);
        let members = sfv::Parser::new(&text).parse_dictionary_with_visitor(Members::default()).unwrap_or_default();
        if members.is_empty() {
            return Self::of(headers);
        }
        let mut found = Self { are_targeted: true, ..Self::default() };
        // In a dictionary the last of a repeated key counts.
        for (name, argument) in members {
            if let Some(argument) = argument {
                found.set(name, argument);
            }
        }
        found
    }

    /// The strictest that they could have been.
    fn unread() -> Self {
        Self { no_store: true, no_cache: true, ..Self::default() }
    }

    fn set(&mut self, name: &str, argument: Argument) {
        // RFC 9111 4.2.1 has a lifetime that cannot be read count as none at all.
        let time = if let Argument::Seconds(time) = argument { time } else { Duration::ZERO };
        self.waives_authorization |= matches!(name, "public" | "s-maxage" | "must-revalidate");
        match name {
            "no-store" => self.no_store = true,
            "no-cache" => self.no_cache = true,
            "only-if-cached" => self.only_if_cached = true,
            "private" => self.private = true,
            "public" => self.public = true,
            "must-understand" => self.must_understand = true,
            "must-revalidate" | "proxy-revalidate" => self.must_revalidate = true,
            "s-maxage" => self.s_maxage = Some(time),
            "max-age" => self.max_age = Some(time),
            "min-fresh" => self.min_fresh = Some(time),
            "max-stale" if matches!(argument, Argument::Absent) => self.max_stale = Some(Duration::MAX),
            "max-stale" => self.max_stale = Some(time),
            "stale-while-revalidate" => self.stale_while_revalidate = time,
            "stale-if-error" => self.stale_if_error = time,
            _ => {}
        }
    }
}

impl<'a> DictionaryVisitor<'a> for Members<'a> {
    type Out = Vec<(&'a str, Option<Argument>)>;

    fn entry(&mut self, key: &'a KeyRef) -> impl EntryVisitor<'a> {
        Member(&mut self.0.push_mut((key.as_str(), Some(Argument::Other))).1)
    }

    fn finish(self) -> Self::Out {
        self.0
    }
}

impl<'a> EntryVisitor<'a> for Member<'_> {
    fn item(self) -> impl ItemVisitor<'a> {
        move |value: BareItemFromInput<'a>| {
            *self.0 = match value {
                BareItemFromInput::Boolean(is_set) => is_set.then_some(Argument::Absent),
                BareItemFromInput::Integer(number) => {
                    let time = u64::try_from(i64::from(number)).unwrap_or(0).min(MAX_SECONDS);
                    Some(Argument::Seconds(Duration::from_secs(time)))
                }
                _ => Some(Argument::Other),
            };
            Ignored
        }
    }

    fn inner_list(self) -> impl InnerListVisitor<'a> {
        Ignored
    }
}
