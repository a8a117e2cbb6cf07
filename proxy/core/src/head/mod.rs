//! The head of a request or a response, whichever protocol it came in and goes out in.

mod fields;
mod name;

use std::borrow::Cow;

use evenkeel_config::host;
use http::{Method, StatusCode, Version};

pub use self::fields::{Field, Fields};
pub(crate) use self::fields::{Span, free_spare, write_line};
pub use self::name::{FieldName, Header};

/// The most that a head, or a body's trailers, may hold.
pub const MAX_HEAD: usize = 64 << 10;
pub const MAX_FIELDS: usize = 1000;

#[derive(Clone)]
pub struct RequestHead {
    pub method: Method,
    /// The client's.
    pub version: Version,
    pub fields: Fields,
    /// Both lie in the buffer of `fields`.
    pub(crate) target: Span,
    pub(crate) authority: Option<Span>,
}

/// What tells whose a request is. Neither has been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preview<'a> {
    pub authority: &'a [u8],
    pub target: &'a [u8],
}

pub struct ResponseHead {
    pub status: StatusCode,
    pub fields: Fields,
    pub(crate) reason: Span,
}

impl RequestHead {
    /// The path and all that follows it. It need not be UTF-8.
    pub fn target(&self) -> &[u8] {
        self.fields.text(self.target)
    }

    pub fn path(&self) -> &[u8] {
        self.split_target().0
    }

    pub fn query(&self) -> Option<&[u8]> {
        let after = self.split_target().1.strip_prefix(b"?")?;
        Some(&after[..memchr::memchr(b'#', after).unwrap_or(after.len())])
    }

    /// The path, and the rest from its `?` or `#` on.
    pub fn split_target(&self) -> (&[u8], &[u8]) {
        let target = self.target();
        target.split_at(memchr::memchr2(b'?', b'#', target).unwrap_or(target.len()))
    }

    /// Keeps the query. `path` must hold no space and no control.
    pub(crate) fn set_path(&mut self, path: &[u8]) {
        let target = [path, self.split_target().1].concat();
        self.target = self.fields.store(&target);
    }

    /// The host and port as the client spelled them. Until the request is routed, only if its target had them.
    pub fn authority(&self) -> Option<&[u8]> {
        self.authority.map(|span| self.fields.text(span))
    }

    /// In the spelling that routing compares.
    pub fn host(&self) -> Option<Cow<'_, str>> {
        host::of_authority(self.authority()?)
    }

    pub fn preview(&self) -> Option<Preview<'_>> {
        Some(Preview { authority: self.authority().or_else(|| self.fields.get(Header::Host))?, target: self.target() })
    }

    pub fn is_grpc(&self) -> bool {
        self.fields.get(Header::ContentType).is_some_and(|kind| kind.starts_with(b"application/grpc"))
    }
}

impl<B> From<&http::Request<B>> for RequestHead {
    fn from(request: &http::Request<B>) -> Self {
        let uri = request.uri();
        let mut fields = Fields::from(request.headers());
        // HTTP/2 may split cookies over many lines, where HTTP/1 allows only one.
        fields.join(Header::Cookie, b"; ");
        let authority = uri.authority().map(|authority| fields.store(authority.as_str().as_bytes()));
        let target = match uri.path_and_query().map_or("", |target| target.as_str()) {
            target if target.starts_with('?') => fields.store(format!("/{target}").as_bytes()),
            target => fields.store(target.as_bytes()),
        };
        Self { method: request.method().clone(), version: request.version(), fields, target, authority }
    }
}

impl ResponseHead {
    pub fn new(status: StatusCode) -> Self {
        Self { status, fields: Fields::default(), reason: Span::default() }
    }

    /// The backend's phrase, or else the usual one.
    pub fn reason(&self) -> &[u8] {
        match self.fields.text(self.reason) {
            [] => self.status.canonical_reason().unwrap_or_default().as_bytes(),
            reason => reason,
        }
    }

    /// Whether another response to the same request follows.
    pub fn is_interim(&self) -> bool {
        self.status.is_informational() && self.status != StatusCode::SWITCHING_PROTOCOLS
    }

    /// Whether a body follows, even an empty one, when this answers `method`.
    pub fn has_body(&self, method: &Method) -> bool {
        method != Method::HEAD && !matches!(self.status.as_u16(), 100..=199 | 204 | 304)
    }

    /// What its `Content-Length` says.
    pub fn stated_length(&self) -> Option<u64> {
        self.fields.get(Header::ContentLength).and_then(parse_length)
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        self.fields.size()
    }
}

impl<B> From<&http::Response<B>> for ResponseHead {
    fn from(response: &http::Response<B>) -> Self {
        Self { status: response.status(), fields: response.headers().into(), reason: Span::default() }
    }
}

/// A `Content-Length`: digits alone, and no more than a peer that counts with a sign can hold.
pub fn parse_length(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    let mut length = 0i64;
    for digit in digits {
        length = length.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())?;
    }
    Some(length as u64)
}

/// Whether these bytes may stand in a request's target: anything but a space or a control.
#[inline]
pub(crate) fn is_target(bytes: &[u8]) -> bool {
    // With no early exit, many bytes are checked at once.
    bytes.iter().fold(true, |is_good, byte| is_good & (*byte > b' ') & (*byte != 0x7f))
}
