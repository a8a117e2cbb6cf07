//! An HTTP/2 connection. Each stream is a task of its own, charged to the tenant of its own authority.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use evenkeel_runtime::{Alarm, Deadline, Instant, spawn};
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::cork::{Cork, MAX_HELD};
use super::frames::Frames;
use super::{ACTIVE_BYTES, Client, Connection, MAX_HEAD};
use crate::exchange::{self, Supervisor, Verdict};
use crate::limits::Stage;
use crate::transport::Stream;
use crate::worker::Tenant;

const MAX_STREAMS: u32 = 256;
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 4 << 20;
/// Streams that a client may open and reset before the proxy has looked at them.
const MAX_EARLY_RESETS: usize = MAX_STREAMS as usize;
/// Streams that the proxy resets for a client's protocol errors before it ends the connection.
const MAX_ERROR_RESETS: usize = 1024;
/// For a client with no streams to acknowledge a GOAWAY.
const FAREWELL: Duration = Duration::from_secs(5);
/// What a request weighs in the vote before any of its body.
const HEAD_BYTES: u64 = 512;
/// Old traffic counts for no more than this, so the vote follows recent traffic.
const MAX_LEAD: u64 = 1 << 20;

/// What a connection's streams share with it.
struct Streams {
    client: Rc<Client>,
    /// hyper calls the service and then spawns the stream; this carries the exchange from one to the other.
    starting: RefCell<Option<Supervisor>>,
    open: Cell<usize>,
    /// When the last stream ended, or what it left in the buffers last moved.
    idle_since: Cell<Instant>,
    /// By how many bytes the paying tenant is ahead of all others together.
    lead: Cell<u64>,
    /// An estimate of what streams that have ended have left in its buffers.
    unsent: Cell<u64>,
    /// Its tenant has too many connections, so it takes no more streams.
    is_surplus: Cell<bool>,
}

#[derive(Clone)]
struct Spawner(Rc<Streams>);

/// Counts as open until its task ends, however that happens.
struct OpenStream(Rc<Streams>);

/// A stream can end with its last bytes still in a buffer. While those move, the connection is not idle.
struct Watched {
    stream: Stream,
    streams: Rc<Streams>,
    sent: Frames,
}

pub(super) async fn serve(client: Rc<Client>, mut connection: Connection) {
    let streams = Rc::new(Streams {
        client,
        starting: RefCell::default(),
        open: Cell::new(0),
        idle_since: Cell::new(connection.since),
        lead: Cell::new(0),
        unsent: Cell::new(0),
        is_surplus: Cell::new(false),
    });
    streams.hold();
    connection.stream.socket().resets_on_drop = true;
    let payer = &streams.client.payer;
    let has_served = Cell::new(false);
    let service = service_fn(|request| {
        has_served.set(true);
        let (supervisor, response) = exchange::begin(&streams.client, request, |tenant| streams.seat(tenant));
        streams.vote(supervisor.tenant(), HEAD_BYTES);
        streams.starting.replace(Some(supervisor));
        response
    });
    let cork = Cork::new(Watched { stream: connection.stream, streams: streams.clone(), sent: Frames::default() });
    let mut http = pin!(
        Builder::new(Spawner(streams.clone()))
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD as u32)
            .max_pending_accept_reset_streams(MAX_EARLY_RESETS)
            .max_local_error_reset_streams(MAX_ERROR_RESETS)
            .max_send_buf_size(MAX_HEAD)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .serve_connection(TokioIo::new(&cork), service)
    );

    let mut alarm = Alarm::default();
    let idle_since = || (streams.open.get() == 0).then(|| streams.idle_since.get());
    let serving = poll_fn(|cx| match poll_and_send(http.as_mut(), &cork, cx) {
        // A client that has just connected gets to send the request that it came with.
        Poll::Pending if payer.worker.draining().is_some() && has_served.get() || streams.is_surplus.get() => {
            Poll::Ready(false)
        }
        other => other.map(|()| true),
    });
    if alarm.limit(|| payer.idle_until(idle_since()?), serving).await == Some(true) {
        return;
    }
    http.as_mut().graceful_shutdown();
    streams.idle_since.set(Instant::now());
    let ending = poll_fn(|cx| poll_and_send(http.as_mut(), &cork, cx));
    alarm.limit(|| Some(Deadline::new(idle_since()? + FAREWELL, Duration::from_millis(100))), ending).await;
}

