//! A backend's endpoints, the choice between them, and the connections kept to each.

mod balance;
mod endpoint;
mod error;
pub(crate) mod failures;
mod handshake;
mod http1;
mod http2;
mod liveness;
mod members;
mod pooled;
mod private;
mod wire;

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use evenkeel_config::{self as config, BackendProtocol, BackendTls};

use self::balance::Balancer;
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::error::BackendError;
use self::members::Members;
pub(crate) use self::pooled::{EndpointPick, PooledConnection, SendError};
pub(crate) use self::private::PrivateConnections;
use crate::net::tls::Connector;

/// A backend's configuration, shared by the workers.
pub(crate) struct BackendConfig {
    protocol: BackendProtocol,
    tls: Option<(Arc<BackendTls>, Connector)>,
    /// Its endpoints are sorted.
    given: Option<Arc<config::Backend>>,
}

/// A backend on one worker.
pub(crate) struct Backend {
    members: Members,
    balancer: Balancer,
    turn: Cell<usize>,
}

impl BackendConfig {
    pub(crate) fn new(backend: &Arc<config::Backend>) -> anyhow::Result<Self> {
        let connector = |tls: &BackendTls| anyhow::Ok((Arc::new(tls.clone()), Connector::new(tls, backend.protocol)?));
        let tls = backend.tls.as_ref().map(connector).transpose()?;
        Ok(Self { protocol: backend.protocol, tls, given: Some(sorted(backend)) })
    }

    /// `None` if more than the addresses differs, so that no connection could be kept.
    pub(crate) fn with_addresses_of(&self, backend: &Arc<config::Backend>) -> Option<Self> {
        let is_alike = self.given.as_ref()?.connects_like(backend);
        is_alike.then(|| Self { given: Some(sorted(backend)), ..self.without_addresses() })
    }

    pub(crate) fn addresses(&self) -> &[SocketAddr] {
        self.given.as_ref().map_or(&[], |given| &given.endpoints)
    }

    /// For an endpoint, which must not keep an old list of them alive.
    fn without_addresses(&self) -> Self {
        Self { protocol: self.protocol, tls: self.tls.clone(), given: None }
    }
}

fn sorted(backend: &Arc<config::Backend>) -> Arc<config::Backend> {
    let mut backend = backend.clone();
    if !backend.endpoints.is_sorted() {
        Arc::make_mut(&mut backend).endpoints.sort();
    }
    backend
}

impl Backend {
    pub(crate) fn new(config: Arc<BackendConfig>) -> Rc<Self> {
        Rc::new(Self {
            members: Members::new(config),
            balancer: Balancer::default(),
            turn: Cell::new(fastrand::usize(..)),
        })
    }

    pub(crate) fn count(&self) -> usize {
        self.members.count()
    }

    pub(crate) fn config(&self) -> Arc<BackendConfig> {
        self.members.config()
    }

    pub(crate) fn next_in_turn(&self) -> Option<SocketAddr> {
        self.turn.update(|turn| turn.wrapping_add(1));
        Some(self.config().addresses()[self.turn.get().checked_rem(self.count())?])
    }

    pub(crate) fn lists(&self, address: SocketAddr) -> bool {
        self.members.lists(&address)
    }

    /// `None` if it has no such endpoint.
    pub(crate) fn pick_at(&self, address: SocketAddr) -> Option<EndpointPick> {
        Some(EndpointPick::new(self.members.endpoint(self.members.place_of(&address)?)))
    }

    /// `None` if there is no endpoint but those `tried`.
    pub(crate) fn pick(&self, tried: &[SocketAddr]) -> Option<EndpointPick> {
        self.balancer.pick(self.members.count(), |index| self.members.endpoint(index), tried).map(EndpointPick::new)
    }
}
