//! Looks up the names of ExternalName Services, and those in annotations, so that their addresses pass the same checks as any endpoint's.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::Name;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;

const REFRESH: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);
const MAX_LOOKUPS: usize = 16;

pub(crate) struct Resolver {
    wanted: BTreeSet<Name>,
    /// The names with a lookup under way or scheduled.
    scheduled: BTreeSet<Name>,
    /// Those of them that have yet to be tried once.
    untried: BTreeSet<Name>,
    lookups: FuturesUnordered<BoxFuture<'static, (Name, Option<Vec<IpAddr>>)>>,
    permits: Arc<Semaphore>,
}

impl Resolver {
    pub(crate) fn new() -> Self {
        let permits = Arc::new(Semaphore::new(MAX_LOOKUPS));
        Self {
            wanted: BTreeSet::new(),
            scheduled: BTreeSet::new(),
            untried: BTreeSet::new(),
            lookups: FuturesUnordered::new(),
            permits,
        }
    }

    pub(crate) fn want<'a>(&mut self, names: impl Iterator<Item = &'a Name>) {
        self.wanted = names.cloned().collect();
        for name in &self.wanted - &self.scheduled {
            self.untried.insert(name.clone());
            self.schedule(name, Duration::ZERO);
        }
    }

    pub(crate) fn is_awaited(&self) -> bool {
        !self.untried.is_empty()
    }

    /// The next answer. A lookup that fails gives none, so the last addresses stay. Safe to cancel.
    pub(crate) async fn next(&mut self) -> (Name, Vec<IpAddr>) {
        while let Some((name, addresses)) = self.lookups.next().await {
            self.scheduled.remove(&name);
            self.untried.remove(&name);
            if self.wanted.contains(&name) {
                self.schedule(name.clone(), if addresses.is_some() { REFRESH } else { RETRY });
                if let Some(addresses) = addresses {
                    return (name, addresses);
                }
            }
        }
        std::future::pending().await
    }

    fn schedule(&mut self, name: Name, delay: Duration) {
        self.scheduled.insert(name.clone());
        let permits = self.permits.clone();
        self.lookups.push(Box::pin(async move {
            tokio::time::sleep(delay).await;
            let _permit = permits.acquire().await;
            let found = tokio::net::lookup_host((&*name, 0)).await;
            let found = found.inspect_err(|error| tracing::warn!(name = &*name, %error, "cannot resolve a name"));
            let addresses = found.ok().map(|found| found.map(|address| address.ip()).collect());
            (name, addresses)
        }));
    }
}
