//! The sample backend as a program: `origin NAME` serves port 8080, and stops gracefully.

use std::time::Duration;

use evenkeel_e2e::origin::Origin;
use tokio::signal::unix::{SignalKind, signal};

/// Kubernetes signals a pod and withdraws its endpoint at the same time, so a graceful one goes on accepting a while.
const WITHDRAWAL: Duration = Duration::from_secs(3);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let origin = Origin::start_on(&std::env::args().nth(1).unwrap_or_default(), "0.0.0.0:8080", None).await;
    terminate.recv().await;
    tokio::time::sleep(WITHDRAWAL).await;
    origin.stop().await;
    Ok(())
}
