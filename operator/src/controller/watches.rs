//! Lists and watches one kind for ever, as a stream of objects that come, change and go.
//!
//! The API server is asked to end each watch after a few seconds, so one that does not end is known to be dead.
//! Either verb is enough: with no `watch` it lists again and again, and with no `list` it watches from the start.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use evenkeel_compiler::decode::{Kind, ObjectName};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use kube::api::{ApiResource, DynamicObject, ListParams, ObjectList, TypeMeta, WatchEvent, WatchParams};
use kube::core::Request;
use kube::{Resource, ResourceExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::api::{ApiServer, call_expecting, call_optional, retry_delay, status_of};
use super::health::GRACE;

/// How often to look for a CRD that is not installed.
pub(super) const LOOK_EVERY: Duration = Duration::from_secs(5);
const WATCH_SECONDS: std::ops::RangeInclusive<u32> = 10..=15;
/// After a failure, so that a watch soon shows that it works. The server sends a bookmark two seconds before the end.
const TRIAL_SECONDS: u32 = 4;
/// How late a watch may be to begin, or to end.
const SLACK: Duration = Duration::from_secs(5);
const PAGE: u32 = 500;
const PAGE_TIME: Duration = Duration::from_secs(20);
const MAX_PAUSE: Duration = Duration::from_secs(4);
const QUEUE: usize = 64;
const GONE: u16 = 410;

// A silent API server shows within half a minute, and a watch that works again shows that before it is reported.
const _: () = assert!(*WATCH_SECONDS.end() as u64 + SLACK.as_secs() + GRACE.as_secs() < 30);
const _: () = assert!(PAGE_TIME.as_secs() + GRACE.as_secs() < 30 && (TRIAL_SECONDS as u64) < GRACE.as_secs());

pub(super) enum Observed {
    Present(ObjectName, Box<DynamicObject>),
    Gone(ObjectName),
    /// Every object has been told of. It comes again after each later list.
    Listed,
    /// What has been told may be out of date.
    Failed,
}

/// What to watch.
#[derive(Default)]
pub(super) struct Scope {
    /// In conditions and metrics. No two have the same.
    name: String,
    /// The first that is served counts.
    versions: Vec<ApiResource>,
    namespace: Option<String>,
    labels: Option<String>,
    fields: Option<String>,
    is_metadata_only: bool,
    /// With no CRD there are no objects, and nothing is wrong.
    is_optional: bool,
}

/// Dropping it ends the watch.
pub(super) struct Watch {
    observations: mpsc::Receiver<Observed>,
    _task: JoinSet<()>,
}

struct Watcher {
    api: ApiServer,
    scope: Scope,
    observations: mpsc::Sender<Observed>,
    /// Each object's version, and the list that last had it.
    known: BTreeMap<ObjectName, (Option<String>, u64)>,
    lists: u64,
    /// Where the next watch begins. With `None` it must list first.
    position: Option<(ApiResource, String)>,
    /// Since a watch last showed life.
    failures: u32,
}

type Events = BoxStream<'static, kube::Result<WatchEvent<DynamicObject>>>;

impl Scope {
    /// Objects are fetched untyped and decoded one by one, so that one that cannot be decoded does not fail its list.
    pub(super) fn of_kind(kind: Kind) -> Self {
        Self {
            name: kind.resource().plural,
            versions: kind.resources(),
            // Those that are named are fetched one by one.
            is_metadata_only: kind.is_read_by_name(),
            is_optional: kind.is_optional(),
            ..Self::default()
        }
    }

    /// In the operator's namespace.
    pub(super) fn named<K: Resource<DynamicType = ()>>(api: &ApiServer, name: &str) -> Self {
        Self { fields: Some(format!("metadata.name={name}")), ..Self::local::<K>(api, name) }
    }

    pub(super) fn named_everywhere<K: Resource<DynamicType = ()>>(name: &str) -> Self {
        let (versions, fields) = (vec![ApiResource::erase::<K>(&())], Some(format!("metadata.name={name}")));
        Self { name: K::plural(&()).into_owned(), versions, fields, ..Self::default() }
    }

    /// In the operator's namespace.
    pub(super) fn labelled<K: Resource<DynamicType = ()>>(api: &ApiServer, key: &str, value: &str) -> Self {
        Self { labels: Some(format!("{key}={value}")), ..Self::local::<K>(api, value) }
    }

    fn local<K: Resource<DynamicType = ()>>(api: &ApiServer, name: &str) -> Self {
        Self {
            name: format!("{}/{name}", K::plural(&())),
            versions: vec![ApiResource::erase::<K>(&())],
            namespace: Some(api.namespace.clone()),
            ..Self::default()
        }
    }

    pub(super) fn watch(self, api: &ApiServer) -> Watch {
        let (sender, observations) = mpsc::channel(QUEUE);
        api.health.set_watch(&self.name, None);
        let watcher = Watcher {
            api: api.clone(),
            scope: self,
            observations: sender,
            known: BTreeMap::new(),
            lists: 0,
            position: None,
            failures: 0,
        };
        let mut task = JoinSet::new();
        task.spawn(watcher.run());
        Watch { observations, _task: task }
    }

    fn request(&self, resource: &ApiResource) -> Request {
        Request::new(DynamicObject::url_path(resource, self.namespace.as_deref()))
    }
}

impl Stream for Watch {
    type Item = Observed;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Observed>> {
        self.observations.poll_recv(context)
    }
}

impl Watcher {
    async fn run(mut self) {
        let mut list_time = Duration::ZERO;
        loop {
            let started = Instant::now();
            let outcome = match self.position.clone() {
                Some((resource, version)) => self.follow(&resource, &version).await,
                None => {
                    let listed = self.list_any_version().await;
                    list_time = if listed.is_ok() { started.elapsed() } else { Duration::ZERO };
                    listed
                }
            };
            let Err(error) = outcome else { continue };
            // Versions expire in the ordinary course of things.
            if self.failures > 0 || status_of(&error) != Some(GONE) {
                self.api.health.set_watch(&self.scope.name, Some(&error));
            }
            // It takes a new list to get past an expired version, a CRD's removal, or a watch that cannot be had.
            if self.failures > 0 || matches!(status_of(&error), Some(403 | 404 | GONE)) {
                self.position = None;
            }
            self.tell(Observed::Failed).await;
            // A large kind that has to be polled takes a fifth of the time at most.
            let pause = retry_delay(self.failures).min(MAX_PAUSE);
            sleep(if self.failures == 0 { pause } else { pause.max(4 * list_time) }).await;
            self.failures += 1;
        }
    }

    async fn list_any_version(&mut self) -> Result<()> {
        self.lists += 1;
        for resource in self.scope.versions.clone() {
            let listed = match self.list(&resource).await {
                // Rights are checked first, so this says nothing of whether the kind exists.
                Err(error) if status_of(&error) == Some(403) => {
                    if self.scope.is_optional && !self.is_served(&resource).await? {
                        continue;
                    }
                    self.list_by_watching(&resource).await.map_err(|_| error)
                }
                Err(error) if status_of(&error) == Some(404) && self.scope.is_optional => continue,
                listed => listed,
            };
            self.position = Some((resource, listed?));
            self.finish_list(true).await;
            return Ok(());
        }
        self.finish_list(false).await;
        self.recover();
        sleep(LOOK_EVERY).await;
        Ok(())
    }

    async fn is_served(&self, resource: &ApiResource) -> Result<bool> {
        let served = call_optional(self.api.client.list_api_group_resources(&resource.api_version)).await?;
        Ok(served.is_some_and(|served| served.resources.iter().any(|kind| kind.name == resource.plural)))
    }

    /// Returns the list's version.
    async fn list(&mut self, resource: &ApiResource) -> Result<String> {
        let mut params = ListParams::default().limit(PAGE);
        params.label_selector.clone_from(&self.scope.labels);
        params.field_selector.clone_from(&self.scope.fields);
        loop {
            let request = self.scope.request(resource);
            let request =
                if self.scope.is_metadata_only { request.list_metadata(&params) } else { request.list(&params) };
            let expected: &[u16] = if self.scope.is_optional { &[404] } else { &[] };
            let page: ObjectList<_> = call_expecting(expected, PAGE_TIME, self.api.client.request(request?)).await?;
            for object in page.items {
                self.present(resource, object).await;
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    /// A watch from no version begins with every object, and the first bookmark comes after the last of them.
    async fn list_by_watching(&mut self, resource: &ApiResource) -> Result<String> {
        let seconds = TRIAL_SECONDS * (1 + self.failures.min(3));
        let (mut events, ends) = self.open(resource, "", seconds).await?;
        while let Some(event) = next(&mut events, ends).await? {
            if let WatchEvent::Bookmark(bookmark) = event {
                return Ok(bookmark.metadata.resource_version);
            }
            self.take_in(resource, event).await;
        }
        bail!("the watch ended with no bookmark")
    }

    /// Those that the list did not have were deleted while the watch was down.
    async fn finish_list(&mut self, is_defined: bool) {
        let gone: Vec<_> = self.known.extract_if(.., |_, (_, list)| *list != self.lists).collect();
        for (name, _) in gone {
            self.tell(Observed::Gone(name)).await;
        }
        self.api.health.set_defined(&self.scope.name, is_defined);
        self.tell(Observed::Listed).await;
    }

    /// Follows one watch to its end.
    async fn follow(&mut self, resource: &ApiResource, version: &str) -> Result<()> {
        let seconds = if self.failures > 0 { TRIAL_SECONDS } else { fastrand::u32(WATCH_SECONDS) };
        let started = Instant::now();
        let (mut events, ends) = self.open(resource, version, seconds).await?;
        let mut has_moved = false;
        while let Some(event) = next(&mut events, ends).await? {
            if let Some(version) = self.take_in(resource, event).await {
                self.position = Some((resource.clone(), version));
            }
            has_moved = true;
            self.recover();
        }
        ensure!(has_moved || started.elapsed() >= Duration::from_secs(1), "the API server ended the watch at once");
        self.recover();
        Ok(())
    }

    /// With when it should end.
    async fn open(&self, resource: &ApiResource, version: &str, seconds: u32) -> Result<(Events, Instant)> {
        let mut params = WatchParams::default().timeout(seconds);
        params.label_selector.clone_from(&self.scope.labels);
        params.field_selector.clone_from(&self.scope.fields);
        let request = self.scope.request(resource);
        let request = match self.scope.is_metadata_only {
            true => request.watch_metadata(&params, version)?,
            false => request.watch(&params, version)?,
        };
        let events = call_expecting(&[GONE], SLACK, self.api.client.request_events::<DynamicObject>(request)).await?;
        Ok((events.boxed(), Instant::now() + Duration::from_secs(seconds.into())))
    }

    /// Returns the event's version.
    async fn take_in(&mut self, resource: &ApiResource, event: WatchEvent<DynamicObject>) -> Option<String> {
        match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                let version = object.resource_version();
                self.present(resource, object).await;
                version
            }
            WatchEvent::Deleted(object) => {
                self.known.remove(&name_of(&object));
                self.tell(Observed::Gone(name_of(&object))).await;
                object.resource_version()
            }
            WatchEvent::Bookmark(bookmark) => Some(bookmark.metadata.resource_version),
            WatchEvent::Error(_) => None,
        }
    }

    async fn present(&mut self, resource: &ApiResource, mut object: DynamicObject) {
        let (name, version) = (name_of(&object), object.resource_version());
        if self.known.insert(name.clone(), (version.clone(), self.lists)).is_none_or(|(known, _)| known != version) {
            // The items of a list come without these.
            object.types = Some(TypeMeta { api_version: resource.api_version.clone(), kind: resource.kind.clone() });
            object.metadata.managed_fields = None;
            self.tell(Observed::Present(name, Box::new(object))).await;
        }
    }

    fn recover(&mut self) {
        if std::mem::take(&mut self.failures) > 0 {
            self.api.health.set_watch(&self.scope.name, None);
        }
    }

    async fn tell(&self, observed: Observed) {
        // The receiver is dropped together with this task.
        let _ = self.observations.send(observed).await;
    }
}

/// An event of the type `Error` comes as an error.
async fn next(events: &mut Events, ends: Instant) -> Result<Option<WatchEvent<DynamicObject>>> {
    let event = async {
        match events.try_next().await? {
            Some(WatchEvent::Error(status)) => Err(kube::Error::Api(status)),
            event => Ok(event),
        }
    };
    call_expecting(&[GONE], ends.saturating_duration_since(Instant::now()) + SLACK, event).await
}

fn name_of(object: &DynamicObject) -> ObjectName {
    ObjectName::new(object.namespace().unwrap_or_default(), object.name_any())
}
