use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use crate::executor::{try_with_local, with_local, with_tasks};
use crate::tasks::TaskId;
use crate::wheel::Key;
use crate::{Deadline, Instant, turn};

/// A task's one timer.
///
/// It holds no deadline of its own. The task works its earliest one out whenever its work is pending, from the start
/// times and the timeouts of that moment, so a new timeout applies as soon as the task is woken.
#[derive(Default)]
pub struct Timer {
    armed: Option<Armed>,
    /// The deadline that was last found to have passed, or the start of the clock.
    overdue: Instant,
    one_thread: PhantomData<*const ()>,
}

struct Armed {
    key: Key,
    deadline: Deadline,
    /// The deadline, rounded.
    expires: Instant,
    task: TaskId,
}

impl Timer {
    /// Whether `deadline` has passed with the work still pending. If not, the current task will be woken by then.
    ///
    /// Call it after trying the work. Waiting for a turn is not idleness: before a deadline counts, the sockets are
    /// looked at once more, and every task of the tenant that they wake runs first.
    #[inline]
    pub fn has_expired(&mut self, deadline: Deadline) -> bool {
        // A deadline that moves back leaves the timer alone: the task is woken early once, and arms it again.
        let is_covered = self.armed.as_ref().is_some_and(|armed| {
            armed.deadline <= deadline && turn::cached_clock() < armed.expires && turn::running() == Some(armed.task)
        });
        !is_covered && self.arm_or_confirm(deadline)
    }

    #[inline]
    fn arm_or_confirm(&mut self, deadline: Deadline) -> bool {
        let (task, tick) = (turn::running().expect("called outside a task"), deadline.tick());
        let expires = Instant::of_tick(tick);
        // The cached clock may lag, and so can never make this early.
        if expires <= turn::cached_clock() {
            return self.confirm(task, expires);
        }
        self.armed = Some(Armed { key: with_local(|local| local.wheel.insert(tick, task)), deadline, expires, task });
        false
    }

    #[cold]
    fn confirm(&mut self, task: TaskId, expired_at: Instant) -> bool {
        let is_confirmed = std::mem::replace(&mut self.overdue, expired_at) == expired_at && !turn::refused();
        if !is_confirmed {
            with_tasks(|tasks| tasks.defer(task));
        }
        is_confirmed
    }

    /// Runs `work` until it finishes, or until the deadline, which is asked for anew each time the work is pending.
    pub async fn limit<T>(
        &mut self,
        mut deadline: impl FnMut() -> Option<Deadline>,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending if deadline().is_some_and(|deadline| self.has_expired(deadline)) => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        })
        .await
    }

    pub async fn sleep(&mut self, duration: Duration) {
        let deadline = Deadline::new(Instant::now() + duration, Duration::ZERO);
        self.limit(|| Some(deadline), std::future::pending::<()>()).await;
    }
}

impl Drop for Armed {
    fn drop(&mut self) {
        try_with_local(|local| local.wheel.cancel(self.key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Executor, spawn};

    fn in_a_task(test: impl Future<Output = ()> + 'static) {
        Executor::new(Default::default()).unwrap().run(async {
            let (finish, finished) = tokio::sync::oneshot::channel();
            spawn(None, async {
                test.await;
                finish.send(()).unwrap();
            });
            finished.await.expect("the task panicked");
        });
    }

    fn after(seconds: u64) -> Deadline {
        Deadline::new(Instant::now() + Duration::from_secs(seconds), Duration::from_millis(10))
    }

    fn timers() -> usize {
        with_local(|local| local.wheel.len())
    }

    #[test]
    fn work_that_is_ready_arms_nothing() {
        in_a_task(async {
            let mut timer = Timer::default();
            assert_eq!(timer.limit(|| Some(after(60)), async { 7 }).await, Some(7));
            assert_eq!(timers(), 0);
        });
    }

    #[test]
    fn only_an_earlier_deadline_touches_the_wheel_and_dropping_frees_the_timer() {
        in_a_task(async {
            let mut timer = Timer::default();
            let keys = [60, 90, 30].map(|seconds| {
                assert!(!timer.has_expired(after(seconds)));
                timer.armed.as_ref().unwrap().key
            });
            assert!(keys[0] == keys[1] && keys[1] != keys[2]);
            assert_eq!(timers(), 1);
            drop(timer);
            assert_eq!(timers(), 0);
        });
    }

    #[test]
    fn a_deadline_that_moved_back_still_expires_and_not_early() {
        in_a_task(async {
            let (mut timer, start) = (Timer::default(), Instant::now());
            timer.has_expired(Deadline::new(start + Duration::from_millis(5), Duration::ZERO));
            timer.sleep(Duration::from_millis(30)).await;
            assert!(Instant::now().since(start) >= Duration::from_millis(30));
        });
    }
}
