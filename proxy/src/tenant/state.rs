use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use evenkeel_cache::TenantCache;
use evenkeel_config::usage::Limit;
use evenkeel_config::{self as config, Name, Profile, Sampling, Timeouts};
use evenkeel_core::cause::Cause;
use evenkeel_core::edit::StripSets;
use evenkeel_core::failure::Failure;
use evenkeel_core::retry::RetryBudget;
use evenkeel_runtime::{Account, Budget, Instant, Task, wake_account};
use tokio::sync::Semaphore;

use super::ledger::Ledger;
use super::permits::Permits;
use super::verdicts::Verdicts;
use super::{Counts, Quota, Shed, TenantLimits};

/// A tenant's configuration as the workers take it.
pub(crate) struct TenantConfig {
    pub(crate) config: Arc<config::Tenant>,
    pub(crate) strip: Arc<StripSets>,
    /// The same one for as long as anything counts in it.
    pub(crate) quota: Arc<Quota>,
    pub(crate) workers: Arc<[usize]>,
    pub(crate) cache: Option<Arc<TenantCache>>,
}

/// One tenant on one worker. It is retuned in place, so whatever holds it sees the new values.
pub(crate) struct Tenant {
    pub(crate) name: Name,
    pub(crate) account: Rc<Account>,
    pub(crate) strip: RefCell<Arc<StripSets>>,
    pub(crate) quota: Arc<Quota>,
    pub(crate) cache: RefCell<Option<Arc<TenantCache>>>,
    pub(crate) ledger: Ledger,
    pub(crate) counts: RefCell<Counts>,
    pub(super) one_job: Arc<Semaphore>,
    pub(crate) verdicts: Verdicts,
    pub(crate) mirrors: Permits,
    pub(crate) compressing: Permits,
    pub(crate) udp_sessions: Permits,
    pub(crate) retry_budget: RefCell<RetryBudget>,
    /// When the log may next say that one of its backends has failed, by cause.
    pub(crate) next_warnings: [Cell<Instant>; Cause::ALL.len()],
    /// Those that it may run on.
    pub(crate) workers: RefCell<Arc<[usize]>>,
    timeouts: Cell<Timeouts>,
    /// Those of them that a profile has set.
    timeout_ceilings: Cell<Profile>,
    limits: Cell<TenantLimits>,
    pub(crate) sampling: Cell<Sampling>,
}

/// What a request runs under: its tenant, and its route's profile. It keeps no routing table alive.
#[derive(Clone)]
pub(crate) struct Terms {
    pub(crate) tenant: Rc<Tenant>,
    pub(crate) profile: Option<Rc<Cell<Profile>>>,
}

impl Tenant {
    pub(crate) fn new(name: Name, given: &TenantConfig) -> Rc<Self> {
        Rc::new(Self {
            name,
            account: Account::new(budget(&given.config)),
            strip: RefCell::new(given.strip.clone()),
            quota: given.quota.clone(),
            cache: RefCell::new(given.cache.clone()),
            ledger: Ledger::default(),
            counts: RefCell::default(),
            one_job: Arc::new(Semaphore::new(1)),
            verdicts: Verdicts::default(),
            mirrors: Permits::default(),
            compressing: Permits::default(),
            udp_sessions: Permits::default(),
            retry_budget: RefCell::default(),
            next_warnings: Default::default(),
            workers: RefCell::new(given.workers.clone()),
            timeouts: Cell::new(given.config.timeouts),
            timeout_ceilings: Cell::new(given.config.timeout_ceilings),
            limits: Cell::new(TenantLimits::of(&given.config)),
            sampling: Cell::new(given.config.sampling),
        })
    }

    pub(crate) fn retune(&self, TenantConfig { config, strip, workers, cache, .. }: &TenantConfig) {
        self.account.set_budget(budget(config));
        self.strip.replace(strip.clone());
        self.cache.replace(cache.clone());
        self.workers.replace(workers.clone());
        self.set_timeouts(config.timeouts);
        if self.timeout_ceilings.replace(config.timeout_ceilings) != config.timeout_ceilings {
            wake_account(&self.account);
        }
        self.sampling.set(config.sampling);
        let limits = TenantLimits::of(config);
        if !self.limits.replace(limits).paces_like(&limits) {
            self.quota.forget_bookings();
            wake_account(&self.account);
        }
    }

    pub(crate) fn set_timeouts(&self, timeouts: Timeouts) {
        if self.timeouts.replace(timeouts) != timeouts {
            wake_account(&self.account);
        }
    }

    pub(crate) fn timeouts(&self) -> Timeouts {
        self.timeouts.get()
    }

    pub(crate) fn limits(&self) -> TenantLimits {
        self.limits.get()
    }

    pub(crate) fn note(&self, failure: Failure) {
        self.counts.borrow_mut().failures.0[failure as usize] += 1;
        tracing::debug!(tenant = &*self.name, reason = failure.label(), "request failed");
    }

    pub(crate) fn shed(&self, task: Task, reason: Shed) {
        self.counts.borrow_mut().shed[reason as usize] += 1;
        self.quota.usage.note_over(Limit::Weight, false);
        task.cancel();
    }
}

fn budget(config: &config::Tenant) -> Budget {
    Budget { weight: config.weight, polls_per_turn: config.polls_per_turn }
}

impl Terms {
    /// What a route's own timeouts may not exceed.
    pub(crate) fn timeout_ceilings(&self) -> Profile {
        let ceilings = self.tenant.timeout_ceilings.get();
        self.profile.as_ref().map_or(ceilings, |profile| ceilings.overridden_by(&profile.get()))
    }

    pub(crate) fn timeouts(&self) -> Timeouts {
        let timeouts = self.tenant.timeouts();
        self.profile.as_ref().map_or(timeouts, |profile| timeouts.overridden_by(&profile.get()))
    }
}
