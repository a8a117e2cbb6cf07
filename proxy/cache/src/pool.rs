//! The threads that do file operations. Tenants share them by weight, and none can take them all.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::thread::{self, Thread, ThreadId};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::oneshot;

pub const THREADS: usize = 48;
const NICENESS: i32 = 19;
const MAX_WAITING_JOBS: usize = 1024;
const MAX_WAITING_BYTES: usize = 8 << 20;
/// Divided equally between the lanes that have jobs.
const MAX_WAITING_BYTES_IN_ALL: usize = 64 << 20;
/// A tenant with this many jobs running, and none finished for this long, has a hung disk. More would only wait too.
const HUNG: (usize, Duration) = (3, Duration::from_secs(1));
/// What a job is charged when it starts. Otherwise the lane furthest behind would get every free thread.
const DEPOSIT: Duration = Duration::from_micros(200);

pub(crate) struct Pool {
    state: Mutex<State>,
    started: Once,
    lanes_made: AtomicU64,
}

/// One tenant's way into the pool.
pub(crate) struct Lane {
    pool: Arc<Pool>,
    id: u64,
    pub(crate) weight: AtomicU32,
    /// The CPU time of its jobs, in nanoseconds, that nobody has been billed for yet.
    unbilled: Arc<AtomicU64>,
}

/// Dropping it wakes a thread for the jobs submitted so far. Several can share one wake-up if it is held a little.
pub(crate) struct WakeOnDrop<'a>(&'a Pool);

struct Job {
    work: Box<dyn FnOnce() + Send>,
    bytes: usize,
}

#[derive(Default)]
struct State {
    /// Only those with jobs.
    queues: HashMap<u64, Queue>,
    running: usize,
    /// The last to fall asleep is woken first, since its stack and its heap are still in the processor's caches.
    sleepers: Vec<Thread>,
    /// One has been woken and has yet to look for a job. Until it has, waking another would only add a switch.
    waking: Option<ThreadId>,
    /// The standing of the last queue picked.
    floor: f64,
}

struct Queue {
    jobs: VecDeque<Job>,
    bytes: usize,
    running: usize,
    weight: f64,
    /// Threads' time ÷ weight.
    standing: f64,
    last_progress: Instant,
    unbilled: Arc<AtomicU64>,
}

fn own_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Default for Pool {
    fn default() -> Self {
        Self { state: Mutex::default(), started: Once::new(), lanes_made: AtomicU64::new(0) }
    }
}

impl Pool {
    /// From the control thread, whose cores the new threads inherit.
    pub(crate) fn start(self: &Arc<Self>) {
        self.started.call_once(|| {
            for _ in 0..THREADS {
                let pool = self.clone();
                if let Err(error) = thread::Builder::new().name("cache-io".into()).spawn(move || pool.serve()) {
                    tracing::warn!(%error, "cannot start a thread for the cache");
                }
            }
        });
    }

    pub(crate) fn lane(self: &Arc<Self>) -> Lane {
        let id = self.lanes_made.fetch_add(1, Relaxed);
        Lane { pool: self.clone(), id, weight: AtomicU32::new(1), unbilled: Arc::default() }
    }

    fn serve(&self) {
        // These may share a worker's core, and so many of equal weight would crowd it out.
        let _ = rustix::process::nice(NICENESS);
        let (mut state, me) = (self.state.lock(), thread::current());
        let mut billed = own_cpu_time();
        loop {
            let Some((lane, job)) = state.start_next() else {
                state.sleepers.push(me.clone());
                while state.waking.take_if(|id| *id == me.id()).is_none() {
                    MutexGuard::unlocked(&mut state, thread::park);
                }
                continue;
            };
            // This job may stall, so the next must not count on this thread.
            let (helper, started) = (state.next_to_wake(), Instant::now());
            let used = MutexGuard::unlocked(&mut state, || {
                helper.iter().for_each(Thread::unpark);
                // The panic hook reports it, and the job's caller sees that no answer comes.
                drop(catch_unwind(AssertUnwindSafe(job.work)));
                // Or a worker that is waiting for the core would get it only at the kernel's next tick.
                thread::yield_now();
                own_cpu_time()
            });
            // With what it took to wake for the job.
            state.finish(lane, started.elapsed(), used.saturating_sub(billed));
            billed = used;
        }
    }

    fn wake_one(&self) {
        let sleeper = self.state.lock().next_to_wake();
        sleeper.iter().for_each(Thread::unpark);
    }
}

impl State {
    fn start_next(&mut self) -> Option<(u64, Job)> {
        let eligible = self.queues.iter_mut().filter(|(_, queue)| queue.can_start(self.running));
        let (lane, queue) = eligible.min_by(|one, other| one.1.standing.total_cmp(&other.1.standing))?;
        let job = queue.jobs.pop_front()?;
        self.floor = self.floor.max(queue.standing);
        queue.standing += DEPOSIT.as_secs_f64() / queue.weight;
        (queue.bytes, queue.running, self.running) = (queue.bytes - job.bytes, queue.running + 1, self.running + 1);
        Some((*lane, job))
    }

    fn next_to_wake(&mut self) -> Option<Thread> {
        let is_needed = self.waking.is_none() && self.queues.values().any(|queue| queue.can_start(self.running));
        self.sleepers.pop_if(|_| is_needed).inspect(|sleeper| self.waking = Some(sleeper.id()))
    }

