//! Follows the operator's stream. Whatever goes wrong with it, the proxy keeps serving what it has.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use evenkeel_config::features::FEATURES;
use evenkeel_config::stream::{
    ALPN, Channel, FromOperator, FromProxy, OPERATOR_SERVER_NAME, PATIENCE, PROTOCOL_VERSION,
};
use evenkeel_config::{Change, Config};
use evenkeel_keys::{PROVIDER, authorities};
use futures_util::future::select_all;
use rustls::ClientConfig;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::journal::Journal;
use super::usage::UsageReporter;
use super::{Proxy, sleep, within};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(3);
/// Short, since the Service may still lead to a pod that is gone.
const CONNECT_TIME: Duration = Duration::from_secs(1);
/// For the same reason, another attempt begins this often while none is answered.
const CONNECT_EVERY: Duration = Duration::from_millis(200);
/// A leader's pod can go without a word. The kernel that it runs on answers these probes however busy the operator is,
/// so they can be given up on long before a heartbeat can, and before a standby takes over.
const PROBE_EVERY: Duration = Duration::from_secs(1);
const UNANSWERED_TIME: Duration = Duration::from_secs(4);
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
const LOOK_UP_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Operator {
    /// Host and port.
    pub address: String,
    /// Both files are read at each connection, since the kubelet replaces them.
    pub certificate_file: PathBuf,
    pub token_file: PathBuf,
    /// Where to keep the last configuration, for a restart.
    pub state_file: Option<PathBuf>,
}

type Stream = Channel<TlsStream<TcpStream>>;

struct Follower<'a> {
    proxy: &'a Proxy,
    /// The last leader heard from, and when.
    leader: Option<(u64, Instant)>,
    /// The operator's, and when they were last asked for.
    addresses: Option<(Vec<SocketAddr>, Instant)>,
    retry: Duration,
    /// What the last warning was about, so that it is not repeated.
    logged: Option<String>,
    journal: Option<Journal>,
    usage: UsageReporter,
}

/// Why there is no stream.
enum Interruption {
    /// Nothing answers, or a standby does. To ask again costs the operator next to nothing.
    NoLeader(anyhow::Error),
    Failed(anyhow::Error),
}

/// Returns only if the proxy itself fails.
pub async fn follow_operator(proxy: &Proxy, operator: &Operator) -> Result<Infallible> {
    let journal = operator.state_file.clone().map(Journal::new);
    if let Some(config) = journal.as_ref().and_then(Journal::load) {
        tracing::info!(hosts = config.hosts.len(), "resuming from the last configuration");
        proxy.replace(&config).await?;
    }
    let usage = proxy.usage.take().context("a proxy follows one operator")?;
    let mut follower =
        Follower { proxy, leader: None, addresses: None, retry: FIRST_RETRY, logged: None, journal, usage };
    loop {
        let (error, topic, pause) = match follower.follow(operator).await? {
            Interruption::NoLeader(error) => (error, String::new(), FIRST_RETRY),
            Interruption::Failed(error) => {
                let (topic, pause) = (format!("{error:#}"), follower.retry);
                follower.retry = (2 * pause).min(LAST_RETRY);
                (error, topic, pause)
            }
        };
        follower.usage.end_stream(proxy).await?;
        if follower.logged.as_ref() != Some(&topic) {
            tracing::warn!(operator = operator.address, "no stream from the operator: {error:#}");
            follower.logged = Some(topic);
        }
        sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
    }
}

