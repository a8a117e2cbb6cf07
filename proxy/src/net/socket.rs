//! A TCP socket whose every read and write is counted against the turn.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use evenkeel_core::buffer::Buffer;
use evenkeel_runtime::{Interest, Registration, poll_gather, poll_operation};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown, recv, send, sendmsg, shutdown};
use socket2::{Domain, SockRef, TcpKeepalive, Type};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::pipe::{self, Spliced};
use super::pressure::Descriptor;
use crate::sys;

/// The kernel holds no more than this unsent, so a slow reader costs little memory and its progress shows.
const MAX_UNSENT: u32 = 128 << 10;
/// A longer one is part of a stream, and goes at once, while its bytes are still in the processor's cache.
const SHORT_WRITE: usize = 64 << 10;

pub(crate) struct Socket {
    /// `None` once it has been given away.
    descriptor: Option<OwnedFd>,
    /// `None` while no worker watches it. Whichever uses it next begins to.
    registration: Option<Registration>,
    /// While set, closing it without a shutdown resets it. The peer then cannot take what it got for the whole, and
    /// the kernel frees what is unsent.
    pub(crate) resets_on_drop: bool,
    /// Whether its short writes may wait for others'.
    pub(crate) gathers: bool,
    _count: Descriptor,
}

/// Accepted sockets inherit these from their listener.
pub(crate) fn tune(socket: SockRef<'_>) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(MAX_UNSENT)?;
    // Finds a vanished peer even when every timeout is switched off.
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(300)))
}

impl Socket {
    pub(crate) async fn connect(address: SocketAddr, count: Descriptor) -> io::Result<Self> {
        // It costs about as much as a write.
        let begin = |_: &mut Context<'_>| Poll::Ready(begin_connecting(address));
        let mut socket = Self::new(poll_fn(|cx| poll_operation(cx, begin)).await?, count);
        let (descriptor, registration) = socket.watched()?;
        registration.note_not_ready(Interest::Read);
        registration.note_not_ready(Interest::Write);
        poll_fn(|cx| registration.poll_ready(Interest::Write, cx)).await;
        rustix::net::sockopt::socket_error(descriptor)??;
        Ok(socket)
    }

    /// For a move to another thread.
    pub(crate) fn detach(&mut self) {
        if let (Some(registration), Some(descriptor)) = (self.registration.take(), &self.descriptor) {
            registration.end(descriptor);
        }
    }

    pub(crate) fn into_descriptor(mut self) -> Option<OwnedFd> {
        self.detach();
        self.descriptor.take()
    }

    /// Ready once the peer has reset it, however many bytes are waiting to be read. It makes no system call.
    #[inline]
    pub(crate) fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.watched().map_or(Poll::Ready(()), |(_, registration)| registration.poll_ready(Interest::Reset, cx))
    }

    /// Pending while a read is known to be of no use. It makes no system call.
    #[inline]
    pub(crate) fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.watched().map_or(Poll::Ready(()), |(_, registration)| registration.poll_ready(Interest::Read, cx))
    }

    /// Acknowledges what has been read. It does nothing while more is waiting to be read.
    pub(crate) fn acknowledge(&self) {
        if let Some(descriptor) = &self.descriptor {
            let _ = SockRef::from(descriptor).set_tcp_quickack(true);
        }
    }

    /// Whether it has nothing to read, not even its end. If so, `cx` is woken when it has.
    #[inline]
    pub(super) fn is_quiet(&mut self, cx: &mut Context<'_>) -> bool {
        self.watched().is_ok_and(|(descriptor, registration)| {
            registration.poll_io(Interest::Read, cx, || Ok(recv(descriptor, &mut [0], RecvFlags::PEEK)?)).is_pending()
        })
    }

    /// What `to` does not take at once is added to `rest`.
    pub(crate) fn poll_splice(
        &mut self,
        to: &mut Self,
        most: usize,
        rest: &mut Buffer,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Spliced>> {
        let ((source, registration), (sink, _)) = (self.watched()?, to.watched()?);
        ready!(registration.poll_ready(Interest::Read, cx));
        poll_operation(cx, |_| Poll::Ready(pipe::pass(source, sink, most, rest)))
    }

    /// Tells the peer that no more is coming, under any TLS and whatever that has yet to send.
    pub(crate) fn stop_writing(&mut self) {
        if let Some(descriptor) = &self.descriptor {
            let _ = shutdown(descriptor, Shutdown::Write);
        }
    }

    pub(crate) fn unacknowledged_bytes(&mut self) -> usize {
        self.descriptor.as_ref().map_or(0, |descriptor| sys::unacknowledged_bytes(descriptor.as_fd()))
    }

    fn new(descriptor: OwnedFd, count: Descriptor) -> Self {
        Self { descriptor: Some(descriptor), registration: None, resets_on_drop: false, gathers: true, _count: count }
    }

    #[inline]
    fn watched(&mut self) -> io::Result<(BorrowedFd<'_>, &Registration)> {
        let descriptor = self.descriptor.as_ref().ok_or(io::ErrorKind::NotConnected)?.as_fd();
        match &mut self.registration {
            Some(registration) => Ok((descriptor, registration)),
            none => Ok((descriptor, none.insert(Registration::new(descriptor)?))),
        }
    }
}

fn begin_connecting(address: SocketAddr) -> io::Result<OwnedFd> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    tune((&socket).into())?;
    match rustix::net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
        Err(error) => Err(error.into()),
    }
}

/// The descriptor must not block.
impl From<OwnedFd> for Socket {
    fn from(descriptor: OwnedFd) -> Self {
        Self::new(descriptor, Descriptor::count())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.resets_on_drop
            && let Some(descriptor) = &self.descriptor
        {
            let _ = SockRef::from(descriptor).set_linger(Some(Duration::ZERO));
        }
    }
}

impl AsyncRead for Socket {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (descriptor, registration) = self.watched()?;
        // A task with nothing to read does not queue for a turn in which to find that out.
        ready!(registration.poll_ready(Interest::Read, cx));
        let room = buffer.remaining();
        let read = |cx: &mut Context<'_>| registration.poll_io(Interest::Read, cx, || sys::receive(descriptor, buffer));
        let count = ready!(poll_operation(cx, read))?;
        if count > 0 && count < room {
            registration.note_not_ready(Interest::Read);
        }
        Poll::Ready(Ok(()))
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
        let (descriptor, registration) = self.watched()?;
        // Not `writev`, which goes the long way round, through the kernel's file layer.
        let write = || {
            Ok(match parts {
                [only] => send(descriptor, only, SendFlags::NOSIGNAL)?,
                _ => sendmsg(descriptor, parts, &mut Default::default(), SendFlags::NOSIGNAL)?,
            })
        };
        poll_operation(cx, |cx| registration.poll_io(Interest::Write, cx, write))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.resets_on_drop = false;
        match shutdown(self.watched()?.0, Shutdown::Write) {
            // The peer has closed it already.
            Ok(()) | Err(Errno::NOTCONN) => Poll::Ready(Ok(())),
            Err(error) => Poll::Ready(Err(error.into())),
        }
    }
}
