//! A tenant's budget, limits and timeouts: from its own policy, then from `default`, then built in.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_config::{Cache, ClusterLimits, Limits, Name, Profile, Sampling, StripLists, Tenant, Timeouts};
use evenkeel_crds::{DEFAULT, Enforcement, FullTenantPolicySpec, HeaderPattern, Headers, OtherHostnames, Percent};

use crate::decode::{Problem, Reason};
use crate::quota::Quota;
use crate::tenancy::TenantId;

const MAX_CACHED_OBJECT: u64 = 64 << 20;

pub(crate) struct Tuning<'a> {
    pub(crate) policies: &'a BTreeMap<Name, Arc<FullTenantPolicySpec>>,
    pub(crate) profiles: &'a BTreeMap<Name, Arc<Profile>>,
}

impl<'a> Tuning<'a> {
    pub(crate) fn default_timeouts(&self) -> Timeouts {
        self.lay(DEFAULT, Timeouts::default())
    }

    pub(crate) fn tenant(&self, tenant: &TenantId) -> Tenant {
        let built_in = Tenant::default();
        let budgets = || self.layers(tenant).filter_map(|policy| policy.budget.as_ref());
        let patterns = |list: fn(&Headers) -> &Option<Vec<HeaderPattern>>| {
            let lists = self.layers(tenant).filter_map(|policy| list(policy.headers.as_ref()?).as_ref());
            lists.flatten().map(|pattern| pattern.as_str().to_owned()).collect()
        };
        Tenant {
            weight: budgets().find_map(|budget| budget.weight).map_or(built_in.weight, |weight| weight.get()),
            polls_per_turn: budgets()
                .find_map(|budget| budget.polls_per_turn)
                .map_or(built_in.polls_per_turn, |polls| polls.get()),
            max_workers: budgets()
                .find_map(|budget| budget.max_workers)
                .map_or(built_in.max_workers, |workers| workers.get()),
            limits: self.limits(tenant),
            cluster_limits: self.cluster_limits(tenant),
            is_dry_run: self.is_dry_run(tenant),
            sampling: Sampling::default(),
            cache: self.cache(tenant),
            timeouts: self.lay(self.profile_of(tenant), self.default_timeouts()),
            timeout_ceilings: [DEFAULT, self.profile_of(tenant)]
                .into_iter()
                .filter_map(|name| self.profiles.get(name))
                .fold(Profile::default(), |under, profile| under.overridden_by(profile)),
            strip: StripLists {
                request: patterns(|headers| &headers.strip_request),
                response: patterns(|headers| &headers.strip_response),
            },
        }
    }

    fn limits(&self, tenant: &TenantId) -> Limits {
        macro_rules! first {
            ($group:ident.$field:ident) => {
                self.layers(tenant).find_map(|policy| policy.$group.as_ref()?.$field).map_or(0, |value| value.get())
            };
        }
        let requests_per_second = first!(limits_per_node.requests_per_second);
        Limits {
            connections: first!(limits_per_node.connections),
            in_flight_requests: first!(limits_per_node.in_flight_requests),
            requests_per_second,
            request_burst: Some(first!(limits_per_node.request_burst))
                .filter(|burst| *burst > 0)
                .unwrap_or(requests_per_second),
            bytes_per_second: first!(limits_per_node.bytes_per_second),
            request_body: first!(request_body.max),
        }
    }

    fn cluster_limits(&self, tenant: &TenantId) -> ClusterLimits {
        let limits = || self.layers(tenant).filter_map(|policy| policy.limits.as_ref());
        ClusterLimits {
            connections: limits().find_map(|it| it.connections).map_or(0, |count| count.get()),
            requests_per_second: limits().find_map(|it| it.requests_per_second).map_or(0, |count| count.get()),
            bytes_per_second: limits().find_map(|it| it.bytes_per_second).map_or(0, |count| count.get()),
        }
    }

    pub(crate) fn is_dry_run(&self, tenant: &TenantId) -> bool {
        self.layers(tenant).find_map(|policy| policy.enforcement) == Some(Enforcement::DryRun)
    }

    pub(crate) fn sampling(&self, tenant: &TenantId) -> Sampling {
        let tracing = || self.layers(tenant).filter_map(|policy| policy.tracing.as_ref());
        Sampling {
            per_million: tracing().find_map(|it| it.sample_percent).map_or(1_000_000, Percent::per_million),
            follows_caller: tracing().find_map(|it| it.follow_caller).unwrap_or(true),
        }
    }

