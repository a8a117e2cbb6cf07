//! Sets, adds and removes the headers of a request or a response.

use evenkeel_config::HeaderEdit;
use foldhash::HashSet;
use http::{HeaderName, HeaderValue};

use crate::head::Fields;

/// Past this many edits times fields, all the edits are made in one pass. A field that is set then loses its place.
const MAX_COMPARISONS: usize = 512;

pub(crate) struct HeaderEdits {
    edits: Box<[HeaderEdit]>,
    /// The names that are set or removed, in lower case.
    replaced: HashSet<Box<[u8]>>,
    /// What the edits leave where there was nothing.
    added: Box<[(Box<str>, Box<str>)]>,
}

impl HeaderEdits {
    /// The compiler lets through only valid names and values. Any other could split a head, so it is checked again.
    pub(crate) fn new(edits: &[HeaderEdit]) -> Self {
        let is_valid = |edit: &&HeaderEdit| {
            let [_, name, value] = words(edit);
            HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok()
        };
        let edits: Box<[_]> = edits.iter().filter(is_valid).cloned().collect();
        let (mut replaced, mut added) = (HashSet::default(), Vec::<(Box<str>, Box<str>)>::new());
        for edit in &edits {
            let [_, name, value] = words(edit);
            if !matches!(edit, HeaderEdit::Add(..)) {
                replaced.insert(name.to_ascii_lowercase().into_bytes().into());
                added.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(name));
            }
            if !matches!(edit, HeaderEdit::Remove(_)) {
                added.push((name.into(), value.into()));
            }
        }
        Self { edits, replaced, added: added.into() }
    }

    pub(crate) fn apply(&self, fields: &mut Fields) {
        if self.edits.len() * (fields.len() + self.edits.len()) > MAX_COMPARISONS {
            return self.apply_in_one_pass(fields);
        }
        for edit in &self.edits {
            match edit {
                HeaderEdit::Set(name, value) => fields.set(name.as_str(), value),
                HeaderEdit::Add(name, value) => fields.append(name.as_str(), value),
                HeaderEdit::Remove(name) => fields.remove(name.as_str()),
            }
        }
    }

    fn apply_in_one_pass(&self, fields: &mut Fields) {
        let mut name = Vec::new();
        fields.retain(|field| {
            name.clear();
            name.extend(field.name.iter().map(u8::to_ascii_lowercase));
            !self.replaced.contains(&name[..])
        });
        for (name, value) in &self.added {
            fields.append(&**name, &**value);
        }
    }

    pub(crate) fn cache_key(&self) -> impl Iterator<Item = &str> {
        self.edits.iter().flat_map(words)
    }

    pub(crate) fn describe(&self, side: &str) -> impl Iterator<Item = String> {
        self.edits.iter().map(move |edit| match edit {
            HeaderEdit::Set(name, value) => format!("set {side} header {name}: {value}"),
            HeaderEdit::Add(name, value) => format!("add {side} header {name}: {value}"),
            HeaderEdit::Remove(name) => format!("remove {side} header {name}"),
        })
    }
}

/// Stored entries are found by these, so they must not change.
fn words(edit: &HeaderEdit) -> [&str; 3] {
    match edit {
        HeaderEdit::Set(name, value) => ["set", name, value],
        HeaderEdit::Add(name, value) => ["add", name, value],
        HeaderEdit::Remove(name) => ["remove", name, ""],
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn one_pass_leaves_each_name_the_values_that_edits_one_by_one_would(
            before in prop::collection::vec(("[aAbB]|[tT]e", "[0-9]"), 0..8),
            edits in prop::collection::vec((0..3, "[aAbBc]|[tT]e", "[0-9]"), 0..8),
        ) {
            let edit = |(kind, name, value)| match kind {
                0 => HeaderEdit::Set(name, value),
                1 => HeaderEdit::Add(name, value),
                _ => HeaderEdit::Remove(name),
            };
            let edits = HeaderEdits::new(&edits.into_iter().map(edit).collect::<Vec<_>>());
            let mut one_by_one = Fields::default();
            for (name, value) in &before {
                one_by_one.append(name.as_str(), value);
            }
            let mut in_one_pass = one_by_one.clone();
            edits.apply(&mut one_by_one);
            edits.apply_in_one_pass(&mut in_one_pass);
            prop_assert_eq!(in_one_pass.to_map(), one_by_one.to_map());
        }
    }
}
