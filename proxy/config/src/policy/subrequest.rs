use serde::{Deserialize, Serialize};

use super::Template;
use crate::Name;

/// A request of the proxy's own, made from a copy of the client's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subrequest {
    pub destination: Destination,
    pub over_tls: bool,
    /// With none, the client's.
    pub method: Option<String>,
    /// An empty one leaves the request's own, and so does an empty `target`.
    pub host: Template,
    /// The path and the query.
    pub target: Template,
    /// One whose value turns out empty is removed.
    pub headers: Vec<(String, Template)>,
    /// It has only these of the client's headers, and `Host`. With `None`, all.
    pub kept_headers: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Destination {
    Backend(Name),
    /// The proxy's own routes for the host of the client's request.
    SameHost,
    /// A name that the proxy may serve itself. `backend` has the addresses that it resolves to.
    Named {
        host: Name,
        backend: Name,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mirror {
    pub request: Subrequest,
    pub has_body: bool,
    /// So many of so many requests.
    pub share: (u32, u32),
    /// The route's edits are made to the copy too.
    pub is_edited: bool,
}

impl Subrequest {
    /// The client's request as it is, for another backend.
    pub fn copy_for(backend: Name) -> Self {
        Self {
            destination: Destination::Backend(backend),
            over_tls: false,
            method: None,
            host: Template::default(),
            target: Template::default(),
            headers: Vec::new(),
            kept_headers: None,
        }
    }

    pub fn backend(&self) -> Option<&Name> {
        match &self.destination {
            Destination::Backend(backend) | Destination::Named { backend, .. } => Some(backend),
            Destination::SameHost => None,
        }
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        [&self.host, &self.target].into_iter().chain(self.headers.iter().map(|(_, value)| value))
    }
}

/// Where it goes, for people.
impl std::fmt::Display for Subrequest {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.destination {
            Destination::Backend(backend) if self.host.0.is_empty() => write!(out, "the backend {backend}"),
            _ => write!(out, "{}{}", self.host, self.target),
        }
    }
}
