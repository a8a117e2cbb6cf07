//! Just enough of an HTTP/2 client to keep many streams open at next to no cost, and of a gRPC server to answer them.

use std::io;

pub(crate) use evenkeel_e2e::frames::PREFACE;
use evenkeel_e2e::frames::{
    ACK, DATA, END_HEADERS, END_STREAM, GO_AWAY, HEADERS, PING, RESET, SETTINGS, STATUS_200, WINDOW_UPDATE,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::canned::SMALL;

const CONTINUATION: u8 = 9;
const MAX_FRAME: usize = 16 << 10;
/// The length of a gRPC message, with its prefix.
const MESSAGE: usize = 128;

struct Frame<'a> {
    kind: u8,
    flags: u8,
    stream: u32,
    payload: &'a [u8],
}

/// Takes the first frame, if all of it is there.
fn next_frame<'a>(bytes: &mut &'a [u8]) -> Option<Frame<'a>> {
    let (&[high, middle, low, kind, flags, stream @ ..], rest) = bytes.split_first_chunk::<9>()?;
    let (payload, rest) = rest.split_at_checked(u32::from_be_bytes([0, high, middle, low]) as usize)?;
    *bytes = rest;
    Some(Frame { kind, flags, stream: u32::from_be_bytes(stream), payload })
}

fn put(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    for part in [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload] {
        out.extend_from_slice(part);
    }
}

fn put_request(out: &mut Vec<u8>, stream: u32, block: &[u8], body: &[u8]) {
    let last = (block.len() - 1) / MAX_FRAME;
    for (index, part) in block.chunks(MAX_FRAME).enumerate() {
        let (kind, flags) =
            if index == 0 { (HEADERS, if body.is_empty() { END_STREAM } else { 0 }) } else { (CONTINUATION, 0) };
        put(out, kind, if index == last { flags | END_HEADERS } else { flags }, stream, part);
    }
    if !body.is_empty() {
        put(out, DATA, END_STREAM, stream, body);
    }
}

/// A field that no table holds.
fn literal(name: &str, value: &str) -> Vec<u8> {
    [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
}

fn message() -> Vec<u8> {
    [&[0][..], &(MESSAGE as u32 - 5).to_be_bytes(), &[b'x'; MESSAGE - 5]].concat()
}

/// The header block of a GET, given its encoded path field.
fn request(host: &str, path: &[u8]) -> Vec<u8> {
    [&[0x82, 0x86], path, &[0x01, host.len() as u8], host.as_bytes()].concat()
}

/// For `/a/a/a`..., in Huffman code as real clients send it. `segments` is a multiple of eight, and at least 96.
pub(crate) fn long_request(host: &str, segments: usize) -> Vec<u8> {
    // RFC 7541 gives `/` the code 011000 and `a` 00011, so eight segments fill eleven bytes.
    let eight = (0..8).fold(0u128, |bits, _| bits << 11 | 0b011_0000_0011).to_be_bytes();
    let code = eight[5..].repeat(segments / 8);
    let (mut field, mut length) = (vec![0x04, 0xff], code.len() - 0x7f);
    while length >= 0x80 {
        field.push(length as u8 | 0x80);
        length >>= 7;
    }
    field.push(length as u8);
    request(host, &[field, code].concat())
}

/// For `/`. Returns only with an error.
pub(crate) async fn keep_asking(socket: TcpStream, host: &str, streams: usize, answered: impl Fn()) -> io::Result<()> {
    keep_sending(socket, &request(host, &[0x84]), &[], streams, answered).await
}

/// Unary gRPC calls. Returns only with an error.
pub(crate) async fn keep_calling(socket: TcpStream, host: &str, streams: usize, answered: impl Fn()) -> io::Result<()> {
    let mut head = request(host, &literal(":path", "/bench.Echo/Say"));
    // `:method: POST`.
    head[0] = 0x83;
    head.extend([literal("content-type", "application/grpc"), literal("te", "trailers")].concat());
    keep_sending(socket, &head, &message(), streams, answered).await
}

/// Answers each call with one message. `incoming` is what has been read, from the preface on.
pub(crate) async fn answer_calls(mut socket: TcpStream, mut incoming: Vec<u8>) -> io::Result<()> {
    let head = [vec![STATUS_200], literal("content-type", "application/grpc")].concat();
    let (message, trailers, mut out, mut credit) = (message(), literal("grpc-status", "0"), Vec::new(), 0u32);
    put(&mut out, SETTINGS, 0, 0, &[]);
    incoming.drain(..PREFACE.len());
    incoming.reserve(64 << 10);
    loop {
        let mut rest = &incoming[..];
        while let Some(Frame { kind, flags, stream, payload }) = next_frame(&mut rest) {
            match kind {
                DATA => credit += payload.len() as u32,
                SETTINGS if flags & ACK == 0 => put(&mut out, SETTINGS, ACK, 0, &[]),
                PING if flags & ACK == 0 => put(&mut out, PING, ACK, 0, payload),
                _ => {}
            }
            if kind == DATA && flags & END_STREAM != 0 {
                put(&mut out, HEADERS, END_HEADERS, stream, &head);
                put(&mut out, DATA, 0, stream, &message);
                put(&mut out, HEADERS, END_HEADERS | END_STREAM, stream, &trailers);
            }
        }
        incoming.drain(..incoming.len() - rest.len());
        if credit as usize >= MAX_FRAME {
            put(&mut out, WINDOW_UPDATE, 0, 0, &std::mem::take(&mut credit).to_be_bytes());
        }
        socket.write_all(&out).await?;
        out.clear();
        if socket.read_buf(&mut incoming).await? == 0 {
            return Ok(());
        }
    }
}

/// Returns only with an error.
pub(crate) async fn keep_sending(
    mut socket: TcpStream,
    request: &[u8],
    body: &[u8],
    streams: usize,
    answered: impl Fn(),
) -> io::Result<()> {
    let (mut out, mut incoming) = (PREFACE.to_vec(), Vec::with_capacity(256 << 10));
    put(&mut out, SETTINGS, 0, 0, &[]);
    let (mut next_stream, mut wanted, mut credit) = (1, streams, (streams * SMALL) as u32);
    let mut bodies = 0usize;
    loop {
        if credit > 0 {
            put(&mut out, WINDOW_UPDATE, 0, 0, &std::mem::take(&mut credit).to_be_bytes());
        }
        for _ in 0..std::mem::take(&mut wanted) {
            put_request(&mut out, next_stream, request, body);
            next_stream += 2;
        }
        socket.write_all(&out).await?;
        out.clear();
        if socket.read_buf(&mut incoming).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut rest = &incoming[..];
        while let Some(Frame { kind, flags, payload, .. }) = next_frame(&mut rest) {
            match kind {
                DATA => {
                    credit += payload.len() as u32;
                    bodies += usize::from(!payload.is_empty());
                }
                SETTINGS if flags & ACK == 0 => put(&mut out, SETTINGS, ACK, 0, &[]),
                HEADERS if flags & END_STREAM != 0 && bodies == 0 => {
                    return Err(io::Error::other("an answer with no body"));
                }
                HEADERS if flags & END_STREAM == 0 && !payload.iter().take(4).any(|byte| *byte == STATUS_200) => {
                    return Err(io::Error::other("a status other than 200"));
                }
                RESET | GO_AWAY => return Err(io::Error::other("a reset")),
                _ => {}
            }
            if matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0 {
                bodies = bodies.saturating_sub(1);
                answered();
                wanted += 1;
            }
        }
        incoming.drain(..incoming.len() - rest.len());
    }
}
