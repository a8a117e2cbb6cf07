//! Turns watches into a stream of objects that come, change and go.

use std::collections::BTreeSet;

use futures_util::{Stream, StreamExt, stream};
use kube::api::DynamicObject;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};

use crate::metrics::METRICS;
use crate::objects::{Kind, ObjectName, TLS_TYPE};

pub(super) enum Observed {
    Present(ObjectName, Box<DynamicObject>),
    Gone(ObjectName),
    /// From here to `Listed`, what has been seen is a mix of old and new.
    Listing,
    Listed,
}

/// Objects are fetched untyped and decoded one by one, so that one that cannot be decoded does not fail its list.
pub(super) fn of_kind(client: &Client, kind: Kind) -> impl Stream<Item = Observed> + use<> {
    let config = match kind {
        Kind::Secret => watcher::Config::default().fields(&format!("type={TLS_TYPE}")),
        _ => watcher::Config::default(),
    };
    observe(Api::all_with(client.clone(), &kind.resource()), config)
}

pub(super) fn observe(api: Api<DynamicObject>, config: watcher::Config) -> impl Stream<Item = Observed> {
    let (mut known, mut unconfirmed) = (BTreeSet::new(), BTreeSet::new());
    follow(api, config).flat_map(move |event| {
        let name_of =
            |object: &DynamicObject| ObjectName::new(object.namespace().unwrap_or_default(), object.name_any());
        stream::iter(match event {
            Event::Init => {
                unconfirmed.append(&mut known);
                vec![Observed::Listing]
            }
            Event::InitApply(object) | Event::Apply(object) => {
                let name = name_of(&object);
                unconfirmed.remove(&name);
                known.insert(name.clone());
                vec![Observed::Present(name, Box::new(object))]
            }
            Event::Delete(object) => {
                known.remove(&name_of(&object));
                vec![Observed::Gone(name_of(&object))]
            }
            // These were deleted while the watch was down.
            Event::InitDone => {
                std::mem::take(&mut unconfirmed).into_iter().map(Observed::Gone).chain([Observed::Listed]).collect()
            }
        })
    })
}

/// A watch that retries for ever.
pub(super) fn follow(api: Api<DynamicObject>, config: watcher::Config) -> impl Stream<Item = Event<DynamicObject>> {
    let url = api.resource_url().to_owned();
    watcher::watcher(api, config).default_backoff().filter_map(move |event| {
        METRICS.errors.inc_by(event.is_err().into());
        std::future::ready(event.inspect_err(|error| tracing::warn!(url, "cannot watch: {error}")).ok())
    })
}
