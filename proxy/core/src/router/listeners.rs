//! What a name's listeners make of a connection, before any request.

use evenkeel_config::{Listener, ListenerMode, Name, Site};

use super::{Matches, RouteMatch};
use crate::work::Work;

impl<'a> Matches<'a, '_> {
    /// The one that its holders' routes use, or else the most specific of their own. A name that has an Ingress's
    /// certificate needs none.
    pub fn listener(&self, work: &mut Work) -> Option<&'a Listener> {
        let holders = self.holders();
        for site in holders.iter().flat_map(|holder| self.sites(holder)) {
            let used = self.used_listener(site, work);
            if used.is_some() || !site.key_pairs.is_empty() {
                return used;
            }
        }
        self.owned_listeners(holders).next()
    }

    /// The route that takes the name's connections whole, with what its listener does about their TLS.
    pub fn relayed_route(&self, work: &mut Work) -> Option<(RouteMatch<'a>, ListenerMode)> {
        self.own().find(|host| host.relayed().next().is_some())?;
        // A client that names no host may be after any tenant's.
        if self.name.is_empty() && self.may_speak_http(None) {
            return None;
        }
        let owner = self.owner(b"")?;
        // Such a route would take the paths of the name that are granted to others too.
        if self.holders().iter().any(|holder| *holder != owner) {
            return None;
        }
        for host in self.own() {
            if let Some(found) = host.relayed().find_map(|route| Some((route, self.mode_of(route, owner, work)?))) {
                return Some(found);
            }
            // A narrower name that is served over HTTPS is not left to a wildcard.
            let has_https = |site: &Site| {
                site.prefers_https || !site.key_pairs.is_empty() || self.used_listener(site, work).is_some()
            };
            if host.site(owner).is_some_and(has_https) {
                break;
            }
        }
        None
    }

    /// Whether a connection that has no relayed route could carry a request that has a route.
    pub fn may_speak_http(&self, listener: Option<&Listener>) -> bool {
        let has_http = || self.listen_port.is_none_or(|port| self.router.http_listeners.contains_key(&port));
        // A client that names no host may ask for any.
        self.is_on_own_port()
            || listener.filter(|_| !self.name.is_empty()).map_or_else(has_http, |it| it.mode == ListenerMode::Http)
    }

    /// `None` unless the route may have this connection.
    fn mode_of(&self, route: RouteMatch<'a>, owner: &Name, work: &mut Work) -> Option<ListenerMode> {
        if route.tenant != owner && !self.admits_other(b"", route, work) {
            return None;
        }
        let Some(conditions) = &route.route?.conditions else { return Some(ListenerMode::Passthrough) };
        work.add(64 * conditions.listeners.len());
        conditions.listeners.iter().find_map(|name| Some(self.listener_named(name)?.mode))
    }

    fn used_listener(&self, site: &Site, work: &mut Work) -> Option<&'a Listener> {
        site.listeners.iter().inspect(|_| work.add(64)).find_map(|name| self.listener_named(name))
    }
}
