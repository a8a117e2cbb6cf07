//! A body whose start, or all of it, has been read ahead into memory. Trailers in that part are dropped.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel_core::buffer::Chunk;
use evenkeel_core::http1::Frame;
use evenkeel_runtime::{count_work, poll_spend};

use super::{Body, BodyError};
use crate::tenant::{LedgerEntry, Tenant};

/// Frames are copied into blocks of about this size, since a short one would keep alive the buffer that it came in.
const BLOCK: usize = 64 << 10;
const FRAME_WORK: usize = 200;

pub(crate) struct BufferedBody {
    blocks: VecDeque<Bytes>,
    /// It follows the blocks.
    open_block: Vec<u8>,
    /// In both.
    length: u64,
    rest: Body,
    tenant: Rc<Tenant>,
    ledger_entry: LedgerEntry,
}

impl BufferedBody {
    /// What is read ahead counts towards `tenant`'s memory.
    pub(crate) fn new(rest: Body, tenant: &Rc<Tenant>) -> Self {
        Self {
            blocks: VecDeque::new(),
            open_block: Vec::new(),
            length: 0,
            rest,
            tenant: tenant.clone(),
            ledger_entry: LedgerEntry::default(),
        }
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    /// Reads one more frame. `false` at the end.
    pub(crate) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, BodyError>> {
        ready!(poll_spend(cx, FRAME_WORK));
        let Some(Frame::Data(data)) = ready!(self.rest.poll_frame(cx))? else {
            self.rest = Body::default();
            self.close_block();
            return Poll::Ready(Ok(false));
        };
        count_work(data.len() / 4);
        self.open_block.extend_from_slice(&data);
        self.length += data.len() as u64;
        if self.open_block.len() >= BLOCK {
            self.close_block();
        }
        self.update_ledger();
        Poll::Ready(Ok(true))
    }

    pub(super) fn remaining(&self) -> Option<u64> {
        Some(self.length + self.rest.remaining()?)
    }

    pub(super) fn is_ended(&self) -> bool {
        self.length == 0 && self.rest.is_ended()
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, BodyError>> {
        self.close_block();
        let Some(block) = self.blocks.pop_front() else { return self.rest.poll_frame(cx) };
        self.length -= block.len() as u64;
        self.update_ledger();
        Poll::Ready(Ok(Some(Frame::Data(Chunk::Shared(block)))))
    }

    fn update_ledger(&self) {
        let unfilled = self.open_block.capacity() - self.open_block.len();
        self.ledger_entry.hold_memory(&self.tenant, self.length + unfilled as u64);
    }

    fn close_block(&mut self) {
        if !self.open_block.is_empty() {
            self.blocks.push_back(std::mem::take(&mut self.open_block).into_boxed_slice().into());
        }
    }
}
