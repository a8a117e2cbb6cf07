//! Streams the configuration to the proxies, each from a task of its own, so that a stalled one holds up no other.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use evenkeel_config::features::{CLUSTER_LIMITS, MissingFeatures, TICKET_KEYS};
use evenkeel_config::stream::{ALPN, Channel, FromOperator, FromProxy, HEARTBEAT, PROTOCOL_VERSION};
use evenkeel_config::usage::UsageReport;
use evenkeel_config::{Change, TicketKeys};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustls::ServerConfig;
use rustls::server::Acceptor;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use xxhash_rust::xxh3::xxh3_64;

use super::authentication::Authenticator;
use super::shares::{Allocation, Received};

/// Any pod can reach the port, so callers that have yet to prove themselves are bounded, in all and by address.
const MAX_STRANGERS: usize = 512;
const MAX_STRANGERS_PER_ADDRESS: usize = 4;
const GREETING_TIME: Duration = Duration::from_secs(10);

type Stream = Channel<TlsStream<TcpStream>>;

pub(super) struct Update {
    pub(super) changes: Vec<Change>,
    pub(super) revision: u64,
}

pub(super) struct Subscription {
    pub(super) whole: Update,
    pub(super) updates: broadcast::Receiver<Arc<Update>>,
    pub(super) revoked: oneshot::Receiver<()>,
}

pub(super) struct Subscriber {
    pub(super) pod: String,
    pub(super) missing_features: Vec<&'static str>,
    pub(super) reply: oneshot::Sender<Result<Subscription, &'static str>>,
}

/// A proxy that has proved who it is.
struct Admitted {
    pod: String,
    missing_features: MissingFeatures,
    subscription: Subscription,
}

/// What the streams ask of the leader's loop.
pub(super) enum Request {
    Subscribe(Subscriber),
    Acknowledge { pod: String, revision: u64, unopened_ports: BTreeSet<u16> },
    Reject { pod: String, reason: String },
}

pub(super) struct Server {
    /// `None` until the operator has its certificate.
    pub(super) tls: watch::Receiver<Option<Arc<ServerConfig>>>,
    pub(super) authenticator: Authenticator,
    pub(super) channels: Channels,
    pub(super) epoch: u64,
}

/// Between each stream and the leader's other tasks.
#[derive(Clone)]
pub(super) struct Channels {
    pub(super) leader: mpsc::Sender<Request>,
    pub(super) reports: mpsc::Sender<Received>,
    pub(super) allocations: watch::Receiver<Option<Allocation>>,
    pub(super) ticket_keys: watch::Receiver<TicketKeys>,
}

pub(super) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        sleep(Duration::from_millis(100)).await;
    }
}

impl Server {
    pub(super) async fn serve(&self, listener: &TcpListener) -> Infallible {
        let (mut greetings, mut streams) = (FuturesUnordered::new(), JoinSet::new());
        let mut strangers = HashMap::<IpAddr, usize>::new();
        loop {
            tokio::select! {
                (socket, peer) = accept(listener), if greetings.len() < MAX_STRANGERS => {
                    let waiting = strangers.entry(peer.ip()).or_default();
                    if *waiting < MAX_STRANGERS_PER_ADDRESS {
                        *waiting += 1;
                        greetings.push(async move { (peer.ip(), timeout(GREETING_TIME, self.greet(socket)).await) });
                    }
                }
                Some((peer, greeted)) = greetings.next() => {
                    strangers.entry(peer).and_modify(|waiting| *waiting -= 1);
                    strangers.retain(|_, waiting| *waiting > 0);
                    match greeted.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                        Ok((stream, proxy)) => {
                            let feeding = feed(stream, proxy, self.channels.clone());
                            tracing::info!(%peer, "a proxy has connected");
                            streams.spawn(async move {
                                let Err(error) = feeding.await;
                                tracing::info!(%peer, "a proxy's stream has ended: {error:#}");
                            });
                        }
                        Err(error) => tracing::debug!(%peer, "turned a caller away: {error:#}"),
                    }
                }
                Some(_) = streams.join_next() => {}
            }
        }
    }

    async fn greet(&self, socket: TcpStream) -> Result<(Stream, Admitted)> {
        socket.set_nodelay(true)?;
        let mut stream = Channel::to_proxy(self.handshake(socket).await?);
        match self.subscribe(stream.receive().await?).await {
            Ok(proxy) => {
                stream.allow_reports();
                stream.send(&FromOperator::Welcome { protocol: PROTOCOL_VERSION, epoch: self.epoch }).await?;
                Ok((stream, proxy))
            }
            Err(error) => {
                stream.send(&FromOperator::Refused { reason: error.to_string() }).await?;
                Err(error)
            }
        }
    }

    /// A caller that offers only other protocols is taken for a proxy of the first release, and is not turned away.
    async fn handshake(&self, socket: TcpStream) -> Result<TlsStream<TcpStream>> {
        let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let config = self.tls.clone().wait_for(Option::is_some).await?.clone().context("there is no certificate")?;
        let mut config = Arc::unwrap_or_clone(config);
        if start.client_hello().alpn().into_iter().flatten().any(|protocol| protocol == ALPN) {
            config.alpn_protocols = vec![ALPN.to_vec()];
        }
        Ok(start.into_stream(Arc::new(config)).await?)
    }

    async fn subscribe(&self, hello: FromProxy) -> Result<Admitted> {
        let FromProxy::Hello { protocol, token, features } = hello else { bail!("a stream begins with a hello") };
        ensure!(protocol == PROTOCOL_VERSION, "the operator speaks protocol {PROTOCOL_VERSION}, not {protocol}");
        let (pod, missing_features) = (self.authenticator.pod_of(token).await?, MissingFeatures::new(&features));
        let (reply, subscription) = oneshot::channel();
        let subscriber = Subscriber { pod: pod.clone(), missing_features: missing_features.names().collect(), reply };
        self.channels.leader.send(Request::Subscribe(subscriber)).await?;
        Ok(Admitted { pod, missing_features, subscription: subscription.await?.map_err(anyhow::Error::msg)? })
    }
}

