//! Sockets, TLS, and how many more of them the process can afford.

mod linger;
mod listener;
mod pipe;
pub(crate) mod pressure;
mod socket;
mod stream;
pub(crate) mod tickets;
pub(crate) mod tls;
pub(crate) mod udp;

pub(crate) use self::linger::close;
pub(crate) use self::listener::Listener;
pub(crate) use self::socket::{Socket, tune};
pub(crate) use self::stream::{Stream, Transport};
