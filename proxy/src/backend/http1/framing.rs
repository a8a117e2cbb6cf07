//! Finds a response's body among the bytes that follow its head. It does no I/O.

use bytes::{Buf, Bytes};
use http::HeaderMap;
use httparse::Status;
use hyper::body::Frame;

use super::head::add_fields;
use crate::client::{MAX_FIELDS, MAX_HEAD};

/// A chunk's size, with any extensions.
const MAX_SIZE_LINE: usize = 4 << 10;

/// What comes next. `Length(0)` is the end, however the body was framed.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Framing {
    Length(u64),
    UntilClosed,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Malformed;

impl From<httparse::Error> for Malformed {
    fn from(_: httparse::Error) -> Self {
        Self
    }
}

impl Framing {
    pub(super) const END: Self = Self::Length(0);

    /// `None` at the end, and when it takes more bytes.
    pub(super) fn next(&mut self, unread: &mut Bytes) -> Result<Option<Frame<Bytes>>, Malformed> {
        while !unread.is_empty() {
            match self {
                Self::Length(0) => break,
                Self::UntilClosed => return Ok(Some(Frame::data(std::mem::take(unread)))),
                Self::Length(left) | Self::Chunk(left) => {
                    let data = unread.split_to((*left).min(unread.len() as u64) as usize);
                    *left -= data.len() as u64;
                    let is_copied = matches!(self, Self::Chunk(_)) && data.len() < MAX_SIZE_LINE;
                    if *self == Self::Chunk(0) {
                        *self = Self::ChunkEnd;
                    }
                    // A small one would keep alive all the framing that was read with it, which no window counts.
                    return Ok(Some(Frame::data(if is_copied { Bytes::copy_from_slice(&data) } else { data })));
                }
                Self::ChunkSize => {
                    let Some(size) = chunk_size(unread)? else { break };
                    *self = if size == 0 { Self::Trailers } else { Self::Chunk(size) };
                }
                Self::ChunkEnd if **unread == *b"\r" => break,
                Self::ChunkEnd if unread.starts_with(b"\r\n") => {
                    unread.advance(2);
                    *self = Self::ChunkSize;
                }
                Self::ChunkEnd => return Err(Malformed),
                Self::Trailers => {
                    let Some(trailers) = trailers(unread)? else { break };
                    *self = Self::END;
                    return Ok((!trailers.is_empty()).then(|| Frame::trailers(trailers)));
                }
            }
        }
        Ok(None)
    }
}

fn chunk_size(unread: &mut Bytes) -> Result<Option<u64>, Malformed> {
    let start = &unread[..unread.len().min(MAX_SIZE_LINE)];
    let Some(end) = memchr::memchr(b'\n', start) else {
        return if start.len() < MAX_SIZE_LINE { Ok(None) } else { Err(Malformed) };
    };
    // Given more than the line, httparse would let an extension run over a bare line feed.
    match httparse::parse_chunk_size(&start[..=end]) {
        Ok(Status::Complete((length, size))) if start[0].is_ascii_hexdigit() => {
            unread.advance(length);
            Ok(Some(size))
        }
        _ => Err(Malformed),
    }
}

fn trailers(unread: &mut Bytes) -> Result<Option<HeaderMap>, Malformed> {
    let (start, mut map) = (&unread[..unread.len().min(MAX_HEAD)], HeaderMap::new());
    let length = match httparse::parse_headers(start, &mut [httparse::EMPTY_HEADER; MAX_FIELDS])? {
        Status::Complete((length, fields)) => add_fields(&mut map, fields, unread).map(|()| length)?,
        Status::Partial if start.len() < MAX_HEAD => return Ok(None),
        Status::Partial => return Err(Malformed),
    };
    unread.advance(length);
    Ok(Some(map))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The data, the number of trailers, and what is left over; `None` if the body does not end.
    fn dechunk(wire: &[u8], piece: usize) -> Result<Option<(Vec<u8>, usize, Bytes)>, Malformed> {
        let (mut framing, mut unread, mut data, mut trailers) = (Framing::ChunkSize, Bytes::new(), Vec::new(), 0);
        for piece in wire.chunks(piece) {
            unread = [&unread[..], piece].concat().into();
            while let Some(frame) = framing.next(&mut unread)? {
                data.extend(frame.data_ref().into_iter().flatten());
                trailers += frame.trailers_ref().map_or(0, HeaderMap::len);
            }
        }
        Ok((framing == Framing::END).then_some((data, trailers, unread)))
    }

    proptest! {
        #[test]
        fn a_chunked_body_is_read_exactly_however_it_arrives(
            chunks in prop::collection::vec(("(\r|\n|0|a){1,40}", "(;[a-z]=[a-z])?"), 0..5),
            (trailers, piece, after) in (0..3usize, 1..50usize, "[a-z\r\n]{0,5}"),
        ) {
            let framed: String = chunks.iter().map(|(data, more)| format!("{:X}{more}\r\n{data}\r\n", data.len())).collect();
            let wire = format!("{framed}0\r\n{}\r\n", "a: b\r\n".repeat(trailers));
            let data: String = chunks.into_iter().map(|(data, _)| data).collect();
            prop_assert_eq!(dechunk(&wire.as_bytes()[..wire.len() - 1], piece), Ok(None));
            prop_assert_eq!(dechunk((wire + &after).as_bytes(), piece), Ok(Some((data.into(), trailers, after.into()))));
        }
    }

    #[test]
    fn a_small_chunk_keeps_no_read_buffer_alive() {
        let wire = Bytes::from(format!("1;{}\r\nx\r\n", "e".repeat(4000)));
        let frame = Framing::ChunkSize.next(&mut wire.clone()).unwrap();
        assert!(frame.is_some_and(|_held| wire.is_unique()));
    }

    #[test]
    fn broken_or_endless_framing_is_refused() {
        let endless = [format!("1;{}", "x".repeat(MAX_SIZE_LINE)), format!("0\r\na: {}", "b".repeat(MAX_HEAD))];
        let broken = [
            "\r\n",
            ";x\r\n",
            "g\r\n",
            "1\nx",
            "1;a\nb\r\n",
            "1\r\nxy",
            "1\r\nx\n",
            "11111111111111111\r\n",
            "0\r\na\r\n",
        ];
        for wire in broken.map(String::from).into_iter().chain(endless) {
            assert_eq!(dechunk(wire.as_bytes(), 1000), Err(Malformed), "{wire:.20?}");
        }
    }
}
