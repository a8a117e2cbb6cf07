//! What is done to a response.

use serde::{Deserialize, Serialize};

use super::Template;
use crate::Name;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cors {
    /// In lower case, where a `*` stands for one label. With `None`, any.
    pub origins: Option<Vec<String>>,
    /// What an origin that is allowed gets, besides its own name.
    pub headers: Vec<(String, String)>,
    /// With these, a `*` stands for any number of labels, and the backend has no say in CORS. With none, as in
    /// ingress-nginx, any `OPTIONS` request from an origin that is allowed counts as a preflight.
    pub preflight: Option<Preflight>,
}

/// What the answer to a preflight request has besides.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preflight {
    /// Both are lists as a header has them. `*` stands for whatever the request asks for.
    pub methods: String,
    pub headers: String,
    pub max_age: u32,
}

/// Each has the text to look for, and what takes its place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResponseRewrites {
    /// The start of `Location`, and of the URL in `Refresh`.
    pub location: Option<(Template, Template)>,
    pub cookie_domain: Option<(Template, Template)>,
    /// The start of it.
    pub cookie_path: Option<(Template, Template)>,
}

/// Another backend answers in place of an error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ErrorPages {
    /// With none, the answer is 404.
    pub backend: Option<Name>,
    pub statuses: Vec<u16>,
    /// Those of the route's backend too, and not only the proxy's own.
    pub intercepts: bool,
    /// It also gets the requests themselves, while the route's backend has no endpoint.
    pub stands_in: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Compression {
    pub level: u8,
    pub min_length: u64,
    /// Media types in lower case, or `*`.
    pub types: Vec<String>,
}

/// For each response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pacing {
    pub bytes_per_second: u64,
    pub free_bytes: u64,
}
