//! Stores each object, and marks what depends on it as stale.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use evenkeel_config::{Name, Profile};
use evenkeel_crds::{DEFAULT, FullTenantPolicySpec};

use crate::Compiler;
use crate::admission::Sizes;
use crate::decode::{
    BackendTlsPolicy, Decoded, Kind, Labels, Object, ObjectId, ObjectName, ReferenceGrant, RouteSpec, Secret, Service,
};
use crate::gateways::is_listeners_claim;
use crate::index::{in_namespace, replace};
use crate::tenancy::TenantId;

impl Compiler {
    /// With `None` the object is gone. With an error, its last good version stays.
    pub fn set(&mut self, id: &ObjectId, object: Option<Decoded>) {
        self.stale.verdicts.insert(id.clone());
        let object = match object.transpose() {
            Ok(object) => object,
            Err(error) => return drop(self.invalid.insert(id.clone(), error)),
        };
        self.invalid.remove(id);

        macro_rules! as_a {
            ($kind:ident) => {
                object.and_then(|object| if let Object::$kind(inner) = object { Some(inner) } else { None })
            };
        }
        let name = &id.name;
        match id.kind {
            Kind::TenantPolicy => self.set_policy(&name.name, as_a!(TenantPolicy)),
            Kind::TimeoutProfile => self.set_profile(&name.name, as_a!(TimeoutProfile)),
            Kind::Namespace => {
                let is_refused = |it: &Self| it.rules.install.refusal_of(&name.name, &it.tenancy);
                let before = is_refused(self);
                self.tenancy.set_namespace(&name.name, as_a!(Namespace));
                if is_refused(self) != before {
                    self.touch_routes_in(&name.name, Kind::is_route);
                    self.stale.gateways = true;
                }
                self.touch_routes_in(&name.name, Kind::is_gateway_api);
                self.stale.gateways |= in_namespace(&self.gateways.sets, &name.name).next().is_some();
            }
            Kind::Secret => self.set_secret(name, as_a!(Secret)),
            Kind::ConfigMap => self.set_config_map(id, as_a!(ConfigMap)),
            Kind::IngressClass => {
                let class = as_a!(IngressClass);
                if replace(&mut self.classes, &name.name, class.clone()) != class {
                    self.touch_ingresses();
                    self.follow_installs();
                }
            }
            Kind::Service => {
                let service = as_a!(Service);
                self.set_gateway_service(name, service.as_ref());
                self.stale.secrets.extend(self.services.authority_of(name));
                self.services.set_service(name, service);
                self.stale.secrets.extend(self.services.authority_of(name));
                self.touch_services([name.clone()]);
                self.rejudge_tls_policies(id);
            }
            Kind::EndpointSlice => {
                let services = self.services.set_slice(name, as_a!(EndpointSlice));
                self.touch_services(services);
            }
            Kind::GatewayClass => {
                replace(&mut self.gateways.classes, &name.name, as_a!(GatewayClass));
                self.stale.gateways = true;
            }
            Kind::Gateway => self.stale.gateways |= self.gateways.set(name, as_a!(Gateway)),
            Kind::ReferenceGrant => self.set_reference_grant(name, as_a!(ReferenceGrant)),
            Kind::ListenerSet => {
                let set = as_a!(ListenerSet);
                self.stale.gateways |= replace(&mut self.gateways.sets, name, set.clone()) != set;
            }
            Kind::BackendTlsPolicy => self.set_tls_policy(name, as_a!(BackendTlsPolicy)),
            Kind::RoutePolicy => {
                for target in
                    self.route_policies.set(name, as_a!(RoutePolicy)).iter().flat_map(|policy| &policy.targets)
                {
                    self.stale.routes.insert(target.id.clone());
                }
            }
            Kind::Ingress | Kind::HttpRoute | Kind::GrpcRoute | Kind::TlsRoute | Kind::TcpRoute | Kind::UdpRoute => {
                self.set_route(id, as_a!(Route))
            }
        }
    }

    /// While some routes are unknown, a name that nobody seems to route may be one of theirs, so every claim holds.
    pub fn hold_claims(&mut self, holds: bool) {
        if std::mem::replace(&mut self.holds_claims, holds) != holds {
            self.touch_claims();
        }
    }

