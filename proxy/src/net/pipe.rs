//! Moves bytes from one socket to another without copying them.
//!
//! A worker has one pipe, which is empty between calls. So a connection needs no more descriptors, and all that it
//! holds is in its buffer.

use std::cell::Cell;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use evenkeel_core::buffer::Buffer;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, splice};

thread_local!(static PIPE: Cell<Option<(OwnedFd, OwnedFd)>> = const { Cell::new(None) });

#[derive(Default)]
pub(crate) struct Spliced {
    /// With none, an ordinary read tells why.
    pub(crate) taken: usize,
    /// The others are in the buffer.
    pub(crate) sent: usize,
    pub(crate) has_sink_failed: bool,
}

/// An error is the source's.
pub(super) fn pass(from: BorrowedFd<'_>, to: BorrowedFd<'_>, most: usize, rest: &mut Buffer) -> io::Result<Spliced> {
    // It is put back only when it is empty, so that no bytes can reach another connection.
    let Some((outlet, inlet)) = PIPE.take().or_else(|| pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC).ok()) else {
        return Ok(Spliced::default());
    };
    let taken = splice(from, None, &inlet, None, most, SpliceFlags::NONBLOCK);
    let mut spliced = Spliced { taken: taken.unwrap_or(0), ..Spliced::default() };
    if spliced.taken > 0 {
        let sent = splice(&outlet, None, to, None, spliced.taken, SpliceFlags::NONBLOCK);
        spliced.sent = sent.unwrap_or(0);
        spliced.has_sink_failed = sent.is_err_and(|error| error != Errno::AGAIN);
    }
    let left = spliced.taken - spliced.sent;
    if left > 0 && rest.append_with(left, |bytes| rustix::io::read(&outlet, spare_capacity(bytes)))? < left {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    PIPE.set(Some((outlet, inlet)));
    match taken {
        Ok(_) | Err(Errno::AGAIN) => Ok(spliced),
        Err(error) => Err(error.into()),
    }
}
