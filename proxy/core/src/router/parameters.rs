//! Finds a query's parameters by name. Only the first of a name counts.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use percent_encoding::percent_decode;

use crate::work::{Paused, Work};

/// A longer query is indexed, so that it is read once however many conditions ask about it.
pub(super) const MAX_SEARCHED: usize = 256;
/// Gateway API lets a match name 256 bytes, and each may be sent as three.
const MAX_ENCODED_NAME: usize = 3 * 256;

pub(super) struct ParameterIndex {
    /// Where the first `name=value` of each name lies in the query.
    pairs: HashTable<Range<u32>>,
    hasher: RandomState,
    /// How far the query has been read.
    read: usize,
}

/// `index` is that of `query`, and has been filled.
pub(super) fn has(query: &[u8], name: &str, value: &str, index: Option<&ParameterIndex>, work: &mut Work) -> bool {
    let is_named = |pair: &&[u8]| percent_decode(split(pair).0).eq(name.bytes());
    let pair = match index {
        Some(index) => {
            let hash = index.hasher.hash_one(name.as_bytes());
            index.pairs.find(hash, |place| is_named(&at(query, place))).map(|place| at(query, place))
        }
        None => {
            work.add(4 * query.len());
            query.split(|byte| *byte == b'&').find(is_named)
        }
    };
    work.add(64 + 2 * (name.len() + value.len()));
    pair.is_some_and(|pair| percent_decode(split(pair).1).eq(value.bytes()))
}

/// Decoded.
pub(super) fn value_of<'a>(query: &'a [u8], name: &str) -> Option<Cow<'a, [u8]>> {
    let mut pairs = query.split(|byte| *byte == b'&').map(split);
    pairs.find(|(own, _)| percent_decode(own).eq(name.bytes())).map(|(_, value)| percent_decode(value).into())
}

impl ParameterIndex {
    pub(super) fn for_query(query: &[u8]) -> Self {
        // Room for all, since growing cannot be paused. Few names are shorter than two bytes.
        let most = memchr::memchr_iter(b'&', query).count().min(query.len() / 3 + 256) + 1;
        Self { pairs: HashTable::with_capacity(most), hasher: RandomState::default(), read: 0 }
    }

    pub(super) fn fill(&mut self, query: &[u8], work: &mut Work) -> Result<(), Paused> {
        while self.read < query.len() {
            let start = self.read;
            let end = memchr::memchr(b'&', &query[start..]).map_or(query.len(), |length| start + length);
            self.read = end + 1;
            let name = split(&query[start..end]).0;
            if (1..=MAX_ENCODED_NAME).contains(&name.len()) {
                work.add(48 + 4 * name.len());
                let name_at = |place: &Range<u32>| Cow::from(percent_decode(split(at(query, place)).0));
                let (place, hasher) = (start as u32..end as u32, &self.hasher);
                let name = name_at(&place);
                let hash = |name: &[u8]| hasher.hash_one(name);
                let entry =
                    self.pairs.entry(hash(&name), |other| name_at(other) == name, |other| hash(&name_at(other)));
                entry.or_insert(place);
            }
            work.add(16);
            work.pause_if_spent()?;
        }
        Ok(())
    }
}

fn at<'a>(query: &'a [u8], place: &Range<u32>) -> &'a [u8] {
    &query[place.start as usize..place.end as usize]
}

/// The name and the value, both still encoded.
fn split(pair: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memchr(b'=', pair) {
        Some(equals) => (&pair[..equals], &pair[equals + 1..]),
        None => (pair, b""),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_index_finds_what_a_search_would(
            query in "(a|b|%61|%3[dD]|%26|%|=|&|&){0,24}",
            wanted in prop::collection::vec(("[ab=&%]{1,2}", "[ab=&]{0,2}"), 20),
        ) {
            let (query, work) = (query.as_bytes(), &mut Work::default());
            let mut index = ParameterIndex::for_query(query);
            index.fill(query, work).unwrap();
            for (name, value) in wanted {
                prop_assert_eq!(has(query, &name, &value, Some(&index), work), has(query, &name, &value, None, work));
            }
        }
    }
}