async fn feed(mut stream: Stream, proxy: Admitted, channels: Channels) -> Result<Infallible> {
    let Admitted { pod, missing_features, subscription } = proxy;
    let Subscription { whole: mut next, mut updates, mut revoked } = subscription;
    let Channels { leader, reports, mut allocations, mut ticket_keys } = channels;
    let node = xxh3_64(pod.as_bytes());
    let takes_shares = !missing_features.contains(CLUSTER_LIMITS);
    let takes_ticket_keys = !missing_features.contains(TICKET_KEYS);
    // One that there is no room for counts as no demand.
    let pass_on = |report: UsageReport| _ = reports.try_send(Received { node, report, arrived: Instant::now() });
    let (mut acknowledged, mut sent_shares) = ((0, BTreeSet::new()), None);
    allocations.mark_changed();
    ticket_keys.mark_changed();
    loop {
        // The next keys are made hours ahead, so they can wait for a heartbeat.
        if takes_ticket_keys && ticket_keys.has_changed()? {
            let keys = ticket_keys.borrow_and_update().clone();
            stream.send(&FromOperator::TicketKeys(keys)).await?;
        }
        let changes = std::mem::take(&mut next.changes).into_iter().map(|change| missing_features.adapt(change));
        stream.send_update(changes, next.revision).await?;
        let unopened_ports = loop {
            match stream.receive().await? {
                FromProxy::Usage(report) => pass_on(report),
                FromProxy::Applied { revision, unopened_ports } if revision == next.revision => break unopened_ports,
                FromProxy::Rejected { reason } => {
                    leader.send(Request::Reject { pod, reason: reason.clone() }).await?;
                    bail!("it cannot honour the configuration: {reason:?}")
                }
                _ => bail!("it answered out of turn"),
            }
        };
        if std::mem::replace(&mut acknowledged, (next.revision, unopened_ports.clone())) != acknowledged {
            leader.send(Request::Acknowledge { pod: pod.clone(), revision: next.revision, unopened_ports }).await?;
        }
        let heartbeat = Instant::now() + HEARTBEAT;
        loop {
            tokio::select! {
                _ = &mut revoked => bail!("its pod is gone, or has connected again"),
                () = sleep_until(heartbeat) => break,
                update = updates.recv() => break gather(&mut next, update, &mut updates)?,
                message = stream.receive() => match message? {
                    FromProxy::Usage(report) => pass_on(report),
                    _ => bail!("it spoke out of turn"),
                },
                Ok(()) = allocations.changed(), if takes_shares => {
                    let shares = allocations.borrow_and_update().as_ref().map(|it| it.shares_of(node));
                    if let Some(shares) = shares.filter(|shares| sent_shares.as_ref() != Some(shares)) {
                        stream.send(&FromOperator::Shares(shares.clone())).await?;
                        sent_shares = Some(shares);
                    }
                }
            }
        }
    }
}

/// All that came while the proxy was busy goes as one update. One that is too far behind starts again.
fn gather(
    next: &mut Update,
    first: Result<Arc<Update>, broadcast::error::RecvError>,
    updates: &mut broadcast::Receiver<Arc<Update>>,
) -> Result<()> {
    let mut update = first.context("it fell too far behind")?;
    loop {
        next.changes.extend(update.changes.iter().cloned());
        next.revision = update.revision;
        if updates.is_empty() {
            return Ok(());
        }
        update = updates.try_recv().context("it fell too far behind")?;
    }
}
