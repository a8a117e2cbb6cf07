//! A client's connection, from its first byte to its close.

mod account;
mod connection;
mod export;
mod handshake;
mod http1;
mod http2;
mod placement;
mod probation;
mod relayed;
mod tcp;
mod tunnel;
mod udp;

use std::cell::{Cell, Ref, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_runtime::{Instant, wake_all};
use tokio::sync::mpsc;

pub(crate) use self::connection::{Arrival, ListenerInfo, serve};
pub(crate) use self::export::{ExportRecord, ExportedConnection};
pub(crate) use self::placement::{Mailbox, WorkerHandle};
use self::probation::Probation;
pub(crate) use self::udp::serve_udp;
use crate::net::tls::Identity;
use crate::worker_config::{BaseConfig, Update, WorkerConfig};

/// What the workers share. It never changes while the process runs.
pub(crate) struct Shared {
    pub(crate) base: BaseConfig,
    /// Answers handshakes for which there is no certificate at all.
    pub(crate) self_signed: Identity,
    pub(crate) workers: Vec<WorkerHandle>,
    /// Connections on their way to another process. Each is an open socket, which bounds them.
    pub(crate) outbox: mpsc::UnboundedSender<ExportedConnection>,
}

/// How a worker is to let its connections go.
#[derive(Clone, Copy)]
pub(crate) struct Drain {
    /// Another proxy is there to take the plaintext ones.
    pub(crate) has_successor: bool,
    pub(crate) closes_listeners: bool,
    pub(crate) began: Instant,
    /// An idle connection gets this long for one more request, whose response can ask the client to close.
    pub(crate) idle_time: Duration,
}

/// What the connections of one worker share.
pub(crate) struct Server {
    pub(crate) shared: Arc<Shared>,
    pub(crate) index: usize,
    config: Rc<RefCell<WorkerConfig>>,
    pub(crate) probation: Probation,
    draining: Cell<Option<Drain>>,
    connections: Cell<usize>,
    requests: Cell<u64>,
    next_rebalance: Cell<Instant>,
}

/// A server, held by one client connection for as long as that is open.
pub(crate) struct Counted(Rc<Server>);

impl Server {
    /// On the thread of worker `index`.
    pub(crate) fn new(index: usize, shared: Arc<Shared>) -> Self {
        Self {
            config: Rc::new(RefCell::new(WorkerConfig::new(&shared.base))),
            shared,
            index,
            probation: Probation::default(),
            draining: Cell::new(None),
            connections: Cell::new(0),
            requests: Cell::new(0),
            next_rebalance: Cell::default(),
        }
    }

    /// Never held across an await.
    pub(crate) fn config(&self) -> Ref<'_, WorkerConfig> {
        self.config.borrow()
    }

    pub(crate) fn apply(&self, updates: &[Update]) {
        self.config.borrow_mut().apply(updates);
    }

    pub(crate) fn drain(&self, drain: Drain) {
        self.draining.set(Some(drain));
        wake_all();
    }

    pub(crate) fn draining(&self) -> Option<Drain> {
        self.draining.get()
    }

    pub(crate) fn connections(&self) -> usize {
        self.connections.get()
    }

    pub(crate) fn requests(&self) -> u64 {
        self.requests.get()
    }

    pub(crate) fn count_connection(self: &Rc<Self>) -> Counted {
        self.connections.update(|count| count + 1);
        Counted(self.clone())
    }

    fn count_request(&self) {
        self.requests.update(|count| count + 1);
    }

    fn has_successor(&self) -> bool {
        self.draining().is_some_and(|drain| drain.has_successor)
    }
}

impl Deref for Counted {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.connections.update(|count| count - 1);
    }
}
