//! An HTTP/1 connection between its requests, and its end.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Buf;
use evenkeel_runtime::{Alarm, Deadline, Instant, join, leave};
use tokio::io::AsyncWriteExt;

use super::loan::{self, Outcome};
use super::tunnel::{self, Flow};
use super::{ACTIVE_BYTES, Client, Connection, IDLE_BYTES, Next, Parcel, Payer, sniff};
use crate::failure::Failure;
use crate::limits::Stage;
use crate::transport::Stream;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// Closing a socket with unread bytes resets it, which can destroy the last response, so the client gets this long.
const LINGER: Duration = Duration::from_secs(5);

/// Serves the connection until it ends or moves, or hands it back if it turns out to speak HTTP/2.
pub(super) async fn serve(client: &Rc<Client>, mut connection: Connection) -> Option<Connection> {
    let (payer, mut alarm) = (&client.payer, Alarm::default());
    let outcome = loop {
        payer.hold(Stage::Idle, IDLE_BYTES);
        let idle_since = connection.since;
        match alarm
            .limit(|| payer.idle_until(idle_since), poll_fn(|cx| poll_idle(payer, &mut connection.stream, cx)))
            .await
        {
            Some(WokenBy::Request) => {}
            Some(WokenBy::Close) => return None,
            Some(WokenBy::Heir) => {
                payer.send_to_heir(connection, None);
                return None;
            }
            None => break Outcome::Close,
        }
        payer.hold(Stage::Opening, ACTIVE_BYTES);
        let (head_since, is_first) = (Instant::recent(), connection.next == Next::FirstRequest);
        if is_first {
            let deadline = || payer.wait_until(head_since, |timeouts| timeouts.request_header);
            match alarm.limit(deadline, is_http2(&mut connection)).await {
                Some(true) => return Some(connection),
                Some(false) => {}
                None => break Outcome::Refuse(Failure::HeadTimeout),
            }
        }
        let earlier = payer.named_tenant().filter(|_| !is_first);
        let expected = match &earlier {
            Some(tenant) if !connection.is_shared => Some(tenant.clone()),
            _ => sniff::tenant(&payer.worker.tables(), &connection.peer, &connection.stream.unread),
        };
        if let Some(tenant) = expected {
            payer.name(&tenant);
            if !payer.take_seat(&tenant) {
                break Outcome::Refuse(Failure::TooManyConnections);
            }
            if let Some(worker) = payer.better_place(&tenant, is_first && !connection.peer.over_tls) {
                payer.hand_over(connection, worker);
                return None;
            }
            join(&tenant.account).await;
        }
        match Box::pin(loan::lend(client, &mut connection.stream, &mut alarm, head_since)).await {
            Outcome::Idle => (connection.next, connection.since) = (Next::Request, Instant::recent()),
            outcome => break outcome,
        }
        connection.is_shared |= earlier.is_some_and(|earlier| !Rc::ptr_eq(&earlier, &payer.tenant()));
        if connection.is_shared {
            payer.newcomer_waits.set(0);
            leave();
        }
    };
    Box::pin(end(client, connection, alarm, outcome)).await;
    None
}

enum WokenBy {
    Request,
    Close,
    /// The proxy is stopping, and another can take the connection.
    Heir,
}

/// Blank lines between requests start no clock.
fn poll_idle(payer: &Payer, stream: &mut Stream, cx: &mut Context<'_>) -> Poll<WokenBy> {
    if payer.worker.has_heir() && Parcel::can_hold(&[stream]) {
        return Poll::Ready(WokenBy::Heir);
    }
    loop {
        let unread = &mut stream.unread;
        unread.advance(unread.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
        if !unread.is_empty() {
            return Poll::Ready(WokenBy::Request);
        }
        *unread = bytes::Bytes::new();
        if !ready!(stream.poll_fill(cx)).unwrap_or(false) {
            return Poll::Ready(WokenBy::Close);
        }
    }
}

async fn is_http2(Connection { stream, .. }: &mut Connection) -> bool {
    while stream.unread.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&stream.unread) && stream.fill().await
    {
    }
    stream.unread.starts_with(HTTP2_PREFACE)
}

async fn end(client: &Client, connection: Connection, mut alarm: Alarm, outcome: Outcome) {
    let tenant = client.payer.tenant();
    join(&tenant.account).await;
    let last_words = match outcome {
        Outcome::Abort => return,
        Outcome::Tunnel(supervisor, backend) => {
            drop(alarm);
            return tunnel::run(client, connection, backend, [Flow::Open; 2], &supervisor).await;
        }
        Outcome::Refuse(failure) => {
            tenant.note(failure);
            tenant.counts.borrow_mut().traffic.count_response(failure.status(), None);
            failure.last_words()
        }
        Outcome::Idle | Outcome::Close => String::new(),
    };
    client.payer.leave_seat();
    client.payer.hold(Stage::Spare, IDLE_BYTES);
    let deadline = Deadline::new(Instant::now() + LINGER, Duration::from_millis(100));
    let mut stream = connection.stream;
    let farewell = async {
        if stream.write_all(last_words.as_bytes()).await.is_ok() && stream.shutdown().await.is_ok() {
            while stream.fill().await {
                stream.unread.clear();
            }
        }
    };
    alarm.limit(|| Some(deadline), farewell).await;
}
