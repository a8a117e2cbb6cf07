//! One worker thread: its own runtime, listeners, tables and pools. It shares nothing that it must lock.

mod accept;
mod crew;
mod report;
mod tables;
mod tenant;

use std::cell::{Cell, Ref, RefCell};
use std::io;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use evenkeel_runtime::{Executor, Instant, rouse_all, spawn};
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::crew::{Colleague, Mailbox};
pub(crate) use self::report::{Report, Stake, TenantReport};
pub(crate) use self::tables::{Tables, Update};
pub(crate) use self::tenant::{Tenant, Terms, Tuning, deadline};
use crate::limits::Quota;
use crate::observe::AccessLog;
use crate::tls::Identity;

/// What never changes while the process runs.
pub(crate) struct Fixtures {
    /// Answers handshakes for which there is no certificate at all.
    pub(crate) self_signed: Identity,
    pub(crate) https_port: Option<u16>,
    pub(crate) crew: Vec<Colleague>,
    pub(crate) access_log: AccessLog,
    pub(crate) unrouted_quota: Arc<Quota>,
}

pub(crate) struct Worker {
    pub(crate) fixtures: Arc<Fixtures>,
    index: usize,
    tables: RefCell<Tables>,
    draining: Cell<bool>,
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
            if let Err(error) = run(index, fixtures, mailbox, inbox) {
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
            draining: Cell::new(false),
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

    pub(crate) fn listen(self: &Rc<Self>, listener: std::net::TcpListener, over_tls: bool) -> io::Result<()> {
        spawn(None, accept::accept(self.clone(), listener.try_into()?, over_tls));
        Ok(())
    }

    pub(crate) fn start_draining(&self) {
        self.draining.set(true);
        rouse_all();
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.get()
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
