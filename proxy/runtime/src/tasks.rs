//! A worker's tasks, and the queues that they wait in. Nothing here runs a task.

use std::num::NonZeroU64;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use slab::Slab;

use crate::fair::FairQueue;
use crate::task_times::TaskTimes;
use crate::{Account, Budget, Instant, Run, turn};

/// Tasks that one step of a sweep looks at.
const SWEEP_BATCH: usize = 256;
/// Tasks that go before one that steps aside or takes a shortcut. With many more, its data would have left the
/// processor's caches by its turn.
const BATCH: usize = 64;
/// A poll is timed by the wall clock, which bills a preemption to whoever was running, so none costs more than this.
const MAX_POLL_BILL: Duration = Duration::from_millis(5);

/// Of a task's id. Descriptors, and the streams on them, bound a worker's tasks to far fewer.
const SLOT_BITS: u32 = 24;

pub(crate) struct Tasks {
    slots: Slab<Slot>,
    spawned: u64,
    pub(crate) tenants: FairQueue<Rc<Account>>,
    /// Tasks that have yet to learn their tenant. They are never in `tenants`.
    pub(crate) newcomers: Rc<Account>,
    /// To be woken once the sockets have been looked at again.
    deferred: Vec<TaskId>,
    /// The running task, if it is to rejoin its queue at the very front.
    pub(crate) goes_first: Option<TaskId>,
    sweeps: u64,
    /// The last sweep that is to wake every task.
    pub(crate) last_sweep_of_all: u64,
    sweep_cursor: usize,
    sweep_span: usize,
    sweep_left: usize,
    /// The clock that noted the start of a wait may have been read before a sleep, which ended then.
    pub(crate) awake_since: Instant,
}

/// A slot, and above it a serial number, which comes round again after a million million tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TaskId(NonZeroU64);

/// The parts of a task that leave its slot while it is polled.
pub(crate) struct Work {
    pub(crate) future: Pin<Box<dyn Future<Output = ()>>>,
    pub(crate) waker: Waker,
}

/// A task steps aside once each time that it comes through the whole queue, so it cannot keep to the front.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Aside {
    NotYet,
    Now,
    Done,
}

/// Likewise, it may have one wake-up served early.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shortcut {
    Earned,
    Claimed,
    Spent,
}

struct Slot {
    id: TaskId,
    work: Option<Work>,
    account: Rc<Account>,
    woken: bool,
    aside: Aside,
    shortcut: Shortcut,
    swept: u64,
    queued: Instant,
    times: TaskTimes,
}

impl TaskId {
    fn new(slot: usize, serial: u64) -> Self {
        assert!(slot < (1 << SLOT_BITS) - 1, "too many tasks");
        Self(NonZeroU64::MIN.saturating_add(serial << SLOT_BITS | slot as u64))
    }

    #[inline]
    fn slot(self) -> usize {
        (self.0.get() - 1) as usize & ((1 << SLOT_BITS) - 1)
    }
}

impl Tasks {
    pub(crate) fn new() -> Self {
        Self {
            slots: Slab::new(),
            spawned: 0,
            tenants: FairQueue::new(),
            newcomers: Account::new(Budget { weight: 1, polls_per_turn: u32::MAX }),
            deferred: Vec::new(),
            goes_first: None,
            sweeps: 0,
            last_sweep_of_all: 0,
            sweep_cursor: 0,
            sweep_span: 0,
            sweep_left: 0,
            awake_since: Instant::default(),
        }
    }

    pub(crate) fn insert(&mut self, account: Rc<Account>, work: impl FnOnce(TaskId) -> Work) -> TaskId {
        self.spawned += 1;
        let id = TaskId::new(self.slots.vacant_key(), self.spawned);
        let (work, swept) = (Some(work(id)), self.sweeps);
        self.slots.insert(Slot {
            id,
            work,
            account,
            woken: false,
            aside: Aside::NotYet,
            shortcut: Shortcut::Earned,
            swept,
            queued: Instant::default(),
            times: TaskTimes::default(),
        });
        self.wake(id);
        id
    }

