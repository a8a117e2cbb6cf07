//! The workers as they see each other, and the choice of which one serves a connection.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_runtime::{FullFlag, Instant};
use tokio::sync::mpsc;

use super::{Arrival, Server};
use crate::tenant::Tenant;

/// Between two moves of established connections off a full worker, so that the effect of one shows before the next.
const REBALANCE_GAP: Duration = Duration::from_millis(5);

pub(crate) struct WorkerHandle {
    pub(crate) full_flag: Arc<FullFlag>,
    /// Each entry is an open socket, so the limit on descriptors bounds it.
    mailbox: mpsc::UnboundedSender<Arrival>,
}

pub(crate) type Mailbox = mpsc::UnboundedReceiver<Arrival>;

impl WorkerHandle {
    pub(crate) fn new() -> (Self, Mailbox) {
        let (mailbox, receiver) = mpsc::unbounded_channel();
        (Self { full_flag: Arc::default(), mailbox }, receiver)
    }

    pub(crate) fn send(&self, arrival: Arrival) {
        // Fails only when that worker has died, which ends the process.
        let _ = self.mailbox.send(arrival);
    }
}

impl Server {
    /// Where a connection of `tenant` should go, unless it should stay.
    pub(super) fn better_place(&self, tenant: &Tenant, is_new: bool) -> Option<usize> {
        let (workers, allowed) = (&self.shared.workers, tenant.workers.borrow());
        let is_full = |worker: usize| workers[worker].full_flag.is_full();
        if workers.len() == 1 || self.draining().is_some() {
            return None;
        }
        if !is_new && is_full(self.index) && allowed.contains(&self.index) {
            let now = Instant::now();
            if now < self.next_rebalance.get() {
                return None;
            }
            self.next_rebalance.set(now + REBALANCE_GAP);
        }
        choose(self.index, &allowed, is_full)
    }
}

fn choose(here: usize, allowed: &[usize], is_full: impl Fn(usize) -> bool) -> Option<usize> {
    let may_stay = allowed.contains(&here);
    if may_stay && !is_full(here) {
        return None;
    }
    let with_room: Vec<_> = allowed.iter().copied().filter(|worker| *worker != here && !is_full(*worker)).collect();
    fastrand::choice(with_room).or_else(|| fastrand::choice(allowed).copied().filter(|_| !may_stay))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_leaves_a_forbidden_worker_always_and_a_full_one_only_for_room() {
        for (allowed, full, expected) in [
            (&[0, 1, 2][..], &[1][..], None),
            (&[0, 1, 2], &[0, 1], Some(2)),
            (&[0, 1], &[0, 1], None),
            (&[1, 2], &[2], Some(1)),
            (&[2], &[2], Some(2)),
        ] {
            assert_eq!(choose(0, allowed, |worker| full.contains(&worker)), expected, "{allowed:?} {full:?}");
        }
    }
}
