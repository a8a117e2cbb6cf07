use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_cache::Shelf;
use evenkeel_config::{self as config, Limits, Name, Profile, Timeouts};
use evenkeel_runtime::{Account, Budget, Deadline, Instant, Task, rouse};

use super::signer::Signing;
use crate::failure::Failure;
use crate::headers::StripSets;
use crate::limits::{Ledger, Quota};
use crate::observe::{Counts, Shed};

/// A tenant's configuration as the workers take it.
pub(crate) struct Tuning {
    pub(crate) config: Arc<config::Tenant>,
    pub(crate) strip: Arc<StripSets>,
    /// The same one for as long as anything counts in it.
    pub(crate) quota: Arc<Quota>,
    pub(crate) workers: Arc<[usize]>,
    pub(crate) shelf: Option<Arc<Shelf>>,
}

/// One tenant on one worker. It is retuned in place, so whatever holds it sees the new values.
pub(crate) struct Tenant {
    pub(crate) name: Name,
    pub(crate) account: Rc<Account>,
    pub(crate) strip: RefCell<Arc<StripSets>>,
    pub(crate) quota: Arc<Quota>,
    pub(crate) shelf: RefCell<Option<Arc<Shelf>>>,
    pub(crate) ledger: Ledger,
    pub(crate) counts: RefCell<Counts>,
    pub(super) signing: Signing,
    /// Those that it may run on.
    pub(super) workers: RefCell<Arc<[usize]>>,
    timeouts: Cell<Timeouts>,
    limits: Cell<Limits>,
}

/// What a request runs under: its tenant, and its route's profile. It keeps no routing table alive.
#[derive(Clone)]
pub(crate) struct Terms {
    pub(crate) tenant: Rc<Tenant>,
    pub(crate) profile: Option<Rc<Cell<Profile>>>,
}

impl Tenant {
    pub(crate) fn new(name: Name, tuning: &Tuning) -> Rc<Self> {
        Rc::new(Self {
            name,
            account: Account::new(budget(&tuning.config)),
            strip: RefCell::new(tuning.strip.clone()),
            quota: tuning.quota.clone(),
            shelf: RefCell::new(tuning.shelf.clone()),
            ledger: Ledger::default(),
            counts: RefCell::default(),
            signing: Signing::default(),
            workers: RefCell::new(tuning.workers.clone()),
            timeouts: Cell::new(tuning.config.timeouts),
            limits: Cell::new(tuning.config.limits),
        })
    }

    pub(crate) fn retune(&self, Tuning { config, strip, workers, shelf, .. }: &Tuning) {
        self.account.set_budget(budget(config));
        self.strip.replace(strip.clone());
        self.shelf.replace(shelf.clone());
        self.workers.replace(workers.clone());
        self.set_timeouts(config.timeouts);
        if self.limits.replace(config.limits).bytes_per_second != config.limits.bytes_per_second {
            self.quota.forget_bookings();
            rouse(&self.account);
        }
    }

    pub(super) fn set_timeouts(&self, timeouts: Timeouts) {
        if self.timeouts.replace(timeouts) != timeouts {
            rouse(&self.account);
        }
    }

    pub(crate) fn timeouts(&self) -> Timeouts {
        self.timeouts.get()
    }

    pub(crate) fn limits(&self) -> Limits {
        self.limits.get()
    }

    pub(crate) fn note(&self, failure: Failure) {
        self.counts.borrow_mut().failures[failure as usize] += 1;
        tracing::debug!(tenant = &*self.name, reason = failure.label(), "request failed");
    }

    pub(super) fn shed(&self, task: Task, reason: Shed) {
        self.counts.borrow_mut().shed[reason as usize] += 1;
        task.cancel();
    }
}

fn budget(tuning: &config::Tenant) -> Budget {
    Budget { weight: tuning.weight, polls_per_turn: tuning.polls_per_turn }
}

impl Terms {
    pub(crate) fn timeouts(&self) -> Timeouts {
        let timeouts = self.tenant.timeouts();
        self.profile.as_ref().map_or(timeouts, |profile| timeouts.overridden_by(&profile.get()))
    }
}

/// When the timeout that `pick` chooses runs out, or `None` if it is switched off.
pub(crate) fn deadline(timeouts: &Timeouts, start: Instant, pick: fn(&Timeouts) -> Duration) -> Option<Deadline> {
    let timeout = pick(timeouts);
    (!timeout.is_zero()).then(|| Deadline::new(start + timeout, timeouts.resolution))
}
