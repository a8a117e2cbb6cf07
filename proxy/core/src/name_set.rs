//! A set of header names and prefixes that turns most other names away by their length or last byte.
//!
//! The nodes lie in one array, with the children of each side by side. A child is found by counting the bits below
//! its own in the parent's mask.

use std::collections::VecDeque;

pub struct NameSet {
    nodes: Vec<Node>,
    /// A bit for each length that a member may have. The last stands for all greater ones too.
    lengths: u64,
    /// The bits of the bytes in which a member may end.
    last_bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct Node {
    children: u64,
    first_child: u32,
    ends_name: bool,
    ends_prefix: bool,
}

/// One bit for each byte that a header name may hold, shared by upper and lower case and by `-`, `_` and `.`,
/// which CGI and PHP cannot tell apart.
static BITS: [u64; 256] = {
    let alphabet = b"-abcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+^`|~";
    let mut bits = [0; 256];
    let mut index = 0;
    while index < alphabet.len() {
        bits[alphabet[index] as usize] = 1 << index;
        bits[alphabet[index].to_ascii_uppercase() as usize] = 1 << index;
        index += 1;
    }
    bits[b'_' as usize] = bits[b'-' as usize];
    bits[b'.' as usize] = bits[b'-' as usize];
    bits
};

impl NameSet {
    /// A trailing `*` makes a pattern a prefix. One that no header name could match is left out.
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let spell = |pattern: &str| {
            let name = pattern.strip_suffix('*').unwrap_or(pattern);
            (name.bytes().map(|byte| BITS[usize::from(byte)]).collect::<Vec<_>>(), name.len() < pattern.len())
        };
        let spelled = patterns.into_iter().map(|pattern| spell(pattern.as_ref()));
        let mut patterns: Vec<_> = spelled.filter(|(bits, _)| !bits.contains(&0)).collect();
        patterns.sort();

        let (mut lengths, mut last_bytes) = (0, 0);
        for (bits, is_prefix) in &patterns {
            lengths |= if *is_prefix { u64::MAX } else { 1 } << bits.len().min(63);
            last_bytes |= if *is_prefix { u64::MAX } else { bits.last().copied().unwrap_or(0) };
        }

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
        Self { nodes, lengths, last_bytes }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.len() == 1 && !self.nodes[0].ends_prefix
    }

    #[inline]
    pub fn contains(&self, name: &[u8]) -> bool {
        let ends_well = |last: &u8| self.last_bytes == u64::MAX || self.last_bytes & BITS[usize::from(*last)] != 0;
        self.lengths >> name.len().min(63) & 1 != 0 && name.last().is_none_or(ends_well) && self.walk(name)
    }

    fn walk(&self, name: &[u8]) -> bool {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::NameSet;

    proptest! {
        #[test]
        fn agrees_with_a_search_through_the_list(
            patterns in prop::collection::vec("[abAB_.~-]{0,4}\\*?|é", 0..12),
            names in prop::collection::vec("[ab_.~-]{1,5}|a b", 40),
        ) {
            let fold = |text: &str| text.to_lowercase().replace(['_', '.'], "-");
            let set = NameSet::new(&patterns);
            for name in names {
                let listed = patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
                    Some(prefix) => fold(&name).starts_with(&fold(prefix)),
                    None => fold(&name) == fold(pattern),
                });
                prop_assert_eq!(set.contains(name.as_bytes()), listed, "{}", name);
            }
        }
    }
}
