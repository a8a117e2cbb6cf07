//! Asks `decide`, and takes hold of what it names, so that no exchange keeps a routing table alive.

use std::rc::Rc;
use std::sync::Arc;

use evenkeel_cache::TenantCache;
use evenkeel_config::Name;
use evenkeel_core::deadlines::Deadlines;
use evenkeel_core::decide::{Verdict, decide};
use evenkeel_core::failure::Failure;
use evenkeel_core::forwarded::ClientIdentity;
use evenkeel_core::head::{RequestHead, ResponseHead};
use evenkeel_core::policy::Policies;
use evenkeel_runtime::Instant;

use super::Client;
use crate::backend::Backend;
use crate::tenant::{Entry, Record, Terms, Tracker};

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

pub(crate) fn route(client: &Client, mut head: RequestHead) -> Routed {
    let config = &*client.config.borrow();
    // Before routing changes the path.
    let entry = config.globals.settings.access_log.then(|| Entry::new(client.peer().address, &head));
    let decision = decide(config, client.peer(), &mut head);

    let target = decision.route.map(|route| route.target);
    let tenant = config.tenant_or_unrouted(decision.tenant).clone();
    let profile = target.and_then(|target| config.profiles.get(target.profile.as_ref()?)).cloned();
    let mut record = Record::new(target.and_then(|target| Some(config.source(&target.source)?.traffic.clone())));
    if let Some(mut entry) = entry {
        entry.client = decision.client.address;
        entry.route = target.map(|target| target.source.clone());
        record.log_to(config.access_log.clone(), entry);
    }
    let plan = match decision.verdict {
        Ok(Verdict::Forward { name, backend }) => {
            let cache = tenant.cache.borrow().clone().map(|cache| CacheScope { cache, backend_name: name.clone() });
            Plan::Forward { backend: backend.clone(), cache }
        }
        Ok(Verdict::Answer(_, response)) => Plan::Answer(response),
        Err(failure) => Plan::Fail(failure),
    };
    let deadlines = Deadlines::new(Instant::recent(), decision.policies.timeouts());
    let tracker = Tracker::new(Terms { tenant, profile }, record, deadlines);
    Routed { tracker, head, identity: decision.client, policies: decision.policies, plan }
}

impl Routed {
    /// For when its tenant has no room for the connection that it came on.
    pub(crate) fn refuse_connection(&mut self) {
        self.plan = Plan::RefuseConnection;
    }
}
