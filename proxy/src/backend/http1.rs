//! HTTP/1 to a backend. The exchange's task writes the request and reads the response itself, so nothing passes
//! between tasks. A connection's own task only watches it while it is unused, and it holds no buffer then.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};

use dlv_list::Index;
use evenkeel_core::buffer::Chunk;
use evenkeel_core::cause::Cause;
use evenkeel_core::deadlines::deadline;
use evenkeel_core::head::{RequestHead, ResponseHead};
use evenkeel_core::http1::{Encoder, Framing, ParsedResponse, ResponseParser};
use evenkeel_runtime::{Deadline, Instant, Task, Timer, count_work, spawn};
use http::Method;

use super::BackendError;
use super::endpoint::Endpoint;
use crate::body::{Body, BodyWriter, Reading, SharedStream};
use crate::net::Stream;
use crate::tenant::{Held, LedgerEntry, Stage, Terms};

/// Unused connections that one worker keeps to one endpoint.
const MAX_IDLE: usize = 1024;
/// Pooled connections that one request finds closed before it opens a new one. Their watchers see to the rest.
const MAX_STALE: usize = 8;
/// Estimates of an unused connection's memory.
const IDLE_BYTES: u64 = 2 << 10;
const IDLE_BYTES_WITH_TLS: u64 = 16 << 10;

pub(super) struct Connection {
    stream: SharedStream,
    pub(super) endpoint: Weak<Endpoint>,
    /// Those of its latest request.
    terms: RefCell<Terms>,
    idle_since: Cell<Option<Instant>>,
    /// Where it is in its endpoint's pool, if it is.
    place: Cell<Option<Index<Rc<Connection>>>>,
    /// It has carried one client's credentials, and is never pooled again.
    is_private: Cell<bool>,
    watcher: OnceCell<(Task, Waker)>,
    /// When its task is to wake, if it is.
    watched_until: Cell<Option<Deadline>>,
    /// While it is unused. An exchange answers for the one that it uses.
    ledger_entry: LedgerEntry,
}

/// One request's use of a connection. Dropping it without `release` closes that.
pub(super) struct Slot {
    connection: Rc<Connection>,
    parser: ResponseParser,
    /// What the response has said of the connection.
    keeps_alive: bool,
    /// A backend that does not expect a body, or answers before it has come, may take it for the next request.
    may_have_unread_body: bool,
    is_released: bool,
}

/// A connection's own task. It keeps the pool free of dead ones, however it ends.
struct IdleWatcher {
    connection: Rc<Connection>,
    timer: Timer,
}

pub(super) fn reuse(endpoint: &Endpoint, terms: &Terms) -> Option<Slot> {
    (0..MAX_STALE).map_while(|_| endpoint.idle.borrow_mut().pop_back()).find_map(|connection| connection.take_up(terms))
}

pub(super) fn start(endpoint: &Rc<Endpoint>, stream: Stream, terms: &Terms) -> Slot {
    let connection = Rc::new(Connection {
        stream: SharedStream::new(stream),
        endpoint: Rc::downgrade(endpoint),
        terms: RefCell::new(terms.clone()),
        idle_since: Cell::new(None),
        place: Cell::new(None),
        is_private: Cell::new(false),
        watcher: OnceCell::new(),
        watched_until: Cell::new(None),
        ledger_entry: LedgerEntry::default(),
    });
    let mut watcher = IdleWatcher { connection: connection.clone(), timer: Timer::default() };
    let task = spawn(Some(&terms.tenant.account), poll_fn(move |cx| watcher.poll(cx)));
    connection.watcher.get_or_init(|| (task, task.waker()));
    Slot::new(connection)
}

impl Slot {
    fn new(connection: Rc<Connection>) -> Self {
        let parser = ResponseParser::default();
        Self { connection, parser, keeps_alive: false, may_have_unread_body: false, is_released: false }
    }

    /// Whether the backend has closed it, or spoken out of turn.
    pub(super) fn has_gone_stale(&self) -> bool {
        !self.connection.is_quiet()
    }

    pub(super) fn make_private(&self) {
        self.connection.is_private.set(true);
    }

    pub(super) fn send_head(&mut self, head: &RequestHead, body: &Body) -> BodyWriter {
        let length = body.remaining();
        self.may_have_unread_body = length != Some(0) && (head.method.is_safe() || head.method == Method::DELETE);
        BodyWriter::Http1 { stream: self.connection.stream.clone(), encoder: Encoder::request(head, length) }
    }

