//! A request's head as bytes, and a response's head from them (RFC 9112).

use std::io::Write;
use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Version, request, response};
use httparse::{Header, ParserConfig, Status};
use hyper::ext::ReasonPhrase;

use super::framing::{Framing, Malformed};
use crate::client::{MAX_FIELDS, MAX_HEAD};
use crate::headers::{has_token, tokens};

pub(super) struct Head {
    pub(super) parts: response::Parts,
    pub(super) framing: Framing,
    pub(super) keeps_alive: bool,
}

/// With no `length` the body is chunked. The framing comes from that alone, whatever the headers say.
pub(super) fn encode(request: &request::Parts, length: Option<u64>) -> Vec<u8> {
    let mut out = Vec::with_capacity(1024);
    let query = request.uri.query().map_or(["", ""], |query| ["?", query]);
    for part in [request.method.as_str(), " ", request.uri.path(), query[0], query[1], " HTTP/1.1\r\n"] {
        out.extend_from_slice(part.as_bytes());
    }
    let mut had_length = false;
    for (name, value) in &request.headers {
        if name == CONTENT_LENGTH {
            had_length = true;
        } else if name != TRANSFER_ENCODING {
            put_field(&mut out, name, value);
        }
    }
    match length {
        Some(0) if !had_length => {}
        Some(length) => drop(write!(out, "content-length: {length}\r\n")),
        None => out.extend_from_slice(b"transfer-encoding: chunked\r\n"),
    }
    out.extend_from_slice(b"\r\n");
    out
}

pub(super) fn put_field(out: &mut Vec<u8>, name: &HeaderName, value: &HeaderValue) {
    out.extend_from_slice(name.as_ref());
    out.extend_from_slice(b": ");
    out.extend_from_slice(value.as_bytes());
    out.extend_from_slice(b"\r\n");
}

/// Takes the final head off `unread` once that is whole, and passes over interim ones. It reuses the request's map.
pub(super) fn parse(unread: &mut Bytes, request: &mut request::Parts) -> Result<Option<Head>, Malformed> {
    while !unread.is_empty() {
        let (mut fields, mut head) = ([const { MaybeUninit::uninit() }; MAX_FIELDS], httparse::Response::new(&mut []));
        let start = &unread[..unread.len().min(MAX_HEAD)];
        let length = match ParserConfig::default().parse_response_with_uninit_headers(&mut head, start, &mut fields)? {
            Status::Complete(length) => length,
            Status::Partial if start.len() < MAX_HEAD => break,
            Status::Partial => return Err(Malformed),
        };
        let status = head.code.and_then(|code| StatusCode::from_u16(code).ok()).ok_or(Malformed)?;
        if status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS {
            unread.advance(length);
            continue;
        }
        let (mut parts, ()) = Response::new(()).into_parts();
        (parts.status, parts.version) =
            (status, if head.version == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 });
        let reason = head.reason.filter(|reason| Some(*reason) != status.canonical_reason());
        if let Some(reason) = reason.and_then(|reason| ReasonPhrase::try_from(reason.as_bytes()).ok()) {
            parts.extensions.insert(reason);
        }
        parts.headers = std::mem::take(&mut request.headers);
        parts.headers.clear();
        add_fields(&mut parts.headers, head.headers, unread)?;
        unread.advance(length);
        let framing = framing_of(&parts, &request.method)?;
        return Ok(Some(Head { keeps_alive: keeps_alive(&parts, &framing), parts, framing }));
    }
    Ok(None)
}

/// `fields` lie within `source`, whose memory the values share.
pub(super) fn add_fields(map: &mut HeaderMap, fields: &[Header<'_>], source: &Bytes) -> Result<(), Malformed> {
    for field in fields {
        let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| Malformed)?;
        map.append(name, HeaderValue::from_maybe_shared(source.slice_ref(field.value)).map_err(|_| Malformed)?);
    }
    Ok(())
}

