//! An HTTP/2 connection to a backend, shared by one tenant's requests on one worker.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::Poll;

use evenkeel_runtime::{Alarm, Instant, Task, current_task, spawn};
use hyper::client::conn::http2::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;

use super::Endpoint;
use crate::client::MAX_HEAD;
use crate::exchange::RequestBody;
use crate::limits::{Held, Holding, Stage};
use crate::transport::Stream;
use crate::worker::{Tenant, Terms, deadline};

/// Past this, or the backend's own limit, another connection is opened: a request never queues behind long streams.
const MAX_STREAMS: usize = 100;
const STREAM_WINDOW: u32 = 256 << 10;
/// An estimate of what a connection with no request keeps in buffers.
const LINK_BYTES: u64 = 32 << 10;

pub(super) struct Link {
    pub(super) sender: RefCell<SendRequest<RequestBody>>,
    terms: RefCell<Terms>,
    streams: Cell<usize>,
    capacity: Cell<usize>,
    idle_since: Cell<Instant>,
    is_retired: Cell<bool>,
    driver: Cell<Option<Task>>,
    holding: Rc<Holding>,
}

/// One stream's place on a link.
pub(super) struct Slot {
    pub(super) link: Rc<Link>,
}

#[derive(Clone)]
struct Spawner {
    tenant: Rc<Tenant>,
    /// For the first task that hyper spawns, which owns the socket.
    holding: Rc<Cell<Option<Rc<Holding>>>>,
}

struct ReleasedOnDrop(Rc<Holding>);

pub(super) fn reuse(endpoint: &Endpoint, terms: &Terms) -> Option<Slot> {
    let has_room = |link: &&Rc<Link>| {
        !link.is_retired.get() && link.streams.get() < link.capacity.get() && link.sender.borrow().is_ready()
    };
    let link = endpoint.multiplexed.borrow().iter().find(has_room)?.clone();
    link.terms.replace(terms.clone());
    link.streams.update(|streams| streams + 1);
    link.holding.amend(|stage, _| *stage = Stage::Carrying);
    Some(Slot { link })
}

pub(super) async fn start(endpoint: &Rc<Endpoint>, stream: Stream, terms: &Terms) -> hyper::Result<Slot> {
    let holding = Rc::<Holding>::default();
    let spawner = Spawner { tenant: terms.tenant.clone(), holding: Rc::new(Cell::new(Some(holding.clone()))) };
    let (sender, connection) = Builder::new(spawner)
        // Until the backend has stated its limit, only the first request uses the connection.
        .initial_max_send_streams(1)
        .initial_stream_window_size(STREAM_WINDOW)
        // Room for every stream's window, so that clients that do not read cannot stall one that does.
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
        .max_header_list_size(MAX_HEAD as u32)
        .max_send_buf_size(MAX_HEAD)
        .handshake(TokioIo::new(stream))
        .await?;
    let link = Rc::new(Link {
        sender: RefCell::new(sender),
        terms: RefCell::new(terms.clone()),
        streams: Cell::new(1),
        capacity: Cell::new(1),
        idle_since: Cell::default(),
        is_retired: Cell::new(false),
        driver: Cell::new(None),
        holding,
    });
    endpoint.multiplexed.borrow_mut().push(link.clone());
    spawn(Some(&terms.tenant.account), drive(link.clone(), Rc::downgrade(endpoint), connection));
    Ok(Slot { link })
}

async fn drive(
    link: Rc<Link>,
    endpoint: Weak<Endpoint>,
    mut connection: Connection<TokioIo<Stream>, RequestBody, Spawner>,
) {
    link.driver.set(Some(current_task()));
    let is_idle = || link.streams.get() == 0;
    let driving = poll_fn(|cx| {
        link.capacity.set(connection.current_max_send_streams().min(MAX_STREAMS));
        if is_idle() && link.is_retired.get() { Poll::Ready(()) } else { Pin::new(&mut connection).poll(cx).map(drop) }
    });
    let idle_deadline = || {
        let timeouts = is_idle().then(|| link.terms.borrow().timeouts())?;
        deadline(&timeouts, link.idle_since.get(), |timeouts| timeouts.backend_idle)
    };
    Alarm::default().limit(idle_deadline, driving).await;
    if let Some(endpoint) = endpoint.upgrade() {
        endpoint.multiplexed.borrow_mut().retain(|other| !Rc::ptr_eq(other, &link));
    }
}

impl Link {
    /// Its streams run to their end, and then it closes.
    pub(super) fn retire(&self) {
        self.is_retired.set(true);
        self.wake();
    }

    /// By its first answer a backend has stated its stream limit, which the link's task then reads.
    pub(super) fn note_answer(&self) {
        if self.capacity.get() == 1 {
            self.wake();
        }
    }

    fn wake(&self) {
        if let Some(driver) = self.driver.get() {
            driver.wake();
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.link.streams.update(|streams| streams - 1);
        if self.link.streams.get() == 0 {
            self.link.idle_since.set(Instant::now());
            self.link.holding.amend(|stage, _| *stage = Stage::Spare);
            self.link.wake();
        }
    }
}

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, work: F) {
        let Some(holding) = self.holding.take() else {
            spawn(Some(&self.tenant.account), work);
            return;
        };
        let guard = ReleasedOnDrop(holding.clone());
        let task = spawn(Some(&self.tenant.account), async move {
            work.await;
            drop(guard);
        });
        holding.set(&self.tenant, task, Stage::Carrying, Held::socket_and(LINK_BYTES));
    }
}

impl Drop for ReleasedOnDrop {
    fn drop(&mut self) {
        self.0.release();
    }
}
