//! Lets pages of other origins read a route's responses.

use evenkeel_config::Cors;

use crate::head::RequestHead;

/// A name of 253 bytes, with its scheme and port.
const MAX_ORIGIN: usize = 300;

/// What `Access-Control-Allow-Origin` is to say. `None` for an origin that is not allowed.
pub(crate) fn allowed_origin<'a>(cors: &Cors, head: &'a RequestHead) -> Option<&'a [u8]> {
    let Some(patterns) = &cors.origins else { return Some(b"*") };
    let origin = head.fields.get("origin").filter(|origin| origin.len() <= MAX_ORIGIN)?;
    let lower = origin.to_ascii_lowercase();
    patterns.iter().any(|pattern| covers(pattern, &lower)).then_some(origin)
}

fn covers(pattern: &str, origin: &[u8]) -> bool {
    let Some((before, after)) = pattern.split_once('*') else { return pattern.as_bytes() == origin };
    let label = origin.strip_prefix(before.as_bytes()).and_then(|rest| rest.strip_suffix(after.as_bytes()));
    label.is_some_and(|it| !it.is_empty() && it.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-'))
}

pub(crate) fn describe(cors: &Cors) -> String {
    format!("allow CORS from {}", cors.origins.as_ref().map_or("any origin".to_owned(), |all| all.join(", ")))
}
