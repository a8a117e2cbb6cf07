//! Backend connections that belong to one client connection.
//!
//! NTLM and Negotiate sign in a connection and not a request, so whoever used it next would be taken for that client.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use super::http1::Connection;
use super::{Backend, EndpointPick, PooledConnection};
use crate::tenant::Terms;

/// For one client connection. Past this the oldest is closed, and its backend asks the client to sign in again.
const MAX_PRIVATE: usize = 8;

/// Those that are not in use, oldest first. They close when this is dropped.
///
/// Every idle client connection carries one and few ever use it, so the list is boxed.
#[derive(Default)]
pub(crate) struct PrivateConnections(OnceCell<Box<RefCell<Vec<Rc<Connection>>>>>);

impl PrivateConnections {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.get().is_none_or(|kept| kept.borrow().iter().all(|connection| connection.is_closed()))
    }

    pub(crate) fn has_one_to(&self, backend: &Backend) -> bool {
        self.position(backend).is_some()
    }

    pub(crate) fn take(&self, backend: &Backend, terms: &Terms) -> Option<PooledConnection> {
        let position = self.position(backend)?;
        let connection = self.0.get()?.borrow_mut().remove(position);
        let pick = EndpointPick::new(connection.endpoint.upgrade()?);
        Some(pick.resume(connection.take_up(terms)?))
    }

    pub(super) fn keep(&self, connection: Rc<Connection>) {
        let mut kept = self.0.get_or_init(Box::default).borrow_mut();
        kept.retain(|other| !other.is_closed());
        if kept.len() == MAX_PRIVATE {
            kept.remove(0).close();
        }
        kept.push(connection);
    }

    fn position(&self, backend: &Backend) -> Option<usize> {
        let kept = self.0.get()?.borrow();
        kept.iter().rposition(|connection| !connection.is_closed() && backend.has(&connection.endpoint))
    }
}

impl Drop for PrivateConnections {
    fn drop(&mut self) {
        for connection in self.0.take().map(|kept| kept.into_inner()).unwrap_or_default() {
            connection.close();
        }
    }
}
