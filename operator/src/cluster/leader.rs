//! One term as leader: observe, compile, stream, report. Dropping it stops all of that at once.

use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_config::Config;
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher;
use kube::{Api, Client};
use tokio::net::TcpListener;
use tokio::sync::{broadcast, mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::admission::Admission;
use super::fleet::Fleet;
use super::publication::Publication;
use super::reporter::Reporter;
use super::server::{Request, Server, Subscription, Update};
use super::watches::{self, Observed};
use super::writes::Writer;
use super::{Arguments, claims, daemonset, endpoints, gateway_classes, identity, own_addresses, until_it_works};
use crate::compiler::Compiler;
use crate::metrics::METRICS;
use crate::objects::{self, Kind, ObjectName};
use crate::resolver::Resolver;

/// Objects taken in before each compilation.
const BATCH: usize = 256;
/// Updates that a proxy may fall behind by before it must start again from the whole configuration.
const BACKLOG: usize = 1024;
/// A new leader gives the proxies this long to find it before it reports them as not programmed.
const ROLL_CALL: Duration = Duration::from_secs(10);

/// What a watch is of. `None` is the proxy pods.
type Source = Option<Kind>;

struct Leader {
    compiler: Compiler,
    resolver: Resolver,
    reporter: Reporter,
    writer: Writer,
    fleet: Fleet,
    /// Nothing is compiled while a watch is listing, so that no proxy ever gets part of a cluster.
    listing: BTreeSet<Source>,
    /// 0 until the first compilation.
    revision: u64,
    updates: broadcast::Sender<Arc<Update>>,
    roll_call_ends: Option<Instant>,
    /// Revisions that some ready proxy has yet to run, and when their cause arrived.
    on_their_way: VecDeque<(u64, Instant)>,
    outlets: Outlets,
    /// When the claims, which have changed, are to be stored; and the earliest that they may be next.
    claims_due: Option<Instant>,
    next_claims_write: Instant,
}

/// To the tasks that write to the API server at their own pace.
struct Outlets {
    claims: watch::Sender<String>,
    own_addresses: watch::Sender<own_addresses::Work>,
    nodes: watch::Sender<Option<endpoints::Nodes>>,
}

pub(super) async fn lead(
    client: &Client,
    arguments: &Arguments,
    listener: &TcpListener,
    epoch: u64,
) -> Result<Infallible> {
    let establish = || until_it_works("set up the operator's certificate", || identity::establish(client, arguments));
    let (leader, requests) = mpsc::channel(BATCH);
    let server = Server { tls: establish().await.into(), admission: Admission::new(client, arguments), leader, epoch };
    let (store, (claims, texts)) = (claims::Store::new(client, arguments), watch::channel(String::new()));
    let (own_addresses, work) = watch::channel(own_addresses::Work::new());
    let (nodes, ready_nodes) = watch::channel(None);
    let outlets = Outlets { claims, own_addresses, nodes };
    let rotate = async {
        loop {
            tokio::time::sleep(identity::CHECK_EVERY).await;
            server.tls.replace(establish().await);
        }
    };
    let compile = async {
        let stored = until_it_works("read the claims on hostnames", || store.load()).await;
        follow(client, arguments, Compiler::new(arguments.rules(), stored), outlets, requests).await
    };
    tokio::select! {
        never = rotate => never,
        never = store.follow(texts) => match never {},
        never = daemonset::maintain(client, arguments) => match never {},
        never = own_addresses::maintain(client, arguments, work) => match never {},
        never = gateway_classes::maintain(client, arguments) => match never {},
        never = endpoints::maintain(client, arguments, ready_nodes) => match never {},
        never = server.serve(listener) => match never {},
        failure = compile => failure,
    }
}

async fn follow(
    client: &Client,
    arguments: &Arguments,
    compiler: Compiler,
    outlets: Outlets,
    mut requests: mpsc::Receiver<Request>,
) -> Result<Infallible> {
    let pods = Api::namespaced_with(client.clone(), &arguments.namespace, &ApiResource::erase::<Pod>(&()));
    let pods = watches::observe(
        pods,
        watcher::Config::default().labels(&format!("evenkeel.io/proxy={}", arguments.proxy_name())),
    );
    let objects =
        Kind::ALL.map(|kind| watches::of_kind(client, kind).map(move |observed| (Some(kind), observed)).boxed());
    let mut batches =
        pin!(stream::select(stream::select_all(objects), pods.map(|observed| (None, observed))).ready_chunks(BATCH));

    let writer = Writer::new(client.clone(), &arguments.pod_name);
    let mut leader = Leader {
        compiler,
        resolver: Resolver::new(),
        reporter: Reporter::new(writer.clone(), Publication::new(&arguments.publish)),
        writer,
        fleet: Fleet::default(),
        listing: Kind::ALL.map(Some).into_iter().chain([None]).collect(),
        revision: 0,
        updates: broadcast::Sender::new(BACKLOG),
        roll_call_ends: None,
        on_their_way: VecDeque::new(),
        outlets,
        claims_due: None,
        next_claims_write: Instant::now(),
    };
    loop {
        tokio::select! {
            batch = batches.next() => {
                batch.context("the watches have ended")?.into_iter().for_each(|(source, observed)| leader.observe(source, observed));
            }
            Some(request) = requests.recv() => leader.answer(request),
            (name, addresses) = leader.resolver.next() => leader.compiler.set_resolved(&name, addresses),
            () = leader.reporter.progress() => {}
            Some(()) = async { sleep_until(leader.roll_call_ends?).await; Some(()) } => leader.roll_call_ends = None,
            Some(()) = async { sleep_until(leader.claims_due?).await; Some(()) } => leader.store_claims(),
        }
        if leader.listing.is_empty() {
            leader.publish();
        }
    }
}

impl Leader {
    fn observe(&mut self, source: Source, observed: Observed) {
        match observed {
            Observed::Listing => drop(self.listing.insert(source)),
            Observed::Listed => drop(self.listing.remove(&source)),
            Observed::Present(name, object) => self.set(source, name, Some(*object)),
            Observed::Gone(name) => self.set(source, name, None),
        }
        if source.is_none() && !self.listing.contains(&source) {
            let nodes = Some(self.fleet.nodes());
            self.outlets.nodes.send_if_modified(|known| std::mem::replace(known, nodes) != *known);
        }
    }

    fn set(&mut self, source: Source, name: ObjectName, object: Option<DynamicObject>) {
        let Some(kind) = source else {
            if self.fleet.set_pod(name, object.as_ref()) {
                self.reporter.pods_changed(&self.fleet);
                self.fleet.take_blocked_surges().into_iter().for_each(|warning| self.writer.warn_soon(warning));
            }
            return;
        };
        METRICS.reconciles.inc();
        let id = kind.id(name);
        self.reporter.observe(&id, object.as_ref());
        let decode = |mut object: DynamicObject| {
            object.metadata.managed_fields = None;
            objects::decode(&id, &serde_json::to_value(object).map_err(|error| error.to_string())?)
        };
        self.compiler.set(&id, object.map(decode));
    }

    fn answer(&mut self, request: Request) {
        match request {
            Request::Subscribe { pod, reply } => drop(reply.send(self.subscribe(&pod))),
            Request::Reject { pod, reason } => {
                self.fleet.rejection(&pod, &reason).into_iter().for_each(|warning| self.writer.warn_soon(warning))
            }
            Request::Acknowledge { pod, revision, unopened_ports } => {
                if self.fleet.note_unopened(&pod, unopened_ports) {
                    self.reporter.pods_changed(&self.fleet);
                }
                self.fleet.acknowledge(&pod, revision);
                self.reporter.acknowledged();
            }
        }
    }

    fn subscribe(&mut self, pod: &str) -> Result<Subscription, &'static str> {
        if self.revision == 0 {
            return Err("the operator is still listing the cluster");
        }
        Ok(Subscription {
            revoked: self.fleet.open_session(pod).ok_or("the token's pod is not known as a proxy")?,
            whole: Update { changes: Config::default().changes_to(self.compiler.config()), revision: self.revision },
            updates: self.updates.subscribe(),
        })
    }

    fn store_claims(&mut self) {
        self.outlets.claims.send_replace(claims::encode(self.compiler.claims()));
        (self.claims_due, self.next_claims_write) = (None, Instant::now() + claims::WRITE_GAP);
    }

    fn note_arrivals(&mut self) {
        while let Some((revision, since)) = self.on_their_way.front().copied()
            && let counts = self.fleet.counts(revision)
            && (counts.programmed == counts.ready || self.on_their_way.len() > BACKLOG)
        {
            self.on_their_way.pop_front();
            if counts.ready > 0 {
                METRICS.propagation.observe(since.elapsed().as_secs_f64());
            }
        }
    }

    fn publish(&mut self) {
        let (started, compiled) = (Instant::now(), self.compiler.compile());
        METRICS.set_refused_routes(self.compiler.refused_routes());
        if compiled.claims_changed {
            self.claims_due = Some(self.next_claims_write);
        }
        self.resolver.want(self.compiler.external_names());
        if self.revision == 0 {
            tracing::info!(hosts = self.compiler.config().hosts.len(), "listed the cluster");
            (self.revision, self.roll_call_ends) = (1, Some(Instant::now() + ROLL_CALL));
        } else if !compiled.changes.is_empty() {
            self.revision += 1;
            self.on_their_way.push_back((self.revision, started));
            // Fails only when no proxy is connected.
            let _ = self.updates.send(Arc::new(Update { changes: compiled.changes, revision: self.revision }));
        }
        self.reporter.compiled(self.revision, compiled.verdicts, compiled.standings);
        if let Some(work) = compiled.own_addresses {
            self.outlets.own_addresses.send_if_modified(|known| std::mem::replace(known, work) != *known);
        }

        self.note_arrivals();
        let heard = self.fleet.counts(1);
        if heard.programmed == heard.ready {
            self.roll_call_ends = None;
        }
        if self.roll_call_ends.is_none() {
            self.reporter.start_writes(&self.fleet);
        }
    }
}
