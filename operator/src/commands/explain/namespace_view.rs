//! For a caller who may read only one namespace. Its Ingresses are compiled alone, and the terms and the problems are
//! those of its AppliedTenantPolicy. Where that could give a wrong answer, the outcome is "unknown".

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Error, Result};
use evenkeel_compiler::decode::{Binding, Kind, Object, ObjectId, ObjectName, Objects, Reason, with_implied};
use evenkeel_compiler::{Claims, Rules, Term};
use evenkeel_config::host;
use evenkeel_crds::{AppliedTenantPolicy, RouteReport, TenantReport, TermInForce};
use kube::api::ListParams;
use kube::{Api, Client};

use super::explanation::Explanation;
use super::request::Question;
use super::world::World;
use crate::commands::access::{Access, with_timeout};
use crate::commands::cluster;
use crate::output::causes;

const ADOPTED_CLASS: &str = "adopted";

struct View<'a> {
    client: &'a Client,
    namespace: &'a str,
    host: &'a str,
    report: &'a TenantReport,
    /// Each of these leaves the outcome unknown.
    doubts: Vec<String>,
}

/// `refusal` is why the whole cluster could not be read.
pub(super) async fn explain(
    client: &Client,
    access: &Access,
    question: &Question,
    refusal: Error,
) -> Result<Explanation> {
    let (namespace, request) = (access.namespace().unwrap_or(client.default_namespace()), question.request()?);
    let host = &*host::canonical(request.uri().host().unwrap_or_default()).unwrap_or_default();
    let listed =
        with_timeout(Api::<AppliedTenantPolicy>::namespaced(client.clone(), namespace).list(&ListParams::default()))
            .await;
    let (applied, mut views) = (listed.map(|list| list.items).unwrap_or_default(), Vec::new());
    // There is one from each install.
    for report in applied.iter().filter_map(|it| it.status.as_ref()) {
        let mut view = View { client, namespace, host, report, doubts: Vec::new() };
        let (world, unread) = view.compile().await;
        let has_route = view.routes_for_host(&world).next().is_some();
        views.push((has_route, view, world, unread));
    }
    let with_route = views.iter().filter(|(has_route, ..)| *has_route).count();
    let Some((_, mut view, world, unread)) = views.into_iter().min_by_key(|(has_route, ..)| !has_route) else {
        anyhow::bail!("{}. With rights in only one namespace that has routes, name it with -n", causes(&refusal));
    };
    if with_route > 1 {
        view.doubts.push("which install the request reaches: several have a route here that may take it".to_owned());
    }
    let report = view.report;
    let mut explanation = Explanation::new(&world, question)?;
    view.check(&world, &explanation);
    let mut unseen =
        vec![format!("the rest of the cluster, where another namespace may have a closer match: {}", causes(&refusal))];
    let mut picks_profile = false;
    if view.doubts.is_empty() {
        explanation.outcome += ", as far as this namespace shows";
        unseen.extend(unread);
        if explanation.source.as_ref().and_then(|id| view.route(id)).is_some_and(|route| route.adopted == Some(true)) {
            unseen.push("ingress-nginx's ConfigMap, which may add redirects, sign-in or other limits".to_owned());
        }
        let route = explanation.source.as_ref().and_then(|id| world.object(id));
        picks_profile = matches!(route, Some(Object::Route(route)) if route.annotations.profile.is_some());
    } else {
        explanation = Explanation { request: explanation.request, outcome: "unknown".to_owned(), ..<_>::default() };
    }
    unseen.extend(picks_profile.then(|| "the TimeoutProfile that the route picks".to_owned()));

    explanation.tenant = Some(report.tenant.as_str().into());
    explanation.tenant_from = Some(report.tenant_from.clone());
    explanation.policy = report.terms.iter().map(term).collect();
    explanation.timeouts = report.timeouts.iter().filter(|_| !picks_profile).map(term).collect();
    explanation.notes = view.notes(&world);
    explanation.unseen = [view.doubts, unseen].concat();
    Ok(explanation)
}

