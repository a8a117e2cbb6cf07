//! Counts work whose size a client or a tenant sets, so that it can be done in steps with other tenants' in between.

use evenkeel_runtime::TURN_WORK;

/// A step ends with the first piece of work that takes it past this.
pub const STEP_WORK: usize = TURN_WORK / 2;

/// Done since it was last taken, in the scheduler's units.
#[derive(Default)]
pub struct Work(usize);

/// The step has had its share. The same call, made again, goes on from here.
#[derive(Debug, PartialEq, Eq)]
pub struct Paused;

impl Work {
    /// Begins the next step.
    pub fn take(&mut self) -> usize {
        std::mem::take(&mut self.0)
    }

    #[inline]
    pub(crate) fn add(&mut self, units: usize) {
        self.0 += units;
    }

    /// For a point from which the work can be resumed.
    #[inline]
    pub(crate) fn pause_if_spent(&self) -> Result<(), Paused> {
        if self.0 < STEP_WORK { Ok(()) } else { Err(Paused) }
    }
}
