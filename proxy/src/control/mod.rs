//! The control side. It runs on the main thread, so no load on the workers can starve it.

mod cores;
mod drain_timer;
pub(crate) mod feed;
pub(crate) mod handover;
mod journal;
mod lifecycle;
mod listeners;
pub(crate) mod logging;
mod memory;
mod metrics;
pub(crate) mod options;
mod placement;
mod port_set;
mod prepare;
pub(crate) mod probes;
mod route_users;
mod shedding;
pub(crate) mod side_ports;
mod span_export;
mod trimming;
mod usage;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use evenkeel_config::{Change, Config, KeyPair};
use futures_util::future::{join_all, select_all};
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc, watch};

use self::listeners::{Port, PortKind};
use self::options::Options;
use self::prepare::Preparer;
use self::side_ports::SidePort;
use self::span_export::ExportCounts;
use self::usage::UsageReporter;
use crate::net::pressure;
use crate::net::tickets::SharedTicketKeys;
use crate::net::tls::Identities;
use crate::server::{ExportedConnection, Shared, WorkerHandle};
use crate::sys;
use crate::tenant::{AccessLog, Sinks, SpanQueue, WaitingSpan, start_offload_threads};
use crate::worker::{Worker, WorkerThread};
use crate::worker_config::{BaseConfig, UPDATES_IN_A_STEP};

/// The kubelet moves a container's cores when it gives some to another pod, and says nothing.
const CORE_CHECK: Duration = Duration::from_secs(5);
const TICKET_KEY_CHECK: Duration = Duration::from_secs(60);
/// A little longer than a worker's, so that a worker on the same core preempts the control thread as soon as it wakes.
const CONTROL_SLICE: Duration = Duration::from_millis(4);
/// Leaves it a quarter of a core that a worker wants all of.
const CONTROL_NICENESS: i32 = 5;
/// That may wait to be reported on. Any more are reported later.
const MAX_ACTIVE_TENANTS: usize = 16_384;

pub struct Proxy {
    options: Options,
    workers: Vec<WorkerThread>,
    shared: Arc<Shared>,
    preparer: RefCell<Preparer>,
    config: RefCell<Config>,
    ticket_keys: SharedTicketKeys,
    /// With no handover to wait for, a port that is taken is an error at once.
    bound_early: RefCell<Vec<Port>>,
    outbox: Cell<Option<mpsc::UnboundedReceiver<ExportedConnection>>>,
    spans: Cell<Option<mpsc::UnboundedReceiver<WaitingSpan>>>,
    exported_spans: ExportCounts,
    usage: Cell<Option<UsageReporter>>,
    /// A count of the changes to the configured ports, and how many of those have been carried out.
    ports_wanted: watch::Sender<u64>,
    ports_settled: watch::Sender<u64>,
    unopened_ports: RefCell<BTreeSet<u16>>,
    metrics_port: SidePort,
    health_port: SidePort,
    more_metrics: RefCell<Registry>,
    allowed_cores: RefCell<Vec<usize>>,
    /// Notified at the first configuration.
    configured: Notify,
    is_configured: Cell<bool>,
    is_ready: watch::Sender<bool>,
    /// Whether load balancers should send connections to this node.
    is_healthy: Cell<bool>,
}

/// Waits for SIGTERM or SIGINT. They are caught from this call on, not from the first poll.
pub fn termination() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}

