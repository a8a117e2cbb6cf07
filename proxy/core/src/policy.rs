//! What a route does to its requests besides forwarding them. Each stage here calls the [features](crate::features)
//! in a fixed order, and a route with no policy pays one branch for it.

use std::sync::Arc;

use evenkeel_config::{Name, RoutePolicy};

use crate::deadlines::RouteTimeouts;
use crate::failure::Failure;
use crate::features::headers::HeaderEdits;
use crate::features::rewrite::Rewrite;
use crate::head::{RequestHead, ResponseHead};
use crate::regexes::Regexes;
use crate::rules::Rules;

/// A route's policy, compiled once on the control thread and shared by the workers.
pub struct Policy {
    rewrite: Rewrite,
    request_headers: HeaderEdits,
    response_headers: HeaderEdits,
    timeouts: RouteTimeouts,
    pub(crate) rules: Option<Arc<Rules>>,
}

/// Those that apply to one request. They keep no routing table alive.
#[derive(Clone, Default)]
pub struct Policies {
    pub(crate) route: Option<Arc<Policy>>,
    /// That of the backend that a split chose. It comes after the route's.
    pub(crate) share: Option<Arc<Policy>>,
    /// That backend's name, on a route whose sessions must find it again.
    pub session_backend: Option<Name>,
}

impl Policy {
    pub fn new(config: &RoutePolicy, regexes: &mut Regexes) -> Self {
        Self {
            rewrite: Rewrite::new(config),
            request_headers: HeaderEdits::new(&config.request),
            response_headers: HeaderEdits::new(&config.response),
            timeouts: RouteTimeouts {
                request: config.request_timeout,
                backend: config.backend_timeout,
                is_for_each_attempt: config.options.as_ref().is_some_and(|options| options.retries.is_some()),
                hops: config.options.as_ref().map(|options| options.timeouts).unwrap_or_default(),
            },
            rules: Rules::new(config, regexes).map(Arc::new),
        }
    }

    /// What it does to a request for `path`, a line for each thing, for `evenkeel explain`.
    pub fn describe(&self, path: &[u8]) -> Vec<String> {
        let mut lines = self.rules.as_ref().map(|rules| rules.describe()).unwrap_or_default();
        lines.extend(self.rewrite.describe(path));
        lines.extend(self.request_headers.describe("request"));
        lines.extend(self.response_headers.describe("response"));
        lines
    }
}

impl Policies {
    pub fn timeouts(&self) -> RouteTimeouts {
        self.route.as_ref().map(|policy| policy.timeouts).unwrap_or_default()
    }

    /// `None` for a route with no guards and no options.
    #[inline]
    pub fn rules(&self) -> Option<&Arc<Rules>> {
        self.route.as_ref()?.rules.as_ref()
    }

    pub(crate) fn decides_server(&self) -> bool {
        self.rules().is_some_and(|rules| rules.decides_server)
    }

    /// What tells its requests from the same ones under other policies, beyond their host and target. Two routes may
    /// send one URL to one backend with different headers, and it cannot know to name those in `Vary`.
    pub fn cache_key(&self) -> impl Iterator<Item = &str> {
        let rewrite = self.all().find_map(|policy| policy.rewrite.cache_key());
        let of_rules = self.rules().and_then(|rules| rules.cache_key.as_deref()).filter(|key| !key.is_empty());
        let headers = self.all().flat_map(|policy| policy.request_headers.cache_key());
        rewrite.into_iter().flatten().chain(headers).chain(of_rules)
    }

    pub(crate) fn edit_request(&self, head: &mut RequestHead) -> Result<(), Failure> {
        if self.all().next().is_none() {
            return Ok(());
        }
        for policy in self.all() {
            policy.request_headers.apply(&mut head.fields);
        }
        Rewrite::apply(self.all().map(|policy| &policy.rewrite), head)
    }

    pub(crate) fn edit_response(&self, head: &mut ResponseHead) {
        for policy in self.all() {
            policy.response_headers.apply(&mut head.fields);
        }
    }

    fn all(&self) -> impl Iterator<Item = &Policy> + Clone {
        self.route.as_deref().into_iter().chain(self.share.as_deref())
    }
}
