//! Parses what backends send. A flaw that leaves one reading is mended, and the connection is not used again.

use http::{Method, StatusCode, Version};
use httparse::{ParserConfig, Status};

use super::lines::{LineScanner, USUAL_FIELDS, with_room};
use super::request::is_persistent;
use super::{Framing, ParseError};
use crate::buffer::Buffer;
use crate::head::{Fields, Header, MAX_HEAD, ResponseHead, Span, parse_length};

/// For the heads that answer one request: any interim ones, and then the final one.
#[derive(Default)]
pub struct ResponseParser {
    scanner: LineScanner,
    has_mended: bool,
}

pub struct ParsedResponse {
    pub head: ResponseHead,
    pub framing: Framing,
    /// Whether the connection is fit for another request.
    pub keeps_alive: bool,
}

/// A head as it came, and the bytes that it took.
struct Parsed {
    head: ResponseHead,
    version: Version,
    length: usize,
}

impl ResponseParser {
    /// Takes a head off `unread`. `None` when it takes more bytes.
    pub fn parse(&mut self, unread: &mut Buffer, method: &Method) -> Result<Option<ParsedResponse>, ParseError> {
        if unread.is_empty() {
            return Ok(None);
        }
        // Some backends end a body with a line break that they do not count, and it may arrive late.
        if self.scanner.lines == 0 && matches!(unread.first(), Some(b'\r' | b'\n')) {
            self.has_mended = true;
            if !super::skip_blank_lines(unread) {
                return Ok(None);
            }
        }
        if !b"HTTP/1.".iter().zip(unread.iter()).all(|(wanted, byte)| wanted == byte) {
            return Err(ParseError::Malformed);
        }
        // Most heads come whole and have few fields, and for those it is a waste to look for the end first.
        let at_once = || parse_head(&unread[..unread.len().min(MAX_HEAD)], USUAL_FIELDS, &ParserConfig::default()).ok();
        let parsed = match self.scanner.is_fresh().then(at_once).flatten() {
            Some(parsed) => Some(parsed),
            None => self.parse_when_whole(unread)?,
        };
        let Some(Parsed { mut head, version, length }) = parsed else { return Ok(None) };
        if !head.fields.has_short_lists() {
            return Err(ParseError::TooLarge);
        }
        unread.advance(length);
        let framing = self.settle_framing(&mut head, version, method)?;
        let keeps_alive = !self.has_mended && framing != Framing::UntilClosed && is_persistent(version, &head.fields);
        Ok(Some(ParsedResponse { head, framing, keeps_alive }))
    }

    fn parse_when_whole(&mut self, unread: &[u8]) -> Result<Option<Parsed>, ParseError> {
        let Some(length) = self.scanner.find_end(unread) else {
            return if self.scanner.is_full() { Err(ParseError::TooLarge) } else { Ok(None) };
        };
        let count = std::mem::take(&mut self.scanner).lines.saturating_sub(1);
        let bytes = &unread[..length];
        let parsed = match parse_head(bytes, count, &ParserConfig::default()) {
            Err(ParseError::Malformed) => self.parse_leniently(bytes, count)?,
            parsed => parsed?,
        };
        if parsed.length == length { Ok(Some(parsed)) } else { Err(ParseError::Malformed) }
    }

    /// RFC 9112 5.1 and 5.2: a proxy removes the space before a colon, and may unfold a value.
    fn parse_leniently(&mut self, bytes: &[u8], count: usize) -> Result<Parsed, ParseError> {
        let mut config = ParserConfig::default();
        config.allow_spaces_after_header_name_in_responses(true).allow_obsolete_multiline_headers_in_responses(true);
        let mut parsed = parse_head(bytes, count, &config)?;
        parsed.head.fields.unfold();
        self.has_mended = true;
        Ok(parsed)
    }

    /// RFC 9112 6.3. Leaves at most one `Content-Length`, and none that the framing overrides.
    fn settle_framing(
        &mut self,
        head: &mut ResponseHead,
        version: Version,
        method: &Method,
    ) -> Result<Framing, ParseError> {
        let fields = &head.fields;
        let codings = fields.tokens(Header::TransferEncoding).count();
        let length = stated_length(fields);
        if !head.has_body(method) {
            // A backend that frames a 204 may send the body too.
            let is_framed = codings > 0 || !matches!(length, Ok(None | Some(0)));
            self.has_mended |= is_framed && head.status == StatusCode::NO_CONTENT;
            keep_length(&mut head.fields, length.ok().flatten().filter(|_| codings == 0));
            return Ok(Framing::Length(0));
        }
        if codings == 0 {
            let length = length?;
            keep_length(&mut head.fields, length);
            return Ok(length.map_or(Framing::UntilClosed, Framing::Length));
        }
        // Any other coding would be lost with its header, and the body misread.
        let is_chunked = fields.tokens(Header::TransferEncoding).all(|coding| coding.eq_ignore_ascii_case(b"chunked"));
        if !is_chunked || version == Version::HTTP_10 {
            return Err(ParseError::Malformed);
        }
        // A body is never chunked twice, so a second `chunked` only repeats the first.
        self.has_mended |= codings > 1 || fields.contains(Header::ContentLength);
        keep_length(&mut head.fields, None);
        Ok(Framing::Chunked)
    }
}

fn parse_head(bytes: &[u8], count: usize, config: &ParserConfig) -> Result<Parsed, ParseError> {
    with_room(count, |room| {
        let mut parsed = httparse::Response::new(room);
        let Status::Complete(length) = config.parse_response(&mut parsed, bytes)? else {
            return Err(ParseError::Malformed);
        };
        let status = parsed.code.and_then(|code| StatusCode::from_u16(code).ok()).ok_or(ParseError::Malformed)?;
        let reason = Span::of(parsed.reason.unwrap_or_default().as_bytes(), bytes);
        let version = if parsed.version == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 };
        let fields = Fields::from_parsed(&bytes[..length], parsed.headers);
        Ok(Parsed { head: ResponseHead { status, fields, reason }, version, length })
    })
}

/// It may be repeated, as long as it is the same.
fn stated_length(fields: &Fields) -> Result<Option<u64>, ParseError> {
    let mut lengths = fields.tokens(Header::ContentLength).map(parse_length);
    match lengths.next() {
        None => Ok(None),
        Some(Some(length)) if lengths.all(|other| other == Some(length)) => Ok(Some(length)),
        Some(_) => Err(ParseError::Malformed),
    }
}

fn keep_length(fields: &mut Fields, length: Option<u64>) {
    match length {
        None => fields.remove(Header::ContentLength),
        Some(length) if fields.tokens(Header::ContentLength).nth(1).is_some() => {
            fields.set(Header::ContentLength, length.to_string());
        }
        Some(_) => {}
    }
}
