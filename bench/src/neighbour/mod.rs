//! The kinds of noisy tenant, and what is asked of each.

mod annotated;
mod churn;
mod clients;
mod datagrams;
mod matches;

use std::io;
use std::net::SocketAddr;

use evenkeel_e2e::manifests::site;

use crate::subject::Kind;
use crate::target::Target;
use crate::{canned, relay};

/// The host of a second noisy tenant.
const OTHER: &str = "other.test";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Neighbour {
    Requests1000,
    Requests5000,
    Downloads,
    Websocket,
    Http2,
    Handshakes,
    Connections,
    UnfinishedHeads,
    NeverReads,
    HungBackend,
    CostlyMatches,
    LongHeads,
    AlternatingTenants,
    EndpointChurn,
    LargeKey,
    Http2LongPaths,
    CacheMisses,
    Regexes,
    WrongPasswords,
    Compression,
    Tcp,
    Udp,
}

impl Neighbour {
    pub(crate) fn connections(self) -> usize {
        match self {
            Self::Requests5000 | Self::UnfinishedHeads => 5000,
            Self::HungBackend => 2000,
            Self::Requests1000 | Self::LongHeads | Self::Tcp => 1000,
            Self::NeverReads => 500,
            Self::Websocket | Self::Handshakes | Self::Connections | Self::AlternatingTenants | Self::CacheMisses => {
                200
            }
            Self::Downloads | Self::Udp => 100,
            Self::Http2 | Self::Http2LongPaths | Self::CostlyMatches => 20,
            Self::WrongPasswords => 50,
            // Requests that take turns end together, so with more the throughput would come in lumps.
            Self::Regexes | Self::Compression => 4,
            // A tenant has one signature made at a time, so more would only wait.
            Self::LargeKey => 4,
            Self::EndpointChurn => 1,
        }
    }

    /// What it gets done. Those with none only hold on to things, and the proxy may cut them off.
    pub(crate) fn unit(self) -> Option<&'static str> {
        match self {
            Self::UnfinishedHeads | Self::NeverReads | Self::HungBackend => None,
            Self::Downloads => Some("KiB"),
            Self::Websocket | Self::Udp => Some("msg"),
            Self::EndpointChurn => Some("changes"),
            _ => Some("req"),
        }
    }

    /// Whether the proxy's core is all that should limit it. Manifests are read only five times a second.
    pub(crate) fn fills_the_core(self) -> bool {
        self.unit().is_some() && self != Self::EndpointChurn
    }

    /// Those that can do the same work. Their configurations take no heads of 60 KB and have no such routes, and
    /// HAProxy has no cache on disk.
    pub(crate) fn peers(self) -> &'static [Kind] {
        match self {
            Self::CostlyMatches
            | Self::LongHeads
            | Self::AlternatingTenants
            | Self::EndpointChurn
            | Self::Http2LongPaths
            | Self::Regexes
            | Self::WrongPasswords
            | Self::Compression
            | Self::Udp => &[],
            Self::Tcp => &[Kind::HaProxy],
            Self::CacheMisses => &[Kind::Nginx],
            _ => &Kind::PEERS,
        }
    }

    /// Applies the objects that its clients need, and waits until they are served.
    pub(crate) async fn prepare(self, target: &Target, origin: SocketAddr) -> io::Result<()> {
        match self {
            Self::CostlyMatches => matches::apply(target).await,
            Self::Regexes => annotated::apply_regexes(target).await,
            Self::WrongPasswords => annotated::apply_passwords(target).await,
            Self::Compression => annotated::apply_compression(target).await,
            Self::Tcp => {
                relay::until_open(target).await;
                Ok(())
            }
            Self::Udp => datagrams::start_origin(target, origin).await,
            Self::AlternatingTenants => {
                target.apply("other", &site("other", origin))?;
                target.until_answered(&canned::request(OTHER, "/", 1), "200").await
            }
            _ => Ok(()),
        }
    }
}
