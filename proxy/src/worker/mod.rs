//! One worker thread: its own runtime, listeners, tables and pools. It shares nothing that it must lock.

mod accept;
mod crew;
mod report;
mod signer;
mod tables;
mod tenant;

use std::cell::{Cell, Ref, RefCell};
use std::io;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_runtime::{Executor, Instant, Task, rouse_all, spawn};
use foldhash::HashMap;
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::crew::{Colleague, Mailbox};
pub(crate) use self::report::{Report, Stake, TenantReport};
use self::signer::Signer;
pub(crate) use self::tables::{Tables, Update};
pub(crate) use self::tenant::{Tenant, Terms, Tuning, deadline};
use crate::client::{Door, Parcel};
use crate::limits::Quota;
use crate::observe::AccessLog;
use crate::recycler::recycling;
use crate::tls::Identity;

/// What never changes while the process runs.
pub(crate) struct Fixtures {
    /// Answers handshakes for which there is no certificate at all.
    pub(crate) self_signed: Identity,
    /// The one that clients dial.
    pub(crate) https_port: Option<u16>,
    pub(crate) crew: Vec<Colleague>,
    pub(crate) access_log: AccessLog,
    pub(crate) unrouted_quota: Arc<Quota>,
    /// Connections on their way to another process. Each is an open socket, which bounds them.
    pub(crate) outbox: mpsc::UnboundedSender<Parcel>,
}

/// How a worker is to let its connections go.
#[derive(Clone, Copy)]
pub(crate) struct Drain {
    /// Another proxy is there to take the plaintext ones.
    pub(crate) has_heir: bool,
    pub(crate) closes_listeners: bool,
    pub(crate) began: Instant,
    /// An idle connection gets this long for one more request, whose response can ask the client to close.
    pub(crate) idle_time: Duration,
}

pub(crate) struct Worker {
    pub(crate) fixtures: Arc<Fixtures>,
    index: usize,
    signer: RefCell<Option<Signer>>,
    tables: RefCell<Tables>,
    /// By port.
    acceptors: RefCell<HashMap<u16, Vec<Task>>>,
    draining: Cell<Option<Drain>>,
    connections: Cell<usize>,
    requests: Cell<u64>,
    next_rebalance: Cell<Instant>,
}

/// Work for a worker to do between two turns.
type Command = Box<dyn FnOnce(&Rc<Worker>) + Send>;

/// The control side's end of a worker. The worker stops when this is dropped.
pub(crate) struct Handle {
    commands: mpsc::Sender<Command>,
}

/// A worker, held by one client connection for as long as that is open.
pub(crate) struct Counted(Rc<Worker>);

impl Handle {
    pub(crate) fn start(index: usize, fixtures: Arc<Fixtures>, mailbox: Mailbox) -> io::Result<Self> {
        let (commands, inbox) = mpsc::channel(64);
        std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
            if let Err(error) = recycling(|| run(index, fixtures, mailbox, inbox)) {
                tracing::error!(%error, "a worker cannot run");
            }
        })?;
        Ok(Self { commands })
    }

    /// `None` when the worker has died.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Rc<Worker>) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.commands.send(Box::new(|worker| drop(reply.send(question(worker))))).await.ok()?;
        answer.await.ok()
    }

    pub(crate) async fn died(&self) {
        self.commands.closed().await;
    }
}

fn run(index: usize, fixtures: Arc<Fixtures>, mailbox: Mailbox, mut inbox: mpsc::Receiver<Command>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build_local(Default::default())?;
    runtime.block_on(async {
        let mut executor = tokio::task::spawn_local(Executor::new(fixtures.crew[index].pulse.clone())?.run());
        let worker = Rc::new(Worker {
            tables: RefCell::new(Tables::new(&fixtures)),
            fixtures,
            index,
            signer: RefCell::new(Signer::start(index)),
            acceptors: Default::default(),
            draining: Cell::new(None),
            connections: Cell::new(0),
            requests: Cell::new(0),
            next_rebalance: Cell::default(),
        });
        spawn(None, accept::receive(worker.clone(), mailbox));
        loop {
            tokio::select! {
                command = inbox.recv() => match command {
                    Some(command) => command(&worker),
                    None => return Ok(()),
                },
                outcome = &mut executor => return Ok(outcome?),
            }
        }
    })
}

impl Worker {
    /// Never held across an await.
    pub(crate) fn tables(&self) -> Ref<'_, Tables> {
        self.tables.borrow()
    }

    /// No request sees half of these.
    pub(crate) fn apply(&self, updates: &[Update]) {
        self.tables.borrow_mut().apply(updates);
    }

    /// These replace the port's earlier listeners.
    pub(crate) fn listen(
        self: &Rc<Self>,
        port: u16,
        listeners: Vec<std::net::TcpListener>,
        door: Door,
    ) -> io::Result<()> {
        let accept =
            |listener: std::net::TcpListener| Ok(spawn(None, accept::accept(self.clone(), listener.try_into()?, door)));
        let acceptors = listeners.into_iter().map(accept).collect::<io::Result<_>>()?;
        let earlier = self.acceptors.borrow_mut().insert(port, acceptors);
        earlier.into_iter().flatten().for_each(Task::cancel);
        Ok(())
    }

    pub(crate) fn drain(&self, drain: Drain) {
        self.draining.set(Some(drain));
        rouse_all();
    }

    pub(crate) fn draining(&self) -> Option<Drain> {
        self.draining.get()
    }

    pub(crate) fn has_heir(&self) -> bool {
        self.draining().is_some_and(|drain| drain.has_heir)
    }

    pub(crate) fn connections(&self) -> usize {
        self.connections.get()
    }

    pub(crate) fn count_request(&self) {
        self.requests.update(|count| count + 1);
    }

    fn count_connection(self: &Rc<Self>) -> Counted {
        self.connections.update(|count| count + 1);
        Counted(self.clone())
    }
}

impl Deref for Counted {
    type Target = Worker;

    fn deref(&self) -> &Worker {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.connections.update(|count| count - 1);
    }
}
