//! A node admits connections before it knows what the others admit. It closes the newest if together they were too many.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use evenkeel_config::usage::{Limit, PROBATION};
use evenkeel_core::failure::Failure;
use evenkeel_runtime::Instant;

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

    /// Takes the tenant down towards `keep` on the node. Returns whether it closed any.
    pub(crate) fn close_surplus(&self, tenant: &Tenant, keep: u32) -> bool {
        let (surplus, now) = (tenant.quota.connections().saturating_sub(keep) as usize, Instant::now());
        let is_new = |account: &Rc<ConnectionAccount>| {
            account.counted_since(tenant).is_some_and(|since| now.since(since) <= PROBATION)
        };
        let list = self.0.borrow();
        let newest = list.iter().rev().filter_map(|(_, account)| account.upgrade()).filter(is_new);
        let mut tasks: Vec<_> = newest.take(surplus.min(MAX_CLOSED_AT_ONCE)).map(|account| account.task).collect();
        drop(list);
        tasks.dedup();
        for task in &tasks {
            tenant.note(Failure::TooManyConnections);
            tenant.quota.usage.note_over(Limit::Connections, false);
            task.cancel();
        }
        !tasks.is_empty()
    }
}