    fn cache(&self, tenant: &TenantId) -> Option<Cache> {
        let caches = || self.layers(tenant).filter_map(|policy| policy.cache.as_ref());
        let bytes = Some(caches().find_map(|cache| cache.size_per_node)?.get()).filter(|bytes| *bytes > 0)?;
        let max_object = caches().find_map(|cache| cache.max_object_size).map_or(MAX_CACHED_OBJECT, |size| size.get());
        let generation = caches().find_map(|cache| cache.generation).unwrap_or(0);
        Some(Cache { bytes, max_object: if max_object == 0 { bytes } else { max_object }, generation })
    }

    pub(crate) fn quota(&self, tenant: &TenantId) -> Quota {
        macro_rules! first {
            ($field:ident) => {{
                let set = self.layers(tenant).find_map(|policy| policy.quota.as_ref()?.$field);
                set.map_or(Quota::BUILT_IN.$field, |value| value.get() as u64)
            }};
        }
        Quota {
            routes: first!(routes),
            endpoints: first!(endpoints),
            certificates: first!(certificates),
            bytes: first!(bytes),
        }
    }

    pub(crate) fn denies_other_hostnames(&self, tenant: &TenantId) -> bool {
        self.layers(tenant).find_map(|policy| policy.other_hostnames) == Some(OtherHostnames::Deny)
    }

    pub(crate) fn profile_of(&self, tenant: &TenantId) -> &'a str {
        self.layers(tenant).find_map(|policy| policy.timeout_profile.as_deref()).unwrap_or(DEFAULT)
    }

    /// What to lay over the tenant's timeouts for a route that asks for `profile`.
    pub(crate) fn route_profile(&self, tenant: &TenantId, profile: &Name) -> Result<Option<Name>, Problem> {
        let mut allowed =
            self.layers(tenant).find_map(|policy| policy.allowed_timeout_profiles.as_ref()).into_iter().flatten();
        if **profile == *self.profile_of(tenant) {
            Ok(None)
        } else if !allowed.any(|name| name == "*" || *name == **profile) {
            Err(Reason::ProfileNotAllowed.because(format!(
                "the tenant's own timeouts apply, because allowedTimeoutProfiles of {} does not list {profile:?}",
                tenant.name(),
            )))
        } else if !self.exists(profile) {
            Err(Reason::ProfileNotFound
                .because(format!("the tenant's own timeouts apply, because there is no TimeoutProfile {profile:?}")))
        } else {
            Ok(Some(profile.clone()))
        }
    }

    pub(crate) fn missing_profiles(&self, policy: &Name) -> Option<Problem> {
        let own = self.profile_of(&TenantId::Policy(policy.clone()));
        let allowed = self.policies.get(policy)?.allowed_timeout_profiles.iter().flatten().map(String::as_str);
        let missing: Vec<_> =
            [own].into_iter().chain(allowed).filter(|name| *name != "*" && !self.exists(name)).collect();
        let effect = if self.exists(own) { "routes cannot pick it" } else { "the default timeouts apply" };
        let first = *missing.first()?;
        let listed =
            self.policies.get(policy)?.allowed_timeout_profiles.iter().flatten().position(|name| name == first);
        let field = match listed.filter(|_| first != own) {
            Some(index) => format!("spec.allowedTimeoutProfiles[{index}]"),
            None => "spec.timeoutProfile".to_owned(),
        };
        Some(
            Reason::ProfileNotFound
                .because(format!("there is no TimeoutProfile {}; {effect}", missing.join(" or ")))
                .at(field),
        )
    }

    /// `default` is built in.
    fn exists(&self, profile: &str) -> bool {
        profile == DEFAULT || self.profiles.contains_key(profile)
    }

    fn lay(&self, profile: &str, under: Timeouts) -> Timeouts {
        self.profiles.get(profile).map_or(under, |profile| under.overridden_by(profile))
    }

    fn layers(&self, tenant: &TenantId) -> impl Iterator<Item = &'a FullTenantPolicySpec> + use<'a> {
        self.named_layers(tenant).map(|(_, policy)| policy)
    }

    /// The policies that tune a tenant, its own first.
    pub(crate) fn named_layers(
        &self,
        tenant: &TenantId,
    ) -> impl Iterator<Item = (&'a Name, &'a FullTenantPolicySpec)> + use<'a> {
        let own = match tenant {
            TenantId::Policy(name) if **name != *DEFAULT => self.policies.get_key_value(name),
            _ => None,
        };
        own.into_iter().chain(self.policies.get_key_value(DEFAULT)).map(|(name, policy)| (name, policy.as_ref()))
    }
}
