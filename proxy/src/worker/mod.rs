//! One worker thread: its own runtime, listeners, tables and pools. It shares nothing that it must lock.

mod accept;
mod tables;
mod tenant;

use std::cell::{Cell, Ref, RefCell};
use std::io;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use evenkeel_config::Name;
use evenkeel_runtime::{Executor, Usage, rouse_all, spawn};
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::tables::{Tables, Update};
pub(crate) use self::tenant::{Tenant, Terms, deadline};
use crate::failure::Failure;
use crate::tls::Identity;

/// What never changes while the process runs.
#[derive(Clone)]
pub(crate) struct Fixtures {
    /// Answers handshakes for which there is no certificate at all.
    pub(crate) self_signed: Identity,
    pub(crate) https_port: Option<u16>,
}

pub(crate) struct Worker {
    pub(crate) fixtures: Fixtures,
    tables: RefCell<Tables>,
    draining: Cell<bool>,
    connections: Cell<usize>,
}

/// Work for a worker to do between two turns.
type Command = Box<dyn FnOnce(&Rc<Worker>) + Send>;

/// The control side's end of a worker. The worker stops when this is dropped.
pub(crate) struct Handle {
    commands: mpsc::Sender<Command>,
}

pub(crate) struct TenantReport {
    pub(crate) name: Name,
    pub(crate) weight: u32,
    pub(crate) usage: Usage,
    pub(crate) failures: [u64; Failure::ALL.len()],
}

/// A worker, held by one client connection for as long as that is open.
pub(crate) struct Counted(Rc<Worker>);

impl Handle {
    pub(crate) fn start(index: usize, fixtures: Fixtures) -> io::Result<Self> {
        let (commands, inbox) = mpsc::channel(64);
        std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
            if let Err(error) = run(fixtures, inbox) {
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

fn run(fixtures: Fixtures, mut inbox: mpsc::Receiver<Command>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build_local(Default::default())?;
    runtime.block_on(async {
        let mut executor = tokio::task::spawn_local(Executor::new()?.run());
        let tables = RefCell::new(Tables::new());
        let worker = Rc::new(Worker { fixtures, tables, draining: Cell::new(false), connections: Cell::new(0) });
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
    pub(crate) fn apply(&self, updates: &Arc<[Update]>) {
        let mut tables = self.tables.borrow_mut();
        updates.iter().for_each(|update| tables.apply(update));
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

    pub(crate) fn report(&self) -> Vec<TenantReport> {
        let tables = self.tables();
        let report = |tenant: &Rc<Tenant>| TenantReport {
            name: tenant.name.clone(),
            weight: tenant.account.budget().weight,
            usage: tenant.account.usage(),
            failures: tenant.failures(),
        };
        tables.tenants.values().chain([&tables.unrouted]).map(report).collect()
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
