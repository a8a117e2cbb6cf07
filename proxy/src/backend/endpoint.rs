use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use evenkeel_core::failure::Failure;
use evenkeel_runtime::Instant;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{BackendConfig, http1, http2};
use crate::net::pressure::Descriptor;
use crate::net::{Socket, Stream, Transport, tune};

const SET_ASIDE: Duration = Duration::from_secs(10);
/// One request may be at fault for a broken exchange, so it takes this many in a row to blame the endpoint.
const MAX_STRIKES: u8 = 3;

/// One address of a backend, on one worker.
pub(crate) struct Endpoint {
    pub(crate) address: SocketAddr,
    pub(super) config: BackendConfig,
    pub(super) in_flight: Cell<usize>,
    /// Newest last. The newest is used first, so that the ones not needed reach their timeout.
    pub(super) idle: RefCell<VecDeque<Rc<http1::Connection>>>,
    pub(super) multiplexed: RefCell<Vec<Rc<http2::Connection>>>,
    strikes: Cell<u8>,
    set_aside_until: Cell<Option<Instant>>,
}

impl Endpoint {
    pub(super) fn new(address: SocketAddr, config: &BackendConfig) -> Rc<Self> {
        let config = config.without_addresses();
        Rc::new(Self {
            address,
            config,
            in_flight: Cell::new(0),
            idle: RefCell::default(),
            multiplexed: RefCell::default(),
            strikes: Cell::new(0),
            set_aside_until: Cell::new(None),
        })
    }

    pub(crate) fn set_aside(&self) {
        self.set_aside_until.set(Some(Instant::now() + SET_ASIDE));
    }

    pub(super) fn is_set_aside(&self) -> bool {
        self.set_aside_until.get().is_some_and(|until| Instant::now() < until)
    }

    pub(super) fn note_answer(&self) {
        self.strikes.set(0);
        self.set_aside_until.set(None);
    }

    pub(super) fn note_no_answer(&self) {
        self.strikes.update(|strikes| strikes.saturating_add(1));
        if self.strikes.get() >= MAX_STRIKES {
            self.set_aside();
        }
    }

    pub(super) async fn open(&self) -> Result<Stream, Failure> {
        let blame = |failure| {
            move |error: io::Error| {
                tracing::debug!(endpoint = %self.address, %error, "cannot connect");
                failure
            }
        };
        let descriptor = Descriptor::reserve().await;
        let socket = TcpStream::connect(self.address).await.map_err(blame(Failure::ConnectFailed))?;
        tune((&socket).into()).map_err(blame(Failure::ConnectFailed))?;
        let socket = Socket::new(socket, descriptor);
        let Some((_, connector)) = &self.config.tls else {
            return Ok(Stream::new(Transport::Plain(socket)));
        };
        let handshake = TlsConnector::from(connector.config.clone()).connect(connector.server_name.clone(), socket);
        let tls = handshake.await.map_err(blame(Failure::BackendTls))?;
        Ok(Stream::new(Transport::Tls(Box::new(tls.into()))))
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        for connection in self.idle.take() {
            connection.close();
        }
        for connection in self.multiplexed.take() {
            connection.retire();
        }
    }
}
