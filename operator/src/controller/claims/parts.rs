//! The claims as text, in parts that each fit in one object.
//!
//! There is a line for each claim: the host pattern, a space, and the namespace. A wildcard of any depth begins with
//! `**.`, and a pattern on other ports than the proxy's own has their name and a slash before it.
//!
//! A claim stays in the part that it was first put in. So a change rewrites one part, and no crash between two writes
//! can lose a claim that was stored.

use std::sync::Arc;

use evenkeel_compiler::Claims;
use evenkeel_compiler::decode::host_pattern;
use evenkeel_config::{HostKey, HostPattern, Name, WildcardDepth};

/// The first release reads only the first part, so that is as large as a ConfigMap allows.
const FIRST_PART_BYTES: usize = 900_000;
const PART_BYTES: usize = 256_000;

/// There is always a first.
pub(in crate::controller) type Texts = Vec<Arc<str>>;

pub(in crate::controller) struct Parts(Vec<Part>);

#[derive(Default)]
struct Part {
    claims: Claims,
    bytes: usize,
    /// `None` since a change.
    text: Option<Arc<str>>,
}

impl Parts {
    /// Of two claims on a name, that of the earlier part counts. A damaged line loses only itself.
    pub(super) fn read(texts: &[String]) -> Self {
        let mut parts = Self(Vec::new());
        for text in texts {
            let mut part = Part::default();
            for (key, namespace) in text.lines().filter_map(claim_in) {
                if parts.0.iter().all(|earlier| !earlier.claims.contains_key(&key)) {
                    part.set(&key, Some(&namespace));
                }
            }
            parts.0.push(part);
        }
        parts.0.resize_with(texts.len().max(1), Part::default);
        parts
    }

    pub(in crate::controller) fn claims(&self) -> Claims {
        self.0.iter().flat_map(|part| part.claims.clone()).collect()
    }

    pub(in crate::controller) fn set(&mut self, key: &HostKey, namespace: Option<&Name>) {
        if let Some(part) = self.0.iter_mut().find(|part| part.claims.contains_key(key)) {
            return part.set(key, namespace);
        }
        let Some(namespace) = namespace else { return };
        let length = line_of(key, namespace).len();
        let has_room = |(index, part): (usize, &Part)| {
            part.bytes + length <= if index == 0 { FIRST_PART_BYTES } else { PART_BYTES }
        };
        let index = self.0.iter().enumerate().position(has_room).unwrap_or(self.0.len());
        self.0.resize_with(self.0.len().max(index + 1), Part::default);
        self.0[index].set(key, Some(namespace));
    }

    pub(in crate::controller) fn has_changed(&self) -> bool {
        self.0.iter().any(|part| part.text.is_none())
    }

    pub(in crate::controller) fn texts(&mut self) -> Texts {
        let text_of = |Part { claims, text, .. }: &mut Part| {
            let write = || claims.iter().map(|(key, namespace)| line_of(key, namespace)).collect::<String>().into();
            text.get_or_insert_with(write).clone()
        };
        self.0.iter_mut().map(text_of).collect()
    }
}

impl Part {
    fn set(&mut self, key: &HostKey, namespace: Option<&Name>) {
        let earlier = match namespace {
            Some(namespace) => self.claims.insert(key.clone(), namespace.clone()),
            None => self.claims.remove(key),
        };
        if earlier.as_ref() != namespace {
            let length = |namespace: Option<&Name>| namespace.map_or(0, |namespace| line_of(key, namespace).len());
            self.bytes = self.bytes + length(namespace) - length(earlier.as_ref());
            self.text = None;
        }
    }
}

fn line_of(HostKey { listener, pattern }: &HostKey, namespace: &str) -> String {
    let ports = if **listener == *HostKey::MAIN_LISTENER { String::new() } else { format!("{listener}/") };
    let is_deep = matches!(pattern, HostPattern::Wildcard { depth: WildcardDepth::AnyLabels, .. });
    format!("{ports}{}{pattern} {namespace}\n", if is_deep { "*" } else { "" })
}

fn claim_in(line: &str) -> Option<(HostKey, Name)> {
    let (host, namespace) = line.split_once(' ')?;
    let (listener, host) = host.rsplit_once('/').unwrap_or((HostKey::MAIN_LISTENER, host));
    let pattern = match host.strip_prefix("**.") {
        Some(suffix) => HostPattern::Wildcard { suffix: suffix.into(), depth: WildcardDepth::AnyLabels },
        None => host_pattern(if host == "*" { "" } else { host }).ok()?,
    };
    Some((HostKey { listener: listener.into(), pattern }, namespace.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Parts {
        Parts::read(&[text.to_owned()])
    }

    fn sorted(text: &str) -> Vec<&str> {
        Vec::from_iter(std::collections::BTreeSet::from_iter(text.lines()))
    }

    #[test]
    fn the_stored_form_is_read_whole_and_a_damaged_line_loses_only_itself() {
        let text = "* a\n*.b.test a\n**.b.test b\nwww.shop.test shop\nport/8080/* c\ngateway/d/edge/**.b.test d\n";
        assert_eq!((read(text).claims().len(), sorted(&read(text).texts()[0])), (6, sorted(text)));
        assert_eq!(read(&format!("damaged\nno:good x\n{text}")).claims(), read(text).claims());
    }

    #[test]
    fn any_number_fit_and_a_change_rewrites_one_part() {
        let claim = |number| claim_in(&format!("{number:05}.{}.test shop", "a".repeat(40))).unwrap();
        let mut parts = read("");
        for (key, namespace) in (0..50_000).map(claim) {
            parts.set(&key, Some(&namespace));
        }
        let before = parts.texts();
        assert!(before[0].len() <= FIRST_PART_BYTES && before[1..].iter().all(|text| text.len() <= PART_BYTES));
        let stored = Parts::read(&Vec::from_iter(before.iter().map(ToString::to_string)));
        assert!(stored.claims() == (0..50_000).map(claim).collect());

        parts.set(&claim(30_000).0, Some(&"blog".into()));
        assert_eq!(parts.texts().iter().zip(&before).filter(|(now, before)| now != before).count(), 1);
    }

    /// As after a rollback, when only the first part has been kept up.
    #[test]
    fn the_first_part_wins() {
        let mut parts = Parts::read(&["a.test new\n".to_owned(), "a.test old\nb.test old\n".to_owned()]);
        assert_eq!(parts.texts(), ["a.test new\n".into(), "b.test old\n".into()]);
    }
}
