//! `evenkeel run`: the operator's compiler and the proxy in one process, fed from files.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use evenkeel_compiler::decode::{Objects, Reason, with_implied};
use evenkeel_compiler::{Claims, Compiler};
use evenkeel_config::{Change, ListenPort};
use evenkeel_proxy::{CacheOptions, ClientTls, Options, Proxy, PublicPorts, Succession, termination};
use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};

use crate::flags::{RuleFlags, TrafficFlags};
use crate::manifests::files::Files;
use crate::manifests::sources::Sources;
use crate::manifests::unserved::Unserved;
use crate::metrics::METRICS;
use crate::resolver::Resolver;

/// As much as Linux gives a main thread, where the other commands read manifests.
const COMPILER_STACK: usize = 8 << 20;
const EXAMPLES: &str = "\
Examples:
  evenkeel run -f examples/local.yaml --http 127.0.0.1:18080
  evenkeel run -f manifests/ --https 127.0.0.1:8443 --metrics 127.0.0.1:9145";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// Where to serve HTTP.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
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
    /// How long requests in progress get to finish at a shutdown with no successor.
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    drain_seconds: u32,
    #[command(flatten)]
    succession: Succession,
    #[command(flatten)]
    cache: CacheOptions,
    #[command(flatten)]
    traffic: TrafficFlags,
    #[command(flatten)]
    rules: RuleFlags,
}

struct Update {
    changes: Vec<Change>,
    applied: oneshot::Sender<()>,
}

pub(crate) async fn run(arguments: Arguments) -> Result<()> {
    let stop = termination()?;
    let files = Files::open(arguments.sources)?;
    let public = &arguments.public_ports;
    let https = arguments.https.map(|address| (public.https().unwrap_or(address.port()), ListenPort::Https));
    let main_ports = [(public.http().unwrap_or(arguments.http.port()), ListenPort::Http)]
        .into_iter()
        .chain(https)
        .filter(|(port, _)| *port != 0);
    let proxy = Proxy::start(Options {
        http: arguments.http,
        https: arguments.https,
        metrics: arguments.metrics,
        public_ports: arguments.public_ports,
        client_tls: arguments.client_tls,
        max_workers: arguments.workers,
        pin_workers: true,
        wants_exclusive_cores: false,
        drain_time: Duration::from_secs(arguments.drain_seconds.into()),
        succession: arguments.succession,
        cache: arguments.cache,
    })
    .await?;
    let mut rules = arguments.traffic.added_to(arguments.rules.rules());
    rules.allow_loopback = true;
    // A Gateway that was written for a cluster asks for 80 and 443.
    let usual = [(80, ListenPort::Http)].into_iter().chain(arguments.https.map(|_| (443, ListenPort::Https)));
    rules.gateways.main_ports = Some(main_ports.chain(usual).collect());
    proxy.add_metrics(METRICS.registry());
    let stop = stop.shared();
    // A drain may take an hour, and someone at a terminal may not want to wait.
    let interrupted = async {
        stop.clone().await;
        tokio::signal::ctrl_c().await
    };
    tokio::select! {
        outcome = proxy.run(feed(&proxy, files, Compiler::new(rules, Claims::new())), stop.clone()) => outcome,
        outcome = interrupted => Ok(outcome?),
    }
}

/// The compiler has a thread of its own, so that a large manifest holds up no health check or handover.
async fn feed(proxy: &Proxy, files: Files, compiler: Compiler) -> Result<Infallible> {
    let (sender, mut updates) = mpsc::channel(1);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let thread = std::thread::Builder::new().name("compiler".into()).stack_size(COMPILER_STACK);
    thread.spawn(move || runtime.block_on(follow_files(&sender, files, compiler)))?;
    loop {
        let Update { changes, applied } = updates.recv().await.context("the compiler has died")?;
        proxy.apply(changes).await?;
        let _ = applied.send(());
    }
}

/// Returns only when the proxy has stopped.
async fn follow_files(proxy: &mpsc::Sender<Update>, mut files: Files, mut compiler: Compiler) -> Result<Infallible> {
    let (mut loaded, mut resolver) = (Objects::new(), Resolver::new());
    loop {
        let objects = with_implied(files.objects());
        let gone = loaded.keys().filter(|id| !objects.contains_key(id));
        for id in gone.chain(objects.keys().filter(|id| loaded.get(id) != objects.get(id))) {
            METRICS.reconciles.inc();
            compiler.set(id, objects.get(id).cloned());
        }
        loaded = objects;
        compile(proxy, &mut compiler).await?;
        resolver.want(compiler.external_names());
        for (id, object) in loaded.iter().filter(|(id, _)| !compiler.is_judged(id)) {
            if let Some(Unserved { why, fix, .. }) = object.as_ref().ok().and_then(Unserved::of) {
                tracing::warn!("{id} is not served: {why}; {fix}");
            }
        }
        tracing::info!(hosts = compiler.config().hosts.len(), tenants = compiler.config().tenants.len(), "loaded");

        loop {
            tokio::select! {
                () = files.changed() => break,
                (name, addresses) = resolver.next() => compiler.set_resolved(&name, addresses),
            }
            compile(proxy, &mut compiler).await?;
        }
    }
}

async fn compile(proxy: &mpsc::Sender<Update>, compiler: &mut Compiler) -> Result<()> {
    let (started, compiled) = (Instant::now(), compiler.compile());
    METRICS.set_refused_routes(compiler.refused_routes());
    for namespace in &compiled.changed_reports {
        METRICS.set_tenant_of(namespace, compiler.tenant_serving(namespace).as_ref());
    }
    for (id, problems) in compiled.verdicts {
        for problem in problems.into_iter().flatten() {
            match problem.reason {
                Reason::Invalid => tracing::error!("{id}: {problem}"),
                reason => tracing::warn!("{id}: {reason}: {problem}"),
            }
        }
    }
    let (applied, is_applied) = oneshot::channel();
    proxy.send(Update { changes: compiled.changes, applied }).await?;
    is_applied.await?;
    METRICS.propagation.observe(started.elapsed().as_secs_f64());
    Ok(())
}
