//! One entry's file. Whatever here uses the file runs on the pool, where `StoredBody::read` and the drops send it.
//!
//! | Bytes | Holds |
//! | --- | --- |
//! | 8 | `MAGIC`, whose last byte is the format's version |
//! | 16 | The key |
//! | 8, 8, 8 | A random seed, the head's length and the body's, little-endian |
//! | 8 | The XXH3 of the above and the head |
//! | | The head |
//! | | The body in blocks of 64 KiB, each followed by its XXH3, seeded with the seed plus its number |
//!
//! A file gets its name only when it is whole. It is never synced, so after a power cut the checksums decide.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::disk::Disk;
use crate::open_file::OpenFile;
use crate::tenant_cache::MAX_SMALL;
use crate::{Body, Head, Key, Object};

pub(crate) const FORMAT_DIRECTORY: &str = "v1";
pub(crate) const DRAFT_EXTENSION: &str = "draft";
pub(crate) const BLOCK: u64 = 64 << 10;
const MAGIC: [u8; 8] = *b"evenkl\x00\x01";
const PREFIX: usize = 56;
const CHECKSUM: u64 = 8;
const MAX_HEAD: u64 = 128 << 10;
const BLOCKS_PER_READ: u64 = 2;

/// The body in an open file, which is closed on the pool whoever drops it.
pub struct StoredBody {
    open: Option<OpenFile>,
    disk: Arc<Disk>,
    key: Key,
    pub(crate) seed: u64,
    start: u64,
}

/// The open file of an entry whose body is read whole.
pub(crate) struct SmallFile {
    pub(crate) file: File,
    /// Where the body begins, and how long it is with its checksums.
    pub(crate) start: u64,
    pub(crate) stored_length: usize,
    seed: u64,
}

/// A file that is being written. Unless it is published, dropping it removes it.
pub(crate) struct Draft {
    pub(crate) body: Arc<StoredBody>,
    pub(crate) length: u64,
    head: Bytes,
    path: Option<PathBuf>,
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the entry is torn, corrupt or of an unknown version")
}

fn stored_length(body: u64) -> u64 {
    body.saturating_add(body.div_ceil(BLOCK) * CHECKSUM)
}

pub(crate) fn file_size(head: &Head, body: u64) -> u64 {
    stored_length(body).saturating_add((PREFIX + head.encoded.len()) as u64)
}

/// `read_exact_at`, without first filling the buffer with zeros.
fn read_at(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length as usize);
    while bytes.len() < length as usize {
        let position = offset + bytes.len() as u64;
        if retry_on_intr(|| pread(file, spare_capacity(&mut bytes), position))? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    bytes.truncate(length as usize);
    Ok(bytes)
}

/// Block number `first` is at `start`. The blocks are closed up in place, so a body of one block is never copied.
fn verified(mut stored: Vec<u8>, start: usize, seed: u64, first: u64) -> io::Result<Bytes> {
    let (mut end, step) = (start, (BLOCK + CHECKSUM) as usize);
    for (number, offset) in (first..).zip((start..stored.len()).step_by(step)) {
        let (data, checksum) =
            stored[offset..stored.len().min(offset + step)].split_last_chunk().ok_or_else(damaged)?;
        if xxh3_64_with_seed(data, seed.wrapping_add(number)).to_le_bytes() != *checksum {
            return Err(damaged());
        }
        let length = data.len();
        if offset != end {
            stored.copy_within(offset..offset + length, end);
        }
        end += length;
    }
    Ok(Bytes::from(stored).slice(start..end))
}

/// A small entry is read and verified whole, and comes with its file.
pub(crate) fn load(disk: &Arc<Disk>, key: Key, path: &Path) -> io::Result<(Object, Option<SmallFile>)> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let bytes = read_at(&file, 0, size.min(PREFIX as u64 + MAX_HEAD + stored_length(MAX_SMALL)))?;
    let mut fields =
        bytes.get(24..PREFIX).filter(|_| bytes[..8] == MAGIC && bytes[8..24] == key.0).ok_or_else(damaged)?;
    let [seed, head_length, length, checksum] = [(); 4].map(|()| fields.get_u64_le());
    let start = PREFIX as u64 + head_length.min(MAX_HEAD);
    let head = bytes.get(PREFIX..start as usize).ok_or_else(damaged)?;
    if xxh3_64(&[&bytes[..PREFIX - 8], head].concat()) != checksum || size - start != stored_length(length) {
        return Err(damaged());
    }
    let head = Head::decode(Bytes::copy_from_slice(head)).ok_or_else(damaged)?;
    let (body, small) = if length <= MAX_SMALL {
        let body = verified(bytes, start as usize, seed, 0)?;
        disk.edit_index(|index| index.note_used(key, size));
        (Body::Memory(body), Some(SmallFile { file, start, stored_length: (size - start) as usize, seed }))
    } else {
        let open = |reservation| StoredBody {
            open: Some(OpenFile { file, reservation }),
            disk: disk.clone(),
            key,
            seed,
            start,
        };
        (Body::Disk { body: disk.share(key, seed, size, open)?, length }, None)
    };
    Ok((Object::new(Arc::new(head), body), small))
}

