//! Which backend and endpoint a request goes to, and when it goes to another.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Template;
use crate::Name;

/// In place of the least loaded endpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Balancing {
    InTurn,
    /// One key has one endpoint, or a few if `subset` is more than 1.
    ByKey {
        key: Template,
        subset: u16,
    },
    ByCookie(AffinityCookie),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AffinityCookie {
    pub name: String,
    /// A session stays where it is when endpoints are added.
    pub is_persistent: bool,
    /// Otherwise it fails along with its endpoint, for as long as that is listed.
    pub moves_on_failure: bool,
    /// With none, the route's.
    pub path: Option<String>,
    pub domain: Option<String>,
    /// Both in seconds.
    pub expires: Option<i64>,
    pub max_age: Option<i64>,
    pub same_site: Option<String>,
    /// Browsers that misread `SameSite=None` do not get it.
    pub spares_old_browsers: bool,
    /// Over TLS it is anyway.
    pub is_secure: bool,
    /// In seconds. The token holds the time, so a session ends even if its client keeps the cookie.
    pub lifetime: Option<u32>,
    /// The token travels in the header `name`, and not in a cookie.
    pub is_header: bool,
}

/// A second backend, for some of a route's requests. The header is asked first, then the cookie, then the weight.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Canary {
    pub backend: Name,
    /// Tells its sessions from the main backend's.
    pub service: String,
    pub header: Option<String>,
    /// With neither, `always` and `never`.
    pub header_value: Option<String>,
    pub header_regex: Option<String>,
    pub cookie: Option<String>,
    pub weight: u32,
    pub total_weight: u32,
    pub balancing: Option<Balancing>,
}

/// In place of the proxy's own rules. The tenant's retry budget still holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetryRules {
    pub after_error: bool,
    pub after_timeout: bool,
    pub after_malformed: bool,
    pub after_statuses: Vec<u16>,
    /// Even a POST that a backend may have worked on.
    pub is_for_any_method: bool,
    /// Zero is no bound but the proxy's own, for both.
    pub attempts: u8,
    pub within_seconds: u32,
    /// The least time between two attempts.
    pub backoff: Duration,
    /// Once every endpoint has been tried, one may be tried again.
    pub may_return: bool,
}
