//! How often a tenant has been over each limit, and whether the operator has yet to hear of its traffic.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};

use evenkeel_config::Name;
use evenkeel_config::usage::Limit;
use evenkeel_runtime::Instant;
use tokio::sync::mpsc;

/// Takes a tenant's name when there is first something to report, so that idle tenants cost the control thread nothing.
pub(crate) type ActiveTenants = mpsc::Sender<(Name, Instant)>;

#[derive(Default)]
pub(crate) struct UsageNotes {
    listing: Option<(Name, ActiveTenants)>,
    is_listed: AtomicBool,
    /// A bit for each limit that it has been over since the last report.
    recently_over: AtomicU16,
    enforced: [AtomicU64; Limit::ALL.len()],
    in_dry_run: [AtomicU64; Limit::ALL.len()],
}

impl UsageNotes {
    pub(crate) fn new(tenant: Name, active: ActiveTenants) -> Self {
        Self { listing: Some((tenant, active)), ..Self::default() }
    }

    pub(crate) fn note_activity(&self) {
        if !self.is_listed.load(Relaxed)
            && !self.is_listed.swap(true, AcqRel)
            && let Some((tenant, active)) = &self.listing
            && active.try_send((tenant.clone(), Instant::now())).is_err()
        {
            self.is_listed.store(false, Release);
        }
    }

    #[cold]
    pub(crate) fn note_over(&self, limit: Limit, is_dry_run: bool) {
        self.counts(is_dry_run)[limit as usize].fetch_add(1, Relaxed);
        self.recently_over.fetch_or(1 << limit as u16, Relaxed);
        self.note_activity();
    }

    pub(crate) fn times_over(&self, limit: Limit, is_dry_run: bool) -> u64 {
        self.counts(is_dry_run)[limit as usize].load(Relaxed)
    }

    /// Whatever happens from here on lists the tenant again.
    pub(crate) fn take_recently_over(&self) -> impl Iterator<Item = Limit> + use<> {
        self.is_listed.store(false, Release);
        let bits = self.recently_over.swap(0, AcqRel);
        Limit::ALL.into_iter().filter(move |limit| bits & 1 << *limit as u16 != 0)
    }

    fn counts(&self, is_dry_run: bool) -> &[AtomicU64] {
        if is_dry_run { &self.in_dry_run } else { &self.enforced }
    }
}
