//! A client's connection as the library gets it. What passes tells whose the work is, and whether it is idle: a stream
//! can end with its last bytes still in a buffer, and while those move it is not.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use evenkeel_core::http2::Frames;
use evenkeel_runtime::Instant;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::PREFACE;
use super::streams::Streams;
use crate::body::Intake;
use crate::net::Stream;

/// What a connection may have read, and the work that this may take, in the newcomers' early turn.
const MAX_NEWCOMER_BYTES: usize = 2 << 10;
const MAX_NEWCOMER_WORK: usize = 50_000;

pub(super) struct Watched {
    stream: Stream,
    streams: Rc<Streams>,
    intake: Intake,
    sent: Frames,
    /// `None` once its task is no newcomer.
    newcomer: Option<Used>,
}

#[derive(Default)]
struct Used {
    bytes: usize,
    work: usize,
}

impl Watched {
    pub(super) fn new(stream: Stream, streams: Rc<Streams>) -> Self {
        let intake = Intake::new(Frames::after_preface(PREFACE.len() as u8), streams.bodies.clone());
        Self { stream, streams, intake, sent: Frames::default(), newcomer: Some(Used::default()) }
    }

    pub(super) fn into_stream(self) -> Stream {
        self.stream
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let account = &self.streams.account;
        let Some(used) = self.newcomer.as_mut().filter(|_| account.named_tenant().is_none()) else {
            self.newcomer = None;
            return self.intake.poll_read(&mut self.stream, cx, buffer).map_ok(|work| self.streams.note_read(work));
        };
        if used.bytes == MAX_NEWCOMER_BYTES || used.work > MAX_NEWCOMER_WORK {
            self.newcomer = None;
            account.task.charge_to(&account.tenant().account);
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut room = [0; MAX_NEWCOMER_BYTES];
        let mut room = ReadBuf::new(&mut room[..buffer.remaining().min(MAX_NEWCOMER_BYTES - used.bytes)]);
        used.work += ready!(self.intake.poll_read(&mut self.stream, cx, &mut room))?;
        used.bytes += room.filled().len();
        buffer.put_slice(room.filled());
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        // The library reads again for each request that it hands over.
        if self.streams.has_read.get() {
            return Poll::Pending;
        }
        let polled = self.poll_piece(cx, buffer);
        if polled.is_pending() {
            self.streams.has_read.set(true);
        }
        polled
    }
}

impl AsyncWrite for Watched {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, parts))?;
        // Answers to pings and settings must not keep an unused connection open.
        let mut left = written;
        let mut of_responses = 0;
        for part in parts {
            let part = &part[..part.len().min(left)];
            of_responses += self.sent.pass_sent(part);
            left -= part.len();
        }
        if of_responses > 0 {
            self.streams.note_activity(Instant::recent());
            self.streams.note_written(of_responses);
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
