//! A plaintext connection, packed for another process.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use anyhow::Context;
use bytes::Bytes;
use evenkeel_config::Name;
use evenkeel_runtime::Instant;
use serde::{Deserialize, Serialize};

use super::tunnel::Flow;
use super::{Arrival, Connection, Moved, Next, Peer};
use crate::router::Gate;
use crate::transport::{Socket, Stream, Transport};

pub(crate) struct Parcel {
    pub(crate) record: Record,
    /// Read and not yet used: the client's, then the backend's.
    pub(crate) bytes: Vec<u8>,
    /// The client's, then a tunnel's backend's.
    pub(crate) descriptors: Vec<OwnedFd>,
}

/// Times are in nanoseconds of the node's monotonic clock.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    client: IpAddr,
    local: SocketAddr,
    pub(crate) tenant: Option<Name>,
    /// When it fell idle.
    since: u64,
    has_served: bool,
    is_shared: bool,
    client_bytes: usize,
    tunnel: Option<TunnelRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    gate: Option<Gate>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TunnelRecord {
    pub(super) profile: Option<Name>,
    pub(super) started: u64,
    /// Inward, then outward.
    pub(super) flows: [Flow; 2],
}

/// The backend's half of a tunnel.
pub(super) type FarEnd = (Stream, TunnelRecord);

impl Parcel {
    pub(crate) const MAX_BYTES: usize = 64 << 10;

    /// TLS state cannot leave the process.
    pub(super) fn can_hold(streams: &[&Stream]) -> bool {
        streams.iter().all(|stream| matches!(stream.transport, Transport::Plain(_)))
            && streams.iter().map(|stream| stream.unread.len()).sum::<usize>() <= Self::MAX_BYTES
    }

    pub(super) fn pack(connection: Connection, tenant: Option<Name>, far_end: Option<FarEnd>) -> Option<Self> {
        let (backend, tunnel) = far_end.unzip();
        let record = Record {
            client: connection.peer.address,
            local: connection.peer.local,
            tenant,
            since: connection.since.as_nanos(),
            has_served: connection.next == Next::Request,
            is_shared: connection.is_shared,
            client_bytes: connection.stream.unread.len(),
            tunnel,
            gate: connection.peer.gate,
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

impl TryFrom<Parcel> for Arrival {
    type Error = anyhow::Error;

    fn try_from(Parcel { record, bytes, descriptors }: Parcel) -> anyhow::Result<Self> {
        let (from_client, from_backend) = bytes.split_at_checked(record.client_bytes).context("bytes are missing")?;
        let mut descriptors = descriptors.into_iter();
        let mut stream = |unread: &[u8]| {
            let socket = Socket::from(descriptors.next().context("a descriptor is missing")?);
            anyhow::Ok(Stream { transport: Transport::Plain(socket), unread: Bytes::copy_from_slice(unread) })
        };
        let connection = Connection {
            stream: stream(from_client)?,
            peer: Peer { address: record.client, local: record.local, over_tls: false, gate: record.gate },
            next: if record.has_served { Next::Request } else { Next::FirstRequest },
            since: Instant::from_nanos(record.since),
            is_shared: record.is_shared,
        };
        let far_end = record.tunnel.map(|tunnel| anyhow::Ok(Box::new((stream(from_backend)?, tunnel)))).transpose()?;
        Ok(Self { connection, moved: record.tenant.map(|tenant| Moved { tenant, seat: None }), far_end })
    }
}
