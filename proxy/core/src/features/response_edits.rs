//! Changes to a response that are worked out from its request.

use std::borrow::Cow;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use evenkeel_config::{Expiry, ResponseRewrites, Template};
use httpdate::fmt_http_date;

use crate::failure::Failure;
use crate::head::{Fields, Header, RequestHead, ResponseHead};
use crate::variables::Scope;

/// The last second of 2037, and ten years.
const MAX_EXPIRY: (Duration, i64) = (Duration::from_secs(2_145_916_555), 315_360_000);

type Substitution = Option<(Vec<u8>, Vec<u8>)>;

#[derive(Default)]
pub struct ResponseEdits {
    /// An empty value only removes.
    replaced: Fields,
    /// With whether errors get it too.
    added: Vec<(Cow<'static, str>, Vec<u8>, bool)>,
    pub(crate) expiry: Option<Expiry>,
    location: Substitution,
    cookie_domain: Substitution,
    cookie_path: Substitution,
}

impl ResponseEdits {
    /// `value` must be fit for a header, here and in `add`.
    pub(crate) fn set(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.replaced.retain(|earlier| !covers(name, earlier.name));
        self.replaced.append(name, value);
    }

    pub fn add(&mut self, name: impl Into<Cow<'static, str>>, value: Vec<u8>, always: bool) {
        if !value.is_empty() {
            self.added.push((name.into(), value, always));
        }
    }

    pub(crate) fn rewrite(
        &mut self,
        rewrites: &ResponseRewrites,
        scope: &Scope,
        head: &RequestHead,
    ) -> Result<(), Failure> {
        let render = |pair: &Option<(Template, Template)>| match pair {
            Some((from, to)) => {
                Ok::<_, Failure>(Some((scope.header_value(from, head)?, scope.header_value(to, head)?)))
            }
            None => Ok(None),
        };
        self.location = render(&rewrites.location)?;
        self.cookie_domain = render(&rewrites.cookie_domain)?;
        self.cookie_path = render(&rewrites.cookie_path)?;
        Ok(())
    }

    pub fn work(&self, head: &ResponseHead) -> usize {
        head.fields.work() + 2 * self.replaced.len() * head.fields.len()
    }

    /// For what the route's own backend has sent, before `apply`.
    pub fn rewrite_references(&self, fields: &mut Fields) {
        if let Some((from, to)) = &self.location {
            edit_each(fields, "location", |url| Some([to, url.strip_prefix(&from[..])?].concat()));
            edit_each(fields, "refresh", |line| {
                let start = line.windows(4).position(|it| it.eq_ignore_ascii_case(b"url="))? + 4;
                Some([&line[..start], to, line[start..].strip_prefix(&from[..])?].concat())
            });
        }
        if self.cookie_domain.is_some() || self.cookie_path.is_some() {
            edit_each(fields, "set-cookie", |line| Some(self.rewritten_cookie(line)));
        }
    }

    pub fn apply(&self, head: &mut ResponseHead, now: SystemTime) {
        let is_no_error = matches!(head.status.as_u16(), 200 | 201 | 204 | 206 | 301..=304 | 307 | 308);
        let fields = &mut head.fields;
        let frames_it = |known| matches!(known, Some(Header::ContentLength | Header::Upgrade));
        fields.retain(|field| frames_it(field.known) || !self.replaced.iter().any(|own| covers(own.name, field.name)));
        for field in self.replaced.iter().filter(|field| !field.value.is_empty()) {
            fields.append(field, field.value);
        }
        if let Some(expiry) = self.expiry.filter(|_| is_no_error) {
            set_expiry(fields, expiry, now);
        }
        for (name, value, _) in self.added.iter().filter(|(.., always)| *always || is_no_error) {
            fields.append(&**name, value);
        }
    }

    /// Only the first `Domain` and the first `Path` are looked at, so that a line grows by no more than those.
    fn rewritten_cookie(&self, line: &[u8]) -> Vec<u8> {
        fn bare(domain: &[u8]) -> &[u8] {
            domain.strip_prefix(b".").unwrap_or(domain)
        }
        let (mut domain, mut path) = (self.cookie_domain.as_ref(), self.cookie_path.as_ref());
        let mut parts: Vec<Cow<'_, [u8]>> = line.split(|byte| *byte == b';').map(Cow::from).collect();
        for part in &mut parts[1..] {
            let Some(equals) = memchr::memchr(b'=', part) else { continue };
            let (name, value) = (part[..equals].trim_ascii(), part[equals + 1..].trim_ascii());
            let new = if let Some((from, to)) = domain.take_if(|_| name.eq_ignore_ascii_case(b"domain")) {
                let dot = &value[..value.len() - bare(value).len()];
                bare(value).eq_ignore_ascii_case(bare(from)).then(|| [dot, bare(to)].concat())
            } else if let Some((from, to)) = path.take_if(|_| name.eq_ignore_ascii_case(b"path")) {
                value.strip_prefix(&from[..]).map(|rest| [to, rest].concat())
            } else {
                None
            };
            if let Some(new) = new {
                *part = [&part[..=equals], &new].concat().into();
            }
        }
        parts.join(&b';')
    }
}

pub(crate) fn covers(pattern: impl AsRef<[u8]>, name: &[u8]) -> bool {
    let pattern = pattern.as_ref();
    match pattern.strip_suffix(b"*") {
        Some(start) => name.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start)),
        None => name.eq_ignore_ascii_case(pattern),
    }
}

/// Lines past the bound on a head stay as they are.
fn edit_each(fields: &mut Fields, name: &str, edit: impl Fn(&[u8]) -> Option<Vec<u8>>) {
    let lines: Vec<_> = fields.get_all(name).map(<[u8]>::to_vec).collect();
    fields.remove(name);
    for line in lines {
        let edited = (fields.size() < 2 * crate::head::MAX_HEAD).then(|| edit(&line)).flatten();
        fields.append(name, edited.unwrap_or(line));
    }
}

fn set_expiry(fields: &mut Fields, expiry: Expiry, now: SystemTime) {
    let (at, seconds) = match expiry {
        Expiry::Unchanged => return,
        Expiry::Epoch => (UNIX_EPOCH + Duration::from_secs(1), -1),
        Expiry::Max => (UNIX_EPOCH + MAX_EXPIRY.0, MAX_EXPIRY.1),
        Expiry::Seconds(seconds) => (shifted(now, seconds), seconds),
    };
    fields.set("expires", fmt_http_date(at));
    fields.set(Header::CacheControl, if seconds < 0 { "no-cache".to_owned() } else { format!("max-age={seconds}") });
}

/// Within the years that a date in HTTP can have.
pub(crate) fn shifted(now: SystemTime, seconds: i64) -> SystemTime {
    let since_epoch = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    UNIX_EPOCH + Duration::from_secs(since_epoch.saturating_add_signed(seconds).min(200_000_000_000))
}

pub(crate) fn describe(rewrites: &ResponseRewrites) -> Vec<String> {
    let all = [
        ("redirects", &rewrites.location),
        ("cookie domains", &rewrites.cookie_domain),
        ("cookie paths", &rewrites.cookie_path),
    ];
    all.iter()
        .filter_map(|(what, pair)| pair.as_ref().map(|(from, to)| format!("in {what}, replace {from} with {to}")))
        .collect()
}
