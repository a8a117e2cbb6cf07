//! The sample backend as a program: `origin NAME` serves port 8080, and 8443 over TLS, and stops gracefully.

use std::time::Duration;

use evenkeel_e2e::certificates::Authority;
use evenkeel_e2e::origin::Origin;
use tokio::signal::unix::{SignalKind, signal};

/// Kubernetes signals a pod and withdraws its endpoint at the same time, so a graceful one goes on accepting a while.
const WITHDRAWAL: Duration = Duration::from_secs(3);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let name = std::env::args().nth(1).unwrap_or_default();
    let acceptor = Authority::default().issue("origin.test").acceptor();
    let _secure = Origin::start_on(&format!("{name} over TLS"), "0.0.0.0:8443", Some(acceptor)).await;
    let origin = Origin::start_on(&name, "0.0.0.0:8080", None).await;
    terminate.recv().await;
    tokio::time::sleep(WITHDRAWAL).await;
    origin.stop().await;
    Ok(())
}
