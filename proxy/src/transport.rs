//! A socket whose every read and write is counted against the turn, with or without TLS above it.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use evenkeel_runtime::{poll_gather, poll_operation};
use rustix::net::{SendFlags, send, sendmsg};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::io::poll_read_buf;

use crate::limits::scarcity::Descriptor;

/// The kernel holds no more than this unsent, so a slow reader costs little memory and its progress shows.
const MAX_UNSENT: u32 = 128 << 10;
/// A longer one is part of a stream, and goes at once, while its bytes are still in the processor's cache.
const SHORT_WRITE: usize = 64 << 10;
pub(crate) const READ_SIZE: usize = 16 << 10;

pub(crate) struct Socket {
    state: State,
    /// While set, closing it without a shutdown resets it. The peer then cannot take what it got for the whole, and
    /// the kernel frees what is unsent.
    pub(crate) resets_on_drop: bool,
    /// Whether its short writes may wait for others'.
    pub(crate) gathers: bool,
    _descriptor: Descriptor,
}

enum State {
    Attached(TcpStream),
    /// Known to no worker's I/O driver. Whichever uses it next attaches it.
    Detached(std::net::TcpStream),
    Lost,
}

pub(crate) enum Transport {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

/// A transport, and the bytes read from it that nobody has used yet.
pub(crate) struct Stream {
    pub(crate) transport: Transport,
    pub(crate) unread: Bytes,
}

/// Accepted sockets inherit these from their listener.
pub(crate) fn tune(socket: SockRef<'_>) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(MAX_UNSENT)?;
    // Finds a vanished peer even when every timeout is switched off.
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(300)))
}

impl Socket {
    pub(crate) fn new(socket: TcpStream, descriptor: Descriptor) -> Self {
        Self { state: State::Attached(socket), resets_on_drop: false, gathers: true, _descriptor: descriptor }
    }

    pub(crate) fn detach(&mut self) -> io::Result<()> {
        self.state = match std::mem::replace(&mut self.state, State::Lost) {
            State::Attached(socket) => State::Detached(socket.into_std()?),
            other => other,
        };
        Ok(())
    }

    pub(crate) fn into_descriptor(mut self) -> Option<OwnedFd> {
        self.detach().ok()?;
        match std::mem::replace(&mut self.state, State::Lost) {
            State::Detached(socket) => Some(socket.into()),
            State::Attached(_) | State::Lost => None,
        }
    }

    fn attached(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if matches!(self.state, State::Detached(_))
            && let State::Detached(socket) = std::mem::replace(&mut self.state, State::Lost)
        {
            self.state = State::Attached(TcpStream::from_std(socket)?);
        }
        match &mut self.state {
            State::Attached(socket) => Ok(Pin::new(socket)),
            State::Detached(_) | State::Lost => Err(io::ErrorKind::NotConnected.into()),
        }
    }
}

impl From<OwnedFd> for Socket {
    fn from(descriptor: OwnedFd) -> Self {
        Self {
            state: State::Detached(descriptor.into()),
            resets_on_drop: false,
            gathers: true,
            _descriptor: Descriptor::count(),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.resets_on_drop
            && let State::Attached(socket) = &self.state
        {
            let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
        }
    }
}

impl Stream {
    pub(crate) fn new(transport: Transport) -> Self {
        Self { transport, unread: Bytes::new() }
    }

    /// Adds to `unread`, and holds no buffer while it waits. `false` at the end of the stream.
    pub(crate) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let mut space = [MaybeUninit::uninit(); READ_SIZE];
        let mut buffer = ReadBuf::uninit(&mut space);
        ready!(Pin::new(&mut self.transport).poll_read(cx, &mut buffer))?;
        let mut unread = Vec::from(std::mem::take(&mut self.unread));
        unread.extend_from_slice(buffer.filled());
        self.unread = unread.into();
        Poll::Ready(Ok(!buffer.filled().is_empty()))
    }

    /// Replaces `unread` with up to `size` bytes, without the copy that `poll_fill` makes to save memory.
    pub(crate) fn poll_refill(&mut self, size: usize, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let mut buffer = Vec::with_capacity(size);
        let count = ready!(poll_read_buf(Pin::new(&mut self.transport), cx, &mut buffer))?;
        self.unread = buffer.into();
        Poll::Ready(Ok(count > 0))
    }

    /// Whether it has nothing to read, not even its end. If so, `cx` is woken when it has.
    pub(crate) fn is_quiet(&mut self, cx: &mut Context<'_>) -> bool {
        let has_buffered = matches!(&self.transport, Transport::Tls(tls) if !tls.get_ref().1.wants_read());
        !has_buffered
            && self
                .socket()
                .attached()
                .is_ok_and(|socket| socket.poll_peek(cx, &mut ReadBuf::new(&mut [0])).is_pending())
    }

    /// Whether more arrived.
    pub(crate) async fn fill(&mut self) -> bool {
        std::future::poll_fn(|cx| self.poll_fill(cx)).await.unwrap_or(false)
    }

    pub(crate) fn put_back(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.unread = [bytes, &self.unread].concat().into();
        }
    }

    pub(crate) fn socket(&mut self) -> &mut Socket {
        match &mut self.transport {
            Transport::Plain(socket) => socket,
            Transport::Tls(tls) => tls.get_mut().0,
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        poll_operation(cx, |cx| self.attached()?.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.gathers && parts.iter().map(|part| part.len()).sum::<usize>() <= SHORT_WRITE {
            ready!(poll_gather(cx));
        }
        poll_operation(cx, |cx| {
            let socket = self.attached()?;
            // Not tokio's `writev`, which goes the long way round, through the kernel's file layer.
            let write = || {
                Ok(match parts {
                    [only] => send(&*socket, only, SendFlags::NOSIGNAL)?,
                    _ => sendmsg(&*socket, parts, &mut Default::default(), SendFlags::NOSIGNAL)?,
                })
            };
            loop {
                ready!(socket.poll_write_ready(cx))?;
                match socket.try_io(Interest::WRITABLE, write) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    written => return Poll::Ready(written),
                }
            }
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.resets_on_drop = false;
        self.attached()?.poll_shutdown(cx)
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
        buffer.put_slice(&self.unread.split_to(count));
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
