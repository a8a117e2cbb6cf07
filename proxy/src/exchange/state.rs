//! What goes on in an exchange while its task waits for something else: the upload, and the timeouts.
//!
//! A request's body flows on while the response is awaited, while that is written, and even after it. So every wait
//! goes through [`Exchange::wait`].

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use evenkeel_core::cause::Cause;
use evenkeel_core::deadlines::Event;
use evenkeel_core::direction::Direction;
use evenkeel_core::edit::Editor;
use evenkeel_core::failure::Failure;
use evenkeel_core::head::ResponseHead;
use evenkeel_runtime::{Deadline, Instant, Timer, is_stepping_aside};
use http::StatusCode;

use super::pump::{Pump, PumpError};
use super::{Client, Responder};
use crate::backend::{BackendError, Endpoint, PooledConnection, PrivateConnections, failures};
use crate::body::{Body, BodyError, BodyWriter};
use crate::tenant::Tracker;

/// Some backends neither refuse a request that expects a 100 nor send one. After this long the proxy does.
const CONTINUE_PATIENCE: Duration = Duration::from_secs(1);
/// How long an upload goes on after a whole response that refuses or redirects it.
const REFUSED_UPLOAD_PATIENCE: Duration = Duration::from_secs(2);
/// Interim responses wait for no window, so past this much they are dropped. Each counts for at least `MIN_INTERIM`.
const MAX_INTERIM: usize = 64 << 10;
const MIN_INTERIM: usize = 256;

pub(super) struct Exchange<'a> {
    pub(super) tracker: &'a Tracker,
    /// `None` for a request of the proxy's own.
    front: Option<Front<'a>>,
    /// From the response's head until both messages are over.
    backend: RefCell<Option<PooledConnection>>,
    endpoint: Cell<Option<Rc<Endpoint>>>,
    upload: Cell<Option<Box<Upload>>>,
    /// What earlier attempts have passed through the meter.
    upload_paid: Cell<u64>,
    delivery: Cell<Delivery>,
    /// The backend has not refused or redirected the request, so it may be waiting for the rest of the body.
    was_accepted: Cell<bool>,
    is_response_read: Cell<bool>,
    has_responded: Cell<bool>,
    /// The two directions take turns, so that a flood one way cannot use up every turn.
    upload_goes_first: Cell<bool>,
    continuation: Cell<Continuation>,
    interim_bytes: Cell<usize>,
}

#[derive(Clone, Copy)]
struct Front<'a> {
    client: &'a Client,
    responder: &'a dyn Responder,
}

struct Upload {
    pump: Pump,
    continue_timer: Timer,
}

/// How much of the request the backend has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Delivery {
    Whole,
    Uploading,
    /// One side takes or gives no more.
    Partial,
    ClientLeft,
}

/// Where a client that sent `Expect: 100-continue` stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Continuation {
    NotAsked,
    Awaited { until: Deadline },
    Sent,
}

impl<'a> Exchange<'a> {
    pub(super) fn for_client(tracker: &'a Tracker, client: &'a Client, responder: &'a dyn Responder) -> Self {
        Self { front: Some(Front { client, responder }), ..Self::in_background(tracker) }
    }

    pub(super) fn in_background(tracker: &'a Tracker) -> Self {
        Self {
            tracker,
            front: None,
            backend: RefCell::new(None),
            endpoint: Cell::new(None),
            upload: Cell::new(None),
            upload_paid: Cell::new(0),
            delivery: Cell::new(Delivery::Whole),
            was_accepted: Cell::new(false),
            is_response_read: Cell::new(false),
            has_responded: Cell::new(false),
            upload_goes_first: Cell::new(true),
            continuation: Cell::new(Continuation::NotAsked),
            interim_bytes: Cell::new(0),
        }
    }

    /// Polls `work` until it is ready, a timeout runs out or the request's body proves bad.
    pub(super) fn wait<T>(
        &self,
        mut work: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> impl Future<Output = Result<T, Failure>> {
        poll_fn(move |cx| {
            let upload_goes_first = self.upload_goes_first.replace(!self.upload_goes_first.get());
            if upload_goes_first {
                self.poll_upload(cx)?;
            }
            let mut polled = work(cx);
            if polled.is_pending() && !upload_goes_first && self.is_uploading() {
                self.poll_upload(cx)?;
                if !self.is_uploading() {
                    polled = work(cx);
                }
            }
            match polled {
                Poll::Ready(output) => Poll::Ready(Ok(output)),
                Poll::Pending if is_stepping_aside() => Poll::Pending,
                Poll::Pending => self.tracker.poll_timeout().map(Err),
            }
        })
    }

    /// The same for a future.
    pub(super) async fn with_timeout<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        let mut work = pin!(work);
        self.wait(|cx| work.as_mut().poll(cx)).await
    }

