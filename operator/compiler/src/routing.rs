//! Works out what each Ingress and route amounts to, and keeps the index of what it depends on.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use evenkeel_config::{Change, HostKey, HostPattern, Name};

use crate::Compiler;
use crate::admission::{Demand, Sizes};
use crate::authorities::AuthorityStore;
use crate::backends::BackendId;
use crate::claims::{Claimer, Claims};
use crate::decode::{Binding, Kind, ObjectId, ObjectName, PROFILE, annotation_field};
use crate::gateways::{CLAIM_PREFIX, LayoutInputs, is_listeners_claim};
use crate::index::{Index, in_namespace};
use crate::nginx;
use crate::route_object::RouteObject;
use crate::tenancy::TenantId;
use crate::tuning::Tuning;

/// Ingresses are routes too, here.
#[derive(Default)]
pub(crate) struct RoutesBy {
    pub(crate) host: Index<HostKey, ObjectId>,
    /// Those that may close a host on which they have no route.
    pub(crate) closing: Index<HostKey, ObjectId>,
    /// The Ingresses that give a host aliases.
    pub(crate) aliased: Index<HostKey, ObjectId>,
    /// The Secrets and ConfigMaps that annotations and policies name.
    pub(crate) reference: Index<ObjectId, ObjectId>,
    pub(crate) backend: Index<BackendId, ObjectId>,
    /// The Gateway routes that name it, whether or not they may use it.
    pub(crate) service: Index<ObjectName, ObjectId>,
    pub(crate) secret: Index<ObjectName, ObjectId>,
    pub(crate) profile: Index<Name, ObjectId>,
    pub(crate) tenant: Index<TenantId, ObjectId>,
    /// All that name it, ours or not.
    pub(crate) parent: Index<ObjectId, ObjectId>,
    /// Those that it has accepted.
    pub(crate) listener: Index<Name, ObjectId>,
}

impl Compiler {
    pub(crate) fn touch_routes_in(&mut self, namespace: &Name, is_affected: fn(Kind) -> bool) {
        for (kind, routes) in self.routes.iter().filter(|(kind, _)| is_affected(**kind)) {
            self.stale.routes.extend(in_namespace(routes, namespace).map(|(name, _)| kind.id(name.clone())));
        }
    }

    /// Returns the changes to listeners and ports.
    pub(crate) fn lay_out_gateways(&mut self) -> Vec<Change> {
        let inputs = LayoutInputs {
            rules: &self.rules.gateways,
            install: &self.rules.install,
            is_serving: self.is_serving(),
            tenancy: &self.tenancy,
            tuning: Tuning { policies: &self.tenancy.policies, profiles: &self.profiles },
            grants: &self.grants,
            claims: &self.claims,
            store: AuthorityStore { secrets: &self.secrets, config_maps: &self.config_maps },
        };
        let (secrets, references) = (take(&mut self.gateways.secrets), take(&mut self.gateways.references));
        for id in self.gateways.lay_out(&inputs) {
            self.stale.routes.extend(self.routes_by.parent.get(&id).cloned());
            self.stale.verdicts.insert(id);
        }
        self.stale.references.extend(references.symmetric_difference(&self.gateways.references).cloned());
        self.stale.secrets.extend(secrets.symmetric_difference(&self.gateways.secrets).cloned());
        let first = HostKey { listener: CLAIM_PREFIX.into(), pattern: HostPattern::Any };
        let stored = self.claims.range(first..).take_while(|(key, _)| is_listeners_claim(key));
        if !self.holds_claims && !stored.eq(&self.gateways.claims) {
            let mut earlier: Claims = self.claims.extract_if(.., |key, _| is_listeners_claim(key)).collect();
            self.claims.extend(self.gateways.claims.clone());
            let new = self.gateways.claims.iter().filter(|(key, holder)| earlier.remove(key).as_ref() != Some(holder));
            self.stale.claims.extend(new.map(|(key, _)| key.clone()));
            self.stale.claims.extend(earlier.into_keys());
        }
        self.gateways.changes_to(&self.config)
    }

    fn is_our_class(&self, class: &Option<Name>) -> bool {
        match class {
            Some(name) => self.classes.get(name).is_some_and(|class| self.rules.install.has_class(name, class)),
            None => self.classes.iter().any(|(name, it)| it.is_default && self.rules.install.has_class(name, it)),
        }
    }

    fn is_adopted_class(&self, class: &Option<Name>) -> bool {
        let nginx = &self.rules.nginx;
        let is_default = |name: &Name| self.classes.get(name).is_some_and(|class| class.is_default);
        class.as_ref().map_or_else(
            || nginx.without_class || nginx.classes.iter().any(is_default),
            |name| nginx.classes.contains(name),
        )
    }

    /// Whether it is served as an Ingress of one of ingress-nginx's classes.
    pub fn is_adopted(&self, id: &ObjectId) -> bool {
        self.served.get(id).is_some_and(RouteObject::is_adopted)
    }

    /// Returns the changes to their metric labels, where routes have those.
    pub(crate) fn serve_stale_routes(&mut self) -> Vec<Change> {
        let sizes = Sizes { services: &self.services, secrets: &self.secrets };
        let mut wanted = BTreeMap::new();
        for id in take(&mut self.stale.routes) {
            let object = self.wanted_form(&id);
            self.admission.set(&id, object.as_ref().filter(|it| it.refusal.is_none()).map(Demand::of), &sizes);
            wanted.insert(id, object);
        }
        let tuning = Tuning { policies: &self.tenancy.policies, profiles: &self.profiles };
        for id in self.admission.settle(&tuning, &sizes) {
            wanted.entry(id).or_insert_with_key(|id| self.wanted_form(id));
        }
        wanted.into_iter().filter_map(|(id, object)| self.serve(id, object)).collect()
    }

