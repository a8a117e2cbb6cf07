//! Which endpoints a backend has. A worker makes its state for one at first use, so a change costs it only the
//! closing of those that it has used and that are gone.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Bound;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use evenkeel_runtime::{Account, spawn, spend};

use super::endpoint::Endpoint;
use super::{Backend, BackendConfig};

/// The counted work of looking for one address, and of closing one connection.
const LOOKUP_WORK: usize = 300;
const CLOSE_WORK: usize = 10_000;

pub(super) struct Members {
    config: RefCell<Arc<BackendConfig>>,
    /// A tree, since it never has to be rebuilt at once, and a walk through it can pause.
    used: RefCell<BTreeMap<SocketAddr, Rc<Endpoint>>>,
    /// One task at a time closes what has gone, however fast the changes come.
    is_closing: Cell<bool>,
    has_missed_changes: Cell<bool>,
}

impl Members {
    pub(super) fn new(config: Arc<BackendConfig>) -> Self {
        Self {
            config: RefCell::new(config),
            used: RefCell::default(),
            is_closing: Cell::new(false),
            has_missed_changes: Cell::new(false),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.config.borrow().addresses().len()
    }

    pub(super) fn endpoint(&self, index: usize) -> Rc<Endpoint> {
        let config = self.config.borrow();
        let address = config.addresses()[index];
        self.used.borrow_mut().entry(address).or_insert_with(|| Endpoint::new(address, &config)).clone()
    }

    pub(super) fn config(&self) -> Arc<BackendConfig> {
        self.config.borrow().clone()
    }

    pub(super) fn place_of(&self, address: &SocketAddr) -> Option<usize> {
        self.config.borrow().addresses().binary_search(address).ok()
    }

    pub(super) fn lists(&self, address: &SocketAddr) -> bool {
        self.place_of(address).is_some()
    }

    async fn close_if_unlisted(&self, address: SocketAddr) {
        spend(LOOKUP_WORK).await;
        let gone = if self.lists(&address) { None } else { self.used.borrow_mut().remove(&address) };
        if let Some(endpoint) = gone {
            close(endpoint).await;
        }
    }

    async fn close_every_unlisted(&self) {
        let mut after = Bound::Unbounded;
        while let Some(address) = self.first_used(after) {
            self.close_if_unlisted(address).await;
            after = Bound::Excluded(address);
        }
    }

    fn first_used(&self, after: Bound<SocketAddr>) -> Option<SocketAddr> {
        self.used.borrow().range((after, Bound::Unbounded)).next().map(|(address, _)| *address)
    }

    fn take_first(&self) -> Option<Rc<Endpoint>> {
        self.used.borrow_mut().pop_first().map(|(_, endpoint)| endpoint)
    }
}

impl Backend {
    /// Takes a configuration that differs only in its addresses. Endpoints that stay keep their connections.
    pub(crate) fn follow(&self, config: &Arc<BackendConfig>) {
        self.members.config.replace(config.clone());
    }

    /// Those endpoints finish their requests, and their idle connections are closed in the tenant's turns.
    pub(crate) fn close_removed(self: &Rc<Self>, removed: &Arc<[SocketAddr]>, account: &Rc<Account>) {
        if removed.is_empty() || self.members.used.borrow().is_empty() {
            return;
        }
        if self.members.is_closing.replace(true) {
            return self.members.has_missed_changes.set(true);
        }
        let (backend, removed) = (self.clone(), removed.clone());
        spawn(Some(account), async move {
            let members = &backend.members;
            for address in removed.iter() {
                members.close_if_unlisted(*address).await;
            }
            while members.has_missed_changes.take() {
                members.close_every_unlisted().await;
            }
            members.is_closing.set(false);
        });
    }

    /// The same for a backend that is gone. A request that was routed to it before can still use it.
    pub(crate) fn close_all(self: Rc<Self>, account: &Rc<Account>) {
        if self.members.used.borrow().is_empty() {
            return;
        }
        spawn(Some(account), async move {
            while let Some(endpoint) = self.members.take_first() {
                close(endpoint).await;
            }
        });
    }

    pub(super) fn has(&self, endpoint: &Weak<Endpoint>) -> bool {
        let Some(endpoint) = endpoint.upgrade() else { return false };
        let is_own = self.members.used.borrow().get(&endpoint.address).is_some_and(|own| Rc::ptr_eq(own, &endpoint));
        is_own && self.members.lists(&endpoint.address)
    }
}

/// To drop it would close all of its idle connections in one go.
async fn close(endpoint: Rc<Endpoint>) {
    spend(LOOKUP_WORK).await;
    let oldest = || endpoint.idle.borrow_mut().pop_front();
    while let Some(connection) = oldest() {
        connection.close();
        spend(CLOSE_WORK).await;
    }
}