    fn finish(&mut self, lane: u64, took: Duration, cpu_time: Duration) {
        self.running -= 1;
        let Some(queue) = self.queues.get_mut(&lane) else { return };
        queue.unbilled.fetch_add(cpu_time.as_nanos() as u64, Relaxed);
        queue.standing += took.saturating_sub(DEPOSIT).as_secs_f64() / queue.weight;
        (queue.running, queue.last_progress) = (queue.running - 1, Instant::now());
        if queue.running == 0 && queue.jobs.is_empty() {
            self.queues.remove(&lane);
        }
    }

    fn queue_of(&mut self, lane: &Lane) -> &mut Queue {
        let new = || Queue {
            jobs: VecDeque::new(),
            bytes: 0,
            running: 0,
            weight: 1.0,
            standing: self.floor,
            last_progress: Instant::now(),
            unbilled: lane.unbilled.clone(),
        };
        let queue = self.queues.entry(lane.id).or_insert_with(new);
        queue.weight = lane.weight.load(Relaxed).max(1).into();
        queue
    }
}

impl Queue {
    /// A lane may have no more threads than are left free, so one takes half at most, and the next half of the rest.
    fn can_start(&self, running_in_all: usize) -> bool {
        !self.jobs.is_empty() && self.running < THREADS - running_in_all
    }
}

impl Drop for WakeOnDrop<'_> {
    fn drop(&mut self) {
        self.0.wake_one();
    }
}

impl Lane {
    /// `None` when the lane is full or hung. `bytes` is what the job keeps in memory while it waits.
    pub(crate) fn submit<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<(oneshot::Receiver<T>, WakeOnDrop<'_>)> {
        let (answer, receiver) = oneshot::channel();
        // If it is refused it is dropped after the lock, since what it holds may itself come here when dropped.
        let job = Job { work: Box::new(move || drop(answer.send(work()))), bytes };
        let mut state = self.pool.state.lock();
        let max_bytes = MAX_WAITING_BYTES.min(MAX_WAITING_BYTES_IN_ALL / state.queues.len().max(1));
        let queue = state.queue_of(self);
        let is_hung = queue.running >= HUNG.0 && queue.last_progress.elapsed() >= HUNG.1;
        if is_hung || queue.jobs.len() >= MAX_WAITING_JOBS || bytes > 0 && queue.bytes >= max_bytes {
            return None;
        }
        queue.bytes += bytes;
        queue.jobs.push_back(job);
        Some((receiver, WakeOnDrop(&self.pool)))
    }

    /// For removing a file, which cannot be refused. The caller bounds these.
    pub(crate) fn submit_unbounded(&self, work: impl FnOnce() + Send + 'static) {
        self.pool.state.lock().queue_of(self).jobs.push_back(Job { work: Box::new(work), bytes: 0 });
        self.pool.wake_one();
    }

    /// The same for what frees a descriptor or room, which the jobs that wait may need.
    pub(crate) fn submit_unbounded_first(&self, work: impl FnOnce() + Send + 'static) {
        self.pool.state.lock().queue_of(self).jobs.push_front(Job { work: Box::new(work), bytes: 0 });
        self.pool.wake_one();
    }

    pub(crate) fn take_cpu_time(&self) -> Duration {
        Duration::from_nanos(self.unbilled.swap(0, Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backlogged(pool: &Arc<Pool>, weight: u32) -> Lane {
        let lane = pool.lane();
        lane.weight.store(weight, Relaxed);
        assert_eq!(std::iter::from_fn(|| lane.submit(0, || ())).count(), MAX_WAITING_JOBS);
        lane
    }

    #[test]
    fn lanes_whose_jobs_never_finish_leave_threads_for_the_next() {
        let pool = Arc::<Pool>::default();
        let taken = [(); 3].map(|()| {
            backlogged(&pool, 10_000);
            std::iter::from_fn(|| pool.state.lock().start_next()).count()
        });
        assert_eq!(taken, [THREADS / 2, THREADS / 4, THREADS / 8]);
    }

    #[test]
    fn jobs_that_share_one_wake_up_do_not_wait_for_each_other() {
        let pool = Arc::<Pool>::default();
        pool.start();
        while pool.state.lock().sleepers.len() < THREADS {
            thread::yield_now();
        }
        // None finishes until all have started.
        let (lane, all_started) = (pool.lane(), Arc::new(std::sync::Barrier::new(5)));
        let (done, finished) = std::sync::mpsc::channel();
        let mut bells: Vec<_> = std::iter::repeat_n((all_started, done), 5)
            .map(|(all_started, done)| lane.submit(0, move || done.send(all_started.wait())).unwrap().1)
            .collect();
        bells.pop();
        assert!((0..5).all(|_| finished.recv_timeout(Duration::from_secs(30)).is_ok()));
    }

    #[test]
    fn threads_time_is_shared_by_weight_whatever_the_jobs_cost() {
        let pool = Arc::<Pool>::default();
        let (_lanes, mut state, mut millis) =
            ([300, 100].map(|weight| backlogged(&pool, weight)), pool.state.lock(), [0; 2]);
        for _ in 0..900 {
            let (lane, _) = state.start_next().unwrap();
            let took = [1, 7][lane as usize];
            state.finish(lane, Duration::from_millis(took), Duration::ZERO);
            millis[lane as usize] += took;
        }
        assert!(millis[0].abs_diff(3 * millis[1]) <= 21, "{millis:?}");
    }
}
