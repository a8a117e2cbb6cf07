//! Regular expressions as nginx reads them: over bytes, and with PCRE's order of preference.
//!
//! Nearly all are matched in linear time. Lookaround, backreferences and possessive forms take a backtracking matcher,
//! which gives up after a number of steps.

use std::ops::Range;
use std::sync::Arc;

use fancy_regex::BytesMode;
use regex_automata::meta;
pub use regex_syntax::escape;
use regex_syntax::hir::{Hir, HirKind};

const MAX_TEXT: usize = 4 << 10;
/// In states of the matcher, with counted repetitions written out.
const MAX_STATES: usize = 4000;
const MAX_COMPILED_BYTES: usize = 256 << 10;
/// What each thread that uses one may keep of its lazy automaton.
const MAX_CACHED_BYTES: usize = 32 << 10;
const MAX_BACKTRACKS: usize = 100_000;
const MARKS: [char; 11] = ['(', '[', '{', '*', '+', '?', '|', '^', '$', '\\', '.'];

#[derive(Clone)]
pub enum Regex {
    Linear { matcher: Arc<meta::Regex>, states: usize },
    Backtracking(Arc<fancy_regex::Regex>),
}

/// Where each group matched. The first is the whole match.
pub type Groups = Vec<Option<Range<usize>>>;

/// It is not known whether the text matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepLimit;

impl Regex {
    pub fn new(pattern: &str) -> Result<Self, String> {
        let Some((tree, states)) = parse_linear(pattern)? else { return backtracking(pattern) };
        let config = meta::Config::new()
            .utf8_empty(false)
            .nfa_size_limit(Some(MAX_COMPILED_BYTES))
            .hybrid_cache_capacity(MAX_CACHED_BYTES)
            .dfa(false);
        let matcher = meta::Builder::new().configure(config).build_from_hir(&tree).map_err(|it| it.to_string())?;
        Ok(Self::Linear { matcher: Arc::new(matcher), states })
    }

    /// Tells most of what `new` would, for far less work.
    pub fn check(pattern: &str) -> Result<(), String> {
        if parse_linear(pattern)?.is_some() { Ok(()) } else { backtracking(pattern).map(drop) }
    }

    /// For a text of that length, in the scheduler's units. It is an estimate of the worst case.
    pub fn work(&self, length: usize) -> usize {
        match self {
            Self::Linear { states, .. } => 100 + 2 * states * length,
            Self::Backtracking(_) => MAX_BACKTRACKS * (100 + length),
        }
    }

    pub fn is_match(&self, text: &[u8]) -> Result<bool, StepLimit> {
        let test = |text: &[u8]| match self {
            Self::Linear { matcher, .. } => Ok(matcher.is_match(text)),
            Self::Backtracking(matcher) => matcher.is_match(text).map_err(|_| StepLimit),
        };
        Ok(test(text)? || before_last_line_break(text).map_or(Ok(false), test)?)
    }

    pub fn groups(&self, text: &[u8]) -> Result<Option<Groups>, StepLimit> {
        match (self.groups_in(text)?, before_last_line_break(text)) {
            (None, Some(shorter)) => self.groups_in(shorter),
            (groups, _) => Ok(groups),
        }
    }

    /// The names of its groups, in their order.
    pub fn names(&self) -> Vec<Option<&str>> {
        match self {
            Self::Linear { matcher, .. } => matcher.group_info().all_names().map(|(.., name)| name).collect(),
            Self::Backtracking(matcher) => matcher.capture_names().collect(),
        }
    }

    fn groups_in(&self, text: &[u8]) -> Result<Option<Groups>, StepLimit> {
        match self {
            Self::Linear { matcher, .. } => {
                let mut found = matcher.create_captures();
                matcher.captures(text, &mut found);
                Ok(found.is_match().then(|| found.iter().map(|group| Some(group?.range())).collect()))
            }
            Self::Backtracking(matcher) => {
                let found = matcher.captures(text).map_err(|_| StepLimit)?;
                Ok(found.map(|found| found.iter().map(|group| Some(group?.range())).collect()))
            }
        }
    }
}

/// The expression that an Ingress's path stands for: from the start, and in any letter case.
pub fn of_path(path: &str) -> String {
    format!("(?i)^{path}")
}

/// What every path that such an expression matches begins with, letter case and alternatives aside.
pub fn literal_start(path: &str) -> &str {
    let Some(mark) = path.find(MARKS) else { return path };
    let is_last_optional = path[mark..].starts_with(['*', '?', '{']);
    &path[..path.floor_char_boundary(mark.saturating_sub(is_last_optional.into()))]
}

