//! The control side. It runs on the main thread, so no load on the workers can starve it.

mod cores;
pub(crate) mod feed;
mod listeners;
pub(crate) mod logging;
mod memory;
mod metrics;
mod placement;
mod prepare;
pub(crate) mod probes;
pub(crate) mod scrapes;
mod shedding;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use evenkeel_config::{Change, Config};
use futures_util::future::{join_all, select_all};
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use self::listeners::Port;
use self::prepare::Preparer;
use crate::limits::scarcity;
use crate::observe::AccessLog;
use crate::tls::Identities;
use crate::worker::{self, Colleague, Fixtures, Worker};

/// The kubelet moves a container's cores when it gives some to another pod, and says nothing.
const CORE_CHECK: Duration = Duration::from_secs(5);
const DRAIN_CHECK: Duration = Duration::from_millis(50);
/// At shutdown, for the access log's last lines.
const LOG_FLUSH: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Options {
    pub http: SocketAddr,
    pub https: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
    pub max_workers: Option<NonZeroUsize>,
    pub pin_workers: bool,
    /// The pod asks for `max_workers` cores of its own.
    pub wants_exclusive_cores: bool,
    /// How long requests in progress get to finish at shutdown.
    pub drain_time: Duration,
}

pub struct Proxy {
    options: Options,
    workers: Vec<worker::Handle>,
    fixtures: Arc<Fixtures>,
    preparer: RefCell<Preparer>,
    config: RefCell<Config>,
    /// Bound, and waiting for the first configuration.
    ports: RefCell<Vec<Port>>,
    metrics: Option<TcpListener>,
    more_metrics: RefCell<Registry>,
    allowed_cores: RefCell<Vec<usize>>,
    is_ready: Cell<bool>,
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

        let count = cores::worker_count(options.max_workers)?;
        scarcity::set_descriptor_limit(descriptors.unwrap_or(u64::MAX), count);
        let bind = |address, over_tls| {
            Port::bind(address, over_tls, count).with_context(|| format!("cannot listen on {address}"))
        };
        let http = bind(options.http, false)?;
        let https = options.https.map(|address| bind(address, true)).transpose()?;
        let metrics = match options.metrics {
            Some(address) => {
                Some(TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?)
            }
            None => None,
        };
        if let Some(listener) = &metrics {
            tracing::info!(address = %listener.local_addr()?, "serving metrics");
        }

        let identities = Identities::new()?;
        let https_port = https.as_ref().map(|port| port.address.port());
        let (crew, mailboxes): (_, Vec<_>) = (0..count).map(|_| Colleague::new()).unzip();
        let fixtures = Arc::new(Fixtures {
            self_signed: identities.self_signed()?,
            https_port,
            crew,
            access_log: AccessLog::start(std::io::stdout())?,
            unrouted_quota: Arc::default(),
        });
        let proxy = Self {
            options,
            workers: (mailboxes.into_iter().enumerate())
                .map(|(index, mailbox)| worker::Handle::start(index, fixtures.clone(), mailbox))
                .collect::<Result<_, _>>()?,
            fixtures,
            preparer: RefCell::new(Preparer::new(identities, count)),
            config: RefCell::default(),
            ports: RefCell::new([http].into_iter().chain(https).collect()),
            metrics,
            more_metrics: RefCell::default(),
            allowed_cores: RefCell::default(),
            is_ready: Cell::new(false),
        };
        proxy.place_workers().await?;
        Ok(proxy)
    }

    /// Serves these on the metrics port too.
    pub fn add_metrics(&self, registry: Registry) {
        self.more_metrics.replace(registry);
    }

    /// Returns when every worker runs the result. The first call must bring the whole configuration.
    pub async fn apply(&self, mut changes: Vec<Change>) -> Result<()> {
        changes.retain(|change| self.config.borrow_mut().apply(change));
        let updates = self.preparer.borrow_mut().prepare(changes);
        self.ask_all(move |worker| worker.apply(&updates)).await?;
        for port in self.ports.take() {
            let (address, over_tls) = (port.address, port.over_tls);
            let listeners = port.open().with_context(|| format!("cannot listen on {address}"))?;
            for (worker, listener) in self.workers.iter().zip(listeners) {
                worker.ask(move |worker| worker.listen(listener, over_tls)).await.context("a worker has died")??;
            }
            self.is_ready.set(true);
            tracing::info!(%address, "serving {}", if over_tls { "HTTPS" } else { "HTTP" });
        }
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
        tokio::select! {
            outcome = async { stop.await; self.drain().await } => outcome,
            Err(error) = source => Err(error),
            Err(error) = self.follow_cores() => Err(error),
            Err(error) = shedding::guard_descriptors(self) => Err(error),
            Err(error) = shedding::guard_memory(self) => Err(error),
            never = metrics::serve(self) => match never {},
            _ = select_all(self.workers.iter().map(|worker| Box::pin(worker.died()))) => bail!("a worker has died"),
        }
    }

    async fn drain(&self) -> Result<()> {
        tracing::info!("draining");
        self.is_ready.set(false);
        self.ports.take();
        self.ask_all(|worker| worker.start_draining()).await?;
        let deadline = tokio::time::Instant::now() + self.options.drain_time;
        loop {
            sleep(DRAIN_CHECK).await;
            let open: usize = self.ask_all(|worker| worker.connections()).await?.into_iter().sum();
            if open == 0 || tokio::time::Instant::now() >= deadline {
                tracing::info!(connections_cut = open, "stopped");
                break;
            }
        }
        let written = async {
            while !self.fixtures.access_log.is_written() {
                sleep(DRAIN_CHECK).await;
            }
        };
        within(LOG_FLUSH, written).await;
        Ok(())
    }

    async fn follow_cores(&self) -> Result<Infallible> {
        loop {
            sleep(CORE_CHECK).await;
            self.place_workers().await?;
        }
    }

    async fn place_workers(&self) -> Result<()> {
        let allowed = cores::allowed()?;
        if self.allowed_cores.replace(allowed.clone()) == allowed {
            return Ok(());
        }
        let pinned_to = self.pinned_cores();
        for (worker, core) in self.workers.iter().zip(pinned_to.clone()) {
            if let Some(Err(error)) = worker.ask(move |_| cores::pin_this_thread(core)).await {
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
        question: impl Fn(&Rc<Worker>) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>> {
        let answers = join_all(self.workers.iter().map(|worker| worker.ask(question.clone()))).await;
        answers.into_iter().collect::<Option<_>>().context("a worker has died")
    }
}

#[expect(clippy::disallowed_methods, reason = "the control thread has tokio's timer; the workers have none")]
async fn sleep(duration: Duration) {
    tokio::time::sleep(duration).await;
}

async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! { output = work => Some(output), () = sleep(limit) => None }
}
