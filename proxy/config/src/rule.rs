//! What a route can ask of a request besides its path, and what it can do to one besides forwarding it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Name, path};

/// All of them must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Conditions {
    /// One of these must take the request.
    pub listeners: Vec<Name>,
    /// Of two routes that are as specific as each other, the one with the lower number wins.
    pub seniority: u32,
    pub method: Option<String>,
    pub last_segment: Option<String>,
    /// Names and exact values. The names are in lower case.
    pub headers: Vec<(String, String)>,
    pub query: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filters {
    pub request: Vec<HeaderEdit>,
    pub response: Vec<HeaderEdit>,
    pub host: Option<String>,
    pub path: Option<PathEdit>,
    /// These run beside the tenant's timeouts, so they can only end an exchange sooner.
    pub request_timeout: Option<Duration>,
    pub backend_timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HeaderEdit {
    Set(String, String),
    Add(String, String),
    Remove(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum PathEdit {
    Whole(String),
    /// Replaces the first `segments`.
    Prefix {
        segments: usize,
        with: String,
    },
}

/// One backend's part of a route's requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Share {
    pub weight: u32,
    /// Without one, or with one that is not configured, its part of the requests fails.
    pub backend: Option<Name>,
    /// Applied after the route's.
    pub filters: Option<Arc<Filters>>,
}

/// What it leaves out comes from the request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redirect {
    pub status: u16,
    pub over_tls: Option<bool>,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub path: Option<PathEdit>,
}

impl Conditions {
    /// Among the routes of one path, the lowest is tried first.
    pub fn precedence(&self) -> impl Ord + use<> {
        let has_method = self.method.is_some() || self.last_segment.is_some();
        (Reverse((has_method, self.headers.len(), self.query.len())), self.seniority)
    }
}

impl PathEdit {
    pub fn apply(&self, original: &str) -> String {
        let edited = match self {
            Self::Whole(path) => path.clone(),
            Self::Prefix { segments, with } => {
                [with.trim_end_matches('/'), path::after_segments(original, *segments)].concat()
            }
        };
        if edited.starts_with('/') { edited } else { format!("/{edited}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_replaced_by_whole_segments_however_it_was_spelled() {
        for (original, segments, with, expected) in [
            ("/shop/cart", 1, "/v2", "/v2/cart"),
            ("/shop/cart", 1, "/v2/", "/v2/cart"),
            ("/shop/", 1, "/v2", "/v2/"),
            ("/shop", 1, "/v2", "/v2"),
            ("/shop/cart", 1, "", "/cart"),
            ("/shop", 1, "/", "/"),
            ("/cart", 0, "/v2", "/v2/cart"),
            ("//%73hop;a=1/;b/eu/a%2Fb", 2, "/v2", "/v2/a%2Fb"),
            ("/shop%2Fcart", 1, "/", "/%2Fcart"),
        ] {
            assert_eq!(PathEdit::Prefix { segments, with: with.to_owned() }.apply(original), expected, "{original}");
        }
    }
}
