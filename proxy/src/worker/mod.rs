//! One worker thread: its own scheduler, listeners, configuration and pools. It shares nothing that it must lock.

mod accept;
mod report;

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use evenkeel_config::ListenPort;
use evenkeel_core::peer::PortId;
use evenkeel_runtime::{Executor, Task, spawn};
use foldhash::HashMap;
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::report::{TenantReport, TenantUse, WorkerReport};
use crate::net::Listener;
use crate::net::udp::ListeningSocket;
use crate::server::{ListenerInfo, Mailbox, Server, Shared, serve_udp};
use crate::tenant::start_offload_threads;

pub(crate) struct Worker {
    pub(crate) server: Rc<Server>,
    /// The tasks that accept on each port, or read it.
    acceptors: RefCell<HashMap<ListenPort, Vec<Task>>>,
}

/// Work for a worker to do between two turns.
type Command = Box<dyn FnOnce(&Worker) + Send>;

/// The control side's end of a worker. The worker stops when this is dropped.
pub(crate) struct WorkerThread {
    commands: mpsc::Sender<Command>,
}

impl WorkerThread {
    pub(crate) fn start(index: usize, shared: Arc<Shared>, mailbox: Mailbox) -> io::Result<Self> {
        let (commands, inbox) = mpsc::channel(64);
        std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
            if let Err(error) = run(index, shared, mailbox, inbox) {
                tracing::error!(%error, "a worker cannot run");
            }
        })?;
        Ok(Self { commands })
    }

    /// `None` when the worker has died.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Worker) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.commands.send(Box::new(|worker| drop(reply.send(question(worker))))).await.ok()?;
        answer.await.ok()
    }

    pub(crate) async fn died(&self) {
        self.commands.closed().await;
    }
}

fn run(index: usize, shared: Arc<Shared>, mailbox: Mailbox, mut inbox: mpsc::Receiver<Command>) -> io::Result<()> {
    start_offload_threads(index)?;
    Executor::new(shared.workers[index].full_flag.clone())?.run(async {
        let worker = Worker { server: Rc::new(Server::new(index, shared)), acceptors: RefCell::default() };
        spawn(None, accept::receive(worker.server.clone(), mailbox));
        while let Some(command) = inbox.recv().await {
            command(&worker);
        }
    });
    Ok(())
}

impl Worker {
    /// These replace the port's earlier listeners.
    pub(crate) fn listen(
        &self,
        port: u16,
        listeners: Vec<std::net::TcpListener>,
        info: ListenerInfo,
    ) -> io::Result<()> {
        let mut acceptors = Vec::new();
        for listener in listeners {
            acceptors.push(spawn(None, accept::accept(self.server.clone(), Listener::new(listener)?, info)));
        }
        self.replace_acceptors(ListenPort::Port(port), acceptors);
        Ok(())
    }

    /// The same for a UDP port. Its sessions end with its earlier sockets.
    pub(crate) fn listen_for_udp(&self, id: PortId, sockets: Vec<std::net::UdpSocket>) -> io::Result<()> {
        let (mut readers, unrouted) = (Vec::new(), self.server.config().unrouted.clone());
        for socket in sockets {
            readers.push(spawn(
                Some(&unrouted.account),
                serve_udp(self.server.clone(), ListeningSocket::new(socket)?, id),
            ));
        }
        self.replace_acceptors(id.listen_port(), readers);
        Ok(())
    }

    fn replace_acceptors(&self, port: ListenPort, new: Vec<Task>) {
        let earlier = self.acceptors.borrow_mut().insert(port, new);
        for acceptor in earlier.unwrap_or_default() {
            acceptor.cancel();
        }
    }
}
