//! Who is at the other end of a connection.

use std::net::{IpAddr, SocketAddr};

use evenkeel_config::{ListenPort, Port};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// What is known of a connection before its first request. It may be a load balancer's, and not a client's own.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    /// Zero where it is not known.
    pub port: u16,
    /// With the port that the client dialled.
    pub local: SocketAddr,
    pub over_tls: bool,
    /// `None` for the proxy's own ports.
    pub port_id: Option<PortId>,
}

/// A configured port as it was when a connection came in, since its number may later go to someone else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortId {
    #[serde(rename = "port")]
    number: u16,
    stamp: u32,
    /// No such port leaves the process.
    #[serde(skip)]
    is_udp: bool,
}

impl Peer {
    pub fn scheme(&self) -> &'static str {
        scheme(self.over_tls)
    }
}

impl PortId {
    /// The same in every process, so that it survives a handover.
    pub fn new(number: u16, port: &Port) -> Self {
        let identity = [port.hosts.as_bytes(), &port.public.to_be_bytes(), &[port.over_tls.into()]].concat();
        Self { number, stamp: xxh3_64(&identity) as u32, is_udp: false }
    }

    pub fn of_udp(number: u16, port: &Port) -> Self {
        Self { is_udp: true, ..Self::new(number, port) }
    }

    /// Whether an endpoint is this very port, which the client reached at `local`.
    pub fn is_at(self, local: IpAddr, endpoint: SocketAddr) -> bool {
        endpoint == SocketAddr::new(local.to_canonical(), self.number)
    }

    pub fn listen_port(self) -> ListenPort {
        if self.is_udp { ListenPort::UdpPort(self.number) } else { ListenPort::Port(self.number) }
    }
}

pub(crate) fn scheme(over_tls: bool) -> &'static str {
    if over_tls { "https" } else { "http" }
}

pub(crate) fn usual_port(over_tls: bool) -> u16 {
    if over_tls { 443 } else { 80 }
}

#[cfg(test)]
mod tests {
    use std::hash::Hasher;

    use super::*;

    /// The first release fed the same bytes to a streaming hasher.
    #[test]
    fn a_ports_stamp_is_the_one_that_earlier_releases_hand_over() {
        let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
        hasher.write(b"shop\x1f\x90\x01");
        let port =
            Port { public: 8080, over_tls: true, hosts: "shop".into(), is_relayed: false, expects_proxy_header: false };
        assert_eq!(PortId::new(20_000, &port).stamp, hasher.finish() as u32);
    }
}
