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
    pub host: Template,
    /// The path and the query.
    pub target: Template,
    /// One whose value turns out empty is removed.
    pub headers: Vec<(String, Template)>,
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
}

impl Subrequest {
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
