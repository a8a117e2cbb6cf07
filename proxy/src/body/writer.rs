//! The rest of a message whose head is on its way, to a client or to a backend.

use std::task::{Context, Poll};

use bytes::Bytes;
use evenkeel_core::buffer::Chunk;
use evenkeel_core::head::Fields;
use evenkeel_core::http1::Encoder;
use h2::SendStream;

use super::SharedStream;
use super::http2::{Http2Writer, Queued};

pub(crate) enum BodyWriter {
    /// The head waits in the encoder, so that it can share a write with the first data.
    Http1 {
        stream: SharedStream,
        encoder: Encoder,
    },
    Http2(Http2Writer),
}

/// The peer takes no more, or the body does not have the length that its head gave.
#[derive(Debug)]
pub(crate) struct WriteError;

impl BodyWriter {
    /// `is_complete` if the head has ended the stream.
    pub(crate) fn http2(stream: SendStream<Bytes>, is_complete: bool, queued: Option<Queued>) -> Self {
        Self::Http2(Http2Writer::new(stream, is_complete, queued))
    }

    /// Whether it has been given the whole message.
    pub(crate) fn is_complete(&self) -> bool {
        match self {
            Self::Http1 { encoder, .. } => encoder.is_complete(),
            Self::Http2(writer) => writer.is_complete(),
        }
    }

    /// Whether `data` or `end` may be called. It has room after each flush.
    pub(crate) fn has_room(&self) -> bool {
        match self {
            Self::Http1 { encoder, .. } => encoder.has_room(),
            Self::Http2(writer) => writer.has_room(),
        }
    }

    pub(crate) fn data(&mut self, data: Chunk, is_last: bool) -> Result<(), WriteError> {
        match self {
            Self::Http1 { encoder, .. } => encoder.data(data, is_last).map_err(|_| WriteError),
            Self::Http2(writer) => {
                writer.data(data.into_bytes(), is_last);
                Ok(())
            }
        }
    }

    pub(crate) fn end(&mut self, trailers: Option<&Fields>) -> Result<(), WriteError> {
        match self {
            Self::Http1 { encoder, .. } => encoder.end(trailers).map_err(|_| WriteError),
            Self::Http2(writer) => writer.end(trailers),
        }
    }

    pub(crate) fn poll_flush(&mut self, cx: &mut Context<'_>, on_progress: impl Fn()) -> Poll<Result<(), WriteError>> {
        match self {
            Self::Http1 { stream, encoder } => {
                stream.get().ok_or(WriteError)?.poll_send(encoder, cx, on_progress).map_err(|_| WriteError)
            }
            Self::Http2(writer) => writer.poll_flush(cx, on_progress),
        }
    }

    /// Ready if the peer has reset an HTTP/2 stream. An HTTP/1 connection is watched by its owner.
    pub(crate) fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Http1 { .. } => Poll::Pending,
            Self::Http2(writer) => writer.poll_reset(cx),
        }
    }

    /// Tells an HTTP/2 peer that the body has broken off. An HTTP/1 peer learns that when its connection closes.
    pub(crate) fn reset(&mut self) {
        if let Self::Http2(writer) = self {
            writer.reset();
        }
    }
}
