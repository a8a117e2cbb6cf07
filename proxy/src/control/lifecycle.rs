//! A proxy's time on its ports: from its first configuration, through any handover, to its exit.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::drain_timer::DrainTimer;
use super::handover::{HEARTBEAT, Inherited, Offer, PeerProxies, Role, Status};
use super::listeners::Port;
use super::port_set::{PortSet, assign};
use super::{Proxy, sleep, within};
use crate::server::{Arrival, Drain, ExportedConnection};
use crate::worker::Worker;

const DRAIN_CHECK: Duration = Duration::from_millis(50);
/// At the exit, for the access log's last lines.
const LOG_FLUSH: Duration = Duration::from_secs(1);

/// The kubelet does not probe a pod that is stopping, and would wait out the longest drain for one that hangs.
const WORKER_PATIENCE: Duration = Duration::from_secs(30);

struct Lifecycle<'a> {
    proxy: &'a Proxy,
    peers: PeerProxies,
    had_peers: bool,
    /// Whether any of them held ports.
    had_serving_peers: bool,
    ports: PortSet,
    status: Status,
    standby_ends: Instant,
    /// When the SIGTERM came.
    told_to_stop: Option<Instant>,
    /// With what the workers were last told.
    drain: Option<(Drain, DrainTimer)>,
    /// Once a successor has died, load balancers need their warning after all.
    stays_until: Option<Instant>,
    /// Checks in a row that found no connection. One can miss a connection on its way between two threads.
    found_empty: u8,
}

/// Returns when the proxy has stopped, after `stop`.
pub(super) async fn hold(
    proxy: &Proxy,
    mut outbox: mpsc::UnboundedReceiver<ExportedConnection>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let mut stop = pin!(stop.fuse());
    let mut lifecycle = tokio::select! {
        lifecycle = async { proxy.configured.notified().await; Lifecycle::begin(proxy).await } => lifecycle?,
        () = &mut stop => return Ok(()),
    };
    let (mut next_check, mut ports_wanted) = (Instant::now(), proxy.ports_wanted.subscribe());
    loop {
        lifecycle.settle().await?;
        if Instant::now() >= next_check {
            if lifecycle.is_over().await? && outbox.is_empty() {
                break;
            }
            next_check = Instant::now() + if lifecycle.told_to_stop.is_some() { DRAIN_CHECK } else { HEARTBEAT / 4 };
        }
        let is_at_rest = lifecycle.peers.is_empty()
            && lifecycle.status.role == Role::Serving
            && proxy.unopened_ports.borrow().is_empty();
        let offer = Offer { ports: &lifecycle.ports.all, ticket_keys: &proxy.ticket_keys };
        tokio::select! {
            // News of a successor must come before a SIGTERM that followed it.
            biased;
            exported = poll_fn(|cx| lifecycle.peers.poll(cx, offer)) => {
                if let Some(exported) = exported {
                    lifecycle.take_in(exported);
                }
            }
            () = &mut stop => {
                tracing::info!(has_successor = lifecycle.peers.has_successor(), "stopping");
                lifecycle.told_to_stop = Some(Instant::now());
                lifecycle.status.role = Role::Leaving;
            }
            _ = ports_wanted.changed() => {}
            Some(exported) = outbox.recv() => lifecycle.peers.hand_over(exported),
            () = sleep(next_check.saturating_duration_since(Instant::now())), if !is_at_rest => {}
        }
    }
    drop(lifecycle);
    let written = async {
        let sinks = &proxy.shared.base.sinks;
        while !(sinks.access_log.is_written() && sinks.spans.is_empty()) {
            sleep(DRAIN_CHECK).await;
        }
    };
    within(LOG_FLUSH, written).await;
    Ok(())
}

impl<'a> Lifecycle<'a> {
    async fn begin(proxy: &'a Proxy) -> Result<Self> {
        let (mut peers, mut inherited, mut ports) =
            (PeerProxies::default(), Inherited::new(), proxy.bound_early.take());
        if let Some(directory) = &proxy.options.succession.handover_dir {
            let joined = PeerProxies::join(directory, &proxy.ticket_keys).await;
            (peers, inherited) = joined.with_context(|| format!("cannot take over through {}", directory.display()))?;
        }
        proxy.ticket_keys.renew();
        if ports.is_empty() {
            ports = proxy.options.bind(&mut inherited, peers.hold_ports())?;
        }
        let mut ports = PortSet::open(ports)?;
        ports.follow(proxy, &mut inherited, peers.hold_ports()).await?;
        let standby = if peers.hold_ports() { proxy.options.succession.standby_seconds } else { 0 };
        let status = Status::new(Role::Standby, evenkeel_runtime::Instant::now().as_nanos());
        let standby_ends = Instant::now() + Duration::from_secs(standby.into());
        Ok(Self {
            proxy,
            peers,
            had_peers: false,
            had_serving_peers: false,
            ports,
            status,
            standby_ends,
            told_to_stop: None,
            drain: None,
            stays_until: None,
            found_empty: 0,
        })
    }

