//! The one spelling of a host that routing compares.

use std::borrow::Cow;
use std::net::Ipv6Addr;

/// The longest name that DNS allows.
const MAX_LENGTH: usize = 253;
/// With room for a port.
const MAX_AUTHORITY: usize = 300;

/// `authority` in lower case, without its port or trailing dot. `None` when it is not a host with an optional port.
pub fn canonical(authority: &str) -> Option<Cow<'_, str>> {
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => (host, port),
        _ => (authority, ""),
    };
    if !port.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let host = match host.strip_prefix('[') {
        Some(literal) => literal.strip_suffix(']')?.parse::<Ipv6Addr>().ok().map(|_| host)?,
        None => Some(host.strip_suffix('.').unwrap_or(host)).filter(|name| is_name(name))?,
    };
    Some(if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
        host.to_ascii_lowercase().into()
    } else {
        host.into()
    })
}

/// The same for a client's bytes, at a small cost however many they are.
pub fn of_authority(authority: &[u8]) -> Option<Cow<'_, str>> {
    if authority.len() > MAX_AUTHORITY {
        return None;
    }
    canonical(str::from_utf8(authority).ok()?)
}

/// The same for what must have no port, and so cannot be an IPv6 literal.
pub fn dns_name(text: &str) -> Option<Cow<'_, str>> {
    canonical(text).filter(|_| !text.contains(':'))
}

fn is_name(name: &str) -> bool {
    let is_label = |label: &[u8]| {
        !label.is_empty() && label.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
    };
    name.len() <= MAX_LENGTH && name.as_bytes().split(|byte| *byte == b'.').all(is_label)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_is_not_a_host_is_refused() {
        for bad in
            ["", ".", "a..b", "a.b..", "a b", "a/b", "u@a.b", "a:b", "a:1:2", "[::1", "[x]", "[::1]x", "é", "*.a"]
        {
            assert_eq!(canonical(bad), None, "{bad:?}");
        }
        assert_eq!(canonical(&"a".repeat(254)), None);
    }

    #[test]
    fn an_ipv6_literal_keeps_its_brackets() {
        assert_eq!(canonical("[::A]:80").unwrap(), "[::a]");
        assert_eq!(canonical("[::1]").unwrap(), "[::1]");
    }

    proptest! {
        #[test]
        fn every_spelling_gives_the_same_host(
            name in "[a-zA-Z0-9-]{1,9}(\\.[a-zA-Z0-9-]{1,9}){0,3}",
            ending in "\\.?(:[0-9]{0,5})?",
        ) {
            let spelled = format!("{name}{ending}");
            prop_assert_eq!(canonical(&spelled).unwrap(), name.to_lowercase());
        }

        #[test]
        fn a_canonical_host_is_its_own_canonical_form(text in "[aA1.:\\[\\]é]{0,9}") {
            if let Some(host) = canonical(&text) {
                prop_assert_eq!(canonical(&host), Some(host.clone()));
            }
        }
    }
}
