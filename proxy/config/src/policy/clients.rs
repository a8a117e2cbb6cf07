//! Who a route takes its clients to be, and what each of them may do.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// The forwarding headers as ingress-nginx sets them, in place of the proxy's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Forwarding {
    /// Their word on the client's address is believed.
    pub trusted_peers: Vec<IpNet>,
    /// Where they give it, if not in `X-Forwarded-For`.
    pub address_header: Option<String>,
    /// Every peer is believed on the scheme, host and port.
    pub believes_headers: bool,
    /// `X-Forwarded-For` has all the hops, and not only the client.
    pub keeps_chain: bool,
    /// Otherwise a header with `_` in its name is dropped.
    pub keeps_underscores: bool,
}

/// For each client's address, on each node. Zero switches one off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientLimits {
    /// Routes with the same one share their counts.
    pub zone: u64,
    pub per_second: u32,
    pub per_minute: u32,
    /// So many times each rate may come at once, besides the first request.
    pub burst_multiple: u32,
    pub in_flight: u32,
    pub exempt: Vec<IpNet>,
    pub rate_status: u16,
    pub in_flight_status: u16,
}
