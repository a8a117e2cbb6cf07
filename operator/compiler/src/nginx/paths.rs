//! How ingress-nginx reads a path.

use evenkeel_config::regex::{self, Regex};
use evenkeel_config::{PathMatch, Route, path};

use crate::decode::{Match, has_pattern_marks};

/// One form of a path.
pub(crate) struct Reading {
    pub(crate) path: String,
    pub(crate) matching: PathMatch,
    /// No rule asks for it, so it gives way to any that does.
    pub(crate) is_implied: bool,
}

pub(crate) fn is_challenge(path: &str) -> bool {
    path.starts_with(Route::ACME_CHALLENGES) || path == Route::ACME_CHALLENGES.trim_end_matches('/')
}

/// nginx's plain locations know nothing of segments, and only `Prefix` is made to.
pub(super) fn as_location(matched: &Match) -> Match {
    let is_start = matched.matching == PathMatch::Prefix
        && matched.path != "/"
        && !is_challenge(&matched.path)
        && (matched.is_implementation_specific || matched.path.ends_with('/'));
    if is_start { rematched(matched, PathMatch::Start) } else { matched.clone() }
}

/// For the paths of an Ingress that itself asks for regular expressions.
pub(super) fn as_regex(matched: &Match) -> Match {
    if is_the_same_as_regex(matched) { matched.clone() } else { rematched(matched, PathMatch::Regex) }
}

/// What a plain path becomes where another Ingress of the host asks for regular expressions. `None` if it stays.
pub(crate) fn beside_regexes(matched: &Match) -> Option<Vec<Reading>> {
    let path = &matched.path;
    if path == "/" && matched.matching == PathMatch::Exact {
        let reading = |matching| Reading { path: path.clone(), matching, is_implied: matching == PathMatch::Prefix };
        return Some(vec![reading(PathMatch::Exact), reading(PathMatch::Prefix)]);
    }
    let is_invalid = has_pattern_marks(path) && Regex::check(&regex::of_path(path)).is_err();
    if matched.matching.is_regex() || is_the_same_as_regex(matched) || is_invalid {
        return None;
    }
    let reading = |path: String, is_implied| Reading { path, matching: PathMatch::Regex, is_implied };
    Some(match matched.matching {
        // ingress-nginx has by then made two locations of it.
        PathMatch::Prefix if !path.ends_with('/') => {
            vec![reading(format!("{path}/"), false), reading(path.clone(), true)]
        }
        _ => vec![reading(path.clone(), false)],
    })
}

/// The order in which nginx tries regular expressions: the longest first.
pub(crate) fn precedence(route: &Route) -> impl Ord + use<> {
    (route.matching == PathMatch::Regex).then(|| std::cmp::Reverse((route.path.len(), route.path.clone())))
}

/// `/` needs no expression, and a challenge's token is random, so no other spelling of it is asked for.
fn is_the_same_as_regex(matched: &Match) -> bool {
    matched.path == "/" || is_challenge(&matched.path) && !has_pattern_marks(&matched.path)
}

pub(super) fn key_of(path: &str, matching: PathMatch) -> Option<Vec<u8>> {
    match matching {
        // What it begins with decides whose it is. The proxy tries it for its tenant's requests only.
        PathMatch::Regex => path::route_key(regex::literal_start(path), PathMatch::Prefix).ok().or(Some(Vec::new())),
        PathMatch::Search => Some(Vec::new()),
        _ => path::route_key(path, matching).ok(),
    }
}

fn rematched(matched: &Match, matching: PathMatch) -> Match {
    Match { key: key_of(&matched.path, matching).unwrap_or_else(|| matched.key.clone()), matching, ..matched.clone() }
}
