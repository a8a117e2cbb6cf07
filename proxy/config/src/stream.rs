//! The stream between the operator and a proxy: JSON messages, each behind a four-byte length.
//!
//! A proxy never ignores a field, since that would be to run half of a configuration. It announces its features, and
//! the operator sends it nothing else. The operator does ignore fields, so that a newer proxy can tell it more.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::usage::{NodeShare, UsageReport};
use crate::{Change, Name, TicketKeys, unknown};

pub const PROTOCOL_VERSION: u32 = 1;
/// Both sides offer this in the TLS handshake. An operator that does not is of the first release, and hangs up on any
/// field that a proxy has gained since.
pub const ALPN: &[u8] = b"evenkeel-features";
/// The name in the operator's certificate, whatever its Service is called.
pub const OPERATOR_SERVER_NAME: &str = "operator.evenkeel.io";
/// An operator with nothing to say sends a heartbeat this often, and the proxy answers it.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// Either side gives up on a peer that has been silent for this long.
pub const PATIENCE: Duration = Duration::from_secs(20);

const MAX_FROM_STRANGER: usize = 16 << 10;
const MAX_FROM_PROXY: usize = 1 << 20;
const MAX_FROM_OPERATOR: usize = 64 << 20;
const SEND_BUFFER: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub enum FromProxy {
    Hello {
        protocol: u32,
        token: String,
        /// Only once [`ALPN`] is agreed.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        features: Vec<String>,
    },
    /// Every worker runs this revision of the stream's epoch.
    Applied {
        revision: u64,
        /// Configured ports that something else on the node has.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        unopened_ports: BTreeSet<u16>,
    },
    /// The proxy keeps what it has, and ends the stream.
    Rejected { reason: String },
    /// Between two updates, and only once [`ALPN`] is agreed. It needs no answer.
    Usage(UsageReport),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum FromOperator {
    /// The first update after this is the whole configuration, as changes to an empty one.
    Welcome {
        protocol: u32,
        epoch: u64,
    },
    Refused {
        reason: String,
    },
    /// Part of an update, of no effect until its commit.
    Change(Change),
    /// With no changes before it, a heartbeat.
    Commit {
        revision: u64,
    },
    /// Between two updates: all of the node's shares. It needs no answer.
    Shares(BTreeMap<Name, NodeShare>),
    /// Before the first update, and between two. It needs no answer.
    TicketKeys(TicketKeys),
}

pub struct Channel<S>(Framed<S, LengthDelimitedCodec>);

impl<S: AsyncRead + AsyncWrite + Unpin> Channel<S> {
    pub fn to_operator(socket: S) -> Self {
        Self::new(socket, MAX_FROM_OPERATOR)
    }

    pub fn to_proxy(socket: S) -> Self {
        Self::new(socket, MAX_FROM_STRANGER)
    }

    /// For a proxy that has proved who it is.
    pub fn allow_reports(&mut self) {
        self.0.codec_mut().set_max_frame_length(MAX_FROM_PROXY);
    }

    fn new(socket: S, max_incoming: usize) -> Self {
        Self(LengthDelimitedCodec::builder().max_frame_length(max_incoming).new_framed(socket))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.queue(message)?;
        self.flush().await
    }

    pub async fn send_update(&mut self, changes: impl Iterator<Item = Change>, revision: u64) -> io::Result<()> {
        for change in changes {
            if self.queue(&FromOperator::Change(change))? >= SEND_BUFFER {
                self.flush().await?;
            }
        }
        self.send(&FromOperator::Commit { revision }).await
    }

    /// Returns the bytes now waiting. It goes round the codec, whose one limit would bind both directions.
    fn queue(&mut self, message: &impl Serialize) -> io::Result<usize> {
        let (frame, buffer) = (serde_json::to_vec(message)?, self.0.write_buffer_mut());
        buffer.put_u32(frame.len().try_into().map_err(io::Error::other)?);
        buffer.put_slice(&frame);
        Ok(buffer.len())
    }

    async fn flush(&mut self) -> io::Result<()> {
        with_timeout(SinkExt::<Bytes>::flush(&mut self.0)).await
    }

    /// A message that cannot be understood is an error of the kind `InvalidData`. Safe to cancel.
    pub async fn receive<M: DeserializeOwned>(&mut self) -> io::Result<M> {
        serde_json::from_slice(&self.next_frame().await?).map_err(invalid)
    }

    /// Like `receive`, but a host or a backend that cannot be understood comes in a closed form, with the reason.
    pub async fn receive_tolerantly(&mut self) -> io::Result<(FromOperator, Option<serde_json::Error>)> {
        let frame = self.next_frame().await?;
        match serde_json::from_slice(&frame) {
            Ok(message) => Ok((message, None)),
            Err(error) => match unknown::closed_form(&frame) {
                Some(change) => Ok((FromOperator::Change(change), Some(error))),
                None => Err(invalid(error)),
            },
        }
    }

    async fn next_frame(&mut self) -> io::Result<BytesMut> {
        with_timeout(async { self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)? }).await
    }
}

fn invalid(error: serde_json::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

async fn with_timeout<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(PATIENCE, work).await?
}
