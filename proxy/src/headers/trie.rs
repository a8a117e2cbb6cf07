//! A set of header names and prefixes that turns most other names away within a byte or two.
//!
//! The nodes lie in one array, with the children of each side by side. A child is found by counting the bits below
//! its own in the parent's mask.

use std::collections::VecDeque;

use http::{HeaderMap, HeaderName};

pub(crate) struct NameSet {
    nodes: Vec<Node>,
}

#[derive(Clone, Copy, Default)]
struct Node {
    children: u64,
    first_child: u32,
    ends_name: bool,
    ends_prefix: bool,
}

/// One bit for each byte that a header name may hold, shared by upper and lower case and by `_` and `-`.
static BITS: [u64; 256] = {
    let alphabet = b"-abcdefghijklmnopqrstuvwxyz0123456789.!#$%&'*+^`|~";
    let mut bits = [0; 256];
    let mut index = 0;
    while index < alphabet.len() {
        bits[alphabet[index] as usize] = 1 << index;
        bits[alphabet[index].to_ascii_uppercase() as usize] = 1 << index;
        index += 1;
    }
    bits[b'_' as usize] = bits[b'-' as usize];
    bits
};

impl NameSet {
    /// A trailing `*` makes a pattern a prefix. One that no header name could match is left out.
    pub(crate) fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let spell = |pattern: &str| {
            let name = pattern.strip_suffix('*').unwrap_or(pattern);
            (name.bytes().map(|byte| BITS[usize::from(byte)]).collect::<Vec<_>>(), name.len() < pattern.len())
        };
        let spelled = patterns.into_iter().map(|pattern| spell(pattern.as_ref()));
        let mut patterns: Vec<_> = spelled.filter(|(bits, _)| !bits.contains(&0)).collect();
        patterns.sort();

        let mut nodes = Vec::new();
        let mut waiting = VecDeque::from([(0, &patterns[..])]);
        while let Some((depth, below)) = waiting.pop_front() {
            let mut node = Node { first_child: (nodes.len() + waiting.len() + 1) as u32, ..Node::default() };
            for group in below.chunk_by(|one, other| one.0.get(depth) == other.0.get(depth)) {
                if let Some(bit) = group[0].0.get(depth) {
                    node.children |= bit;
                    waiting.push_back((depth + 1, group));
                } else {
                    node.ends_name = true;
                    node.ends_prefix = group.iter().any(|(_, is_prefix)| *is_prefix);
                }
            }
            nodes.push(node);
        }
        Self { nodes }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.len() == 1 && !self.nodes[0].ends_prefix
    }

    #[inline]
    pub(crate) fn contains(&self, name: &[u8]) -> bool {
        let mut node = &self.nodes[0];
        for byte in name {
            let bit = BITS[usize::from(*byte)];
            if node.ends_prefix || node.children & bit == 0 {
                return node.ends_prefix;
            }
            let earlier = node.children & (bit - 1);
            // Most nodes have one child, and there the branch predictor runs ahead of the count.
            let rank = if earlier == 0 { 0 } else { earlier.count_ones() };
            node = &self.nodes[(node.first_child + rank) as usize];
        }
        node.ends_name
    }
}

/// Removes every header that is in one of `sets`, in one walk over the headers.
pub(crate) fn strip<const N: usize>(headers: &mut HeaderMap, sets: [&NameSet; N]) {
    let listed = |name: &&HeaderName| {
        let name = name.as_str().as_bytes();
        sets.iter().any(|set| set.contains(name))
    };
    // Most messages have none, and then a walk that collects nothing is quicker.
    let Some(first) = headers.keys().position(|name| listed(&name)) else { return };
    for name in headers.keys().skip(first).filter(listed).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}
