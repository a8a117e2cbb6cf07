//! The objects of a cluster or of files, compiled as the operator would compile them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use evenkeel_compiler::decode::{Object, ObjectId, Objects, Problem, with_implied};
use evenkeel_compiler::{Claims, Compiler, Rules, Verdict};
use evenkeel_config::{Config, ListenPort, host};
use k8s_openapi::api::apps::v1::Deployment;
use kube::Client;

use crate::commands::access::Access;
use crate::commands::cluster;
use crate::controller::installed;
use crate::manifests;
use crate::manifests::sources::{self, Sources};

const OPERATORS: &str = "app.kubernetes.io/name=evenkeel,app.kubernetes.io/component=operator";

pub(super) struct World {
    pub(super) serves_https: bool,
    pub(super) allows_external_names: bool,
    objects: Objects,
    compiler: Compiler,
    verdicts: BTreeMap<ObjectId, Verdict>,
    /// What could not be read.
    gaps: Vec<String>,
}

impl World {
    pub(super) fn of_files(sources: &Sources, mut rules: Rules) -> Result<Self> {
        let mut objects = Objects::new();
        for path in sources.list_some()? {
            let parsed = sources::read(&path).and_then(|bytes| manifests::parse(&bytes));
            objects.extend(parsed.with_context(|| sources::name_of(&path))?);
        }
        rules.allow_loopback = true;
        Ok(Self::compile(with_implied(objects), rules, Claims::new()))
    }

    pub(super) async fn of_cluster(client: &Client, access: &Access) -> Result<Self> {
        let operators: Vec<Deployment> = access.find(client, OPERATORS).await?;
        let [operator] = &operators[..] else {
            bail!("Evenkeel is installed more than once; pick one with --namespace")
        };
        let (rules, claims) = installed::rules_and_claims(client, operator).await?;
        let mut objects = cluster::list(client, |_| true).await?;
        let failures = cluster::fetch_named(client, &rules, &mut objects).await;
        let mut world = Self::compile(objects, rules, claims);
        // Many who may read routes may not read keys, so that only gives a note.
        if let [first, others @ ..] = &failures[..] {
            let others = if others.is_empty() { String::new() } else { format!(", nor {} more", others.len()) };
            let doubt = "certificates, redirects to HTTPS and HTTPS listeners may be other than shown";
            world.gaps.push(format!("{doubt}: {first}{others}"));
        }
        Ok(world)
    }

    pub(super) fn compile(objects: Objects, rules: Rules, claims: Claims) -> Self {
        let ports = rules.gateways.main_ports.as_ref();
        let (serves_https, allows_external_names) = (
            ports.is_none_or(|ports| ports.iter().any(|(_, listen_port)| *listen_port == ListenPort::Https)),
            rules.allow_external_names,
        );
        let mut compiler = Compiler::new(rules, claims);
        objects.iter().for_each(|(id, object)| compiler.set(id, Some(object.clone())));
        let verdicts = compiler.compile().verdicts.into_iter().collect();
        Self { serves_https, allows_external_names, objects, compiler, verdicts, gaps: Vec::new() }
    }

    pub(super) fn config(&self) -> &Config {
        self.compiler.config()
    }

    pub(super) fn object(&self, id: &ObjectId) -> Option<&Object> {
        self.objects.get(id)?.as_ref().ok()
    }

    pub(super) fn problems_of(&self, id: &ObjectId) -> &[Problem] {
        self.verdicts.get(id).and_then(Option::as_deref).unwrap_or_default()
    }

    pub(super) fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// What is wrong with the route, with others that ask for its host, and with any object that cannot be decoded.
    pub(super) fn notes_on(&self, route: Option<&ObjectId>, host: &str) -> Vec<String> {
        let (host, mut notes) = (host::canonical(host).unwrap_or_default(), self.gaps.clone());
        for (id, object) in &self.objects {
            let asks_for_host = match object {
                Ok(Object::Route(route)) => route.hostnames().any(|pattern| pattern.matches(&host)),
                Ok(Object::Gateway(gateway)) => {
                    route.is_none()
                        && gateway.listeners.iter().any(|it| it.hostname.matches(&host))
                        && self.compiler.is_judged(id)
                }
                _ => false,
            };
            let could_matter = object.is_err()
                && (id.kind.is_platform_policy()
                    || route.is_none_or(|route| route.name.namespace == id.name.namespace));
            match self.verdicts.get(id).and_then(Option::as_ref) {
                Some(problems) if asks_for_host || could_matter || route == Some(id) => {
                    notes.extend(problems.iter().map(|problem| format!("{id}: {}: {}", problem.reason, problem)));
                }
                None if asks_for_host && route.is_none() => {
                    notes.push(format!("{id} asks for this host, but is not Evenkeel's"))
                }
                _ => {}
            }
        }
        notes
    }
}
