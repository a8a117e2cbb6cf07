//! An HTTP/2 connection to a backend, shared by one tenant's requests on one worker.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use dlv_list::{Index, VecList};
use evenkeel_core::cause::Cause;
use evenkeel_core::deadlines::deadline;
use evenkeel_core::head::{MAX_HEAD, RequestHead, ResponseHead};
use evenkeel_core::http2;
use evenkeel_runtime::{Deadline, Instant, Task, Timer, count_work, spawn};
use h2::client::{Builder, ResponseFuture, SendRequest};
use http::Method;
use tokio::sync::Notify;

use super::endpoint::Endpoint;
use super::liveness::Liveness;
use super::wire::Wire;
use super::{BackendError, SendError};
use crate::body::{Bodies, Body, BodyWriter, Intake};
use crate::tenant::{Held, LedgerEntry, Stage, Terms};

/// Past this, or the backend's own limit, another connection is opened: a request never queues behind long streams.
const MAX_STREAMS: usize = 100;
const STREAM_WINDOW: u32 = 256 << 10;
/// An estimate of what a connection with no request keeps in buffers.
const CONNECTION_BYTES: u64 = 32 << 10;
/// For the last frames of a connection that is no longer wanted.
const FAREWELL: Duration = Duration::from_secs(5);
/// Requests wait this long for a new connection's settings. Some servers send none before they have seen a request.
const SETTINGS_PATIENCE: Duration = Duration::from_secs(1);

/// An endpoint's connections that had room when they were last looked at. A full one returns when a stream ends.
#[derive(Default)]
pub(super) struct Pool {
    open: RefCell<VecList<Rc<Connection>>>,
    /// The one that requests wait for while those have no room.
    opening: RefCell<Weak<Connection>>,
    /// The backend's limit on streams, as last seen. No more requests than that wait for one connection.
    max_streams: Cell<Option<usize>>,
}

/// One stream's place on a connection.
pub(super) struct Slot {
    connection: Rc<Connection>,
    response: Option<ResponseFuture>,
    /// The connection's, when the request was sent.
    signs_of_life: u32,
}

struct Connection {
    endpoint: Weak<Endpoint>,
    /// Where it is in its endpoint's pool, if it is.
    place: Cell<Option<Index<Rc<Connection>>>>,
    /// Empty while it is being opened.
    opened: OnceCell<Result<(), BackendError>>,
    on_opened: Notify,
    /// `None` until it is open, and once it is retired.
    sender: RefCell<Option<SendRequest<Bytes>>>,
    bodies: Rc<Bodies>,
    over_tls: bool,
    terms: RefCell<Terms>,
    streams: Cell<usize>,
    /// When it last had no stream, which at first is when it began to be opened.
    idle_since: Cell<Instant>,
    liveness: Liveness,
    driver: Cell<Option<Task>>,
    ledger_entry: LedgerEntry,
}

/// A connection's own task, which opens and owns the socket. It takes the connection out of the pool, however it ends.
struct Driver {
    connection: Rc<Connection>,
}

type Frames = h2::client::Connection<Wire, Bytes>;

pub(super) fn reuse(endpoint: &Endpoint, terms: &Terms) -> Option<Slot> {
    loop {
        let connection = endpoint.multiplexed.open.borrow().front()?.clone();
        if connection.has_room() {
            return Some(Slot::new(connection, terms));
        }
        connection.leave_pool();
        if connection.streams.get() == 0 {
            connection.retire();
        }
    }
}

