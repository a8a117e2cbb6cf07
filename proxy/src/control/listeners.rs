//! The ports that the proxy listens on.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use evenkeel_core::peer::PortId;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::handover::{Binding, Inherited};
use crate::net::{tune, udp};
use crate::server::ListenerInfo;

/// The kernel caps this at `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PortKind {
    Http,
    Https,
    Metrics,
    Health,
    Configured(ListenerInfo),
    Udp(PortId),
}

/// One address, and the sockets that share its connections. It refuses connections until it is opened.
pub(super) struct Port {
    pub(super) kind: PortKind,
    pub(super) address: SocketAddr,
    pub(super) is_accepting: bool,
    /// It opened beside another proxy, which has no copies of its sockets and so cannot accept from them.
    pub(super) is_private: bool,
    sockets: Vec<Socket>,
}

impl PortKind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Http => "HTTP",
            Self::Https => "HTTPS",
            Self::Metrics => "metrics",
            Self::Health => "health",
            Self::Configured(_) | Self::Udp(_) => "configured",
        }
    }

    pub(super) fn is_for_workers(self) -> bool {
        matches!(self, Self::Http | Self::Https | Self::Configured(_) | Self::Udp(_))
    }

    pub(super) fn is_udp(self) -> bool {
        matches!(self, Self::Udp(_))
    }
}

impl Port {
    /// Takes its sockets out of `inherited`, or binds one.
    pub(super) fn new(
        kind: PortKind,
        mut address: SocketAddr,
        inherited: &mut Inherited,
        has_peers: bool,
    ) -> io::Result<Self> {
        let lacks_ipv6 = |error: io::Error| Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT);
        if address.ip().is_unspecified() && socket_for(address, kind).is_err_and(lacks_ipv6) {
            address.set_ip(Ipv4Addr::UNSPECIFIED.into());
        }
        let sockets = inherited
            .extract_if(.., |(other, _)| *other == Binding { address, is_udp: kind.is_udp() })
            .map(|(_, socket)| socket.into());
        let mut port = Self { kind, address, is_accepting: false, is_private: false, sockets: sockets.collect() };
        if port.sockets.is_empty() {
            // With SO_REUSEPORT alone, a second proxy on the port would silently take half of the traffic.
            if address.port() != 0 && !has_peers {
                socket_for(address, kind)?.bind(&address.into())?;
            }
            port.add_socket()?;
        }
        Ok(port)
    }

    pub(super) fn binding(&self) -> Binding {
        Binding { address: self.address, is_udp: self.kind.is_udp() }
    }

    pub(super) fn open(&self) -> io::Result<()> {
        self.sockets.iter().filter(|_| !self.kind.is_udp()).try_for_each(|socket| socket.listen(BACKLOG))
    }

    /// Opens a socket for each worker that has none, and returns whether there was one. A socket never goes, since
    /// closing it would reset the connections queued on it.
    pub(super) fn widen(&mut self, workers: usize) -> io::Result<bool> {
        let missing = if self.kind.is_for_workers() { workers.saturating_sub(self.sockets.len()) } else { 0 };
        for _ in 0..missing {
            self.add_socket()?;
        }
        if missing > 0 {
            self.open()?;
        }
        Ok(missing > 0)
    }

    pub(super) fn copies(&self) -> io::Result<Vec<Socket>> {
        self.sockets.iter().map(Socket::try_clone).collect()
    }

    /// Every socket goes to some worker. Every worker gets some socket, except of UDP, where a session must have one reader.
    pub(super) fn share_of<S: From<Socket>>(&self, worker: usize, workers: usize) -> io::Result<Vec<S>> {
        let first = if self.kind.is_udp() { worker } else { worker % self.sockets.len() };
        self.sockets.iter().skip(first).step_by(workers).map(|socket| socket.try_clone().map(Into::into)).collect()
    }

    fn add_socket(&mut self) -> io::Result<()> {
        let socket = socket_for(self.address, self.kind)?;
        socket.set_reuse_port(true)?;
        socket.set_nonblocking(true)?;
        if self.kind.is_udp() {
            udp::tune(&socket, self.address)?;
        } else {
            tune((&socket).into())?;
        }
        socket.bind(&self.address.into())?;
        self.address = socket.local_addr()?.as_socket().unwrap_or(self.address);
        self.sockets.push(socket);
        Ok(())
    }
}

fn socket_for(address: SocketAddr, kind: PortKind) -> io::Result<Socket> {
    let socket =
        Socket::new(Domain::for_address(address), if kind.is_udp() { Type::DGRAM } else { Type::STREAM }, None)?;
    // With UDP, this would let another program's socket share the port.
    socket.set_reuse_address(!kind.is_udp())?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    Ok(socket)
}
