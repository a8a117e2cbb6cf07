//! Relays bytes both ways between two connections. An idle relay holds no buffer.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use evenkeel_core::buffer::READ_SIZE;
use evenkeel_core::deadlines::Event;
use evenkeel_core::direction::{ByDirection, Direction};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWrite;

use crate::net::{Stream, Transport};
use crate::tenant::{BodyMeter, Tracker};

/// What the two directions may hold between them.
pub(crate) const MAX_HELD: usize = 64 << 10;
const LARGE_READ: usize = MAX_HELD - READ_SIZE;

pub(crate) struct Relay {
    pub(crate) client: Stream,
    pub(crate) backend: Stream,
    inward: Half,
    outward: Half,
    inward_goes_first: bool,
    /// Nothing inside the stream tells a clean end from a broken one, so the way that it is closed must.
    is_raw: bool,
    is_broken: bool,
}

/// The state of one direction.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Flow {
    #[default]
    Open,
    Closing,
    Closed,
}

struct Half {
    flow: Flow,
    meter: BodyMeter,
    /// Bytes that have passed the meter, and that the socket has yet to take.
    cleared: usize,
    /// The last read was a large one.
    is_flowing: bool,
}

/// Which end of a direction failed.
enum Broken {
    Source,
    Sink,
}

impl Relay {
    pub(crate) fn new(mut client: Stream, mut backend: Stream, flows: ByDirection<Flow>, is_raw: bool) -> Self {
        // A direction whose write waited would lose its turn to the other, each time.
        client.socket().gathers = false;
        backend.socket().gathers = false;
        // If the task is cancelled, neither side must take what it got for the whole.
        client.socket().resets_on_drop = is_raw;
        backend.socket().resets_on_drop = is_raw;
        let half = |direction| Half {
            flow: flows[direction],
            meter: BodyMeter::new(direction, None),
            cleared: 0,
            is_flowing: false,
        };
        Self {
            client,
            backend,
            inward: half(Direction::Inward),
            outward: half(Direction::Outward),
            inward_goes_first: false,
            is_raw,
            is_broken: false,
        }
    }

    pub(crate) fn flows(&self) -> ByDirection<Flow> {
        ByDirection { inward: self.inward.flow, outward: self.outward.flow }
    }

    /// Closes both sides of a raw relay that is over. Anything but a clean end is passed on as a reset.
    pub(crate) fn close_raw(mut self) {
        let is_clean = !self.is_broken && self.inward.flow == Flow::Closed && self.outward.flow == Flow::Closed;
        self.client.socket().resets_on_drop = !is_clean;
        self.backend.socket().resets_on_drop = !is_clean;
    }

    /// Ready when both directions have closed, a side has broken, or a timeout has run out.
    pub(crate) fn poll(&mut self, tracker: &Tracker, cx: &mut Context<'_>) -> Poll<()> {
        // Taking turns keeps a flood one way from using up every turn.
        self.inward_goes_first = !self.inward_goes_first;
        for is_inward in [self.inward_goes_first, !self.inward_goes_first] {
            let (half, from, to) = if is_inward {
                (&mut self.inward, &mut self.client, &mut self.backend)
            } else {
                (&mut self.outward, &mut self.backend, &mut self.client)
            };
            match half.poll(from, to, tracker, (self.is_raw, self.is_broken), cx) {
                Poll::Ready(Err(Broken::Source)) => return Poll::Ready(()),
                // What that side sent before it went is still to be read, and passed on.
                Poll::Ready(Err(Broken::Sink)) => {
                    half.flow = Flow::Closed;
                    self.is_broken = true;
                }
                Poll::Ready(Ok(())) | Poll::Pending => {}
            }
            half.meter.note_backlog(tracker, !from.unread.is_empty());
        }
        if self.inward.flow == Flow::Closed && self.outward.flow == Flow::Closed {
            return Poll::Ready(());
        }
        tracker.poll_timeout().map(|failure| tracker.note_failure(failure))
    }
}

impl Half {
    fn poll(
        &mut self,
        from: &mut Stream,
        to: &mut Stream,
        tracker: &Tracker,
        (is_raw, is_broken): (bool, bool),
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Broken>> {
        while self.flow == Flow::Open {
            ready!(self.poll_write(from, to, tracker, cx)).map_err(|_| Broken::Sink)?;
            let has_room = self.is_flowing && to.unread.len() <= READ_SIZE;
            if has_room && self.meter.is_unpaced(tracker) && ready!(self.poll_splice(from, to, tracker, cx))? {
                continue;
            }
            match ready!(from.poll_fill_up_to(if has_room { LARGE_READ } else { READ_SIZE }, cx)) {
                Ok(true) => self.is_flowing = from.unread.len() >= READ_SIZE,
                // A write has taken the socket's error, so its reset now reads as an end.
                Ok(false) if is_raw && is_broken => return Poll::Ready(Err(Broken::Source)),
                Ok(false) => self.flow = Flow::Closing,
                // Many clients end their TLS without saying so.
                Err(error) if is_raw && error.kind() == io::ErrorKind::UnexpectedEof => self.flow = Flow::Closing,
                Err(_) => return Poll::Ready(Err(Broken::Source)),
            }
        }
        if self.flow == Flow::Closing {
            ready!(Pin::new(to).poll_shutdown(cx)).map_err(|_| Broken::Sink)?;
            self.flow = Flow::Closed;
        }
        Poll::Ready(Ok(()))
    }

    /// Returns whether it has read anything. Under TLS it cannot.
    fn poll_splice(
        &mut self,
        from: &mut Stream,
        to: &mut Stream,
        tracker: &Tracker,
        cx: &mut Context<'_>,
    ) -> Poll<Result<bool, Broken>> {
        let (Transport::Plain(source), Transport::Plain(sink)) = (&mut from.transport, &mut to.transport) else {
            return Poll::Ready(Ok(false));
        };
        let spliced = ready!(source.poll_splice(sink, LARGE_READ, &mut from.unread, cx)).map_err(|_| Broken::Source)?;
        if spliced.sent > 0 {
            self.meter.note_passed(tracker, spliced.sent);
            tracker.note(Event::Moved);
        }
        self.is_flowing = spliced.taken >= READ_SIZE;
        Poll::Ready(if spliced.has_sink_failed { Err(Broken::Sink) } else { Ok(spliced.taken > 0) })
    }

    fn poll_write(
        &mut self,
        from: &mut Stream,
        to: &mut Stream,
        tracker: &Tracker,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while !from.unread.is_empty() {
            if self.cleared == 0 {
                ready!(Pin::new(&mut *to).poll_flush(cx))?;
                self.cleared = ready!(self.meter.poll_pass(tracker, from.unread.len()));
            }
            let written = ready!(Pin::new(&mut *to).poll_write(cx, &from.unread[..self.cleared]))?;
            self.cleared -= written;
            from.unread.advance(written);
            tracker.note(Event::Moved);
        }
        Pin::new(to).poll_flush(cx)
    }
}
