//! Changes to a request that are worked out from it as it came, and made after the proxy's own.

use http::{Method, Version};

use crate::head::{Fields, Header, RequestHead};
use crate::variables::is_spelling_of;

#[derive(Default)]
pub struct RequestEdits {
    pub(crate) method: Option<Method>,
    /// Fit to be sent.
    pub(crate) target: Option<Vec<u8>>,
    /// The only headers of the request's own that stay, besides `Host`.
    pub(crate) kept: Option<Vec<String>>,
    /// Each name is there once. An empty value only removes.
    fields: Fields,
}

impl RequestEdits {
    /// `value` must be fit for a header. It replaces every spelling of the name, so that a client can add none.
    pub(crate) fn set(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.fields.set(name, value);
    }

    pub fn target(&self) -> Option<&[u8]> {
        self.target.as_deref()
    }

    pub fn work(&self, head: &RequestHead) -> usize {
        self.fields.iter().map(|field| field.value.len() / 4 + 2 * head.fields.len()).sum()
    }

    pub fn apply(&self, head: &mut RequestHead) {
        let bit = |name: &[u8]| 1u64 << (name.len() % 64);
        let lengths = self.fields.iter().fold(0, |bits, own| bits | bit(own.name));
        // Most names are ruled out by their length.
        let is_replaced =
            |name: &[u8]| lengths & bit(name) != 0 && self.fields.iter().any(|own| is_spelling_of(name, own.name));
        head.fields.retain(|field| field.known == Some(Header::Host) || !is_replaced(field.name));
        for field in self.fields.iter().filter(|field| !field.value.is_empty()) {
            if field.known == Some(Header::Host) {
                head.fields.set(Header::Host, field.value);
            } else {
                head.fields.append(field, field.value);
            }
        }
        if let Some(target) = &self.target {
            head.target = head.fields.store(target);
        }
        if let Some(method) = &self.method {
            head.method = method.clone();
        }
    }

    /// Before the proxy adds headers of its own.
    pub fn drop_unwanted_headers(&self, head: &mut RequestHead) {
        if let Some(kept) = &self.kept {
            let is_kept = |name: &[u8]| kept.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(name));
            head.fields.retain(|field| field.known == Some(Header::Host) || is_kept(field.name));
        }
    }

    /// For a request that is to be routed afresh, by the host that these give it.
    pub fn apply_for_routing(&self, head: &mut RequestHead) {
        self.apply(head);
        head.authority = None;
    }
}

/// A copy from which to make a request of the proxy's own. It has no body, and asks nothing of its connection.
pub fn copy_of(head: &RequestHead) -> RequestHead {
    use Header::{Connection, ContentLength, Expect, Te, TransferEncoding, Upgrade};
    let mut copy = head.clone();
    copy.version = Version::HTTP_11;
    copy.fields.retain(|field| {
        !matches!(field.known, Some(Connection | ContentLength | Expect | Te | TransferEncoding | Upgrade))
    });
    copy
}
