//! Checks of a tenant's text that is going into a request or a response.

use evenkeel_config::path;
use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue};

/// These frame a message or steer a connection, and the proxy must be able to trust them.
const RESERVED: [&str; 10] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// In lower case.
pub(crate) fn header_name(text: &str) -> Result<String, String> {
    HeaderName::try_from(text).map(|name| name.to_string()).map_err(|_| format!("{text:?} is not a header's name"))
}

pub(crate) fn editable_header_name(text: &str) -> Result<String, String> {
    match header_name(text)? {
        name if RESERVED.contains(&name.as_str()) => Err(format!("the header {name} cannot be modified")),
        name => Ok(name),
    }
}

pub(crate) fn is_header_value(text: &str) -> bool {
    HeaderValue::try_from(text).is_ok()
}

pub(crate) fn check_path(text: &str) -> Result<(), String> {
    let is_path = text.starts_with('/') && PathAndQuery::try_from(text).is_ok_and(|parsed| parsed.path() == text);
    match is_path && path::is_resolved(text.as_bytes()) {
        true => Ok(()),
        false => Err(format!("{text:?} must be a path with no query, space or dot segment")),
    }
}
