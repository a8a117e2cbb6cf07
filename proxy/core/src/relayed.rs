//! Whose connection or UDP session this is, where a route takes it whole, and which backend gets it.

use std::net::IpAddr;
use std::sync::Arc;

use evenkeel_config::{Action, ListenerMode, Name, ProxyProtocol, Target};
use evenkeel_runtime::Instant;

use crate::decide::Environment;
use crate::failure::Failure;
use crate::features::client_limits::{ClientCounts, InFlight};
use crate::policy::Policy;
use crate::router::Matches;
use crate::work::Work;

pub struct RelayDecision<'a, B> {
    pub tenant: &'a Name,
    pub target: &'a Target,
    /// The proxy does the TLS handshake.
    pub terminates: bool,
    pub policy: RelayPolicy,
    pub backend: Result<&'a B, Failure>,
}

/// What of a route's policy holds for a connection. It keeps no routing table alive.
pub struct RelayPolicy(Option<Arc<Policy>>);

/// `None` unless the name has such a route on its port.
pub fn decide_relay<'a, E: Environment>(
    environment: &'a E,
    matches: &Matches<'a, '_>,
    work: &mut Work,
) -> Option<RelayDecision<'a, E::Backend>> {
    let (route, mode) = matches.relayed_route(work)?;
    let backend = match &route.target.action {
        Action::Forward(name) => environment.backend(name).ok_or(Failure::NoEndpoints),
        Action::Split(shares) => {
            let name = environment.choose_share(shares).and_then(|share| share.backend.as_ref());
            name.and_then(|name| environment.backend(name)).ok_or(Failure::InvalidBackend)
        }
        Action::Refuse | Action::Redirect(_) | Action::NotFound => Err(Failure::RouteRefused),
    };
    let policy = RelayPolicy(route.host.policy(route.target.policy.as_ref()));
    let terminates = mode == ListenerMode::Terminate;
    Some(RelayDecision { tenant: route.tenant, target: route.target, terminates, policy, backend })
}

impl RelayPolicy {
    /// Applies the guards and the limits for each client. `counts` is called only if there are such limits.
    pub fn admit<'a>(
        &self,
        client: IpAddr,
        counts: impl FnOnce() -> &'a Arc<ClientCounts>,
        now: Instant,
    ) -> Result<Option<InFlight>, Failure> {
        let Some(rules) = self.0.as_ref().and_then(|policy| policy.rules.as_ref()) else { return Ok(None) };
        let guards = &rules.guards;
        // These take a request.
        if guards.basic.is_some() || guards.external.is_some() || guards.client_certificate.is_some() {
            return Err(Failure::RouteRefused);
        }
        if self.denies(client) {
            return Err(Failure::AddressDenied);
        }
        rules.limit(client, counts, now).map_err(|reply| reply.failure.unwrap_or(Failure::ClientRate))
    }

    pub fn denies(&self, client: IpAddr) -> bool {
        self.0
            .as_ref()
            .and_then(|policy| policy.rules.as_ref())
            .is_some_and(|rules| rules.addresses.allows(client) == Some(false))
    }

    pub fn proxy_protocol(&self) -> Option<ProxyProtocol> {
        self.0.as_ref()?.rules.as_ref()?.options.proxy_protocol
    }
}
