//! A thread beside a worker, for work that cannot be paused. There the kernel pauses it instead.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::oneshot;

use crate::{Account, spawn};

type Job = Box<dyn FnOnce() + Send>;

/// The thread ends when the last copy is dropped. It does its jobs in order, so callers bound each tenant's.
#[derive(Clone)]
pub struct Offload(mpsc::Sender<Job>);

impl Offload {
    /// The thread inherits the caller's cores, and begins with `set_up`.
    pub fn start(name: String, set_up: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let (jobs, inbox) = mpsc::channel::<Job>();
        std::thread::Builder::new().name(name).spawn(move || {
            set_up();
            for job in inbox {
                let _ = catch_unwind(AssertUnwindSafe(job));
            }
        })?;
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
