//! A tenant on a worker: its limits, its share of what the node runs short of, and what is recorded of its traffic.

mod access_log;
mod counts;
mod entry;
mod ledger;
mod meter;
mod offload;
mod pacer;
mod permits;
mod queue_room;
mod quota;
mod record;
mod spans;
mod state;
mod tracker;
mod usage;
mod verdicts;

pub(crate) use self::access_log::AccessLog;
pub(crate) use self::counts::{CacheResult, Counts, Layer4, Shed, Traffic};
pub(crate) use self::entry::Entry;
pub(crate) use self::ledger::{Held, LedgerEntry, Resource, Stage};
pub(crate) use self::meter::BodyMeter;
pub(crate) use self::offload::start_offload_threads;
pub(crate) use self::permits::Permit;
pub(crate) use self::quota::{ConnectionPermit, Quota, TenantLimits};
pub(crate) use self::record::{Record, Sinks};
pub(crate) use self::spans::{SpanQueue, WaitingSpan, attribute};
pub(crate) use self::state::{Tenant, TenantConfig, Terms};
pub(crate) use self::tracker::Tracker;
pub(crate) use self::usage::{ActiveTenants, UsageNotes};
pub(crate) use self::verdicts::Remembered;