impl View<'_> {
    /// With what could not be read, and does not leave the outcome unknown by itself.
    async fn compile(&mut self) -> (World, Option<String>) {
        let (mut objects, mut rules) = (Objects::new(), Rules { allow_external_names: true, ..Rules::default() });
        rules.nginx.classes.insert(ADOPTED_CLASS.into());
        let is_in_use = |kind: &Kind| self.report.routes.iter().any(|route| route.kind == kind.name());
        let of_gateways = [Kind::HttpRoute, Kind::GrpcRoute, Kind::TlsRoute].into_iter().filter(is_in_use);
        for kind in
            [Kind::Ingress, Kind::RoutePolicy, Kind::Service, Kind::EndpointSlice].into_iter().chain(of_gateways)
        {
            match cluster::list_kind(self.client, kind, Some(self.namespace)).await {
                Ok(mut listed) => objects.append(&mut listed),
                Err(error) => self.doubts.push(format!("this namespace's {} objects: {}", kind.name(), causes(&error))),
            }
        }
        for (id, object) in &mut objects {
            if let Ok(Object::Route(route)) = object
                && id.kind == Kind::Ingress
            {
                let class = self.route(id).map(|it| if it.adopted == Some(true) { ADOPTED_CLASS } else { "evenkeel" });
                Arc::make_mut(route).binding = Binding::Class(class.map(Into::into));
            }
        }
        let mut objects = with_implied(objects);
        let failures = cluster::fetch_named(self.client, &rules, &mut objects).await;
        let unread = failures.first().map(|first| format!("its certificates, and so its redirects to HTTPS: {first}"));
        (World::compile(objects, rules, Claims::new()), unread)
    }

    fn check(&mut self, world: &World, explanation: &Explanation) {
        let is_refusal = |reason: &String| Reason::REFUSALS.iter().any(|refusal| refusal.to_string() == *reason);
        for (id, route) in Vec::from_iter(self.routes_for_host(world)) {
            let found: BTreeSet<_> =
                world.problems_of(&id).iter().map(|it| it.reason.to_string()).filter(is_refusal).collect();
            let reported = route.problems.iter().flatten().map(|it| it.reason.clone()).filter(is_refusal).collect();
            if id.kind != Kind::Ingress {
                self.doubts.push(format!("the Gateways of {id}, which may take the request"));
            } else if found != reported {
                self.doubts.push(format!("all that decides whether {id} is served"));
            }
        }
        if self.report.route_count > self.report.routes.len() as i64 {
            self.doubts.push("which routes are served: the AppliedTenantPolicy has room for only some".to_owned());
        } else if explanation.source.is_none() {
            self.doubts.push("who else serves this host: no Ingress that is served here takes the request".to_owned());
        }
    }

    fn notes(&self, world: &World) -> Vec<String> {
        let mut notes = Vec::new();
        for (id, route) in self.routes_for_host(world) {
            notes.extend(route.problems.iter().flatten().map(|it| format!("{id}: {}: {}", it.reason, it.message)));
        }
        for refusal in &self.report.refusals {
            let when = refusal.last_time.as_ref().map(|time| time.0.to_string()).unwrap_or_default();
            notes.push(format!("the tenant was last over {} at {when}. Effect: {}", refusal.limit, refusal.effect));
        }
        notes
    }

    /// Those that may have it: a Gateway's route with no hostnames has its listeners'.
    fn routes_for_host(&self, world: &World) -> impl Iterator<Item = (ObjectId, RouteReport)> {
        self.report.routes.iter().filter_map(move |route| {
            let kind = Kind::ALL.into_iter().find(|kind| kind.name() == route.kind)?;
            let id = kind.id(ObjectName::new(self.namespace, route.name.as_str()));
            let Some(Object::Route(spec)) = world.object(&id) else { return None };
            let may_have_it = spec.hostnames().any(|it| it.matches(self.host)) || spec.hostnames().next().is_none();
            may_have_it.then(|| (id, route.clone()))
        })
    }

    fn route(&self, id: &ObjectId) -> Option<&RouteReport> {
        self.report.routes.iter().find(|route| route.kind == id.kind.name() && *route.name == *id.name.name)
    }
}

fn term(TermInForce { name, value, amount, from, .. }: &TermInForce) -> Term {
    let number = amount.map(|amount| if amount.fract() == 0.0 { (amount as u64).into() } else { amount.into() });
    Term { name: name.clone(), value: number.unwrap_or(value.as_str().into()), text: value.clone(), from: from.clone() }
}
