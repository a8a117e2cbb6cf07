//! Just enough of an HTTP/2 client to keep many streams open at next to no cost.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::canned::SMALL;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const GO_AWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const MAX_FRAME: usize = 16 << 10;
/// `:status: 200`, from HPACK's static table.
const STATUS_200: u8 = 0x88;

fn put(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    for part in [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload] {
        out.extend_from_slice(part);
    }
}

fn put_request(out: &mut Vec<u8>, stream: u32, block: &[u8]) {
    let last = (block.len() - 1) / MAX_FRAME;
    for (index, part) in block.chunks(MAX_FRAME).enumerate() {
        let (kind, flags) = if index == 0 { (HEADERS, END_STREAM) } else { (CONTINUATION, 0) };
        put(out, kind, if index == last { flags | END_HEADERS } else { flags }, stream, part);
    }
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
    keep_sending(socket, &request(host, &[0x84]), streams, answered).await
}

/// Returns only with an error.
pub(crate) async fn keep_sending(
    mut socket: TcpStream,
    request: &[u8],
    streams: usize,
    answered: impl Fn(),
) -> io::Result<()> {
    let (mut out, mut incoming) = (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), Vec::with_capacity(256 << 10));
    put(&mut out, SETTINGS, 0, 0, &[]);
    let (mut next_stream, mut wanted, mut credit) = (1, streams, (streams * SMALL) as u32);
    loop {
        if credit > 0 {
            put(&mut out, WINDOW_UPDATE, 0, 0, &std::mem::take(&mut credit).to_be_bytes());
        }
        for _ in 0..std::mem::take(&mut wanted) {
            put_request(&mut out, next_stream, request);
            next_stream += 2;
        }
        socket.write_all(&out).await?;
        out.clear();
        if socket.read_buf(&mut incoming).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut rest = &incoming[..];
        while let Some((&[high, middle, low, kind, flags, ..], after)) = rest.split_first_chunk::<9>()
            && let Some((payload, after)) = after.split_at_checked(u32::from_be_bytes([0, high, middle, low]) as usize)
        {
            rest = after;
            match kind {
                DATA => credit += payload.len() as u32,
                SETTINGS if flags & ACK == 0 => put(&mut out, SETTINGS, ACK, 0, &[]),
                HEADERS if !payload.iter().take(4).any(|byte| *byte == STATUS_200) => {
                    return Err(io::Error::other("a status other than 200"));
                }
                RESET | GO_AWAY => return Err(io::Error::other("a reset")),
                _ => {}
            }
            if kind == DATA && flags & END_STREAM != 0 {
                answered();
                wanted += 1;
            }
        }
        incoming.drain(..incoming.len() - rest.len());
    }
}
