//! What ends a worker's sleep, other than its sockets: a tick of its wheel, and a wake-up from another thread.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime};
use tokio::sync::mpsc;

use crate::Registration;
use crate::clock::timespec_of_tick;
use crate::tasks::TaskId;

/// Neither descriptor is ever read. Each expiry and each write is an event all the same, which ends the sleep.
pub(crate) struct Parker {
    timer: OwnedFd,
    set_for: u64,
    remote: Arc<Remote>,
    remote_wakes: mpsc::UnboundedReceiver<TaskId>,
    _watched: [Registration; 2],
}

/// Other threads' way to a worker.
pub(crate) struct Remote {
    wakes: mpsc::UnboundedSender<TaskId>,
    is_signalled: AtomicBool,
    signal: OwnedFd,
}

impl Parker {
    pub(crate) fn new() -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        let signal = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let _watched = [Registration::new(&timer)?, Registration::new(&signal)?];
        let (wakes, remote_wakes) = mpsc::unbounded_channel();
        let remote = Arc::new(Remote { wakes, is_signalled: AtomicBool::new(false), signal });
        Ok(Self { timer, set_for: 0, remote, remote_wakes, _watched })
    }

    pub(crate) fn remote(&self) -> &Arc<Remote> {
        &self.remote
    }

    /// The sleep ends at `tick` or before: an earlier setting is left alone, since one idle wake-up is cheaper.
    pub(crate) fn wake_by(&mut self, tick: u64, now: u64) {
        if self.set_for <= now || tick < self.set_for {
            let once = Itimerspec { it_value: timespec_of_tick(tick.max(1)), it_interval: timespec_of_tick(0) };
            timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &once).expect("the timer and the time are valid");
            self.set_for = tick;
        }
    }

    pub(crate) fn take_remote_wakes(&mut self, mut wake: impl FnMut(TaskId)) {
        if self.remote.is_signalled.load(Ordering::Relaxed) && self.remote.is_signalled.swap(false, Ordering::AcqRel) {
            while let Ok(id) = self.remote_wakes.try_recv() {
                wake(id);
            }
        }
    }
}

impl Remote {
    pub(crate) fn wake(&self, task: TaskId) {
        // Fails only when the executor, and the task with it, is gone.
        let _ = self.wakes.send(task);
        self.end_sleep();
    }

    pub(crate) fn end_sleep(&self) {
        if !self.is_signalled.swap(true, Ordering::AcqRel) {
            let _ = rustix::io::write(&self.signal, &1u64.to_ne_bytes());
        }
    }
}
