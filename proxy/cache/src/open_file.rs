//! What an open file takes of its tenant's room and of the process's descriptors, whether or not it still has a name.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Counts a descriptor until what it returns is dropped, or refuses. It is told how many files the tenant has open.
pub type CountDescriptor = fn(u64) -> Option<Box<dyn Send + Sync>>;

/// The same for a file that is kept open only in case it is wanted again.
pub type CountSpareDescriptor = fn() -> Option<Box<dyn Send + Sync>>;

/// One tenant's open files. It outlives a purge, as they do.
#[derive(Default)]
pub(crate) struct OpenFiles {
    count: AtomicU64,
    bytes: AtomicU64,
}

/// One file's part of its tenant's [`OpenFiles`].
pub(crate) struct Reservation {
    files: Arc<OpenFiles>,
    bytes: AtomicU64,
    _descriptor: Box<dyn Send + Sync>,
}

pub(crate) struct OpenFile {
    pub(crate) file: File,
    pub(crate) reservation: Reservation,
}

impl OpenFiles {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// For a file that takes `bytes` already.
    pub(crate) fn reserve(self: &Arc<Self>, bytes: u64, count_descriptor: CountDescriptor) -> io::Result<Reservation> {
        let descriptor = count_descriptor(self.count.load(Relaxed))
            .ok_or_else(|| io::Error::other("there is no descriptor to spare for another open file"))?;
        self.count.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        Ok(Reservation { files: self.clone(), bytes: bytes.into(), _descriptor: descriptor })
    }
}

impl Reservation {
    /// Returns by how much it grew. Only the file's writer calls this.
    pub(crate) fn grow_to(&self, bytes: u64, quota: u64) -> io::Result<u64> {
        let more = bytes.saturating_sub(self.bytes.load(Relaxed));
        let grown = |all: u64| all.checked_add(more).filter(|all| more == 0 || *all <= quota);
        if self.files.bytes.fetch_update(Relaxed, Relaxed, grown).is_err() {
            let why = "the files that are being written or sent leave no room in the tenant's quota";
            return Err(io::Error::new(ErrorKind::QuotaExceeded, why));
        }
        self.bytes.fetch_add(more, Relaxed);
        Ok(more)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.files.count.fetch_sub(1, Relaxed);
        self.files.bytes.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}
