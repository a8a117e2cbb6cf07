//! A plaintext connection, packed for another process.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::os::fd::OwnedFd;

use anyhow::Context;
use evenkeel_config::Name;
use evenkeel_core::peer::{Peer, PortId};
use evenkeel_runtime::Instant;
use serde::{Deserialize, Serialize};

use super::connection::{Arrival, Connection, Moved, Next};
use crate::net::{Socket, Stream, Transport};
use crate::relay::{Flow, MAX_HELD};

pub(crate) struct ExportedConnection {
    pub(crate) record: ExportRecord,
    /// Read and not yet used: the client's, then the backend's.
    pub(crate) bytes: Vec<u8>,
    /// The client's, then a tunnel's backend's.
    pub(crate) descriptors: Vec<OwnedFd>,
}

/// Times are in nanoseconds of the node's monotonic clock.
#[derive(Serialize, Deserialize)]
pub(crate) struct ExportRecord {
    client: IpAddr,
    local: SocketAddr,
    pub(crate) tenant: Option<Name>,
    /// When it fell idle.
    since: u64,
    has_served: bool,
    is_shared: bool,
    client_bytes: usize,
    tunnel: Option<TunnelRecord>,
    #[serde(rename = "gate", default, skip_serializing_if = "Option::is_none")]
    port_id: Option<PortId>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TunnelRecord {
    pub(super) profile: Option<Name>,
    pub(super) started: u64,
    /// Inward, then outward.
    pub(super) flows: [Flow; 2],
    /// Its route's own timeout, in seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) idle_timeout: Option<NonZeroU32>,
    /// A route has taken the connection whole, with no request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_raw: bool,
}

/// The backend's half of a tunnel.
pub(super) struct TunnelBackend {
    pub(super) stream: Stream,
    pub(super) record: TunnelRecord,
}

impl ExportedConnection {
    pub(crate) const MAX_BYTES: usize = MAX_HELD;

    /// TLS state cannot leave the process.
    pub(super) fn can_hold(streams: &[&Stream]) -> bool {
        streams.iter().all(|stream| !stream.is_tls())
            && streams.iter().map(|stream| stream.unread.len()).sum::<usize>() <= Self::MAX_BYTES
    }

    pub(super) fn pack(connection: Connection, tenant: Option<Name>, tunnel: Option<TunnelBackend>) -> Option<Self> {
        let (backend, tunnel) = tunnel.map(|backend| (backend.stream, backend.record)).unzip();
        let record = ExportRecord {
            client: connection.peer.address,
            local: connection.peer.local,
            tenant,
            since: connection.since.as_nanos(),
            has_served: connection.next == Next::Request,
            is_shared: connection.is_shared,
            client_bytes: connection.stream.unread.len(),
            tunnel,
            port_id: connection.peer.port_id,
        };
        let (mut bytes, mut descriptors) = (Vec::new(), Vec::new());
        for Stream { transport, unread } in [connection.stream].into_iter().chain(backend) {
            let Transport::Plain(socket) = transport else { return None };
            descriptors.push(socket.into_descriptor()?);
            bytes.extend_from_slice(&unread);
        }
        Some(Self { record, bytes, descriptors })
    }
}

impl TryFrom<ExportedConnection> for Arrival {
    type Error = anyhow::Error;

    fn try_from(ExportedConnection { record, bytes, descriptors }: ExportedConnection) -> anyhow::Result<Self> {
        let (from_client, from_backend) = bytes.split_at_checked(record.client_bytes).context("bytes are missing")?;
        let mut descriptors = descriptors.into_iter();
        let mut stream = |unread: &[u8]| {
            let socket = Socket::from(descriptors.next().context("a descriptor is missing")?);
            anyhow::Ok(Stream { transport: Transport::Plain(socket), unread: unread.into() })
        };
        let connection = Connection {
            stream: stream(from_client)?,
            peer: Peer {
                address: record.client,
                port: 0,
                local: record.local,
                over_tls: false,
                port_id: record.port_id,
            },
            next: if record.has_served { Next::Request } else { Next::FirstRequest },
            since: Instant::from_nanos(record.since),
            is_shared: record.is_shared,
        };
        let tunnel = record
            .tunnel
            .map(|record| anyhow::Ok(Box::new(TunnelBackend { stream: stream(from_backend)?, record })))
            .transpose()?;
        Ok(Self { connection, moved: record.tenant.map(|tenant| Moved { tenant, permit: None }), tunnel })
    }
}
