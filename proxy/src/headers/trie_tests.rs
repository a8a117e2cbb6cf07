use proptest::prelude::*;

use super::trie::NameSet;

proptest! {
    #[test]
    fn agrees_with_a_search_through_the_list(
        patterns in prop::collection::vec("[abAB_~-]{0,4}\\*?|é", 0..12),
        names in prop::collection::vec("[ab_~-]{1,5}|a b", 40),
    ) {
        let fold = |text: &str| text.to_lowercase().replace('_', "-");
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
