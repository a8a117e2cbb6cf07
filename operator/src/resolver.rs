//! Looks up the names of ExternalName Services, and those in annotations, so that their addresses pass the same checks as any endpoint's.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::Name;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;

const REFRESH: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);
const MAX_LOOKUPS: usize = 16;

/// A name, with its addresses unless the lookup failed.
type Lookup = BoxFuture<'static, (Name, Option<Vec<IpAddr>>)>;

pub(crate) struct Resolver {
    /// Each name that is wanted has a lookup under way or scheduled.
    scheduled: BTreeMap<Name, AbortHandle>,
    /// Those that have yet to be tried once.
    untried: BTreeSet<Name>,
    lookups: FuturesUnordered<Abortable<Lookup>>,
    permits: Arc<Semaphore>,
}

impl Resolver {
    pub(crate) fn new() -> Self {
        let permits = Arc::new(Semaphore::new(MAX_LOOKUPS));
        Self { scheduled: BTreeMap::new(), untried: BTreeSet::new(), lookups: FuturesUnordered::new(), permits }
    }

    /// A name that is wanted anew is looked up at once, since the compiler has forgotten its addresses.
    pub(crate) fn want<'a>(&mut self, names: impl Iterator<Item = &'a Name>) {
        let wanted: BTreeSet<_> = names.collect();
        for (name, lookup) in self.scheduled.extract_if(.., |name, _| !wanted.contains(name)) {
            lookup.abort();
            self.untried.remove(&name);
        }
        for name in wanted {
            if !self.scheduled.contains_key(name) {
                self.untried.insert(name.clone());
                self.schedule(name.clone(), Duration::ZERO);
            }
        }
    }

    pub(crate) fn is_awaited(&self) -> bool {
        !self.untried.is_empty()
    }

    /// The next answer. A lookup that fails gives none, so the last addresses stay. Safe to cancel.
    pub(crate) async fn next(&mut self) -> (Name, Vec<IpAddr>) {
        while let Some(outcome) = self.lookups.next().await {
            let Ok((name, addresses)) = outcome else { continue };
            self.untried.remove(&name);
            self.schedule(name.clone(), if addresses.is_some() { REFRESH } else { RETRY });
            if let Some(addresses) = addresses {
                return (name, addresses);
            }
        }
        std::future::pending().await
    }

    fn schedule(&mut self, name: Name, delay: Duration) {
        let (key, permits) = (name.clone(), self.permits.clone());
        let lookup: Lookup = Box::pin(async move {
            tokio::time::sleep(delay).await;
            let _permit = permits.acquire().await;
            let found = tokio::net::lookup_host((&*name, 0)).await;
            let found = found.inspect_err(|error| tracing::warn!(name = &*name, %error, "cannot resolve a name"));
            let addresses = found.ok().map(|found| found.map(|address| address.ip()).collect());
            (name, addresses)
        });
        let (lookup, handle) = abortable(lookup);
        self.scheduled.insert(key, handle);
        self.lookups.push(lookup);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_that_is_wanted_again_does_not_wait_for_its_refresh() {
        let (mut resolver, name) = (Resolver::new(), Name::from("127.0.0.1"));
        for _ in 0..2 {
            resolver.want([&name].into_iter());
            assert!(resolver.is_awaited());
            assert_eq!(resolver.next().await, (name.clone(), vec![[127, 0, 0, 1].into()]));
            resolver.want([].into_iter());
        }
    }
}
