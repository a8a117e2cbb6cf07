use evenkeel_config::regex::Regex;
use foldhash::HashMap;

use crate::failure::Failure;

/// nginx takes no longer a request line or header.
pub(crate) const MAX_SUBJECT: usize = 8 << 10;

/// Compiled regular expressions, by their text. Copies share what is compiled.
#[derive(Default)]
pub struct Regexes(HashMap<String, Option<Regex>>);

impl Regexes {
    /// `None` for one that cannot be compiled. A request that needs it fails.
    pub(crate) fn compile(&mut self, pattern: &str) -> Option<Regex> {
        self.0.entry(pattern.to_owned()).or_insert_with(|| Regex::new(pattern).ok()).clone()
    }

    /// Just these, of which none is compiled twice for `self`.
    pub(crate) fn select<'a>(&mut self, patterns: impl Iterator<Item = &'a str>) -> Self {
        Self(patterns.map(|pattern| (pattern.to_owned(), self.compile(pattern))).collect())
    }

    pub(crate) fn for_subject(&self, pattern: &str, subject: &[u8]) -> Result<&Regex, Failure> {
        if subject.len() > MAX_SUBJECT {
            return Err(Failure::TooLongToMatch);
        }
        self.0.get(pattern).and_then(Option::as_ref).ok_or(Failure::RuleTooCostly)
    }

    pub(crate) fn is_match(&self, pattern: &str, subject: &[u8]) -> Result<bool, Failure> {
        self.for_subject(pattern, subject)?.is_match(subject).map_err(|_| Failure::RuleTooCostly)
    }

    pub(crate) fn work(&self, pattern: &str, length: usize) -> usize {
        self.0.get(pattern).and_then(Option::as_ref).map_or(0, |regex| regex.work(length.min(MAX_SUBJECT)))
    }
}