    /// Does nothing where there is no client.
    pub(super) fn edit(&self, edit: impl FnOnce(Editor<'_>)) {
        if let Some(front) = self.front {
            front.client.edit(self.tracker.tenant(), edit);
        }
    }

    pub(super) fn private_connections(&self) -> Option<&'a PrivateConnections> {
        self.front.map(|front| &front.client.private_connections)
    }

    pub(super) fn note_bytes(&self, direction: Direction, bytes: usize) {
        if let Some(front) = self.front {
            front.responder.note_bytes(direction, bytes);
        }
    }

    pub(super) fn has_lost_client(&self) -> bool {
        self.delivery.get() == Delivery::ClientLeft
    }

    pub(super) fn note_client_left(&self) {
        self.delivery.set(Delivery::ClientLeft);
    }

    /// The one whose response it has had last.
    pub(super) fn take_endpoint(&self) -> Option<SocketAddr> {
        self.endpoint.take().map(|endpoint| endpoint.address)
    }

    pub(super) fn has_responded(&self) -> bool {
        self.has_responded.get()
    }

    pub(super) fn note_responded(&self) {
        self.has_responded.set(true);
    }

    pub(super) fn pass_on_interim(&self, mut head: ResponseHead) {
        let Some(front) = self.front else { return };
        if head.status == StatusCode::CONTINUE {
            if self.continuation.replace(Continuation::Sent) == Continuation::Sent {
                return;
            }
        } else {
            self.interim_bytes.update(|bytes| bytes.saturating_add(head.size().max(MIN_INTERIM)));
            if self.interim_bytes.get() > MAX_INTERIM {
                return;
            }
        }
        self.edit(|editor| editor.strip_response(&mut head.fields));
        front.responder.send_interim(&head);
    }

    /// The head and the body go at the next wait.
    pub(super) fn start_upload(&self, body: Body, writer: BodyWriter, expects_continue: bool) {
        let mut pump = Pump::new(Direction::Inward, body, writer, self.tracker, true);
        pump.set_prepaid(self.upload_paid.get());
        self.upload.set(Some(Box::new(Upload { pump, continue_timer: Timer::default() })));
        self.delivery.set(Delivery::Uploading);
        self.upload_goes_first.set(true);
        if expects_continue && self.continuation.get() != Continuation::Sent {
            let until = Deadline::new(Instant::recent() + CONTINUE_PATIENCE, Duration::from_millis(10));
            self.continuation.set(Continuation::Awaited { until });
        }
    }

    /// Whether the request is held up by its client or by the tenant's bandwidth, and not by the backend.
    pub(super) fn waits_for_upload(&self) -> bool {
        let upload = self.upload.take();
        let waits = upload.as_ref().is_some_and(|upload| !upload.pump.waits_for_writer());
        self.upload.set(upload);
        waits
    }

    /// Leaves the exchange as it was before an attempt that got no response.
    pub(super) fn forget_attempt(&self) {
        if let Some(upload) = self.upload.take() {
            self.upload_paid.set(upload.pump.bytes_paid());
        }
        self.delivery.set(Delivery::Whole);
        self.tracker.note(Event::WaitingForClient(false));
        self.tracker.note_backlog(Direction::Inward, 0);
    }

    /// The backend's response has broken off after its head.
    pub(super) fn note_broken_response(&self, error: BodyError) {
        let error = if error == BodyError::Malformed { Cause::Malformed } else { Cause::Closed };
        let error = BackendError::new(error, "in the response's body");
        if let Some(backend) = &*self.backend.borrow() {
            failures::count(self.tracker, &error);
            failures::warn(self.tracker, backend.address(), &error);
        }
    }

