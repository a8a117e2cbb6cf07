//! A body that passes as it comes, and leaves a copy of its data behind for when all of it has.

use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel_core::http1::Frame;
use evenkeel_runtime::count_work;

use super::{Body, BodyError};
use crate::tenant::{LedgerEntry, Tenant};

/// A longer body leaves no copy.
const MAX_COPIED: usize = 8 << 20;

pub(crate) struct CopiedBody {
    source: Body,
    /// With what takes it. `None` once that has, or never will.
    copy: Option<(Vec<u8>, Taker)>,
    tenant: Rc<Tenant>,
    ledger_entry: LedgerEntry,
}

type Taker = Box<dyn FnOnce(Bytes)>;

impl CopiedBody {
    /// The copy counts towards `tenant`'s memory until `take` has it.
    pub(crate) fn around(source: Body, tenant: &Rc<Tenant>, take: impl FnOnce(Bytes) + 'static) -> Body {
        if source.is_ended() {
            take(Bytes::new());
            return source;
        }
        let copy = Some((Vec::new(), Box::new(take) as Taker));
        Body::Copied(Box::new(Self { source, copy, tenant: tenant.clone(), ledger_entry: LedgerEntry::default() }))
    }

    pub(super) fn source(&self) -> &Body {
        &self.source
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, BodyError>> {
        let frame = ready!(self.source.poll_frame(cx))?;
        let Some((mut copy, take)) = self.copy.take() else { return Poll::Ready(Ok(frame)) };
        let data = if let Some(Frame::Data(data)) = &frame { &data[..] } else { &[] };
        self.ledger_entry.release();
        if copy.len() + data.len() > MAX_COPIED {
            return Poll::Ready(Ok(frame));
        }
        count_work(data.len() / 4);
        copy.extend_from_slice(data);
        if matches!(frame, Some(Frame::Data(_))) && !self.source.is_ended() {
            self.ledger_entry.hold_memory(&self.tenant, copy.capacity() as u64);
            self.copy = Some((copy, take));
        } else {
            take(copy.into());
        }
        Poll::Ready(Ok(frame))
    }
}
