use std::future::poll_fn;
use std::io::ErrorKind;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use evenkeel_runtime::{Alarm, poll_operation, spawn};
use tokio::net::TcpListener;

use super::Worker;
use crate::client;

/// After an error such as a lack of descriptors the listener stays readable, so trying again at once would spin.
const PAUSE: Duration = Duration::from_millis(50);

pub(super) async fn accept(worker: Rc<Worker>, listener: TcpListener, over_tls: bool) {
    let mut failing = false;
    loop {
        let next = poll_fn(|cx| {
            poll_operation(cx, |cx| match listener.poll_accept(cx) {
                // Closing a listener resets what is queued on it, so a draining worker empties the queue first.
                Poll::Pending if worker.is_draining() => Poll::Ready(None),
                other => other.map(Some),
            })
        });
        match next.await {
            None => return,
            Some(Ok((socket, address))) => {
                failing = false;
                spawn(None, client::serve(worker.count_connection(), socket, address, over_tls));
            }
            Some(Err(error)) if error.kind() == ErrorKind::ConnectionAborted => {}
            Some(Err(error)) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!(%error, "cannot accept connections");
                }
                Alarm::default().sleep(PAUSE).await;
            }
        }
    }
}