impl SmallFile {
    pub(crate) fn verified(&self, stored: Vec<u8>) -> io::Result<Bytes> {
        verified(stored, 0, self.seed, 0)
    }
}

impl StoredBody {
    /// Some of the bytes from `position`, of the `length` that there are. `None` if the disk fails or they are corrupt.
    pub async fn read(self: &Arc<Self>, position: u64, length: u64) -> Option<Bytes> {
        let body = self.clone();
        self.disk
            .run(0, move |disk| body.read_now(position, length).inspect_err(|_| disk.remove(body.key)))?
            .await
            .ok()?
    }

    pub(crate) fn read_now(&self, position: u64, length: u64) -> io::Result<Bytes> {
        let first = position / BLOCK;
        let wanted = stored_length((length - first * BLOCK).min(BLOCKS_PER_READ * BLOCK));
        let stored = read_at(&self.open()?.file, self.start + stored_length(first * BLOCK), wanted)?;
        Ok(verified(stored, 0, self.seed, first)?.split_off((position % BLOCK) as usize))
    }

    fn open(&self) -> io::Result<&OpenFile> {
        self.open.as_ref().ok_or_else(|| ErrorKind::NotFound.into())
    }
}

impl Drop for StoredBody {
    fn drop(&mut self) {
        if let Some(open) = self.open.take() {
            let (disk, key) = (self.disk.clone(), self.key);
            self.disk.lane.submit_unbounded_first(move || disk.close_file(key, open));
        }
    }
}

impl Draft {
    /// The room for `length` bytes of body is taken at once, so that drafts which cannot all fit do not all fail.
    pub(crate) fn create(disk: &Arc<Disk>, key: Key, head: &Head, length: u64) -> io::Result<Self> {
        let reservation = disk.reserve(0)?;
        disk.grow(&reservation, file_size(head, length))?;
        // Beside its final name, since a rename between directories takes a lock on the whole file system.
        let (seed, name) = (fastrand::u64(..), disk.path_of(key));
        let path = name.with_extension(format!("{seed:x}.{DRAFT_EXTENSION}"));
        let create = || File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
        let file = disk.with_room(0, || {
            create().or_else(|error| match (error.kind(), path.parent()) {
                (ErrorKind::NotFound, Some(directory)) => fs::create_dir_all(directory).and_then(|()| create()),
                _ => Err(error),
            })
        })?;
        let (open, start) = (Some(OpenFile { file, reservation }), file_size(head, 0));
        let body = Arc::new(StoredBody { open, disk: disk.clone(), key, seed, start });
        Ok(Self { body, length: 0, head: head.encoded.clone(), path: Some(path) })
    }

    /// Whole blocks, except at the end.
    pub(crate) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut stored = Vec::with_capacity(stored_length(bytes.len() as u64) as usize);
        for (number, block) in (self.length / BLOCK..).zip(bytes.chunks(BLOCK as usize)) {
            stored.extend_from_slice(block);
            stored.put_u64_le(xxh3_64_with_seed(block, self.body.seed.wrapping_add(number)));
        }
        let offset = self.body.start + stored_length(self.length);
        self.body.disk.grow(&self.body.open()?.reservation, offset + stored.len() as u64)?;
        self.write(&stored, offset)?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    pub(crate) fn publish(mut self) -> io::Result<()> {
        let StoredBody { disk, key, seed, start, .. } = &*self.body;
        let mut prefix = [&MAGIC[..], &key.0].concat();
        [*seed, self.head.len() as u64, self.length].into_iter().for_each(|field| prefix.put_u64_le(field));
        prefix.put_u64_le(xxh3_64(&[&prefix[..], &self.head].concat()));
        self.write(&[&prefix[..], &self.head].concat(), 0)?;
        let path = self.path.as_ref().ok_or(ErrorKind::NotFound)?;
        disk.with_room(0, || fs::rename(path, disk.path_of(*key)))?;
        self.path = None;
        disk.edit_index(|index| index.note_open(*key, &self.body, start + stored_length(self.length)));
        Ok(())
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let file = &self.body.open()?.file;
        self.body.disk.with_room(bytes.len() as u64, || file.write_all_at(bytes, offset))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(path) = self.path.take() {
            // Its room is free only when the file has neither a name nor a reader.
            let body = self.body.clone();
            self.body.disk.lane.submit_unbounded_first(move || {
                let _ = fs::remove_file(path);
                drop(body);
            });
        }
    }
}
