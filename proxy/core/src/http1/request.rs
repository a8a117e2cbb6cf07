//! Parses what clients send. Whatever could be framed in two ways is refused, or is its connection's last request.

use http::{Method, Version};

use super::lines::{LineScanner, USUAL_FIELDS, parse_leading_fields};
use super::{Framing, ParseError};
use crate::buffer::Buffer;
use crate::head::{Fields, Header, MAX_FIELDS, MAX_HEAD, Preview, RequestHead, Span, is_target, parse_length};

/// For one request's head.
#[derive(Default)]
pub struct RequestParser(LineScanner);

pub struct ParsedRequest {
    pub head: RequestHead,
    /// The bytes that the head took.
    pub length: usize,
    pub framing: Framing,
    /// Whether another request may follow on the connection.
    pub keeps_alive: bool,
}

struct RequestLine<'a> {
    method: Method,
    target: &'a [u8],
    version: Version,
    length: usize,
}

/// Drops the empty lines that may come between requests. Returns whether a request has begun.
pub fn skip_blank_lines(unread: &mut Buffer) -> bool {
    let mut rest = &**unread;
    while let [b'\n', after @ ..] | [b'\r', b'\n', after @ ..] = rest {
        rest = after;
    }
    let has_begun = !matches!(rest, [] | [b'\r']);
    unread.advance(unread.len() - rest.len());
    has_begun
}

impl RequestParser {
    /// `None` when it takes more bytes. Each call is given what the last was, and perhaps more.
    pub fn parse(&mut self, bytes: &[u8]) -> Result<Option<ParsedRequest>, ParseError> {
        // Most heads come whole and have few fields, and for those it is a waste to look for the end first.
        if self.0.is_fresh()
            && let Ok((head, length)) = parse_head(&bytes[..bytes.len().min(MAX_HEAD)], USUAL_FIELDS)
        {
            return finish(head, length).map(Some);
        }
        let had_request_line = self.0.lines > 0;
        let Some(length) = self.0.find_end(bytes) else {
            // What is not HTTP at all, such as a TLS handshake, is refused without waiting for a blank line.
            if bytes.first().is_some_and(|first| !first.is_ascii_graphic()) {
                return Err(ParseError::Malformed);
            }
            if !had_request_line && self.0.lines > 0 {
                request_line(bytes).ok_or(ParseError::Malformed)?;
            }
            return if self.0.is_full() { Err(ParseError::TooLarge) } else { Ok(None) };
        };
        match parse_head(&bytes[..length], self.0.lines.saturating_sub(1))? {
            (head, parsed) if parsed == length => finish(head, length).map(Some),
            _ => Err(ParseError::Malformed),
        }
    }
}

fn finish(mut head: RequestHead, length: usize) -> Result<ParsedRequest, ParseError> {
    if !head.fields.has_short_lists() {
        return Err(ParseError::TooLarge);
    }
    let framing = framing_of(&head)?;
    let has_two_framings = framing == Framing::Chunked && head.fields.contains(Header::ContentLength);
    if has_two_framings {
        head.fields.remove(Header::ContentLength);
    }
    // What follows a CONNECT is meant for a tunnel.
    let keeps_alive = !has_two_framings && head.method != Method::CONNECT && is_persistent(head.version, &head.fields);
    Ok(ParsedRequest { head, length, framing, keeps_alive })
}

/// Looks through the whole lines of a head, finished or not, with far less work than it takes to parse them.
pub fn preview(bytes: &[u8]) -> Option<Preview<'_>> {
    let line = request_line(bytes)?;
    if let Some((authority, target)) = split_absolute(line.target) {
        return Some(Preview { authority, target: if target.starts_with(b"/") { target } else { b"/" } });
    }
    let mut start = line.length;
    for end in memchr::memchr_iter(b'\n', bytes).skip(1).take(MAX_FIELDS) {
        match bytes[std::mem::replace(&mut start, end + 1)..end].split_at_checked("host:".len()) {
            Some((name, value)) if name.eq_ignore_ascii_case(b"host:") => {
                return Some(Preview { authority: value.trim_ascii(), target: line.target });
            }
            None if matches!(bytes[..end], [.., b'\n'] | [.., b'\n', b'\r']) => break,
            _ => {}
        }
    }
    None
}

/// RFC 9112 9.3.
pub(super) fn is_persistent(version: Version, fields: &Fields) -> bool {
    !fields.has_token(Header::Connection, "close")
        && (version == Version::HTTP_11 || fields.has_token(Header::Connection, "keep-alive"))
}

/// The head at the start of `bytes`, and its length.
fn parse_head(bytes: &[u8], max_fields: usize) -> Result<(RequestHead, usize), ParseError> {
    let line = request_line(bytes).ok_or(ParseError::Malformed)?;
    let (mut fields, length) = parse_leading_fields(bytes, line.length, max_fields)?;
    let (authority, target) = match split_absolute(line.target) {
        None => (None, Span::of(line.target, bytes)),
        Some((authority, rest)) if rest.starts_with(b"/") => (Some(authority), Span::of(rest, bytes)),
        Some((authority, rest)) => (Some(authority), fields.store(&[b"/", rest].concat())),
    };
    let authority = authority.map(|authority| Span::of(authority, bytes));
    Ok((RequestHead { method: line.method, version: line.version, fields, target, authority }, length))
}

/// Not left to httparse, which refuses a target that is not UTF-8. Older sites have such links.
fn request_line(bytes: &[u8]) -> Option<RequestLine<'_>> {
    let end = memchr::memchr(b'\n', bytes)?;
    let line = bytes[..end].strip_suffix(b"\r").unwrap_or(&bytes[..end]);
    let (rest, version) = match line.split_last_chunk()? {
        (rest, b" HTTP/1.1") => (rest, Version::HTTP_11),
        (rest, b" HTTP/1.0") => (rest, Version::HTTP_10),
        _ => return None,
    };
    let space = rest.iter().position(|byte| *byte == b' ')?;
    let method = Method::from_bytes(&rest[..space]).ok()?;
    let target = &rest[space + 1..];
    if target.is_empty() || !is_target(target) {
        return None;
    }
    Some(RequestLine { method, target, version, length: end + 1 })
}

/// The authority of a target such as `http://shop.test/cart`, and what follows it.
fn split_absolute(target: &[u8]) -> Option<(&[u8], &[u8])> {
    let scheme = target.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let is_http = ["http", "https"].iter().any(|known| target[..scheme].eq_ignore_ascii_case(known.as_bytes()));
    let rest = target[scheme..].strip_prefix(b"://").filter(|_| is_http)?;
    Some(rest.split_at(memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len())))
}

/// RFC 9112 6.1 and 6.3. A coding before `chunked` leaves the framing clear, and is refused later with a 501.
fn framing_of(head: &RequestHead) -> Result<Framing, ParseError> {
    let mut length = None;
    for value in head.fields.get_all(Header::ContentLength) {
        let stated = parse_length(value).ok_or(ParseError::Malformed)?;
        if length.replace(stated).is_some_and(|earlier| earlier != stated) {
            return Err(ParseError::Malformed);
        }
    }
    match head.fields.tokens(Header::TransferEncoding).next_back() {
        None => Ok(Framing::Length(length.unwrap_or(0))),
        Some(last) if last.eq_ignore_ascii_case(b"chunked") && head.version == Version::HTTP_11 => Ok(Framing::Chunked),
        Some(_) => Err(ParseError::Malformed),
    }
}
