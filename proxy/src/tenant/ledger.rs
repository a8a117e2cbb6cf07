//! What one tenant holds on one worker, and in which order it would have to let go.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use dlv_list::{Index, VecList};
use evenkeel_runtime::{Task, current_task};

use super::Tenant;

/// In the order of shedding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// A pooled backend connection, or a client's that has had its last answer.
    Spare,
    /// A connection that belongs to no tenant.
    Unnamed,
    Idle,
    /// In a handshake or a request head.
    Opening,
    /// An exchange that has no socket of its own.
    Stream,
    Exchange,
    /// A connection with exchanges on it, which may be other tenants'.
    Carrying,
}

const STAGES: usize = Stage::Carrying as usize + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    Descriptors,
    Memory,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Held {
    pub(crate) sockets: u64,
    /// An estimate, good only for comparing tenants.
    pub(crate) bytes: u64,
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// The tasks to cancel, longest in their stage first.
    stages: RefCell<[VecList<Task>; STAGES]>,
    total: Cell<Held>,
}

/// One line in a ledger. It must be released, at the latest, when its task is dropped.
#[derive(Default)]
pub(crate) struct LedgerEntry(RefCell<Option<Line>>);

struct Line {
    tenant: Rc<Tenant>,
    task: Task,
    stage: Stage,
    index: Index<Task>,
    held: Held,
}

impl Held {
    pub(crate) fn socket_and(bytes: u64) -> Self {
        Self { sockets: 1, bytes }
    }

    pub(crate) fn of(self, resource: Resource) -> u64 {
        match resource {
            Resource::Descriptors => self.sockets,
            Resource::Memory => self.bytes,
        }
    }
}

impl Ledger {
    pub(crate) fn total(&self) -> Held {
        self.total.get()
    }

    pub(crate) fn first_to_go(&self, resource: Resource) -> Option<Task> {
        let frees_some = |stage: usize| resource == Resource::Memory || stage != Stage::Stream as usize;
        self.stages
            .borrow()
            .iter()
            .enumerate()
            .find_map(|(stage, tasks)| tasks.front().copied().filter(|_| frees_some(stage)))
    }

    /// The oldest in `stage`, if that has more than `bound`.
    pub(crate) fn oldest_over(&self, stage: Stage, bound: usize) -> Option<Task> {
        let tasks = &self.stages.borrow()[stage as usize];
        tasks.front().copied().filter(|_| tasks.len() > bound)
    }

    fn correct(&self, from: Held, to: Held) {
        self.total.update(|total| Held {
            sockets: total.sockets - from.sockets + to.sockets,
            bytes: total.bytes - from.bytes + to.bytes,
        });
    }
}

impl LedgerEntry {
    /// It keeps its age if only `held` changes.
    pub(crate) fn set(&self, tenant: &Rc<Tenant>, task: Task, stage: Stage, held: Held) {
        let mut line = self.0.borrow_mut();
        if let Some(line) = line.as_mut().filter(|line| line.stage == stage && Rc::ptr_eq(&line.tenant, tenant)) {
            return tenant.ledger.correct(std::mem::replace(&mut line.held, held), held);
        }
        let index = tenant.ledger.stages.borrow_mut()[stage as usize].push_back(task);
        tenant.ledger.correct(Held::default(), held);
        *line = Some(Line { tenant: tenant.clone(), task, stage, index, held });
    }

    /// For the current task, which holds no socket by it.
    pub(crate) fn hold_memory(&self, tenant: &Rc<Tenant>, bytes: u64) {
        self.set(tenant, current_task(), Stage::Stream, Held { sockets: 0, bytes });
    }

    pub(crate) fn held(&self) -> Held {
        self.0.borrow().as_ref().map(|line| line.held).unwrap_or_default()
    }

    /// Does nothing once it is released.
    pub(crate) fn amend(&self, change: impl FnOnce(&mut Stage, &mut Held)) {
        let entry = self.0.borrow();
        let Some(line) = &*entry else { return };
        let (mut stage, mut held) = (line.stage, line.held);
        change(&mut stage, &mut held);
        if stage != line.stage || held != line.held {
            let (tenant, task) = (line.tenant.clone(), line.task);
            drop(entry);
            self.set(&tenant, task, stage, held);
        }
    }

    pub(crate) fn release(&self) {
        self.0.take();
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.tenant.ledger.stages.borrow_mut()[self.stage as usize].remove(self.index);
        self.tenant.ledger.correct(self.held, Held::default());
    }
}