impl Follower<'_> {
    /// Follows one connection, and returns what ended it.
    async fn follow(&mut self, operator: &Operator) -> Result<Interruption> {
        let socket = match self.connect(operator).await {
            Ok(socket) => socket,
            Err(interruption) => return Ok(interruption),
        };
        let takes_reports = socket.get_ref().1.alpn_protocol() == Some(ALPN);
        let (mut stream, epoch) = match self.greet(socket, operator).await {
            Ok(greeted) => greeted,
            Err(error) => return Ok(Interruption::Failed(error)),
        };
        let mut is_first = true;
        loop {
            let (changes, revision) = match self.next_update(&mut stream, takes_reports && !is_first).await {
                Ok(update) => update,
                Err(error) => return Ok(Interruption::Failed(error)),
            };
            if std::mem::take(&mut is_first) {
                let mut whole = Config::default();
                for change in &changes {
                    whole.apply(change);
                }
                self.proxy.replace(&whole).await?;
                self.record(None, revision);
                self.usage.begin_stream(self.proxy);
                tracing::info!(epoch, revision, "following the operator");
            } else if !changes.is_empty() {
                self.proxy.apply(changes.clone()).await?;
                self.record(Some(&changes), revision);
            }
            self.leader = Some((epoch, Instant::now()));
            self.retry = FIRST_RETRY;
            self.logged = None;
            let unopened_ports = self.proxy.unopened_ports.borrow().clone();
            if let Err(error) = stream.send(&FromProxy::Applied { revision, unopened_ports }).await {
                return Ok(Interruption::Failed(error.into()));
            }
        }
    }

    async fn next_update(&mut self, stream: &mut Stream, sends_reports: bool) -> Result<(Vec<Change>, u64)> {
        let (mut changes, mut heard) = (Vec::new(), Instant::now());
        loop {
            let received = tokio::select! {
                received = stream.receive_tolerantly() => received,
                // Not during an update, when the operator is writing and does not read.
                Some(report) = self.usage.next_report(self.proxy), if sends_reports && changes.is_empty() => {
                    ensure!(heard.elapsed() < PATIENCE, "it has fallen silent");
                    stream.send(&FromProxy::Usage(report)).await?;
                    continue;
                }
            };
            heard = Instant::now();
            match received {
                Ok((FromOperator::Change(change), unknown)) => {
                    if let Some(error) = unknown {
                        let part = change.subject();
                        tracing::warn!(part, "closing the routes that this proxy cannot honour: {error}");
                    }
                    changes.push(change);
                }
                Ok((FromOperator::Commit { revision }, _)) => return Ok((changes, revision)),
                Ok((FromOperator::Shares(shares), _)) => self.usage.set_shares(self.proxy, shares).await?,
                Ok((FromOperator::TicketKeys(keys), _)) => self.proxy.ticket_keys.update(|own| keys.or(own)),
                Ok(_) => bail!("it sent a greeting in mid-stream"),
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    stream.send(&FromProxy::Rejected { reason: error.to_string() }).await?;
                    bail!("this proxy cannot honour its configuration: {error}");
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn record(&mut self, update: Option<&[Change]>, revision: u64) {
        if let Some(journal) = &mut self.journal {
            journal.record(update, &self.proxy.config.borrow(), revision);
        }
    }

    async fn connect(&mut self, operator: &Operator) -> Result<TlsStream<TcpStream>, Interruption> {
        let connector = connector(operator).map_err(Interruption::Failed)?;
        let addresses = self.look_up(&operator.address).await.map_err(Interruption::Failed)?;
        let handshake = async {
            let socket = open_socket(addresses).await?;
            let name = OPERATOR_SERVER_NAME.try_into().map_err(io::Error::other)?;
            within(HANDSHAKE_TIME, connector.connect(name, socket)).await.ok_or(ErrorKind::TimedOut)?
        };
        handshake.await.map_err(|error| match error.kind() {
            // Something speaks TLS there, with a certificate that is not trusted.
            ErrorKind::InvalidData => Interruption::Failed(error.into()),
            _ => Interruption::NoLeader(error.into()),
        })
    }

    /// Not at each attempt, which would flood the cluster's DNS. While that is down, the last answer serves.
    async fn look_up(&mut self, address: &str) -> Result<&[SocketAddr]> {
        if self.addresses.as_ref().is_none_or(|(_, asked)| asked.elapsed() >= LOOK_UP_EVERY) {
            let limit = if self.addresses.is_some() { CONNECT_TIME } else { HANDSHAKE_TIME };
            let found = within(limit, lookup_host(address)).await.unwrap_or_else(|| Err(ErrorKind::TimedOut.into()));
            let addresses = match (found, self.addresses.take()) {
                (Ok(found), _) => found.collect(),
                (Err(_), Some((earlier, _))) => earlier,
                (Err(error), None) => return Err(error).context("cannot look up its address"),
            };
            self.addresses = Some((addresses, Instant::now()));
        }
        Ok(self.addresses.as_ref().map_or(&[], |(addresses, _)| addresses))
    }

    async fn greet(&self, socket: TlsStream<TcpStream>, operator: &Operator) -> Result<(Stream, u64)> {
        let features = if socket.get_ref().1.alpn_protocol() == Some(ALPN) { FEATURES } else { &[] };
        let features = features.iter().map(|feature| feature.name.to_owned()).collect();
        let token = read(&operator.token_file)?.trim().to_owned();
        let mut stream = Channel::to_operator(socket);
        stream.send(&FromProxy::Hello { protocol: PROTOCOL_VERSION, token, features }).await?;
        match stream.receive().await? {
            FromOperator::Welcome { protocol: PROTOCOL_VERSION, epoch } => {
                // The fence lapses, since a Lease that is deleted and made again may count from lower.
                let is_deposed =
                    self.leader.is_some_and(|(newest, heard)| epoch < newest && heard.elapsed() < PATIENCE);
                ensure!(!is_deposed, "it is no longer the leader");
                Ok((stream, epoch))
            }
            FromOperator::Welcome { protocol, .. } => bail!("it speaks protocol {protocol}, not {PROTOCOL_VERSION}"),
            FromOperator::Refused { reason } => bail!("it refuses this proxy: {reason}"),
            _ => bail!("it sent no welcome"),
        }
    }
}

async fn open_socket(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let delays = (0..).map(|number| number * CONNECT_EVERY).take_while(|delay| *delay < CONNECT_TIME);
    let attempts = delays.map(|delay| {
        Box::pin(async move {
            sleep(delay).await;
            TcpStream::connect(addresses).await
        })
    });
    let socket = within(CONNECT_TIME, select_all(attempts)).await.ok_or(ErrorKind::TimedOut)?.0?;
    socket.set_nodelay(true)?;
    let options = SockRef::from(&socket);
    options.set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_EVERY).with_interval(PROBE_EVERY))?;
    options.set_tcp_user_timeout(Some(UNANSWERED_TIME))?;
    Ok(socket)
}

fn connector(operator: &Operator) -> Result<TlsConnector> {
    let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(authorities(&read(&operator.certificate_file)?)?)
        .with_no_client_auth();
    config.alpn_protocols = vec![ALPN.to_vec()];
    Ok(Arc::new(config).into())
}

#[expect(clippy::disallowed_methods, reason = "on the control thread")]
fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}
