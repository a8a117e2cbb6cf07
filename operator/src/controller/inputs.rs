//! Feeds the compiler, and knows when it has been told enough.
//!
//! A proxy never gets part of a cluster by accident. A kind that cannot be read at the start of a term is stood in for
//! by the last good versions of its objects, which is what a leader that had kept running would have.

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel_compiler::decode::{self, Kind, Object, ObjectId, Secret};
use evenkeel_compiler::{Compiled, Compiler};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kube::api::DynamicObject;
use serde_json::json;
use tokio::time::Instant;

use super::api::ApiServer;
use super::fetcher::Fetcher;
use super::last_good::{self, LastGood};
use super::reporter::{Reporter, Usability};
use super::watches::Observed;
use super::{Arguments, gateway_classes};
use crate::metrics::METRICS;
use crate::resolver::Resolver;

/// How long a new leader waits for a kind that it can do without.
const LIST_TIME: Duration = Duration::from_secs(3);
/// Far longer than Helm takes from deleting the IngressClass to stopping the operator.
const UNINSTALL_TIME: Duration = Duration::from_secs(15);

pub(super) struct Inputs {
    pub(super) compiler: Compiler,
    pub(super) secrets: Fetcher,
    pub(super) config_maps: Fetcher,
    pub(super) resolver: Resolver,
    pub(super) last_good: LastGood,
    /// The chart's IngressClass, as last seen. It owns what the operator makes outside its own namespace.
    pub(super) own_class: Option<OwnerReference>,
    own_class_id: Option<ObjectId>,
    /// When that class was deleted, unless it is back.
    own_class_gone: Option<Instant>,
    /// The kinds that have not been listed in this term, with whether an attempt has failed.
    unlisted: BTreeMap<Kind, bool>,
    /// Those that the operator makes.
    gateway_classes: Vec<String>,
    started: Instant,
    is_compiling: bool,
}

impl Inputs {
    pub(super) fn new(compiler: Compiler, api: &ApiServer, last_good: LastGood, arguments: &Arguments) -> Self {
        Self {
            compiler,
            secrets: Fetcher::new(api.clone(), Kind::Secret),
            config_maps: Fetcher::new(api.clone(), Kind::ConfigMap),
            resolver: Resolver::new(),
            last_good,
            unlisted: Kind::ALL.into_iter().map(|kind| (kind, false)).collect(),
            own_class: None,
            own_class_gone: None,
            own_class_id: arguments.ingress_class.as_deref().map(|name| Kind::IngressClass.cluster_id(&name.into())),
            gateway_classes: gateway_classes::wanted(arguments).into_iter().map(|(name, _)| name).collect(),
            started: Instant::now(),
            is_compiling: false,
        }
    }

    pub(super) fn is_listed(&self, kind: Kind) -> bool {
        !self.unlisted.contains_key(&kind)
    }

    /// Whether named objects are on their way for the first time.
    pub(super) fn awaits_objects(&self) -> bool {
        self.secrets.are_awaited() || self.config_maps.are_awaited()
    }

    fn fetcher(&mut self, kind: Kind) -> &mut Fetcher {
        if kind == Kind::Secret { &mut self.secrets } else { &mut self.config_maps }
    }

    pub(super) fn observe(&mut self, kind: Kind, observed: Observed, reporter: &mut Reporter) {
        match observed {
            Observed::Present(name, _) | Observed::Gone(name) if kind.is_read_by_name() => {
                self.fetcher(kind).changed(&name)
            }
            Observed::Present(name, object) => self.set(&kind.id(name), Some(*object), reporter),
            Observed::Gone(name) => self.set(&kind.id(name), None, reporter),
            Observed::Failed => _ = self.unlisted.entry(kind).and_modify(|has_failed| *has_failed = true),
            Observed::Listed if self.unlisted.remove(&kind).is_none() => {}
            // One that was fetched before this may have been deleted unseen.
            Observed::Listed if kind.is_read_by_name() => self.fetcher(kind).all_changed(),
            Observed::Listed => {
                for id in Vec::from_iter(self.last_good.unconfirmed(kind).map(|(id, _)| id.clone())) {
                    self.set(&id, None, reporter);
                }
                if last_good::covers(kind) {
                    self.last_good.set_complete(kind);
                }
            }
        }
    }

