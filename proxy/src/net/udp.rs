//! UDP sockets whose every read and write is counted against the turn. A datagram that finds no room is dropped.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::task::{Context, Poll, ready};

use evenkeel_core::buffer::Buffer;
use evenkeel_runtime::{Interest, Registration, poll_operation};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt, sockopt,
};
use socket2::{Domain, Socket, Type};

use super::pressure::Descriptor;

const MAX_DATAGRAM: usize = 64 << 10;

thread_local! {
    /// Each datagram is copied out at once, so that one that waits holds only its own size.
    static SCRATCH: std::cell::RefCell<Box<[u8]>> = std::cell::RefCell::new(vec![0; MAX_DATAGRAM].into());
}

/// What tells one client's session on a port from another's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Ends {
    pub(crate) client: SocketAddr,
    /// A node may have several addresses, and a client takes answers only from the one that it wrote to.
    pub(crate) local: IpAddr,
}

/// One that clients write to. Other processes may hold copies of it.
pub(crate) struct ListeningSocket {
    socket: UdpSocket,
    registration: Option<Registration>,
}

/// One to a backend.
pub(crate) struct ConnectedSocket {
    socket: UdpSocket,
    registration: Registration,
    _count: Descriptor,
}

/// Has the kernel say which address each datagram was sent to.
pub(crate) fn tune(socket: &Socket, address: SocketAddr) -> io::Result<()> {
    match address {
        SocketAddr::V4(_) => setsockopt(socket, sockopt::Ipv4PacketInfo, &true)?,
        SocketAddr::V6(_) => setsockopt(socket, sockopt::Ipv6RecvPacketInfo, &true)?,
    }
    Ok(())
}

impl ListeningSocket {
    /// The socket must not block.
    pub(crate) fn new(socket: UdpSocket) -> io::Result<Self> {
        Ok(Self { registration: Some(Registration::new(&socket)?), socket })
    }

    pub(crate) fn poll_receive(&self, cx: &mut Context<'_>) -> Poll<io::Result<(Ends, Buffer)>> {
        let registration = self.registration.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        ready!(registration.poll_ready(Interest::Read, cx));
        let receive = || SCRATCH.with_borrow_mut(|scratch| self.receive(scratch));
        poll_operation(cx, |cx| registration.poll_io(Interest::Read, cx, receive))
    }

    pub(crate) fn poll_send(&self, ends: Ends, datagram: &[u8], cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let send = |source: ControlMessage<'_>| {
            let client = SockaddrStorage::from(ends.client);
            sendmsg(self.socket.as_raw_fd(), &[IoSlice::new(datagram)], &[source], MsgFlags::empty(), Some(&client))
        };
        poll_operation(cx, |_| {
            let sent = match ends.local {
                IpAddr::V4(local) => send(ControlMessage::Ipv4PacketInfo(&libc::in_pktinfo {
                    ipi_ifindex: 0,
                    ipi_spec_dst: libc::in_addr { s_addr: local.to_bits().to_be() },
                    ipi_addr: libc::in_addr { s_addr: 0 },
                })),
                IpAddr::V6(local) => send(ControlMessage::Ipv6PacketInfo(&libc::in6_pktinfo {
                    ipi6_addr: libc::in6_addr { s6_addr: local.octets() },
                    ipi6_ifindex: 0,
                })),
            };
            Poll::Ready(sent.map(drop).map_err(Into::into))
        })
    }

    fn receive(&self, scratch: &mut [u8]) -> io::Result<(Ends, Buffer)> {
        let (mut parts, mut control) = ([IoSliceMut::new(scratch)], [0; 64]);
        let message =
            recvmsg::<SockaddrStorage>(self.socket.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::empty())?;
        let local = message.cmsgs()?.find_map(|control| match control {
            ControlMessageOwned::Ipv4PacketInfo(it) => {
                Some(Ipv4Addr::from(u32::from_be(it.ipi_spec_dst.s_addr)).into())
            }
            ControlMessageOwned::Ipv6PacketInfo(it) => Some(IpAddr::from(it.ipi6_addr.s6_addr)),
            _ => None,
        });
        let client = message.address.and_then(|address| {
            let ipv4 = address.as_sockaddr_in().map(|it| SocketAddr::from(*it));
            ipv4.or_else(|| address.as_sockaddr_in6().map(|it| SocketAddr::from(*it)))
        });
        let (length, (client, local)) = (message.bytes, client.zip(local).ok_or(io::ErrorKind::InvalidData)?);
        Ok((Ends { client, local }, Buffer::from(&scratch[..length])))
    }
}

impl Drop for ListeningSocket {
    fn drop(&mut self) {
        if let Some(registration) = self.registration.take() {
            registration.end(&self.socket);
        }
    }
}

impl ConnectedSocket {
    pub(crate) fn new(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
        socket.connect(&address.into())?;
        let registration = Registration::new(&socket)?;
        Ok(Self { socket: socket.into(), registration, _count: Descriptor::count() })
    }

    /// An error is about an earlier datagram, as when nothing listens at the other end.
    pub(crate) fn poll_receive(&self, cx: &mut Context<'_>) -> Poll<io::Result<Buffer>> {
        ready!(self.registration.poll_ready(Interest::Read, cx));
        let receive = || {
            SCRATCH.with_borrow_mut(|scratch| self.socket.recv(scratch).map(|length| Buffer::from(&scratch[..length])))
        };
        poll_operation(cx, |cx| self.registration.poll_io(Interest::Read, cx, receive))
    }

    pub(crate) fn poll_send(&self, datagram: &[u8], cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        poll_operation(cx, |_| Poll::Ready(self.socket.send(datagram).map(drop)))
    }
}
