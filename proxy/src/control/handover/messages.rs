//! What proxies say to each other. Builds differ during an upgrade, so `fixtures/` holds later ones to these forms.
//!
//! A newcomer says `Hello`, gets each `Listener`, the `TicketKeys` and a `Status`, sends its own `Status`, and is
//! `Acknowledged`.

use std::net::SocketAddr;

use evenkeel_config::TicketKeys;
use serde::{Deserialize, Serialize};

use crate::server::ExportRecord;

pub(super) const PROTOCOL_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Hello {
        protocol: u32,
        /// Otherwise it would take a UDP socket for a TCP one.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        knows_udp: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        knows_ticket_keys: bool,
    },
    Refused {
        reason: String,
    },
    /// With its descriptor.
    Listener(Binding),
    TicketKeys(TicketKeys),
    /// At each change, and as a heartbeat.
    Status(Status),
    Acknowledged,
    /// With its descriptors, and the bytes that were read from them.
    Connection(ExportRecord),
}

/// TCP 443 is not UDP 443.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub(crate) address: SocketAddr,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_udp: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Status {
    #[serde(rename = "stance")]
    pub(crate) role: Role,
    /// When it joined, in nanoseconds of the node's monotonic clock.
    pub(crate) joined: u64,
    addresses: Vec<SocketAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    udp_addresses: Vec<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Role {
    /// It has had its SIGTERM.
    Leaving,
    /// It is new. While it takes no connections, it can die without losing any.
    Standby,
    Serving,
}

impl Status {
    pub(crate) fn new(role: Role, joined: u64) -> Self {
        Self { role, joined, addresses: Vec::new(), udp_addresses: Vec::new() }
    }

    pub(crate) fn set_bindings(&mut self, bindings: impl Iterator<Item = Binding> + Clone) {
        let of = |is_udp| bindings.clone().filter(|it| it.is_udp == is_udp).map(|it| it.address).collect();
        self.addresses = of(false);
        self.udp_addresses = of(true);
    }

    pub(super) fn holds_ports(&self) -> bool {
        !(self.addresses.is_empty() && self.udp_addresses.is_empty())
    }

    fn holds(&self, Binding { address, is_udp }: Binding) -> bool {
        if is_udp { self.udp_addresses.contains(&address) } else { self.addresses.contains(&address) }
    }

    pub(super) fn rank(&self) -> (Role, u64) {
        (self.role, self.joined)
    }

    /// Of the proxies that hold an address, the one that ranks highest accepts on it.
    pub(crate) fn accepts_on<'a>(&self, binding: Binding, mut others: impl Iterator<Item = &'a Self>) -> bool {
        !others.any(|other| other.holds(binding) && other.rank() > self.rank())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_one_of_two_proxies_accepts_on_a_shared_address_and_each_on_its_own() {
        use Role::*;
        let address = |port: u64| SocketAddr::from(([127, 0, 0, 1], port as u16));
        let status =
            |role, joined| Status { addresses: vec![address(80), address(joined)], ..Status::new(role, joined) };
        for (old, new, new_accepts) in [
            (Serving, Standby, false),
            (Serving, Serving, true),
            (Leaving, Standby, true),
            (Serving, Leaving, false),
            (Leaving, Leaving, true),
        ] {
            let (old, new) = (status(old, 1), status(new, 2));
            let accepting = |port| {
                [(&old, &new), (&new, &old)].map(|(one, other)| {
                    one.accepts_on(Binding { address: address(port), is_udp: false }, [other].into_iter())
                })
            };
            assert_eq!(accepting(80), [!new_accepts, new_accepts], "{old:?} {new:?}");
            assert!(accepting(1)[0] && accepting(2)[1]);
        }
    }

    #[test]
    fn recorded_messages_are_read_and_written_as_they_were() {
        let lines = include_str!("../../../fixtures/handover-1.jsonl").lines();
        let again = |line| serde_json::to_string(&serde_json::from_str::<Message>(line).unwrap()).unwrap();
        assert_eq!(lines.clone().map(again).collect::<Vec<_>>(), lines.collect::<Vec<_>>());
    }
}
