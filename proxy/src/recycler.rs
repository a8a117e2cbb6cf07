//! The system's allocator, with a small store of freed blocks for each worker.
//!
//! A request takes and frees several blocks of 1 to 8 KiB, most of them hyper's. Those are too large for glibc's own
//! store for each thread, and each one sends it down its slowest path.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;

const ALIGNMENT: usize = 16;
/// Class `n` holds `16 n + 8` bytes. So do glibc's blocks, so the rounding costs nothing.
const CLASSES: usize = 514;
const MAX_IN_CLASS: usize = 128;
const MAX_STORED_BYTES: usize = 2 << 20;

/// To be a program's global allocator. Without it the proxy works the same, at a higher cost for each request.
pub struct Recycler;

struct Store {
    /// The first block of each class, and how many there are. Each block begins with the address of the next.
    classes: [(Cell<*mut u8>, Cell<usize>); CLASSES],
    /// Zero on a thread that keeps nothing.
    limit: Cell<usize>,
    bytes: Cell<usize>,
    /// The class to give up a block when the store is full, so that sizes no longer in use do not keep the room.
    hand: Cell<usize>,
}

thread_local! {
    static STORE: Store = const {
        Store {
            classes: [const { (Cell::new(null_mut()), Cell::new(0)) }; CLASSES],
            limit: Cell::new(0),
            bytes: Cell::new(0),
            hand: Cell::new(0),
        }
    };
}

/// The calling thread keeps freed blocks while `work` runs.
pub(crate) fn recycling<T>(work: impl FnOnce() -> T) -> T {
    STORE.with(|store| store.limit.set(MAX_STORED_BYTES));
    let outcome = work();
    STORE.with(|store| store.limit.set(0));
    release();
    outcome
}

/// Frees what the calling thread keeps. However little that is, it may be spread over many pages.
pub(crate) fn release() {
    STORE.with(|store| (0..CLASSES).for_each(|class| store.empty(class)));
}

#[inline]
fn class_of(layout: Layout) -> Option<usize> {
    Some((layout.size() + 7) / ALIGNMENT).filter(|class| *class < CLASSES && layout.align() <= ALIGNMENT)
}

#[inline]
fn layout_of(class: usize) -> Layout {
    // At least as large as its alignment, or the standard library would not use plain `malloc`.
    Layout::from_size_align((class * ALIGNMENT + 8).max(ALIGNMENT), ALIGNMENT).unwrap_or(Layout::new::<u128>())
}

/// What the system is asked for, and told when it gets it back.
#[inline]
fn rounded(layout: Layout) -> Layout {
    class_of(layout).map_or(layout, layout_of)
}

#[expect(unsafe_code, reason = "an allocator has no safe interface")]
impl Store {
    #[inline]
    fn take(&self, class: usize) -> Option<*mut u8> {
        let (first, count) = &self.classes[class];
        count.set(count.get().checked_sub(1)?);
        self.bytes.update(|bytes| bytes - layout_of(class).size());
        // SAFETY: the list is not empty, and `keep` wrote an address at the start of each of its blocks.
        Some(first.replace(unsafe { first.get().cast::<*mut u8>().read() }))
    }

    /// Returns whether it did.
    ///
    /// # Safety
    /// `block` must have the layout of `class`, and nothing else may use it.
    #[inline]
    unsafe fn keep(&self, class: usize, block: *mut u8) -> bool {
        let ((first, count), bytes) = (&self.classes[class], self.bytes.get() + layout_of(class).size());
        if self.limit.get() == 0 || count.get() == MAX_IN_CLASS {
            return false;
        }
        if bytes > self.limit.get() {
            self.empty(self.hand.replace((self.hand.get() + 1) % CLASSES));
            return false;
        }
        // SAFETY: it is ours now, and every class is large and aligned enough for an address.
        unsafe { block.cast::<*mut u8>().write(first.replace(block)) };
        count.update(|count| count + 1);
        self.bytes.set(bytes);
        true
    }

    #[inline(never)]
    fn empty(&self, class: usize) {
        while let Some(block) = self.take(class) {
            // SAFETY: it came from the system with this layout, and is no longer in the list.
            unsafe { System.dealloc(block, layout_of(class)) };
        }
    }
}

