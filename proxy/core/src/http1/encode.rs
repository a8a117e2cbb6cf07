//! Writes a message. Its framing comes from the body's length alone, whatever its fields say.

use std::io::Write;

use http::{StatusCode, Version};

use super::Framing;
use crate::buffer::{Buffer, Chunk};
use crate::head::{Fields, Header, RequestHead, ResponseHead, write_line};
use crate::hop::may_be_trailer;

/// Data up to this long is copied behind its framing, since a write of one part costs less than one of three.
const MAX_COPIED: usize = 8 << 10;
/// Room for the start of a head, and for the fields that are added to it.
const HEAD_ROOM: usize = 1 << 10;
/// Of the names in a `Trailer` field.
const MAX_ANNOUNCED: usize = 100;

/// One message, and those of its bytes that the socket has yet to take: some framing, some data, some more framing.
pub struct Encoder {
    before: Buffer,
    data: Chunk,
    after: &'static [u8],
    /// With what is left of the length. `Length(0)` is the end, however the body was framed.
    framing: Framing,
    /// The trailers that the head announced. No others are sent.
    announced: Vec<Box<[u8]>>,
}

/// What a response must respect of its request, and of its connection.
#[derive(Clone, Copy)]
pub struct ResponseOptions {
    pub version: Version,
    pub takes_trailers: bool,
    pub keeps_alive: bool,
}

/// The body is longer or shorter than its head said.
#[derive(Debug, PartialEq, Eq)]
pub struct LengthMismatch;

impl Encoder {
    /// With no `length` the body is chunked.
    pub fn request(head: &RequestHead, length: Option<u64>) -> Self {
        let mut encoder = Self { framing: length.map_or(Framing::Chunked, Framing::Length), ..Self::default() };
        // An empty body needs no field, unless the client gave it one.
        let stated = Some(encoder.framing).filter(|_| length != Some(0) || head.fields.contains(Header::ContentLength));
        encoder.before.append_with(HEAD_ROOM + head.fields.size(), |out| {
            out.extend_from_slice(head.method.as_str().as_bytes());
            out.push(b' ');
            out.extend_from_slice(head.target());
            out.extend_from_slice(b" HTTP/1.1\r\n");
            put_fields(out, &head.fields, stated);
            out.extend_from_slice(b"\r\n");
        });
        encoder.note_announced(&head.fields);
        encoder
    }

    /// Any number of these may come before `response`.
    pub fn interim(&mut self, head: &ResponseHead) {
        self.before.append_with(HEAD_ROOM + head.fields.size(), |out| {
            put_status_line(out, Version::HTTP_11, head);
            put_fields(out, &head.fields, None);
            out.extend_from_slice(b"\r\n");
        });
    }

    /// `length` is that of the body, if it is known. Without `has_body`, the head's own length is passed on, since it
    /// describes what a GET would get. Returns whether the connection can carry another request.
    pub fn response(
        &mut self,
        head: &ResponseHead,
        has_body: bool,
        length: Option<u64>,
        options: ResponseOptions,
    ) -> bool {
        self.framing = match length {
            _ if !has_body => Framing::Length(0),
            Some(length) => Framing::Length(length),
            None if options.version == Version::HTTP_11 => Framing::Chunked,
            None => Framing::UntilClosed,
        };
        let stated = if has_body { Some(self.framing) } else { head.stated_length().map(Framing::Length) };
        let keeps_alive = options.keeps_alive && self.framing != Framing::UntilClosed;
        self.before.append_with(HEAD_ROOM + head.fields.size(), |out| {
            put_status_line(out, options.version, head);
            put_fields(out, &head.fields, stated);
            if head.status == StatusCode::SWITCHING_PROTOCOLS {
                out.extend_from_slice(b"connection: upgrade\r\n");
            } else if !keeps_alive {
                out.extend_from_slice(b"connection: close\r\n");
            } else if options.version == Version::HTTP_10 {
                out.extend_from_slice(b"connection: keep-alive\r\n");
            }
            out.extend_from_slice(b"\r\n");
        });
        if options.takes_trailers {
            self.note_announced(&head.fields);
        }
        keeps_alive
    }

    /// Whether `data` or `end` may be called.
    pub fn has_room(&self) -> bool {
        self.data.is_empty() && self.after.is_empty() && self.before.len() <= MAX_COPIED
    }

    /// Whether only the end of the connection can mark the end of the body.
    pub fn ends_with_connection(&self) -> bool {
        self.framing == Framing::UntilClosed
    }

