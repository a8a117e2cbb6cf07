//! The report as a person reads it.

use anyhow::Result;
use serde_json::Value;

use super::report::{Finding, Report, Status};
use crate::output::printable;

pub(super) fn of(report: &Report) -> Result<String> {
    let mut lines = Vec::from_iter(report.controller.iter().flat_map(|it| [format!("Found {it}."), String::new()]));
    let mut ingresses = Vec::from_iter(&report.ingresses);
    // The gravest last, where a terminal leaves them in view.
    ingresses.sort_by_key(|ingress| ingress.status);
    for ingress in ingresses {
        lines.push(format!("{:<8} {}/{}", word(ingress.status), ingress.namespace, ingress.name));
        lines.extend(ingress.findings.iter().flat_map(finding));
    }
    for port in &report.ports {
        lines.push(format!("{:<8} {} port {}, to {}", word(port.status), port.protocol, port.port, port.backend));
        lines.extend(port.findings.iter().flat_map(finding));
    }
    if !report.config_map.is_empty() {
        lines.extend([String::new(), "ingress-nginx's ConfigMap:".to_owned()]);
        lines.extend(report.config_map.iter().flat_map(finding));
    }
    lines.push(String::new());
    lines.extend(report.notes.iter().map(|note| format!("Note: {note}.")));
    let summary = &report.summary;
    lines.push(format!("{} same, {} differ, {} refused.", summary.same, summary.differs, summary.refused));
    if !report.ports.is_empty() {
        let [same, differ, refused] = [Status::Same, Status::Differs, Status::Refused]
            .map(|status| report.ports.iter().filter(|port| port.status == status).count());
        lines.push(format!("Of the ports, {same} same, {differ} differ, {refused} refused."));
    }
    lines.extend(yaml("Helm values", std::slice::from_ref(&report.helm_values))?);
    lines.extend(yaml("TenantPolicies, to apply before any traffic moves", &report.tenant_policies)?);
    Ok(lines.iter().map(|line| printable(line) + "\n").collect())
}

fn word(status: Status) -> &'static str {
    match status {
        Status::Same => "same",
        Status::Differs => "differs",
        Status::Refused => "refused",
    }
}

fn finding(finding: &Finding) -> [String; 2] {
    let place = finding.annotation.as_ref().or(finding.field.as_ref()).filter(|it| !finding.effect.starts_with(*it));
    let place = place.map_or_else(String::new, |place| format!("{place}: "));
    let kind = if finding.status == Status::Same { "note: " } else { "" };
    [format!("           {kind}{place}{}", finding.effect), format!("             fix: {}", finding.fix)]
}

fn yaml(title: &str, documents: &[Value]) -> Result<Vec<String>> {
    if documents.is_empty() {
        return Ok(Vec::new());
    }
    let texts = documents.iter().map(crate::manifests::to_yaml).collect::<Result<Vec<_>, _>>()?;
    Ok(format!("\n# {title}\n{}", texts.join("---\n")).lines().map(str::to_owned).collect())
}
