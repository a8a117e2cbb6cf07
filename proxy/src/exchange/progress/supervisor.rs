//! The task's side of an exchange: it enforces the timeouts, and ends the exchange when the task ends.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use evenkeel_runtime::{Alarm, Instant, spawn};

use super::{Exchange, Phase};
use crate::client::Client;
use crate::exchange::valve::Valve;
use crate::transport::Stream;
use crate::worker::{Tenant, Terms};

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
    /// Runs `work` on a task of its own, as an exchange with the same tenant and timeouts and no client to answer.
    pub(in crate::exchange) fn detach(&self, work: impl AsyncFnOnce(Rc<Self>) + 'static) {
        let exchange = Rc::new(Self::new(self.client.clone(), self.terms.clone().into(), true));
        spawn(Some(&self.terms.tenant.account), async move {
            exchange.start_holding(true);
            let (supervisor, mut work, mut alarm) =
                (Supervisor(exchange.clone()), pin!(work(exchange)), Alarm::default());
            poll_fn(|cx| {
                while work.as_mut().poll(cx).is_pending() {
                    match supervisor.check(&mut alarm) {
                        Verdict::Wait => return Poll::Pending,
                        Verdict::PollAgain => {}
                        Verdict::Abort => break,
                    }
                }
                Poll::Ready(())
            })
            .await;
        });
    }
}

impl Supervisor {
    pub(in crate::exchange) fn new(exchange: Rc<Exchange>) -> Self {
        Self(exchange)
    }

    /// For one that another process has handed over, with its `times`.
    pub(crate) fn of_tunnel(client: &Rc<Client>, terms: Terms, [started, last_progress]: [Instant; 2]) -> Self {
        let exchange = Exchange {
            started,
            last_progress: last_progress.into(),
            phase: Phase::Responded.into(),
            ..Exchange::new(client.clone(), terms.into(), true)
        };
        exchange.start_holding(true);
        Self(Rc::new(exchange))
    }

    /// When it began, and when it last made progress.
    pub(crate) fn times(&self) -> [Instant; 2] {
        [self.0.started, self.0.last_progress.get()]
    }

    pub(crate) fn terms(&self) -> &Terms {
        &self.0.terms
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
        self.0.phase.get() == Phase::Responded && !self.is_finishing_upload()
    }

    pub(crate) fn is_finishing_upload(&self) -> bool {
        self.0.phase.get() == Phase::Responded && self.0.is_sending.get() && self.0.lease.borrow().is_some()
    }

    pub(crate) fn is_last(&self) -> bool {
        self.0.is_last.get()
    }

    pub(crate) fn note_progress(&self) {
        self.0.note_progress();
    }

    /// By direction.
    pub(crate) fn bytes_moved(&self) -> [u64; 2] {
        self.0.record.bytes()
    }

    /// How many of a tunnel's `wanted` bytes may pass now.
    pub(crate) fn poll_pass(&self, valve: &mut Valve, wanted: usize) -> Poll<usize> {
        valve.poll_pass(&self.0, wanted)
    }

    pub(crate) fn note_backlog(&self, valve: &Valve, is_backed_up: bool) {
        valve.note_backlog(&self.0, is_backed_up);
    }

    pub(crate) fn take_tunnel(&self) -> Option<Stream> {
        self.0.tunnel.take()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let exchange = &self.0;
        exchange.lease.take();
        exchange.holding.release();
        exchange.end_flight();
        let log = &exchange.client.payer.worker.fixtures.access_log;
        exchange.record.finish(&exchange.terms.tenant, log, || Instant::now().since(exchange.started));
    }
}
