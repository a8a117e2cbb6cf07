//! The leader's loop: observe, compile, stream, report. It never waits for the API server.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_compiler::decode::Kind;
use evenkeel_compiler::{Compiled, Installs, OwnAddress};
use evenkeel_config::{Change, ClusterLimits, Config, Name};
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use tokio::sync::{broadcast, mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::api::ApiServer;
use super::applied::AppliedPolicies;
use super::draining::ReplacedPod;
use super::events::Events;
use super::fleet::Fleet;
use super::inputs::Inputs;
use super::last_good::store::Snapshot;
use super::operator_status::Progress;
use super::reporter::Reporter;
use super::server::{Request, Subscriber, Subscription, Update};
use super::shares::Excess;
use super::skew::FeatureUse;
use super::watches::{Observed, Scope};
use super::{Arguments, PROXY_LABEL, claims, endpoints, own_addresses};
use crate::metrics::METRICS;

/// Objects taken in before each compilation.
const BATCH: usize = 256;
/// Updates that a proxy may fall behind by before it must start again from the whole configuration.
const BACKLOG: usize = 1024;
/// A new leader gives the proxies this long to find it before it reports them as not programmed.
const ROLL_CALL: Duration = Duration::from_secs(10);
/// A change that names a Secret waits this long for it, so that a route and its certificate arrive together.
const SECRET_TIME: Duration = Duration::from_millis(250);
/// A new leader waits this long for the addresses of ExternalNames, which running proxies already have.
const LOOKUP_TIME: Duration = Duration::from_secs(3);
/// Between two writes of the claims, or of the last good versions.
const STORE_GAP: Duration = Duration::from_secs(1);
/// How often a new leader asks whether it has waited long enough.
const START_TICK: Duration = Duration::from_millis(100);

/// To the tasks that write to the API server at their own pace.
pub(super) struct Outputs {
    pub(super) claims: watch::Sender<claims::Texts>,
    pub(super) cluster_limits: watch::Sender<Option<BTreeMap<Name, ClusterLimits>>>,
    pub(super) last_good: watch::Sender<Snapshot>,
    pub(super) own_addresses: watch::Sender<own_addresses::Work>,
    pub(super) nodes: watch::Sender<Option<endpoints::Nodes>>,
    pub(super) replaced_pods: watch::Sender<Vec<ReplacedPod>>,
    pub(super) progress: watch::Sender<Progress>,
    pub(super) events: Events,
}

struct Leader<'a> {
    inputs: Inputs,
    outputs: &'a Outputs,
    reporter: Reporter,
    applied: AppliedPolicies,
    installs: Installs,
    fleet: Fleet,
    are_pods_listed: bool,
    feature_use: FeatureUse,
    /// The pods or their sessions have changed since they were last reported.
    has_fleet_news: bool,
    /// The same for the features in use.
    has_feature_news: bool,
    /// What has been compiled and not sent, and since when.
    unsent: Vec<Compiled>,
    unsent_since: Option<Instant>,
    /// 0 until the first configuration is sent.
    revision: u64,
    /// Those that came before it.
    waiting: Vec<Subscriber>,
    updates: broadcast::Sender<Arc<Update>>,
    roll_call_ends: Option<Instant>,
    /// Revisions that some ready proxy has yet to run, and when their cause arrived.
    on_their_way: VecDeque<(u64, Instant)>,
    /// The work on Gateways' Services, while some of it has to wait.
    postponed_services: Option<own_addresses::Work>,
    claims: claims::Parts,
    next_store: Instant,
}

pub(super) async fn run(
    api: &ApiServer,
    arguments: &Arguments,
    (inputs, claims): (Inputs, claims::Parts),
    outputs: &Outputs,
    mut requests: mpsc::Receiver<Request>,
    mut excesses: mpsc::Receiver<BTreeSet<Excess>>,
) -> Result<Infallible> {
    let objects = Kind::ALL.map(|kind| Scope::of_kind(kind).watch(api).map(move |observed| (kind, observed)));
    let mut batches = pin!(stream::select_all(objects).ready_chunks(BATCH));
    let pods = Scope::labelled::<Pod>(api, PROXY_LABEL, &arguments.proxy_name());
    let mut pods = pods.watch(api).ready_chunks(BATCH);
    let mut leader = Leader {
        inputs,
        outputs,
        reporter: Reporter::new(api.clone(), outputs.events.clone(), arguments),
        applied: AppliedPolicies::new(api, outputs.events.clone(), &arguments.name_prefix),
        installs: Installs::default(),
        fleet: Fleet::default(),
        are_pods_listed: false,
        feature_use: FeatureUse::default(),
        has_fleet_news: false,
        has_feature_news: false,
        unsent: Vec::new(),
        unsent_since: None,
        revision: 0,
        waiting: Vec::new(),
        updates: broadcast::Sender::new(BACKLOG),
        roll_call_ends: None,
        on_their_way: VecDeque::new(),
        postponed_services: None,
        claims,
        next_store: Instant::now(),
    };
    loop {
        let deadline = leader.next_deadline();
        let is_reporting = leader.revision > 0 && leader.unsent_since.is_none();
        let Leader { inputs, reporter, applied, .. } = &mut leader;
        tokio::select! {
            batch = batches.next() => for (kind, observed) in batch.context("the watches have ended")? {
                inputs.observe(kind, observed, reporter);
            },
            Some(batch) = pods.next() => leader.observe_pods(batch),
            Some(request) = requests.recv() => leader.answer(request),
            fetched = inputs.secrets.next() => if let Some((name, secret)) = fetched {
                inputs.set(&Kind::Secret.id(name), secret, reporter);
            },
            fetched = inputs.config_maps.next() => if let Some((name, config_map)) = fetched {
                inputs.set(&Kind::ConfigMap.id(name), config_map, reporter);
            },
            (name, addresses) = inputs.resolver.next() => inputs.compiler.set_resolved(&name, addresses),
            () = reporter.progress() => {}
            () = applied.progress(is_reporting) => {}
            Some(excesses) = excesses.recv() => for excess in excesses {
                applied.note_excess(excess);
            },
            Some(()) = async { sleep_until(deadline?).await; Some(()) } => {}
        }
        leader.advance();
    }
}

