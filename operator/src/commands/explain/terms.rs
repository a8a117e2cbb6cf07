//! A tenant's budget, limits and timeouts. Each value is the compiler's; its origin is the first object that sets it.

use std::time::Duration;

use evenkeel_compiler::Quota;
use evenkeel_compiler::decode::{Kind, Object};
use evenkeel_config::{Profile, RoutePolicy, Tenant, Timeouts};
use evenkeel_crds::DEFAULT;
use serde::Serialize;
use serde_json::{Value, json};

use super::world::World;

const BUILT_IN: &str = "built in";

#[derive(Serialize)]
pub(super) struct Term {
    /// As the API names it.
    #[serde(skip)]
    pub(super) name: String,
    /// In seconds, bytes or a count.
    value: Value,
    #[serde(skip)]
    pub(super) text: String,
    pub(super) from: String,
}

type Timeout = (&'static str, fn(&Timeouts) -> Duration, fn(&Profile) -> Option<Duration>);

macro_rules! timeout {
    ($name:literal, $field:ident) => {
        ($name, |timeouts| timeouts.$field, |profile| profile.$field)
    };
}

const OF_REQUESTS: [Timeout; 6] = [
    timeout!("connect", connect),
    timeout!("responseHeader", response_header),
    timeout!("streamIdle", stream_idle),
    timeout!("total", total),
    timeout!("backendIdle", backend_idle),
    timeout!("resolution", resolution),
];

/// These run before there is a route, so its profile has no say in them.
const OF_CONNECTIONS: [Timeout; 3] = [
    timeout!("connection.tlsHandshake", tls_handshake),
    timeout!("connection.requestHeader", request_header),
    timeout!("connection.keepAlive", keep_alive),
];

pub(super) struct Terms<'a> {
    world: &'a World,
    tenant: &'a Tenant,
    quota: Quota,
    /// The names and specs of the policies that tune it, its own first.
    policies: Vec<(&'a str, Value)>,
}

impl<'a> Terms<'a> {
    pub(super) fn new(world: &'a World, name: &'a str, tenant: &'a Tenant) -> Self {
        let spec_of = |name: &'a str| match world.object(&Kind::TenantPolicy.cluster_id(&name.into()))? {
            Object::TenantPolicy(spec) => Some((name, json!(spec))),
            _ => None,
        };
        let policies = world
            .compiler()
            .policy_of(name)
            .map(AsRef::as_ref)
            .into_iter()
            .chain([DEFAULT])
            .filter_map(spec_of)
            .collect();
        Self { world, tenant, quota: world.compiler().quota_of(name), policies }
    }

    pub(super) fn of_policies(&self) -> Vec<Term> {
        let (Tenant { weight, polls_per_turn, max_workers, limits, cache, .. }, none) = (self.tenant, "no limit");
        let count = |name, value: u32, zero| self.term(name, value.into(), value.to_string(), zero);
        let bytes = |name, value, zero| self.term(name, value, quantity(value), zero);
        let mut burst = count("limitsPerNode.requestBurst", limits.request_burst, none);
        if limits.request_burst > 0 && self.setter(&burst.name).is_none_or(|(_, value)| value == 0) {
            burst.from = "the same as requestsPerSecond".to_owned();
        }
        let mut terms = vec![
            count("budget.weight", *weight, ""),
            count("budget.pollsPerTurn", *polls_per_turn, ""),
            count("budget.maxWorkers", *max_workers, "all"),
            count("limitsPerNode.connections", limits.connections, none),
            count("limitsPerNode.inFlightRequests", limits.in_flight_requests, none),
            count("limitsPerNode.requestsPerSecond", limits.requests_per_second, none),
            burst,
            bytes("limitsPerNode.bytesPerSecond", limits.bytes_per_second, none),
            bytes("requestBody.max", limits.request_body, none),
            bytes("cache.sizePerNode", cache.map_or(0, |cache| cache.bytes), "no cache"),
        ];
        terms.extend(cache.map(|cache| bytes("cache.maxObjectSize", cache.max_object, none)));
        let Quota { routes, endpoints, certificates, bytes: size } = self.quota;
        for (name, bound) in
            [("quota.routes", routes), ("quota.endpoints", endpoints), ("quota.certificates", certificates)]
        {
            terms.push(self.term(name, bound, bound.to_string(), none));
        }
        terms.push(bytes("quota.bytes", size, none));
        terms
    }

    /// `picked` is the route's own profile, and `policy` its rule's.
    pub(super) fn timeouts(&self, picked: Option<&str>, policy: Option<&RoutePolicy>, route: &str) -> Vec<Term> {
        let of_route = picked.map(|name| (name, format!(", picked by {route}")));
        let of_tenant = self.setter("timeoutProfile");
        let of_tenant = of_tenant.and_then(|(policy, name)| Some((name.as_str()?, format!(", named by {policy}"))));
        let layers = [of_route, of_tenant, Some((DEFAULT, String::new()))];
        let term = |(name, get, get_set): &Timeout, timeouts: &Timeouts, layers: &[Option<(&str, String)>]| {
            let sets_it = |(profile, _): &&(&str, String)| self.profile(profile).and_then(get_set).is_some();
            let from = layers.iter().flatten().find(sets_it).map(|(name, why)| format!("TimeoutProfile {name}{why}"));
            Term::of_time(name, get(timeouts), from.unwrap_or_else(|| BUILT_IN.to_owned()))
        };
        let own = &self.tenant.timeouts;
        let routed = picked.and_then(|name| self.profile(name)).map_or(*own, |profile| own.overridden_by(profile));
        let mut terms: Vec<_> = OF_REQUESTS.iter().map(|timeout| term(timeout, &routed, &layers)).collect();
        terms.extend(OF_CONNECTIONS.iter().map(|timeout| term(timeout, own, &layers[1..])));
        for RoutePolicy { request_timeout, backend_timeout, .. } in policy.iter() {
            for (name, time) in [("timeouts.request", request_timeout), ("timeouts.backendRequest", backend_timeout)] {
                terms.extend(time.map(|time| Term::of_time(name, time, route.to_owned())));
            }
        }
        terms
    }

    fn term(&self, name: &str, value: u64, text: String, zero: &str) -> Term {
        let from = self.setter(name).map_or_else(|| BUILT_IN.to_owned(), |(policy, _)| policy);
        Term { name: name.to_owned(), value: value.into(), text: if value == 0 { zero.to_owned() } else { text }, from }
    }

    fn setter(&self, field: &str) -> Option<(String, &Value)> {
        let pointer = format!("/{}", field.replace('.', "/"));
        self.policies.iter().find_map(|(name, spec)| Some((format!("TenantPolicy {name}"), spec.pointer(&pointer)?)))
    }

    fn profile(&self, name: &str) -> Option<&'a Profile> {
        match self.world.object(&Kind::TimeoutProfile.cluster_id(&name.into()))? {
            Object::TimeoutProfile(profile) => Some(profile),
            _ => None,
        }
    }
}

impl Term {
    fn of_time(name: &str, time: Duration, from: String) -> Self {
        let units = [(3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];
        let text = in_largest_unit(time.as_millis(), &units).unwrap_or_else(|| "off".to_owned());
        Self { name: name.to_owned(), value: time.as_secs_f64().into(), text, from }
    }
}

fn quantity(bytes: u64) -> String {
    let units = [(1 << 30, "Gi"), (1 << 20, "Mi"), (1_000_000_000, "G"), (1_000_000, "M"), (1 << 10, "Ki"), (1, "")];
    in_largest_unit(bytes.into(), &units).unwrap_or_default()
}

/// `None` for zero.
fn in_largest_unit(amount: u128, units: &[(u128, &str)]) -> Option<String> {
    let (size, unit) = units.iter().find(|(size, _)| amount > 0 && amount.is_multiple_of(*size))?;
    Some(format!("{}{unit}", amount / size))
}