#[expect(unsafe_code, reason = "an allocator has no safe interface")]
// SAFETY: on every thread, each block comes from the system with the `rounded` layout, which covers the one asked for
// and is the same for a whole class. So a block may be handed out again within its class, or freed by any thread.
unsafe impl GlobalAlloc for Recycler {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let stored = class_of(layout).and_then(|class| STORE.with(|store| store.take(class)));
        stored.unwrap_or_else(|| unsafe { System.alloc(rounded(layout)) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { System.alloc_zeroed(rounded(layout)) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !class_of(layout).is_some_and(|class| STORE.with(|store| unsafe { store.keep(class, block) })) {
            unsafe { System.dealloc(block, rounded(layout)) };
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let Ok(wanted) = Layout::from_size_align(size, layout.align()) else { return null_mut() };
        match (class_of(layout), class_of(wanted)) {
            (None, None) => unsafe { System.realloc(block, layout, size) },
            (old, new) if old == new => block,
            _ => unsafe {
                let moved = self.alloc(wanted);
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, layout.size().min(size));
                    self.dealloc(block, layout);
                }
                moved
            },
        }
    }
}

#[cfg(test)]
#[expect(unsafe_code, reason = "an allocator has no safe interface")]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    /// Filled with its mark, which another block's overlapping it would spoil.
    struct Block(*mut u8, Layout, u8);

    impl Block {
        fn new(size: usize, alignment: usize, mark: u8) -> Self {
            let layout = Layout::from_size_align(size, alignment).unwrap();
            Self(unsafe { Recycler.alloc(layout) }, layout, mark).filled()
        }

        fn filled(self) -> Self {
            assert!(!self.0.is_null() && self.0.addr().is_multiple_of(self.1.align()));
            unsafe { self.0.write_bytes(self.2, self.1.size()) };
            self
        }

        fn check(&self, length: usize) {
            assert!(unsafe { std::slice::from_raw_parts(self.0, length) }.iter().all(|byte| *byte == self.2));
        }

        fn resized(mut self, size: usize) -> Self {
            let kept = size.min(self.1.size());
            self.0 = unsafe { Recycler.realloc(self.0, self.1, size) };
            self.1 = Layout::from_size_align(size, self.1.align()).unwrap();
            self.check(kept);
            self.filled()
        }
    }

    impl Drop for Block {
        fn drop(&mut self) {
            self.check(self.1.size());
            unsafe { Recycler.dealloc(self.0, self.1) };
        }
    }

    fn stored() -> usize {
        STORE.with(|store| store.bytes.get())
    }

    #[test]
    fn every_size_fits_its_class() {
        for layout in (1..9000).map(|size| Layout::from_size_align(size, 8).unwrap()) {
            assert!((layout.size()..layout.size() + ALIGNMENT).contains(&rounded(layout).size()), "{layout:?}");
        }
    }

    #[test]
    fn only_a_worker_keeps_blocks_and_within_a_bound_and_stale_sizes_make_room() {
        drop(Block::new(8192, 1, 0));
        assert_eq!(stored(), 0);
        recycling(|| {
            drop(Vec::from_iter((0..600).map(|number| Block::new(4000 + number % 8 * 16, 1, 0))));
            assert!((MAX_STORED_BYTES - 8192..=MAX_STORED_BYTES).contains(&stored()));
            (0..CLASSES).for_each(|_| drop(Block::new(8192, 1, 0)));
            let before = stored();
            let _block = Block::new(8190, 1, 0);
            assert_eq!(before - stored(), 8200);
        });
        assert_eq!(stored(), 0);
    }

    proptest! {
        #[test]
        fn blocks_keep_their_bytes_through_any_run_of_calls(
            calls in prop::collection::vec((0..3, prop_oneof![1..60usize, 8150..8260usize], 0..7u32, any::<Index>()), 1..200),
        ) {
            recycling(|| {
                let mut blocks = Vec::<Block>::new();
                for (mark, (call, size, power, which)) in (0..).zip(calls) {
                    let old = (call > 0 && !blocks.is_empty()).then(|| blocks.swap_remove(which.index(blocks.len())));
                    blocks.extend(match old {
                        Some(old) => (call == 1).then(|| old.resized(size)),
                        None => Some(Block::new(size, 1 << power, mark)),
                    });
                }
            });
        }
    }
}
