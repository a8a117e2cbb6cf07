//! A body that is read from an HTTP/2 stream, a client's or a backend's.

mod inbox;
mod intake;
mod writer;

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use evenkeel_core::buffer::Chunk;
use evenkeel_core::head::{Fields, Header, parse_length};
use evenkeel_core::http1::Frame;
use evenkeel_core::http2::FRAME_WORK;
use evenkeel_runtime::count_work;
use h2::RecvStream;
use slab::Slab;

use self::inbox::Inbox;
pub(crate) use self::intake::Intake;
pub(crate) use self::writer::{Http2Writer, Queued};
use super::BodyError;

/// The bodies that are being received on one connection.
#[derive(Default)]
pub(crate) struct Bodies(RefCell<Slab<Inbox>>);

pub(crate) struct Http2Body {
    bodies: Rc<Bodies>,
    key: usize,
    /// The library resets a stream whose data does not add up to it.
    remaining: Option<u64>,
}

impl Bodies {
    fn compact(&self) {
        let mut inboxes = self.0.borrow_mut();
        let frames: usize = inboxes.iter_mut().map(|(_, inbox)| inbox.compact()).sum();
        count_work((frames + inboxes.len()) * FRAME_WORK / 4);
    }
}

impl Http2Body {
    pub(super) fn new(stream: RecvStream, fields: &Fields, bodies: &Rc<Bodies>) -> Self {
        let key = bodies.0.borrow_mut().insert(Inbox::new(stream));
        Self { bodies: bodies.clone(), key, remaining: fields.get(Header::ContentLength).and_then(parse_length) }
    }

    pub(super) fn remaining(&self) -> Option<u64> {
        self.remaining
    }

    pub(super) fn is_ended(&self) -> bool {
        self.bodies.0.borrow()[self.key].is_ended()
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, BodyError>> {
        let inbox = &mut self.bodies.0.borrow_mut()[self.key];
        while let Some(data) = ready!(inbox.poll_data(cx)).map_err(|_| BodyError::Closed)? {
            if !data.is_empty() {
                self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(data.len() as u64));
                return Poll::Ready(Ok(Some(Frame::Data(Chunk::Shared(data)))));
            }
        }
        let trailers = ready!(inbox.poll_trailers(cx)).map_err(|_| BodyError::Closed)?;
        Poll::Ready(Ok(trailers.map(|trailers| Frame::Trailers(Fields::from(&trailers)))))
    }
}

impl Drop for Http2Body {
    fn drop(&mut self) {
        self.bodies.0.borrow_mut().remove(self.key);
    }
}
