//! Sleeps until a tick, on a timerfd, so that workers need no tokio timer.

use std::io;
use std::task::{Context, Poll, ready};

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime};
use tokio::net::unix::pipe::Receiver;

use crate::clock::timespec_of_tick;

pub(crate) struct Parker {
    /// Not a pipe, but that is tokio's safe way to watch any readable descriptor.
    timer: Receiver,
    set_for: Option<u64>,
}

impl Parker {
    pub(crate) fn new() -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        Ok(Self { timer: Receiver::from_owned_fd_unchecked(timer)?, set_for: None })
    }

    /// Ready at `tick` or before: an earlier setting is left alone, since one idle wake-up is cheaper than resets.
    pub(crate) fn poll_until(&mut self, tick: u64, cx: &mut Context<'_>) -> Poll<()> {
        if self.set_for.is_none_or(|set_for| tick < set_for) {
            let once = Itimerspec { it_value: timespec_of_tick(tick.max(1)), it_interval: timespec_of_tick(0) };
            timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &once).expect("the timer and the time are valid");
            self.set_for = Some(tick);
        }
        let _ = ready!(self.timer.poll_read_ready(cx));
        // Clears the readiness. There is no need to read, since setting the timer resets it.
        let _ = self.timer.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        self.set_for = None;
        Poll::Ready(())
    }
}