    pub(super) fn set(&mut self, id: &ObjectId, object: Option<DynamicObject>, reporter: &mut Reporter) {
        METRICS.reconciles.inc();
        if self.own_class_id.as_ref() == Some(id) {
            self.own_class_gone = object.is_none().then(Instant::now);
        }
        let Some(object) = object else {
            if self.compiler.outlives_deletion(id) {
                tracing::warn!("there is no {id}; its last version is in use, if there was one");
            } else {
                self.last_good.forget(id);
            }
            reporter.forget(id);
            return self.compiler.set(id, None);
        };
        if self.own_class_id.as_ref() == Some(id) {
            self.own_class = object.owner_ref(&id.kind.resource());
        }
        let manifest = json!(object);
        let decoded = decode::decode(id, &manifest);
        let mut usability = Usability::Usable;
        if !decoded.as_ref().is_ok_and(Object::is_usable) {
            let earlier = self.last_good.fall_back(id, &manifest);
            usability =
                Usability::Unusable { in_force: earlier.as_ref().and_then(|it| it["metadata"]["generation"].as_i64()) };
            if last_good::covers(id.kind) {
                self.compiler.set(id, earlier.map(|earlier| decode::decode(id, &earlier)));
            }
        } else if last_good::covers(id.kind) || self.compiler.outlives_deletion(id) {
            self.last_good.remember(id, &manifest);
        }
        reporter.observe(id, &object, usability);
        self.compiler.set(id, Some(decoded));
    }

    /// An uninstall deletes the IngressClass first. Proxies that were told so would answer 404 until they had stopped.
    pub(super) fn paused_until(&self) -> Option<Instant> {
        self.own_class_gone.map(|gone| gone + UNINSTALL_TIME).filter(|end| Instant::now() < *end)
    }

    /// Adds what has changed to `output`. Does nothing, and returns false, until enough is known.
    pub(super) fn compile(&mut self, output: &mut Vec<Compiled>, reporter: &mut Reporter) -> bool {
        if self.paused_until().is_some() {
            return false;
        }
        let is_first = !self.is_compiling;
        if is_first {
            if !self.unlisted.iter().all(|(kind, has_failed)| self.can_do_without(*kind, *has_failed)) {
                return false;
            }
            self.stand_in_for_unlisted();
            self.is_compiling = true;
        }
        let is_unknown = |kind: &Kind| kind.is_gateway_api() && !self.last_good.is_complete(*kind);
        // An uninstall removes the classes before the operator, and that must not release every name.
        let lacks_class = self.compiler.lacks_own_class(&self.gateway_classes);
        self.compiler.hold_claims(lacks_class || self.unlisted.keys().any(is_unknown));
        loop {
            let compiled = self.compiler.compile();
            let has_news = self.follow_named(&compiled, reporter);
            if compiled.verdicts.iter().any(|(id, _)| id.kind.is_gateway_api()) {
                self.last_good.touch();
            }
            output.push(compiled);
            if !has_news {
                break;
            }
        }
        if is_first {
            self.forget_unnamed(Kind::Secret);
        }
        // Which are named is not known until ingress-nginx's own has been read.
        if !self.config_maps.are_awaited() {
            self.forget_unnamed(Kind::ConfigMap);
        }
        self.resolver.want(self.compiler.external_names());
        true
    }

    fn forget_unnamed(&mut self, kind: Kind) {
        let stored = self.last_good.unconfirmed(kind).map(|(id, _)| id.clone());
        for id in Vec::from_iter(stored.filter(|id| !self.compiler.is_named(id))) {
            self.last_good.forget(&id);
        }
    }

    fn can_do_without(&self, kind: Kind, has_failed: bool) -> bool {
        // With no stand-in, a list that is only slow is worth waiting for.
        let is_dispensable = has_failed && kind.is_gateway_api() || self.last_good.is_complete(kind);
        self.started.elapsed() >= LIST_TIME && (is_dispensable || kind.is_read_by_name())
    }

    fn stand_in_for_unlisted(&mut self) {
        for kind in self.unlisted.keys().filter(|kind| !kind.is_read_by_name()) {
            let is_complete = self.last_good.is_complete(*kind);
            tracing::warn!(kind = kind.name(), is_complete, "going on with the last good versions of a kind");
            for (id, manifest) in self.last_good.unconfirmed(*kind) {
                self.compiler.set(id, manifest.map(|manifest| decode::decode(id, &manifest)));
            }
        }
    }

    /// Returns whether the compiler has been told anything.
    fn follow_named(&mut self, compiled: &Compiled, reporter: &mut Reporter) -> bool {
        let mut has_news = false;
        for (id, is_named) in &compiled.named {
            if !self.fetcher(id.kind).set_wanted(&id.name, *is_named) {
                continue;
            }
            has_news = true;
            if !is_named {
                self.set(id, None, reporter);
            } else if id.kind == Kind::Secret {
                self.compiler.set(id, Some(Ok(Object::Secret(Secret::unread()))));
            } else if let Some((_, stored)) = self.last_good.unconfirmed(id.kind).find(|(stored, _)| *stored == id) {
                self.compiler.set(id, stored.map(|manifest| decode::decode(id, &manifest)));
            }
        }
        has_news
    }
}
