//! Bytes on their way from one socket to another.

use std::ops::Deref;

use bytes::{Buf, Bytes};

use crate::pool::{self, Pool};

/// What one read usually asks for: a TLS record's worth.
pub const READ_SIZE: usize = 16 << 10;
/// What one read asks for while a long body is flowing.
pub const BULK_SIZE: usize = 120 << 10;

thread_local! {
    static SMALL: Pool<u8> = const { Pool::new(READ_SIZE, 128) };
    static LARGE: Pool<u8> = const { Pool::new(BULK_SIZE, 8) };
}

/// A queue of bytes. It takes its memory from the thread's pool, and holds none while it is empty.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

/// A piece of a body.
pub enum Chunk {
    Pooled(Buffer),
    Shared(Bytes),
}

impl Buffer {
    /// Lets `append` add to the end of a vector that has space for at least `room` more bytes.
    #[inline]
    pub fn append_with<T>(&mut self, room: usize, append: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        if self.bytes.capacity() == 0 {
            self.bytes = pool::take(if room <= READ_SIZE { &SMALL } else { &LARGE });
        }
        if self.bytes.capacity() - self.bytes.len() < room {
            self.bytes.drain(..self.start);
            self.start = 0;
            self.bytes.reserve(room);
        }
        let outcome = append(&mut self.bytes);
        if self.is_empty() {
            self.clear();
        }
        outcome
    }

    pub fn extend_from_slice(&mut self, more: &[u8]) {
        self.append_with(more.len(), |bytes| bytes.extend_from_slice(more));
    }

    /// Drops the first `count` bytes.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        assert!(count <= self.len());
        self.start += count;
        if self.is_empty() {
            self.clear();
        }
    }

    /// Takes the first `count` bytes, with no copy if that is all of them.
    pub fn split_to(&mut self, count: usize) -> Self {
        if count == self.len() {
            return std::mem::take(self);
        }
        let front = Self::from(&self[..count]);
        self.advance(count);
        front
    }

    /// For bytes that must wait long. They keep only the room that they fill.
    pub fn shrink_to_fit(&mut self) {
        *self = Self { bytes: self.to_vec(), start: 0 };
    }

    #[inline]
    pub fn clear(&mut self) {
        self.start = 0;
        match self.bytes.capacity() {
            0 => {}
            READ_SIZE => pool::give_back(&SMALL, std::mem::take(&mut self.bytes)),
            _ => pool::give_back(&LARGE, std::mem::take(&mut self.bytes)),
        }
    }
}

pub(crate) fn free_spare() {
    pool::free(&SMALL);
    pool::free(&LARGE);
}

impl From<&[u8]> for Buffer {
    fn from(bytes: &[u8]) -> Self {
        let mut buffer = Self::default();
        buffer.extend_from_slice(bytes);
        buffer
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        self.clear();
    }
}

impl Chunk {
    pub fn advance(&mut self, count: usize) {
        match self {
            Self::Pooled(buffer) => buffer.advance(count),
            Self::Shared(bytes) => bytes.advance(count),
        }
    }

    pub fn split_to(&mut self, count: usize) -> Self {
        match self {
            Self::Pooled(buffer) => Self::Pooled(buffer.split_to(count)),
            Self::Shared(bytes) => Self::Shared(bytes.split_to(count)),
        }
    }

    /// For a queue that counts only lengths. A short chunk is copied, or it would keep a whole buffer alive there.
    pub fn into_bytes(self) -> Bytes {
        match self {
            Self::Pooled(buffer) if 2 * buffer.len() < buffer.bytes.capacity() => Bytes::copy_from_slice(&buffer),
            Self::Pooled(buffer) => Bytes::from_owner(buffer),
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Default for Chunk {
    fn default() -> Self {
        Self::Pooled(Buffer::default())
    }
}

impl Deref for Chunk {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Pooled(buffer) => buffer,
            Self::Shared(bytes) => bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_short_chunk_keeps_no_read_buffer_alive() {
        let buffer = Buffer::from(&b"short"[..]);
        let memory = buffer.as_ptr();
        let bytes = Chunk::Pooled(buffer).into_bytes();
        assert_ne!(bytes.as_ptr(), memory);
        assert_eq!(Buffer::from(&b"next"[..]).as_ptr(), memory);
    }

    proptest! {
        #[test]
        fn a_buffer_is_a_queue_that_holds_no_memory_while_empty(
            steps in prop::collection::vec((0..40_000usize, 0..60_000usize), 0..12),
        ) {
            let mut buffer = Buffer::default();
            let mut model = Vec::new();
            for (mark, (added, taken)) in (0..).zip(steps) {
                buffer.extend_from_slice(&vec![mark; added]);
                model.extend(vec![mark; added]);
                let taken = taken.min(model.len());
                prop_assert!(*buffer.split_to(taken) == *model.drain(..taken).as_slice());
                prop_assert!(*buffer == *model);
                prop_assert_eq!(buffer.bytes.capacity() == 0, model.is_empty());
            }
        }
    }
}