    /// Brings everything into line with what is known now.
    async fn settle(&mut self) -> Result<()> {
        if self.status.role == Role::Standby && Instant::now() >= self.standby_ends {
            self.status.role = Role::Serving;
        }
        self.settle_drain().await?;
        self.settle_drain_time().await?;
        if self.drain.is_none() {
            self.ports.follow(self.proxy, &mut Inherited::new(), self.peers.hold_ports()).await?;
        }
        self.ports.all.iter_mut().for_each(|port| port.is_private &= self.peers.hold_ports());
        self.status.set_bindings(self.ports.all.iter().filter(|port| !port.is_private).map(Port::binding));
        for port in &mut self.ports.all {
            // A peer would have no copy of a new socket, so what was queued on it would die with this proxy.
            let has_grown = !self.peers.hold_ports() && port.widen(self.proxy.workers.len())?;
            let accepts = port.is_private || self.status.accepts_on(port.binding(), self.peers.statuses());
            if std::mem::replace(&mut port.is_accepting, accepts) != accepts || has_grown {
                assign(self.proxy, port).await?;
            }
        }
        // A proxy that is draining opens nothing more, and must not hold up its feed.
        let settled = if self.drain.is_some() { u64::MAX } else { self.ports.version() };
        self.proxy.ports_settled.send_replace(settled);
        self.peers.tell(&self.status);
        self.settle_cache();
        let is_staying = self.told_to_stop.is_none();
        self.proxy.is_healthy.set(is_staying || self.peers.has_successor());
        let is_ready = is_staying && (*self.proxy.is_ready.borrow() || self.peers.have_acknowledged());
        self.proxy.is_ready.send_if_modified(|was_ready| std::mem::replace(was_ready, is_ready) != is_ready);
        Ok(())
    }

    /// Another proxy changes the cache's directory with each request, and after those with its last few fetches.
    fn settle_cache(&mut self) {
        let (has_peers, has_serving_peers) = (!self.peers.is_empty(), self.peers.hold_ports());
        if self.had_peers && !has_peers || self.had_serving_peers && !has_serving_peers {
            self.proxy.preparer.borrow().cache.rescan();
        }
        self.had_peers = has_peers;
        self.had_serving_peers = has_serving_peers;
    }

    async fn settle_drain(&mut self) -> Result<()> {
        let (Some(told_to_stop), options) = (self.told_to_stop, &self.proxy.options) else { return Ok(()) };
        let has_successor = self.peers.has_successor();
        let drain = match &mut self.drain {
            Some((drain, _)) if drain.has_successor == has_successor => return Ok(()),
            // If the successor has died, the ports stay open: this proxy is all that the node has.
            Some((drain, _)) => {
                let warns = !has_successor && !self.ports.all.is_empty();
                self.stays_until = warns.then(|| Instant::now() + options.succession.shutdown_delay());
                drain.has_successor = has_successor;
                *drain
            }
            None if !has_successor && told_to_stop.elapsed() < options.succession.shutdown_delay() => return Ok(()),
            None => {
                let began = evenkeel_runtime::Instant::now();
                self.ports.all.retain(|port| has_successor || !port.kind.is_for_workers());
                let drain =
                    Drain { has_successor, closes_listeners: !has_successor, began, idle_time: options.drain_time / 5 };
                let timer =
                    DrainTimer::start(Instant::now(), options.drain_time, options.succession.upgrade_drain_time());
                self.drain = Some((drain, timer));
                drain
            }
        };
        self.ask_stopping_workers(move |worker| worker.server.drain(drain)).await.map(drop)
    }

    async fn settle_drain_time(&mut self) -> Result<()> {
        let Some((drain, timer)) = &mut self.drain else { return Ok(()) };
        let has_room = self.peers.leaving_after(&self.status) < self.proxy.options.succession.max_draining.into();
        timer.set_extended(drain.has_successor && has_room, Instant::now());
        // Or a port that the successor does not have would go on taking connections, and the drain would never end.
        if drain.has_successor && timer.is_past_usual_time(Instant::now()) && !self.ports.all.is_empty() {
            for mut port in std::mem::take(&mut self.ports.all) {
                port.is_accepting = false;
                assign(self.proxy, &port).await?;
            }
            // The successor cannot get back the room of a file that is open here.
            self.proxy.preparer.borrow().cache.close_kept_files();
            tracing::info!("closed the ports, and keeping only the streams that cannot move");
        }
        Ok(())
    }

    async fn ask_stopping_workers<T: Send + 'static>(
        &self,
        question: impl Fn(&Worker) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>> {
        within(WORKER_PATIENCE, self.proxy.ask_all(question)).await.context("a worker has stopped turning")?
    }

    async fn is_over(&mut self) -> Result<bool> {
        let Some((_, timer)) = &self.drain else { return Ok(false) };
        let open: usize = self.ask_stopping_workers(|worker| worker.server.connections()).await?.into_iter().sum();
        self.found_empty = if open == 0 && self.peers.are_sent() { self.found_empty.saturating_add(1) } else { 0 };
        let is_done = self.found_empty > 2 && self.stays_until.is_none_or(|time| Instant::now() >= time);
        let is_over = is_done || timer.has_expired(Instant::now());
        if is_over {
            tracing::info!(connections_cut = open, "stopped");
        }
        Ok(is_over)
    }

    fn take_in(&mut self, exported: ExportedConnection) {
        self.found_empty = 0;
        let worker = self.proxy.preparer.borrow().worker_for(exported.record.tenant.as_ref());
        match Arrival::try_from(exported) {
            Ok(arrival) => self.proxy.shared.workers[worker].send(arrival),
            Err(error) => tracing::warn!("a connection was lost in a handover: {error:#}"),
        }
    }
}
