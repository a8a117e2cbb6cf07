//! A backend's endpoints, the choice between them, and the connections kept to each.

mod balance;
mod endpoint;
mod http1;
mod http2;
mod pooled;
mod private;

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use evenkeel_config::{self as config, BackendProtocol, BackendTls};
use foldhash::HashMap;

use self::balance::Balancer;
use self::endpoint::Endpoint;
pub(crate) use self::pooled::{EndpointPick, PooledConnection};
pub(crate) use self::private::PrivateConnections;
use crate::net::tls::Connector;

/// A backend's configuration, shared by the workers.
#[derive(Default)]
pub(crate) struct BackendConfig {
    protocol: BackendProtocol,
    tls: Option<(BackendTls, Connector)>,
    addresses: Vec<SocketAddr>,
}

/// A backend on one worker.
#[derive(Default)]
pub(crate) struct Backend {
    config: RefCell<Arc<BackendConfig>>,
    endpoints: RefCell<Vec<Rc<Endpoint>>>,
    balancer: Balancer,
}

impl BackendConfig {
    pub(crate) fn new(backend: &config::Backend) -> anyhow::Result<Self> {
        let tls = backend.tls.as_ref().map(|tls| anyhow::Ok((tls.clone(), Connector::new(tls, backend.protocol)?)));
        Ok(Self { protocol: backend.protocol, tls: tls.transpose()?, addresses: backend.endpoints.clone() })
    }

    /// Whether a connection made by one would do for the other.
    fn connects_like(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || self.protocol == other.protocol
                && self.tls.as_ref().map(|tls| &tls.0) == other.tls.as_ref().map(|tls| &tls.0)
    }
}

impl Backend {
    /// Endpoints that stay keep their connections. Those that go finish their requests and are then closed.
    pub(crate) fn follow(&self, config: &Arc<BackendConfig>) {
        let is_alike = self.config.replace(config.clone()).connects_like(config);
        let old = self.endpoints.take().into_iter().filter(|_| is_alike);
        let mut old: HashMap<_, _> = old.map(|endpoint| (endpoint.address, endpoint)).collect();
        let endpoint = |address| old.remove(address).unwrap_or_else(|| Endpoint::new(*address, config));
        self.endpoints.replace(config.addresses.iter().map(endpoint).collect());
    }

    fn has(&self, endpoint: &Weak<Endpoint>) -> bool {
        self.endpoints.borrow().iter().any(|own| Rc::as_ptr(own) == endpoint.as_ptr())
    }

    /// `None` if there is no endpoint but those `tried`.
    pub(crate) fn pick(&self, tried: &[SocketAddr]) -> Option<EndpointPick> {
        let endpoints = self.endpoints.borrow();
        self.balancer.pick(endpoints.len(), |index| endpoints[index].clone(), tried).map(EndpointPick::new)
    }
}
