//! Relays a WebSocket's bytes both ways. An idle tunnel holds no buffer.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use evenkeel_runtime::{Alarm, Instant, join};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWrite;

use super::parcel::{FarEnd, Parcel, TunnelRecord};
use super::{Client, Connection, IDLE_BYTES};
use crate::exchange::{Supervisor, Valve, Verdict};
use crate::limits::{Direction, Stage};
use crate::transport::Stream;
use crate::worker::Terms;

/// One direction.
struct Relay {
    state: Flow,
    valve: Valve,
    /// Bytes that have passed the valve, and that the socket has yet to take.
    cleared: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Flow {
    Open,
    Closing,
    Closed,
}

/// Goes on with a tunnel that another process has handed over.
pub(super) async fn resume(client: &Rc<Client>, connection: Connection, (backend, record): FarEnd) {
    let tenant = client.payer.tenant();
    let profile = record.profile.and_then(|name| client.payer.worker.tables().profiles.get(&name).cloned());
    let exchange = Supervisor::of_tunnel(
        client,
        Terms { tenant: tenant.clone(), profile },
        [Instant::from_nanos(record.started), connection.since],
    );
    join(&tenant.account).await;
    run(client, connection, backend, record.flows, &exchange).await;
}

pub(super) async fn run(
    Client { payer, .. }: &Client,
    mut connection: Connection,
    mut backend: Stream,
    flows: [Flow; 2],
    exchange: &Supervisor,
) {
    payer.hold(Stage::Carrying, IDLE_BYTES);
    let [mut inward, mut outward] = [Direction::Inward, Direction::Outward].map(|direction| Relay {
        state: flows[direction as usize],
        valve: Valve::new(direction),
        cleared: 0,
    });
    let (client, mut alarm, mut inward_first) = (&mut connection.stream, Alarm::default(), false);
    // A direction whose write waited would lose its turn to the other, each time.
    (client.socket().gathers, backend.socket().gathers) = (false, false);
    let is_to_move = poll_fn(|cx| {
        if payer.worker.has_heir() && Parcel::can_hold(&[client, &backend]) {
            return Poll::Ready(Ok(true));
        }
        // Taking turns keeps a flood one way from using up every turn.
        inward_first = !inward_first;
        for is_inward in [inward_first, !inward_first] {
            let _ = if is_inward {
                inward.poll_relay(cx, client, &mut backend, exchange)?
            } else {
                outward.poll_relay(cx, &mut backend, client, exchange)?
            };
        }
        exchange.note_backlog(&inward.valve, !client.unread.is_empty());
        exchange.note_backlog(&outward.valve, !backend.unread.is_empty());
        if [inward.state, outward.state] == [Flow::Closed; 2] {
            Poll::Ready(Ok(false))
        } else if exchange.check(&mut alarm) == Verdict::Wait {
            Poll::Pending
        } else {
            Poll::Ready(Err(io::Error::from(io::ErrorKind::TimedOut)))
        }
    });
    // Both sides get an orderly close even after an error: a reset could destroy a close frame on its way, and the
    // WebSocket protocol itself tells a clean end from a broken one.
    if is_to_move.await.unwrap_or(false) {
        let [started, since] = exchange.times();
        let profile = payer.worker.tables().name_of_profile(exchange.terms());
        let record = TunnelRecord { profile, started: started.as_nanos(), flows: [inward.state, outward.state] };
        payer.send_to_heir(Connection { since, ..connection }, Some((backend, record)));
    }
}

impl Relay {
    fn poll_relay(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut Stream,
        to: &mut Stream,
        exchange: &Supervisor,
    ) -> Poll<io::Result<()>> {
        while self.state == Flow::Open {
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
                self.state = Flow::Closing;
            }
        }
        if self.state == Flow::Closing {
            ready!(Pin::new(to).poll_shutdown(cx))?;
            self.state = Flow::Closed;
        }
        Poll::Ready(Ok(()))
    }
}
