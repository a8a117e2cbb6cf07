//! The two forms of a request's path: the one that the backend gets, and the one that routes are matched on.
//!
//! Backends disagree on what a path means, so the match key takes the widest reading: escapes decoded, `\` as `/`,
//! repeated slashes as one, `;parameters` dropped. No spelling of `/admin` is then left to a broader route.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use crate::PathMatch;

/// A path that one backend would read as inside a route and another as outside it, such as `/public/..%2Fadmin`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the path hides a dot segment or a NUL")]
pub struct Ambiguous;

/// Resolves `.` and `..`, encoded or not, and leaves all else as it was sent. `path` begins with a slash.
pub fn resolve_dots(path: &[u8]) -> Cow<'_, [u8]> {
    if !has_pair(path, |first, second| (first == b'/') & ((second == b'.') | (second == b'%'))) {
        return path.into();
    }
    let mut resolved = Vec::with_capacity(path.len());
    let mut ends_in_dots = false;
    for segment in path.split(|byte| *byte == b'/').skip(1) {
        let dots = dots(segment);
        ends_in_dots = dots > 0;
        if dots == 0 {
            resolved.push(b'/');
            resolved.extend(segment.iter().copied());
        } else if dots == 2 {
            resolved.truncate(resolved.iter().rposition(|byte| *byte == b'/').unwrap_or(0));
        }
    }
    if ends_in_dots {
        resolved.push(b'/');
    }
    if resolved.len() == path.len() { path.into() } else { resolved.into() }
}

/// What a request is matched on, from a path whose dots are resolved.
pub fn match_key(path: &[u8]) -> Result<Cow<'_, [u8]>, Ambiguous> {
    let is_special = |byte: u8| (byte == b'%') | (byte == b'\\') | (byte == b';') | (byte == 0);
    let has_other_readings = path.first().copied().is_some_and(is_special)
        || has_pair(path, |first, second| is_special(second) | ((first == b'/') & (second == b'/')));
    if !has_other_readings {
        return Ok(path.into());
    }
    let mut key = Vec::with_capacity(path.len());
    let ends_in_dots = |key: &[u8]| matches!(key, [.., b'/', b'.'] | [.., b'/', b'.', b'.']);
    // What comes before the first slash is no segment, and what follows a semicolon is no part of one's name.
    let mut is_in_name = false;
    for byte in percent_decode(path) {
        match byte {
            0 => return Err(Ambiguous),
            b'/' | b'\\' if ends_in_dots(&key) => return Err(Ambiguous),
            b'/' | b'\\' => {
                is_in_name = true;
                if key.last() != Some(&b'/') {
                    key.push(b'/');
                }
            }
            b';' => is_in_name = false,
            _ if is_in_name => key.push(byte),
            _ => {}
        }
    }
    if ends_in_dots(&key) { Err(Ambiguous) } else { Ok(key.into()) }
}

/// What regular expressions are matched on, as in nginx: escapes decoded, and repeated slashes as one.
pub fn decoded(path: &[u8]) -> Cow<'_, [u8]> {
    let mut decoded = Cow::from(percent_decode(path));
    if has_pair(&decoded, |first, second| (first == b'/') & (second == b'/')) {
        decoded.to_mut().dedup_by(|next, last| *next == b'/' && *last == b'/');
    }
    decoded
}

/// Whether two bytes in a row pass `test`. With no early exit, many are tested at once.
fn has_pair(path: &[u8], test: impl Fn(u8, u8) -> bool) -> bool {
    path.iter()
        .zip(path.get(1..).unwrap_or_default())
        .fold(false, |found, (first, second)| found | test(*first, *second))
}

/// Whether every backend would leave `path` where it is: it has no dot segment, plain or hidden, and no NUL.
pub fn is_resolved(path: &[u8]) -> bool {
    matches!(resolve_dots(path), Cow::Borrowed(_)) && match_key(path).is_ok()
}

/// What a route's path is filed under. A prefix has no trailing slash, so the prefix `/` is empty.
pub fn route_key(path: &str, matching: PathMatch) -> Result<Vec<u8>, Ambiguous> {
    let mut key = match_key(&resolve_dots(path.as_bytes()))?.into_owned();
    if matching == PathMatch::Prefix {
        key.pop_if(|last| *last == b'/');
    }
    Ok(key)
}

/// The key of each prefix that covers `key`, longest first.
pub fn prefixes(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    let segment_ends = (0..=key.len()).rev().filter(|end| matches!(key.get(*end), None | Some(b'/')));
    segment_ends.map(|end| &key[..end])
}