/// Ready when the connection is over.
fn poll_and_send(http: Pin<&mut impl Future>, cork: &Cork<Watched>, cx: &mut Context<'_>) -> Poll<()> {
    let is_over = http.poll(cx).is_ready();
    if matches!(cork.poll_release(cx), Poll::Ready(Err(_))) || is_over { Poll::Ready(()) } else { Poll::Pending }
}

impl Streams {
    /// A running majority vote: the connection's own work goes to the tenant with most of its bytes.
    fn vote(&self, tenant: &Rc<Tenant>, bytes: u64) {
        let payer = &self.client.payer;
        if Rc::ptr_eq(&payer.tenant(), tenant) {
            self.lead.set((self.lead.get() + bytes).min(MAX_LEAD));
        } else if !payer.is_unrouted(tenant) && bytes > self.lead.replace(self.lead.get().abs_diff(bytes).min(MAX_LEAD))
        {
            payer.charge_to(tenant);
            // Other tenants' streams may be on it, so it is counted all the same, and asked to go.
            if !payer.take_seat(tenant) {
                payer.take_seat_within(tenant, 0);
                self.is_surplus.set(true);
                payer.task.wake();
            }
        }
    }

    /// A connection that no handshake has counted is counted at its first request.
    fn seat(&self, tenant: &Rc<Tenant>) -> bool {
        let payer = &self.client.payer;
        let current = payer.tenant();
        if self.is_surplus.get() && Rc::ptr_eq(&current, tenant) {
            return false;
        }
        let is_counted = payer.has_seat() && !payer.is_unrouted(&current);
        if !is_counted {
            payer.charge_to(tenant);
        }
        let has_seat = is_counted || payer.take_seat(tenant);
        self.is_surplus.update(|is_surplus| is_surplus || !has_seat);
        has_seat
    }

    fn hold(&self) {
        let stage = if self.open.get() == 0 { Stage::Idle } else { Stage::Carrying };
        let unsent = self.unsent.get().min(u64::from(MAX_STREAMS) * 2 * MAX_HEAD as u64);
        self.client.payer.hold(stage, ACTIVE_BYTES + MAX_HELD as u64 + unsent);
    }
}

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, stream: F) {
        // hyper spawns nothing else, but for CONNECT tunnels, which are refused.
        let Some(exchange) = self.0.starting.take() else { return };
        self.0.open.update(|open| open + 1);
        self.0.hold();
        let (open, account) = (OpenStream(self.0.clone()), exchange.tenant().account.clone());
        spawn(Some(&account), async move {
            let (mut stream, mut alarm, mut counted) = (pin!(stream), Alarm::default(), [0; 2]);
            poll_fn(|cx| {
                loop {
                    let finished = stream.as_mut().poll(cx).is_ready();
                    let (before, now) = (counted, exchange.bytes_moved());
                    counted = now;
                    let [inward, outward] = [0, 1].map(|direction| now[direction] - before[direction]);
                    if finished {
                        open.0.unsent.update(|unsent| unsent + outward);
                    }
                    open.0.vote(exchange.tenant(), inward + outward);
                    match if finished { Verdict::Abort } else { exchange.check(&mut alarm) } {
                        Verdict::Wait => return Poll::Pending,
                        Verdict::PollAgain => {}
                        // Dropping an unfinished stream resets it.
                        Verdict::Abort => return Poll::Ready(()),
                    }
                }
            })
            .await;
            drop(open);
        });
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.open.update(|open| open - 1);
        if self.0.open.get() == 0 {
            self.0.idle_since.set(Instant::recent());
            self.0.client.payer.task.wake();
        }
        self.0.hold();
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, parts))?;
        // Answers to pings and settings must not keep an unused connection open.
        let (mut left, mut has_response) = (written, false);
        for part in parts {
            let part = &part[..part.len().min(left)];
            has_response |= self.sent.pass(part);
            left -= part.len();
        }
        if has_response && self.streams.open.get() == 0 {
            self.streams.idle_since.set(Instant::now());
        }
        if self.streams.unsent.replace(self.streams.unsent.get().saturating_sub(written as u64)) > 0 {
            self.streams.hold();
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
