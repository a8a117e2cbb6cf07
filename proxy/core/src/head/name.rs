//! The names of header fields.

use http::HeaderName;

macro_rules! headers {
    ($($variant:ident: $text:literal,)*) => {
        /// The names that the proxy looks for in most messages. Each field is checked against them once, as it is added.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Header { $($variant,)* }

        impl Header {
            #[inline]
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }

            /// With no allocation, and no look at its letters.
            pub(crate) fn name(self) -> HeaderName {
                static NAMES: [HeaderName; [$($text,)*].len()] = [$(HeaderName::from_static($text),)*];
                NAMES[self as usize].clone()
            }

            #[inline]
            pub(super) fn of(name: &[u8]) -> Option<Self> {
                $(if name.len() == $text.len() && name.eq_ignore_ascii_case($text.as_bytes()) {
                    return Some(Self::$variant);
                })*
                None
            }
        }

        const _: () = assert!([$($text,)*].len() <= u64::BITS as usize, "each has a bit in a mask");
    };
}

headers! {
    Authorization: "authorization",
    CacheControl: "cache-control",
    CdnLoop: "cdn-loop",
    Connection: "connection",
    ContentLength: "content-length",
    ContentType: "content-type",
    Cookie: "cookie",
    Date: "date",
    Expect: "expect",
    Forwarded: "forwarded",
    Host: "host",
    IfMatch: "if-match",
    IfModifiedSince: "if-modified-since",
    IfNoneMatch: "if-none-match",
    IfRange: "if-range",
    IfUnmodifiedSince: "if-unmodified-since",
    Pragma: "pragma",
    Range: "range",
    Server: "server",
    Te: "te",
    Trailer: "trailer",
    TransferEncoding: "transfer-encoding",
    Upgrade: "upgrade",
    XForwardedFor: "x-forwarded-for",
    XForwardedHost: "x-forwarded-host",
    XForwardedPort: "x-forwarded-port",
    XForwardedProto: "x-forwarded-proto",
    XRealIp: "x-real-ip",
    XRequestId: "x-request-id",
}

impl Header {
    #[inline]
    pub(super) fn bit(self) -> u64 {
        1 << self as u8
    }
}

/// A [`Header`], or any other name in any letter case.
#[derive(Clone, Copy)]
pub struct FieldName<'a> {
    pub(super) text: &'a [u8],
    pub(super) known: Option<Header>,
}

impl From<Header> for FieldName<'_> {
    #[inline]
    fn from(header: Header) -> Self {
        Self { text: header.as_str().as_bytes(), known: Some(header) }
    }
}

impl<'a> From<&'a str> for FieldName<'a> {
    #[inline]
    fn from(name: &'a str) -> Self {
        Self { text: name.as_bytes(), known: Header::of(name.as_bytes()) }
    }
}
