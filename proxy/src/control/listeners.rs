use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use crate::transport::tune;

/// The kernel caps this at `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// One address, bound once for each worker. It refuses connections until it is opened.
pub(super) struct Port {
    pub(super) address: SocketAddr,
    pub(super) over_tls: bool,
    sockets: Vec<Socket>,
}

impl Port {
    pub(super) fn bind(mut address: SocketAddr, over_tls: bool, workers: usize) -> io::Result<Self> {
        let lacks_ipv6 = |error: io::Error| Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT);
        if address.ip().is_unspecified() && socket_for(address).is_err_and(lacks_ipv6) {
            address.set_ip(Ipv4Addr::UNSPECIFIED.into());
        }
        // With SO_REUSEPORT alone, a second proxy on the port would silently take half of the traffic.
        if address.port() != 0 {
            socket_for(address)?.bind(&address.into())?;
        }
        let mut sockets = Vec::new();
        for _ in 0..workers {
            let socket = socket_for(address)?;
            socket.set_reuse_port(true)?;
            socket.set_nonblocking(true)?;
            tune((&socket).into())?;
            socket.bind(&address.into())?;
            address = socket.local_addr()?.as_socket().unwrap_or(address);
            sockets.push(socket);
        }
        Ok(Self { address, over_tls, sockets })
    }

    pub(super) fn open(self) -> io::Result<Vec<TcpListener>> {
        self.sockets.into_iter().map(|socket| socket.listen(BACKLOG).map(|()| socket.into())).collect()
    }
}

fn socket_for(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    Ok(socket)
}
