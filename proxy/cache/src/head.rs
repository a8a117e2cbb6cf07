//! A stored response's head, and the rules of RFC 9111 and RFC 5861 for storing and reusing it. It reads no clock.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::header::{
    AGE, AUTHORIZATION, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, DATE, ETAG, EXPIRES,
    IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, SET_COOKIE, VARY,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::directives::{self, Directives};
use crate::{Key, policy};

/// A response with more is not stored, since each of them is copied for every hit.
pub const MAX_FIELDS: usize = 256;
const MAX_VARY_NAMES: usize = 32;

pub struct Head {
    pub status: StatusCode,
    /// Without Age and Content-Length.
    pub headers: HeaderMap,
    pub(crate) received: SystemTime,
    pub(crate) encoded: Bytes,
    age_when_received: Duration,
    lifetime: Duration,
    directives: Directives,
    /// The request's values for the names in Vary.
    variant: Key,
    /// Goes into the keys of a URL's other variants, so that to remove the first is to remove them all.
    family: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    Allowed,
    /// It may be served while it is fetched again.
    WhileRevalidating,
    /// It may be served only if the backend fails.
    OnError,
    Forbidden,
}

fn vary_names(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let names = headers.get_all(VARY).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    names.map(<[u8]>::trim_ascii).filter(|name| !name.is_empty())
}

fn varies_too_much(headers: &HeaderMap) -> bool {
    directives::is_too_long(headers, &VARY) || vary_names(headers).nth(MAX_VARY_NAMES).is_some()
}

fn variant_of(response: &HeaderMap, request: &HeaderMap) -> Key {
    if !response.contains_key(VARY) {
        return Key::default();
    }
    // Each name once, so that no more is hashed than the request holds.
    let mut names = Vec::<&[u8]>::new();
    for name in vary_names(response) {
        if !names.iter().any(|earlier| earlier.eq_ignore_ascii_case(name)) {
            names.push(name);
        }
    }
    // No value holds a line feed, so one ends each name's values, and an absent header differs from an empty one.
    Key::of(names.into_iter().flat_map(|name| {
        let values = HeaderName::from_bytes(name).into_iter().flat_map(|name| request.get_all(name).into_iter());
        [name].into_iter().chain(values.map(HeaderValue::as_bytes)).chain([&b"\n"[..]])
    }))
}

impl Head {
    /// `None` unless the response to this GET may be stored, and could be of use again. `times` are those of the
    /// request and of the response, and `earlier` is what it replaces.
    pub fn admit(
        request: &HeaderMap,
        status: StatusCode,
        headers: &HeaderMap,
        [requested, received]: [SystemTime; 2],
        earlier: Option<&Self>,
    ) -> Option<Self> {
        let is_endless =
            headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let directives = Directives::of_response(headers);
        if is_endless
            || headers.len() > MAX_FIELDS
            || varies_too_much(headers)
            || headers.contains_key(SET_COOKIE)
            || vary_names(headers).any(|name| name == b"*")
            || Directives::of(request).no_store
            || request.contains_key(AUTHORIZATION) && !directives.waives_authorization
            || !policy::is_storable(status, headers, &directives)
        {
            return None;
        }
        let stated_age =
            headers.get(AGE).and_then(|age| directives::seconds(age.to_str().ok()?.split(',').next()?.trim()));
        let age = stated_age.unwrap_or_default() + received.duration_since(requested).unwrap_or_default();
        // A Date is rounded down to the second.
        let date = headers.get(DATE).and_then(policy::date);
        let age = age
            .max(date.and_then(|date| received.duration_since(date + Duration::from_secs(1)).ok()).unwrap_or_default());
        let family = earlier.map_or_else(|| fastrand::u64(..), |earlier| earlier.family);
        let since_epoch = received.duration_since(UNIX_EPOCH).ok()?.as_micros();
        let first_line =
            format!("{} {since_epoch} {} {family} {}", status.as_u16(), age.as_micros(), variant_of(headers, request));
        let mut encoded = first_line.into_bytes();
        for (name, value) in headers.iter().filter(|(name, _)| ![AGE, CONTENT_LENGTH].contains(name)) {
            encoded.extend([b"\n", name.as_str().as_bytes(), b":", value.as_bytes()].concat());
        }
        // By way of its stored form, so that it keeps no connection's buffer alive.
        Self::decode(Bytes::copy_from_slice(&encoded)).filter(|head| {
            let Directives { stale_while_revalidate, stale_if_error, .. } = head.directives;
            // An Expires in the past is a common way to ask for no caching, so it only keeps what is stored already.
            let is_meant_for_caches = headers.contains_key(CACHE_CONTROL)
                || directives.are_targeted
                || earlier.is_some() && headers.contains_key(EXPIRES);
            let can_be_validated = is_meant_for_caches && head.validators().next().is_some();
            can_be_validated || !(head.lifetime + stale_while_revalidate + stale_if_error).is_zero()
        })
    }

