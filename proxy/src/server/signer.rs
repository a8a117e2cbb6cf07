//! Whether a handshake's signature is made on the worker or beside it. With RSA it takes ten turns' worth or far more.

use std::time::Duration;

use evenkeel_runtime::{Instant, others_are_waiting};

use super::Server;
use crate::net::tls::SigningCost;
use crate::tenant::Tenant;

/// A signature that follows the end of its tenant's last by less than this is part of a burst.
const BURST_GAP: Duration = Duration::from_millis(10);

impl Server {
    /// Runs `sign` at the tenant's expense.
    pub(super) async fn sign<T: Send + 'static>(
        &self,
        tenant: &Tenant,
        cost: SigningCost,
        sign: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        match cost {
            SigningCost::Low => return Some(sign()),
            SigningCost::High => return tenant.offload(sign).await,
            SigningCost::Medium => {}
        }
        // A lone one is quicker on the worker, and on a full worker only a turn keeps to the weights.
        let is_lone = Instant::now().since(tenant.last_signature.get()) >= BURST_GAP && !tenant.has_offloaded_job();
        let is_full = self.shared.workers[self.index].pulse.is_full() && others_are_waiting();
        let signature = if is_lone || is_full { sign() } else { tenant.offload(sign).await? };
        tenant.last_signature.set(Instant::now());
        Some(signature)
    }
}
