//! HTTP/2 frame by frame, for a client or a backend whose every frame the test chooses.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::patiently;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RESET: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GO_AWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
/// A kind that every peer must pass over.
pub const UNKNOWN: u8 = 0xee;
pub const END_STREAM: u8 = 1;
pub const ACK: u8 = 1;
pub const END_HEADERS: u8 = 4;
/// `:status: 200`, from HPACK's static table.
pub const STATUS_200: u8 = 0x88;
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub struct Peer(pub TcpStream);

#[derive(Debug)]
pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The header block of a request, whose host and target are shorter than 127 bytes.
pub fn block(is_post: bool, host: &str, target: &str) -> Vec<u8> {
    let method = if is_post { 0x83 } else { 0x82 };
    [&[method, 0x86, 0x04, target.len() as u8], target.as_bytes(), &[0x01, host.len() as u8], host.as_bytes()].concat()
}

pub fn get(stream: u32, host: &str, target: &str) -> Vec<u8> {
    frame(HEADERS, END_HEADERS | END_STREAM, stream, &block(false, host, target))
}

pub fn window_update(stream: u32, bytes: u32) -> Vec<u8> {
    frame(WINDOW_UPDATE, 0, stream, &bytes.to_be_bytes())
}

impl Peer {
    /// The connection's window is as good as endless.
    pub async fn client(socket: TcpStream, stream_window: u32) -> Self {
        let settings = frame(SETTINGS, 0, 0, &[&[0, 4], &stream_window.to_be_bytes()[..]].concat());
        let mut peer = Self(socket);
        peer.send(&[PREFACE, &settings, &window_update(0, 1 << 30)].concat()).await;
        peer.greet().await;
        peer
    }

    pub async fn server(mut socket: TcpStream) -> Self {
        patiently(socket.read_exact(&mut [0; PREFACE.len()])).await.expect("a preface");
        let mut peer = Self(socket);
        peer.send(&frame(SETTINGS, 0, 0, &[])).await;
        peer.greet().await;
        peer
    }

    pub async fn send(&mut self, bytes: &[u8]) {
        patiently(self.0.write_all(bytes)).await.expect("an open connection");
    }

    pub async fn next(&mut self) -> Frame {
        let mut head = [0; 9];
        patiently(self.0.read_exact(&mut head)).await.expect("a frame");
        let [high, middle, low, kind, flags, stream @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
        patiently(self.0.read_exact(&mut payload)).await.expect("a whole frame");
        Frame { kind, flags, stream: u32::from_be_bytes(stream), payload }
    }

    /// Passes over other frames, but panics at a GOAWAY.
    pub async fn next_of(&mut self, kind: u8) -> Frame {
        loop {
            let frame = self.next().await;
            if frame.kind == kind {
                return frame;
            }
            assert!(frame.kind != GO_AWAY, "GOAWAY: {:?}", String::from_utf8_lossy(&frame.payload));
        }
    }

    /// Returns once the other side has dealt with all that was sent before.
    pub async fn ping(&mut self) {
        self.send(&frame(PING, 0, 0, b"all done")).await;
        while self.next_of(PING).await.payload != b"all done" {}
    }

    /// The rest of one stream's data. Others' frames are passed over.
    pub async fn body_of(&mut self, stream: u32) -> Vec<u8> {
        let mut body = Vec::new();
        loop {
            let data = self.next_of(DATA).await;
            if data.stream == stream {
                body.extend(data.payload);
                if data.flags & END_STREAM != 0 {
                    return body;
                }
            }
        }
    }

    async fn greet(&mut self) {
        self.next_of(SETTINGS).await;
        self.send(&frame(SETTINGS, ACK, 0, &[])).await;
    }
}