    pub(crate) fn decode(encoded: Bytes) -> Option<Self> {
        let mut lines = encoded.split(|byte| *byte == b'\n');
        let mut fields = str::from_utf8(lines.next()?).ok()?.split(' ');
        let [Some(status), Some(received), Some(age), Some(family), Some(variant), None] =
            [(); 6].map(|()| fields.next())
        else {
            return None;
        };
        let mut headers = HeaderMap::new();
        for line in lines {
            let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
            let value = HeaderValue::from_maybe_shared(encoded.slice_ref(&value[1..])).ok()?;
            headers.try_append(HeaderName::from_bytes(name).ok()?, value).ok()?;
        }
        let (status, received) = (status.parse().ok()?, UNIX_EPOCH + Duration::from_micros(received.parse().ok()?));
        // Another version, with other rules, may have stored it.
        if varies_too_much(&headers) {
            return None;
        }
        let mut directives = Directives::of_response(&headers);
        directives.no_cache |= !policy::is_storable(status, &headers, &directives);
        Some(Self {
            lifetime: policy::lifetime(&headers, &directives, received),
            directives,
            age_when_received: Duration::from_micros(age.parse().ok()?),
            family: family.parse().ok()?,
            variant: Key::parse(variant)?,
            status,
            headers,
            received,
            encoded,
        })
    }

    /// `None` if this is the variant for `request`; otherwise where that one would be. `key` is this one's.
    pub fn other_variant(&self, key: Key, request: &HeaderMap) -> Option<Key> {
        let wanted = variant_of(&self.headers, request);
        (wanted != self.variant).then(|| Key::of([&key.0[..], &self.family.to_le_bytes(), &wanted.0]))
    }

    /// About how much memory it keeps. A body that was read from disk has a second copy of the head before it.
    pub(crate) fn footprint(&self) -> u64 {
        (512 + 128 * self.headers.len() + 2 * self.encoded.len()) as u64
    }

    pub fn age(&self, now: SystemTime) -> Duration {
        self.age_when_received + now.duration_since(self.received).unwrap_or_default()
    }

    /// In seconds; negative once it is stale.
    pub fn time_to_live(&self, now: SystemTime) -> i64 {
        self.lifetime.as_secs() as i64 - self.age(now).as_secs() as i64
    }

    pub fn reuse(&self, request: &Directives, now: SystemTime) -> Reuse {
        let (age, own) = (self.age(now), &self.directives);
        let is_acceptable = !request.no_cache
            && request.max_age.is_none_or(|most| age <= most)
            && request.min_fresh.is_none_or(|least| age + least < self.lifetime);
        if is_acceptable && age < self.lifetime {
            return Reuse::Allowed;
        }
        let is_within =
            |grace: Duration| !own.must_revalidate && !own.no_cache && age < self.lifetime.saturating_add(grace);
        // s-maxage forbids staleness too, but a backend that gives a grace beside it means that grace.
        if is_acceptable && own.s_maxage.is_none() && request.max_stale.is_some_and(is_within) {
            Reuse::Allowed
        } else if is_acceptable && is_within(own.stale_while_revalidate) {
            Reuse::WhileRevalidating
        } else if [own.stale_if_error, request.stale_if_error]
            .into_iter()
            .any(|grace| !grace.is_zero() && is_within(grace))
        {
            Reuse::OnError
        } else {
            Reuse::Forbidden
        }
    }

