//! A tenant's budget, limits and timeouts for people, each with the first object that sets it.

use std::time::Duration;

use evenkeel_config::{Profile, RoutePolicy, Tenant, Timeouts};
use evenkeel_crds::DEFAULT;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Compiler;
use crate::quota::Quota;
use crate::tenancy::TenantId;
use crate::tuning::Tuning;

const BUILT_IN: &str = "built in";

#[derive(Serialize)]
pub struct Term {
    /// As the API names it.
    #[serde(skip)]
    pub name: String,
    /// In seconds, bytes or a count, unless it is a word.
    pub value: Value,
    #[serde(skip)]
    pub text: String,
    pub from: String,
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

pub struct Terms<'a> {
    tuning: Tuning<'a>,
    id: TenantId,
    pub(crate) tenant: Tenant,
    is_traced: bool,
    /// The names and specs of the policies that tune it, its own first.
    policies: Vec<(&'a str, Value)>,
}

impl Compiler {
    pub(crate) fn terms_of(&self, id: TenantId) -> Terms<'_> {
        let policies = self.tuning().named_layers(&id).map(|(name, spec)| (&**name, json!(spec))).collect();
        let (tenant, is_traced) = (self.tenant_config(&id), self.rules.settings.collector.is_some());
        Terms { tuning: self.tuning(), id, tenant, is_traced, policies }
    }
}

/// For a column of `kubectl get`.
pub(crate) fn limits_in_short(Tenant { limits, cluster_limits: cluster, is_dry_run, .. }: &Tenant) -> String {
    let list = |requests: u32, bytes: u64, connections: u32, in_flight: u32| {
        let parts = [
            (requests > 0).then(|| format!("{requests} req/s")),
            (bytes > 0).then(|| format!("{}B/s", quantity(bytes))),
            (connections > 0).then(|| format!("{connections} connections")),
            (in_flight > 0).then(|| format!("{in_flight} in flight")),
        ];
        Some(parts.into_iter().flatten().collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty())
    };
    let groups = [
        list(cluster.requests_per_second, cluster.bytes_per_second, cluster.connections, 0),
        list(limits.requests_per_second, limits.bytes_per_second, limits.connections, limits.in_flight_requests)
            .map(|list| format!("per node {list}")),
        (limits.request_body > 0).then(|| format!("bodies {}B", quantity(limits.request_body))),
    ];
    match groups.into_iter().flatten().collect::<Vec<_>>().join("; ") {
        text if text.is_empty() => "none".to_owned(),
        text if *is_dry_run => format!("dry run: {text}"),
        text => text,
    }
}

impl<'a> Terms<'a> {
    pub fn of_policies(&self) -> Vec<Term> {
        let (Tenant { weight, polls_per_turn, max_workers, limits, cluster_limits, cache, .. }, none) =
            (&self.tenant, "no limit");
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
            count("limits.connections", cluster_limits.connections, none),
            count("limits.requestsPerSecond", cluster_limits.requests_per_second, none),
            bytes("limits.bytesPerSecond", cluster_limits.bytes_per_second, none),
            count("limitsPerNode.connections", limits.connections, none),
            count("limitsPerNode.inFlightRequests", limits.in_flight_requests, none),
            count("limitsPerNode.requestsPerSecond", limits.requests_per_second, none),
            burst,
            bytes("limitsPerNode.bytesPerSecond", limits.bytes_per_second, none),
            bytes("requestBody.max", limits.request_body, none),
            self.word("otherHostnames", if self.tuning.denies_other_hostnames(&self.id) { "Deny" } else { "Allow" }),
            self.word("enforcement", if self.tenant.is_dry_run { "DryRun" } else { "Enforce" }),
            bytes("cache.sizePerNode", cache.map_or(0, |cache| cache.bytes), "no cache"),
        ];
        terms.extend(cache.map(|cache| bytes("cache.maxObjectSize", cache.max_object, none)));
        let Quota { routes, endpoints, certificates, bytes: size } = self.tuning.quota(&self.id);
        for (name, bound) in
            [("quota.routes", routes), ("quota.endpoints", endpoints), ("quota.certificates", certificates)]
        {
            terms.push(self.term(name, bound, bound.to_string(), none));
        }
        terms.push(bytes("quota.bytes", size, none));
        if self.is_traced {
            let percent = f64::from(self.tenant.sampling.per_million) / 10_000.0;
            terms.push(Term { value: percent.into(), ..self.word("tracing.samplePercent", &percent.to_string()) });
        }
        if let Some((_, Value::Array(names))) = self.setter("allowedTimeoutProfiles") {
            let names: Vec<_> = names.iter().filter_map(Value::as_str).collect();
            terms.push(self.word("allowedTimeoutProfiles", &names.join(", ")));
        }
        terms
    }

    /// `picked` is the route's own profile, and `policy` its rule's.
    pub fn timeouts(&self, picked: Option<&str>, policy: Option<&RoutePolicy>, route: &str) -> Vec<Term> {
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
        Term { value: value.into(), ..self.word(name, if value == 0 { zero } else { &text }) }
    }

    fn word(&self, name: &str, word: &str) -> Term {
        let from = self.setter(name).map_or_else(|| BUILT_IN.to_owned(), |(policy, _)| policy);
        Term { name: name.to_owned(), value: word.into(), text: word.to_owned(), from }
    }

    fn setter(&self, field: &str) -> Option<(String, &Value)> {
        let pointer = format!("/{}", field.replace('.', "/"));
        self.policies.iter().find_map(|(name, spec)| Some((format!("TenantPolicy {name}"), spec.pointer(&pointer)?)))
    }

    fn profile(&self, name: &str) -> Option<&'a Profile> {
        self.tuning.profiles.get(name).map(AsRef::as_ref)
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
