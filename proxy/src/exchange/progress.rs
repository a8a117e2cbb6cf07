//! How far an exchange has got, and so which of its timeouts are running.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use evenkeel_runtime::{Alarm, Deadline, Instant};

use crate::backend::Lease;
use crate::client::Client;
use crate::failure::Failure;
use crate::transport::Stream;
use crate::worker::{Tenant, Terms, deadline};

pub(super) struct Exchange {
    pub(super) client: Rc<Client>,
    pub(super) terms: Terms,
    pub(super) phase: Cell<Phase>,
    pub(super) upload: Cell<Upload>,
    pub(super) lease: RefCell<Option<Lease>>,
    /// The backend's connection, once it has switched protocols.
    pub(super) tunnel: RefCell<Option<Stream>>,
    started: Instant,
    last_progress: Cell<Instant>,
    bytes_moved: Cell<u64>,
    /// A timeout that has run out, and that the response future has yet to act on.
    expired: Cell<Option<Failure>>,
    failed: Cell<bool>,
    is_last: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Connecting {
        since: Instant,
    },
    Sending,
    Waiting {
        since: Instant,
    },
    Responding,
    /// The whole response has been handed to the client's connection.
    Responded,
}

/// The state of the request's body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Upload {
    WaitingForBackend,
    WaitingForClient,
    Complete,
    /// The client broke it off, or broke its framing.
    Broken,
    /// The backend will take no more of it.
    Abandoned,
}

/// Watches over an exchange from the task that writes to the client. hyper does not poll a body that the client is
/// not reading, so the timeouts cannot live in the body. Dropping this cancels what is left of the backend's work.
pub(crate) struct Supervisor(Rc<Exchange>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Wait,
    /// A timeout has run out, and the response future has an answer to it.
    PollAgain,
    /// A timeout has run out, too late for an answer.
    Abort,
}

impl Exchange {
    pub(super) fn new(client: Rc<Client>, terms: Terms, has_no_body: bool) -> Self {
        let started = Instant::now();
        Self {
            client,
            terms,
            phase: Cell::new(Phase::Sending),
            upload: Cell::new(if has_no_body { Upload::Complete } else { Upload::WaitingForBackend }),
            lease: RefCell::default(),
            tunnel: RefCell::default(),
            started,
            last_progress: Cell::new(started),
            bytes_moved: Cell::new(0),
            expired: Cell::new(None),
            failed: Cell::new(false),
            is_last: Cell::new(false),
        }
    }

    pub(super) fn note_progress(&self, bytes: usize) {
        self.last_progress.set(Instant::now());
        self.bytes_moved.update(|moved| moved + bytes as u64);
    }

    /// Runs `work` until the supervisor finds that a timeout has run out.
    pub(super) async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        let mut work = pin!(work);
        poll_fn(|cx| match self.expired.take() {
            Some(failure) => Poll::Ready(Err(failure)),
            None => work.as_mut().poll(cx).map(Ok),
        })
        .await
    }

    /// Only the first failure counts; the rest follow from it.
    pub(super) fn fail(&self, failure: Failure) {
        if !self.failed.replace(true) {
            self.terms.tenant.note(failure);
        }
        self.lease.take();
    }

    /// Returns whether an HTTP/1 connection must close after this response. With part of the request unread, there
    /// is no telling where the next one would begin.
    pub(super) fn start_responding(&self) -> bool {
        self.phase.set(Phase::Responding);
        self.note_progress(0);
        self.is_last.set(self.upload.get() != Upload::Complete || self.client.payer.worker.is_draining());
        self.is_last.get()
    }

    fn next_timeout(&self) -> Option<(Deadline, Failure)> {
        let timeouts = self.terms.timeouts();
        let run = |start, pick, failure| deadline(&timeouts, start, pick).map(|deadline| (deadline, failure));
        let idle = |failure| run(self.last_progress.get(), |timeouts| timeouts.stream_idle, failure);
        let response = |since| run(since, |timeouts| timeouts.response_header, Failure::ResponseTimeout);
        let running = match self.phase.get() {
            Phase::Connecting { since } => [run(since, |timeouts| timeouts.connect, Failure::ConnectTimeout), None],
            Phase::Sending => {
                let client_stalled = self.upload.get() == Upload::WaitingForClient;
                // The backend's task ends this phase without waking the supervisor, which must be back by then.
                [
                    idle(if client_stalled { Failure::BodyTimeout } else { Failure::StreamIdle }),
                    response(Instant::now()),
                ]
            }
            Phase::Waiting { since } => [response(since), None],
            Phase::Responding | Phase::Responded => [idle(Failure::StreamIdle), None],
        };
        let total = run(self.started, |timeouts| timeouts.total, Failure::TotalTimeout).filter(|_| !self.failed.get());
        total.into_iter().chain(running.into_iter().flatten()).min_by_key(|(deadline, _)| *deadline)
    }
}

impl Supervisor {
    pub(super) fn new(exchange: Rc<Exchange>) -> Self {
        Self(exchange)
    }

    pub(crate) fn tenant(&self) -> &Rc<Tenant> {
        &self.0.terms.tenant
    }

    /// To be called whenever the exchange's task is about to wait.
    pub(crate) fn check(&self, alarm: &mut Alarm) -> Verdict {
        let Some((_, failure)) = self.0.next_timeout().filter(|(deadline, _)| alarm.has_rung(*deadline)) else {
            return Verdict::Wait;
        };
        let can_answer = !matches!(self.0.phase.get(), Phase::Responding | Phase::Responded);
        // If the last one is still there, the response future is not being polled.
        if can_answer && self.0.expired.replace(Some(failure)).is_none() {
            return Verdict::PollAgain;
        }
        self.0.fail(failure);
        Verdict::Abort
    }

    pub(crate) fn is_over(&self) -> bool {
        let is_uploading = matches!(self.0.upload.get(), Upload::WaitingForBackend | Upload::WaitingForClient);
        self.0.phase.get() == Phase::Responded && !(is_uploading && self.0.lease.borrow().is_some())
    }

    pub(crate) fn is_last(&self) -> bool {
        self.0.is_last.get()
    }

    pub(crate) fn note_progress(&self) {
        self.0.note_progress(0);
    }

    pub(crate) fn take_bytes_moved(&self) -> u64 {
        self.0.bytes_moved.take()
    }

    pub(crate) fn take_tunnel(&self) -> Option<Stream> {
        self.0.tunnel.take()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.0.lease.take();
    }
}