    /// The headers that ask a backend whether this is still current.
    pub fn validators(&self) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        let pairs = [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)];
        pairs.into_iter().filter_map(|(stored, asking)| Some((asking, self.headers.get(stored)?.clone())))
    }

    /// Its headers, updated by those of a 304. `None` if that is about another representation.
    pub fn updated_by(&self, not_modified: &HeaderMap) -> Option<HeaderMap> {
        fn tag(headers: &HeaderMap) -> Option<&[u8]> {
            headers.get(ETAG).map(|tag| crate::selection::opaque(tag.as_bytes()))
        }
        if tag(not_modified).is_some_and(|new| tag(&self.headers).is_some_and(|old| old != new)) {
            return None;
        }
        let (mut headers, mut update) = (self.headers.clone(), not_modified.clone());
        update.remove(CONTENT_ENCODING);
        // Its old date would make it stale again.
        headers.remove(DATE);
        headers.extend(update);
        Some(headers)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn headers(lines: &str) -> HeaderMap {
        let pairs = lines.split('|').filter_map(|line| line.split_once(": "));
        pairs.map(|(name, value)| (name.parse().unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap())).collect()
    }

    fn at(second: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(1_000_000 + second)
    }

    pub(crate) fn admit(request: &str, response: &str) -> Option<Head> {
        Head::admit(&headers(request), StatusCode::OK, &headers(response), [at(0); 2], None)
    }

    #[test]
    fn only_what_may_be_shared_and_states_a_lifetime_or_a_validator_is_stored() {
        for (request, response, is_stored) in [
            ("", "cache-control: max-age=5", true),
            ("", "cache-control: MAX-AGE=\"5\"", true),
            ("", "expires: Thu, 01 Jan 2099 00:00:00 GMT", true),
            ("", "cache-control: no-cache|etag: \"a\"", true),
            ("", "", false),
            ("", "last-modified: Thu, 01 Jan 1970 00:00:00 GMT", false),
            ("", "expires: 0", false),
            ("", "cache-control: max-age=5, private", false),
            ("", "cache-control: max-age=5|cache-control: Private=\"é\"", false),
            ("", "cache-control: max-age=5, No-Store", false),
            ("", "cache-control: public, max-age=5|set-cookie: a=b", false),
            ("", "cache-control: max-age=5|vary: accept, *", false),
            ("", "cache-control: max-age=5|content-type: text/event-stream", false),
            ("cache-control: no-store", "cache-control: max-age=5", false),
            ("authorization: x", "cache-control: max-age=5", false),
            ("authorization: x", "cache-control: max-age=5|cache-control: max-age=6", false),
            ("authorization: x", "cache-control: max-age=5, public", true),
            ("authorization: x", "cache-control: s-maxage=5", true),
        ] {
            assert_eq!(admit(request, response).is_some(), is_stored, "{request:?} {response:?}");
        }
    }

    #[test]
    fn reuse_follows_the_age_and_both_sides_directives() {
        use Reuse::*;
        for (response, request, second, expected) in [
            ("max-age=10", "", 9, Allowed),
            ("max-age=10", "", 10, Forbidden),
            ("max-age=10, proxy-revalidate", "", 9, Allowed),
            ("max-age=10|date: Mon, 12 Jan 1970 13:46:31 GMT", "", 1, Allowed),
            ("max-age=10|date: Mon, 12 Jan 1970 13:46:31 GMT", "", 2, Forbidden),
            ("max-age=10|age: 8", "", 2, Forbidden),
            ("max-age=10|age: 99999999999999999999999", "", 0, Forbidden),
            ("max-age=100, s-maxage=10", "", 10, Forbidden),
            ("max-age=10", "no-cache", 0, Forbidden),
            ("max-age=10", "max-age=3", 4, Forbidden),
            ("max-age=10", "min-fresh=7", 4, Forbidden),
            ("max-age=10", "max-stale=5", 14, Allowed),
            ("max-age=10", "max-stale=5", 15, Forbidden),
            ("s-maxage=10", "max-stale", 11, Forbidden),
            ("max-age=10, must-revalidate, stale-if-error=9", "max-stale", 11, Forbidden),
            ("max-age=10, stale-while-revalidate=5, stale-if-error=9", "", 14, WhileRevalidating),
            ("max-age=10, stale-while-revalidate=5, stale-if-error=9", "", 15, OnError),
            ("max-age=10, stale-while-revalidate=5, stale-if-error=9", "", 19, Forbidden),
            ("max-age=10, stale-while-revalidate=5", "no-cache", 11, Forbidden),
            ("max-age=10", "stale-if-error=5", 11, OnError),
        ] {
            let head = admit("", &format!("cache-control: {response}")).unwrap();
            let directives = Directives::of(&headers(&format!("cache-control: {request}")));
            assert_eq!(head.reuse(&directives, at(second)), expected, "{response:?} {request:?} {second}");
        }
    }

    #[test]
    fn each_combination_of_the_varying_headers_has_its_own_key() {
        let head = admit("a: 1|b: 2", "cache-control: max-age=5|vary: A|vary: b").unwrap();
        let key_for = |request| head.other_variant(Key::default(), &headers(request));
        assert_eq!(key_for("b: 2|c: 3|a: 1"), None);
        let others = ["a: 1", "a: 1|b: ", "a: 2|b: 1", "a: 1|a: 2", "a: 1|b: 2|b: 3", ""]
            .map(|request| key_for(request).unwrap());
        assert_eq!(std::collections::HashSet::from(others).len(), others.len());
    }

    #[test]
    fn what_would_be_costly_to_read_is_not_stored() {
        let list = |member: &str, count| vec![member; count].join(",");
        for (request, response) in [
            (String::new(), format!("vary: {}", list("a", MAX_VARY_NAMES + 1))),
            (String::new(), format!("vary: {}", list("", 3000))),
            (String::new(), format!("cache-control: {}", list("a", 3000))),
            (String::new(), format!("cdn-cache-control: max-age=5,{}", list("a", 3000))),
            (String::new(), "a: b|".repeat(MAX_FIELDS)),
            (format!("cache-control: {}", list("a", 3000)), String::new()),
        ] {
            assert!(admit(&request, &format!("cache-control: max-age=5|{response}")).is_none(), "{response:.30}");
        }
        let variant = |names: &str| admit("a: 1", &format!("cache-control: max-age=5|vary: {names}")).unwrap().variant;
        assert_eq!(variant(&format!("a,{}", list("A", MAX_VARY_NAMES - 1))), variant("a"));
    }

    #[test]
    fn an_entry_that_should_not_have_been_stored_is_not_reused() {
        let fields = "cache-control:max-age=5\ncdn-cache-control:private, max-age=5";
        let head = Head::decode(format!("200 1000000000000 0 0 {}\n{fields}", Key::default()).into()).unwrap();
        assert_eq!(head.reuse(&Directives::of(&headers("cache-control: max-stale")), at(0)), Reuse::Forbidden);
    }

    #[test]
    fn a_304_replaces_whole_fields_and_only_for_its_own_tag() {
        let head = admit("", "cache-control: max-age=5|etag: \"a\"|link: 1|link: 2|kept: 1|kept: 2").unwrap();
        let updated = head.updated_by(&headers("etag: W/\"a\"|link: 3|new: 4")).unwrap();
        assert_eq!(updated, headers("cache-control: max-age=5|etag: W/\"a\"|link: 3|kept: 1|kept: 2|new: 4"));
        assert_eq!(head.updated_by(&headers("etag: \"b\"")), None);
    }
}
