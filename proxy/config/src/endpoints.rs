//! A change to a backend's endpoints alone, whose size is that of the change and not of the backend.

use std::cmp::Ordering;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Backend;

/// To apply one twice does no harm, so a proxy may be sent changes that its whole configuration already had.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EndpointChanges {
    pub added: Vec<SocketAddr>,
    pub removed: Vec<SocketAddr>,
    /// What they lead to, in the process that worked them out. A proxy that takes no differences is sent this.
    #[serde(skip)]
    pub(crate) result: Option<Arc<Backend>>,
}

impl EndpointChanges {
    /// Both lists must be sorted.
    pub fn between(mut old: &[SocketAddr], mut new: &[SocketAddr]) -> Self {
        let mut changes = Self::default();
        while let (Some(was), Some(is)) = (old.first(), new.first()) {
            match was.cmp(is) {
                Ordering::Equal => (old, new) = (&old[1..], &new[1..]),
                Ordering::Less => changes.removed.extend(old.split_off_first()),
                Ordering::Greater => changes.added.extend(new.split_off_first()),
            }
        }
        changes.removed.extend(old);
        changes.added.extend(new);
        changes
    }

    /// `None` if more than the endpoints has changed, or if the whole backend is no longer than the difference.
    pub(crate) fn leading_to(old: &Backend, new: &Arc<Backend>) -> Option<Self> {
        if !old.connects_like(new) || !old.endpoints.is_sorted() || !new.endpoints.is_sorted() {
            return None;
        }
        let changes = Self::between(&old.endpoints, &new.endpoints);
        let is_shorter = changes.added.len() + changes.removed.len() < new.endpoints.len();
        is_shorter.then(|| Self { result: Some(new.clone()), ..changes })
    }

    pub(crate) fn applied_to(&self, backend: &Backend) -> Arc<Backend> {
        if let Some(result) = &self.result {
            return result.clone();
        }
        let mut removed = self.removed.clone();
        removed.sort_unstable();
        let mut endpoints = Vec::with_capacity(backend.endpoints.len() + self.added.len());
        endpoints.extend(backend.endpoints.iter().filter(|address| removed.binary_search(address).is_err()));
        endpoints.extend(&self.added);
        // The stable sort merges two sorted runs in one pass.
        endpoints.sort();
        endpoints.dedup();
        Arc::new(Backend { endpoints, protocol: backend.protocol, tls: backend.tls.clone() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::features::MissingFeatures;
    use crate::{BackendProtocol, Change, Config};

    fn backends() -> impl Strategy<Value = Change> {
        let ports = prop::sample::subsequence(Vec::from_iter(1..=12), 6..=12);
        let backend = (ports, prop::bool::weighted(0.1)).prop_map(|(ports, is_http2)| {
            let endpoints = ports.into_iter().map(|port| SocketAddr::from(([10, 0, 0, 1], port))).collect();
            let protocol = if is_http2 { BackendProtocol::Http2 } else { BackendProtocol::Http1 };
            Arc::new(Backend { endpoints, protocol, tls: None })
        });
        prop::option::weighted(0.9, backend).prop_map(|backend| Change::Backend("web".into(), backend))
    }

    fn as_received(change: &Change) -> Change {
        serde_json::from_slice(&serde_json::to_vec(change).unwrap()).unwrap()
    }

    proptest! {
        #[test]
        fn differences_lead_where_whole_backends_do(wholes in prop::collection::vec(backends(), 1..12)) {
            let (mut sender, mut receiver, mut sent) = (Config::default(), Config::default(), Vec::new());
            for whole in wholes {
                let change = sender.as_difference(whole.clone());
                prop_assert_eq!(sender.apply(&whole), receiver.apply(&as_received(&change)));
                prop_assert_eq!(&receiver, &sender);
                prop_assert_eq!(MissingFeatures::new(&[]).adapt(change.clone()), whole);
                sent.push(change);
            }
            // As for a proxy that connects while these are yet to be sent.
            for first in 0..sent.len() {
                for change in &sent[first..] {
                    receiver.apply(&as_received(change));
                }
                prop_assert_eq!(&receiver, &sender);
            }
        }
    }
}
