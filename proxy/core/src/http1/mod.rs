//! HTTP/1 (RFC 9112) for both sides of the proxy: bytes in, messages out, and back.
//!
//! Nothing is passed on as it came. Each message is parsed, and written afresh with framing of the proxy's own, so the
//! next hop cannot disagree about where it ends. Every parser remembers how far it has looked, so its work is linear
//! however the bytes trickle in.

mod decode;
mod encode;
mod lines;
mod request;
mod response;

pub use self::decode::{BodyDecoder, Frame};
pub use self::encode::{Encoder, LengthMismatch, ResponseOptions};
pub use self::request::{ParsedRequest, RequestParser, preview, skip_blank_lines};
pub use self::response::{ParsedResponse, ResponseParser};

/// How the end of a body is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClosed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    Malformed,
    TooLarge,
}

impl From<httparse::Error> for ParseError {
    fn from(_: httparse::Error) -> Self {
        Self::Malformed
    }
}
