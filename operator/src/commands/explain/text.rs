//! An explanation, for people.

use evenkeel_compiler::Term;

use super::explanation::{Backend, Explanation};

use crate::output::columns;

/// The JSON has them all.
const MAX_ENDPOINTS: usize = 8;

pub(super) fn of(explanation: &Explanation) -> String {
    let mut lines = columns(&facts(explanation), usize::MAX);
    let section = |heading: &str, terms: &[Term]| {
        let heading = [heading, "VALUE", "FROM"].map(str::to_owned).to_vec();
        let rows = terms.iter().map(|term| vec![term.name.clone(), term.text.clone(), term.from.clone()]);
        [Vec::new(), heading].into_iter().chain(rows).collect::<Vec<_>>()
    };
    if !explanation.policy.is_empty() {
        let rows = [section("POLICY", &explanation.policy), section("TIMEOUT", &explanation.timeouts)].concat();
        lines.extend(columns(&rows, usize::MAX));
    }
    lines.join("\n") + "\n"
}

fn facts(explanation: &Explanation) -> Vec<Vec<String>> {
    let Explanation { request, node_port, status, outcome, route, matched, tenant, tenant_from, .. } = explanation;
    let mut facts = vec![("Request", request.clone())];
    facts.extend(node_port.map(|port| ("Port", format!("{port} on the node, which a Gateway has opened"))));
    facts.push(("Outcome", status.map_or_else(|| outcome.clone(), |status| format!("{status}, {outcome}"))));
    facts.extend(route.iter().zip(matched).map(|(route, matched)| ("Route", format!("{route}, by {matched}"))));
    facts.extend(tenant.iter().zip(tenant_from).map(|(tenant, from)| ("Tenant", format!("{tenant}, because {from}"))));
    facts.extend(explanation.certificate.clone().map(|certificate| ("Certificate", certificate)));
    facts.extend(explanation.filters.iter().map(|filter| ("Filter", filter.clone())));
    facts.extend(explanation.rewritten.clone().map(|target| ("Rewritten", target)));
    for backend in &explanation.backends {
        let share = if backend.share < 1.0 { format!(", for {:.0}%", 100.0 * backend.share) } else { String::new() };
        match backend.service.as_ref().zip(backend.protocol.as_ref()) {
            Some((service, protocol)) => facts.extend([
                ("Backend", format!("Service {service}, {protocol}{share}")),
                ("  Endpoints", endpoints(backend)),
            ]),
            None => facts.push(("Backend", format!("none that is valid{share}"))),
        }
        facts.extend(backend.filters.iter().map(|filter| ("  Filter", filter.clone())));
    }
    facts.extend(explanation.unseen.iter().map(|what| ("Cannot see", what.clone())));
    facts.extend(explanation.notes.iter().map(|note| ("Note", note.clone())));
    facts.into_iter().map(|(name, fact)| vec![name.to_owned(), fact]).collect()
}

fn endpoints(backend: &Backend) -> String {
    let shown: Vec<_> = backend.endpoints.iter().take(MAX_ENDPOINTS).map(ToString::to_string).collect();
    match (&backend.external_name, backend.endpoints.len() - shown.len()) {
        (Some(name), _) => format!("whatever {name} resolves to"),
        _ if shown.is_empty() => "none is ready".to_owned(),
        (_, 0) => shown.join(", "),
        (_, more) => format!("{}, and {more} more", shown.join(", ")),
    }
}
