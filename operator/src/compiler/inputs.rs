//! Stores each object, and marks what depends on it as stale.

use std::net::IpAddr;
use std::sync::Arc;

use evenkeel_config::{Name, Profile};
use evenkeel_crds::{DEFAULT, TenantPolicySpec};

use super::Compiler;
use super::index::replace;
use super::tenancy::TenantId;
use crate::objects::{Decoded, Kind, Object, ObjectId, ObjectName, Secret};

impl Compiler {
    /// With `None` the object is gone. With an error, its last good version stays.
    pub(crate) fn set(&mut self, id: &ObjectId, object: Option<Decoded>) {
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
            Kind::Namespace => self.tenancy.set_namespace(&name.name, as_a!(Namespace)),
            Kind::Secret => self.set_secret(name, as_a!(Secret)),
            Kind::IngressClass => {
                let class = as_a!(IngressClass);
                if replace(&mut self.classes, &name.name, class) != class {
                    self.stale.ingresses.extend(self.ingresses.keys().cloned());
                }
            }
            Kind::Service => {
                self.services.set_service(name, as_a!(Service));
                self.touch_services([name.clone()]);
            }
            Kind::EndpointSlice => {
                let services = self.services.set_slice(name, as_a!(EndpointSlice));
                self.touch_services(services);
            }
            Kind::Ingress => {
                replace(&mut self.ingresses, name, as_a!(Ingress));
                self.stale.ingresses.insert(name.clone());
            }
        }
    }

    /// The names to look up. Their answers go to `set_resolved`.
    pub(crate) fn external_names(&self) -> impl Iterator<Item = &Name> {
        self.services.external_names().take_while(|_| self.rules.allow_external_names)
    }

    pub(crate) fn set_resolved(&mut self, name: &Name, addresses: Vec<IpAddr>) {
        let services = self.services.set_resolved(name, addresses);
        self.touch_services(services);
    }

    fn set_policy(&mut self, name: &Name, policy: Option<Arc<TenantPolicySpec>>) {
        if self.tenancy.policies.get(name) == policy.as_ref() {
            return;
        }
        self.stale.grants.extend(self.grants.set_policy(name, self.tenancy.policies.get(name), policy.as_ref()));
        self.tenancy.set_policy(name, policy);
        let tenants = if **name == *DEFAULT {
            self.rejudge_policies();
            self.ingresses_by.tenant.keys().cloned().collect()
        } else {
            vec![TenantId::Policy(name.clone())]
        };
        for tenant in tenants {
            // Which profiles and names its routes may have can have changed.
            self.stale.ingresses.extend(self.ingresses_by.tenant.get(&tenant).cloned());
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
            self.stale.ingresses.extend(self.ingresses_by.profile.get(name).cloned());
        }
        let uses_it = |tenant: &&TenantId| **name == *DEFAULT || *self.tuning().profile_of(tenant) == **name;
        let users: Vec<_> = self.ingresses_by.tenant.keys().filter(uses_it).cloned().collect();
        self.stale.tenants.extend(users);
        self.stale.profiles.insert(name.clone());
    }

    fn set_secret(&mut self, name: &ObjectName, mut secret: Option<Secret>) {
        if let Some(broken) = secret.as_mut().filter(|secret| secret.fault.is_some())
            && let Some(earlier) = self.secrets.get(name)
        {
            broken.pair = earlier.pair.clone();
        }
        replace(&mut self.secrets, name, secret);
        self.stale.secrets.insert(name.clone());
        self.stale.rejudge(self.ingresses_by.secret.get(name));
        self.touch_services(self.services.vouched_for_by(name).collect::<Vec<_>>());
    }

    fn touch_services(&mut self, services: impl IntoIterator<Item = ObjectName>) {
        for service in services {
            self.stale.backends.extend(self.backends_of.get(&service).cloned());
        }
    }

    fn rejudge_policies(&mut self) {
        self.stale.verdicts.extend(self.tenancy.policies.keys().map(|name| Kind::TenantPolicy.cluster_id(name)));
    }
}
