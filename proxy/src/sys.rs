//! The calls that neither the standard library nor rustix wraps. This is all of the proxy's unsafe code.
#![expect(unsafe_code, reason = "these have no safe interface")]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::net::{RecvFlags, recv};
use tokio::io::ReadBuf;

/// Reads from a socket into the part of `buffer` that is unfilled, without clearing that first.
#[inline]
pub(crate) fn receive(socket: BorrowedFd<'_>, buffer: &mut ReadBuf<'_>) -> io::Result<usize> {
    // SAFETY: `recv` only writes bytes, so it makes none uninitialized.
    let ((received, _), _) = recv(socket, unsafe { buffer.unfilled_mut() }, RecvFlags::empty())?;
    let count = received.len();
    // SAFETY: that many have just been written.
    unsafe { buffer.assume_init(count) };
    buffer.advance(count);
    Ok(count)
}

/// The bytes written to a TCP socket that its peer has yet to acknowledge.
pub(crate) fn unacknowledged_bytes(socket: BorrowedFd<'_>) -> usize {
    let mut count: libc::c_int = 0;
    // SAFETY: the descriptor is open, and this request writes one `int`, or on an error nothing.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
    count.try_into().unwrap_or(0)
}

/// Makes the calling thread a batch one, nicer by `niceness`. A kernel before 6.12 ignores the slice.
pub(crate) fn run_in_background(niceness: i32, slice: Duration) {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_BATCH as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0) + niceness,
        sched_priority: 0,
        sched_runtime: slice.as_nanos() as u64,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `attributes`, which is alive, and as long as its `size` says.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

/// By default glibc hands a body's buffers back to the kernel as they are freed, and faults them in again for the next.
pub(crate) fn keep_some_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes no pointer, and takes the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
    }
}

/// glibc gives back the end of a thread's heap only when that thread frees a large block, and never in a trim.
pub(crate) fn shrink_own_heap() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(128 << 10)));
}

/// Returns freed memory to the kernel. glibc would otherwise keep it, and the cgroup would go on counting it.
pub(crate) fn give_back_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes no pointer, is thread-safe, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