/// The expression that matches where `pattern` matches all of a text. It must be one that takes linear time.
pub fn of_whole_text(pattern: &str) -> Result<String, String> {
    let whole = format!("^(?s:{pattern})$");
    // By itself too, or `a)|(b` would pass.
    if parse_linear(pattern)?.is_none() || parse_linear(&whole)?.is_none() {
        backtracking(pattern)?;
        return Err("it may not look around, refer back or be possessive".to_owned());
    }
    Ok(whole)
}

/// What every text that matches all of `pattern` begins with.
pub fn required_start(pattern: &str) -> Vec<u8> {
    let Ok(Some((tree, _))) = parse_linear(pattern) else { return Vec::new() };
    let parts = if let HirKind::Concat(parts) = tree.kind() { &parts[..] } else { std::slice::from_ref(&tree) };
    match parts.iter().map(Hir::kind).find(|kind| !matches!(kind, HirKind::Look(_))) {
        Some(HirKind::Literal(literal)) => literal.0.to_vec(),
        _ => Vec::new(),
    }
}

/// To PCRE, `$` matches there too.
fn before_last_line_break(text: &[u8]) -> Option<&[u8]> {
    text.strip_suffix(b"\n")
}

/// With its states. `None` for one that only the other matcher may be able to read.
fn parse_linear(pattern: &str) -> Result<Option<(Hir, usize)>, String> {
    if pattern.len() > MAX_TEXT {
        return Err(format!("it is over {MAX_TEXT} bytes"));
    }
    // This parser would take these for one repetition inside another.
    if ["*+", "++", "?+", "}+"].iter().any(|possessive| pattern.contains(possessive)) {
        return Ok(None);
    }
    let Ok(tree) = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern) else {
        return Ok(None);
    };
    match states_of(&tree) {
        states @ ..=MAX_STATES => Ok(Some((tree, states))),
        _ => Err(format!("with its repetitions written out, it is over {MAX_STATES} characters")),
    }
}

fn states_of(tree: &Hir) -> usize {
    let inner = tree.kind().subs().iter().map(states_of).fold(0, usize::saturating_add);
    match tree.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(it) => inner.saturating_add(1).saturating_mul(it.max.unwrap_or(it.min).max(1) as usize),
        _ => inner.saturating_add(1),
    }
}

fn backtracking(pattern: &str) -> Result<Regex, String> {
    let matcher = fancy_regex::RegexBuilder::new(pattern)
        .bytes_mode(BytesMode::Ascii)
        .backtrack_limit(MAX_BACKTRACKS)
        .delegate_size_limit(MAX_COMPILED_BYTES)
        .delegate_dfa_size_limit(MAX_CACHED_BYTES)
        .build();
    matcher.map(|matcher| Regex::Backtracking(Arc::new(matcher))).map_err(|error| {
        // Where it only passes on the other parser's error, it leaves out what that said.
        match (&error, regex_syntax::ast::parse::Parser::new().parse(pattern)) {
            (fancy_regex::Error::CompileError(_), Err(plain)) if !pattern.contains("(?") => plain.kind().to_string(),
            _ => error.to_string(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_matchers_read_bytes_and_give_the_same_groups() {
        for pattern in ["/shop(/|$)(.*)", "/shop(?!s)(/|$)(.*+)"] {
            let regex = Regex::new(&of_path(pattern)).unwrap();
            assert_eq!(regex.groups(b"/SHOP/\xff"), Ok(Some(vec![Some(0..7), Some(5..6), Some(6..7)])), "{pattern}");
            assert_eq!([&b"/shops"[..], b"/shop\n"].map(|text| regex.is_match(text)), [Ok(false), Ok(true)]);
        }
    }

    #[test]
    fn what_would_cost_too_much_is_refused_or_given_up() {
        assert!(Regex::check("(a{100}){100}").is_err() && Regex::check("(").is_err());
        let regex = Regex::new(r"^(a|aa)+\1(?=b)").unwrap();
        assert_eq!(regex.is_match(&[b'a'; 60]), Err(StepLimit));
    }

    #[test]
    fn the_literal_start_leaves_out_a_character_that_may_be_missing() {
        let starts = ["/api(/|$)(.*)", "/api/?(.*)", "/v[12]", "/*", "/é?", "/plain"].map(literal_start);
        assert_eq!(starts, ["/api", "/api", "/v", "", "/", "/plain"]);
    }
}
