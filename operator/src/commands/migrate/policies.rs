//! The TenantPolicies that let namespaces go on sharing a host.
//!
//! Namespaces that share one become one tenant. A grant for each one's paths would keep their budgets apart, but then
//! one's regular expressions, canaries and host-wide guards would no longer bear on the other's paths, as they do now.

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_compiler::Compiler;
use evenkeel_compiler::decode::{self, Decoded, Kind, Object, ObjectId, Objects, Reason};
use evenkeel_config::{HostPattern, Name};
use serde_json::{Value, json};

const MAX_NAME: usize = 63;

pub(super) struct Proposal {
    pub(super) name: Name,
    pub(super) namespaces: BTreeSet<Name>,
    pub(super) hosts: BTreeSet<HostPattern>,
    /// The policies that have some of the namespaces already. With any, a new one would only contest them.
    pub(super) existing: BTreeSet<Name>,
}

pub(super) fn needed(objects: &Objects, compiler: &Compiler) -> Vec<Proposal> {
    let (mut users, mut refused) = (BTreeMap::<_, BTreeSet<Name>>::new(), BTreeSet::new());
    for (id, object) in objects.iter().filter(|(id, _)| compiler.is_adopted(id)) {
        let Ok(Object::Route(route)) = object else { continue };
        // A default backend beside rules has a say in the hosts that nobody routes, and does not ask for them.
        for host in route.own_hosts().filter(|host| **host != HostPattern::Any || route.rules_for(host).is_some()) {
            users.entry(host.clone()).or_default().insert(id.name.namespace.clone());
        }
        let is_for_sharing =
            |reason| matches!(reason, Reason::HostTaken | Reason::CertificateRefused | Reason::CanaryUnmatched);
        if compiler.problems_of(id).iter().flatten().any(|problem| is_for_sharing(problem.reason)) {
            refused.insert(id.name.namespace.clone());
        }
    }
    let mut proposals = Vec::<Proposal>::new();
    for (host, mut namespaces) in users.into_iter().filter(|(_, it)| it.len() > 1 && !it.is_disjoint(&refused)) {
        let mut hosts = BTreeSet::from([host]);
        for joined in proposals.extract_if(.., |it| !it.namespaces.is_disjoint(&namespaces)).collect::<Vec<_>>() {
            namespaces.extend(joined.namespaces);
            hosts.extend(joined.hosts);
        }
        let first = namespaces.first().map_or("", |first| &first[..first.floor_char_boundary(MAX_NAME - 7)]);
        let existing = namespaces.iter().filter_map(|namespace| compiler.policy_of_namespace(namespace)).collect();
        proposals.push(Proposal { existing, name: format!("{first}-shared").into(), namespaces, hosts });
    }
    proposals
}

impl Proposal {
    pub(super) fn is_new(&self) -> bool {
        self.existing.is_empty()
    }

    pub(super) fn manifest(&self) -> Value {
        let resource = Kind::TenantPolicy.resource();
        let (metadata, spec) = (json!({"name": self.name}), json!({"namespaces": self.namespaces}));
        json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec})
    }

    pub(super) fn decoded(&self) -> (ObjectId, Decoded) {
        let id = Kind::TenantPolicy.cluster_id(&self.name);
        let object = decode::decode(&id, &self.manifest());
        (id, object)
    }
}
