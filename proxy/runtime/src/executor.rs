//! Runs a thread's tasks in turns, and looks at its sockets in between.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crate::load::{FullFlag, Meter};
use crate::park::{Parker, Remote};
use crate::task_times::TaskTimes;
use crate::tasks::{TaskId, Tasks, Work};
use crate::turn_length::TurnLength;
use crate::wheel::Wheel;
use crate::{Account, Instant, Run, TurnEnd, reactor, turn};

/// Timers that one step fires or moves.
const TIMER_BATCH: usize = 256;
/// Turns that begin within this time share one look at the sockets, unless one of them runs out of time.
const TURNS_TOGETHER: Duration = Duration::from_micros(50);
/// The longest sleep, in ticks.
const MAX_SLEEP: u64 = 60_000;

pub struct Executor {
    parker: Parker,
    turn_length: TurnLength,
}

/// A handle on a task of this thread, which stays harmless after the task has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task(pub(crate) TaskId);

pub(crate) struct Local {
    pub(crate) tasks: Tasks,
    pub(crate) wheel: Wheel<TaskId>,
    pub(crate) meter: Meter,
    remote: Arc<Remote>,
}

thread_local! {
    static LOCAL: RefCell<Option<Local>> = const { RefCell::new(None) };
}

/// Starts a task that is charged to `account`, or with `None` a newcomer: one that has yet to learn its tenant.
pub fn spawn(account: Option<&Rc<Account>>, future: impl Future<Output = ()> + 'static) -> Task {
    let future = Box::pin(future);
    with_local(|local| {
        let account = account.unwrap_or(&local.tasks.newcomers).clone();
        let home = local.remote.clone();
        Task(local.tasks.insert(account, |id| Work { future, waker: Arc::new(TaskWaker { id, home }).into() }))
    })
}

pub fn current_task() -> Task {
    Task(turn::running().expect("called outside a task"))
}

/// Makes the current task the tenant's, bills it for the work so far, and waits for the tenant's turn.
pub async fn switch_account(account: &Rc<Account>) {
    let task = current_task();
    let mut moved = task.charge_to(account);
    poll_fn(|cx| {
        if std::mem::take(&mut moved) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    })
    .await;
}

/// How long the current task has had work and waited for its turn, since it began or was last reset.
pub fn turn_wait() -> Duration {
    try_with_local(|local| Some(local.tasks.times_of(turn::running()?)?.waited())).flatten().unwrap_or_default()
}

pub fn reset_turn_wait() {
    let task = current_task();
    with_tasks(|tasks| tasks.times_of(task.0).map(TaskTimes::reset_wait));
}

/// Makes the current task a newcomer again.
pub fn become_newcomer() {
    current_task().charge_to(&with_tasks(|tasks| tasks.newcomers.clone()));
}

/// Wakes every task of `account`, in bounded batches, so that each looks at its deadlines again.
pub fn wake_account(account: &Account) {
    account.last_sweep.set(with_tasks(Tasks::start_sweep));
}

pub fn wake_all() {
    with_tasks(|tasks| tasks.last_sweep_of_all = tasks.start_sweep());
}

impl Task {
    pub fn wake(self) {
        try_with_local(|local| local.tasks.wake(self.0));
    }

    pub fn waker(self) -> Waker {
        Arc::new(TaskWaker { id: self.0, home: with_local(|local| local.remote.clone()) }).into()
    }

    /// Drops the task at once, on its tenant's time. A task cannot cancel itself.
    pub fn cancel(self) {
        let Some((work, account)) = with_tasks(|tasks| tasks.remove(self.0)) else { return };
        let started = Instant::now();
        let _ = catch_unwind(AssertUnwindSafe(|| drop(work)));
        with_tasks(|tasks| tasks.bill(&account, Instant::now().since(started)));
    }

    /// For work that another task did on this one's behalf.
    pub fn add_to_bill(self, time: Duration) {
        with_tasks(|tasks| tasks.times_of(self.0).map(|times| times.add_to_bill(time)));
    }

    /// Returns whether that is a change.
    pub fn charge_to(self, account: &Rc<Account>) -> bool {
        let replaced = try_with_local(|local| {
            let current = local.tasks.account_of(self.0).filter(|current| !Rc::ptr_eq(current, account))?;
            Some(std::mem::replace(current, account.clone()))
        });
        replaced.flatten().is_some()
    }
}

impl Executor {
    /// Takes over the calling thread.
    pub fn new(full_flag: Arc<FullFlag>) -> io::Result<Self> {
        assert!(try_with_local(|_| ()).is_none(), "a thread has one executor");
        reactor::start()?;
        let parker = Parker::new()?;
        let now = turn::read_clock();
        LOCAL.set(Some(Local {
            tasks: Tasks::new(),
            wheel: Wheel::new(now.tick()),
            meter: Meter::new(full_flag, now),
            remote: parker.remote().clone(),
        }));
        Ok(Self { parker, turn_length: TurnLength::default() })
    }

