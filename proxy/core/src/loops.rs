//! Ends a request that keeps coming back, by counting its passes in `CDN-Loop` (RFC 8586).
//!
//! The first pass is not written down, since `X-Real-IP` already shows that there was one. So the backend of a request
//! that comes straight from its client sees no new header.

use crate::failure::Failure;
use crate::head::{Fields, Header};

const NAME: &str = "evenkeel";
/// A request may have good reasons to pass several times, as when one site's backend calls another site.
const MAX_COUNTED: usize = 10;

/// The passes to write into a request as it leaves, going by how it came. That is before any list or route edits it.
#[inline]
pub(crate) fn count(fields: &Fields) -> Result<usize, Failure> {
    if !fields.contains(Header::XRealIp) && !fields.contains(Header::CdnLoop) {
        return Ok(0);
    }
    match written_in(fields) {
        0 => Ok(fields.contains(Header::XRealIp).into()),
        earlier if earlier < MAX_COUNTED => Ok(earlier + 1),
        _ => Err(Failure::LoopDetected),
    }
}

/// After every other edit, so that none can hide a pass.
#[inline]
pub(crate) fn mark(fields: &mut Fields, passes: usize) {
    let passes = if fields.contains(Header::XRealIp) { passes } else { passes.max(1) };
    if passes > 0 {
        for _ in written_in(fields)..passes {
            fields.append(Header::CdnLoop, NAME);
        }
        fields.join(Header::CdnLoop, b", ");
    }
}

fn written_in(fields: &Fields) -> usize {
    fields.tokens(Header::CdnLoop).filter(|member| *member == NAME.as_bytes()).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_ends_whichever_headers_each_pass_removes() {
        for removed in [&[][..], &[Header::CdnLoop], &[Header::XRealIp], &[Header::CdnLoop, Header::XRealIp]] {
            let mut fields = Fields::default();
            let pass = |_: &usize| {
                let Ok(passes) = count(&fields) else { return false };
                fields.set(Header::XRealIp, "10.0.0.1");
                for header in removed {
                    fields.remove(*header);
                }
                mark(&mut fields, passes);
                true
            };
            let expected = if removed.contains(&Header::XRealIp) { 10 } else { 11 };
            assert_eq!((0..100).take_while(pass).count(), expected, "{removed:?}");
        }
    }
}