impl Leader<'_> {
    fn next_deadline(&self) -> Option<Instant> {
        if self.revision == 0 {
            return Some(Instant::now() + START_TICK);
        }
        if let Some(end) = self.inputs.paused_until() {
            return Some(end);
        }
        if let Some(since) = self.unsent_since {
            return Some(since + SECRET_TIME);
        }
        let has_news = self.claims.has_changed() || self.inputs.last_good.has_changed();
        self.roll_call_ends.into_iter().chain(has_news.then_some(self.next_store)).min()
    }

    fn observe_pods(&mut self, batch: Vec<Observed>) {
        for observed in batch {
            self.has_fleet_news |= match observed {
                Observed::Present(name, pod) => self.fleet.set_pod(name, Some(&pod)),
                Observed::Gone(name) => self.fleet.set_pod(name, None),
                Observed::Listed => !std::mem::replace(&mut self.are_pods_listed, true),
                Observed::Failed => false,
            };
        }
        if self.are_pods_listed {
            send_if_new(&self.outputs.nodes, Some(self.fleet.nodes()));
            send_if_new(&self.outputs.replaced_pods, self.fleet.replaced_pods());
        }
    }

    fn answer(&mut self, request: Request) {
        match request {
            Request::Subscribe(subscriber) if self.revision == 0 => {
                self.waiting.retain(|earlier| !earlier.reply.is_closed());
                self.waiting.push(subscriber);
            }
            Request::Subscribe(subscriber) => self.subscribe(subscriber),
            Request::Reject { pod, reason } => self.has_fleet_news |= self.fleet.note_rejection(&pod, reason),
            Request::Acknowledge { pod, revision, unopened_ports } => {
                self.has_fleet_news |= self.fleet.acknowledge(&pod, revision, unopened_ports);
                self.reporter.acknowledged();
            }
        }
    }

    fn subscribe(&mut self, Subscriber { pod, missing_features, reply }: Subscriber) {
        // One that has given up must not end the session that its pod has opened since.
        if reply.is_closed() {
            return;
        }
        self.has_fleet_news |= !missing_features.is_empty();
        let subscription = self.fleet.open_session(&pod, missing_features).map(|revoked| {
            let changes = Config::default().changes_to(self.inputs.compiler.config());
            Subscription {
                revoked,
                whole: Update { changes, revision: self.revision },
                updates: self.updates.subscribe(),
            }
        });
        let _ = reply.send(subscription.ok_or("the token's pod is not known as a proxy"));
    }

    fn advance(&mut self) {
        let started = Instant::now();
        if !self.are_pods_listed || !self.inputs.compile(&mut self.unsent, &mut self.reporter) {
            return;
        }
        let since = *self.unsent_since.get_or_insert(started);
        let waits = match self.revision {
            0 => self.inputs.awaits_objects() || self.inputs.resolver.is_awaited() && since.elapsed() < LOOKUP_TIME,
            _ => self.inputs.awaits_objects() && since.elapsed() < SECRET_TIME,
        };
        if !waits {
            self.unsent_since = None;
            self.publish(since);
            self.report();
            self.store();
        }
    }

    fn publish(&mut self, since: Instant) {
        let mut unsent = std::mem::take(&mut self.unsent);
        let changes: Vec<_> = unsent.iter_mut().flat_map(|compiled| std::mem::take(&mut compiled.changes)).collect();
        for change in &changes {
            self.has_feature_news |= self.feature_use.note(change);
        }
        self.outputs.cluster_limits.send_if_modified(|limits| {
            let is_first = limits.is_none();
            follow_limits(limits.get_or_insert_default(), &changes) || is_first
        });
        if self.revision == 0 {
            tracing::info!(hosts = self.inputs.compiler.config().hosts.len(), "listed the cluster");
            self.revision = 1;
            self.roll_call_ends = Some(Instant::now() + ROLL_CALL);
            for subscriber in std::mem::take(&mut self.waiting) {
                self.subscribe(subscriber);
            }
        } else if !changes.is_empty() {
            self.revision += 1;
            self.on_their_way.push_back((self.revision, since));
            // Fails only when no proxy is connected.
            let _ = self.updates.send(Arc::new(Update { changes, revision: self.revision }));
        }

        let work = unsent.iter_mut().rev().find_map(|compiled| compiled.own_addresses.take());
        if let Some(mut work) = work.or(self.postponed_services.take()) {
            // A Service whose Gateway is only unread must keep its address.
            if !self.inputs.is_listed(Kind::Gateway) || !self.inputs.is_listed(Kind::GatewayClass) {
                self.postponed_services = Some(work.clone());
                work.retain(|_, address| *address != OwnAddress::Unwanted);
            }
            send_if_new(&self.outputs.own_addresses, work);
        }
        let compiler = &self.inputs.compiler;
        for key in unsent.iter().flat_map(|compiled| &compiled.changed_claims) {
            self.claims.set(key, compiler.claims().get(key));
        }
        for namespace in unsent.iter().flat_map(|compiled| &compiled.changed_reports) {
            let tenant = compiler.tenant_serving(namespace);
            METRICS.set_tenant_of(namespace, tenant.as_ref());
            self.applied.note_change(namespace, tenant);
        }
        self.reporter.compiled(self.revision, unsent);
    }

    fn report(&mut self) {
        METRICS.set_refused_routes(self.inputs.compiler.refused_routes());
        self.note_arrivals();
        if self.installs != *self.inputs.compiler.installs() {
            self.installs = self.inputs.compiler.installs().clone();
            if let Some(class) = &self.installs.rival_class {
                tracing::error!(
                    "serving nothing: the older install with IngressClass {class} has this controller name"
                );
            }
            self.reporter.set_installs(self.installs.names.clone());
            self.has_fleet_news = true;
        }
        let has_fleet_news = std::mem::take(&mut self.has_fleet_news);
        if has_fleet_news {
            self.reporter.pods_changed(&self.fleet);
            if let Some((daemon_set, warnings)) = self.fleet.warnings() {
                self.outputs.events.set(daemon_set, "Deploy", warnings);
            }
        }
        let owner = &self.inputs.own_class;
        if std::mem::take(&mut self.has_feature_news)
            || has_fleet_news
            || self.outputs.progress.borrow().owner != *owner
        {
            let progress = Progress {
                is_serving: true,
                rival_class: self.installs.rival_class.clone(),
                owner: owner.clone(),
                missing_features: self.feature_use.missing_in(&self.fleet),
                rejecting_pods: self.fleet.rejections().map(|(pod, _)| pod.to_owned()).collect(),
            };
            send_if_new(&self.outputs.progress, progress);
        }
        self.applied.set_owner(owner);
        self.applied.start_writes(&self.inputs.compiler);
        if let Some(end) = self.roll_call_ends {
            let heard = self.fleet.counts(1);
            if heard.programmed < heard.ready && Instant::now() < end {
                return;
            }
            self.roll_call_ends = None;
        }
        // What stands under its controller name is then the other install's.
        if self.inputs.compiler.is_serving() {
            self.reporter.start_writes(&self.fleet, |id| self.inputs.compiler.is_adopted(id));
        }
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

    fn store(&mut self) {
        let Inputs { compiler, last_good, .. } = &mut self.inputs;
        if Instant::now() < self.next_store || !(self.claims.has_changed() || last_good.has_changed()) {
            return;
        }
        self.next_store = Instant::now() + STORE_GAP;
        if self.claims.has_changed() {
            self.outputs.claims.send_replace(self.claims.texts());
        }
        if last_good.has_changed() {
            send_if_new(&self.outputs.last_good, last_good.take_snapshot(|id| compiler.is_judged(id)));
        }
    }
}

/// Returns whether that made a difference.
fn follow_limits(limits: &mut BTreeMap<Name, ClusterLimits>, changes: &[Change]) -> bool {
    let mut is_news = false;
    for change in changes {
        let Change::Tenant(name, tenant) = change else { continue };
        let new = tenant.as_ref().map(|tenant| tenant.cluster_limits).filter(|it| *it != ClusterLimits::default());
        let old = match new {
            Some(of_tenant) => limits.insert(name.clone(), of_tenant),
            None => limits.remove(name),
        };
        is_news |= old != new;
    }
    is_news
}

fn send_if_new<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    channel.send_if_modified(|known| std::mem::replace(known, value) != *known);
}
