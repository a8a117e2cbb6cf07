//! Writes a request, with its body if it has one.

use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::header::TRAILER;
use http::request::Parts;
use http::{HeaderMap, HeaderName};
use hyper::body::Body;
use tokio::io::AsyncWrite;

use super::{Link, head};
use crate::client::MAX_FIELDS;
use crate::exchange::RequestBody;
use crate::headers::tokens;
use crate::transport::Stream;

/// Fields that frame, route or authenticate a request, or say how to read it (RFC 9110 6.5.1).
const NOT_IN_TRAILERS: [&str; 10] = [
    "authorization",
    "cache-control",
    "content-encoding",
    "content-length",
    "content-range",
    "content-type",
    "host",
    "max-forwards",
    "set-cookie",
    "trailer",
];

/// Bytes that the socket has yet to take: some framing, some data, and then some more framing.
#[derive(Default)]
pub(super) struct Outgoing {
    before: io::Cursor<Vec<u8>>,
    data: Bytes,
    after: &'static [u8],
}

pub(super) struct Upload {
    outgoing: Outgoing,
    /// It is kept until its last byte has been written, since its exchange may end once it is dropped.
    body: RequestBody,
    is_taken: bool,
    /// `None` when it is chunked.
    left: Option<u64>,
    /// Those that the head announced. No others are sent.
    trailers: Vec<HeaderName>,
}

pub(super) enum Ending {
    Sent,
    /// The backend takes no more, but it may have answered.
    Unwanted,
    /// The body broke off, so the backend must not take it for whole.
    Broken,
}

impl From<Vec<u8>> for Outgoing {
    fn from(head: Vec<u8>) -> Self {
        Self { before: io::Cursor::new(head), ..Self::default() }
    }
}

impl Outgoing {
    pub(super) fn poll_write(&mut self, stream: &mut Stream, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut all = (&mut self.before).chain(&mut self.data).chain(&mut self.after);
        while all.has_remaining() {
            let mut parts = [IoSlice::new(&[]); 3];
            let count = all.chunks_vectored(&mut parts);
            match ready!(Pin::new(&mut *stream).poll_write_vectored(cx, &parts[..count]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => all.advance(written),
            }
        }
        self.before.get_mut().clear();
        self.before.set_position(0);
        self.data = Bytes::new();
        Pin::new(stream).poll_flush(cx)
    }

    fn has_data(&self) -> bool {
        !self.data.is_empty() || !self.after.is_empty()
    }
}

impl Upload {
    pub(super) fn new(request: &Parts, body: RequestBody) -> Self {
        let left = body.size_hint().exact();
        let announced = tokens(&request.headers, TRAILER).filter_map(|name| HeaderName::from_bytes(name).ok());
        let trailers = announced.filter(|name| !NOT_IN_TRAILERS.contains(&name.as_str())).take(MAX_FIELDS);
        Self { outgoing: head::encode(request, left).into(), body, is_taken: false, left, trailers: trailers.collect() }
    }

    pub(super) fn poll(&mut self, link: &Link, cx: &mut Context<'_>) -> Poll<Ending> {
        loop {
            // The head goes with the first data if that is there, and does not wait for it.
            let has_taken = !self.outgoing.has_data()
                && !self.is_taken
                && match self.poll_take(cx) {
                    Poll::Ready(None) => return Poll::Ready(Ending::Broken),
                    taken => taken.is_ready(),
                };
            let had_data = self.outgoing.has_data();
            if ready!(link.poll_stream(|stream| self.outgoing.poll_write(stream, cx))).is_err() {
                return Poll::Ready(Ending::Unwanted);
            }
            if self.is_taken {
                return Poll::Ready(Ending::Sent);
            } else if !has_taken && !had_data {
                return Poll::Pending;
            }
        }
    }

    /// Moves one frame to `outgoing`. `None` if the body is broken.
    fn poll_take(&mut self, cx: &mut Context<'_>) -> Poll<Option<()>> {
        let body = &mut self.body;
        let Ok(frame) = ready!(Pin::new(&mut *body).poll_frame(cx)).transpose() else { return Poll::Ready(None) };
        let (data, trailers, is_last) = match frame.map(|frame| frame.into_data()) {
            Some(Ok(data)) => (data, None, body.is_end_stream()),
            Some(Err(frame)) => (Bytes::new(), frame.into_trailers().ok(), true),
            None => (Bytes::new(), None, true),
        };
        if let Some(left) = &mut self.left {
            let Some(rest) = left.checked_sub(data.len() as u64).filter(|rest| *rest == 0 || !is_last) else {
                return Poll::Ready(None);
            };
            *left = rest;
        } else {
            self.frame_chunk(data.len(), trailers.unwrap_or_default(), is_last);
        }
        self.outgoing.data = data;
        self.is_taken = is_last || self.left == Some(0);
        Poll::Ready(Some(()))
    }

    fn frame_chunk(&mut self, length: usize, trailers: HeaderMap, is_last: bool) {
        let out = self.outgoing.before.get_mut();
        if length > 0 {
            let _ = write!(out, "{length:x}\r\n");
            self.outgoing.after = if is_last { b"\r\n0\r\n\r\n" } else { b"\r\n" };
        } else if is_last {
            out.extend_from_slice(b"0\r\n");
            let announced = trailers.iter().filter(|(name, _)| self.trailers.contains(name));
            announced.for_each(|(name, value)| head::put_field(out, name, value));
            out.extend_from_slice(b"\r\n");
        }
    }
}
