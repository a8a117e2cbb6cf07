//! A body that is read from an HTTP/1 connection, a client's or a backend's, by whoever polls it.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use evenkeel_core::buffer::READ_SIZE;
use evenkeel_core::http1::{BodyDecoder, Frame, Framing};
use evenkeel_runtime::poll_operation;

use super::BodyError;
use crate::net::Stream;

/// An HTTP/1 connection, shared by its owner, the body that is read from it and the one that is written to it.
#[derive(Clone)]
pub(crate) struct SharedStream(Rc<Inner>);

struct Inner {
    stream: RefCell<Option<Stream>>,
    reading: Cell<Reading>,
}

/// Where the reading of a connection stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    BetweenMessages,
    Body,
    /// A body was dropped before its end, so there is no telling where the next message begins.
    Abandoned,
}

pub(crate) struct Http1Body {
    stream: SharedStream,
    decoder: BodyDecoder,
    framing: Framing,
    /// The last read was a large one.
    is_flowing: bool,
    /// The decoder can do nothing with what is unread, such as half of a line.
    needs_more: bool,
}

impl SharedStream {
    pub(crate) fn new(stream: Stream) -> Self {
        Self(Rc::new(Inner { stream: RefCell::new(Some(stream)), reading: Cell::new(Reading::BetweenMessages) }))
    }

    /// `None` once it has been taken. Never held across an await.
    #[inline]
    pub(crate) fn get(&self) -> Option<RefMut<'_, Stream>> {
        RefMut::filter_map(self.0.stream.borrow_mut(), Option::as_mut).ok()
    }

    /// To its other users it is closed from here on.
    pub(crate) fn take(&self) -> Option<Stream> {
        self.0.stream.take()
    }

    pub(crate) fn reading(&self) -> Reading {
        self.0.reading.get()
    }
}

impl Http1Body {
    pub(super) fn new(stream: SharedStream, framing: Framing) -> Self {
        stream.0.reading.set(Reading::Body);
        let is_flowing = matches!(framing, Framing::Length(length) if length > 2 * READ_SIZE as u64);
        Self { stream, decoder: BodyDecoder::new(framing), framing, is_flowing, needs_more: false }
    }

    pub(super) fn remaining(&self) -> Option<u64> {
        self.decoder.remaining()
    }

    pub(super) fn ends_with_connection(&self) -> bool {
        self.framing == Framing::UntilClosed
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, BodyError>> {
        // By now the connection may be another request's.
        if self.decoder.is_done() {
            return Poll::Ready(Ok(None));
        }
        let mut stream = self.stream.get().ok_or(BodyError::Closed)?;
        // One read can hold thousands of chunks, so decoding them counts against the turn too. An attempt that is
        // bound to fail must not, or it could take the only operation of each turn from the read.
        if self.framing == Framing::Chunked && !stream.unread.is_empty() && !self.needs_more {
            ready!(poll_operation(cx, |_| Poll::Ready(())));
        }
        loop {
            let frame = self.decoder.decode(&mut stream.unread).map_err(|_| BodyError::Malformed)?;
            if self.decoder.is_done() {
                self.stream.0.reading.set(Reading::BetweenMessages);
            }
            if frame.is_some() || self.decoder.is_done() {
                return Poll::Ready(Ok(frame));
            }
            self.needs_more = true;
            let filled = if self.is_flowing { stream.poll_fill_in_bulk(cx) } else { stream.poll_fill(cx) };
            let has_more = ready!(filled).map_err(|_| BodyError::Closed)?;
            self.needs_more = false;
            self.is_flowing = stream.unread.len() >= READ_SIZE;
            if !has_more && !self.decoder.handle_close() {
                return Poll::Ready(Err(BodyError::Closed));
            }
        }
    }
}

impl Drop for Http1Body {
    fn drop(&mut self) {
        if !self.decoder.is_done() {
            self.stream.0.reading.set(Reading::Abandoned);
        }
    }
}
