//! The outcome for each entry of `tcp-services` and `udp-services`.

use evenkeel_compiler::Compiler;
use evenkeel_compiler::decode::{Kind, Object};
use serde::Serialize;

use super::inventory::Inventory;
use super::report::{Finding, Status};

#[derive(Serialize)]
pub(super) struct Port {
    pub(super) protocol: &'static str,
    /// The entry's key and value, as they are written.
    pub(super) port: String,
    pub(super) backend: String,
    pub(super) status: Status,
    pub(super) findings: Vec<Finding>,
}

pub(super) fn judge(
    inventory: &Inventory,
    compiler: &Compiler,
    config_map: &[Finding],
    notes: &mut Vec<String>,
) -> Vec<Port> {
    let mut ports = Vec::new();
    for (name, protocol) in inventory.rules.nginx.port_maps() {
        let id = Kind::ConfigMap.id(name.clone());
        let Some(Ok(Object::ConfigMap(entries))) = inventory.objects.get(&id) else {
            notes.push(format!("There is no {id}, so no {} port is shown", protocol.name()));
            continue;
        };
        let problems = compiler.problems_of(&id).unwrap_or_default();
        for (port, backend) in entries.iter() {
            let field = format!("data.{port}");
            let own =
                problems.iter().filter(|problem| problem.field.as_ref().is_some_and(|it| *it == field || it == "data"));
            let is_for_streams =
                |finding: &&Finding| finding.field.as_ref().is_some_and(|it| it.starts_with("data.proxy-stream-"));
            let findings: Vec<_> =
                own.map(Finding::of).chain(config_map.iter().filter(is_for_streams).cloned()).collect();
            let status = findings.iter().map(|finding| finding.status).max().unwrap_or(Status::Same);
            ports.push(Port {
                protocol: protocol.name(),
                port: port.clone(),
                backend: backend.clone(),
                status,
                findings,
            });
        }
    }
    ports
}