    /// For after the response: a backend that has answered early may still want the rest.
    pub(super) async fn finish_upload(&self) -> Result<(), Failure> {
        if !self.is_uploading() {
            return Ok(());
        }
        let until = Deadline::new(Instant::recent() + REFUSED_UPLOAD_PATIENCE, Duration::from_millis(100));
        let mut timer = Timer::default();
        self.wait(|cx| {
            let is_coming = self.is_uploading() && !matches!(self.continuation.get(), Continuation::Awaited { .. });
            // After a switch of protocols, the backend may speak before it has read everything.
            let is_wanted = |backend: &PooledConnection| !self.is_response_read.get() || backend.is_still_listening(cx);
            if is_coming
                && self.backend.borrow().as_ref().is_some_and(is_wanted)
                && (self.was_accepted.get() || !timer.has_expired(until))
            {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        })
        .await
    }

    /// For a connection whose response's head has come.
    pub(super) fn hold_backend(&self, mut connection: PooledConnection, status: StatusCode) {
        if self.delivery.get() != Delivery::Whole {
            connection.note_early_answer();
        }
        self.was_accepted.set(status.as_u16() < 300);
        self.is_response_read.set(false);
        self.endpoint.set(Some(connection.endpoint().clone()));
        self.backend.replace(Some(connection));
    }

    /// `None` unless it has had the whole request.
    pub(super) fn take_backend(&self) -> Option<PooledConnection> {
        self.tracker.note(Event::LeftBackend);
        self.backend.take().filter(|_| self.delivery.get() == Delivery::Whole)
    }

    /// Cancels what is left of the backend's work.
    pub(super) fn drop_backend(&self) {
        if self.upload.take().is_some() {
            self.delivery.set(Delivery::Partial);
        }
        self.take_backend();
    }

    /// The backend has sent all that it is going to, so its connection may be free for another request.
    pub(super) fn note_response_read(&self) {
        self.is_response_read.set(true);
        self.release_backend_if_done();
    }

    fn release_backend_if_done(&self) {
        if self.is_response_read.get()
            && !self.is_uploading()
            && let Some(connection) = self.take_backend()
        {
            connection.release(self.private_connections());
        }
    }

    fn is_uploading(&self) -> bool {
        self.delivery.get() == Delivery::Uploading
    }

    #[inline]
    fn poll_upload(&self, cx: &mut Context<'_>) -> Result<(), Failure> {
        match self.upload.take() {
            Some(upload) => self.drive_upload(upload, cx),
            None => Ok(()),
        }
    }

    fn drive_upload(&self, mut upload: Box<Upload>, cx: &mut Context<'_>) -> Result<(), Failure> {
        let Poll::Ready(outcome) = upload.pump.poll(self, cx, || {}) else {
            self.keep_client_going(&mut upload);
            self.upload.set(Some(upload));
            return Ok(());
        };
        self.upload_paid.set(upload.pump.bytes_paid());
        self.delivery.set(if outcome.is_ok() { Delivery::Whole } else { Delivery::Partial });
        if let (Ok(()), Some(front)) = (&outcome, self.front) {
            front.responder.note_request_read();
        }
        self.tracker.note(Event::Sent);
        self.tracker.note_backlog(Direction::Inward, 0);
        match outcome {
            // A backend that takes no more may have answered.
            Ok(()) | Err(PumpError::Write) => {}
            // Some clients stop sending when they see an early answer, and read on.
            Err(PumpError::Read(BodyError::Closed)) if self.tracker.deadlines().is_responding() => {
                match &*self.backend.borrow() {
                    // HTTP/2 can say so only by ending the response too, which would cut a refusal short.
                    Some(backend) if backend.is_multiplexed() && self.was_accepted.get() => {
                        upload.pump.reset();
                        self.delivery.set(Delivery::ClientLeft);
                    }
                    Some(backend) => backend.stop_writing(),
                    None => {}
                }
            }
            Err(PumpError::Read(BodyError::Closed)) => self.delivery.set(Delivery::ClientLeft),
            Err(PumpError::Read(BodyError::Malformed)) => return Err(Failure::MalformedRequest),
            Err(PumpError::Read(BodyError::Failed(failure))) => return Err(failure),
        }
        self.release_backend_if_done();
        Ok(())
    }

    fn keep_client_going(&self, upload: &mut Upload) {
        let Continuation::Awaited { until } = self.continuation.get() else { return };
        if upload.pump.has_begun() {
            self.continuation.set(Continuation::NotAsked);
        } else if !self.tracker.deadlines().is_responding() && upload.continue_timer.has_expired(until) {
            self.pass_on_interim(ResponseHead::new(StatusCode::CONTINUE));
        }
    }
}
