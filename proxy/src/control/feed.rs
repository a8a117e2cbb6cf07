//! Follows the operator's stream. Whatever goes wrong with it, the proxy keeps serving what it has.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use evenkeel_config::stream::{Channel, FromOperator, FromProxy, OPERATOR_SERVER_NAME, PATIENCE, PROTOCOL_VERSION};
use evenkeel_config::{Change, Config};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::journal::Journal;
use super::{Proxy, sleep, within};
use crate::tls::{PROVIDER, authorities};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(3);
const CONNECT_TIME: Duration = Duration::from_secs(5);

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
    retry: Duration,
    journal: Option<Journal>,
}

/// Returns only if the proxy itself fails.
pub async fn follow_operator(proxy: &Proxy, operator: &Operator) -> Result<Infallible> {
    let journal = operator.state_file.clone().map(Journal::new);
    if let Some(config) = journal.as_ref().and_then(Journal::load) {
        tracing::info!(hosts = config.hosts.len(), "resuming from the last configuration");
        proxy.replace(&config).await?;
    }
    let mut follower = Follower { proxy, leader: None, retry: FIRST_RETRY, journal };
    let mut last_complaint = String::new();
    loop {
        let complaint = format!("{:#}", follower.follow(operator).await?);
        if complaint != last_complaint || follower.retry == FIRST_RETRY {
            tracing::warn!(operator = operator.address, "no stream from the operator: {complaint}");
        }
        last_complaint = complaint;
        sleep(follower.retry.mul_f64(0.5 + fastrand::f64())).await;
        follower.retry = (2 * follower.retry).min(LAST_RETRY);
    }
}

impl Follower<'_> {
    /// Follows one connection, and returns what ended it.
    async fn follow(&mut self, operator: &Operator) -> Result<anyhow::Error> {
        let (mut stream, epoch) = match self.greet(operator).await {
            Ok(greeted) => greeted,
            Err(error) => return Ok(error),
        };
        let mut is_first = true;
        loop {
            let (changes, revision) = match next_update(&mut stream).await {
                Ok(update) => update,
                Err(error) => return Ok(error),
            };
            if std::mem::take(&mut is_first) {
                let mut whole = Config::default();
                for change in &changes {
                    whole.apply(change);
                }
                self.proxy.replace(&whole).await?;
                self.record(None, revision);
                tracing::info!(epoch, revision, "following the operator");
            } else if !changes.is_empty() {
                self.proxy.apply(changes.clone()).await?;
                self.record(Some(&changes), revision);
            }
            (self.leader, self.retry) = (Some((epoch, Instant::now())), FIRST_RETRY);
            let unopened_ports = self.proxy.unopened_ports.borrow().clone();
            if let Err(error) = stream.send(&FromProxy::Applied { revision, unopened_ports }).await {
                return Ok(error.into());
            }
        }
    }

    fn record(&mut self, update: Option<&[Change]>, revision: u64) {
        if let Some(journal) = &mut self.journal {
            journal.record(update, &self.proxy.config.borrow(), revision);
        }
    }

    async fn greet(&self, operator: &Operator) -> Result<(Stream, u64)> {
        let mut stream = within(CONNECT_TIME, connect(operator)).await.context("connecting timed out")??;
        let token = read(&operator.token_file)?.trim().to_owned();
        stream.send(&FromProxy::Hello { protocol: PROTOCOL_VERSION, token }).await?;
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

async fn connect(operator: &Operator) -> Result<Stream> {
    let config = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(authorities(&read(&operator.certificate_file)?)?)
        .with_no_client_auth();
    let socket = TcpStream::connect(&operator.address).await?;
    socket.set_nodelay(true)?;
    let tls = TlsConnector::from(Arc::new(config)).connect(OPERATOR_SERVER_NAME.try_into()?, socket).await?;
    Ok(Channel::to_operator(tls))
}

async fn next_update(stream: &mut Stream) -> Result<(Vec<Change>, u64)> {
    let mut changes = Vec::new();
    loop {
        match stream.receive().await {
            Ok(FromOperator::Change(change)) => changes.push(change),
            Ok(FromOperator::Commit { revision }) => return Ok((changes, revision)),
            Ok(_) => bail!("it sent a greeting in mid-stream"),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                stream.send(&FromProxy::Rejected { reason: error.to_string() }).await?;
                bail!("this proxy cannot honour its configuration: {error}");
            }
            Err(error) => return Err(error.into()),
        }
    }
}

#[expect(clippy::disallowed_methods, reason = "on the control thread")]
fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}
