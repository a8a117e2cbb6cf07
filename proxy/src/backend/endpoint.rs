use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;

use dlv_list::VecList;
use evenkeel_core::health::{Fitness, Health};
use evenkeel_runtime::Instant;
use tokio::io::AsyncWriteExt;

use super::{BackendConfig, BackendError, handshake, http1, http2};
use crate::net::pressure::Descriptor;
use crate::net::{Socket, Stream, Transport};
use crate::tenant::Tenant;

/// One address of a backend, on one worker.
pub(crate) struct Endpoint {
    pub(crate) address: SocketAddr,
    pub(super) config: BackendConfig,
    pub(super) in_flight: Cell<usize>,
    /// Newest last. The newest is used first, so that the ones not needed reach their timeout.
    pub(super) idle: RefCell<VecList<Rc<http1::Connection>>>,
    pub(super) multiplexed: http2::Pool,
    pub(super) health: RefCell<Health>,
}

impl Endpoint {
    pub(super) fn new(address: SocketAddr, config: &BackendConfig) -> Rc<Self> {
        let config = config.without_addresses();
        Rc::new(Self {
            address,
            config,
            in_flight: Cell::new(0),
            idle: RefCell::default(),
            multiplexed: http2::Pool::default(),
            health: RefCell::default(),
        })
    }

    #[inline]
    pub(super) fn fitness(&self) -> Fitness {
        self.health.borrow().fitness(Instant::recent())
    }

    /// `preamble` goes first, before any TLS.
    pub(super) async fn open(&self, tenant: &Tenant, preamble: &[u8]) -> Result<Stream, BackendError> {
        let descriptor = Descriptor::reserve().await;
        let mut socket = Socket::connect(self.address, descriptor).await.map_err(BackendError::of_connect)?;
        socket.write_all(preamble).await.map_err(BackendError::of_connect)?;
        match &self.config.tls {
            Some((_, connector)) => handshake::run(connector, socket, tenant).await,
            None => Ok(Stream::new(Transport::Plain(socket))),
        }
    }
}

/// Each connection is closed by its own task, and so on its tenant's time.
impl Drop for Endpoint {
    fn drop(&mut self) {
        for connection in self.idle.take() {
            connection.wake_watcher();
        }
    }
}
