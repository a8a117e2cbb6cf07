//! The resolved configuration that a proxy runs, and the messages that carry it. Nothing here knows Kubernetes.

mod backend;
mod changes;
mod endpoints;
pub mod features;
pub mod host;
pub mod path;
mod policy;
mod port;
mod route;
mod rule;
pub mod stream;
mod tenant;
mod timeouts;
mod unknown;

pub use backend::{Backend, BackendProtocol, BackendTls};
pub use changes::{Change, Config, KeyPair, Settings};
pub use endpoints::EndpointChanges;
pub use policy::{HeaderEdit, PathEdit, Redirect, RoutePolicy};
pub use port::{ListenPort, Listener, Port};
pub use route::{
    Action, Grant, Host, HostKey, HostPattern, PathMatch, Route, RouteLabels, Site, Target, WildcardDepth,
};
pub use rule::{Conditions, Share};
pub use tenant::{Cache, Limits, StripLists, Tenant};
pub use timeouts::{Profile, Timeouts};

/// Names a tenant, profile, backend, key pair or listener.
pub type Name = std::sync::Arc<str>;
