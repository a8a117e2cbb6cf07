//! One connection, and its place in the pool. Its own task sends a request's body, and watches it while it is unused.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::io;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use evenkeel_runtime::{Alarm, Deadline, Instant, Task, spawn};

use super::upload::{Ending, Upload};
use crate::backend::Endpoint;
use crate::limits::{Held, Holding, Stage};
use crate::transport::{Stream, Transport};
use crate::worker::{Terms, deadline};

/// Unused connections that one worker keeps to one endpoint.
const MAX_IDLE: usize = 1024;
/// Estimates of an unused connection's memory, without TLS and with it.
const IDLE_BYTES: [u64; 2] = [2 << 10, 16 << 10];

pub(in crate::backend) struct Link {
    /// `None` once it is closed.
    stream: RefCell<Option<Stream>>,
    endpoint: Weak<Endpoint>,
    /// Those of its latest request.
    terms: RefCell<Terms>,
    state: Cell<State>,
    finished_requests: Cell<u64>,
    upload: Cell<Option<Box<Upload>>>,
    /// Whoever waits for the response while a body is being sent.
    reader: Cell<Option<Waker>>,
    keeper: OnceCell<(Task, Waker)>,
    /// When its task is to wake, if it is.
    watched_until: Cell<Option<Deadline>>,
    /// While it is pooled. An exchange answers for the one that it uses.
    holding: Holding,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Busy,
    /// Of the request and the response, one is over.
    HalfDone {
        is_reusable: bool,
    },
    Idle {
        since: Instant,
    },
}

/// One request's use of a link.
pub(in crate::backend) struct Slot {
    pub(in crate::backend) link: Rc<Link>,
    earlier_requests: u64,
}

/// Keeps the pool free of dead links, however their tasks end.
struct Keeper(Rc<Link>);

pub(in crate::backend) fn reuse(endpoint: &Endpoint, terms: &Terms) -> Option<Slot> {
    loop {
        let link = endpoint.idle.borrow_mut().pop_back()?;
        link.state.set(State::Busy);
        link.holding.release();
        // The backend may have closed it, with its task yet to have a turn.
        if link.is_quiet() {
            link.terms.replace(terms.clone());
            return Some(Slot { earlier_requests: link.finished_requests.get(), link });
        }
        link.close();
    }
}

pub(in crate::backend) fn start(endpoint: &Rc<Endpoint>, stream: Stream, terms: &Terms) -> Slot {
    let link = Rc::new(Link {
        stream: RefCell::new(Some(stream)),
        endpoint: Rc::downgrade(endpoint),
        terms: RefCell::new(terms.clone()),
        state: Cell::new(State::Busy),
        finished_requests: Cell::new(0),
        upload: Cell::new(None),
        reader: Cell::new(None),
        keeper: OnceCell::new(),
        watched_until: Cell::new(None),
        holding: Holding::default(),
    });
    let (keeper, mut alarm) = (Keeper(link.clone()), Alarm::default());
    let task = spawn(Some(&terms.tenant.account), poll_fn(move |cx| keeper.poll(&mut alarm, cx)));
    link.keeper.get_or_init(|| (task, task.waker()));
    Slot { link, earlier_requests: 0 }
}

impl Link {
    pub(in crate::backend) fn close(&self) {
        self.take_stream();
    }

    pub(in crate::backend) fn take_stream(&self) -> Option<Stream> {
        let stream = self.stream.take()?;
        self.wake_keeper();
        self.reader.take().into_iter().for_each(Waker::wake);
        Some(stream)
    }

    pub(super) fn poll_stream<T>(&self, work: impl FnOnce(&mut Stream) -> Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        self.stream.borrow_mut().as_mut().map_or(Poll::Ready(Err(io::ErrorKind::NotConnected.into())), work)
    }

