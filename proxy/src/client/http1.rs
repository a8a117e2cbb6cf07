//! An HTTP/1 connection between its requests, and its end.

use std::rc::Rc;
use std::time::Duration;

use bytes::Buf;
use evenkeel_runtime::{Alarm, Deadline, Instant, join, leave};
use tokio::io::AsyncWriteExt;

use super::loan::{self, Outcome};
use super::{Client, Connection, tunnel};
use crate::failure::Failure;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// Closing a socket with unread bytes resets it, which can destroy the last response, so the client gets this long.
const LINGER: Duration = Duration::from_secs(5);

/// Serves the connection to its end, or hands it back if it turns out to speak HTTP/2.
pub(super) async fn serve(client: &Rc<Client>, mut connection: Connection) -> Option<Connection> {
    let mut alarm = Alarm::default();
    let (mut is_first, mut is_shared) = (true, false);
    let outcome = loop {
        let idle_since = connection.idle_since;
        match alarm.limit(|| client.payer.idle_until(idle_since), first_byte(&mut connection)).await {
            Some(true) => {}
            Some(false) => return None,
            None => break Outcome::Close,
        }
        let head_since = Instant::now();
        if is_first {
            let deadline = || client.payer.wait_until(head_since, |timeouts| timeouts.request_header);
            match alarm.limit(deadline, is_http2(&mut connection)).await {
                Some(true) => return Some(connection),
                Some(false) => {}
                None => break Outcome::Refuse(Failure::HeadTimeout),
            }
        }
        match Box::pin(loan::lend(client, &mut connection.stream, &mut alarm, head_since)).await {
            Outcome::Idle => connection.idle_since = Instant::now(),
            outcome => break outcome,
        }
        // Behind a load balancer one connection carries many tenants, and its next request may be anyone's.
        let tenant = client.payer.tenant().name.clone();
        is_shared |= connection.tenant.replace(tenant.clone()).is_some_and(|earlier| earlier != tenant);
        if is_shared {
            client.payer.newcomer_waits.set(0);
            leave();
        }
        is_first = false;
    };
    Box::pin(end(client, connection, alarm, outcome)).await;
    None
}

/// `false` when the client closes instead. Blank lines between requests start no clock.
async fn first_byte(connection: &mut Connection) -> bool {
    loop {
        let unread = &mut connection.stream.unread;
        unread.advance(unread.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
        if !unread.is_empty() {
            return true;
        }
        *unread = bytes::Bytes::new();
        if !connection.stream.fill().await {
            return false;
        }
    }
}

async fn is_http2(Connection { stream, .. }: &mut Connection) -> bool {
    while stream.unread.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&stream.unread) && stream.fill().await
    {
    }
    stream.unread.starts_with(HTTP2_PREFACE)
}

async fn end(client: &Client, Connection { mut stream, .. }: Connection, mut alarm: Alarm, outcome: Outcome) {
    let tenant = client.payer.tenant();
    join(&tenant.account).await;
    let last_words = match outcome {
        Outcome::Abort => return stream.abort(),
        Outcome::Tunnel(supervisor, backend) => return tunnel::run(stream, backend, &supervisor, alarm).await,
        Outcome::Refuse(failure) => {
            tenant.note(failure);
            failure.last_words()
        }
        Outcome::Idle | Outcome::Close => String::new(),
    };
    let deadline = Deadline::new(Instant::now() + LINGER, Duration::from_millis(100));
    let farewell = async {
        if stream.write_all(last_words.as_bytes()).await.is_ok() && stream.shutdown().await.is_ok() {
            while stream.fill().await {
                stream.unread.clear();
            }
        }
    };
    alarm.limit(|| Some(deadline), farewell).await;
}
