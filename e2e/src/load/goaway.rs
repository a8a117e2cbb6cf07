//! Notices a GOAWAY on an HTTP/2 connection. To hyper's client, one that closes without it looks the same.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::client::Socket;
use crate::frames::GO_AWAY;

const HEADER_BYTES: usize = 9;

pub(super) struct Watched {
    socket: Socket,
    frames: Frames,
    has_goaway: Arc<AtomicBool>,
}

/// The place in a server's frames.
#[derive(Default)]
struct Frames {
    header: Vec<u8>,
    payload_left: usize,
}

impl Watched {
    pub(super) fn new(socket: Socket, has_goaway: Arc<AtomicBool>) -> Self {
        Self { socket, frames: Frames::default(), has_goaway }
    }
}

impl Frames {
    /// Whether these bytes complete a GOAWAY's header.
    fn take(&mut self, bytes: &[u8]) -> bool {
        let mut has_goaway = false;
        for byte in bytes {
            if self.payload_left > 0 {
                self.payload_left -= 1;
                continue;
            }
            self.header.push(*byte);
            if self.header.len() == HEADER_BYTES {
                self.payload_left = u32::from_be_bytes([0, self.header[0], self.header[1], self.header[2]]) as usize;
                has_goaway |= self.header[3] == GO_AWAY;
                self.header.clear();
            }
        }
        has_goaway
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        if self.frames.take(&buffer.filled()[start..]) {
            self.has_goaway.store(true, Ordering::Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goaway_is_found_however_it_is_split_and_not_in_a_payload() {
        let goaway = [0, 0, 8, GO_AWAY, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0];
        let data = [&[0, 0, 17, 0, 0, 0, 0, 0, 1][..], &goaway].concat();
        for size in 1..=data.len() {
            let mut frames = Frames::default();
            assert!(!data.chunks(size).any(|bytes| frames.take(bytes)), "{size}");
            assert!(goaway.chunks(size).any(|bytes| frames.take(bytes)), "{size}");
        }
    }
}
