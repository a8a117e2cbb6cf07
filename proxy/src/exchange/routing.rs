//! Asks `decide`, and takes hold of what it names, so that no exchange keeps a routing table alive.

use std::rc::Rc;
use std::sync::Arc;

use evenkeel_cache::TenantCache;
use evenkeel_config::Name;
use evenkeel_config::regex::StepLimit;
use evenkeel_core::deadlines::Deadlines;
use evenkeel_core::decide::{Progress, Verdict, decide, expected_tenant, is_misdirected};
use evenkeel_core::edit::ensure_request_id;
use evenkeel_core::failure::Failure;
use evenkeel_core::forwarded::ClientIdentity;
use evenkeel_core::head::{RequestHead, ResponseHead};
use evenkeel_core::policy::Policies;
use evenkeel_core::trace_context::{TRACEPARENT, TRACESTATE, TraceContext, TraceParent, trace_state};
use evenkeel_core::work::STEP_WORK;
use evenkeel_runtime::{Instant, count_work, spend, switch_account};

use super::Client;
use crate::backend::Backend;
use crate::tenant::{Entry, LedgerEntry, Record, Tenant, Tracker};
use crate::worker_config::WorkerConfig;

/// A head with its other forms and its indexes takes at most this many times its size.
const MEMORY_PER_BYTE: u64 = 8;

/// A request that takes more than one step to route, because its head is long or its host has many conditions.
pub(crate) struct Routing {
    head: RequestHead,
    entry: Option<Box<Entry>>,
    progress: Progress,
}

/// A request whose tenant is known. Dropping it ends the exchange, and writes its line in the log.
pub(crate) struct Routed {
    pub(crate) tracker: Tracker,
    pub(super) head: RequestHead,
    pub(super) identity: ClientIdentity,
    pub(super) policies: Policies,
    pub(super) plan: Plan,
}

pub(super) enum Plan {
    Forward {
        backend: Rc<Backend>,
        cache: Option<CacheScope>,
    },
    Answer(ResponseHead),
    Fail(Failure),
    /// The connection is one too many for the tenant, so the request is not even counted against its limits.
    RefuseConnection,
}

/// Where a route's responses are cached.
pub(super) struct CacheScope {
    pub(super) cache: Arc<TenantCache>,
    pub(super) backend_name: Name,
}

/// Does the first step at once, unless that is a long one.
pub(crate) fn route(client: &Client, head: RequestHead) -> Result<Routed, Box<Routing>> {
    // Before routing changes the path.
    let keeps_entries = {
        let settings = &client.config.borrow().globals.settings;
        settings.access_log || settings.collector.is_some()
    };
    let entry = keeps_entries.then(|| Box::new(Entry::new(client.peer().address, &head)));
    let routing = Routing { head, entry, progress: Progress::default() };
    if routing.head.fields.work() > STEP_WORK / 4 { Err(Box::new(routing)) } else { step(client, routing) }
}

impl Routing {
    /// Who pays for the rest of it.
    pub(crate) fn expected_tenant(&self, client: &Client) -> Rc<Tenant> {
        let config = client.config.borrow();
        let name = self.head.preview().and_then(|preview| expected_tenant(&config.router, client.peer(), preview));
        config.tenant_or_unrouted(name.flatten()).clone()
    }

    /// Moves the current task to the expected tenant, in whose turns it goes on.
    pub(crate) async fn finish(mut self: Box<Self>, client: &Client) -> Routed {
        let (tenant, ledger_entry) = (self.expected_tenant(client), LedgerEntry::default());
        ledger_entry.hold_memory(&tenant, MEMORY_PER_BYTE * self.head.fields.size() as u64);
        switch_account(&tenant.account).await;
        loop {
            if let Some(job) = self.progress.search.take_job() {
                let outcome = tenant.offload(|| job.run()).await;
                self.progress.search.finish_job(outcome.unwrap_or(Err(StepLimit)));
            }
            spend(0).await;
            match step(client, *self) {
                Ok(routed) => return routed,
                Err(unfinished) => self = unfinished,
            }
        }
    }
}

#[inline]
fn step(client: &Client, routing: Routing) -> Result<Routed, Box<Routing>> {
    let Routing { mut head, entry, mut progress } = routing;
    let config = &*client.config.borrow();
    let decided = decide(config, client.peer(), &mut head, &mut progress);
    count_work(progress.work.take());
    let Ok(mut decision) = decided else { return Err(Box::new(Routing { head, entry, progress })) };
    if let Some(name) = client.server_name().filter(|_| config.router.has_listeners()) {
        if is_misdirected(&config.router, client.peer(), name, &head, decision.route, &mut progress.work) {
            decision.verdict = Err(Failure::Misdirected);
            decision.policies = Policies::default();
        }
        count_work(progress.work.take());
    }

    let target = decision.route.map(|route| route.target);
    let (terms, mut record) = config.terms_and_record(decision.tenant, target);
    if let Some(mut entry) = entry {
        entry.client = decision.client.address;
        entry.route = target.map(|target| target.source.clone());
        keep_entry(client, config, &terms.tenant, &mut head, *entry, &mut record);
    }
    let plan = match decision.verdict {
        Ok(Verdict::Forward { name, backend }) => {
            let cache =
                terms.tenant.cache.borrow().clone().map(|cache| CacheScope { cache, backend_name: name.clone() });
            Plan::Forward { backend: backend.clone(), cache }
        }
        Ok(Verdict::Answer(_, response)) => Plan::Answer(response),
        Err(failure) => Plan::Fail(failure),
    };
    let deadlines = Deadlines::new(Instant::recent(), decision.policies.timeouts());
    let tracker = Tracker::new(terms, record, deadlines);
    Ok(Routed { tracker, head, identity: decision.client, policies: decision.policies, plan })
}

/// The request gets its id and its place in a trace now, so that it has them even if it goes no further.
fn keep_entry(
    client: &Client,
    config: &WorkerConfig,
    tenant: &Tenant,
    head: &mut RequestHead,
    mut entry: Entry,
    record: &mut Record,
) {
    ensure_request_id(&mut head.fields);
    entry.note_id(head);
    entry.over_tls = client.peer().over_tls;
    let is_stripped = |name: &str| client.edit(tenant, |editor| editor.strips_from_request(name.as_bytes()));
    let (caller, sampling) =
        (TraceParent::of(&head.fields).filter(|_| !is_stripped(TRACEPARENT)), tenant.sampling.get());
    let trace = (sampling.per_million > 0).then(|| TraceContext::new(caller, sampling));
    entry.trace_id = trace.map(|trace| trace.own).or(caller).map(|parent| format!("{:032x}", parent.trace_id));
    if caller.is_some() && trace.is_some_and(|trace| trace.own.is_sampled()) && !is_stripped(TRACESTATE) {
        entry.trace_state = trace_state(&head.fields);
    }
    record.keep(entry, config.sinks.clone(), config.globals.settings.access_log, trace);
}

impl Routed {
    /// For when its tenant has no room for the connection that it came on.
    pub(crate) fn refuse_connection(&mut self) {
        self.plan = Plan::RefuseConnection;
    }
}
