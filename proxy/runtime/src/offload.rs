//! Threads beside a worker, for work that cannot be paused. There the kernel pauses it instead.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::oneshot;

use crate::{Account, spawn};

type Job = Box<dyn FnOnce() + Send>;

/// The threads end when the last copy is dropped. They begin jobs in order, so callers bound each tenant's.
#[derive(Clone)]
pub struct Offload(mpsc::Sender<Job>);

impl Offload {
    /// Each thread inherits the caller's cores, and begins with `set_up`.
    pub fn start(name: &str, threads: usize, set_up: fn()) -> io::Result<Self> {
        let (jobs, inbox) = mpsc::channel::<Job>();
        // Only these threads take the lock, so a worker never waits for it.
        let inbox = Arc::new(tokio::sync::Mutex::new(inbox));
        for _ in 0..threads {
            let inbox = inbox.clone();
            std::thread::Builder::new().name(name.to_owned()).spawn(move || {
                set_up();
                let next = || inbox.blocking_lock().recv();
                while let Ok(job) = next() {
                    let _ = catch_unwind(AssertUnwindSafe(job));
                }
            })?;
        }
        Ok(Self(jobs))
    }

    /// Runs `work`, and bills `account` for it even if the caller has gone by then. `None` if it panicked.
    pub async fn run<T: Send + 'static>(
        &self,
        account: &Rc<Account>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        let (finish, finished) = oneshot::channel();
        let job = move || {
            let started = thread_time();
            let outcome = work();
            let _ = finish.send((outcome, thread_time().saturating_sub(started)));
        };
        self.0.send(Box::new(job)).ok()?;
        let payer = account.clone();
        spawn(Some(account), async move {
            if let Ok((outcome, took)) = finished.await {
                payer.bill(took);
                let _ = answer.send(outcome);
            }
        });
        answered.await.ok()
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
