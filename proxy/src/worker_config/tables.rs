//! The tables that all workers share. The control thread edits a copy that no worker has, and they switch to it.

use std::sync::Arc;

use evenkeel_config::{HostKey, Listener, Name, Port};
use evenkeel_core::router::{Host, Router};
use foldhash::HashMap;

use crate::backend::BackendConfig;
use crate::net::tls::Identity;

/// Where each worker keeps its own state for a backend, or for a source of routes.
pub(crate) type Slot = usize;

#[derive(Clone, Default)]
pub(crate) struct Tables {
    pub(super) router: Arc<Router>,
    pub(super) identities: Arc<HashMap<Name, Identity>>,
    pub(crate) backends: Arc<HashMap<Name, (Slot, Arc<BackendConfig>)>>,
    pub(crate) sources: Arc<HashMap<Name, Slot>>,
}

/// Sets one entry, or with `None` removes it.
#[derive(Clone)]
pub(crate) enum TableEdit {
    Host(HostKey, Option<Arc<Host>>),
    Listener(Name, Option<Arc<Listener>>),
    Port(u16, Option<Arc<Port>>),
    UdpPort(u16, Option<Arc<Port>>),
    Identity(Name, Option<Identity>),
    Backend(Name, Option<(Slot, Arc<BackendConfig>)>),
    Source(Name, Option<Slot>),
}

impl Tables {
    /// A table that a worker still has is copied first.
    pub(crate) fn edit(&mut self, edit: TableEdit) {
        match edit {
            TableEdit::Host(key, host) => Arc::make_mut(&mut self.router).set_host(&key, host),
            TableEdit::Listener(name, listener) => Arc::make_mut(&mut self.router).set_listener(&name, listener),
            TableEdit::Port(number, port) => Arc::make_mut(&mut self.router).set_port(number, port),
            TableEdit::UdpPort(number, port) => Arc::make_mut(&mut self.router).set_udp_port(number, port),
            TableEdit::Identity(name, identity) => set(&mut self.identities, name, identity),
            TableEdit::Backend(name, backend) => set(&mut self.backends, name, backend),
            TableEdit::Source(name, slot) => set(&mut self.sources, name, slot),
        }
    }
}

fn set<V: Clone>(table: &mut Arc<HashMap<Name, V>>, name: Name, value: Option<V>) {
    match value {
        Some(value) => Arc::make_mut(table).insert(name, value),
        None => Arc::make_mut(table).remove(&name),
    };
}
