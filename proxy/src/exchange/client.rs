use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use evenkeel_config::host;
use evenkeel_core::edit::Editor;
use evenkeel_core::evaluation::CertificateReport;
use evenkeel_core::features::access::Digest;
use evenkeel_core::forwarded::Forwarder;
use evenkeel_core::head::RequestHead;
use evenkeel_core::peer::Peer;
use evenkeel_runtime::Instant;
use rustls::pki_types::CertificateDer;

use crate::backend::PrivateConnections;
use crate::net::Stream;
use crate::tenant::Tenant;
use crate::worker_config::WorkerConfig;

/// What a connection's requests share on the worker that serves it.
pub(crate) struct Client {
    pub(super) config: Rc<RefCell<WorkerConfig>>,
    pub(super) forwarder: Forwarder,
    pub(super) private_connections: PrivateConnections,
    pub(super) tls: Option<Box<TlsSession>>,
    /// How many subrequests lie between it and a real client.
    pub(super) depth: u8,
}

/// What the client said of itself in its handshake.
pub(super) struct TlsSession {
    server_name: Option<Box<str>>,
    pub(super) chain: Option<Arc<[CertificateDer<'static>]>>,
    /// The latest on that chain, with the check that gave it, and until when it stands.
    pub(super) report: RefCell<Option<(Digest, Instant, Arc<CertificateReport>)>>,
}

impl Client {
    pub(crate) fn new(config: Rc<RefCell<WorkerConfig>>, peer: Peer, stream: &Stream) -> Self {
        let tls = stream.tls_with_client().map(|tls| {
            let (server_name, chain) = (tls.server_name().map(Into::into), tls.peer_certificates().map(Into::into));
            Box::new(TlsSession { server_name, chain, report: RefCell::default() })
        });
        Self {
            config,
            forwarder: Forwarder::new(peer),
            private_connections: PrivateConnections::default(),
            tls,
            depth: 0,
        }
    }

    pub(super) fn for_subrequest(&self) -> Self {
        Self { depth: self.depth + 1, ..self.with_peer(*self.peer()) }
    }

    pub(super) fn with_peer(&self, peer: Peer) -> Self {
        let (config, private_connections) = (self.config.clone(), PrivateConnections::default());
        Self { config, forwarder: Forwarder::new(peer), private_connections, tls: None, depth: self.depth }
    }

    /// Whether its handshake was for the host of this request. One with no name stands for any.
    pub(super) fn was_named_by(&self, head: &RequestHead) -> bool {
        self.server_name().is_none_or(|name| host::canonical(name) == head.host())
    }

    pub(super) fn server_name(&self) -> Option<&str> {
        self.tls.as_ref()?.server_name.as_deref()
    }

    pub(crate) fn peer(&self) -> &Peer {
        &self.forwarder.peer
    }

    /// Whether it has signed in to a backend over a connection that only this worker can use.
    pub(crate) fn is_tied_to_worker(&self) -> bool {
        !self.private_connections.is_empty()
    }

    /// With the rules as they are now.
    pub(super) fn edit<T>(&self, tenant: &Tenant, edit: impl FnOnce(Editor<'_>) -> T) -> T {
        let globals = &self.config.borrow().globals;
        edit(Editor { trust: &globals.trust, for_all: &globals.strip, of_tenant: &tenant.strip.borrow() })
    }
}