    /// The caller is also woken if the request's body breaks off.
    pub(super) fn poll_read<T>(
        &self,
        cx: &mut Context<'_>,
        work: impl FnOnce(&mut Stream, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let polled = self.poll_stream(|stream| work(stream, cx));
        self.reader.set((polled.is_pending() && self.state.get() == State::Busy).then(|| cx.waker().clone()));
        polled
    }

    /// If that many bytes have been read already.
    pub(super) fn take_unread(&self, length: u64) -> Option<Bytes> {
        let mut stream = self.stream.borrow_mut();
        let unread = &mut stream.as_mut()?.unread;
        (length <= unread.len() as u64).then(|| unread.split_to(length as usize))
    }

    /// It has been used before, and its backend has since closed it or spoken out of turn.
    pub(super) fn has_gone_stale(&self) -> bool {
        self.finished_requests.get() > 0 && !self.is_quiet()
    }

    /// What cannot be sent at once is left to the link's own task.
    pub(super) fn begin_upload(self: &Rc<Self>, upload: Box<Upload>, cx: &mut Context<'_>) {
        if self.poll_upload(upload, cx).is_pending() {
            self.wake_keeper();
        }
    }

    fn poll_upload(self: &Rc<Self>, mut upload: Box<Upload>, cx: &mut Context<'_>) -> Poll<()> {
        match upload.poll(self, cx) {
            Poll::Pending if self.state.get() == State::Busy || self.is_quiet() => {
                self.upload.set(Some(upload));
                return Poll::Pending;
            }
            Poll::Pending | Poll::Ready(Ending::Broken) => self.close(),
            Poll::Ready(ending) => self.finish_half(matches!(ending, Ending::Sent)),
        }
        Poll::Ready(())
    }

    pub(super) fn finish_response(self: &Rc<Self>, keeps_alive: bool) {
        if !keeps_alive {
            return self.close();
        }
        if self.state.get() == State::Busy {
            // The body is still being sent, and now nobody else would notice the backend leave.
            self.wake_keeper();
        }
        self.finish_half(true);
    }

    /// The request has been sent, or the response has been read.
    pub(super) fn finish_half(self: &Rc<Self>, is_reusable: bool) {
        match self.state.replace(State::HalfDone { is_reusable }) {
            State::Busy => {}
            State::HalfDone { is_reusable: true } if is_reusable && self.rest() => {}
            _ => self.close(),
        }
    }

    /// Returns whether it is back in the pool.
    fn rest(self: &Rc<Self>) -> bool {
        let endpoint = self.endpoint.upgrade().filter(|endpoint| endpoint.idle.borrow().len() < MAX_IDLE);
        let (Some(endpoint), Some((task, _))) = (endpoint, self.keeper.get()) else { return false };
        let over_tls = match &mut *self.stream.borrow_mut() {
            Some(Stream { unread, transport }) if unread.is_empty() => {
                *unread = Bytes::new();
                matches!(transport, Transport::Tls(_))
            }
            // Whatever follows a response would be taken for the next one.
            _ => return false,
        };
        self.finished_requests.update(|requests| requests + 1);
        self.state.set(State::Idle { since: Instant::recent() });
        self.holding.set(
            &self.terms.borrow().tenant,
            *task,
            Stage::Spare,
            Held::socket_and(IDLE_BYTES[usize::from(over_tls)]),
        );
        let is_watched =
            self.idle_deadline().is_none_or(|due| self.watched_until.get().is_some_and(|until| until <= due));
        if !(is_watched && self.is_quiet()) {
            task.wake();
        }
        endpoint.idle.borrow_mut().push_back(self.clone());
        true
    }

    /// If so, its task will be woken when that changes.
    fn is_quiet(&self) -> bool {
        let (mut stream, Some((_, waker))) = (self.stream.borrow_mut(), self.keeper.get()) else { return false };
        stream.as_mut().is_some_and(|stream| stream.is_quiet(&mut Context::from_waker(waker)))
    }

    fn idle_deadline(&self) -> Option<Deadline> {
        let State::Idle { since } = self.state.get() else { return None };
        deadline(&self.terms.borrow().timeouts(), since, |timeouts| timeouts.backend_idle)
    }

    fn wake_keeper(&self) {
        self.keeper.get().into_iter().for_each(|(task, _)| task.wake());
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.link.finished_requests.get() == self.earlier_requests {
            self.link.close();
        }
    }
}

impl Keeper {
    fn poll(&self, alarm: &mut Alarm, cx: &mut Context<'_>) -> Poll<()> {
        let link = &self.0;
        if let Some(upload) = link.upload.take().filter(|_| link.stream.borrow().is_some()) {
            let _ = link.poll_upload(upload, cx);
        }
        let deadline = link.idle_deadline();
        link.watched_until.set(deadline);
        let is_over = match link.state.get() {
            State::Idle { .. } => {
                link.poll_stream(|stream| stream.poll_fill(cx)).is_ready()
                    || deadline.is_some_and(|due| alarm.has_rung(due))
            }
            _ => link.stream.borrow().is_none(),
        };
        if is_over { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let link = &self.0;
        link.holding.release();
        link.upload.take();
        link.close();
        if let (State::Idle { .. }, Some(endpoint)) = (link.state.get(), link.endpoint.upgrade()) {
            endpoint.idle.borrow_mut().retain(|other| !Rc::ptr_eq(other, link));
        }
    }
}
