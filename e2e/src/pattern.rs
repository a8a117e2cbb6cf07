//! Bodies of any length that can be checked without being stored.

use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::{Stream, stream};

/// A prime, so that no lost or repeated buffer lines up with it.
const PERIOD: usize = 65_521;

static BLOCK: LazyLock<Bytes> = LazyLock::new(|| {
    let mut block = vec![0; PERIOD];
    fastrand::Rng::with_seed(1).fill(&mut block);
    block.into()
});

pub fn chunks(length: usize) -> impl Stream<Item = Bytes> {
    stream::iter((0..length).step_by(PERIOD).map(move |start| BLOCK.slice(..PERIOD.min(length - start))))
}

#[derive(Default)]
pub struct Checker {
    pub length: usize,
    pub is_damaged: bool,
}

impl Checker {
    pub fn take(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let expected = &BLOCK[self.length % PERIOD..];
            let (part, rest) = bytes.split_at(bytes.len().min(expected.len()));
            self.is_damaged |= !expected.starts_with(part);
            self.length += part.len();
            bytes = rest;
        }
    }
}
