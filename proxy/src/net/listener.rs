//! A listening socket on one worker. Other processes may hold copies of it.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::task::{Context, Poll};

use evenkeel_runtime::{Interest, Registration};
use rustix::net::{SocketFlags, acceptfrom_with};

pub(crate) struct Listener {
    socket: TcpListener,
    registration: Option<Registration>,
}

impl Listener {
    /// The socket must not block.
    pub(crate) fn new(socket: TcpListener) -> io::Result<Self> {
        Ok(Self { registration: Some(Registration::new(&socket)?), socket })
    }

    pub(crate) fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        self.registration.as_ref().ok_or(io::ErrorKind::NotConnected)?.poll_io(Interest::Read, cx, || {
            let (socket, address) = acceptfrom_with(&self.socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
            Ok((socket.into(), address.ok_or(io::ErrorKind::ConnectionAborted)?.try_into()?))
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(registration) = self.registration.take() {
            registration.end(&self.socket);
        }
    }
}
