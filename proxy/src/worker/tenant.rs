use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{self as config, Name, Profile, Timeouts};
use evenkeel_runtime::{Account, Budget, Deadline, Instant, rouse};

use crate::failure::Failure;
use crate::headers::StripSets;

/// One tenant on one worker. It is retuned in place, so whatever holds it sees the new values.
pub(crate) struct Tenant {
    pub(crate) name: Name,
    pub(crate) account: Rc<Account>,
    pub(crate) strip: RefCell<Arc<StripSets>>,
    timeouts: Cell<Timeouts>,
    failures: [Cell<u64>; Failure::ALL.len()],
}

/// What a request runs under: its tenant, and its route's profile. It keeps no routing table alive.
#[derive(Clone)]
pub(crate) struct Terms {
    pub(crate) tenant: Rc<Tenant>,
    pub(crate) profile: Option<Rc<Cell<Profile>>>,
}

impl Tenant {
    pub(crate) fn new(name: Name, tuning: &config::Tenant, strip: Arc<StripSets>) -> Rc<Self> {
        Rc::new(Self {
            name,
            account: Account::new(budget(tuning)),
            strip: RefCell::new(strip),
            timeouts: Cell::new(tuning.timeouts),
            failures: Default::default(),
        })
    }

    pub(crate) fn retune(&self, tuning: &config::Tenant, strip: Arc<StripSets>) {
        self.account.set_budget(budget(tuning));
        self.strip.replace(strip);
        if self.timeouts.replace(tuning.timeouts) != tuning.timeouts {
            rouse(&self.account);
        }
    }

    pub(crate) fn timeouts(&self) -> Timeouts {
        self.timeouts.get()
    }

    pub(crate) fn note(&self, failure: Failure) {
        self.failures[failure as usize].update(|count| count + 1);
        tracing::debug!(tenant = &*self.name, reason = failure.label(), "request failed");
    }

    pub(crate) fn failures(&self) -> [u64; Failure::ALL.len()] {
        self.failures.each_ref().map(Cell::get)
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
