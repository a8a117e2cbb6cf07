//! A glance at the first bytes of an HTTP/1 request, to learn its tenant before the cost of parsing it.
//!
//! It decides only who pays and on which worker. Routing goes by the parsed request, so a wrong guess is harmless.

use std::rc::Rc;

use evenkeel_config::{host, path};

use super::Peer;
use crate::worker::{Tables, Tenant};

/// `None` if the Host line has not arrived whole, or if it takes more of the request to tell.
pub(super) fn tenant(tables: &Tables, peer: &Peer, head: &[u8]) -> Option<Rc<Tenant>> {
    let (sent_host, sent_path) = host_and_path(head)?;
    let (host, path) = (host::canonical(sent_host)?, path::resolve_dots(sent_path));
    Some(tables.tenant_or_unrouted(tables.matches(peer, &host).expected(&path::match_key(&path).ok()?)?).clone())
}

fn host_and_path(head: &[u8]) -> Option<(&str, &str)> {
    let mut start = 0;
    let mut lines =
        memchr::memchr_iter(b'\n', head).map(|end| head[std::mem::replace(&mut start, end + 1)..end].trim_ascii_end());
    let path =
        lines.next()?.split(|byte| matches!(byte, b' ' | b'?' | b'#')).nth(1).filter(|path| path.starts_with(b"/"))?;
    let host = lines.take_while(|line| !line.is_empty()).find_map(|line| {
        line.split_at_checked("host:".len())
            .filter(|(name, _)| name.eq_ignore_ascii_case(b"host:"))
            .map(|(_, value)| value)
    })?;
    Some((str::from_utf8(host.trim_ascii()).ok()?, str::from_utf8(path).ok()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_host_line_in_the_body_or_beside_an_absolute_target_is_not_believed() {
        assert_eq!(host_and_path(b"POST / HTTP/1.0\r\n\r\nHost: a.test\r\n"), None);
        assert_eq!(host_and_path(b"GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n"), None);
    }

    proptest! {
        #[test]
        fn the_host_is_found_once_its_line_is_whole_and_never_in_part(
            (path, query, host) in ("/[a-z/%.]{0,9}", "(\\?[a-z=]{0,5})?", "[a-z.]{1,9}(:80)?"),
            (before, name, end) in ("(x-host: [a-z]{0,4}\r\n){0,3}", "[hH]os[tT]:[ \t]{0,2}", " ?\r?\n"),
            missing in 0usize..60,
        ) {
            let head = format!("GET {path}{query} HTTP/1.1\r\n{before}{name}{host}{end}");
            let arrived = &head.as_bytes()[..head.len().saturating_sub(missing)];
            prop_assert_eq!(host_and_path(arrived), (missing == 0).then_some((&*host, &*path)));
            prop_assert_eq!(host_and_path(head.as_bytes()), Some((&*host, &*path)));
        }
    }
}
