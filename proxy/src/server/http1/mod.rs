//! An HTTP/1 connection: its requests one after another, the waits between them, and its end.

mod request;
mod responder;

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use evenkeel_core::buffer::Chunk;
use evenkeel_core::failure::Failure;
use evenkeel_core::http1::{Encoder, ResponseOptions, skip_blank_lines};
use evenkeel_runtime::{Instant, Timer, ask_for_early_look, count_work, reset_turn_wait, switch_account, turn_wait};
use http::Version;

use super::account::{ConnectionAccount, IDLE_BYTES};
use super::connection::{Connection, Next};
use super::export::ExportedConnection;
use super::{http2, tunnel};
use crate::body::SharedStream;
use crate::exchange::{self, Client};
use crate::net::Stream;
use crate::tenant::{Stage, Tracker};

/// Some clients end a body with a line break or two. One that sends more loses the newcomers' early turn.
const MAX_NEWCOMER_BLANKS: usize = 4;
/// How long Linux waits for an answer that could carry its acknowledgement.
const DELAYED_ACK: Duration = Duration::from_millis(40);

/// A [`Connection`] while this worker serves it.
pub(super) struct Http1<'a> {
    account: &'a Rc<ConnectionAccount>,
    client: Client,
    stream: SharedStream,
    next: Next,
    since: Instant,
    is_shared: bool,
    /// Its last request waited so long for its turn that the next one probably will too.
    is_backlogged: bool,
    timer: Timer,
}

/// Why a connection has no more requests here.
enum End {
    /// The client has gone, and is owed nothing.
    Gone,
    Close,
    Reset,
    /// There is no request to answer, only a connection.
    Refuse(Failure),
    ToWorker(usize),
    /// The proxy is stopping, and another can take the connection.
    ToSuccessor,
    Http2,
    /// The handshake chose HTTP/2, and the client speaks something else.
    NotHttp2,
    Tunnel(Box<(Stream, Tracker)>),
}

impl<'a> Http1<'a> {
    pub(super) fn new(account: &'a Rc<ConnectionAccount>, connection: Connection) -> Self {
        let Connection { stream, peer, next, since, is_shared } = connection;
        let client = Client::new(account.server.config.clone(), peer, &stream);
        Self {
            account,
            client,
            stream: SharedStream::new(stream),
            next,
            since,
            is_shared,
            is_backlogged: false,
            timer: Timer::default(),
        }
    }

    pub(super) async fn serve(&mut self) {
        let end = loop {
            self.account.hold(Stage::Idle, IDLE_BYTES);
            if let Err(end) = poll_fn(|cx| self.poll_idle(cx)).await {
                break end;
            }
            // This is a request's one allocation, and the price of a small idle connection.
            if let Err(end) = Box::pin(self.serve_request()).await {
                break end;
            }
            self.is_backlogged = turn_wait() >= DELAYED_ACK;
            reset_turn_wait();
        };
        Box::pin(self.end(end)).await;
    }

    /// Ready when a request begins. Blank lines before one start no clock.
    fn poll_idle(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), End>> {
        if self.is_backlogged && self.acknowledge_early(cx) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if let Poll::Ready(outcome) = self.poll_first_byte(cx) {
            return Poll::Ready(outcome);
        }
        match self.account.idle_until(self.since) {
            Some(deadline) if self.timer.has_expired(deadline) => Poll::Ready(Err(End::Close)),
            _ => Poll::Pending,
        }
    }

    /// Reads and acknowledges a request on its tenant's time, before it queues. Otherwise the kernel's timers would
    /// acknowledge a whole backlog at each tick, and hold up every tenant. Returns whether one has come.
    #[cold]
    fn acknowledge_early(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(mut stream) = self.stream.get().filter(|stream| stream.unread.is_empty()) else { return false };
        if stream.socket().poll_readable(cx).is_pending() {
            ask_for_early_look();
            return false;
        }
        self.is_backlogged = false;
        // An end or an error is still there at the next read.
        if let Poll::Ready(Ok(true)) = stream.poll_fill(cx) {
            stream.socket().acknowledge();
            stream.unread.shrink_to_fit();
            self.account.hold(Stage::Idle, IDLE_BYTES + stream.unread.len() as u64);
        }
        true
    }

    fn poll_first_byte(&self, cx: &mut Context<'_>) -> Poll<Result<(), End>> {
        let mut stream = self.stream.get().ok_or(End::Gone)?;
        // Pipelined requests go with it, or a client that always has some would never move.
        if self.account.server.has_successor() && ExportedConnection::can_hold(&[&stream]) {
            return Poll::Ready(Err(End::ToSuccessor));
        }
        loop {
            let before = stream.unread.len();
            let has_begun = skip_blank_lines(&mut stream.unread);
            let skipped = before - stream.unread.len();
            if skipped > MAX_NEWCOMER_BLANKS {
                count_work(2 * skipped);
                self.account.task.charge_to(&self.account.tenant().account);
            }
            if has_begun {
                return Poll::Ready(Ok(()));
            }
            if !ready!(stream.poll_fill(cx)).unwrap_or(false) {
                return Poll::Ready(Err(End::Gone));
            }
        }
    }

    async fn end(&mut self, end: End) {
        let Some(stream) = self.stream.take() else { return };
        let (account, peer) = (self.account, *self.client.peer());
        let mut connection = Connection { stream, peer, next: self.next, since: self.since, is_shared: self.is_shared };
        self.timer = Timer::default();
        match end {
            End::Gone => {}
            End::Reset => connection.stream.socket().resets_on_drop = true,
            End::Close => account.close(connection.stream, b"").await,
            End::Refuse(failure) => {
                switch_account(&account.tenant().account).await;
                account.close(connection.stream, &self.refusal(failure)).await;
            }
            End::ToWorker(worker) => account.send_to_worker(connection, worker),
            End::ToSuccessor => account.send_to_successor(connection, None),
            End::Http2 => Box::pin(http2::serve(account, connection)).await,
            End::NotHttp2 => {
                account.tenant().note(Failure::MalformedRequest);
                account.close(connection.stream, http2::PROTOCOL_ERROR).await;
            }
            End::Tunnel(tunnel) => {
                let (backend, tracker) = *tunnel;
                Box::pin(tunnel::run(account, connection, backend, Default::default(), tracker, false)).await;
            }
        }
    }

    fn refusal(&self, failure: Failure) -> Vec<u8> {
        let (head, text) = exchange::refusal(&self.client, &self.account.tenant(), failure);
        let mut encoder = Encoder::default();
        let options = ResponseOptions { version: Version::HTTP_11, takes_trailers: false, keeps_alive: false };
        encoder.response(&head, true, Some(text.len() as u64), options);
        encoder.data(Chunk::Shared(Bytes::from_static(text.as_bytes())), true).expect("it has the stated length");
        encoder.unsent().concat()
    }
}
