//! An HTTP/1 connection to a backend. Its own task drives it, and puts it in the pool whenever it is fit for more.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::Poll;

use evenkeel_runtime::{Alarm, Instant, Task, current_task, spawn};
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::sync::oneshot;

use super::{Endpoint, LINK_BYTES};
use crate::client::MAX_HEAD;
use crate::exchange::RequestBody;
use crate::limits::{Held, Holding, Stage};
use crate::transport::Stream;
use crate::worker::{Terms, deadline};

/// Unused connections that one worker keeps to one endpoint.
const MAX_IDLE: usize = 1024;

pub(super) struct Link {
    pub(super) sender: RefCell<SendRequest<RequestBody>>,
    pub(super) upgrade: RefCell<Option<oneshot::Sender<Stream>>>,
    /// Those of its latest request.
    terms: RefCell<Terms>,
    state: Cell<State>,
    finished_requests: Cell<u64>,
    driver: Cell<Option<Task>>,
    /// While it is pooled. An exchange answers for the one that it uses.
    holding: Holding,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Busy,
    Idle { since: Instant },
    Closed,
}

/// One request's use of a link.
pub(super) struct Slot {
    pub(super) link: Rc<Link>,
    earlier_requests: u64,
}

/// Keeps the pool free of dead links, however their tasks end.
struct Driver {
    link: Rc<Link>,
    endpoint: Weak<Endpoint>,
}

pub(super) fn reuse(endpoint: &Endpoint, terms: &Terms) -> Option<Slot> {
    let link = endpoint.idle.borrow_mut().pop_back()?;
    link.state.set(State::Busy);
    link.holding.release();
    link.terms.replace(terms.clone());
    Some(Slot { earlier_requests: link.finished_requests.get(), link })
}

pub(super) async fn start(endpoint: &Rc<Endpoint>, stream: Stream, terms: &Terms) -> hyper::Result<Slot> {
    let (sender, connection) =
        Builder::new().max_header_size(MAX_HEAD).max_buf_size(2 * MAX_HEAD).handshake(TokioIo::new(stream)).await?;
    let link = Rc::new(Link {
        sender: RefCell::new(sender),
        upgrade: RefCell::default(),
        terms: RefCell::new(terms.clone()),
        state: Cell::new(State::Busy),
        finished_requests: Cell::new(0),
        driver: Cell::new(None),
        holding: Holding::default(),
    });
    let driver = Driver { link: link.clone(), endpoint: Rc::downgrade(endpoint) };
    spawn(Some(&terms.tenant.account), driver.run(connection));
    Ok(Slot { link, earlier_requests: 0 })
}

impl Link {
    pub(super) fn close(&self) {
        self.state.set(State::Closed);
        if let Some(driver) = self.driver.get() {
            driver.wake();
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.link.finished_requests.get() == self.earlier_requests {
            self.link.close();
        }
    }
}

impl Driver {
    async fn run(self, mut connection: Connection<TokioIo<Stream>, RequestBody>) {
        let link = &self.link;
        link.driver.set(Some(current_task()));
        let driving = poll_fn(|cx| {
            if link.state.get() == State::Closed {
                return Poll::Ready(false);
            }
            match connection.poll_without_shutdown(cx) {
                Poll::Pending if link.state.get() == State::Busy && link.sender.borrow().is_ready() && !self.rest() => {
                    Poll::Ready(false)
                }
                polled => polled.map(|outcome| outcome.is_ok()),
            }
        });
        let idle_deadline = || match link.state.get() {
            State::Idle { since } => deadline(&link.terms.borrow().timeouts(), since, |timeouts| timeouts.backend_idle),
            State::Busy | State::Closed => None,
        };
        if Alarm::default().limit(idle_deadline, driving).await == Some(true)
            && let Some(upgrade) = link.upgrade.take()
        {
            let parts = connection.into_parts();
            let mut stream = parts.io.into_inner();
            stream.put_back(&parts.read_buf);
            let _ = upgrade.send(stream);
        }
    }

    /// Returns whether the pool has a place for it.
    fn rest(&self) -> bool {
        self.link.finished_requests.update(|requests| requests + 1);
        self.link.upgrade.take();
        let endpoint = self.endpoint.upgrade().filter(|endpoint| endpoint.idle.borrow().len() < MAX_IDLE);
        let Some(endpoint) = endpoint else { return false };
        self.link.state.set(State::Idle { since: Instant::now() });
        self.link.holding.set(
            &self.link.terms.borrow().tenant,
            current_task(),
            Stage::Spare,
            Held::socket_and(LINK_BYTES),
        );
        endpoint.idle.borrow_mut().push_back(self.link.clone());
        true
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.link.holding.release();
        self.link.upgrade.take();
        if let State::Idle { .. } = self.link.state.replace(State::Closed)
            && let Some(endpoint) = self.endpoint.upgrade()
        {
            endpoint.idle.borrow_mut().retain(|other| !Rc::ptr_eq(other, &self.link));
        }
    }
}