    /// Whether it has been given the whole message.
    pub fn is_complete(&self) -> bool {
        self.framing == Framing::Length(0)
    }

    pub fn data(&mut self, data: Chunk, is_last: bool) -> Result<(), LengthMismatch> {
        debug_assert!(self.has_room());
        if data.is_empty() {
            return if is_last { self.end(None) } else { Ok(()) };
        }
        let mut after: &[u8] = b"";
        match &mut self.framing {
            Framing::Length(left) => {
                *left =
                    left.checked_sub(data.len() as u64).filter(|rest| *rest == 0 || !is_last).ok_or(LengthMismatch)?;
            }
            Framing::Chunked => {
                self.before.append_with(HEAD_ROOM, |out| write!(out, "{:x}\r\n", data.len())).expect("a vector grows");
                after = if is_last { b"\r\n0\r\n\r\n" } else { b"\r\n" };
            }
            Framing::UntilClosed => {}
        }
        if is_last {
            self.framing = Framing::Length(0);
        }
        if !self.before.is_empty() && data.len() <= MAX_COPIED {
            self.before.extend_from_slice(&data);
            self.before.extend_from_slice(after);
        } else {
            self.data = data;
            self.after = after;
        }
        Ok(())
    }

    pub fn end(&mut self, trailers: Option<&Fields>) -> Result<(), LengthMismatch> {
        debug_assert!(self.has_room());
        match self.framing {
            Framing::Length(0) | Framing::UntilClosed => {}
            Framing::Length(_) => return Err(LengthMismatch),
            Framing::Chunked => self.before.append_with(HEAD_ROOM, |out| {
                out.extend_from_slice(b"0\r\n");
                for field in trailers.into_iter().flat_map(Fields::iter) {
                    if self.announced.iter().any(|name| name.eq_ignore_ascii_case(field.name)) {
                        write_line(out, field.name, field.value);
                    }
                }
                out.extend_from_slice(b"\r\n");
            }),
        }
        self.framing = Framing::Length(0);
        Ok(())
    }

    /// In order. Some may be empty.
    #[inline]
    pub fn unsent(&self) -> [&[u8]; 3] {
        [&self.before, &self.data, self.after]
    }

    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.unsent().iter().all(|part| part.is_empty())
    }

    /// The socket has taken this many bytes.
    pub fn advance(&mut self, count: usize) {
        let of_before = count.min(self.before.len());
        let of_data = (count - of_before).min(self.data.len());
        self.before.advance(of_before);
        self.data.advance(of_data);
        self.after = &self.after[count - of_before - of_data..];
        if self.data.is_empty() {
            self.data = Chunk::default();
        }
    }

    fn note_announced(&mut self, fields: &Fields) {
        if self.framing == Framing::Chunked {
            let is_allowed = |name: &&[u8]| may_be_trailer(name);
            self.announced =
                fields.tokens(Header::Trailer).take(MAX_ANNOUNCED).filter(is_allowed).map(Box::from).collect();
        }
    }
}

impl Default for Encoder {
    fn default() -> Self {
        Self {
            before: Buffer::default(),
            data: Chunk::default(),
            after: b"",
            framing: Framing::Length(0),
            announced: Vec::new(),
        }
    }
}

fn put_status_line(out: &mut Vec<u8>, version: Version, head: &ResponseHead) {
    out.extend_from_slice(if version == Version::HTTP_10 { b"HTTP/1.0 " } else { b"HTTP/1.1 " });
    out.extend_from_slice(head.status.as_str().as_bytes());
    out.push(b' ');
    out.extend_from_slice(head.reason());
    out.extend_from_slice(b"\r\n");
}

/// A length goes in the place, and in the spelling, of the first `Content-Length`.
fn put_fields(out: &mut Vec<u8>, fields: &Fields, framing: Option<Framing>) {
    let mut length = if let Some(Framing::Length(length)) = framing { Some(length) } else { None };
    fields.write_lines(out, [Header::ContentLength, Header::TransferEncoding], |out, field| {
        if let Some(length) = length.take_if(|_| field.known == Some(Header::ContentLength)) {
            write_line(out, field.name, itoa::Buffer::new().format(length).as_bytes());
        }
    });
    if let Some(length) = length {
        write_line(out, b"content-length", itoa::Buffer::new().format(length).as_bytes());
    } else if framing == Some(Framing::Chunked) {
        out.extend_from_slice(b"transfer-encoding: chunked\r\n");
    }
}
