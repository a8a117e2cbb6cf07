//! The thread for slow housework: scans, purges, and shrinking to a new quota.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::disk::Disk;
use crate::entry::DRAFT_EXTENSION;
use crate::{Key, TenantCache};

/// A draft that nobody has written to for this long was left by a crash. A newer one may be another process's.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);
/// After a scan that has left drafts alone.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(3600);

pub(crate) struct Janitor(Arc<(Mutex<Orders>, Condvar)>);

/// Only the latest count, so a hung disk piles nothing up.
#[derive(Default)]
struct Orders {
    disks: Option<Vec<Arc<Disk>>>,
    rescan: bool,
}

impl Janitor {
    pub(crate) fn start(root: Option<PathBuf>) -> Self {
        let orders = Arc::<(Mutex<Orders>, Condvar)>::default();
        let inbox = orders.clone();
        let start =
            |root: PathBuf| std::thread::Builder::new().name("cache-janitor".into()).spawn(move || work(&root, &inbox));
        if let Some(Err(error)) = root.map(start) {
            tracing::warn!(%error, "cannot start a thread for the cache");
        }
        Self(orders)
    }

    pub(crate) fn keep_only(&self, tenants: Vec<Arc<TenantCache>>) {
        self.0.0.lock().disks = Some(tenants.iter().filter_map(|cache| cache.disk.clone()).collect());
        self.0.1.notify_one();
    }

    pub(crate) fn rescan(&self) {
        self.0.0.lock().rescan = true;
        self.0.1.notify_one();
    }
}

fn work(root: &Path, (orders, news): &(Mutex<Orders>, Condvar)) {
    let (mut disks, mut next_scan) = (Vec::<Arc<Disk>>::new(), None);
    loop {
        let mut waiting = orders.lock();
        while waiting.disks.is_none() && !waiting.rescan {
            match next_scan {
                Some(time) => waiting.rescan |= news.wait_until(&mut waiting, time).timed_out(),
                None => news.wait(&mut waiting),
            }
        }
        let Orders { disks: new, rescan } = std::mem::take(&mut *waiting);
        drop(waiting);

        let earlier = new.map(|new| std::mem::replace(&mut disks, new)).unwrap_or_else(|| disks.clone());
        let is_among = |disks: &[Arc<Disk>], disk| disks.iter().any(|other| Arc::ptr_eq(other, disk));
        earlier.iter().filter(|disk| !is_among(&disks, disk)).for_each(|disk| disk.close());
        for directory in fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if disks.iter().all(|disk| disk.directory != directory)
                && let Err(error) = fs::remove_dir_all(&directory)
            {
                tracing::warn!(%error, directory = %directory.display(), "cannot remove a cache that is no longer used");
            }
        }
        next_scan = next_scan.filter(|_| !rescan);
        for disk in &disks {
            if rescan || !is_among(&earlier, disk) {
                match scan(disk) {
                    Ok(has_drafts) => next_scan = next_scan.or(has_drafts.then(|| Instant::now() + LOOK_AGAIN_AFTER)),
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    Err(error) => disk.note_error(&error),
                }
            }
            disk.evict(u64::MAX);
        }
    }
}

/// Returns whether it left any drafts.
fn scan(disk: &Disk) -> io::Result<bool> {
    let (started, mut has_drafts) = (Instant::now(), false);
    for directory in fs::read_dir(&disk.directory)?.flatten() {
        for file in fs::read_dir(directory.path()).into_iter().flatten().flatten() {
            let Ok(metadata) = file.metadata() else { continue };
            let is_recent =
                || metadata.modified().is_ok_and(|time| time.elapsed().unwrap_or_default() < ABANDONED_AFTER);
            match file.file_name().to_str().and_then(Key::parse) {
                Some(key) => disk.edit_index(|index| index.note_found(key, metadata.len())),
                None if file.path().extension().is_some_and(|it| it == DRAFT_EXTENSION) && is_recent() => {
                    has_drafts = true
                }
                None => drop(fs::remove_file(file.path())),
            }
        }
    }
    let entries = disk.entries.load(std::sync::atomic::Ordering::Relaxed);
    tracing::info!(tenant = &*disk.tenant, entries, seconds = started.elapsed().as_secs_f64(), "scanned the cache");
    Ok(has_drafts)
}
