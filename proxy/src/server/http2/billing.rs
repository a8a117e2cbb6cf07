//! Who pays for the task of a connection that tenants share.
//!
//! The library does all the streams' framing in that one task. Each of its polls is billed to whoever has lately
//! caused the most of that, and what no request accounts for is the unrouted account's.

use std::rc::Rc;

use crate::tenant::Tenant;

#[derive(Default)]
pub(super) struct Billing {
    /// Work in the scheduler's units. It fades with each poll, so a tenant that has left is soon forgotten.
    recent: Vec<(Rc<Tenant>, usize)>,
    /// Of what this poll has read.
    unexplained: usize,
}

impl Billing {
    pub(super) fn note_read(&mut self, work: usize) {
        self.unexplained += work;
    }

    /// For a request that has been read.
    pub(super) fn note_request(&mut self, tenant: &Rc<Tenant>, work: usize) {
        self.unexplained = self.unexplained.saturating_sub(work);
        self.note(tenant, work);
    }

    pub(super) fn note(&mut self, tenant: &Rc<Tenant>, work: usize) {
        match self.recent.iter_mut().find(|(other, _)| Rc::ptr_eq(other, tenant)) {
            Some((_, recent)) => *recent += work,
            None => self.recent.push((tenant.clone(), work)),
        }
    }

    /// At the end of a poll. `None` if nobody has caused any work of late.
    pub(super) fn choose(&mut self, unrouted: &Rc<Tenant>) -> Option<Rc<Tenant>> {
        let unexplained = std::mem::take(&mut self.unexplained);
        if unexplained > 0 {
            self.note(unrouted, unexplained);
        }
        let payer = self.recent.iter().max_by_key(|(_, work)| *work).map(|(tenant, _)| tenant.clone());
        self.recent.retain_mut(|(_, work)| {
            *work = *work / 4 * 3;
            *work > 0
        });
        payer
    }
}
