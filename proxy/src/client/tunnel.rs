//! Relays a WebSocket's bytes both ways. An idle tunnel holds no buffer.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use evenkeel_runtime::Alarm;
use tokio::io::AsyncWrite;

use crate::exchange::{Supervisor, Valve, Verdict};
use crate::limits::Direction;
use crate::transport::Stream;

/// One direction.
struct Relay {
    state: State,
    valve: Valve,
    /// Bytes that have passed the valve, and that the socket has yet to take.
    cleared: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    Closing,
    Closed,
}

pub(super) async fn run(mut client: Stream, mut backend: Stream, exchange: &Supervisor, mut alarm: Alarm) {
    let [mut inward, mut outward] = [Direction::Inward, Direction::Outward].map(|direction| Relay {
        state: State::Open,
        valve: Valve::new(direction),
        cleared: 0,
    });
    let mut inward_first = false;
    let relayed = poll_fn(|cx| {
        // Taking turns keeps a flood one way from using up every turn.
        inward_first = !inward_first;
        for is_inward in [inward_first, !inward_first] {
            let _ = if is_inward {
                inward.poll_relay(cx, &mut client, &mut backend, exchange)?
            } else {
                outward.poll_relay(cx, &mut backend, &mut client, exchange)?
            };
        }
        if [inward.state, outward.state] == [State::Closed; 2] {
            Poll::Ready(Ok(()))
        } else if exchange.check(&mut alarm) == Verdict::Wait {
            Poll::Pending
        } else {
            Poll::Ready(Err(io::Error::from(io::ErrorKind::TimedOut)))
        }
    });
    // Both sides get an orderly close even after an error: a reset could destroy a close frame on its way, and the
    // WebSocket protocol itself tells a clean end from a broken one.
    let _ = relayed.await;
}

impl Relay {
    fn poll_relay(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut Stream,
        to: &mut Stream,
        exchange: &Supervisor,
    ) -> Poll<io::Result<()>> {
        while self.state == State::Open {
            while !from.unread.is_empty() {
                if self.cleared == 0 {
                    ready!(Pin::new(&mut *to).poll_flush(cx))?;
                    self.cleared = ready!(exchange.poll_pass(&mut self.valve, from.unread.len()));
                }
                let written = ready!(Pin::new(&mut *to).poll_write(cx, &from.unread[..self.cleared]))?;
                self.cleared -= written;
                from.unread.advance(written);
                exchange.note_progress();
            }
            from.unread = Bytes::new();
            ready!(Pin::new(&mut *to).poll_flush(cx))?;
            if !ready!(from.poll_fill(cx))? {
                self.state = State::Closing;
            }
        }
        if self.state == State::Closing {
            ready!(Pin::new(to).poll_shutdown(cx))?;
            self.state = State::Closed;
        }
        Poll::Ready(Ok(()))
    }
}
