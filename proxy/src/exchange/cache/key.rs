//! What tells one URL of a tenant from another. Stored entries are found by it, so it must not change.

use evenkeel_cache::Key;
use evenkeel_core::head::{Header, RequestHead};
use evenkeel_core::peer::Peer;
use evenkeel_core::policy::Policies;
use evenkeel_runtime::count_work;

/// A longer `Forwarded` is not taken apart, and so is in the key whole.
const MAX_FORWARDED: usize = 2048;
const OTHER_SCHEME_HEADERS: [&str; 3] = ["x-forwarded-scheme", "x-forwarded-ssl", "x-scheme"];

/// For a head as the backend would get it. The cache is the tenant's own, and the rest is all that tells the backend
/// which URL is meant.
pub(in crate::exchange) fn key_of(peer: &Peer, backend_name: &str, head: &RequestHead, policies: &Policies) -> Key {
    let fields = &head.fields;
    let mut digits = itoa::Buffer::new();
    let own_port = digits.format(peer.local.port()).as_bytes();
    let forwarded_length: usize = fields.get_all(Header::Forwarded).map(<[u8]>::len).sum();
    let is_short = forwarded_length <= MAX_FORWARDED;
    let pairs =
        fields.get_all(Header::Forwarded).flat_map(|line| line.split(|byte| is_short && matches!(byte, b',' | b';')));
    let begins =
        |pair: &[u8], with: &[u8]| pair.get(..with.len()).is_some_and(|start| start.eq_ignore_ascii_case(with));
    let is_about_url = |pair: &&[u8]| !is_short || !begins(pair, b"for=") && !begins(pair, b"by=");
    // They mostly repeat `X-Forwarded-Proto`, and then add nothing.
    let other_schemes = OTHER_SCHEME_HEADERS.into_iter().flat_map(|name| {
        let others = fields.get_all(name).filter(|value| Some(*value) != fields.get(Header::XForwardedProto));
        others.flat_map(move |value| [name.as_bytes(), value])
    });
    count_work(head.target().len() + forwarded_length);
    Key::of(
        [&[peer.over_tls.into()][..], head.authority().unwrap_or_default(), head.target(), backend_name.as_bytes()]
            .into_iter()
            .chain(fields.get_all(Header::XForwardedProto))
            .chain(other_schemes)
            .chain(fields.get_all(Header::XForwardedHost))
            .chain(fields.get_all(Header::XForwardedPort).filter(|port| *port != own_port))
            .chain(pairs.map(<[u8]>::trim_ascii).filter(is_about_url))
            .chain(policies.cache_key().map(str::as_bytes)),
    )
}