    pub(super) fn poll_response(
        &mut self,
        method: &Method,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(ResponseHead, Body), BackendError>> {
        let mut stream = self.connection.stream.get().ok_or(Cause::Closed)?;
        let ParsedResponse { head, framing, keeps_alive } = loop {
            if let Some(parsed) = self.parser.parse(&mut stream.unread, method).map_err(|_| Cause::Malformed)? {
                break parsed;
            }
            if !ready!(stream.poll_fill(cx)).map_err(|error| BackendError::new(Cause::Closed, error))? {
                return Poll::Ready(Err(Cause::Closed.into()));
            }
        };
        count_work(head.fields.work());
        self.keeps_alive = keeps_alive && !head.status.is_informational();
        let body = match framing {
            // All of a short one is taken with its head, so that the connection is free at once.
            Framing::Length(length) if length <= stream.unread.len() as u64 => {
                Body::Memory(Chunk::Pooled(stream.unread.split_to(length as usize)))
            }
            _ => Body::from_http1(&self.connection.stream, framing),
        };
        Poll::Ready(Ok((head, body)))
    }

    pub(super) fn note_early_answer(&mut self) {
        self.may_have_unread_body = true;
    }

    /// For when the response is over and the request is not. If so, `cx` is woken when that changes.
    pub(super) fn is_still_listening(&self, cx: &mut Context<'_>) -> bool {
        self.keeps_alive && self.connection.stream.get().is_some_and(|mut stream| stream.is_quiet(cx))
    }

    pub(super) fn stop_writing(&self) {
        if let Some(mut stream) = self.connection.stream.get() {
            stream.socket().stop_writing();
        }
    }

    pub(super) fn take_stream(&self) -> Option<Stream> {
        self.connection.take_stream()
    }

    /// For when the whole request has been sent. It goes back to the pool if it is fit to, or if private to the caller.
    pub(super) fn release(mut self) -> Option<Rc<Connection>> {
        let connection = &self.connection;
        let endpoint = connection.endpoint.upgrade()?;
        let may_be_pooled = !self.may_have_unread_body && endpoint.idle.borrow().len() < MAX_IDLE;
        self.is_released = self.keeps_alive && (may_be_pooled || connection.is_private.get()) && connection.rest();
        if !self.is_released {
            return None;
        }
        if connection.is_private.get() {
            return Some(connection.clone());
        }
        connection.place.set(Some(endpoint.idle.borrow_mut().push_back(connection.clone())));
        None
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if !self.is_released {
            self.connection.close();
        }
    }
}

impl Connection {
    /// For an unused one. `None` if the backend has closed it, with its watcher yet to have a turn.
    pub(super) fn take_up(self: Rc<Self>, terms: &Terms) -> Option<Slot> {
        self.idle_since.set(None);
        self.place.set(None);
        self.ledger_entry.release();
        self.terms.replace(terms.clone());
        Some(Slot::new(self)).filter(|slot| !slot.has_gone_stale())
    }

    pub(super) fn is_closed(&self) -> bool {
        self.stream.get().is_none()
    }

    pub(super) fn close(&self) {
        self.take_stream();
    }

    pub(super) fn wake_watcher(&self) {
        if let Some((task, _)) = self.watcher.get() {
            task.wake();
        }
    }

    fn take_stream(&self) -> Option<Stream> {
        let stream = self.stream.take()?;
        self.wake_watcher();
        Some(stream)
    }

    /// Leaves it to its watcher, and returns whether it is fit for another request.
    fn rest(&self) -> bool {
        let Some((task, _)) = self.watcher.get() else { return false };
        // Whatever follows a response would be taken for the next one.
        let bytes = match self.stream.get() {
            Some(stream) if stream.unread.is_empty() && self.stream.reading() == Reading::BetweenMessages => {
                if stream.is_tls() { IDLE_BYTES_WITH_TLS } else { IDLE_BYTES }
            }
            _ => return false,
        };
        self.idle_since.set(Some(Instant::recent()));
        self.ledger_entry.set(&self.terms.borrow().tenant, *task, Stage::Spare, Held::socket_and(bytes));
        let is_watched =
            self.idle_deadline().is_none_or(|due| self.watched_until.get().is_some_and(|until| until <= due));
        if !(is_watched && self.is_quiet()) {
            task.wake();
        }
        true
    }

    /// If so, its watcher will be woken when that changes.
    fn is_quiet(&self) -> bool {
        let (Some(mut stream), Some((_, waker))) = (self.stream.get(), self.watcher.get()) else { return false };
        stream.is_quiet(&mut Context::from_waker(waker))
    }

    fn idle_deadline(&self) -> Option<Deadline> {
        let since = self.idle_since.get()?;
        let timeouts = self.terms.borrow().timeouts();
        deadline(&timeouts, since, timeouts.backend_idle)
    }
}

impl IdleWatcher {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let connection = &self.connection;
        let deadline = connection.idle_deadline();
        connection.watched_until.set(deadline);
        let Some(mut stream) = connection.stream.get() else { return Poll::Ready(()) };
        let is_over = connection.idle_since.get().is_some()
            && (connection.endpoint.strong_count() == 0
                || stream.poll_fill(cx).is_ready()
                || deadline.is_some_and(|due| self.timer.has_expired(due)));
        if is_over { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for IdleWatcher {
    fn drop(&mut self) {
        let connection = &self.connection;
        connection.ledger_entry.release();
        connection.close();
        if let Some(place) = connection.place.take()
            && let Some(endpoint) = connection.endpoint.upgrade()
        {
            endpoint.idle.borrow_mut().remove(place);
        }
    }
}
