//! The one type for a body, a request's or a response's, and the one for where it is written.
//!
//! A body is read frame by frame, each only when the other side has room for it.

mod buffered;
mod copied;
mod http1;
mod http2;
mod replay;
mod writer;

use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel_core::buffer::Chunk;
use evenkeel_core::failure::Failure;
use evenkeel_core::head::Fields;
use evenkeel_core::http1::{Frame, Framing};
use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;

pub(crate) use self::buffered::BufferedBody;
pub(crate) use self::copied::CopiedBody;
use self::http1::Http1Body;
pub(crate) use self::http1::{Reading, SharedStream};
use self::http2::Http2Body;
pub(crate) use self::http2::{Bodies, Intake, Queued};
pub(crate) use self::replay::Replay;
use self::replay::ReplayReader;
pub(crate) use self::writer::{BodyWriter, WriteError};

pub(crate) enum Body {
    /// All that is left of it, which may be nothing.
    Memory(Chunk),
    Http1(Http1Body),
    Http2(Http2Body),
    Replayed(ReplayReader),
    Buffered(Box<BufferedBody>),
    Copied(Box<CopiedBody>),
    /// The proxy makes it as it goes, from the cache for one.
    Generated {
        pieces: LocalBoxStream<'static, Result<Bytes, Failure>>,
        remaining: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BodyError {
    /// Its sender has gone, or given it up.
    Closed,
    Malformed,
    Failed(Failure),
}

impl Body {
    /// The one that follows a head that has just been taken off `stream`.
    pub(crate) fn from_http1(stream: &SharedStream, framing: Framing) -> Self {
        if framing == Framing::Length(0) {
            Self::default()
        } else {
            Self::Http1(Http1Body::new(stream.clone(), framing))
        }
    }

    pub(crate) fn from_http2(stream: h2::RecvStream, fields: &Fields, bodies: &Rc<Bodies>) -> Self {
        if stream.is_end_stream() { Self::default() } else { Self::Http2(Http2Body::new(stream, fields, bodies)) }
    }

    /// The bytes that are left, if that is known.
    pub(crate) fn remaining(&self) -> Option<u64> {
        match self {
            Self::Memory(chunk) => Some(chunk.len() as u64),
            Self::Http1(body) => body.remaining(),
            Self::Http2(body) => body.remaining(),
            Self::Replayed(body) => body.remaining(),
            Self::Buffered(body) => body.remaining(),
            Self::Copied(body) => body.source().remaining(),
            Self::Generated { remaining, .. } => *remaining,
        }
    }

    /// Whether there is no frame left, not even of trailers.
    pub(crate) fn is_ended(&self) -> bool {
        match self {
            Self::Http2(body) => body.is_ended(),
            Self::Replayed(body) => body.is_ended(),
            Self::Buffered(body) => body.is_ended(),
            Self::Copied(body) => body.source().is_ended(),
            _ => self.remaining() == Some(0),
        }
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        matches!(self, Self::Memory(_))
    }

    /// One that ends with its connection cannot be told from one that was cut short.
    pub(crate) fn is_delimited(&self) -> bool {
        !matches!(self, Self::Http1(body) if body.ends_with_connection())
    }

    /// `None` at the end.
    pub(crate) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, BodyError>> {
        match self {
            Self::Memory(chunk) => Poll::Ready(Ok((!chunk.is_empty()).then(|| Frame::Data(std::mem::take(chunk))))),
            Self::Http1(body) => body.poll_frame(cx),
            Self::Http2(body) => body.poll_frame(cx),
            Self::Replayed(body) => body.poll_frame(cx),
            Self::Buffered(body) => body.poll_frame(cx),
            Self::Copied(body) => body.poll_frame(cx),
            Self::Generated { pieces, remaining } => loop {
                let piece = ready!(pieces.poll_next_unpin(cx)).transpose().map_err(BodyError::Failed)?;
                let Some(piece) = piece else { return Poll::Ready(Ok(None)) };
                if !piece.is_empty() {
                    *remaining = remaining.map(|remaining| remaining.saturating_sub(piece.len() as u64));
                    return Poll::Ready(Ok(Some(Frame::Data(Chunk::Shared(piece)))));
                }
            },
        }
    }

    /// `None` at the end. Trailers are passed over.
    pub(crate) async fn next_data(&mut self) -> Result<Option<Chunk>, BodyError> {
        match std::future::poll_fn(|cx| self.poll_frame(cx)).await? {
            Some(Frame::Data(data)) => Ok(Some(data)),
            Some(Frame::Trailers(_)) | None => Ok(None),
        }
    }

    /// The same for a backend's body, in a form that may outlive its connection.
    pub(crate) async fn next_bytes(&mut self) -> Result<Option<Bytes>, Failure> {
        match self.next_data().await {
            Ok(data) => Ok(data.map(Chunk::into_bytes)),
            Err(BodyError::Failed(failure)) => Err(failure),
            Err(BodyError::Closed | BodyError::Malformed) => Err(Failure::BackendClosed),
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::Memory(Chunk::default())
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self::Memory(Chunk::Shared(bytes))
    }
}
