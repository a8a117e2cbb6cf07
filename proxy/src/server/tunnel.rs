//! A connection that has switched protocols, or that a route has taken whole. It is relayed until it ends, or moves to a successor.

use std::future::poll_fn;
use std::num::NonZeroU32;
use std::task::Poll;

use evenkeel_config::BackendTimeouts;
use evenkeel_core::deadlines::{Deadlines, Event, RouteTimeouts};
use evenkeel_core::direction::ByDirection;
use evenkeel_runtime::{Instant, switch_account};

use super::account::{ConnectionAccount, IDLE_BYTES};
use super::connection::Connection;
use super::export::{ExportedConnection, TunnelBackend, TunnelRecord};
use crate::net::Stream;
use crate::relay::{Flow, Relay};
use crate::tenant::{Record, Stage, Terms, Tracker};

/// Goes on with a tunnel that another process has handed over.
pub(super) async fn resume(account: &ConnectionAccount, connection: Connection, backend: TunnelBackend) {
    let TunnelBackend { stream, record } = backend;
    let profile = record.profile.and_then(|name| account.server.config().profiles.get(&name).cloned());
    let hops = BackendTimeouts { read: record.idle_timeout.map_or(0, NonZeroU32::get), ..BackendTimeouts::default() };
    let mut deadlines =
        Deadlines::new(Instant::from_nanos(record.started), RouteTimeouts { hops, ..RouteTimeouts::default() });
    deadlines.handle(Event::Tunnelling, connection.since);
    let tracker = Tracker::new(Terms { tenant: account.tenant(), profile }, Record::default(), deadlines);
    tracker.enter_ledger(true);
    switch_account(&tracker.tenant().account).await;
    let [inward, outward] = record.flows;
    run(account, connection, stream, ByDirection { inward, outward }, tracker, record.is_raw).await;
}

pub(super) async fn run(
    account: &ConnectionAccount,
    connection: Connection,
    backend: Stream,
    flows: ByDirection<Flow>,
    tracker: Tracker,
    is_raw: bool,
) {
    account.hold(Stage::Carrying, IDLE_BYTES);
    let mut relay = Relay::new(connection.stream, backend, flows, is_raw);
    let is_to_move = poll_fn(|cx| {
        if account.server.has_successor() && ExportedConnection::can_hold(&[&relay.client, &relay.backend]) {
            return Poll::Ready(true);
        }
        relay.poll(&tracker, cx).map(|()| false)
    });
    if !is_to_move.await {
        if is_raw {
            return relay.close_raw();
        }
        // Both sides get an orderly close even after an error: a reset could destroy a last message on its way, and
        // the protocol inside tells a clean end from a broken one.
        drop((relay.backend, tracker));
        return Box::pin(account.close(relay.client, b"")).await;
    }
    let flows = relay.flows();
    let deadlines = tracker.deadlines();
    let record = TunnelRecord {
        profile: account.server.config().name_of_profile(&tracker.terms),
        started: deadlines.started().as_nanos(),
        flows: [flows.inward, flows.outward],
        idle_timeout: NonZeroU32::new(deadlines.hop_timeouts().read),
        is_raw,
    };
    let connection = Connection { stream: relay.client, since: deadlines.last_moved(), ..connection };
    account.send_to_successor(connection, Some(TunnelBackend { stream: relay.backend, record }));
}
