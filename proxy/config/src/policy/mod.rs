//! What a route does to its requests besides forwarding them. Each feature's data has a file here.

mod balancing;
mod clients;
mod guards;
mod headers;
mod options;
mod redirect;
mod responses;
mod rewrite;
mod script;
mod subrequest;
mod template;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::balancing::{AffinityCookie, Balancing, Canary, RetryRules};
pub use self::clients::{ClientLimits, Forwarding};
pub use self::guards::{AddressRule, BasicAuth, CertificateNeed, ClientCertificate, ExternalAuth, Guards};
pub use self::headers::HeaderEdit;
pub use self::options::{BackendTimeouts, HttpsRedirect, ProxyProtocol, RouteOptions, RouteOrigin};
pub use self::redirect::Redirect;
pub use self::responses::{Compression, Cors, ErrorPages, Pacing, Preflight, ResponseRewrites};
pub use self::rewrite::PathEdit;
pub use self::script::{Condition, Expiry, HeaderRule, Replacement, Script, Step, Test};
pub use self::subrequest::{Destination, Mirror, Subrequest};
pub use self::template::{Part, Template, Variable};
use crate::Name;

/// A new field is left out of a message while it is unused, and has an entry in [`crate::features::FEATURES`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RoutePolicy {
    pub request: Vec<HeaderEdit>,
    pub response: Vec<HeaderEdit>,
    pub host: Option<String>,
    pub path: Option<PathEdit>,
    /// These run beside the tenant's timeouts, so they can only end an exchange sooner.
    pub request_timeout: Option<Duration>,
    pub backend_timeout: Option<Duration>,
    /// It is there, even if empty, whenever the route keeps anyone out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guards: Option<Arc<Guards>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub options: Option<Arc<RouteOptions>>,
}

impl RoutePolicy {
    pub fn guards_mut(&mut self) -> &mut Guards {
        Arc::make_mut(self.guards.get_or_insert_default())
    }

    pub fn options_mut(&mut self) -> &mut RouteOptions {
        Arc::make_mut(self.options.get_or_insert_default())
    }

    /// Those that it may send requests to, besides the route's own.
    pub fn backends(&self) -> impl Iterator<Item = &Name> {
        let options = self.options.as_deref();
        [
            self.guards.as_ref().and_then(|guards| guards.external.as_ref()?.request.backend()),
            options.and_then(|options| Some(&options.canary.as_ref()?.backend)),
            options.and_then(|options| options.error_pages.as_ref()?.backend.as_ref()),
        ]
        .into_iter()
        .flatten()
        .chain(options.into_iter().flat_map(|options| &options.mirrors).filter_map(|it| it.request.backend()))
    }
}