/// Requests that come together wait for one connection, which is opened for as long as any of them waits.
pub(super) async fn connect(endpoint: &Rc<Endpoint>, terms: &Terms) -> Result<Slot, BackendError> {
    loop {
        let connection = endpoint.multiplexed.joinable(terms).unwrap_or_else(|| Connection::open(endpoint, terms));
        let slot = Slot::new(connection.clone(), terms);
        loop {
            match connection.opened.get() {
                Some(outcome) => break outcome.clone()?,
                None => connection.on_opened.notified().await,
            }
        }
        // One stays whatever the limit, so that this loop ends.
        if connection.streams.get() <= connection.max_streams().max(1) {
            return Ok(slot);
        }
        drop(slot);
        if let Some(slot) = reuse(endpoint, terms) {
            return Ok(slot);
        }
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder
        .enable_push(false)
        // Until the backend has stated its limit, only the first request uses the connection.
        .initial_max_send_streams(1)
        .initial_window_size(STREAM_WINDOW)
        // Room for every stream's window, so that clients that do not read cannot stall one that does.
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
        .data_frame_budget(Intake::DATA_FRAME_BUDGET)
        .max_header_list_size(MAX_HEAD as u32)
        .max_send_buffer_size(MAX_HEAD);
    builder
}

impl Pool {
    /// One that has outlasted the timeout is left to those who wait for it, or new ones would keep it up for ever.
    fn joinable(&self, terms: &Terms) -> Option<Rc<Connection>> {
        let timeout = terms.timeouts().connect;
        self.opening.borrow().upgrade().filter(|connection| {
            connection.opened.get().is_none()
                && connection.streams.get() < self.max_streams.get().unwrap_or(MAX_STREAMS)
                && (timeout.is_zero() || Instant::recent().since(connection.idle_since.get()) < timeout)
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for connection in self.open.take() {
            connection.retire();
        }
    }
}

impl Slot {
    fn new(connection: Rc<Connection>, terms: &Terms) -> Self {
        connection.terms.replace(terms.clone());
        connection.streams.update(|streams| streams + 1);
        connection.ledger_entry.amend(|stage, _| *stage = Stage::Carrying);
        Self { connection, response: None, signs_of_life: 0 }
    }

    pub(super) fn send_head(&mut self, head: &RequestHead, body: &Body) -> Result<BodyWriter, SendError> {
        let connection = &self.connection;
        let request = http2::request(head, connection.over_tls, body.remaining()).map_err(SendError::Unfit)?;
        let mut sender = connection.sender.borrow().clone().ok_or(SendError::Closed(Cause::Closed.into()))?;
        let (response, stream) = sender
            .send_request(request, body.is_ended())
            .map_err(|error| SendError::Closed(BackendError::of_http2(error)))?;
        self.response = Some(response);
        self.signs_of_life = connection.liveness.signs_of_life();
        Ok(BodyWriter::http2(stream, body.is_ended(), None))
    }

    pub(super) fn poll_response(
        &mut self,
        method: &Method,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(ResponseHead, Body), BackendError>> {
        let pending = self.response.as_mut().ok_or(Cause::Closed)?;
        if let Some(interim) = ready!(pending.poll_informational(cx)) {
            let head = ResponseHead::from(&interim.map_err(BackendError::of_http2)?);
            return Poll::Ready(if head.is_interim() {
                Ok((head, Body::default()))
            } else {
                Err(Cause::Malformed.into())
            });
        }
        let response = ready!(Pin::new(pending).poll(cx)).map_err(BackendError::of_http2)?;
        self.response = None;
        self.connection.liveness.note_response();
        let head = ResponseHead::from(&response);
        count_work(head.fields.work());
        let body = if head.has_body(method) {
            Body::from_http2(response.into_body(), &head.fields, &self.connection.bodies)
        } else {
            Body::default()
        };
        Poll::Ready(Ok((head, body)))
    }

    pub(super) fn note_timeout(&self) {
        self.connection.liveness.note_timeout(self.signs_of_life);
        self.connection.wake_driver();
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let connection = &self.connection;
        connection.streams.update(|streams| streams - 1);
        connection.enter_pool();
        if connection.streams.get() == 0 {
            connection.idle_since.set(Instant::now());
            connection.ledger_entry.amend(|stage, _| *stage = Stage::Spare);
            connection.wake_driver();
        }
    }
}

impl Connection {
    fn open(endpoint: &Rc<Endpoint>, terms: &Terms) -> Rc<Self> {
        let connection = Rc::new(Self {
            endpoint: Rc::downgrade(endpoint),
            place: Cell::new(None),
            opened: OnceCell::new(),
            on_opened: Notify::new(),
            sender: RefCell::new(None),
            bodies: Rc::default(),
            over_tls: endpoint.config.tls.is_some(),
            terms: RefCell::new(terms.clone()),
            streams: Cell::new(0),
            idle_since: Cell::new(Instant::recent()),
            liveness: Liveness::default(),
            driver: Cell::new(None),
            ledger_entry: LedgerEntry::default(),
        });
        endpoint.multiplexed.opening.replace(Rc::downgrade(&connection));
        let task = spawn(Some(&terms.tenant.account), Driver { connection: connection.clone() }.run(endpoint.clone()));
        connection.driver.set(Some(task));
        connection.ledger_entry.set(&terms.tenant, task, Stage::Carrying, Held::socket_and(CONNECTION_BYTES));
        connection
    }

    /// Only the first outcome counts.
    fn finish_opening(&self, outcome: Result<(), BackendError>) {
        if self.opened.set(outcome).is_ok() {
            self.on_opened.notify_waiters();
        }
    }

    /// Its streams run to their end, and then it closes.
    fn retire(&self) {
        self.sender.take();
        self.leave_pool();
        self.wake_driver();
    }

    /// None if it takes no more, as after a GOAWAY.
    fn max_streams(&self) -> usize {
        let mut sender = self.sender.borrow_mut();
        let Some(sender) = sender.as_mut() else { return 0 };
        match sender.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => sender.current_max_send_streams().min(MAX_STREAMS),
            _ => 0,
        }
    }

    fn has_room(&self) -> bool {
        self.streams.get() < self.max_streams()
    }

    fn enter_pool(self: &Rc<Self>) {
        if self.place.get().is_none()
            && self.sender.borrow().is_some()
            && let Some(endpoint) = self.endpoint.upgrade()
        {
            let pool = &endpoint.multiplexed;
            self.place.set(Some(pool.open.borrow_mut().push_back(self.clone())));
            if let limit @ 1.. = self.max_streams() {
                pool.max_streams.set(Some(limit));
            }
        }
    }

    fn leave_pool(&self) {
        if let Some(place) = self.place.take()
            && let Some(endpoint) = self.endpoint.upgrade()
        {
            endpoint.multiplexed.open.borrow_mut().remove(place);
        }
    }

    fn idle_deadline(&self) -> Option<Deadline> {
        let timeouts = (self.streams.get() == 0).then(|| self.terms.borrow().timeouts())?;
        deadline(&timeouts, self.idle_since.get(), timeouts.backend_idle)
    }

    fn wake_driver(&self) {
        if let Some(driver) = self.driver.get() {
            driver.wake();
        }
    }
}

impl Driver {
    async fn run(self, endpoint: Rc<Endpoint>) {
        let connection = &self.connection;
        let mut opening = Box::pin(handshake(endpoint, connection));
        let opened = poll_fn(|cx| {
            if connection.streams.get() == 0 { Poll::Ready(None) } else { opening.as_mut().poll(cx).map(Some) }
        })
        .await;
        drop(opening);
        match opened {
            Some(Ok((sender, frames))) => {
                connection.sender.replace(Some(sender));
                connection.enter_pool();
                connection.finish_opening(Ok(()));
                self.carry(frames).await;
            }
            Some(Err(error)) => connection.finish_opening(Err(error)),
            None => {}
        }
    }

    async fn carry(&self, mut frames: Frames) {
        let connection = &self.connection;
        let (mut timer, mut ping_timer) = (Timer::default(), Timer::default());
        let mut ping_pong = frames.ping_pong().expect("it is taken only here");
        let has_closed = poll_fn(|cx| {
            if connection.streams.get() == 0 && connection.sender.borrow().is_none() {
                return Poll::Ready(false);
            }
            let polled = Pin::new(&mut frames).poll(cx);
            if polled.is_pending() && connection.liveness.is_in_doubt(&mut ping_pong, &mut ping_timer, cx) {
                connection.retire();
            }
            polled.map(|_| true)
        });
        if timer.limit(|| connection.idle_deadline(), has_closed).await == Some(true) {
            return;
        }
        // With no sender left, the library sends what it still holds, and then a GOAWAY.
        connection.retire();
        let deadline = Deadline::new(Instant::now() + FAREWELL, Duration::from_millis(100));
        timer.limit(|| Some(deadline), frames).await;
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let connection = &self.connection;
        connection.ledger_entry.release();
        connection.sender.take();
        connection.leave_pool();
        // If it is still being opened, it has been shed.
        connection.finish_opening(Err(Cause::Local.into()));
    }
}

/// It ends at the backend's first frame. A server that stops resets the connections that it has yet to accept, and a
/// request that had gone out on one could not be sent again.
async fn handshake(
    endpoint: Rc<Endpoint>,
    connection: &Connection,
) -> Result<(SendRequest<Bytes>, Frames), BackendError> {
    let has_spoken = Rc::new(Cell::new(false));
    let tenant = connection.terms.borrow().tenant.clone();
    let wire = Wire::new(endpoint.open(&tenant, b"").await?, has_spoken.clone(), connection.bodies.clone());
    let (sender, mut frames) = builder().handshake(wire).await.map_err(BackendError::of_http2)?;
    let settled = poll_fn(|cx| match Pin::new(&mut frames).poll(cx) {
        Poll::Ready(Ok(())) => Poll::Ready(Err(Cause::Closed.into())),
        Poll::Ready(Err(error)) => Poll::Ready(Err(BackendError::of_http2(error))),
        Poll::Pending if has_spoken.get() => Poll::Ready(Ok(())),
        Poll::Pending => Poll::Pending,
    });
    let deadline = Deadline::new(Instant::recent() + SETTINGS_PATIENCE, Duration::from_millis(10));
    Timer::default().limit(|| Some(deadline), settled).await.transpose()?;
    Ok((sender, frames))
}
