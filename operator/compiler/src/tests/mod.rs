mod backends;
mod bounds;
mod controller;
mod fields;
mod gateway_owners;
mod gateways;
mod guards;
mod hostnames;
mod hosts;
mod incremental;
mod listener_sets;
mod policies;
mod quota;
mod tenants;

use std::net::SocketAddr;

use evenkeel_config::{Host, HostKey, HostPattern};
use evenkeel_e2e::manifests::{self, Edit};
use serde_json::{Value, json};

use super::{Compiled, Compiler, ObjectStatus, Rules};
use crate::decode::{Manifest, ObjectId, Objects, Problem, Reason, with_implied};

const POD: &str = "10.0.0.1:8080";

fn decoded(objects: &[Value]) -> Objects {
    let manifests = objects.iter().flat_map(|object| Manifest::all_in(object.clone()).unwrap());
    manifests.map(|manifest| (manifest.id.clone(), manifest.decode())).collect()
}

fn id_of(object: &Value) -> ObjectId {
    decoded(std::slice::from_ref(object)).into_keys().next().unwrap()
}

fn site(namespace: &str) -> Vec<Value> {
    manifests::site(namespace, address(POD))
}

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn created(object: Value, day: u8) -> Value {
    object.with("metadata/creationTimestamp", json!(format!("2026-01-{day:02}T00:00:00Z")))
}

fn compiled(objects: &[Value]) -> Compiler {
    let mut compiler = Compiler::default();
    compiler.put(objects);
    compiler
}

impl Compiler {
    fn put(&mut self, objects: &[Value]) -> Compiled {
        with_implied(decoded(objects)).into_iter().for_each(|(id, object)| self.set(&id, Some(object)));
        self.compile()
    }

    fn delete(&mut self, object: &Value) -> Compiled {
        self.set(&id_of(object), None);
        self.compile()
    }

    fn host(&self, name: &str) -> &Host {
        &self.config.hosts[&HostKey::main(HostPattern::Exact(name.into()))]
    }

    fn problems(&self, object: &Value) -> &[Problem] {
        &self.verdicts[&id_of(object)]
    }

    fn reasons(&self, object: &Value) -> Vec<Reason> {
        self.problems(object).iter().map(|problem| problem.reason).collect()
    }
}