impl Proxy {
    /// Binds the ports and starts the workers. Nothing is accepted before the first configuration.
    pub async fn start(options: Options) -> Result<Self> {
        let descriptors = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: descriptors, maximum: descriptors })
            .context("cannot raise the limit on open files")?;

        sys::keep_some_freed_memory();
        let count = cores::worker_count(options.max_workers)?;
        pressure::set_descriptor_limit(
            descriptors.unwrap_or(u64::MAX).saturating_sub(options.cache.descriptors()),
            count,
        );
        let ports =
            if options.succession.handover_dir.is_none() { options.bind(&mut Vec::new(), false)? } else { Vec::new() };
        let ticket_keys = SharedTicketKeys::default();
        let identities =
            Identities { ticket_keys: ticket_keys.clone(), min_version: options.client_tls.min_tls_version };
        let bound_https = ports.iter().find(|port| port.kind == PortKind::Https).map(|port| port.address);
        let https_port = options.public_ports.https().or(bound_https.or(options.https).map(|address| address.port()));
        let (outbox, exports) = mpsc::unbounded_channel();
        let (workers, mailboxes): (_, Vec<_>) = (0..count).map(|_| WorkerHandle::new()).unzip();
        let (spans, waiting_spans) = SpanQueue::new();
        let sinks = Arc::new(Sinks { access_log: AccessLog::start(std::io::stdout())?, spans });
        let (active_tenants, newly_active) = mpsc::channel(MAX_ACTIVE_TENANTS);
        let base = BaseConfig { workers: count, https_port, sinks, unrouted_quota: Arc::default() };
        let shared = Arc::new(Shared { base, self_signed: identities.self_signed()?, workers, outbox });
        let preparer = RefCell::new(Preparer::new(identities, options.cache.open(), count, active_tenants));
        let proxy = Self {
            options,
            workers: (mailboxes.into_iter().enumerate())
                .map(|(index, mailbox)| WorkerThread::start(index, shared.clone(), mailbox))
                .collect::<Result<_, _>>()?,
            shared,
            preparer,
            config: RefCell::default(),
            ticket_keys,
            bound_early: RefCell::new(ports),
            outbox: Cell::new(Some(exports)),
            spans: Cell::new(Some(waiting_spans)),
            exported_spans: ExportCounts::default(),
            usage: Cell::new(Some(UsageReporter::new(newly_active))),
            ports_wanted: watch::Sender::new(0),
            ports_settled: watch::Sender::new(0),
            unopened_ports: RefCell::default(),
            metrics_port: SidePort::default(),
            health_port: SidePort::default(),
            more_metrics: RefCell::default(),
            allowed_cores: RefCell::default(),
            configured: Notify::new(),
            is_configured: Cell::new(false),
            is_ready: watch::Sender::new(false),
            is_healthy: Cell::new(false),
        };
        proxy.place_workers().await?;
        // Only now, since a thread inherits it.
        sys::run_in_background(CONTROL_NICENESS, CONTROL_SLICE);
        Ok(proxy)
    }

    /// Serves these on the metrics port too.
    pub fn add_metrics(&self, registry: Registry) {
        self.more_metrics.replace(registry);
    }

    /// Returns when every worker runs the result. The first call must bring the whole configuration, and
    /// returns once `run` has opened the ports.
    pub async fn apply(&self, changes: Vec<Change>) -> Result<()> {
        let (updates, moves_ports) = self.preparer.borrow_mut().prepare(&mut self.config.borrow_mut(), changes);
        for first in (0..updates.len()).step_by(UPDATES_IN_A_STEP) {
            let (updates, step) = (updates.clone(), first..updates.len().min(first + UPDATES_IN_A_STEP));
            self.ask_all(move |worker| worker.server.apply(&updates[step.clone()])).await?;
        }
        self.preparer.borrow_mut().finish();
        if moves_ports {
            self.ports_wanted.send_modify(|version| *version += 1);
        }
        if !self.is_configured.replace(true) {
            self.configured.notify_one();
            self.is_ready.subscribe().wait_for(|is_ready| *is_ready).await?;
        }
        let wanted = *self.ports_wanted.borrow();
        self.ports_settled.subscribe().wait_for(|settled| *settled >= wanted).await?;
        Ok(())
    }

    /// Like `apply`, and what is the same in both configurations is left alone.
    pub async fn replace(&self, config: &Config) -> Result<()> {
        let changes = self.config.borrow().changes_to(config);
        self.apply(changes).await
    }

    /// Serves, with `source` feeding the configuration, until `stop`; then lets requests in progress finish.
    pub async fn run(
        &self,
        source: impl Future<Output = Result<Infallible>>,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let (outbox, spans) = self.outbox.take().zip(self.spans.take()).context("a proxy runs once")?;
        tokio::select! {
            outcome = lifecycle::hold(self, outbox, stop) => outcome,
            Err(error) = source => Err(error),
            Err(error) = self.follow_cores() => Err(error),
            never = self.renew_ticket_keys() => match never {},
            Err(error) = span_export::export(self, spans) => Err(error),
            Err(error) = shedding::guard_descriptors(self) => Err(error),
            Err(error) = shedding::guard_memory(self) => Err(error),
            never = self.metrics_port.serve_metrics(async || metrics::gather(self).await) => match never {},
            never = self.health_port.serve_health(|| self.is_healthy.get()) => match never {},
            _ = select_all(self.workers.iter().map(|worker| Box::pin(worker.died()))) => bail!("a worker has died"),
        }
    }

    async fn follow_cores(&self) -> Result<Infallible> {
        loop {
            sleep(CORE_CHECK).await;
            self.place_workers().await?;
        }
    }

    /// The operator's keys take the place of these. Without it, tickets still get new keys, though only for this node.
    async fn renew_ticket_keys(&self) -> Infallible {
        loop {
            sleep(TICKET_KEY_CHECK).await;
            if self.is_configured.get() {
                self.ticket_keys.renew();
            }
        }
    }

    async fn place_workers(&self) -> Result<()> {
        let allowed = cores::allowed()?;
        if self.allowed_cores.replace(allowed.clone()) == allowed {
            return Ok(());
        }
        let pinned_to = self.pinned_cores();
        for (worker, core) in self.workers.iter().zip(pinned_to.clone()) {
            if let Some(Err(error)) = worker
                .ask(move |worker| {
                    cores::pin_this_thread(core).and_then(|()| start_offload_threads(worker.server.index))
                })
                .await
            {
                tracing::warn!(%error, core, "cannot pin a worker");
            }
        }
        tracing::info!(
            workers = self.workers.len(),
            ?pinned_to,
            exclusive = self.has_exclusive_cores(),
            "placed the workers"
        );
        Ok(())
    }

    /// Each worker's core; empty when they are not pinned.
    fn pinned_cores(&self) -> Vec<usize> {
        cores::assign(&self.allowed_cores.borrow(), if self.options.pin_workers { self.workers.len() } else { 0 })
    }

    fn has_exclusive_cores(&self) -> bool {
        self.options.wants_exclusive_cores
            && cores::are_exclusive(&self.allowed_cores.borrow(), self.options.max_workers)
    }

    async fn ask_all<T: Send + 'static>(
        &self,
        question: impl Fn(&Worker) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>> {
        let answers = join_all(self.workers.iter().map(|worker| worker.ask(question.clone()))).await;
        answers.into_iter().collect::<Option<_>>().context("a worker has died")
    }
}

/// Applies a change, unless it would replace a good key pair with a broken one. Returns whether it made a difference.
fn apply_keeping_good_keys(config: &mut Config, change: &Change) -> bool {
    let spoils = matches!(change, Change::KeyPair(name, Some(pair)) if **pair == KeyPair::Broken && config.key_pairs.contains_key(name));
    !spoils && config.apply(change)
}

#[expect(clippy::disallowed_methods, reason = "the control thread has tokio's timer; the workers have none")]
async fn sleep(duration: Duration) {
    tokio::time::sleep(duration).await;
}

async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! { output = work => Some(output), () = sleep(limit) => None }
}
