//! The client's side of an exchange over HTTP/2.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use evenkeel_core::direction::Direction;
use evenkeel_core::head::ResponseHead;
use evenkeel_core::http2::{self, FRAME_WORK, SHORT_DATA, block_work};
use evenkeel_runtime::{Deadline, Instant, Timer};
use h2::server::SendResponse;

use super::streams::{STREAM_WINDOW, Streams};
use crate::body::{Body, BodyWriter, Queued, WriteError};
use crate::exchange::Responder;
use crate::tenant::{LedgerEntry, Tenant};

const LINGER: Duration = Duration::from_secs(1);
/// A head or a body that is shorter is covered by the estimates for its exchange and its connection.
const MIN_COUNTED: u64 = 4 << 10;

pub(super) struct Http2Responder<'a> {
    streams: &'a Streams,
    tenant: &'a Rc<Tenant>,
    respond: RefCell<SendResponse<Bytes>>,
    /// From then on it is the body's writer that learns of a reset.
    has_sent_head: Cell<bool>,
    has_unread_body: Cell<bool>,
    bytes_since_last_wait: Cell<u64>,
    /// Only for a response that may have long frames.
    queued: OnceCell<Queued>,
    /// What may wait in the stream's window before the exchange begins to read it, and to count it.
    early_bytes: Cell<u64>,
    /// For those and a long head.
    ledger_entry: LedgerEntry,
}

impl<'a> Http2Responder<'a> {
    /// In the stream's own task.
    pub(super) fn new(
        streams: &'a Streams,
        tenant: &'a Rc<Tenant>,
        respond: SendResponse<Bytes>,
        body: &Body,
        head_size: usize,
    ) -> Self {
        let early_bytes = body.remaining().unwrap_or(u64::MAX).min(STREAM_WINDOW.into());
        let held = early_bytes + head_size as u64;
        let ledger_entry = LedgerEntry::default();
        if held >= MIN_COUNTED {
            ledger_entry.hold_memory(tenant, held);
        }
        Self {
            streams,
            tenant,
            respond: RefCell::new(respond),
            has_sent_head: Cell::new(false),
            has_unread_body: Cell::new(!body.is_ended()),
            bytes_since_last_wait: Cell::new(0),
            queued: OnceCell::new(),
            early_bytes: Cell::new(early_bytes),
            ledger_entry,
        }
    }

    /// For after a whole response. A stream that is dropped in mid-upload is reset, and some clients, such as curl 7,
    /// discard a response that arrives together with that.
    pub(super) async fn linger(&self) {
        if self.has_unread_body.get() {
            let until = Deadline::new(Instant::recent() + LINGER, Duration::from_millis(100));
            Timer::default().limit(|| Some(until), poll_fn(|cx| self.respond.borrow_mut().poll_reset(cx))).await;
        }
    }

    /// For when the exchange is over.
    pub(super) fn note_unsent(&self) {
        self.streams.note_unsent(self.tenant, self.bytes_since_last_wait.get(), self.queued.get());
    }

    fn note_head(&self, head: &ResponseHead) {
        let size = head.fields.size();
        self.streams.note_work(self.tenant, block_work(size));
        if size as u64 >= MIN_COUNTED {
            self.streams.vote(self.tenant, size as u64);
            self.streams.note_long_head(size as u64);
        }
    }

    fn forget_early_bytes(&self) {
        let bytes = self.early_bytes.take();
        if bytes > 0 {
            self.ledger_entry.amend(|_, held| held.bytes -= bytes);
        }
    }
}

impl Responder for Http2Responder<'_> {
    fn send_interim(&self, head: &ResponseHead) {
        if !self.has_sent_head.get() {
            self.note_head(head);
            // Fails only for a stream that has been reset, which `poll_closed` finds.
            let _ = self.respond.borrow_mut().send_informational(http2::response(head, None));
        }
    }

    fn send_head(&self, head: &ResponseHead, body: Option<&Body>) -> Result<BodyWriter, WriteError> {
        let is_complete = body.is_none_or(Body::is_ended);
        let length = match body {
            Some(body) if !is_complete => body.remaining(),
            // A gRPC status that comes with no message has no length, and gets none.
            Some(_) => head.stated_length().map(|_| 0),
            None => head.stated_length(),
        };
        self.has_sent_head.set(true);
        self.note_head(head);
        let may_be_long = !is_complete && length.is_none_or(|length| length >= SHORT_DATA as u64);
        let queued = may_be_long.then(|| self.queued.get_or_init(Queued::default).clone());
        let mut respond = self.respond.borrow_mut();
        let stream = respond.send_response(http2::response(head, length), is_complete).map_err(|_| WriteError)?;
        Ok(BodyWriter::http2(stream, is_complete, queued))
    }

    fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.bytes_since_last_wait.set(0);
        if self.has_sent_head.get() { Poll::Pending } else { self.respond.borrow_mut().poll_reset(cx).map(drop) }
    }

    fn note_request_read(&self) {
        self.has_unread_body.set(false);
        self.forget_early_bytes();
    }

    fn note_bytes(&self, direction: Direction, bytes: usize) {
        self.streams.vote(self.tenant, bytes as u64);
        self.streams.note_work(self.tenant, 2 * FRAME_WORK + bytes / 4);
        match direction {
            Direction::Inward => self.forget_early_bytes(),
            Direction::Outward => self.bytes_since_last_wait.update(|earlier| earlier + bytes as u64),
        }
    }
}
