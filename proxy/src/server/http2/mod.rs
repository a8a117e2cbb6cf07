//! An HTTP/2 connection. Each stream is a task of its own, charged to the tenant of its own authority.

mod billing;
mod leftovers;
mod responder;
mod streams;
mod watched;
mod write_batch;

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use evenkeel_core::head::MAX_HEAD;
use evenkeel_runtime::{Deadline, Instant, Timer, is_waiting_for_own_turn, poll_turn};
use h2::Reason;
use h2::server::Builder;

use self::leftovers::Leftovers;
use self::streams::{MAX_STREAMS, STREAM_WINDOW, Streams};
use self::watched::Watched;
use self::write_batch::WriteBatch;
use super::account::ConnectionAccount;
use super::connection::Connection;
use crate::body::Intake;
use crate::exchange::Client;

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// For a client that sends no preface: the SETTINGS that must come first, and a GOAWAY with PROTOCOL_ERROR.
pub(super) const PROTOCOL_ERROR: &[u8] = b"\0\0\0\x04\0\0\0\0\0\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\x01";

/// While all its streams are one tenant's.
const CONNECTION_WINDOW: u32 = 4 << 20;
const MAX_WINDOW: u32 = i32::MAX as u32;
/// Streams that a client may open and reset before the proxy has looked at them, beyond one for each that it has not.
const MAX_EARLY_RESETS: usize = MAX_STREAMS as usize;
/// Streams that the proxy resets for a client's protocol errors before it ends the connection.
const MAX_ERROR_RESETS: usize = 1024;
/// For a client with no streams to acknowledge a GOAWAY.
const FAREWELL: Duration = Duration::from_secs(5);

/// Has the library read and write the frames.
struct Driver<'a> {
    frames: h2::server::Connection<&'a WriteBatch<Watched>, Bytes>,
    streams: &'a Rc<Streams>,
    batch: &'a WriteBatch<Watched>,
    leftovers: &'a Leftovers,
    window: u32,
    early_resets: usize,
    /// The turn ended before all the requests that had been read were started.
    has_backlog: bool,
    /// The last poll's turn ended before it could write.
    is_behind: bool,
}

pub(super) async fn serve(account: &Rc<ConnectionAccount>, connection: Connection) {
    let Connection { mut stream, peer, since, .. } = connection;
    let leftovers = Rc::new(Leftovers::default());
    let client = Client::new(account.server.config.clone(), peer, &stream);
    let streams = Streams::new(account.clone(), client, since, Rc::downgrade(&leftovers));
    stream.socket().resets_on_drop = true;
    let batch = WriteBatch::new(Watched::new(stream, streams.clone()));
    run(&streams, &batch, &leftovers).await;
    drop(leftovers);
    let (watched, unsent) = batch.into_parts();
    account.close(watched.into_stream(), &unsent).await;
}

async fn run(streams: &Rc<Streams>, batch: &WriteBatch<Watched>, leftovers: &Leftovers) {
    let account = &streams.account;
    let mut timer = Timer::default();
    let keep_alive = || account.idle_until(streams.idle_since()?);
    let mut handshake = Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD as u32)
        .max_pending_accept_reset_streams(MAX_EARLY_RESETS)
        .max_local_error_reset_streams(Some(MAX_ERROR_RESETS))
        .max_send_buffer_size(MAX_HEAD)
        .data_frame_budget(Intake::DATA_FRAME_BUDGET)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .handshake(batch);
    let handshake = poll_fn(|cx| {
        streams.has_read.set(false);
        Pin::new(&mut handshake).poll(cx)
    });
    let Some(Ok(frames)) = timer.limit(keep_alive, handshake).await else { return };
    let mut driver = Driver {
        frames,
        streams,
        batch,
        leftovers,
        window: CONNECTION_WINDOW,
        early_resets: 0,
        has_backlog: false,
        is_behind: false,
    };

    let is_over = poll_fn(|cx| match driver.poll(cx) {
        Poll::Pending if streams.should_go_away() => Poll::Ready(false),
        polled => polled.map(|()| true),
    });
    if timer.limit(keep_alive, is_over).await == Some(true) {
        return;
    }
    driver.frames.graceful_shutdown();
    streams.note_activity(Instant::now());
    let farewell = || Some(Deadline::new(streams.idle_since()? + FAREWELL, Duration::from_millis(100)));
    timer.limit(farewell, poll_fn(|cx| driver.poll(cx))).await;
}

impl Driver<'_> {
    /// Ready when the connection is over.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // Or a client that always has more to be read would use up every turn, and get no answers.
        let written_first = if self.is_behind { self.batch.poll_release(cx) } else { Poll::Pending };
        if matches!(written_first, Poll::Ready(Err(_))) {
            return Poll::Ready(());
        }
        self.streams.has_read.set(self.has_backlog);
        let has_closed = self.poll_requests(cx).is_ready();
        let released = if has_closed { Poll::Pending } else { self.batch.poll_release(cx) };
        let is_unwritten = written_first.is_pending() && released.is_pending();
        self.is_behind = is_unwritten && !is_waiting_for_own_turn() && poll_turn(cx).is_pending();
        self.widen_window();
        self.leftovers.forget_those_sent();
        self.streams.end_poll(released.is_ready());
        if has_closed || matches!(released, Poll::Ready(Err(_))) { Poll::Ready(()) } else { Poll::Pending }
    }

    fn poll_requests(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Poll::Ready(accepted) = self.frames.poll_accept(cx) {
            let Some(Ok((request, mut respond))) = accepted else { return Poll::Ready(()) };
            if respond.poll_reset(&mut Context::from_waker(Waker::noop())).is_pending() {
                self.early_resets = self.early_resets.saturating_sub(1);
                self.streams.start(request, respond);
            } else {
                self.note_early_reset();
            }
            if poll_turn(cx).is_pending() {
                self.has_backlog = true;
                return Poll::Pending;
            }
        }
        if std::mem::take(&mut self.has_backlog) {
            // Nothing has been read meanwhile, so the socket would not wake the task.
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// The library counts only those that wait at once, and it never reads enough at once for that to bind.
    fn note_early_reset(&mut self) {
        self.early_resets += 1;
        if self.early_resets == MAX_EARLY_RESETS + 1 {
            self.frames.abrupt_shutdown(Reason::ENHANCE_YOUR_CALM);
        }
    }

    /// Where tenants share it, it has room for every stream's, so that one's stalled uploads cannot stall another's.
    fn widen_window(&mut self) {
        if self.streams.is_shared() {
            let wanted = (self.streams.open() * STREAM_WINDOW as usize).min(MAX_WINDOW as usize) as u32;
            if wanted > self.window {
                self.window = wanted;
                self.frames.set_target_window_size(wanted);
            }
        }
    }
}