/// What follows the part of `path` that gives the first `count` segments of its match key.
pub(crate) fn after_segments(mut path: &[u8], mut count: usize) -> &[u8] {
    let separator = |text: &[u8]| match text {
        [b'/' | b'\\', ..] => Some(1),
        [b'%', b'2', b'f' | b'F', ..] | [b'%', b'5', b'c' | b'C', ..] => Some(3),
        _ => None,
    };
    while count > 0
        && let Some(width) = separator(path)
    {
        let rest = &path[width..];
        let length = (0..rest.len()).find(|at| separator(&rest[*at..]).is_some()).unwrap_or(rest.len());
        count -= usize::from(length > 0 && !matches!(rest, [b';', ..] | [b'%', b'3', b'b' | b'B', ..]));
        path = &path[width + length..];
    }
    path
}

/// 1 for `.`, 2 for `..`, and 0 for any other segment.
fn dots(segment: &[u8]) -> usize {
    fn after_dot(text: &[u8]) -> Option<&[u8]> {
        match text {
            [b'.', rest @ ..] | [b'%', b'2', b'e' | b'E', rest @ ..] => Some(rest),
            _ => None,
        }
    }
    match after_dot(segment) {
        Some([]) => 1,
        Some(rest) if matches!(after_dot(rest), Some([])) => 2,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn key(path: &str) -> Result<String, Ambiguous> {
        Ok(String::from_utf8_lossy(&match_key(&resolve_dots(path.as_bytes()))?).into_owned())
    }

    #[test]
    fn dot_segments_are_resolved_and_nothing_else_changes() {
        for (sent, forwarded) in [
            ("/a/b/../c", "/a/c"),
            ("/a/%2e%2E/c", "/c"),
            ("/a/.%2e", "/"),
            ("/a/./", "/a/"),
            ("/a/b/.", "/a/b/"),
            ("/../../a", "/a"),
            ("/a//../b", "/a/b"),
            ("//a%2Fb/./%61", "//a%2Fb/%61"),
            ("/.../..a/.well-known", "/.../..a/.well-known"),
        ] {
            assert_eq!(resolve_dots(sent.as_bytes()), forwarded.as_bytes(), "{sent}");
        }
    }

    #[test]
    fn a_nul_is_refused_escaped_or_not() {
        assert_eq!(
            ["/a\0", "//a\0", "/a%00"].map(|path| match_key(path.as_bytes()).err()),
            [const { Some(Ambiguous) }; 3]
        );
    }

    #[test]
    fn a_hidden_dot_segment_is_refused() {
        for path in ["/a/..%2Fb", "/a%2f../b", "/a/..;/b", "/a/..\\b", "/a/%2e%2e%5cb", "/a/.;x", "/a%00"] {
            assert_eq!(key(path), Err(Ambiguous), "{path}");
        }
    }

    #[test]
    fn escapes_are_decoded_once() {
        assert_eq!(key("/%2561/100%/%zz").unwrap(), "/%61/100%/%zz");
    }

    fn spelling_of(text: &'static str) -> impl Strategy<Value = String> {
        let letter = |letter: char| match letter {
            '/' => "/|//|/\\./|/x/\\.\\./|/x/%2e%2E/|/%2[fF]|/\\\\|/;p=1/".prop_map(String::from).boxed(),
            _ => prop_oneof![Just(letter.to_string()), Just(format!("%{:02x}", letter as u8))].boxed(),
        };
        text.chars().map(letter).collect::<Vec<_>>().prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #[test]
        fn every_spelling_of_a_path_has_one_key(path in spelling_of("/admin/users")) {
            prop_assert_eq!(key(&path).unwrap(), "/admin/users");
        }

        #[test]
        fn what_follows_a_prefix_is_the_rest_of_the_key(path in spelling_of("/admin/users/all"), count in 0..4usize) {
            let forwarded = resolve_dots(path.as_bytes());
            let rest = key(&format!("/x{}", String::from_utf8_lossy(after_segments(&forwarded, count)))).unwrap();
            prop_assert_eq!(&rest[2..], ["/admin/users/all", "/users/all", "/all", ""][count]);
        }

        #[test]
        fn what_the_backend_gets_has_nothing_left_to_resolve(path in "/(/|\\.|%2e|%2f|;|\\\\|a|%|é){0,12}") {
            let forwarded = resolve_dots(path.as_bytes());
            prop_assert_eq!(&resolve_dots(&forwarded), &forwarded);
            if let Ok(key) = key(&path) {
                prop_assert!(key.starts_with('/') && !key.contains("//"));
                prop_assert!(key.split('/').all(|segment| segment != "." && segment != ".."));
            }
        }
    }
}
