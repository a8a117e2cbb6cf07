//! The resolved configuration that a proxy runs, and the messages that carry it. Nothing here knows Kubernetes.

mod backend;
mod changes;
mod collector;
mod endpoints;
pub mod features;
pub mod host;
mod key_pair;
mod older_forms;
pub mod path;
mod policy;
mod port;
pub mod regex;
mod route;
mod rule;
pub mod stream;
mod tenant;
mod ticket_keys;
mod timeouts;
mod unknown;
pub mod usage;

pub use backend::{Backend, BackendProtocol, BackendTls, SubjectName, TlsOptions, TlsVersions};
pub use changes::{Change, Config, Settings};
pub use collector::Collector;
pub use endpoints::EndpointChanges;
pub use key_pair::KeyPair;
pub use policy::*;
pub use port::{ListenPort, Listener, ListenerMode, Port};
pub use route::{
    Action, Grant, Handshake, Host, HostKey, HostPattern, PathMatch, Route, RouteLabels, Site, Target, WildcardDepth,
};
pub use rule::{Conditions, RegexCondition, RegexSubject, Share};
pub use tenant::{Cache, ClusterLimits, Limits, Sampling, StripLists, Tenant};
pub use ticket_keys::{TicketKey, TicketKeys};
pub use timeouts::{Profile, Timeouts};

/// Names a tenant, profile, backend, key pair or listener.
pub type Name = std::sync::Arc<str>;

/// For a field that is left out of a message while it is unused.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
