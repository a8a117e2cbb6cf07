//! From the names in a configuration back to what they were made from.

use evenkeel_config::Name;

use crate::decode::{ObjectId, ObjectName, Port};
use crate::route_object::RouteObject;
use crate::tenancy::TenantId;
use crate::{Compiler, Terms};

/// Each of these is a search, which suits one question and not a loop.
impl Compiler {
    /// The object that a target has as its source.
    pub fn source_named(&self, name: &str) -> Option<&ObjectId> {
        self.served.keys().find(|id| *RouteObject::source_name(id) == *name)
    }

    pub fn backend_named(&self, name: &str) -> Option<(&ObjectName, &Port)> {
        self.routes_by
            .backend
            .keys()
            .chain(self.canary_hosts.keys())
            .find(|id| *id.name() == *name)
            .map(|id| (&id.service, &id.port))
    }

    pub fn services_in_use(&self) -> impl Iterator<Item = &ObjectName> {
        self.backends_of.keys()
    }

    /// The TenantPolicy that has the namespace.
    pub fn policy_of_namespace(&self, namespace: &Name) -> Option<Name> {
        if let TenantId::Policy(name) = self.tenancy.tenant_of(namespace) { Some(name) } else { None }
    }

    pub fn terms_named(&self, tenant: &str) -> Option<Terms<'_>> {
        self.routes_by.tenant.keys().find(|id| *id.name() == *tenant).map(|id| self.terms_of(id.clone()))
    }

    /// `None` for a tenant that is a namespace with no policy.
    pub fn policy_of_tenant(&self, tenant: &str) -> Option<&Name> {
        self.tenancy.policies.keys().find(|policy| *TenantId::Policy((*policy).clone()).name() == *tenant)
    }
}
