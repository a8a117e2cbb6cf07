//! What is left of the turn in progress.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::executor::with_tasks;
use crate::tasks::TaskId;
use crate::{Instant, TurnEnd};

/// The counted work that ends a turn. A unit is about a nanosecond, or a byte that is looked at once.
pub const TURN_WORK: usize = 100_000;

struct Turn {
    polls_left: Cell<u32>,
    work: Cell<usize>,
    ends: Cell<Instant>,
    /// The latest reading of the clock, so never ahead of it.
    now: Cell<Instant>,
    refused: Cell<bool>,
    is_stepping_aside: Cell<bool>,
    has_done_operation: Cell<bool>,
    is_first_poll: Cell<bool>,
    running: Cell<Option<TaskId>>,
}

thread_local! {
    static TURN: Turn = const {
        Turn {
            polls_left: Cell::new(0),
            work: Cell::new(0),
            ends: Cell::new(Instant::from_nanos(0)),
            now: Cell::new(Instant::from_nanos(0)),
            refused: Cell::new(false),
            is_stepping_aside: Cell::new(false),
            has_done_operation: Cell::new(false),
            is_first_poll: Cell::new(false),
            running: Cell::new(None),
        }
    };
}

/// Runs one socket operation if the turn has room for it. Otherwise the task goes to the back of its tenant's queue.
///
/// An operation that is itself pending costs nothing; else a task that reads before it writes could never write.
#[inline]
pub fn poll_operation<T>(cx: &mut Context<'_>, operation: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
    ready!(poll_turn(cx));
    let outcome = operation(cx);
    if outcome.is_ready() {
        TURN.with(|turn| {
            turn.polls_left.set(turn.polls_left.get().saturating_sub(1));
            // Most polls have one operation, and the clock is read when they end.
            if turn.has_done_operation.replace(true) {
                turn.now.set(Instant::now());
            }
        });
    }
    outcome
}

/// Ready if the turn has room for an operation, and uses none of it.
#[inline]
pub fn poll_turn(cx: &mut Context<'_>) -> Poll<()> {
    if end().is_some() { refuse(cx) } else { Poll::Ready(()) }
}

/// Waits until the turn has room, and counts `units` of work that is about to be done.
///
/// For work whose size a client or a tenant sets. Each piece should stay below [`TURN_WORK`].
pub async fn spend(units: usize) {
    poll_fn(|cx| poll_spend(cx, units)).await;
}

#[inline]
pub fn poll_spend(cx: &mut Context<'_>, units: usize) -> Poll<()> {
    poll_turn(cx).map(|()| count_work(units))
}

/// For work that has been done, or cannot wait.
#[inline]
pub fn count_work(units: usize) {
    TURN.with(|turn| turn.work.set(turn.work.get().saturating_add(units)));
}

/// To be passed before work that cannot pause, and may outlast a turn. Unless the turn has just begun, it ends, and the
/// task begins its tenant's next one. So other tenants wait for a turn or for this work, but not for both.
pub fn poll_own_turn(cx: &mut Context<'_>) -> Poll<()> {
    let Some(task) = running().filter(|_| !TURN.with(|turn| turn.is_first_poll.get())) else { return Poll::Ready(()) };
    TURN.with(|turn| turn.ends.set(turn.now.get()));
    with_tasks(|tasks| tasks.goes_first = Some(task));
    refuse(cx)
}

/// Whether [`poll_own_turn`] has held the current task back. It must not spend that turn on something else.
pub fn is_waiting_for_own_turn() -> bool {
    with_tasks(|tasks| tasks.goes_first.is_some())
}

/// To be passed before a short write. It lets a few more of the tenant's tasks get as far as their own.
///
/// Writes in a row cost less than writes spread between other work: the kernel's code stays in the processor's
/// caches, and a reader on another core is woken once for several.
pub fn poll_gather(cx: &mut Context<'_>) -> Poll<()> {
    if !running().is_some_and(|task| with_tasks(|tasks| tasks.step_aside(task))) {
        return Poll::Ready(());
    }
    TURN.with(|turn| turn.is_stepping_aside.set(true));
    refuse(cx)
}

/// Whether [`poll_gather`] has held the current task back. It will be polled again shortly, and not held back then, so
/// it need not see to its timeouts now.
#[inline]
pub fn is_stepping_aside() -> bool {
    TURN.with(|turn| turn.is_stepping_aside.get())
}

/// Has the current task run soon after it is next woken, ahead of most of its own tenant's queue, and of tenants
/// that have used nearly as much time.
///
/// For a task that waits for an answer. When a tenant has a backlog, finishing requests before starting more keeps few
/// in flight, so their buffers and backend sockets stay in the processor's caches.
pub fn expect_answer() {
    if let Some(task) = running() {
        with_tasks(|tasks| tasks.claim_shortcut(task));
    }
}

/// Like [`expect_answer`], however recently the task has gone ahead. It must do little then, and go to the back.
pub fn ask_for_early_look() {
    if let Some(task) = running() {
        with_tasks(|tasks| tasks.grant_shortcut(task));
    }
}

fn refuse<T>(cx: &mut Context<'_>) -> Poll<T> {
    TURN.with(|turn| turn.refused.set(true));
    cx.waker().wake_by_ref();
    Poll::Pending
}

pub(crate) fn begin(polls: u32, length: Duration) {
    TURN.with(|turn| {
        turn.polls_left.set(polls.max(1));
        turn.work.set(0);
        turn.is_first_poll.set(true);
        turn.ends.set(turn.now.get() + length);
    });
}

#[inline]
pub(crate) fn end() -> Option<TurnEnd> {
    TURN.with(|turn| {
        if turn.polls_left.get() == 0 {
            Some(TurnEnd::Polls)
        } else {
            (turn.now.get() >= turn.ends.get() || turn.work.get() >= TURN_WORK).then_some(TurnEnd::Time)
        }
    })
}

/// Counted so far in this turn.
pub(crate) fn work() -> usize {
    TURN.with(|turn| turn.work.get())
}

pub(crate) fn begin_poll(task: TaskId) {
    TURN.with(|turn| {
        turn.refused.set(false);
        turn.is_stepping_aside.set(false);
        turn.has_done_operation.set(false);
        turn.running.set(Some(task));
    });
}

pub(crate) fn end_poll() {
    TURN.with(|turn| {
        turn.running.set(None);
        turn.is_first_poll.set(false);
    });
}

#[inline]
pub(crate) fn running() -> Option<TaskId> {
    TURN.with(|turn| turn.running.get())
}

/// Whether the task being polled was kept from its socket.
pub(crate) fn refused() -> bool {
    TURN.with(|turn| turn.refused.get())
}

pub(crate) fn read_clock() -> Instant {
    let now = Instant::now();
    TURN.with(|turn| turn.now.set(now));
    now
}

#[inline]
pub(crate) fn cached_clock() -> Instant {
    TURN.with(|turn| turn.now.get())
}
