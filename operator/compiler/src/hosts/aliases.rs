//! A name with no rules of its own that stands for another: it is served as that one is, or redirects to it.

use std::sync::Arc;

use evenkeel_config::{Action, HostKey, RouteOptions, RoutePolicy, Site, Target};

use super::{MAX_HOST_BYTES, Merge, for_all_paths, is_spared};
use crate::decode::Reason;
use crate::nginx::script_of;
use crate::quota::json_length;
use crate::route_object::RouteObject;

/// Each alias repeats all of its host's routes, so this is far less than a host may have.
const MAX_ROUTES: usize = 256;
const MAX_BYTES: usize = 512 << 10;

impl Merge<'_> {
    /// A name that has rules, other than for a challenge, is a host in its own right, and stays as it is.
    pub(super) fn serve_as_alias(&mut self, site: &mut Site, own: &[&RouteObject]) {
        let Some((served, alias)) = own.iter().find_map(|served| Some((*served, served.alias(self.key)?))) else {
            return;
        };
        if site.fallback.is_some() || !site.routes.iter().all(is_spared) {
            return;
        }
        let Some(original) = (self.original)(&HostKey::main(alias.of.clone()), &served.claimer.tenant) else { return };
        let refusing = Target::refusing(RouteObject::source_name(&served.id));
        let mut routes = std::mem::take(&mut site.routes).to_vec();
        let bytes = json_length(&original);
        if let Some(redirect) = &alias.redirect {
            let options =
                RouteOptions { script: Some(Arc::new(script_of(redirect.clone()))), ..RouteOptions::default() };
            let policy = Some(Arc::new(RoutePolicy { options: Some(Arc::new(options)), ..RoutePolicy::default() }));
            routes.push(for_all_paths(Target { action: Action::NotFound, allows_http: true, policy, ..refusing }));
        } else if original.routes.len() > MAX_ROUTES || bytes > MAX_BYTES || self.bytes + bytes > MAX_HOST_BYTES {
            let (name, of, kib) = (&self.key.pattern, &alias.of, MAX_BYTES >> 10);
            let why =
                format!("the alias {name} answers 503, because {of} has over {MAX_ROUTES} paths or {kib} KiB of rules");
            self.reject(served, Reason::TooManyRoutes.because(why));
            routes.push(for_all_paths(refusing));
        } else {
            self.bytes += bytes;
            let copies = original.routes.iter().filter(|route| !is_spared(route) && route.conditions.is_none());
            routes.extend(copies.cloned());
            (site.fallback, site.handshake) = (original.fallback, original.handshake);
            site.prefers_https |= original.prefers_https;
        }
        site.routes = routes.into();
        if site.key_pairs.is_empty() && self.ownership.other_holder(&served.claimer.tenant).is_none() {
            site.key_pairs = original.key_pairs;
        }
    }
}