    pub(crate) fn wake(&mut self, id: TaskId) {
        let Some(slot) = self.slot(id) else { return };
        // A running task is queued when its poll ends, by which time it may have changed tenant.
        if !std::mem::replace(&mut slot.woken, true) && slot.work.is_some() {
            let is_claimed = slot.shortcut == Shortcut::Claimed;
            self.enqueue(id, is_claimed);
        }
    }

    pub(crate) fn defer(&mut self, id: TaskId) {
        self.deferred.push(id);
    }

    /// Returns whether the running task is to let others go first. It then rejoins its queue near the front.
    pub(crate) fn step_aside(&mut self, running: TaskId) -> bool {
        let Some(slot) = self.slots.get_mut(running.slot()) else { return false };
        let has_company = !Rc::ptr_eq(&slot.account, &self.newcomers) && !slot.account.ready.borrow().is_empty();
        if slot.aside == Aside::NotYet && has_company {
            slot.aside = Aside::Now;
        }
        slot.aside == Aside::Now
    }

    pub(crate) fn claim_shortcut(&mut self, running: TaskId) {
        if let Some(slot) = self.slot(running).filter(|slot| slot.shortcut == Shortcut::Earned) {
            slot.shortcut = Shortcut::Claimed;
        }
    }

    pub(crate) fn grant_shortcut(&mut self, running: TaskId) {
        if let Some(slot) = self.slot(running) {
            slot.shortcut = Shortcut::Claimed;
        }
    }

    pub(crate) fn account_of(&mut self, id: TaskId) -> Option<&mut Rc<Account>> {
        self.slot(id).map(|slot| &mut slot.account)
    }

    pub(crate) fn times_of(&mut self, id: TaskId) -> Option<&mut TaskTimes> {
        self.slot(id).map(|slot| &mut slot.times)
    }

    /// Takes the next task of `account` out to be polled.
    pub(crate) fn start_next(&mut self, account: &Account) -> Option<(TaskId, Work)> {
        let id = account.ready.borrow_mut().pop_front()?;
        let awake_since = self.awake_since;
        // It may have been cancelled while it waited.
        let slot = self.slot(id)?;
        slot.woken = false;
        slot.times.add_wait(turn::cached_clock().since(slot.queued.max(awake_since)));
        let work = slot.work.take()?;
        Some((id, work))
    }

    /// Takes a task out for good, unless it is the one that is running.
    pub(crate) fn remove(&mut self, id: TaskId) -> Option<(Work, Rc<Account>)> {
        let work = self.slot(id)?.work.take()?;
        Some((work, self.slots.remove(id.slot()).account))
    }

    pub(crate) fn bill(&self, account: &Account, time: Duration) {
        account.usage.borrow_mut().time += time;
        self.tenants.charge(account.as_ref(), time);
    }

    /// Bills a poll, and puts the task back unless it has finished.
    pub(crate) fn stop(&mut self, id: TaskId, work: Option<Work>, poll: Run, turn_of: &Account) {
        let was_newcomer = std::ptr::eq(turn_of, &*self.newcomers);
        let slot = &mut self.slots[id.slot()];
        slot.times.add_to_bill(poll.time.min(MAX_POLL_BILL));
        if was_newcomer {
            slot.times.note_newcomer_poll(poll);
        }
        if !Rc::ptr_eq(&slot.account, &self.newcomers) {
            if was_newcomer {
                slot.account.longest_run.borrow_mut().record(slot.times.take_longest_poll(), turn::cached_clock());
            }
            let time = slot.times.take_bill();
            self.bill(&self.slots[id.slot()].account, time);
        }
        let slot = &mut self.slots[id.slot()];
        slot.work = work;
        let goes_early = slot.aside == Aside::Now;
        slot.aside = if goes_early { Aside::Done } else { Aside::NotYet };
        if slot.work.is_none() {
            self.slots.remove(id.slot());
        } else if slot.woken {
            self.enqueue(id, goes_early);
        }
        self.goes_first = None;
    }

