//! What a namespace's own users may know of how it is served.

use std::collections::BTreeSet;

use evenkeel_config::{HostKey, Name};
use evenkeel_crds::{HeldHostname, RouteProblem, RouteReport, TenantReport, TermInForce};

use crate::decode::{Kind, ObjectId, ObjectName, Problem};
use crate::route_object::RouteObject;
use crate::tenancy::TenantId;
use crate::terms::limits_in_short;
use crate::{Compiler, Term};

const MAX_HOSTNAMES: usize = 256;
const MAX_ROUTES: usize = 256;
/// So that a report stays far below the size that an API server stores.
const MAX_PROBLEM_BYTES: usize = 256 << 10;

impl Compiler {
    /// The tenant of a namespace that has routes.
    pub fn tenant_serving(&self, namespace: &Name) -> Option<Name> {
        self.served_in(namespace).next().map(|served| served.claimer.tenant.name())
    }

    /// `None` for a namespace with no routes. It has no refusals, which only the proxies know of.
    pub fn report_on(&self, namespace: &Name) -> Option<TenantReport> {
        let tenant = &self.served_in(namespace).next()?.claimer.tenant;
        let terms = self.terms_of(tenant.clone());
        let mut report = TenantReport::default();
        report.tenant = tenant.name().to_string();
        report.tenant_from = match tenant {
            TenantId::Policy(policy) => format!("TenantPolicy {policy} has the namespace {namespace}"),
            TenantId::Namespace(_) => "no TenantPolicy has the namespace".to_owned(),
        };
        report.weight = terms.tenant.weight.into();
        report.limits = limits_in_short(&terms.tenant);
        report.terms = terms.of_policies().into_iter().map(in_force).collect();
        report.timeouts = terms.timeouts(None, None, "").into_iter().map(in_force).collect();

        let hostnames = self.hostnames_held(tenant, namespace);
        report.hostname_count = hostnames.len() as i64;
        report.hostnames = hostnames.into_iter().take(MAX_HOSTNAMES).collect();

        let problems_of = |served: &RouteObject| self.verdicts.get(&served.id).map_or(&[][..], Vec::as_slice);
        let mut routes: Vec<_> = self.served_in(namespace).map(|served| (served, problems_of(served))).collect();
        routes.sort_by_key(|(_, problems)| problems.is_empty());
        report.route_count = routes.len() as i64;
        report.problem_count = routes.iter().map(|(_, problems)| problems.len() as i64).sum();
        let mut bytes = 0;
        let has_room = |(_, problems): &(_, &[Problem])| {
            bytes += problems.iter().map(|problem| problem.message.len()).sum::<usize>();
            bytes <= MAX_PROBLEM_BYTES
        };
        report.routes = routes.into_iter().take(MAX_ROUTES).take_while(has_room).map(route_report).collect();
        Some(report)
    }

    /// Without the routes that stand for a ConfigMap's ports.
    fn served_in<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = &'a RouteObject> {
        let of_kind = move |kind: Kind| {
            let is_within = move |id: &ObjectId| id.kind == kind && id.name.namespace == *namespace;
            let from = self.served.range(kind.id(ObjectName::new(namespace.clone(), ""))..);
            from.take_while(move |(id, _)| is_within(id)).map(|(_, served)| served)
        };
        let routes = Kind::ALL.into_iter().filter(|kind| kind.is_route()).flat_map(of_kind);
        routes.filter(|served| self.port_maps.source_of(&served.id).is_none())
    }

    fn hostnames_held(&self, tenant: &TenantId, namespace: &Name) -> Vec<HeldHostname> {
        let held = |name: String, path_prefix: Option<String>, by: &str| {
            let mut held = HeldHostname::default();
            held.name = name;
            held.path_prefix = path_prefix;
            held.by = by.to_owned();
            held
        };
        let granted = match tenant {
            TenantId::Policy(policy) => self.grants.won_by(policy, &self.tenancy.policies[policy]),
            TenantId::Namespace(_) => Vec::new(),
        };
        let (name, granted_patterns) = (tenant.name(), BTreeSet::from_iter(granted.iter().map(|it| it.0.clone())));
        let has_site = |key: &HostKey| {
            self.config.hosts.get(key).is_some_and(|host| {
                host.sites
                    .iter()
                    .any(|site| site.tenant == name && (!site.routes.is_empty() || site.fallback.is_some()))
            })
        };
        let has_names = |served: &&RouteObject| !matches!(served.id.kind, Kind::TcpRoute | Kind::UdpRoute);
        let routed: BTreeSet<_> = (self.served_in(namespace).filter(has_names))
            .flat_map(|served| served.hosts().into_iter().filter(|key| served.routes(key) && has_site(key)))
            .filter(|key| !granted_patterns.contains(&key.pattern))
            .map(|key| key.pattern.to_string())
            .collect();
        let granted = granted.into_iter().map(|(pattern, prefix)| held(pattern.to_string(), prefix, "Granted"));
        granted.chain(routed.into_iter().map(|name| held(name, None, "Routed"))).collect()
    }

    /// Each of the tenant's namespaces has a report that may have changed.
    pub(crate) fn touch_reports_of(&mut self, tenant: &TenantId) {
        self.stale.reports.extend(self.routes_by.tenant.get(tenant).map(|id| id.name.namespace.clone()));
    }
}

fn in_force(term: Term) -> TermInForce {
    let mut in_force = TermInForce::default();
    in_force.amount = term.value.as_f64();
    in_force.name = term.name;
    in_force.value = term.text;
    in_force.from = term.from;
    in_force
}

fn route_report((served, problems): (&RouteObject, &[Problem])) -> RouteReport {
    let describe = |problem: &Problem| {
        let mut described = RouteProblem::default();
        described.reason = problem.reason.to_string();
        described.message = problem.to_discreet_string();
        described.warning = problem.is_warning;
        described
    };
    let mut report = RouteReport::default();
    report.kind = served.id.kind.name();
    report.name = served.id.name.name.to_string();
    report.adopted = served.is_adopted().then_some(true);
    report.problems = (!problems.is_empty()).then(|| problems.iter().map(describe).collect());
    report
}
