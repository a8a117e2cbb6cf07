//! What a route can ask of a request besides its path, and how it shares requests between backends.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Name, RoutePolicy};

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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub regexes: Vec<RegexCondition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegexCondition {
    pub subject: RegexSubject,
    pub regex: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RegexSubject {
    /// Its match key.
    Path,
    /// With its lines joined. The name is in lower case.
    Header(String),
    Parameter(String),
}

/// One backend's part of a route's requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Share {
    pub weight: u32,
    /// Without one, or with one that is not configured, its part of the requests fails.
    pub backend: Option<Name>,
    /// Applied after the route's.
    #[serde(rename = "filters")]
    pub policy: Option<Arc<RoutePolicy>>,
}

impl Conditions {
    /// Among the routes of one path, the lowest is tried first.
    pub fn precedence(&self) -> impl Ord + use<> {
        let has_method = self.method.is_some() || self.last_segment.is_some();
        let count = |is_it: fn(&RegexSubject) -> bool| self.regexes.iter().filter(|it| is_it(&it.subject)).count();
        let paths = count(|subject| *subject == RegexSubject::Path);
        let headers = self.headers.len() + count(|subject| matches!(subject, RegexSubject::Header(_)));
        let parameters = self.query.len() + count(|subject| matches!(subject, RegexSubject::Parameter(_)));
        (Reverse((paths, has_method, headers, parameters)), self.seniority)
    }
}
