//! The outcome for each Ingress. Serialized, this is the JSON that scripts read.

use anyhow::{Result, ensure};
use evenkeel_compiler::decode::{
    Decoded, Kind, Labels, NGINX_PREFIX, Object, ObjectId, ObjectName, Problem, Reason, RouteSpec, is_on,
};
use evenkeel_compiler::{Compiler, NginxRules, nginx};
use serde::Serialize;
use serde_json::{Value, json};

use super::inventory::Inventory;
use super::policies::Proposal;
use super::ports::{self, Port};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) controller: Option<String>,
    pub(super) summary: Summary,
    pub(super) ingresses: Vec<Ingress>,
    /// What is wrong with ingress-nginx's ConfigMap, or has no effect.
    pub(super) config_map: Vec<Finding>,
    /// The entries of tcp-services and udp-services.
    pub(super) ports: Vec<Port>,
    pub(super) notes: Vec<String>,
    pub(super) helm_values: Value,
    pub(super) tenant_policies: Vec<Value>,
}

#[derive(Serialize)]
pub(super) struct Summary {
    pub(super) same: usize,
    pub(super) differs: usize,
    pub(super) refused: usize,
}

#[derive(Serialize)]
pub(super) struct Ingress {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) status: Status,
    pub(super) findings: Vec<Finding>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Same,
    Differs,
    Refused,
}

#[derive(Clone, Serialize)]
pub(super) struct Finding {
    /// With `same`, it is only worth knowing.
    pub(super) status: Status,
    pub(super) annotation: Option<String>,
    pub(super) field: Option<String>,
    pub(super) effect: String,
    pub(super) fix: String,
}

impl Report {
    pub(super) fn new(inventory: &Inventory, compiler: &Compiler, policies: &[Proposal]) -> Result<Self> {
        let problems = compiler.nginx_config_id().and_then(|id| compiler.problems_of(&id)).unwrap_or_default();
        let config_map: Vec<_> = problems.iter().map(Finding::of).collect();
        let mut notes = inventory.notes.clone();
        notes.extend(policies.iter().map(|policy| {
            let (namespaces, hosts) = (listed(&policy.namespaces), listed(&policy.hosts));
            let step = if policy.is_new() {
                format!("The outcomes assume TenantPolicy {}, below", policy.name)
            } else {
                format!(
                    "Put them all in one TenantPolicy ({} has some), or grant each its paths",
                    listed(&policy.existing)
                )
            };
            format!("The namespaces {namespaces} share {hosts}. {step}")
        }));

        // One that cannot be decoded has no class, and may be of ours.
        let (moving, others): (Vec<_>, Vec<_>) =
            inventory.ingresses().partition(|(id, it)| compiler.is_adopted(id) || it.is_err());
        let (classes, others) = (listed(&inventory.rules.nginx.classes), crate::output::count(others.len(), "other"));
        let ports = ports::judge(inventory, compiler, &config_map, &mut notes);
        ensure!(
            !moving.is_empty() || !ports.is_empty(),
            "no Ingress is of the class {classes} ({others}); name the class with --nginx-class"
        );
        if moving.len() < inventory.ingresses().count() {
            notes.push(format!("Only the Ingresses of the class {classes} are shown, and not {others}"));
        }
        let config = config_of(inventory, compiler);
        let judge = |(id, object): &(&ObjectId, &Decoded)| {
            let mut findings: Vec<_> = compiler.problems_of(id).iter().flatten().map(Finding::of).collect();
            findings.extend(of_installation(inventory, &config_map, &id.name.namespace));
            if let Ok(Object::Route(route)) = object {
                findings.extend(at_the_switch(route));
                findings.extend(of_snippets(route, config));
                findings.extend(of_passthrough(route, &inventory.rules.nginx));
            }
            findings.sort_by_key(|finding| std::cmp::Reverse(finding.status));
            let status = findings.first().map_or(Status::Same, |finding| finding.status);
            Ingress { namespace: id.name.namespace.to_string(), name: id.name.name.to_string(), status, findings }
        };
        let ingresses: Vec<_> = moving.iter().map(judge).collect();
        let count = |status| ingresses.iter().filter(|ingress| ingress.status == status).count();
        Ok(Self {
            controller: inventory.controller.as_ref().map(|controller| controller.title.clone()),
            summary: Summary {
                same: count(Status::Same),
                differs: count(Status::Differs),
                refused: count(Status::Refused),
            },
            helm_values: helm_values(inventory, compiler),
            tenant_policies: policies.iter().filter(|it| it.is_new()).map(Proposal::manifest).collect(),
            ingresses,
            config_map,
            ports,
            notes,
        })
    }

    pub(super) fn has_refusals(&self) -> bool {
        self.summary.refused > 0 || self.ports.iter().any(|port| port.status == Status::Refused)
    }
}

impl Finding {
    pub(super) fn of(problem: &Problem) -> Self {
        let key = problem.field.as_ref().and_then(|field| field.strip_prefix("data."));
        let status = match problem.reason {
            // ingress-nginx does no better with these.
            Reason::ServiceNotFound
            | Reason::PortNotFound
            | Reason::SecretNotFound
            | Reason::InvalidCertificate
            | Reason::PathTaken
            | Reason::CanaryUnmatched => Status::Same,
            Reason::IgnoredSetting if key.is_some_and(nginx::is_telemetry_key) => Status::Same,
            _ if problem.is_warning => Status::Differs,
            _ => Status::Refused,
        };
        let annotation = problem.field.as_ref().and_then(|field| field.strip_prefix("metadata.annotations."));
        let (annotation, field) = (annotation.map(str::to_owned), problem.field.clone());
        Self { status, annotation, field, effect: problem.to_string(), fix: problem.fix.to_owned() }
    }

