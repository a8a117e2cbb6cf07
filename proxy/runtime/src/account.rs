use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use crate::executor::{try_with_local, with_tasks};
use crate::fair::Share;
use crate::run::LongestRun;
use crate::tasks::TaskId;
use crate::{Instant, Run};

/// One tenant on one worker: its budget, its run queue and what it has used.
pub struct Account {
    share: Share,
    budget: Cell<Budget>,
    pub(crate) usage: RefCell<Usage>,
    pub(crate) longest_run: RefCell<LongestRun>,
    pub(crate) ready: RefCell<VecDeque<TaskId>>,
    /// Waiting for a turn, or taking one.
    pub(crate) scheduled: Cell<bool>,
    pub(crate) waiting_since: Cell<Instant>,
    /// The last sweep that is to wake this account's tasks.
    pub(crate) last_sweep: Cell<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub weight: u32,
    /// Socket operations in one turn, for all of the account's tasks together.
    pub polls_per_turn: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub time: Duration,
    /// With work to do, and not its turn.
    pub waited: Duration,
    /// Of the last minute or two.
    pub longest_run: Run,
    turns: [u64; TurnEnd::ALL.len()],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnEnd {
    /// No task had anything more to do.
    Idle,
    Polls,
    /// Its time was up, by the clock or by the work counted.
    Time,
}

impl Account {
    pub fn new(budget: Budget) -> Rc<Self> {
        Rc::new(Self {
            share: Share::new(budget.weight),
            budget: Cell::new(budget),
            usage: RefCell::default(),
            longest_run: RefCell::default(),
            ready: RefCell::default(),
            scheduled: Cell::new(false),
            waiting_since: Cell::default(),
            last_sweep: Cell::new(0),
        })
    }

    pub fn budget(&self) -> Budget {
        self.budget.get()
    }

    pub fn set_budget(&self, budget: Budget) {
        if self.budget.replace(budget).weight != budget.weight {
            with_tasks(|tasks| tasks.tenants.set_weight(&self.share, budget.weight));
        }
    }

    pub fn usage(&self) -> Usage {
        Usage { longest_run: self.longest_run.borrow().at(Instant::recent()), ..*self.usage.borrow() }
    }

    /// For CPU time that was used for it outside its turns, as on another thread. None of that is forgiven.
    pub fn bill(&self, time: Duration) {
        try_with_local(|local| local.tasks.bill(self, time));
    }
}

impl AsRef<Share> for Account {
    fn as_ref(&self) -> &Share {
        &self.share
    }
}

impl Usage {
    pub fn turns(&self, end: TurnEnd) -> u64 {
        self.turns[end as usize]
    }

    pub(crate) fn count_turn(&mut self, end: TurnEnd) {
        self.turns[end as usize] += 1;
    }
}

impl std::ops::AddAssign<&Self> for Usage {
    fn add_assign(&mut self, other: &Self) {
        self.time += other.time;
        self.waited += other.waited;
        self.longest_run = self.longest_run.max(other.longest_run);
        self.turns.iter_mut().zip(other.turns).for_each(|(turns, more)| *turns += more);
    }
}

impl TurnEnd {
    pub const ALL: [Self; 3] = [Self::Idle, Self::Polls, Self::Time];
}
