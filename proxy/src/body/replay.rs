//! A body that can be read again from its start, for as long as what has been read of it is short enough to keep.
//!
//! Nothing is read ahead: frames pass as they come, and a copy stays behind.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use evenkeel_core::buffer::{Buffer, Chunk, READ_SIZE};
use evenkeel_core::head::Fields;
use evenkeel_core::http1::Frame;
use evenkeel_runtime::count_work;

use super::{Body, BodyError};
use crate::tenant::{LedgerEntry, Tenant};

/// Of one body's data.
const MAX_KEPT: usize = 256 << 10;
/// Bytes that are copied in one unit of counted work.
const COPIED_PER_UNIT: usize = 8;

/// Gives out readers, which must all stay in the task that made it. Once it is dropped, the last reader keeps nothing.
pub(crate) struct Replay(Rc<RefCell<Recording>>);

pub(crate) struct ReplayReader {
    recording: Rc<RefCell<Recording>>,
    position: u64,
    has_given_trailers: bool,
}

struct Recording {
    source: Body,
    /// As it was known at the start, so that every reading is framed alike.
    length: Option<u64>,
    bytes_read: u64,
    /// All that has been read. `None` once some of it has been let go.
    kept: Option<Vec<u8>>,
    trailers: Option<Fields>,
    is_over: bool,
    tenant: Rc<Tenant>,
    ledger_entry: LedgerEntry,
}

impl Replay {
    /// Also gives the first reader. What is kept counts towards `tenant`'s memory.
    pub(crate) fn new(source: Body, tenant: &Rc<Tenant>) -> (Self, Body) {
        let replay = Self(Rc::new(RefCell::new(Recording {
            length: source.remaining(),
            source,
            bytes_read: 0,
            kept: Some(Vec::new()),
            trailers: None,
            is_over: false,
            tenant: tenant.clone(),
            ledger_entry: LedgerEntry::default(),
        })));
        let first = replay.reader();
        (replay, first)
    }

    /// The body from its start. `None` if it has outgrown the bound, or broken off.
    pub(crate) fn rewind(&self) -> Option<Body> {
        self.0.borrow().kept.is_some().then(|| self.reader())
    }

    fn reader(&self) -> Body {
        Body::Replayed(ReplayReader { recording: self.0.clone(), position: 0, has_given_trailers: false })
    }
}

impl ReplayReader {
    pub(super) fn remaining(&self) -> Option<u64> {
        self.recording.borrow().length.map(|length| length.saturating_sub(self.position))
    }

    pub(super) fn is_ended(&self) -> bool {
        let recording = self.recording.borrow();
        self.position == recording.bytes_read
            && (recording.trailers.is_none() || self.has_given_trailers)
            && (recording.is_over || recording.source.is_ended())
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, BodyError>> {
        let mut recording = self.recording.borrow_mut();
        let frame = if self.position < recording.bytes_read {
            let rest = &recording.kept.as_ref().ok_or(BodyError::Closed)?[self.position as usize..];
            let piece = &rest[..rest.len().min(READ_SIZE)];
            count_work(piece.len() / COPIED_PER_UNIT);
            Some(Frame::Data(Chunk::Pooled(Buffer::from(piece))))
        } else if recording.is_over {
            recording.trailers.clone().filter(|_| !self.has_given_trailers).map(Frame::Trailers)
        } else {
            if Rc::strong_count(&self.recording) == 1 {
                recording.forget();
            }
            ready!(recording.poll_source(cx))?
        };
        match &frame {
            Some(Frame::Data(data)) => self.position += data.len() as u64,
            Some(Frame::Trailers(_)) => self.has_given_trailers = true,
            None => {}
        }
        Poll::Ready(Ok(frame))
    }
}

impl Recording {
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, BodyError>> {
        let frame = ready!(self.source.poll_frame(cx));
        match &frame {
            Ok(Some(Frame::Data(data))) => self.keep(data),
            Ok(Some(Frame::Trailers(trailers))) => {
                self.is_over = true;
                self.trailers = self.kept.is_some().then(|| trailers.clone());
                self.update_ledger();
            }
            Ok(None) => self.is_over = true,
            Err(_) => self.forget(),
        }
        Poll::Ready(frame)
    }

    /// A copy, since a short frame would keep alive the whole buffer that it was read into.
    fn keep(&mut self, data: &[u8]) {
        self.bytes_read += data.len() as u64;
        let Some(kept) = &mut self.kept else { return };
        let needed = kept.len() + data.len();
        if needed > MAX_KEPT {
            return self.forget();
        }
        kept.reserve_exact(needed.next_power_of_two() - kept.len());
        kept.extend_from_slice(data);
        count_work(data.len() / COPIED_PER_UNIT);
        self.update_ledger();
    }

    fn forget(&mut self) {
        self.kept = None;
        self.ledger_entry.release();
    }

    fn update_ledger(&self) {
        let Some(kept) = &self.kept else { return };
        let trailers = self.trailers.iter().flat_map(Fields::iter).map(|field| field.name.len() + field.value.len());
        self.ledger_entry.hold_memory(&self.tenant, (kept.capacity() + trailers.sum::<usize>()) as u64);
    }
}
