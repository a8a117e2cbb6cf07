//! Lets pages of other origins read a route's responses.

use evenkeel_config::{Cors, Preflight};
use http::Method;

use super::response_edits::ResponseEdits;
use crate::escape;
use crate::head::RequestHead;
use crate::variables::joined;

/// A name of 253 bytes, with its scheme and port.
const MAX_ORIGIN: usize = 300;
const ASKED_METHOD: &str = "access-control-request-method";
const ASKED_HEADERS: &str = "access-control-request-headers";

/// Whether the proxy answers it itself.
pub(crate) fn is_preflight(cors: &Cors, head: &RequestHead) -> bool {
    head.method == Method::OPTIONS
        && match cors.preflight {
            Some(_) => head.fields.get("origin").is_some() && head.fields.get(ASKED_METHOD).is_some(),
            None => allowed_origin(cors, head).is_some(),
        }
}

pub(crate) fn add_headers(cors: &Cors, head: &RequestHead, edits: &mut ResponseEdits) {
    if cors.preflight.is_some() {
        edits.set("access-control-*", "");
        // Or a cache further out could give one origin's answer to another.
        edits.add("vary", b"Origin".to_vec(), true);
    }
    let Some(origin) = allowed_origin(cors, head) else { return };
    edits.set("access-control-allow-origin", origin);
    for (name, value) in &cors.headers {
        edits.set(name, escape::header_value(value.as_bytes()));
    }
    if let Some(Preflight { methods, headers, max_age }) = cors.preflight.as_ref().filter(|_| is_preflight(cors, head))
    {
        // With credentials, a browser takes `*` for a name.
        let allowed = |list: &str, asked: &str| match list {
            "*" => joined(&head.fields, asked),
            _ => escape::header_value(list.as_bytes()),
        };
        edits.set("access-control-allow-methods", allowed(methods, ASKED_METHOD));
        edits.set("access-control-allow-headers", allowed(headers, ASKED_HEADERS));
        edits.set("access-control-max-age", max_age.to_string());
    }
}

/// What `Access-Control-Allow-Origin` is to say. `None` for an origin that is not allowed.
fn allowed_origin<'a>(cors: &Cors, head: &'a RequestHead) -> Option<&'a [u8]> {
    let origin = head.fields.get("origin").filter(|origin| origin.len() <= MAX_ORIGIN);
    let Some(patterns) = &cors.origins else { return if cors.preflight.is_some() { origin } else { Some(b"*") } };
    let lower = origin?.to_ascii_lowercase();
    origin.filter(|_| patterns.iter().any(|pattern| covers(pattern, &lower, cors.preflight.is_some())))
}

fn covers(pattern: &str, origin: &[u8], at_any_depth: bool) -> bool {
    let Some((before, after)) = pattern.split_once('*') else { return pattern.as_bytes() == origin };
    let labels = origin.strip_prefix(before.as_bytes()).and_then(|rest| rest.strip_suffix(after.as_bytes()));
    let fits = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'-' || at_any_depth && *byte == b'.';
    labels.is_some_and(|it| !it.is_empty() && it.iter().all(fits))
}

pub(crate) fn describe(cors: &Cors) -> String {
    format!("allow CORS from {}", cors.origins.as_ref().map_or("any origin".to_owned(), |all| all.join(", ")))
}
