//! The noisy tenant: its clients and its origin, on a thread that yields to the quiet tenant's.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::canned;
use crate::machine::{Priority, set_priority};
use crate::neighbour::Neighbour;
use crate::target::Target;

/// Connections are opened at this pace, so that no listener's queue overflows.
const OPENED_EACH_MILLISECOND: usize = 5;
/// The kernel may not preempt a call that gathers events. With tokio's 1,024, the quiet client waits a millisecond.
const EVENTS_AT_ONCE: usize = 64;

/// Runs until it is dropped.
pub(crate) struct Flood {
    tally: Arc<Tally>,
    running: Option<(oneshot::Sender<()>, JoinHandle<Result<()>>)>,
}

#[derive(Default)]
struct Tally {
    done: AtomicU64,
    errors: AtomicU64,
}

impl Flood {
    /// Returns when every client has started.
    pub(crate) async fn start(
        neighbour: Neighbour,
        connections: usize,
        target: Target,
        origin: &std::net::TcpListener,
    ) -> Result<Self> {
        let (tally, origin) = (Arc::new(Tally::default()), origin.try_clone()?);
        let ((stop, stopped), (started, has_started)) = (oneshot::channel(), oneshot::channel());
        let shared = tally.clone();
        let thread = std::thread::spawn(move || {
            set_priority(Priority::Last)?;
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.max_io_events_per_tick(EVENTS_AT_ONCE).enable_all().build()?.block_on(async {
                let address = origin.local_addr()?;
                tokio::spawn(canned::serve(origin));
                neighbour.prepare(&target, address).await.context("the neighbour's objects are not served")?;
                for index in 0..connections {
                    let (target, tally) = (target.clone(), shared.clone());
                    tokio::spawn(async move {
                        sleep(Duration::from_millis((index / OPENED_EACH_MILLISECOND) as u64)).await;
                        loop {
                            let count = |amount| _ = tally.done.fetch_add(amount as u64, Ordering::Relaxed);
                            let _ = neighbour.act(&target, count).await;
                            tally.errors.fetch_add(1, Ordering::Relaxed);
                            sleep(Duration::from_millis(10)).await;
                        }
                    });
                }
                sleep(Duration::from_millis((connections / OPENED_EACH_MILLISECOND) as u64)).await;
                let _ = started.send(());
                let _ = stopped.await;
                Ok(())
            })
        });
        if has_started.await.is_err() {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            bail!("the flood did not start");
        }
        Ok(Self { tally, running: Some((stop, thread)) })
    }

    pub(crate) fn done(&self) -> f64 {
        self.tally.done.load(Ordering::Relaxed) as f64
    }

    pub(crate) fn errors(&self) -> u64 {
        self.tally.errors.load(Ordering::Relaxed)
    }
}

impl Drop for Flood {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