fn framing_of(response: &response::Parts, method: &Method) -> Result<Framing, Malformed> {
    if method == Method::HEAD || matches!(response.status.as_u16(), 101 | 204 | 304) {
        return Ok(Framing::Length(0));
    }
    if let Some(coding) = tokens(&response.headers, TRANSFER_ENCODING).next_back() {
        return match response.version {
            Version::HTTP_10 => Err(Malformed),
            _ if coding.eq_ignore_ascii_case(b"chunked") => Ok(Framing::ChunkSize),
            _ => Ok(Framing::UntilClosed),
        };
    }
    let number = |digits: &[u8]| {
        str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+')).and_then(|digits| digits.parse().ok())
    };
    let mut lengths = tokens(&response.headers, CONTENT_LENGTH).map(number);
    match lengths.next() {
        None => Ok(Framing::UntilClosed),
        Some(Some(length)) if lengths.all(|other| other == Some(length)) => Ok(Framing::Length(length)),
        Some(_) => Err(Malformed),
    }
}

fn keeps_alive(response: &response::Parts, framing: &Framing) -> bool {
    let says = |token| has_token(&response.headers, CONNECTION, token);
    let is_doubtful = *framing == Framing::ChunkSize && response.headers.contains_key(CONTENT_LENGTH);
    *framing != Framing::UntilClosed
        && !is_doubtful
        && !says("close")
        && (response.version == Version::HTTP_11 || says("keep-alive"))
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    fn parsed(method: Method, head: &str) -> Result<Option<(Framing, bool)>, Malformed> {
        let (mut request, ()) = Request::builder().method(method).body(()).unwrap().into_parts();
        let head = parse(&mut format!("HTTP/1.{}\r\n\r\n", head.replace('|', "\r\n")).into(), &mut request)?;
        Ok(head.map(|head| (head.framing, head.keeps_alive)))
    }

    #[test]
    fn a_response_is_framed_as_rfc_9112_says_and_a_doubtful_connection_is_not_kept() {
        use Framing::*;
        for (head, expected) in [
            ("1 200 OK|Content-Length: 5", (Length(5), true)),
            ("1 200|content-length: 5, 5|content-length: 5", (Length(5), true)),
            ("1 200 OK|content-length: 5|connection: x, Close", (Length(5), false)),
            ("0 200 OK|content-length: 5", (Length(5), false)),
            ("0 200 OK|content-length: 5|connection: keep-alive", (Length(5), true)),
            ("1 200 OK", (UntilClosed, false)),
            ("1 200 OK|transfer-encoding: Chunked", (ChunkSize, true)),
            ("1 200 OK|transfer-encoding: chunked|content-length: 5", (ChunkSize, false)),
            ("1 200 OK|transfer-encoding: chunked, gzip", (UntilClosed, false)),
            ("1 304 Not Modified|content-length: 5", (Length(0), true)),
            ("1 100 Continue||HTTP/1.1 103 Early Hints|link: a||HTTP/1.1 204 No Content", (Length(0), true)),
        ] {
            assert_eq!(parsed(Method::GET, head), Ok(Some(expected)), "{head}");
        }
        assert_eq!(parsed(Method::HEAD, "1 200 OK|transfer-encoding: chunked"), Ok(Some((Length(0), true))));
        assert_eq!(parsed(Method::GET, "1 100 Continue"), Ok(None));
    }

    #[test]
    fn a_head_that_could_be_read_two_ways_or_is_too_large_is_refused() {
        let lengths = ["5, 6", "+5", "-5", "", "0x5", "5 5", "99999999999999999999"];
        let others = ["0 200 OK|transfer-encoding: chunked", "1 200 OK|a: b| folded", "1 200 OK|a : b", "1 099 Low"];
        let large = [format!("1 200 OK|a: {}", "b".repeat(MAX_HEAD)), format!("1 200 OK{}", "|a: b".repeat(101))];
        let heads = lengths.map(|length| format!("1 200 OK|content-length: {length}")).into_iter();
        for head in heads.chain(others.map(String::from)).chain(large) {
            assert_eq!(parsed(Method::GET, &head), Err(Malformed), "{head:.60}");
        }
    }
}
