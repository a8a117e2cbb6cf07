//! `ssl-passthrough`: a host's TLS connections go whole to the backend of its path `/`.

use std::sync::Arc;

use evenkeel_config::{Guards, HostPattern, RoutePolicy};

use super::reader::{Key, Reader};
use super::values;
use crate::decode::{BackendRef, Effect, Match, Purpose, RouteSpec, Rule};

const KEY: Key<'static> = Key::Annotation("ssl-passthrough");

impl Reader<'_> {
    pub(super) fn passes_tls_through(&mut self, spec: &RouteSpec) -> bool {
        if self.is_adopted() && !self.inputs.rules.ssl_passthrough {
            if self.is_on(KEY) {
                self.warn(KEY, "has no effect without the chart's ingressNginx.sslPassthrough, as in ingress-nginx without its flag");
            }
            return false;
        }
        if self.or_close(KEY, |_, text| values::boolean(text)) != Some(true) {
            return false;
        }
        for guard in ["auth-type", "auth-url", "auth-tls-secret"] {
            self.lacks_prerequisite(guard, "the requests, which ssl-passthrough hides");
        }
        let for_requests = [
            "limit-connections",
            "limit-rpm",
            "limit-rps",
            "permanent-redirect",
            "temporal-redirect",
            "configuration-snippet",
            "server-snippet",
        ];
        for key in Vec::from_iter(for_requests.into_iter().filter_map(|name| self.source(name))) {
            self.warn(key, "has no effect on the connections that ssl-passthrough relays");
        }
        for (host, _) in spec.rules.iter().filter(|(host, rules)| root_of(host.as_ref(), rules).is_none()) {
            let why = format!("{} needs a host name and the path /", host.as_ref().unwrap_or(&HostPattern::Any));
            // The backend may count on checking its clients' certificates itself.
            if self.is_adopted() {
                self.warn(KEY, &format!("has no effect: {why}"))
            } else {
                self.close(KEY, &why, None)
            }
        }
        true
    }
}

/// Of the path's guards, an address list holds for connections too.
pub(super) fn add_rules(spec: &mut RouteSpec) {
    for (host, rules) in &mut spec.rules {
        let Some((root, backend)) = root_of(host.as_ref(), rules) else { continue };
        let addresses = root.policy.as_ref().and_then(|policy| Some(policy.guards.as_ref()?.addresses.clone()));
        let guards =
            addresses.filter(|it| !it.is_empty()).map(|addresses| Arc::new(Guards { addresses, ..Guards::default() }));
        rules.push(Rule {
            matches: vec![Match::of_connections(KEY.field(), None)],
            policy: guards.map(|guards| Box::new(RoutePolicy { guards: Some(guards), ..RoutePolicy::default() })),
            is_guarded: root.is_guarded,
            bytes: root.bytes,
            ..Rule::new(Effect::Forward(BackendRef { purpose: Purpose::Tcp, ..backend.clone() }))
        });
    }
}

fn root_of<'a>(host: Option<&HostPattern>, rules: &'a [Rule]) -> Option<(&'a Rule, &'a BackendRef)> {
    host.filter(|host| **host != HostPattern::Any)?;
    let root = rules.iter().find(|rule| rule.matches.iter().any(|matched| matched.path == "/"))?;
    Some((root, root.backends().first()?))
}
