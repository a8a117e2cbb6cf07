//! The operator's metrics.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use evenkeel_compiler::decode::Reason;
use evenkeel_config::Name;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    reconciles: Counter::default(),
    errors: Counter::default(),
    propagation: Histogram::new(exponential_buckets(0.001, 2.0, 16)),
    refused_routes: Family::default(),
    dry_run_routes: Gauge::default(),
    namespaces: Family::default(),
    tenants: Mutex::default(),
    serving: Gauge::default(),
    stale_watches: Family::default(),
});

pub(crate) struct Metrics {
    pub(crate) reconciles: Counter,
    pub(crate) errors: Counter,
    pub(crate) propagation: Histogram,
    refused_routes: Family<[(&'static str, String); 1], Gauge>,
    dry_run_routes: Gauge,
    namespaces: Family<[(&'static str, String); 2], Gauge>,
    /// The labels in `namespaces`.
    tenants: Mutex<BTreeMap<Name, Name>>,
    pub(crate) serving: Gauge,
    stale_watches: Family<[(&'static str, String); 1], Gauge>,
}

impl Metrics {
    pub(crate) fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("evenkeel");
        registry.register("operator_reconciles", "Changes to objects that it has taken in", self.reconciles.clone());
        registry.register("operator_errors", "Calls to the API server, and watches, that failed", self.errors.clone());
        let help = "From a change reaching the operator to every ready proxy running it";
        registry.register("operator_propagation_seconds", help, self.propagation.clone());
        let help = "Ingresses and routes that are not served in full, by reason";
        registry.register("refused_routes", help, self.refused_routes.clone());
        let help = "Ingresses and routes that otherHostnames would refuse, were it enforced";
        registry.register("dry_run_routes", help, self.dry_run_routes.clone());
        registry.register("namespace_info", "The tenant of each namespace that has routes", self.namespaces.clone());
        registry
    }

    /// With those that mean nothing outside a cluster.
    pub(crate) fn cluster_registry(&self) -> Registry {
        let mut registry = self.registry();
        let help = "1 while this operator leads and has read enough of the cluster to configure proxies";
        registry.register("operator_serving", help, self.serving.clone());
        let help = "1 while the leader cannot follow changes to a resource";
        registry.register("operator_watch_stale", help, self.stale_watches.clone());
        registry
    }

    pub(crate) fn set_stale_watches<'a>(&self, watches: impl Iterator<Item = (&'a str, bool)>) {
        for (resource, is_stale) in watches {
            self.stale_watches.get_or_create(&[("resource", resource.to_owned())]).set(is_stale.into());
        }
    }

    pub(crate) fn set_tenant_of(&self, namespace: &Name, tenant: Option<&Name>) {
        let labels = |tenant: &Name| [("namespace", namespace.to_string()), ("tenant", tenant.to_string())];
        let mut tenants = self.tenants.lock();
        if let Some(earlier) = tenants.remove(namespace) {
            self.namespaces.remove(&labels(&earlier));
        }
        if let Some(tenant) = tenant {
            tenants.insert(namespace.clone(), tenant.clone());
            self.namespaces.get_or_create(&labels(tenant)).set(1);
        }
    }

    /// What only a leader can know.
    pub(crate) fn step_down(&self) {
        self.set_refused_routes(&BTreeMap::new());
        self.serving.set(0);
        self.stale_watches.clear();
        self.namespaces.clear();
        self.tenants.lock().clear();
    }

    pub(crate) fn set_refused_routes(&self, counts: &BTreeMap<Reason, i64>) {
        self.dry_run_routes.set(*counts.get(&Reason::HostWouldBeRefused).unwrap_or(&0));
        for reason in Reason::REFUSALS {
            self.refused_routes
                .get_or_create(&[("reason", reason.to_string())])
                .set(*counts.get(&reason).unwrap_or(&0));
        }
    }
}