    pub(crate) fn end_turn(&mut self, account: Rc<Account>) {
        let more = !account.ready.borrow().is_empty();
        account.scheduled.set(more);
        if more {
            account.waiting_since.set(turn::cached_clock());
            self.tenants.push(account);
        }
    }

    /// Starts a lap over all tasks, and returns its number.
    pub(crate) fn start_sweep(&mut self) -> u64 {
        self.sweeps += 1;
        self.sweep_span = self.slots.capacity();
        self.sweep_left = self.sweep_span;
        self.sweeps
    }

    pub(crate) fn wake_deferred_and_swept(&mut self) {
        while let Some(id) = self.deferred.pop() {
            self.wake(id);
        }
        for _ in 0..self.sweep_left.min(SWEEP_BATCH) {
            self.sweep_left -= 1;
            self.sweep_cursor = (self.sweep_cursor + 1) % self.sweep_span;
            if let Some(slot) = self.slots.get_mut(self.sweep_cursor)
                && std::mem::replace(&mut slot.swept, self.sweeps)
                    < slot.account.last_sweep.get().max(self.last_sweep_of_all)
            {
                let id = slot.id;
                self.wake(id);
            }
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.tenants.is_empty()
            || !self.newcomers.ready.borrow().is_empty()
            || !self.deferred.is_empty()
            || self.sweep_left > 0
    }

    fn enqueue(&mut self, id: TaskId, goes_early: bool) {
        let slot = &mut self.slots[id.slot()];
        slot.queued = turn::cached_clock();
        slot.shortcut = match slot.shortcut {
            _ if !goes_early => Shortcut::Earned,
            Shortcut::Claimed => Shortcut::Spent,
            unchanged => unchanged,
        };
        let account = &slot.account;
        match &mut *account.ready.borrow_mut() {
            ready if self.goes_first == Some(id) => ready.push_front(id),
            ready if goes_early && ready.len() > BATCH => ready.insert(BATCH, id),
            ready => ready.push_back(id),
        }
        if !Rc::ptr_eq(account, &self.newcomers) && !account.scheduled.replace(true) {
            account.waiting_since.set(turn::cached_clock());
            if goes_early { self.tenants.push_early(account.clone()) } else { self.tenants.push(account.clone()) }
        }
    }

    fn slot(&mut self, id: TaskId) -> Option<&mut Slot> {
        self.slots.get_mut(id.slot()).filter(|slot| slot.id == id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_awaited_answer_goes_ahead_of_other_tenants_only_if_they_stand_nearly_level() {
        for (microseconds_used, awaits_answer, goes_first) in [(30, true, true), (30, false, false), (300, true, false)]
        {
            let mut tasks = Tasks::new();
            let [asking, _] = [(); 2].map(|()| {
                let work = |_| Work { future: Box::pin(std::future::pending()), waker: Waker::noop().clone() };
                let account = Account::new(Budget { weight: 100, polls_per_turn: 1 });
                // Uses up its credit, as a busy tenant has.
                tasks.bill(&account, Duration::from_millis(1));
                tasks.insert(account, work)
            });
            let account = tasks.tenants.pop().unwrap();
            let (_, work) = tasks.start_next(&account).unwrap();
            if awaits_answer {
                tasks.claim_shortcut(asking);
            }
            tasks.stop(asking, Some(work), Run { time: Duration::from_micros(microseconds_used), work: 0 }, &account);
            tasks.end_turn(account.clone());
            tasks.wake(asking);
            assert_eq!(Rc::ptr_eq(&tasks.tenants.pop().unwrap(), &account), goes_first);
        }
    }
}
