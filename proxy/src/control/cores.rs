//! Which cores the workers run on.

use std::io;
use std::num::NonZeroUsize;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The calling thread's affinity mask. The control thread is never pinned, so its mask is the container's.
pub(super) fn allowed() -> io::Result<Vec<usize>> {
    let mask = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|core| mask.is_set(*core)).collect())
}

/// One for each core, capped by the cgroup's quota and by `limit`.
pub(super) fn worker_count(limit: Option<NonZeroUsize>) -> io::Result<usize> {
    Ok(std::thread::available_parallelism()?.min(limit.unwrap_or(NonZeroUsize::MAX)).get())
}

/// The highest cores, since the lowest tend to take the node's interrupts. Workers share only if cores were taken away.
pub(super) fn assign(allowed: &[usize], workers: usize) -> Vec<usize> {
    allowed[allowed.len().saturating_sub(workers)..].iter().copied().cycle().take(workers).collect()
}

pub(super) fn pin_this_thread(core: usize) -> io::Result<()> {
    let mut mask = CpuSet::new();
    mask.set(core);
    Ok(sched_setaffinity(None, &mask)?)
}

/// The kubelet does not say what it gave. But under its static CPU manager a pod that qualifies gets exactly the cores
/// that it asked for, and never all of the node's; under any other it gets all of the node's.
pub(super) fn are_exclusive(allowed: &[usize], requested: Option<NonZeroUsize>) -> bool {
    #[expect(clippy::disallowed_methods, reason = "on the control thread")]
    let online = std::fs::read_to_string("/sys/devices/system/cpu/online").ok();
    requested.is_some_and(|requested| requested.get() == allowed.len())
        && online.as_deref().and_then(count_listed).is_some_and(|online| allowed.len() < online)
}

/// Counts a list such as `0-3,8`.
fn count_listed(list: &str) -> Option<usize> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        (last.parse::<usize>().ok()? + 1).checked_sub(first.parse().ok()?)
    };
    list.trim().split(',').map(count).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_take_distinct_cores_of_the_mask() {
        assert_eq!(assign(&[2, 5, 9], 3), [2, 5, 9]);
        assert_eq!(assign(&[2, 5, 9], 2), [5, 9]);
        assert_eq!(assign(&[4], 2), [4, 4]);
    }

    #[test]
    fn the_kernels_core_lists_are_counted() {
        assert_eq!(["0-3,8\n", "0", "x"].map(count_listed), [Some(5), Some(1), None]);
    }
}
