//! Cores, priorities and CPU time.

use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Resource, getrlimit};
use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_setaffinity};

/// 5,000 connections, with both their ends and their backend's in this process.
const DESCRIPTORS: u64 = 20_000;

pub(crate) struct Cores(Vec<usize>);

impl Cores {
    /// Keeps this process to the first core.
    pub(crate) fn claim() -> Result<Self> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        ensure!(maximum.is_none_or(|limit| limit >= DESCRIPTORS), "the benchmark needs {DESCRIPTORS} open files");
        evenkeel_e2e::allow_many_sockets();
        let mask = sched_getaffinity(None)?;
        let cores = Self((0..CpuSet::MAX_CPU).filter(|core| mask.is_set(*core)).collect());
        ensure!(cores.for_proxy() > 0, "the benchmark needs two cores");
        pin(&cores.0[..1])?;
        Ok(cores)
    }

    pub(crate) fn for_proxy(&self) -> usize {
        self.0.len() - 1
    }

    /// Puts a process's thread on the first core.
    pub(crate) fn move_to_first(&self, pid: u32, thread_name: &str) -> Result<()> {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
        let mut named = threads.filter(|it| {
            std::fs::read_to_string(it.path().join("comm")).is_ok_and(|name| name.trim_end() == thread_name)
        });
        let id = named.next().and_then(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?));
        let mut mask = CpuSet::new();
        mask.set(self.0[0]);
        Ok(sched_setaffinity(Some(id.with_context(|| format!("there is no thread {thread_name}"))?), &mask)?)
    }

    pub(crate) fn spawn_on_last(&self, count: usize, command: &mut Command) -> Result<Child> {
        pin(&self.0[self.0.len() - count..])?;
        let child = command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()));
        pin(&self.0[..1])?;
        child
    }
}

fn pin(cores: &[usize]) -> Result<()> {
    let mut mask = CpuSet::new();
    cores.iter().for_each(|core| mask.set(*core));
    Ok(sched_setaffinity(None, &mask)?)
}

/// Of a thread among those on its core. What it starts does not inherit `First`.
#[derive(Clone, Copy)]
pub(crate) enum Priority {
    /// Others mostly preempt it at once, but a thread that has just woken may keep the core until the next tick.
    Last,
    Usual,
    /// It preempts all others at once. This takes privileges.
    First,
}

pub(crate) fn set_priority(priority: Priority) -> Result<()> {
    let options = match priority {
        Priority::Last => "--idle --pid 0",
        Priority::Usual => "--other --pid 0",
        Priority::First => "--reset-on-fork --fifo --pid 1",
    };
    let output = Command::new("chrt").args(options.split(' ')).arg(gettid().as_raw_pid().to_string()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_end());
    Ok(())
}

/// In hundredths of a second, but with the threads that have ended.
pub(crate) fn coarse_cpu_time(pid: u32) -> Result<Duration> {
    let line = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let user_and_system = line.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
    Ok(Duration::from_millis(10 * user_and_system.map(str::parse::<u64>).sum::<Result<u64, _>>()?))
}

/// Of the threads that the process has now.
pub(crate) fn cpu_time(pid: u32) -> Result<Duration> {
    let mut nanos = 0;
    for thread in std::fs::read_dir(format!("/proc/{pid}/task"))? {
        let line = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        nanos += line.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(Duration::from_nanos(nanos))
}
