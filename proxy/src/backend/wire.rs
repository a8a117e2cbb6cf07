//! A backend's connection as the HTTP/2 library gets it.
//!
//! A backend that has said its last closes, and the next write to it fails. The library would stop there, with
//! responses unread, and with them the GOAWAY that tells which requests may be sent again. So a write that fails is
//! passed over, and the connection ends when there is no more to read.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use evenkeel_core::http2::Frames;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::body::{Bodies, Intake};
use crate::net::Stream;

pub(super) struct Wire {
    stream: Stream,
    intake: Intake,
    has_spoken: Rc<Cell<bool>>,
    is_broken: bool,
}

impl Wire {
    /// `has_spoken` is set at the backend's first byte.
    pub(super) fn new(stream: Stream, has_spoken: Rc<Cell<bool>>, bodies: Rc<Bodies>) -> Self {
        Self { stream, intake: Intake::new(Frames::default(), bodies), has_spoken, is_broken: false }
    }

    fn unless_broken<T>(
        &mut self,
        otherwise: T,
        write: impl FnOnce(Pin<&mut Stream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if !self.is_broken {
            match write(Pin::new(&mut self.stream)) {
                Poll::Ready(Err(_)) => self.is_broken = true,
                polled => return polled,
            }
        }
        Poll::Ready(Ok(otherwise))
    }
}

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let Self { stream, intake, .. } = &mut *self;
        let polled = intake.poll_read(stream, cx, buffer).map_ok(drop);
        if buffer.filled().len() > before {
            self.has_spoken.set(true);
        }
        polled
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.unless_broken(bytes.len(), |stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.unless_broken(parts.iter().map(|part| part.len()).sum(), |stream| stream.poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_broken((), |stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_broken((), |stream| stream.poll_shutdown(cx))
    }
}
