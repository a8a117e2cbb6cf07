//! The verdicts on passwords, and the answers of auth services, that one tenant has lately had on one worker.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use evenkeel_core::features::access::Digest;
use evenkeel_core::head::ResponseHead;
use evenkeel_runtime::Instant;
use lru::LruCache;

const MAX_VERDICTS: usize = 1024;

/// Most tenants never have any.
#[derive(Default)]
pub(crate) struct Verdicts(RefCell<Option<Box<Table>>>);

type Table = LruCache<Digest, (Instant, Remembered)>;

#[derive(Clone)]
pub(crate) enum Remembered {
    Password(bool),
    Answer(Rc<ResponseHead>),
}

impl Verdicts {
    pub(crate) fn get(&self, digest: &Digest) -> Option<Remembered> {
        let mut table = self.0.borrow_mut();
        let (until, verdict) = table.as_mut()?.get(digest)?;
        (Instant::recent() < *until).then(|| verdict.clone())
    }

    pub(crate) fn insert(&self, digest: Digest, verdict: Remembered, time: Duration) {
        let mut table = self.0.borrow_mut();
        let table = table.get_or_insert_with(|| Box::new(LruCache::unbounded()));
        table.put(digest, (Instant::recent() + time, verdict));
        if table.len() > MAX_VERDICTS {
            table.pop_lru();
        }
    }
}