    fn serve(&mut self, id: ObjectId, mut new: Option<RouteObject>) -> Option<Change> {
        if let Some(object) = &mut new
            && let Some(refusal) = self.admission.refusal(&object.claimer.tenant, &id)
        {
            object.refuse(refusal);
        }
        // Its tenant's terms may be what has changed.
        if new.is_some() || self.served.contains_key(&id) {
            self.stale.reports.insert(id.name.namespace.clone());
        }
        if self.served.get(&id) == new.as_ref() {
            return None;
        }
        let labelled = new.as_ref().filter(|new| new.refusal.is_none());
        let labels = || Change::Source(RouteObject::source_name(&id), labelled.map(|new| Arc::new(new.source())));
        let source = self.rules.route_metrics.then(labels);
        if let Some(old) = self.served.remove(&id) {
            self.index(&old, false);
        }
        if let Some(new) = new {
            self.index(&new, true);
            self.served.insert(id, new);
        }
        source
    }

    fn wanted_form(&self, id: &ObjectId) -> Option<RouteObject> {
        let mut claimer = Claimer::of(&id.name.namespace, &self.tenancy, &self.tuning());
        // They name no host, and have only what their listener lends them.
        if matches!(id.kind, Kind::TcpRoute | Kind::UdpRoute) {
            claimer.may_claim = true;
            claimer.claims_in_dry_run = false;
        }
        let mut spec = self.routes.get(&id.kind)?.get(&id.name)?.clone();
        let is_adopted = matches!(&spec.binding, Binding::Class(class) if self.is_adopted_class(class));
        let is_ours = match &spec.binding {
            Binding::Class(class) => is_adopted || self.is_our_class(class),
            Binding::Gateways(parents) => parents.iter().any(|it| self.gateways.layout_of(&it.parent).is_some()),
        };
        if !is_ours || !self.is_serving() {
            return None;
        }
        let namespace = &id.name.namespace;
        let unselected = self.rules.install.refusal_of(namespace, &self.tenancy);
        // An Ingress that does not name a class of ours may be meant for an install that does select its namespace.
        if unselected.is_some() && (is_adopted || spec.binding == Binding::Class(None)) {
            return None;
        }
        let mut nginx = None;
        if unselected.is_none() && (is_adopted || !spec.annotations.nginx.is_empty()) {
            let (translated, rest) =
                nginx::translate(self.nginx_inputs(), (&id.name, &spec), &claimer.tenant, is_adopted);
            (spec, nginx) = (Arc::new(translated), Some(Box::new(rest)));
        }
        let policies = unselected
            .is_none()
            .then(|| self.route_policies.apply(id, &mut spec, &self.secrets))
            .flatten()
            .map(Box::new);
        let attached = id.kind.is_gateway_route().then(|| {
            let mut attached = self.gateways.attach(id, &spec, &claimer, self.tenancy.labels_of(&claimer.namespace));
            let services =
                spec.backends().filter_map(|backend| Some(Kind::Service.id(backend.service.as_ref().ok()?.0.clone())));
            let under_policy = services.filter(|service| self.services.tls_policies.on(service).next().is_some());
            attached.under_tls_policy = under_policy.map(|service| service.name).collect();
            Box::new(attached)
        });
        let profile = spec.annotations.profile.as_ref();
        let profile = profile.map_or(Ok(None), |profile| self.tuning().route_profile(&claimer.tenant, profile));
        let profile = profile.map_err(|problem| problem.at(annotation_field(PROFILE)));
        let mut object =
            RouteObject { id: id.clone(), spec, nginx, attached, policies, claimer, profile, refusal: None };
        if let Some(why) = &unselected {
            object.refuse(why);
        }
        Some(object)
    }

    /// Enters or strikes out all that a route depends on, and marks it stale.
    fn index(&mut self, served: &RouteObject, is_present: bool) {
        fn mark<K: Ord + Clone>(
            index: &mut Index<K, ObjectId>,
            stale: &mut BTreeSet<K>,
            keys: impl IntoIterator<Item = K>,
            (id, is_present): (&ObjectId, bool),
        ) {
            for key in keys {
                index.set(&key, id, is_present);
                stale.insert(key);
            }
        }
        let (by, stale, entry) = (&mut self.routes_by, &mut self.stale, (&served.id, is_present));
        let tenants = served.listener_owners().chain([&served.claimer]).map(|claimer| claimer.tenant.clone());
        mark(&mut by.host, &mut stale.hosts, served.hosts(), entry);
        mark(&mut by.closing, &mut stale.hosts, served.may_close(), entry);
        mark(&mut by.aliased, &mut stale.hosts, served.aliased_hosts(), entry);
        mark(&mut by.reference, &mut stale.references, served.references().cloned(), entry);
        mark(&mut by.backend, &mut stale.backends, served.backends(), entry);
        mark(&mut by.secret, &mut stale.secrets, served.secrets().map(|(name, _)| name), entry);
        mark(&mut by.profile, &mut stale.profiles, served.spec.annotations.profile.clone(), entry);
        mark(&mut by.tenant, &mut stale.tenants, tenants, entry);
        stale.verdicts.insert(served.id.clone());
        for (service, _) in
            served.attached.iter().flat_map(|_| served.spec.backends()).filter_map(|it| it.service.as_ref().ok())
        {
            by.service.set(service, &served.id, is_present);
        }
        for service in served.attached.iter().flat_map(|attached| &attached.under_tls_policy) {
            let policies = self.services.tls_policies.on(&Kind::Service.id(service.clone()));
            stale.verdicts.extend(policies.map(|(name, _)| Kind::BackendTlsPolicy.id(name.clone())));
        }
    }
}
