//! Copies of requests, for another backend whose answers are dropped.

use evenkeel_config::Mirror;

/// At random, by its share.
pub(crate) fn gets_request(mirror: &Mirror) -> bool {
    let (part, whole) = mirror.share;
    fastrand::u32(..whole.max(1)) < part
}

pub(crate) fn describe(mirror: &Mirror) -> String {
    match mirror.share {
        (part, whole) if part < whole => format!("mirror {part} of {whole} requests to {}", mirror.request),
        _ => format!("mirror it to {}", mirror.request),
    }
}
