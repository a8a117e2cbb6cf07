//! Lets the bytes of one direction through, at the tenant's bandwidth, and counts them.

use std::task::{Poll, ready};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};

use super::progress::Exchange;
use crate::limits::{Direction, Pacer};

/// An estimate of what hyper, a stream's window and the kernel hold for a reader that has stopped.
const MAX_BACKLOG: u64 = 512 << 10;
/// A body this short is not worth keeping track of.
const MIN_BACKLOG: u64 = 16 << 10;

pub(crate) struct Valve {
    direction: Direction,
    max_backlog: u64,
    /// The rest of a frame that was too large to pass at once.
    held: Bytes,
    /// Only once the tenant has had a limit.
    pacer: Option<Box<Pacer>>,
}

impl Valve {
    pub(crate) fn new(direction: Direction) -> Self {
        Self { direction, max_backlog: MAX_BACKLOG, held: Bytes::new(), pacer: None }
    }

    /// A body counts as backed up except while its reader is waiting for more of it.
    pub(super) fn for_body(direction: Direction, exchange: &Exchange, size: &SizeHint) -> Self {
        let most = size.upper().unwrap_or(u64::MAX).min(MAX_BACKLOG);
        let valve = Self { max_backlog: if most < MIN_BACKLOG { 0 } else { most }, ..Self::new(direction) };
        valve.note_backlog(exchange, true);
        valve
    }

    pub(super) fn note_backlog(&self, exchange: &Exchange, is_backed_up: bool) {
        exchange.note_backlog(self.direction, if is_backed_up { self.max_backlog } else { 0 });
    }

    /// How many of `wanted` bytes may pass now.
    pub(super) fn poll_pass(&mut self, exchange: &Exchange, wanted: usize) -> Poll<usize> {
        let tenant = &exchange.terms.tenant;
        let mut passed = wanted;
        if self.pacer.is_some() || tenant.limits().bytes_per_second > 0 {
            let outcome =
                self.pacer.get_or_insert_with(|| Box::new(Pacer::new(tenant.clone(), self.direction))).take(wanted);
            exchange.note_pacing(self.direction, outcome.err());
            let Ok(allowed) = outcome else { return Poll::Pending };
            passed = allowed;
        }
        exchange.note_bytes(self.direction, passed);
        Poll::Ready(passed)
    }

    /// Asks `source` for a frame only when the last has passed whole.
    pub(super) fn poll_frame<E>(
        &mut self,
        exchange: &Exchange,
        source: impl FnOnce() -> Poll<Option<Result<Frame<Bytes>, E>>>,
    ) -> Poll<Option<Result<Frame<Bytes>, E>>> {
        if self.held.is_empty() {
            let polled = source();
            self.note_backlog(exchange, matches!(polled, Poll::Ready(Some(Ok(_)))));
            match ready!(polled) {
                Some(Ok(frame)) if frame.data_ref().is_some_and(|data| !data.is_empty()) => {
                    self.held = frame.into_data().unwrap_or_default();
                }
                other => {
                    exchange.note_progress();
                    return Poll::Ready(other);
                }
            }
        }
        let passed = ready!(self.poll_pass(exchange, self.held.len()));
        Poll::Ready(Some(Ok(Frame::data(self.held.split_to(passed)))))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Of the source's remainder and what is held, together.
    pub(super) fn size_hint(&self, source: &SizeHint) -> SizeHint {
        source.exact().map_or_else(SizeHint::new, |length| SizeHint::with_exact(length + self.held.len() as u64))
    }
}
