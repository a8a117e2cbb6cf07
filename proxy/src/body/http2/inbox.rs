//! What has come on one stream and has yet to be read.
//!
//! A window counts only bytes, but a short frame that waits in the library takes up to a read buffer. So such frames
//! are taken out and joined. The window is still given back only as they are read.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use evenkeel_core::http2::SHORT_DATA;
use h2::RecvStream;
use http::HeaderMap;

pub(super) struct Inbox {
    stream: RecvStream,
    /// Older than all that the library has.
    taken: VecDeque<Bytes>,
    /// The short frames that follow those.
    joined: Vec<u8>,
    /// In both.
    length: usize,
}

impl Inbox {
    pub(super) fn new(stream: RecvStream) -> Self {
        Self { stream, taken: VecDeque::new(), joined: Vec::new(), length: 0 }
    }

    pub(super) fn is_ended(&self) -> bool {
        self.length == 0 && self.stream.is_end_stream()
    }

    /// Returns how many frames it took from the library.
    pub(super) fn compact(&mut self) -> usize {
        let mut frames = 0;
        // It asks only for data that is there, and so never takes the place of a reader that waits.
        while self.stream.flow_control().used_capacity() > self.length
            && let Poll::Ready(Some(Ok(data))) = self.stream.poll_data(&mut Context::from_waker(Waker::noop()))
        {
            frames += 1;
            self.length += data.len();
            if data.len() >= SHORT_DATA {
                self.close_joined();
                self.taken.push_back(data);
            } else {
                self.joined.extend_from_slice(&data);
                if self.joined.len() >= SHORT_DATA {
                    self.close_joined();
                }
            }
        }
        frames
    }

    pub(super) fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, h2::Error>> {
        let data = if self.length > 0 {
            let data = self.taken.pop_front().unwrap_or_else(|| std::mem::take(&mut self.joined).into());
            self.length -= data.len();
            data
        } else {
            let Some(data) = ready!(self.stream.poll_data(cx)).transpose()? else { return Poll::Ready(Ok(None)) };
            data
        };
        // Fails only for a stream that has ended, whose window no longer matters.
        let _ = self.stream.flow_control().release_capacity(data.len());
        Poll::Ready(Ok(Some(data)))
    }

    pub(super) fn poll_trailers(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<HeaderMap>, h2::Error>> {
        self.stream.poll_trailers(cx)
    }

    fn close_joined(&mut self) {
        if !self.joined.is_empty() {
            self.taken.push_back(std::mem::take(&mut self.joined).into_boxed_slice().into());
        }
    }
}
