//! What TCP, TLS and UDP routes have in common: finding one, and admitting a connection or a session to it.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use evenkeel_config::{Action, BackendTimeouts, Name};
use evenkeel_core::deadlines::{Deadlines, RouteTimeouts};
use evenkeel_core::decide::Environment;
use evenkeel_core::failure::Failure;
use evenkeel_core::relayed::{RelayPolicy, decide_relay};
use evenkeel_core::router::Matches;
use evenkeel_core::work::Work;
use evenkeel_runtime::{Instant, count_work};

use crate::backend::Backend;
use crate::tenant::{Entry, Layer4, Record, Tenant, Terms, Tracker};
use crate::worker_config::WorkerConfig;

/// In seconds, where no profile sets `streamIdle`. A database's connection may be silent for long, and nothing but
/// silence ends a UDP session.
const TCP_IDLE: u32 = 3600;
const UDP_IDLE: u32 = 60;

/// It keeps no routing table alive.
pub(super) struct RelayedRoute {
    pub(super) terminates: bool,
    pub(super) policy: RelayPolicy,
    protocol: Layer4,
    client: IpAddr,
    terms: Terms,
    record: Record,
    backend: Result<Rc<Backend>, Failure>,
}

impl RelayedRoute {
    pub(super) fn find<'a>(
        config: &'a WorkerConfig,
        matches: &Matches<'a, '_>,
        client: IpAddr,
        protocol: Layer4,
    ) -> Option<Self> {
        let mut work = Work::default();
        let decision = decide_relay(config, matches, &mut work);
        count_work(work.take());
        let decision = decision?;
        let (terms, mut record) = config.terms_and_record(Some(decision.tenant), Some(decision.target));
        if config.globals.settings.access_log {
            let mut entry = Entry::with_no_request(client, protocol.label().to_owned(), matches.name());
            entry.route = Some(decision.target.source.clone());
            record.keep(entry, config.sinks.clone(), true, None);
        }
        let (terminates, policy, backend) = (decision.terminates, decision.policy, decision.backend.cloned());
        Some(Self { terminates, policy, protocol, client, terms, record, backend })
    }

    /// Whether the name's route would still let this client of this tenant reach the endpoint.
    pub(super) fn still_leads<'a>(
        config: &'a WorkerConfig,
        matches: &Matches<'a, '_>,
        (client, tenant): (IpAddr, &Rc<Tenant>),
        endpoint: SocketAddr,
    ) -> bool {
        let mut work = Work::default();
        let decision = decide_relay(config, matches, &mut work);
        count_work(work.take());
        let has_it = |name: &Name| config.backend(name).is_some_and(|backend| backend.lists(endpoint));
        decision.is_some_and(|it| {
            let leads_there = match &it.target.action {
                Action::Forward(name) => has_it(name),
                Action::Split(shares) => shares.iter().filter_map(|share| share.backend.as_ref()).any(has_it),
                Action::Refuse | Action::Redirect(_) | Action::NotFound => false,
            };
            leads_there && Rc::ptr_eq(config.tenant_or_unrouted(Some(it.tenant)), tenant) && !it.policy.denies(client)
        })
    }

    pub(super) fn tenant(&self) -> &Rc<Tenant> {
        &self.terms.tenant
    }

    /// To the tenant's request rate it counts as one request. `None` if it is refused, which is counted and logged.
    pub(super) fn admit(self) -> Option<(Tracker, Rc<Backend>)> {
        let usual = if matches!(self.protocol, Layer4::Udp) { UDP_IDLE } else { TCP_IDLE };
        let read = if self.terms.timeout_ceilings().stream_idle.is_some() { 0 } else { usual };
        let timeouts = RouteTimeouts { hops: BackendTimeouts { read, ..<_>::default() }, ..<_>::default() };
        let tracker = Tracker::new(self.terms, self.record, Deadlines::new(Instant::recent(), timeouts));
        let tenant = tracker.tenant();
        tenant.counts.borrow_mut().relays[self.protocol as usize] += 1;
        let admitted = self.policy.admit(self.client, || tenant.quota.clients(), Instant::recent()).and_then(|place| {
            tracker.hold_in_flight(place);
            tracker.check_limits(0)?;
            tracker.end_flight();
            self.backend
        });
        let backend = admitted.inspect_err(|failure| tracker.note_failure(*failure)).ok()?;
        Some((tracker, backend))
    }
}
