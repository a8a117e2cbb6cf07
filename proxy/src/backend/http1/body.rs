//! A response's body, read from its connection by whoever polls it.

use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel_runtime::poll_operation;
use hyper::body::{Frame, SizeHint};

use super::Link;
use super::framing::Framing;
use crate::transport::{READ_SIZE, Stream};

/// What one read may take while a body is flowing. hyper buffers a little more than this for a client.
const BULK_SIZE: usize = 120 << 10;

#[derive(Default)]
pub(crate) struct Body {
    /// All of a short one, so that its connection is free at once.
    whole: Bytes,
    rest: Option<Rest>,
}

struct Rest {
    link: Rc<Link>,
    framing: Framing,
    keeps_alive: bool,
    /// The last read was a large one.
    is_flowing: bool,
}

impl Body {
    pub(super) fn new(link: &Rc<Link>, framing: Framing, keeps_alive: bool) -> Self {
        if let Framing::Length(length) = framing
            && let Some(whole) = link.take_unread(length)
        {
            link.finish_response(keeps_alive);
            return Self { whole, rest: None };
        }
        let is_flowing = matches!(framing, Framing::Length(length) if length > 2 * READ_SIZE as u64);
        Self { whole: Bytes::new(), rest: Some(Rest { link: link.clone(), framing, keeps_alive, is_flowing }) }
    }

    pub(in crate::backend) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(rest) = &mut self.rest else {
            return Poll::Ready((!self.whole.is_empty()).then(|| Ok(Frame::data(std::mem::take(&mut self.whole)))));
        };
        let link = rest.link.clone();
        let frame = ready!(link.poll_read(cx, |stream, cx| rest.poll_frame(stream, cx)));
        if frame.is_err() {
            link.close();
        } else if let Some(rest) = self.rest.take_if(|rest| rest.framing == Framing::END) {
            link.finish_response(rest.keeps_alive);
        }
        Poll::Ready(frame.transpose())
    }

    pub(in crate::backend) fn size_hint(&self) -> SizeHint {
        match &self.rest {
            None => SizeHint::with_exact(self.whole.len() as u64),
            Some(Rest { framing: Framing::Length(left), .. }) => SizeHint::with_exact(*left),
            Some(_) => SizeHint::new(),
        }
    }
}

impl Rest {
    fn poll_frame(&mut self, stream: &mut Stream, cx: &mut Context<'_>) -> Poll<io::Result<Option<Frame<Bytes>>>> {
        // One read can hold thousands of chunks, so each counts against the turn.
        if !stream.unread.is_empty() && !matches!(self.framing, Framing::Length(_)) {
            ready!(poll_operation(cx, |_| Poll::Ready(())));
        }
        loop {
            let frame = self.framing.next(&mut stream.unread).map_err(|_| io::ErrorKind::InvalidData)?;
            if frame.is_some() || self.framing == Framing::END {
                return Poll::Ready(Ok(frame));
            }
            let has_more = if self.is_flowing && stream.unread.is_empty() {
                let left = if let Framing::Length(left) = self.framing { left } else { u64::MAX };
                ready!(stream.poll_refill(left.min(BULK_SIZE as u64) as usize, cx))?
            } else {
                ready!(stream.poll_fill(cx))?
            };
            self.is_flowing = stream.unread.len() >= READ_SIZE;
            match self.framing {
                _ if has_more => {}
                Framing::UntilClosed => self.framing = Framing::END,
                _ => return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
            }
        }
    }
}