    /// Runs the tasks until `main` is done, and then drops them. `main` is polled between turns, and is no task.
    pub fn run<T>(mut self, main: impl Future<Output = T>) -> T {
        let wakes = Arc::new(MainWaker { is_woken: AtomicBool::new(true), home: self.parker.remote().clone() });
        let (mut main, waker) = (pin!(main), Waker::from(wakes.clone()));
        loop {
            self.parker.take_remote_wakes(|id| Task(id).wake());
            if wakes.is_woken.load(Ordering::Relaxed)
                && wakes.is_woken.swap(false, Ordering::AcqRel)
                && let Poll::Ready(output) = main.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return output;
            }
            let has_more = self.step();
            if !has_more {
                let now = turn::cached_clock().tick();
                self.parker.wake_by(with_local(|local| local.wheel.next_event(now + MAX_SLEEP)), now);
            }
            reactor::look(!has_more);
        }
    }

    /// The work between two looks at the sockets. Returns whether more is waiting.
    fn step(&mut self) -> bool {
        let now = turn::read_clock();
        let (timers_finished, newcomers, awake_since) = with_local(|Local { tasks, wheel, meter, .. }| {
            let awake_since = meter.begin_step(now);
            tasks.awake_since = awake_since;
            tasks.wake_deferred_and_swept();
            (wheel.step(now.tick(), TIMER_BATCH, |id| tasks.wake(id)), tasks.newcomers.clone(), awake_since)
        });
        turn::read_clock();
        if !newcomers.ready.borrow().is_empty() {
            take_turn(&newcomers, &self.turn_length);
        }
        let last_start = turn::cached_clock() + TURNS_TOGETHER;
        while turn::cached_clock() < last_start
            && let Some(account) = with_tasks(|tasks| tasks.tenants.pop())
        {
            account.usage.borrow_mut().waited +=
                turn::cached_clock().since(account.waiting_since.get().max(awake_since));
            self.turn_length.note_turn(&account, turn::cached_clock());
            let end = take_turn(&account, &self.turn_length);
            with_tasks(|tasks| tasks.end_turn(account));
            if end == TurnEnd::Time {
                break;
            }
        }
        with_local(|Local { tasks, meter, .. }| {
            let has_more = !timers_finished || tasks.has_work();
            meter.end_step(turn::cached_clock(), has_more);
            has_more
        })
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        drop(LOCAL.take());
        reactor::stop();
    }
}

fn take_turn(account: &Account, length: &TurnLength) -> TurnEnd {
    let started = turn::cached_clock();
    turn::begin(account.budget().polls_per_turn, length.at(started));
    let end = loop {
        if account.ready.borrow().is_empty() {
            break TurnEnd::Idle;
        }
        if let Some(end) = turn::end() {
            break end;
        }
        poll_next(account);
    };
    account.usage.borrow_mut().count_turn(end);
    let now = turn::cached_clock();
    account.longest_run.borrow_mut().record(Run { time: now.since(started), work: turn::work() }, now);
    end
}

fn poll_next(account: &Account) {
    let Some((id, mut work)) = with_tasks(|tasks| tasks.start_next(account)) else { return };
    let (started, work_before) = (turn::cached_clock(), turn::work());
    turn::begin_poll(id);
    // A panic ends this task alone; the panic hook has reported it.
    let outcome = catch_unwind(AssertUnwindSafe(|| work.future.as_mut().poll(&mut Context::from_waker(&work.waker))));
    let unfinished = if matches!(outcome, Ok(Poll::Pending)) {
        Some(work)
    } else {
        let _ = catch_unwind(AssertUnwindSafe(|| drop(work)));
        None
    };
    turn::end_poll();
    let poll = Run { time: turn::read_clock().since(started), work: turn::work() - work_before };
    with_tasks(|tasks| tasks.stop(id, unfinished, poll, account));
}

struct TaskWaker {
    id: TaskId,
    home: Arc<Remote>,
}

struct MainWaker {
    is_woken: AtomicBool,
    home: Arc<Remote>,
}

impl Wake for MainWaker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::Release);
        self.home.end_sleep();
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let at_home = try_with_local(|local| Arc::ptr_eq(&local.remote, &self.home).then(|| local.tasks.wake(self.id)));
        if at_home.flatten().is_none() {
            self.home.wake(self.id);
        }
    }
}

/// For destructors and wakers, which may outlive the executor.
#[inline]
pub(crate) fn try_with_local<T>(action: impl FnOnce(&mut Local) -> T) -> Option<T> {
    LOCAL.try_with(|local| local.borrow_mut().as_mut().map(action)).ok().flatten()
}

#[inline]
pub(crate) fn with_local<T>(action: impl FnOnce(&mut Local) -> T) -> T {
    try_with_local(action).expect("this thread has no executor")
}

pub(crate) fn with_tasks<T>(action: impl FnOnce(&mut Tasks) -> T) -> T {
    with_local(|local| action(&mut local.tasks))
}
