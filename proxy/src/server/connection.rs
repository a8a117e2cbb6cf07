//! A connection as a record that the proxy owns, and the task that serves it.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;

use evenkeel_config::Name;
use evenkeel_core::peer::{Peer, PortId};
use evenkeel_runtime::Instant;

use super::account::AccountGuard;
use super::export::TunnelBackend;
use super::{Counted, handshake, http1, tunnel};
use crate::net::{Socket, Stream, Transport};
use crate::tenant::ConnectionPermit;

/// All that there is to a connection between two requests. It belongs to no worker.
pub(super) struct Connection {
    pub(super) stream: Stream,
    pub(super) peer: Peer,
    pub(super) next: Next,
    /// When it began to wait for that.
    pub(super) since: Instant,
    /// It has carried several tenants' requests, as one from a load balancer does, so its next may be anyone's.
    pub(super) is_shared: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    ProxyHeader,
    Handshake,
    /// On a port whose connections are relayed as they come.
    Relay,
    FirstRequest,
    Request,
}

/// A connection on its way to a worker.
pub(crate) struct Arrival {
    pub(super) connection: Connection,
    pub(super) moved: Option<Moved>,
    pub(super) tunnel: Option<Box<TunnelBackend>>,
}

/// What another worker or process had learnt of it.
pub(super) struct Moved {
    pub(super) tenant: Name,
    pub(super) permit: Option<ConnectionPermit>,
}

/// What a port says of the connections that come in on it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ListenerInfo {
    pub(crate) over_tls: bool,
    /// The port that clients dial, where that may not be this one.
    pub(crate) public_port: Option<u16>,
    /// `None` for the proxy's own ports.
    pub(crate) port_id: Option<PortId>,
}

impl Arrival {
    pub(crate) fn accepted(socket: TcpStream, address: SocketAddr, info: ListenerInfo) -> io::Result<Self> {
        let mut local = socket.local_addr()?;
        local.set_port(info.public_port.unwrap_or(local.port()));
        let peer = Peer {
            address: address.ip().to_canonical(),
            port: address.port(),
            local,
            over_tls: info.over_tls,
            port_id: info.port_id,
        };
        let stream = Stream::new(Transport::Plain(Socket::from(OwnedFd::from(socket))));
        let connection = Connection { stream, peer, next: Next::ProxyHeader, since: Instant::now(), is_shared: false };
        Ok(Self { connection, moved: None, tunnel: None })
    }
}

pub(crate) fn serve(server: Counted, arrival: Arrival) -> impl Future<Output = ()> {
    // All but the wait between requests is boxed, so that an idle connection does not carry room for it.
    let opening = Box::pin(open(server, arrival));
    async move {
        let Some((account, connection)) = opening.await else { return };
        http1::Http1::new(&account, connection).serve().await;
    }
}

/// `None` unless the connection is left waiting for a request.
async fn open(server: Counted, Arrival { connection, moved, tunnel }: Arrival) -> Option<(AccountGuard, Connection)> {
    let account = AccountGuard::open(server, moved);
    let connection = handshake::run(&account, connection).await?;
    let Some(backend) = tunnel else { return Some((account, connection)) };
    Box::pin(tunnel::resume(&account, connection, *backend)).await;
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every idle connection has one, so what is added to it is multiplied.
    #[test]
    fn a_connections_future_stays_small() {
        fn size_of_future<F>(_: fn(Counted, Arrival) -> F) -> usize {
            size_of::<F>()
        }
        assert!(size_of_future(serve) <= 296, "{} bytes", size_of_future(serve));
    }
}
