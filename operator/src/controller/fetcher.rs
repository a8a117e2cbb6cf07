//! Fetches the Secrets, or the ConfigMaps, that objects name, and no others. A watch of their metadata says when.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use evenkeel_compiler::decode::{Kind, ObjectName, Secret};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use kube::Api;
use kube::api::{DynamicObject, ListParams};

use super::api::{ApiServer, call, call_optional, retry_delay, status_of};

const MAX_FETCHES: usize = 16;

type Fetched = (ObjectName, Result<Option<DynamicObject>>);

pub(super) struct Fetcher {
    kind: Kind,
    api: ApiServer,
    /// With how often in a row each has failed.
    wanted: BTreeMap<ObjectName, u32>,
    /// These have yet to be tried once.
    untried: BTreeSet<ObjectName>,
    failing: BTreeSet<ObjectName>,
    queue: BTreeSet<ObjectName>,
    /// The namespaces take turns, so that one with many does not keep the others waiting.
    last_started: ObjectName,
    /// These are being fetched, or are waiting to be tried again.
    busy: BTreeSet<ObjectName>,
    /// These changed while they were busy.
    outdated: BTreeSet<ObjectName>,
    fetches: FuturesUnordered<BoxFuture<'static, Fetched>>,
    pauses: FuturesUnordered<BoxFuture<'static, ObjectName>>,
}

impl Fetcher {
    pub(super) fn new(api: ApiServer, kind: Kind) -> Self {
        Self {
            kind,
            api,
            wanted: BTreeMap::new(),
            untried: BTreeSet::new(),
            failing: BTreeSet::new(),
            queue: BTreeSet::new(),
            last_started: ObjectName::new("", ""),
            busy: BTreeSet::new(),
            outdated: BTreeSet::new(),
            fetches: FuturesUnordered::new(),
            pauses: FuturesUnordered::new(),
        }
    }

    /// Returns whether that is news.
    pub(super) fn set_wanted(&mut self, name: &ObjectName, is_wanted: bool) -> bool {
        if self.is_wanted(name) == is_wanted {
            return false;
        }
        if is_wanted {
            self.wanted.insert(name.clone(), 0);
            self.untried.insert(name.clone());
            self.changed(name);
        } else {
            self.wanted.remove(name);
            self.untried.remove(name);
            self.queue.remove(name);
            self.stop_failing(name);
        }
        true
    }

    pub(super) fn is_wanted(&self, name: &ObjectName) -> bool {
        self.wanted.contains_key(name)
    }

    /// Whether some are on their way for the first time, and there is hope that they will arrive.
    pub(super) fn are_awaited(&self) -> bool {
        !self.untried.is_empty() && self.failing.len() < MAX_FETCHES
    }

    pub(super) fn changed(&mut self, name: &ObjectName) {
        if self.is_wanted(name) {
            let waiting = if self.busy.contains(name) { &mut self.outdated } else { &mut self.queue };
            waiting.insert(name.clone());
        }
    }

    pub(super) fn all_changed(&mut self) {
        for name in Vec::from_iter(self.wanted.keys().cloned()) {
            self.changed(&name);
        }
    }

    /// The next that has been fetched or found missing, or `None` after a failure. Safe to cancel.
    pub(super) async fn next(&mut self) -> Option<(ObjectName, Option<DynamicObject>)> {
        loop {
            self.start_fetches();
            tokio::select! {
                Some(name) = self.pauses.next() => self.release(&name),
                Some(fetched) = self.fetches.next() => return self.finish(fetched),
                else => std::future::pending().await,
            }
        }
    }

    fn start_fetches(&mut self) {
        while self.fetches.len() < MAX_FETCHES {
            let next_namespace = ObjectName::new(format!("{}\0", self.last_started.namespace), "");
            let Some(name) = self.queue.range(next_namespace..).next().or(self.queue.first()).cloned() else { return };
            self.queue.remove(&name);
            self.busy.insert(name.clone());
            self.last_started = name.clone();
            let api = Api::namespaced_with(self.api.client.clone(), &name.namespace, &self.kind.resource());
            let kind = self.kind;
            self.fetches.push(Box::pin(async move {
                let object = fetch(&api, kind, &name).await;
                (name, object)
            }));
        }
    }

    fn finish(&mut self, (name, object): Fetched) -> Option<(ObjectName, Option<DynamicObject>)> {
        self.untried.remove(&name);
        match (self.wanted.get_mut(&name), object) {
            (Some(failures), Err(error)) => {
                self.api.health.set_task(&task_of(self.kind), Some(&error));
                self.failing.insert(name.clone());
                self.outdated.insert(name.clone());
                let pause = tokio::time::sleep(retry_delay(*failures));
                *failures += 1;
                self.pauses.push(Box::pin(async {
                    pause.await;
                    name
                }));
                None
            }
            (Some(failures), Ok(object)) => {
                *failures = 0;
                self.stop_failing(&name);
                self.release(&name);
                Some((name, object))
            }
            (None, _) => {
                self.release(&name);
                None
            }
        }
    }

    fn release(&mut self, name: &ObjectName) {
        self.busy.remove(name);
        if self.outdated.remove(name) {
            self.changed(name);
        }
    }

    fn stop_failing(&mut self, name: &ObjectName) {
        if self.failing.remove(name) && self.failing.is_empty() {
            self.api.health.set_task(&task_of(self.kind), None);
        }
    }
}

fn task_of(kind: Kind) -> String {
    format!("read a {}", kind.name())
}

async fn fetch(api: &Api<DynamicObject>, kind: Kind, name: &ObjectName) -> Result<Option<DynamicObject>> {
    // Nothing checks a name in an annotation or a Gateway, and it must not steer the request elsewhere.
    if !name.is_valid() {
        return Ok(None);
    }
    let mut object = match call_optional(api.get(&name.name)).await {
        // The first release's role, which a rollback restores before it stops this operator, has only `list`.
        Err(error) if status_of(&error) == Some(403) => {
            call(api.list(&ListParams::default().fields(&format!("metadata.name={}", name.name)))).await?.items.pop()
        }
        object => object?,
    };
    if let Some(object) = &mut object {
        // kubectl keeps a copy of the whole object in an annotation.
        object.metadata.annotations = None;
        object.metadata.managed_fields = None;
        if kind == Kind::Secret {
            Secret::trim(&mut object.data);
        }
    }
    Ok(object)
}
