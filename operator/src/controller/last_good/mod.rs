//! The last usable version of objects, for a leader that starts while the current one is invalid or cannot be read.
//!
//! It covers Evenkeel's own kinds, Gateway API's, ingress-nginx's ConfigMaps, and any named Secret while it is broken.

pub(super) mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evenkeel_compiler::decode::{Kind, ObjectId};
use serde_json::{Value, json};

use self::store::{Snapshot, Stored};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Default)]
pub(super) struct LastGood {
    entries: BTreeMap<ObjectId, Entry>,
    /// The kinds of which no object is missing.
    complete: BTreeSet<Kind>,
    has_changed: bool,
}

struct Entry {
    /// As text, which is a fraction of the size.
    manifest: Arc<str>,
    /// It comes from the store, and this leader has not seen the object.
    is_unconfirmed: bool,
    /// The object has a later version, which cannot be used.
    is_in_force: bool,
}

pub(super) fn covers(kind: Kind) -> bool {
    kind.is_platform_policy() || kind.is_optional() || kind == Kind::Secret
}

impl LastGood {
    pub(super) fn new(stored: Snapshot) -> Self {
        let entry = |Stored { id, manifest, is_in_force }| (id, Entry { manifest, is_unconfirmed: true, is_in_force });
        Self { entries: stored.objects.into_iter().map(entry).collect(), complete: stored.complete, has_changed: false }
    }

    pub(super) fn remember(&mut self, id: &ObjectId, manifest: &Value) {
        let manifest = essentials(id, manifest).to_string().into();
        let entry = Entry { manifest, is_unconfirmed: false, is_in_force: false };
        let earlier = self.entries.get(id);
        self.has_changed |= match id.kind {
            Kind::Secret => earlier.is_some_and(|earlier| earlier.is_in_force),
            _ => earlier.is_none_or(|earlier| earlier.manifest != entry.manifest),
        };
        self.entries.insert(id.clone(), entry);
    }

    /// What to use in place of `unusable`. An earlier object of the same name does not count.
    pub(super) fn fall_back(&mut self, id: &ObjectId, unusable: &Value) -> Option<Value> {
        let entry = self.entries.get_mut(id)?;
        let manifest = entry.parsed().filter(|good| good["metadata"]["uid"] == unusable["metadata"]["uid"]);
        self.has_changed |= !std::mem::replace(&mut entry.is_in_force, true);
        entry.is_unconfirmed = false;
        if manifest.is_none() {
            self.forget(id);
        }
        manifest
    }

    pub(super) fn forget(&mut self, id: &ObjectId) {
        let entry = self.entries.remove(id);
        self.has_changed |= entry.is_some_and(|entry| entry.is_in_force || id.kind != Kind::Secret);
    }

    /// The stored objects of a kind that this leader has not seen.
    pub(super) fn unconfirmed(&self, kind: Kind) -> impl Iterator<Item = (&ObjectId, Option<Value>)> {
        let of_kind = self.entries.range(kind.cluster_id(&"".into())..).take_while(move |(id, _)| id.kind == kind);
        of_kind.filter(|(_, entry)| entry.is_unconfirmed).map(|(id, entry)| (id, entry.parsed()))
    }

    pub(super) fn is_complete(&self, kind: Kind) -> bool {
        self.complete.contains(&kind)
    }

    pub(super) fn set_complete(&mut self, kind: Kind) {
        self.has_changed |= self.complete.insert(kind);
    }

    /// Says that what is worth storing may have changed.
    pub(super) fn touch(&mut self) {
        self.has_changed = true;
    }

    pub(super) fn has_changed(&self) -> bool {
        self.has_changed
    }

    /// `is_ours` leaves out other controllers' Gateways and routes.
    pub(super) fn take_snapshot(&mut self, is_ours: impl Fn(&ObjectId) -> bool) -> Snapshot {
        self.has_changed = false;
        let is_stored = |(id, entry): &(&ObjectId, &Entry)| match id.kind {
            Kind::Secret => entry.is_in_force,
            kind if kind.has_listeners() || kind.is_gateway_route() => is_ours(id),
            _ => true,
        };
        let stored = |(id, entry): (&ObjectId, &Entry)| Stored {
            id: id.clone(),
            manifest: entry.manifest.clone(),
            is_in_force: entry.is_in_force,
        };
        Snapshot {
            objects: self.entries.iter().filter(is_stored).map(stored).collect(),
            complete: self.complete.clone(),
        }
    }
}

impl Entry {
    fn parsed(&self) -> Option<Value> {
        serde_json::from_str(&self.manifest).ok()
    }
}

/// Without what changes while the object's meaning does not.
fn essentials(id: &ObjectId, manifest: &Value) -> Value {
    let mut kept = json!({"apiVersion": manifest["apiVersion"], "kind": id.kind.name()});
    for field in ["namespace", "name", "uid", "generation", "creationTimestamp", "annotations"] {
        if let Some(value) = manifest["metadata"].get(field) {
            kept["metadata"][field] = value.clone();
        }
    }
    if let Some(annotations) = kept.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.remove(LAST_APPLIED);
    }
    let body = if id.kind.is_read_by_name() { "data" } else { "spec" };
    kept[body] = manifest[body].clone();
    kept
}