    /// Whether routes are unserved for want of a class that the installation brings, as while it is removed or made.
    pub fn lacks_own_class(&self, gateway_classes: &[String]) -> bool {
        !self.is_serving()
            || !self.classes.iter().any(|(name, class)| self.rules.install.has_class(name, class))
            || gateway_classes.iter().any(|class| self.gateways.awaits_class(class))
    }

    fn follow_installs(&mut self) {
        let was_serving = self.is_serving();
        self.installs = self.rules.install.installs_among(&self.classes);
        if self.is_serving() != was_serving {
            self.stale.gateways = true;
            self.stale.verdicts.extend(self.gateways.classes.keys().map(|name| Kind::GatewayClass.cluster_id(name)));
        }
    }

    pub(crate) fn touch_claims(&mut self) {
        self.stale.hosts.extend(self.claims.keys().filter(|key| !is_listeners_claim(key)).cloned());
        self.stale.gateways = true;
    }

    /// The names to look up. Their answers go to `set_resolved`.
    pub fn external_names(&self) -> impl Iterator<Item = &Name> {
        self.services.external_names(self.rules.allow_external_names)
    }

    pub fn set_resolved(&mut self, name: &Name, addresses: Vec<IpAddr>) {
        let services = self.services.set_resolved(name, addresses);
        self.touch_services(services);
    }

    fn set_policy(&mut self, name: &Name, policy: Option<Arc<FullTenantPolicySpec>>) {
        if self.tenancy.policies.get(name) == policy.as_ref() {
            return;
        }
        self.stale.grants.extend(self.grants.set_policy(name, self.tenancy.policies.get(name), policy.as_ref()));
        self.tenancy.set_policy(name, policy);
        self.stale.gateways = true;
        let tenants = if **name == *DEFAULT {
            self.rejudge_policies();
            self.routes_by.tenant.keys().cloned().collect()
        } else {
            vec![TenantId::Policy(name.clone())]
        };
        for tenant in tenants {
            // Which profiles and names its routes may have can have changed.
            self.stale.routes.extend(self.routes_by.tenant.get(&tenant).cloned());
            self.admission.touch(tenant.clone());
            self.stale.tenants.insert(tenant);
        }
    }

    fn set_profile(&mut self, name: &Name, profile: Option<Arc<Profile>>) {
        let old = replace(&mut self.profiles, name, profile.clone());
        if old == profile {
            return;
        }
        if old.is_some() != profile.is_some() {
            self.rejudge_policies();
            self.stale.routes.extend(self.routes_by.profile.get(name).cloned());
        }
        let uses_it = |tenant: &&TenantId| **name == *DEFAULT || *self.tuning().profile_of(tenant) == **name;
        let users: Vec<_> = self.routes_by.tenant.keys().filter(uses_it).cloned().collect();
        for tenant in users {
            self.touch_reports_of(&tenant);
            self.stale.tenants.insert(tenant);
        }
        self.stale.profiles.insert(name.clone());
    }

    fn set_secret(&mut self, name: &ObjectName, mut secret: Option<Secret>) {
        if let Some(broken) = secret.as_mut().filter(|secret| secret.fault.is_some())
            && let Some(earlier) = self.secrets.get(name)
        {
            broken.pair = earlier.pair.clone();
        }
        if replace(&mut self.secrets, name, secret.clone()) == secret {
            return;
        }
        let sizes = Sizes { services: &self.services, secrets: &self.secrets };
        self.admission.follow_secret(self.tenancy.tenant_of(&name.namespace), name, &sizes);
        self.stale.secrets.insert(name.clone());
        self.touch_referrers(&Kind::Secret.id(name.clone()));
        self.stale.verdicts.extend(self.routes_by.secret.get(name).cloned());
        self.stale.gateways |= self.gateways.secrets.contains(name);
        self.touch_services(self.services.vouched_for_by(name).collect::<Vec<_>>());
    }

    /// ingress-nginx's ConfigMaps go when it is uninstalled, which must not take its Ingresses or their guards along.
    pub fn outlives_deletion(&self, id: &ObjectId) -> bool {
        self.nginx_config_id().as_ref() == Some(id) || self.nginx_config.references.contains(id) || self.is_port_map(id)
    }

