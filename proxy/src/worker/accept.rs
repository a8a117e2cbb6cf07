//! The two ways in which a connection reaches a worker: from a listener, and from another worker.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use evenkeel_runtime::{Instant, Timer, poll_operation, spawn};

use crate::net::{Listener, pressure};
use crate::server::{self, Arrival, ListenerInfo, Mailbox, Server};
use crate::tenant::{Shed, Stage};

/// After an error such as a lack of descriptors the listener stays readable, so trying again at once would spin.
const PAUSE: Duration = Duration::from_millis(50);

pub(super) async fn accept(server: Rc<Server>, listener: Listener, info: ListenerInfo) {
    let mut failing = false;
    loop {
        while !pressure::may_accept() {
            Timer::default().sleep(pressure::PAUSE).await;
        }
        let mut started = Instant::default();
        let next = poll_fn(|cx| {
            poll_operation(cx, |cx| {
                started = Instant::now();
                match listener.poll_accept(cx) {
                    // Closing a listener resets what is queued on it, so a draining worker empties the queue first.
                    Poll::Pending if server.draining().is_some_and(|drain| drain.closes_listeners) => Poll::Ready(None),
                    other => other.map(Some),
                }
            })
        });
        match next.await {
            None => return,
            Some(Ok((socket, address))) => {
                failing = false;
                let Ok(arrival) = Arrival::accepted(socket, address, info) else { continue };
                spawn(None, server::serve(server.count_connection(), arrival))
                    .add_to_bill(Instant::now().since(started));
                bound_the_unnamed(&server);
            }
            Some(Err(error)) if error.kind() == ErrorKind::ConnectionAborted => {}
            Some(Err(error)) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!(%error, "cannot accept connections");
                }
                Timer::default().sleep(PAUSE).await;
            }
        }
    }
}

pub(super) async fn receive(server: Rc<Server>, mut mailbox: Mailbox) {
    while let Some(arrival) = poll_fn(|cx| poll_operation(cx, |cx| mailbox.poll_recv(cx))).await {
        spawn(None, server::serve(server.count_connection(), arrival));
    }
}

/// Up to two go for each that comes, so an excess shrinks.
fn bound_the_unnamed(server: &Server) {
    let unrouted = server.config().unrouted.clone();
    let bound = pressure::max_unnamed().div_ceil(server.shared.workers.len());
    for oldest in std::iter::from_fn(|| unrouted.ledger.oldest_over(Stage::Unnamed, bound)).take(2) {
        unrouted.shed(oldest, Shed::Unnamed);
    }
}