    fn general(status: Status, effect: String, fix: &str) -> Self {
        Self { status, annotation: None, field: None, effect, fix: fix.to_owned() }
    }
}

/// What the controller and its ConfigMap mean for an Ingress.
fn of_installation(inventory: &Inventory, config_map: &[Finding], namespace: &str) -> Vec<Finding> {
    let unmet = config_map.iter().filter(|finding| finding.status == Status::Differs);
    let keys: Vec<_> = unmet.filter_map(|finding| finding.field.as_ref()?.strip_prefix("data.")).collect();
    let of_config = (!keys.is_empty()).then(|| {
        let effect = format!("it is served without the ConfigMap's {}", keys.join(", "));
        Finding::general(Status::Differs, effect, "remove the keys that you can do without")
    });
    let of_prefix = inventory.controller.as_ref().and_then(|controller| controller.other_prefix()).map(|prefix| {
        let effect = format!(
            "ingress-nginx reads its annotations under {prefix}/, and Evenkeel would pass over them, guards too"
        );
        Finding::general(
            Status::Refused,
            effect,
            "copy the annotations to the usual prefix, and drop --annotations-prefix",
        )
    });
    let of_scope =
        inventory.controller.as_ref().and_then(|controller| controller.may_pass_over(namespace)).map(|flag| {
            let effect =
                format!("Evenkeel would publish it, though ingress-nginx's {flag} may leave its namespace out");
            Finding::general(Status::Differs, effect, "if it is not meant to be served, give it another class")
        });
    of_config.into_iter().chain(of_prefix).chain(of_scope).collect()
}

/// What its users may notice once, when their requests first come here.
fn at_the_switch(route: &RouteSpec) -> impl Iterator<Item = Finding> {
    let moved = [("affinity", "session"), ("upstream-hash-by", "key")];
    moved.into_iter().filter(|(name, _)| route.annotations.nginx.contains_key(*name)).map(|(name, what)| Finding {
        annotation: Some(format!("{NGINX_PREFIX}{name}")),
        ..Finding::general(
            Status::Same,
            format!("each {what} is given a pod anew at the switch"),
            "switch at a quiet time",
        )
    })
}

fn of_passthrough(route: &RouteSpec, rules: &NginxRules) -> Option<Finding> {
    let annotations = &route.annotations.nginx;
    annotations.get("ssl-passthrough").filter(|value| rules.ssl_passthrough && is_on(value.trim()))?;
    let name = annotations.keys().find(|name| name.ends_with("-source-range"))?;
    let effect = "Evenkeel holds passthrough connections to this list too, which ingress-nginx does not".to_owned();
    let finding = Finding::general(Status::Differs, effect, "make sure that the list has all its clients");
    Some(Finding { annotation: Some(format!("{NGINX_PREFIX}{name}")), ..finding })
}

fn of_snippets(route: &RouteSpec, config: Option<&Labels>) -> Option<Finding> {
    let name = route.annotations.nginx.keys().find(|name| name.ends_with("-snippet"))?;
    config.filter(|config| !config.contains_key("allow-snippet-annotations"))?;
    let effect =
        "Evenkeel applies this snippet, which ingress-nginx since 1.9 does only with allow-snippet-annotations";
    let finding =
        Finding::general(Status::Differs, effect.to_owned(), "set that key in the ConfigMap, to \"true\" or \"false\"");
    Some(Finding { annotation: Some(format!("{NGINX_PREFIX}{name}")), ..finding })
}

fn config_of<'a>(inventory: &'a Inventory, compiler: &Compiler) -> Option<&'a Labels> {
    if let Ok(Object::ConfigMap(data)) = inventory.objects.get(&compiler.nginx_config_id()?)? {
        Some(data)
    } else {
        None
    }
}

fn helm_values(inventory: &Inventory, compiler: &Compiler) -> Value {
    let (rules, nginx) = (&inventory.rules, &inventory.rules.nginx);
    let mut values = json!({"ingressNginx": {"classes": nginx.classes}});
    for (key, name) in [
        ("configMap", &nginx.config_map),
        ("defaultBackend", &nginx.default_backend),
        ("tcpServices", &nginx.tcp_services),
        ("udpServices", &nginx.udp_services),
    ] {
        if let Some(name) = name {
            values["ingressNginx"][key] = name.to_string().into();
        }
    }
    for (key, ports) in [("ports", &rules.gateways.ports), ("udpPorts", &rules.gateways.udp_ports)] {
        if !ports.is_empty() {
            values["gateway"][key] = json!(ports);
        }
    }
    if nginx.ssl_passthrough {
        values["ingressNginx"]["sslPassthrough"] = true.into();
    }
    if nginx.without_class {
        values["ingressNginx"]["withoutClass"] = true.into();
    }
    if !nginx.waivers.is_empty() {
        values["ingressNginx"]["waivers"] = nginx.waivers.iter().map(ObjectName::to_string).collect();
    }
    if let Some(secret) = &rules.default_certificate {
        values["defaultCertificate"] = secret.to_string().into();
    }
    let is_external = |service: &ObjectName| matches!(inventory.objects.get(&Kind::Service.id(service.clone())), Some(Ok(Object::Service(it))) if it.external_name.is_some());
    if rules.allow_external_names && compiler.services_in_use().any(is_external) {
        values["allowExternalNames"] = true.into();
    }
    let is_unlogged =
        config_of(inventory, compiler).and_then(|it| it.get("disable-access-log")).is_some_and(|it| is_on(it.trim()));
    values["accessLog"] = (!is_unlogged).into();
    values
}

fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
