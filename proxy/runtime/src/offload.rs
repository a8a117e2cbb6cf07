//! Threads beside a worker, for work that cannot be paused. There the kernel pauses it instead.
//!
//! The threads are meant to yield to the worker at once. So that they still run when it is full, it leaves them the
//! core for the length of each turn of the tenant whose job it is. The weights then hold for this work too.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Duration;

use rustix::thread::nanosleep;
use rustix::time::{ClockId, Timespec, clock_gettime};
use tokio::sync::{Semaphore, oneshot};

use crate::executor::with_local;
use crate::turn_length::LONG_TURN;
use crate::{Account, Deadline, Instant, Timer, spawn};

/// How often a job's task looks whether the worker has become full.
const LOOK_EVERY: Duration = Duration::from_millis(5);

type Job = Box<dyn FnOnce() + Send>;

/// The threads end when the last copy is dropped. Jobs get them in order, so callers bound each tenant's.
#[derive(Clone)]
pub struct Offload {
    /// Only the one that gets a job is woken. With two that want the core, the kernel may pass the worker over.
    idle: Rc<RefCell<Vec<mpsc::Sender<Job>>>>,
    permits: Arc<Semaphore>,
}

impl Offload {
    /// Each thread inherits the caller's cores, and begins with `set_up`.
    pub fn start(name: &str, threads: usize, set_up: fn()) -> io::Result<Self> {
        let mut idle = Vec::new();
        for _ in 0..threads {
            let (jobs, inbox) = mpsc::channel::<Job>();
            std::thread::Builder::new().name(name.to_owned()).spawn(move || {
                set_up();
                for job in inbox {
                    let _ = catch_unwind(AssertUnwindSafe(job));
                }
            })?;
            idle.push(jobs);
        }
        Ok(Self { idle: Rc::new(idle.into()), permits: Arc::new(Semaphore::new(threads)) })
    }

    /// Runs `work`, and bills `account` for it even if the caller has gone by then. `None` if it panicked.
    pub async fn run<T: Send + 'static>(
        &self,
        account: &Rc<Account>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let permit = self.permits.clone().acquire_owned().await.ok()?;
        let thread = self.idle.borrow_mut().pop()?;
        let (finish, finished) = oneshot::channel();
        let job = move || {
            let started = thread_time();
            let outcome = work();
            let _ = finish.send((outcome, thread_time().saturating_sub(started)));
        };
        let (answer, answered) = oneshot::channel();
        let (idle, billed) = (self.idle.clone(), account.clone());
        spawn(Some(account), async move {
            let _ = thread.send(Box::new(job));
            let (finished, paid) = lend_turns_until(finished).await;
            idle.borrow_mut().push(thread);
            drop(permit);
            if let Some((outcome, took)) = finished {
                billed.bill(took.saturating_sub(paid));
                let _ = answer.send(outcome);
            }
        });
        answered.await.ok()
    }
}

/// With the time that was lent, which has been billed as any turn is.
async fn lend_turns_until<T>(mut finished: oneshot::Receiver<T>) -> (Option<T>, Duration) {
    let (mut lent, mut timer) = (Duration::ZERO, Timer::default());
    let outcome = poll_fn(|cx| {
        if let Poll::Ready(outcome) = Pin::new(&mut finished).poll(cx) {
            return Poll::Ready(outcome.ok());
        }
        if with_local(|local| local.meter.is_full() && local.tasks.has_work()) {
            let started = Instant::now();
            let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: LONG_TURN.subsec_nanos().into() });
            lent += Instant::now().since(started);
            cx.waker().wake_by_ref();
        } else if timer.has_expired(Deadline::new(Instant::recent() + LOOK_EVERY, Duration::ZERO)) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await;
    (outcome, lent)
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
