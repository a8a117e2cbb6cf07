//! What tells one URL of a tenant from another. Stored entries are found by it, so it must not change.

use evenkeel_cache::Key;
use evenkeel_config::HeaderEdit;
use http::header::FORWARDED;
use http::{HeaderName, HeaderValue, Request};

use crate::exchange::progress::Exchange;
use crate::headers::forwarded;

/// Whether a request has its key before `rewrite::complete_request`, and not only after it.
pub(super) fn is_known_early(exchange: &Exchange) -> bool {
    exchange.filters.request_edits().next().is_none()
}

/// The shelf is the tenant's own. The rest is all that tells the backend which URL is meant.
pub(super) fn of<B>(exchange: &Exchange, backend_name: &str, host: &HeaderValue, request: &Request<B>) -> Key {
    let target = request.uri().path_and_query().map_or("", |target| target.as_str());
    let peer = &exchange.client.peer;
    let lines = |name: HeaderName| request.headers().get_all(name).into_iter().map(HeaderValue::as_bytes);
    let lines_or = |name, to_be_added| {
        let mut lines = lines(name).peekable();
        let added = (lines.peek().is_none() && is_known_early(exchange)).then_some(to_be_added);
        lines.chain(added)
    };
    let is_about_url = |pair: &&[u8]| {
        !pair.to_ascii_lowercase().starts_with(b"for=") && !pair.to_ascii_lowercase().starts_with(b"by=")
    };
    let pairs =
        lines(FORWARDED).flat_map(|line| line.split(|byte| matches!(byte, b',' | b';'))).map(<[u8]>::trim_ascii);
    // Two rules may send one URL to one backend with different headers, and it cannot know to name those in Vary.
    let edits = exchange.filters.request_edits().flat_map(|edit| match edit {
        HeaderEdit::Set(name, value) => ["set", name, value],
        HeaderEdit::Add(name, value) => ["add", name, value],
        HeaderEdit::Remove(name) => ["remove", name, ""],
    });
    let changes = exchange.filters.host().into_iter().flat_map(|host| ["rewritten", host]).chain(edits);
    Key::of(
        [&[peer.over_tls.into()][..], host.as_bytes(), target.as_bytes(), backend_name.as_bytes()]
            .into_iter()
            .chain(lines_or(forwarded::PROTO, forwarded::scheme_of(peer).as_bytes()))
            .chain(lines_or(forwarded::HOST, host.as_bytes()))
            .chain(lines(forwarded::PORT).filter(|port| *port != peer.local.port().to_string().as_bytes()))
            .chain(pairs.filter(is_about_url))
            .chain(changes.map(str::as_bytes)),
    )
}
