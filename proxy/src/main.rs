//! `evenkeel-proxy`: what the DaemonSet runs.

use std::io::Write;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Parser};
use evenkeel_proxy::{
    CacheOptions, ClientTls, Operator, Options, Probe, Proxy, PublicPorts, Succession, answer_probes, follow_operator,
    make_private, probe, read_metrics, start_logging, termination,
};

const PROBE_SOCKET: &str = "/run/evenkeel/probes.sock";

/// The Evenkeel proxy, as the operator runs it on each node. To try one without a cluster, use `evenkeel run`.
#[derive(Parser)]
#[command(name = "evenkeel-proxy", version)]
enum Command {
    /// Serve what the operator sends.
    Serve(Box<Serve>),
    /// Give directories on the node to the user that the proxy runs as. The pod's init container does this, as root.
    Prepare {
        #[arg(long, value_name = "UID")]
        user: u32,
        #[arg(value_name = "DIR", required = true)]
        directories: Vec<PathBuf>,
        /// This one too. The proxy can do without it, so a failure is only reported.
        #[arg(long, value_name = "DIR")]
        cache_dir: Option<PathBuf>,
    },
    /// Ask the proxy in this container about its health.
    Probe {
        probe: Probe,
        /// Where the proxy answers probes.
        #[arg(long, value_name = "PATH", default_value = PROBE_SOCKET)]
        probe_socket: PathBuf,
    },
    /// Print the metrics of the proxy in this container. `evenkeel top` runs this when the metrics port is off.
    Metrics {
        /// Where the proxy answers probes.
        #[arg(long, value_name = "PATH", default_value = PROBE_SOCKET)]
        probe_socket: PathBuf,
    },
}

#[derive(Args)]
struct Serve {
    /// The operator's stream.
    #[arg(long, value_name = "HOST:PORT")]
    operator: String,
    /// The operator's certificate, in PEM.
    #[arg(long, value_name = "PATH")]
    operator_certificate: PathBuf,
    /// The ServiceAccount token to present to the operator.
    #[arg(long, value_name = "PATH")]
    token: PathBuf,
    /// Where to serve HTTP.
    #[arg(long, value_name = "ADDR")]
    http: SocketAddr,
    /// Where to serve HTTPS.
    #[arg(long, value_name = "ADDR")]
    https: Option<SocketAddr>,
    /// Where to serve Prometheus metrics.
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
    #[command(flatten)]
    public_ports: PublicPorts,
    #[command(flatten)]
    client_tls: ClientTls,
    /// At most this many workers. By default there is one for each core.
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroUsize>,
    /// Let the kernel move the workers between cores.
    #[arg(long)]
    no_pin: bool,
    /// The pod asks for its cores to be its own; report whether they are.
    #[arg(long, requires = "workers")]
    exclusive_cores: bool,
    /// How long requests in progress get to finish at a shutdown with no successor.
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    drain_seconds: u64,
    /// Where to answer probes.
    #[arg(long, value_name = "PATH", default_value = PROBE_SOCKET)]
    probe_socket: PathBuf,
    /// Keep the last configuration here, and resume from it. It holds private keys, so use memory-backed storage.
    #[arg(long, value_name = "PATH")]
    state_file: Option<PathBuf>,
    #[command(flatten)]
    succession: Succession,
    #[command(flatten)]
    cache: CacheOptions,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Serve(arguments) => serve(*arguments).await,
        Command::Prepare { user, directories, cache_dir } => {
            if let Some(Err(error)) = cache_dir.map(|path| make_private(&path, user)) {
                eprintln!("warning: {error:#}");
            }
            directories.iter().try_for_each(|path| make_private(path, user))
        }
        Command::Probe { probe: kind, probe_socket } => probe(&probe_socket, kind).await,
        Command::Metrics { probe_socket } => {
            Ok(std::io::stdout().write_all(read_metrics(&probe_socket).await?.as_bytes())?)
        }
    }
}

async fn serve(arguments: Serve) -> Result<()> {
    let (_log, stop) = (start_logging()?, termination()?);
    let operator = Operator {
        address: arguments.operator,
        certificate_file: arguments.operator_certificate,
        token_file: arguments.token,
        state_file: arguments.state_file,
    };
    let proxy = Proxy::start(Options {
        http: arguments.http,
        https: arguments.https,
        metrics: arguments.metrics,
        public_ports: arguments.public_ports,
        client_tls: arguments.client_tls,
        max_workers: arguments.workers,
        pin_workers: !arguments.no_pin,
        wants_exclusive_cores: arguments.exclusive_cores,
        drain_time: Duration::from_secs(arguments.drain_seconds),
        succession: arguments.succession,
        cache: arguments.cache,
    })
    .await?;
    let source = async {
        tokio::select! {
            failure = follow_operator(&proxy, &operator) => failure,
            failure = answer_probes(&proxy, &arguments.probe_socket) => failure,
        }
    };
    proxy.run(source, stop).await
}
