//! How far an exchange has got, and so which of its timeouts are running.

mod supervisor;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use evenkeel_runtime::{Deadline, Instant, current_task};
use http::StatusCode;

pub(crate) use self::supervisor::{Supervisor, Verdict};
use super::dispatch::Case;
use super::filters::Chain;
use super::record::Record;
use crate::backend::Lease;
use crate::client::Client;
use crate::failure::Failure;
use crate::limits::{Direction, Held, Holding, Stage};
use crate::transport::Stream;
use crate::worker::{Terms, deadline};

/// An estimate of an exchange's memory while nothing is backed up.
const BASE_BYTES: u64 = 32 << 10;

pub(super) struct Exchange {
    pub(super) client: Rc<Client>,
    pub(super) terms: Terms,
    pub(super) phase: Cell<Phase>,
    pub(super) upload: Cell<Upload>,
    /// Some of the request has yet to be written to the backend.
    pub(super) is_sending: Cell<bool>,
    pub(super) lease: RefCell<Option<Lease>>,
    /// The backend's connection, once it has switched protocols.
    pub(super) tunnel: RefCell<Option<Stream>>,
    pub(super) record: Record,
    pub(super) filters: Chain,
    holding: Holding,
    backlog: [Cell<u64>; 2],
    is_in_flight: Cell<bool>,
    started: Instant,
    last_progress: Cell<Instant>,
    /// For each direction that is waiting for bandwidth, until when.
    paced_until: [Cell<Option<Instant>>; 2],
    /// A timeout that has run out, and that the response future has yet to act on.
    expired: Cell<Option<Failure>>,
    failed: Cell<bool>,
    is_last: Cell<bool>,
    /// It has switched protocols, so the request that a route may limit is over.
    is_tunnel: Cell<bool>,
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
    /// It grew past its tenant's limit.
    TooLarge,
    /// The backend will take no more of it.
    Abandoned,
}

fn stage(has_socket: bool) -> Stage {
    if has_socket { Stage::Exchange } else { Stage::Stream }
}

impl Exchange {
    pub(super) fn new(client: Rc<Client>, Case { terms, record, filters }: Case, has_no_body: bool) -> Self {
        let started = Instant::recent();
        Self {
            client,
            terms,
            phase: Cell::new(Phase::Sending),
            upload: Cell::new(if has_no_body { Upload::Complete } else { Upload::WaitingForBackend }),
            is_sending: Cell::new(false),
            lease: RefCell::default(),
            tunnel: RefCell::default(),
            record,
            filters,
            holding: Holding::default(),
            backlog: Default::default(),
            is_in_flight: Cell::new(false),
            started,
            last_progress: Cell::new(started),
            paced_until: Default::default(),
            expired: Cell::new(None),
            failed: Cell::new(false),
            is_last: Cell::new(false),
            is_tunnel: Cell::new(false),
        }
    }

    /// Checks the tenant's limits on requests.
    pub(super) fn admit(&self, declared_length: u64) -> Result<(), Failure> {
        let tenant = &self.terms.tenant;
        tenant.quota.begin_request(&tenant.limits(), self.started)?;
        self.is_in_flight.set(true);
        if self.is_too_large(declared_length) { Err(Failure::BodyTooLarge) } else { Ok(()) }
    }

    pub(super) fn is_too_large(&self, body_length: u64) -> bool {
        (1..body_length).contains(&self.terms.tenant.limits().request_body)
    }

    pub(super) fn end_flight(&self) {
        if self.is_in_flight.take() {
            self.terms.tenant.quota.end_request();
        }
    }

    /// From the task whose end would end the exchange.
    pub(super) fn start_holding(&self, has_socket: bool) {
        self.holding.set(
            &self.terms.tenant,
            current_task(),
            stage(has_socket),
            Held { sockets: has_socket.into(), bytes: BASE_BYTES },
        );
    }

    /// Whether it has a backend connection to itself, or is opening one.
    pub(super) fn hold_socket(&self, has_own: bool) {
        self.holding.amend(|current, held| (*current, held.sockets) = (stage(has_own), has_own.into()));
    }

    /// What may be piling up in one direction's buffers.
    pub(super) fn note_backlog(&self, direction: Direction, bytes: u64) {
        if self.backlog[direction as usize].replace(bytes) != bytes {
            self.holding.amend(|_, held| held.bytes = BASE_BYTES + self.backlog.iter().map(Cell::get).sum::<u64>());
        }
    }

    pub(super) fn note_progress(&self) {
        self.last_progress.set(Instant::recent());
    }

    pub(super) fn note_bytes(&self, direction: Direction, bytes: usize) {
        self.note_progress();
        self.record.count_bytes(&self.terms.tenant, direction, bytes as u64);
    }

    pub(super) fn note_pacing(&self, direction: Direction, until: Option<Instant>) {
        self.paced_until[direction as usize].set(until);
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
            self.record.entry().into_iter().for_each(|mut entry| entry.failure = Some(failure.label()));
        }
        self.lease.take();
    }

    /// Returns whether an HTTP/1 connection must close after this response. With part of the request unread, there
    /// is no telling where the next one would begin.
    pub(super) fn start_responding(&self, status: StatusCode, may_stay: bool) -> bool {
        self.phase.set(Phase::Responding);
        self.note_progress();
        self.record.count_response(&self.terms.tenant, status, self.last_progress.get().since(self.started));
        self.is_tunnel.set(status == StatusCode::SWITCHING_PROTOCOLS);
        let (worker, peer) = (&self.client.payer.worker, &self.client.peer);
        let is_evicted = worker.draining().is_some_and(|drain| !drain.has_heir || peer.over_tls)
            || !worker.tables().router.is_open(peer.gate);
        self.is_last.set(!may_stay || self.upload.get() != Upload::Complete || is_evicted);
        self.is_last.get()
    }

    fn next_timeout(&self) -> Option<(Deadline, Failure)> {
        let mut timeouts = self.terms.timeouts();
        let is_at_backend = self.lease.borrow().is_some() || matches!(self.phase.get(), Phase::Connecting { .. });
        if let Some(limit) = self.filters.timeout(is_at_backend).filter(|_| !self.is_tunnel.get())
            && (timeouts.total.is_zero() || limit < timeouts.total)
        {
            timeouts.total = limit;
        }
        let run = |start, pick, failure| deadline(&timeouts, start, pick).map(|deadline| (deadline, failure));
        // Waiting for bandwidth is not idleness.
        let idle_since = self.paced_until.iter().filter_map(Cell::get).fold(self.last_progress.get(), Instant::max);
        let idle = |failure| run(idle_since, |timeouts| timeouts.stream_idle, failure);
        let response = |since| run(since, |timeouts| timeouts.response_header, Failure::ResponseTimeout);
        let running = match self.phase.get() {
            Phase::Connecting { since } => [run(since, |timeouts| timeouts.connect, Failure::ConnectTimeout), None],
            Phase::Sending => {
                let client_stalled = self.upload.get() == Upload::WaitingForClient;
                // The backend's task ends this phase without waking the supervisor, which must be back by then.
                [
                    idle(if client_stalled { Failure::BodyTimeout } else { Failure::StreamIdle }),
                    response(Instant::recent()),
                ]
            }
            Phase::Waiting { since } => [response(since), None],
            Phase::Responding | Phase::Responded => [idle(Failure::StreamIdle), None],
        };
        let total = run(self.started, |timeouts| timeouts.total, Failure::TotalTimeout).filter(|_| !self.failed.get());
        total.into_iter().chain(running.into_iter().flatten()).min_by_key(|(deadline, _)| *deadline)
    }
}
