use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_cache::Cache;

use super::handover::Inherited;
use super::listeners::{Port, PortKind};
use crate::net::pressure::Descriptor;
use crate::net::tls::TlsVersion;

#[derive(Clone, Debug)]
pub struct Options {
    pub http: SocketAddr,
    pub https: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
    pub public_ports: PublicPorts,
    pub client_tls: ClientTls,
    pub max_workers: Option<NonZeroUsize>,
    pub pin_workers: bool,
    /// The pod asks for `max_workers` cores of its own.
    pub wants_exclusive_cores: bool,
    /// How long requests in progress get to finish at a shutdown with no successor.
    pub drain_time: Duration,
    pub succession: Succession,
    pub cache: CacheOptions,
}

/// The ports that clients dial, where a load balancer leads from those to others.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct PublicPorts {
    /// The port that clients dial for HTTP, if it is not the one listened on. It goes in redirects and X-Forwarded-Port.
    #[arg(long, value_name = "PORT")]
    public_http_port: Option<NonZeroU16>,
    /// The same for HTTPS.
    #[arg(long, value_name = "PORT", requires = "https")]
    public_https_port: Option<NonZeroU16>,
}

impl PublicPorts {
    pub fn http(&self) -> Option<u16> {
        self.public_http_port.map(NonZeroU16::get)
    }

    pub fn https(&self) -> Option<u16> {
        self.public_https_port.map(NonZeroU16::get)
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ClientTls {
    /// The oldest version of TLS that a client may use.
    #[arg(long, value_name = "VERSION", value_enum, default_value_t)]
    pub(super) min_tls_version: TlsVersion,
}

/// The node's room for the tenants that have `spec.cache`.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cache")]
pub struct CacheOptions {
    /// Where to keep cached responses. Without it, only small ones are cached, in memory.
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The most that all tenants together may keep there.
    #[arg(long, value_name = "MIB", default_value_t = 10_240)]
    cache_size_mib: u32,
    /// The most that all tenants together may keep in memory.
    #[arg(long, value_name = "MIB", default_value_t = 32)]
    cache_memory_mib: u32,
}

impl CacheOptions {
    pub(super) fn open(&self) -> Cache {
        let [disk_bytes, memory_bytes] =
            [self.cache_size_mib, self.cache_memory_mib].map(|mebibytes| u64::from(mebibytes) << 20);
        Cache::new(evenkeel_cache::Options {
            directory: self.cache_dir.clone(),
            disk_bytes,
            memory_bytes,
            count_descriptor: |files| Some(Box::new(Descriptor::for_file(files)?)),
            count_spare_descriptor: || Some(Box::new(Descriptor::spare()?)),
        })
    }

    /// Files that its threads may have open.
    pub(super) fn descriptors(&self) -> u64 {
        self.cache_dir.as_ref().map_or(0, |_| evenkeel_cache::THREADS as u64)
    }
}

/// How a proxy comes and goes.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Starting and stopping")]
pub struct Succession {
    /// Take over the ports of a proxy that was given the same directory, and in turn hand them on.
    #[arg(long, value_name = "DIR")]
    pub(super) handover_dir: Option<PathBuf>,
    /// After taking over, leave new connections to the old proxy for this long, unless it stops first.
    #[arg(long, value_name = "SECONDS", default_value_t = 0, requires = "handover_dir")]
    pub(super) standby_seconds: u32,
    /// When stopping with a successor, keep the streams that cannot move to it for this long.
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, requires = "handover_dir")]
    upgrade_drain_seconds: u32,
    /// How many old proxies may keep their streams in that way. The oldest gives way to a newer one.
    #[arg(long, value_name = "N", default_value_t = 3, requires = "handover_dir")]
    pub(super) max_draining: u8,
    /// Where to answer a load balancer's health checks.
    #[arg(long, value_name = "ADDR")]
    health: Option<SocketAddr>,
    /// When stopping with no successor, fail health checks and go on serving for this long first.
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    shutdown_delay_seconds: u32,
}

impl Succession {
    pub(super) fn upgrade_drain_time(&self) -> Duration {
        Duration::from_secs(self.upgrade_drain_seconds.into())
    }

    pub(super) fn shutdown_delay(&self) -> Duration {
        Duration::from_secs(self.shutdown_delay_seconds.into())
    }
}

impl Options {
    pub(super) fn bind(&self, inherited: &mut Inherited, has_peers: bool) -> Result<Vec<Port>> {
        let wanted = [
            (PortKind::Http, Some(self.http)),
            (PortKind::Https, self.https),
            (PortKind::Metrics, self.metrics),
            (PortKind::Health, self.succession.health),
        ];
        let mut ports = Vec::<Port>::new();
        for (kind, address) in wanted.into_iter().filter_map(|(kind, address)| Some((kind, address?))) {
            let port = Port::new(kind, address, inherited, has_peers)
                .with_context(|| format!("cannot listen on {address}"))?;
            if let Some(other) = ports.iter().find(|other| other.address.port() == port.address.port()) {
                anyhow::bail!("{} and {} cannot both have port {}", other.kind.name(), kind.name(), address.port());
            }
            ports.push(port);
        }
        Ok(ports)
    }
}