    fn set_config_map(&mut self, id: &ObjectId, data: Option<Arc<Labels>>) {
        let is_nginx_config = self.nginx_config_id().as_ref() == Some(id);
        if is_nginx_config {
            self.is_nginx_config_gone = data.is_none();
        }
        if self.outlives_deletion(id) && data.is_none()
            || replace(&mut self.config_maps, &id.name, data.clone()) == data
        {
            return;
        }
        // ingress-nginx's may name this one.
        self.stale.nginx_config = true;
        self.touch_referrers(id);
        if self.is_port_map(id) {
            self.follow_port_map(&id.name);
        }
        if is_nginx_config {
            self.touch_ingresses();
        }
    }

    /// Of a Secret or a ConfigMap.
    fn touch_referrers(&mut self, id: &ObjectId) {
        self.stale.routes.extend(self.routes_by.reference.get(id).cloned());
        self.stale.gateways |= self.gateways.references.contains(id);
        let targets = self.services.tls_policies.naming(id).flat_map(|(_, policy)| &policy.targets);
        for service in Vec::from_iter(targets.map(|target| target.id.clone())) {
            self.rejudge_tls_policies(&service);
            self.touch_services([service.name]);
        }
    }

    fn set_tls_policy(&mut self, name: &ObjectName, policy: Option<Arc<BackendTlsPolicy>>) {
        let versions = self.services.tls_policies.set(name, policy);
        self.stale
            .references
            .extend(versions.iter().flat_map(|it| it.authorities()).filter_map(|it| it.object.clone()));
        for service in versions.iter().flat_map(|policy| &policy.targets).map(|target| &target.id) {
            self.stale.routes.extend(self.routes_by.service.get(&service.name).cloned());
            self.rejudge_tls_policies(service);
            self.touch_services([service.name.clone()]);
        }
    }

    fn rejudge_tls_policies(&mut self, service: &ObjectId) {
        let policies = self.services.tls_policies.on(service);
        self.stale.verdicts.extend(policies.map(|(name, _)| Kind::BackendTlsPolicy.id(name.clone())));
    }

    fn touch_ingresses(&mut self) {
        let ingresses = self.routes.get(&Kind::Ingress).into_iter().flat_map(BTreeMap::keys);
        self.stale.routes.extend(ingresses.map(|name| Kind::Ingress.id(name.clone())));
    }

    pub(crate) fn set_route(&mut self, id: &ObjectId, new: Option<Arc<RouteSpec>>) {
        let old = replace(self.routes.entry(id.kind).or_default(), &id.name, new.clone());
        for (route, is_present) in [(old, false), (new, true)] {
            for parent in route.iter().flat_map(|route| route.parents()) {
                self.routes_by.parent.set(&parent.parent, id, is_present);
            }
        }
        self.stale.routes.insert(id.clone());
    }

    fn set_reference_grant(&mut self, name: &ObjectName, new: Option<ReferenceGrant>) {
        let old = replace(&mut self.gateways.reference_grants, name, new.clone());
        for namespace in old.iter().chain(&new).flat_map(ReferenceGrant::referring_namespaces) {
            self.touch_routes_in(namespace, Kind::is_gateway_api);
        }
        self.stale.gateways = true;
    }

    fn set_gateway_service(&mut self, name: &ObjectName, service: Option<&Service>) {
        if let Some(rules) =
            self.rules.gateways.own_addresses.as_ref().filter(|rules| rules.namespace == name.namespace)
        {
            let new = service
                .and_then(|service| service.of_gateway.as_deref())
                .filter(|it| it.maker == rules.prefix)
                .cloned();
            self.stale.gateways |= replace(&mut self.gateways.services, &name.name, new.clone()) != new;
        }
    }

    fn touch_services(&mut self, services: impl IntoIterator<Item = ObjectName>) {
        for service in services {
            self.admission.follow_service(&service, &Sizes { services: &self.services, secrets: &self.secrets });
            self.stale.backends.extend(self.backends_of.get(&service).cloned());
        }
    }

    fn rejudge_policies(&mut self) {
        self.stale.verdicts.extend(self.tenancy.policies.keys().map(|name| Kind::TenantPolicy.cluster_id(name)));
    }
}
