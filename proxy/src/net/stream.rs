//! A connection, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BufMut;
use evenkeel_core::buffer::{BULK_SIZE, Buffer, READ_SIZE};
use evenkeel_core::http1::Encoder;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;
use tokio_util::io::poll_read_buf;

use super::Socket;

/// A read behind bytes that are still unused makes do with this much room, so that the buffer seldom has to grow.
const MIN_READ: usize = 4 << 10;

pub(crate) enum Transport {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

/// A transport, and the bytes read from it that nobody has used yet.
pub(crate) struct Stream {
    pub(crate) transport: Transport,
    pub(crate) unread: Buffer,
}

impl Stream {
    pub(crate) fn new(transport: Transport) -> Self {
        Self { transport, unread: Buffer::default() }
    }

    /// Adds to `unread`, and holds no buffer while it waits. `false` at the end of the stream.
    #[inline]
    pub(crate) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        self.poll_fill_with(READ_SIZE, cx)
    }

    /// The same, for the middle of a long body.
    pub(crate) fn poll_fill_in_bulk(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        self.poll_fill_with(BULK_SIZE, cx)
    }

    /// The same, adding no more than `most` bytes.
    pub(crate) fn poll_fill_up_to(&mut self, most: usize, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        if let Transport::Plain(socket) = &mut self.transport {
            ready!(socket.poll_readable(cx));
        }
        let read = |bytes: &mut Vec<u8>| poll_read_buf(Pin::new(&mut self.transport), cx, &mut bytes.limit(most));
        self.unread.append_with(most, read).map_ok(|count| count > 0)
    }

    /// Whether more arrived.
    pub(crate) async fn fill(&mut self) -> bool {
        std::future::poll_fn(|cx| self.poll_fill(cx)).await.unwrap_or(false)
    }

    /// Writes all that `encoder` holds, and calls `on_progress` whenever some of it has gone.
    pub(crate) fn poll_send(
        &mut self,
        encoder: &mut Encoder,
        cx: &mut Context<'_>,
        on_progress: impl Fn(),
    ) -> Poll<io::Result<()>> {
        while !encoder.is_flushed() {
            let written = match encoder.unsent() {
                [only, [], []] | [[], only, []] => ready!(Pin::new(&mut *self).poll_write(cx, only))?,
                parts => ready!(Pin::new(&mut *self).poll_write_vectored(cx, &parts.map(IoSlice::new)))?,
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            encoder.advance(written);
            on_progress();
        }
        Pin::new(self).poll_flush(cx)
    }

    /// Whether it has nothing to read, not even its end. If so, `cx` is woken when it has.
    pub(crate) fn is_quiet(&mut self, cx: &mut Context<'_>) -> bool {
        let has_buffered = matches!(&self.transport, Transport::Tls(tls) if !tls.get_ref().1.wants_read());
        self.unread.is_empty() && !has_buffered && self.socket().is_quiet(cx)
    }

    pub(crate) fn is_tls(&self) -> bool {
        matches!(self.transport, Transport::Tls(_))
    }

    /// The protocol that the TLS handshake agreed on, if any.
    pub(crate) fn alpn(&self) -> Option<&[u8]> {
        match &self.transport {
            Transport::Plain(_) => None,
            Transport::Tls(tls) => tls.get_ref().1.alpn_protocol(),
        }
    }

    pub(crate) fn tls_with_client(&self) -> Option<&rustls::ServerConnection> {
        let Transport::Tls(tls) = &self.transport else { return None };
        if let TlsStream::Server(tls) = &**tls { Some(tls.get_ref().1) } else { None }
    }

    pub(crate) fn socket(&mut self) -> &mut Socket {
        match &mut self.transport {
            Transport::Plain(socket) => socket,
            Transport::Tls(tls) => tls.get_mut().0,
        }
    }

    #[inline]
    fn poll_fill_with(&mut self, size: usize, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        // Most calls only find that there is nothing, and those need no buffer.
        if let Transport::Plain(socket) = &mut self.transport {
            ready!(socket.poll_readable(cx));
        }
        self.read_into_buffer(size, cx)
    }

    fn read_into_buffer(&mut self, size: usize, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let room = if self.unread.is_empty() { size } else { MIN_READ };
        let read = self.unread.append_with(room, |bytes| poll_read_buf(Pin::new(&mut self.transport), cx, bytes));
        read.map_ok(|count| count > 0)
    }
}

macro_rules! on_either {
    ($transport:expr, $method:ident($($argument:expr),*)) => {
        match $transport {
            Transport::Plain(socket) => Pin::new(socket).$method($($argument),*),
            Transport::Tls(tls) => Pin::new(&mut **tls).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.transport).poll_read(cx, buffer);
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Transport {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        on_either!(self.get_mut(), poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        on_either!(&mut self.transport, poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        on_either!(&mut self.transport, poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(&mut self.transport, poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(&mut self.transport, poll_shutdown(cx))
    }
}
