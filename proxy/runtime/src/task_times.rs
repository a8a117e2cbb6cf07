//! The times that are kept for each task. Every idle connection has a set, so they are in plain nanoseconds.

use std::time::Duration;

use crate::Run;

#[derive(Default)]
pub(crate) struct TaskTimes {
    waited: u64,
    /// Used as a newcomer, which its tenant will pay for. That is far less than the four seconds that fit.
    unbilled: u32,
    /// Of those polls.
    longest_poll: u32,
    most_work: u32,
}

impl TaskTimes {
    /// In its queue, with work to do.
    #[inline]
    pub(crate) fn waited(&self) -> Duration {
        Duration::from_nanos(self.waited)
    }

    #[inline]
    pub(crate) fn add_wait(&mut self, time: Duration) {
        self.waited += time.as_nanos() as u64;
    }

    #[inline]
    pub(crate) fn reset_wait(&mut self) {
        self.waited = 0;
    }

    #[inline]
    pub(crate) fn add_to_bill(&mut self, time: Duration) {
        self.unbilled = self.unbilled.saturating_add(capped(time.as_nanos()));
    }

    #[inline]
    pub(crate) fn take_bill(&mut self) -> Duration {
        Duration::from_nanos(std::mem::take(&mut self.unbilled).into())
    }

    pub(crate) fn note_newcomer_poll(&mut self, poll: Run) {
        self.longest_poll = self.longest_poll.max(capped(poll.time.as_nanos()));
        self.most_work = self.most_work.max(capped(poll.work));
    }

    pub(crate) fn take_longest_poll(&mut self) -> Run {
        let time = Duration::from_nanos(std::mem::take(&mut self.longest_poll).into());
        Run { time, work: std::mem::take(&mut self.most_work) as usize }
    }
}

#[inline]
fn capped(number: impl TryInto<u32>) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}
