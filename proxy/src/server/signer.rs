//! Where a handshake's RSA signature is made.
//!
//! It takes ten turns' worth or far more, and cannot be paused. On a thread beside the worker, on its core, the kernel
//! pauses it whenever the worker has something to do.

use std::time::Duration;

use evenkeel_runtime::{Instant, Offload, others_are_waiting};

use super::Server;
use crate::net::tls::SigningCost;
use crate::sys;
use crate::tenant::Tenant;

/// A signature that follows the end of its tenant's last by less than this is part of a burst.
const BURST_GAP: Duration = Duration::from_millis(10);
/// Since Linux 6.12 a thread that wakes preempts one with a longer slice at once.
const LONG_SLICE: Duration = Duration::from_millis(20);

/// Keeps the worker entitled to preempt it, and still leaves it a tenth of a contested core.
const NICENESS: i32 = 10;

/// Each has one job for each tenant at most. There are two, so that no usual key waits for a large one.
pub(super) struct Signers {
    usual_keys: Option<Offload>,
    large_keys: Option<Offload>,
}

impl Signers {
    /// From the worker's thread, whose core they inherit.
    pub(super) fn start(index: usize) -> Self {
        let start =
            |name| Offload::start(format!("{name}-{index}"), || sys::run_in_background(NICENESS, LONG_SLICE)).ok();
        Self { usual_keys: start("signer"), large_keys: start("slow-signer") }
    }
}

impl Server {
    /// Runs `sign` at the tenant's expense.
    pub(super) async fn sign<T: Send + 'static>(
        &self,
        tenant: &Tenant,
        cost: SigningCost,
        sign: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        if cost == SigningCost::Low {
            return Some(sign());
        }
        let signing = &tenant.signing;
        let is_lone =
            Instant::now().since(signing.last.get()) >= BURST_GAP && signing.one_at_a_time.available_permits() > 0;
        let permit = signing.one_at_a_time.clone().acquire_owned().await.ok()?;
        // With a usual key, a lone one is quicker on the worker, and on a full worker only a turn keeps to the weights.
        let is_full = self.shared.workers[self.index].pulse.is_full() && others_are_waiting();
        let thread = match cost {
            SigningCost::High => self.signers.borrow().large_keys.clone(),
            _ if is_lone || is_full => None,
            _ => self.signers.borrow().usual_keys.clone(),
        };
        signing.last.set(Instant::now());
        let signature = match thread {
            // The permit goes with the job, so a client that leaves makes no room for a second.
            Some(thread) => thread.run(&tenant.account, move || (sign(), permit)).await?.0,
            None => sign(),
        };
        signing.last.set(Instant::now());
        Some(signature)
    }

    /// For when the worker has moved to another core.
    pub(crate) fn restart_signers(&self) {
        self.signers.replace(Signers::start(self.index));
    }
}
