//! A connection that a route takes whole: on a TCP port, or by the name in its TLS handshake.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use evenkeel_core::deadlines::Event;
use evenkeel_core::failure::Failure;
use evenkeel_core::peer::Peer;
use evenkeel_core::proxy_protocol::{self, Addresses};
use evenkeel_runtime::switch_account;

use super::account::{ConnectionAccount, IDLE_BYTES};
use super::connection::Connection;
use super::relayed::RelayedRoute;
use super::tunnel;
use crate::backend::{Backend, BackendError, EndpointPick, failures};
use crate::net::Stream;
use crate::tenant::{Layer4, Stage, Tracker};

const MAX_ENDPOINTS_TRIED: usize = 3;

/// For a port whose connections are relayed as they come.
pub(super) async fn serve_port(account: &Rc<ConnectionAccount>, connection: Connection) {
    let route = {
        let (config, peer) = (account.server.config(), &connection.peer);
        RelayedRoute::find(&config, &config.router.matches(peer.port_id, false, ""), peer.address, Layer4::Tcp)
    };
    let Some(route) = route else { return refuse(account, connection, Failure::NoRoute) };
    account.set_tenant(route.tenant());
    if !account.take_permit(route.tenant()) {
        return refuse(account, connection, Failure::TooManyConnections);
    }
    match account.better_place(route.tenant(), true) {
        Some(worker) => account.send_to_worker(connection, worker),
        None => serve(account, connection, route).await,
    }
}

/// The connection already counts as the route's tenant's.
pub(super) async fn serve(account: &Rc<ConnectionAccount>, mut connection: Connection, route: RelayedRoute) {
    switch_account(&route.tenant().account).await;
    account.hold(Stage::Carrying, IDLE_BYTES + connection.stream.unread.len() as u64);
    // There is no other way to tell the client that it has not been served.
    connection.stream.socket().resets_on_drop = true;
    let peer = connection.peer;
    let addresses = Addresses { source: SocketAddr::new(peer.address, peer.port), destination: peer.local };
    let preamble = route.policy.proxy_protocol().map(|version| proxy_protocol::encode(version, addresses));
    let Some((tracker, backend)) = route.admit() else { return };
    tracker.enter_ledger(true);
    let (stream, _pick) = match connect(&tracker, &peer, &backend, &preamble.unwrap_or_default()).await {
        Ok(connected) => connected,
        Err(failure) => return tracker.note_failure(failure),
    };
    drop(backend);
    tracker.note(Event::Tunnelling);
    tunnel::run(account, connection, stream, Default::default(), tracker, true).await;
}

fn refuse(account: &Rc<ConnectionAccount>, mut connection: Connection, failure: Failure) {
    account.tenant().note(failure);
    connection.stream.socket().resets_on_drop = true;
}

/// The pick counts towards its endpoint's load for as long as it is held.
async fn connect(
    tracker: &Tracker,
    peer: &Peer,
    backend: &Backend,
    preamble: &[u8],
) -> Result<(Stream, EndpointPick), Failure> {
    let (mut tried, mut failure) = (Vec::new(), Failure::NoEndpoints);
    while tried.len() < MAX_ENDPOINTS_TRIED
        && let Some(pick) = backend.pick(&tried)
    {
        tracker.note(Event::Connecting);
        tracker.record.note_attempt(pick.address());
        if peer.port_id.is_some_and(|port| port.is_at(peer.local.ip(), pick.address())) {
            return Err(Failure::LoopDetected);
        }
        let outcome = {
            let mut opening = pin!(pick.open_for_relay(tracker.tenant(), preamble));
            poll_fn(|cx| match opening.as_mut().poll(cx) {
                Poll::Ready(outcome) => Poll::Ready(Ok(outcome)),
                Poll::Pending => tracker.poll_timeout().map(Err),
            })
            .await
        };
        let error = match outcome {
            Ok(Ok(stream)) => return Ok((stream, pick)),
            Ok(Err(error)) => error,
            Err(Failure::ConnectTimeout) => BackendError::of_connect_timeout(),
            Err(failure) => return Err(failure),
        };
        failures::note_connect_error(tracker, &pick, &error);
        tried.push(pick.address());
        failure = error.cause.failure();
    }
    Err(failure)
}
