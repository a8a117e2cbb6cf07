//! A node admits connections before it knows what the others admit. It closes the newest if together they were too many.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use evenkeel_config::usage::{Limit, PROBATION};
use evenkeel_core::failure::Failure;
use evenkeel_runtime::{Instant, Task};

use super::account::ConnectionAccount;
use crate::tenant::Tenant;

/// Of all tenants'. Past it the oldest are let off.
const MAX_ON_PROBATION: usize = 16_384;
/// Closing a socket is slow, so this bounds how long the worker's other tenants wait.
const MAX_CLOSED_AT_ONCE: usize = 64;

/// The new connections of the tenants that have a limit on them for the whole cluster, oldest first.
#[derive(Default)]
pub(crate) struct Probation(RefCell<VecDeque<(Instant, Weak<ConnectionAccount>)>>);

impl Probation {
    pub(super) fn add(&self, account: &Rc<ConnectionAccount>) {
        let (mut list, now) = (self.0.borrow_mut(), Instant::recent());
        // Two go for each that comes, so that no call takes long.
        for _ in 0..2 {
            let is_full = list.len() >= MAX_ON_PROBATION;
            list.pop_front_if(|(since, account)| {
                is_full || now.since(*since) > PROBATION || account.strong_count() == 0
            });
        }
        list.push_back((now, Rc::downgrade(account)));
    }

    /// When the tenant's newest were counted, for up to `most` of them.
    pub(crate) fn newest(&self, tenant: &Tenant, most: usize) -> Vec<Instant> {
        self.newest_first(tenant, most).into_iter().map(|(since, _)| since).collect()
    }

    /// Takes the tenant down towards `keep` on the node, sparing those counted before `cutoff`. Returns how many went.
    pub(crate) fn close_surplus(&self, tenant: &Tenant, keep: u32, cutoff: Instant) -> usize {
        let surplus = tenant.quota.connections().saturating_sub(keep) as usize;
        let mut newest = self.newest_first(tenant, surplus.min(MAX_CLOSED_AT_ONCE));
        newest.retain(|(since, _)| *since >= cutoff);
        for (_, task) in &newest {
            tenant.note(Failure::TooManyConnections);
            tenant.quota.usage.note_over(Limit::Connections, false);
            task.cancel();
        }
        newest.len()
    }

    fn newest_first(&self, tenant: &Tenant, most: usize) -> Vec<(Instant, Task)> {
        let now = Instant::now();
        let on_probation = |(_, account): &(_, Weak<ConnectionAccount>)| {
            let account = account.upgrade()?;
            Some((account.counted_since(tenant).filter(|since| now.since(*since) <= PROBATION)?, account.task))
        };
        let mut newest: Vec<_> = self.0.borrow().iter().rev().filter_map(on_probation).take(most).collect();
        newest.dedup();
        newest
    }
}
