//! Responses that one build stores, and that every later pod must serve from its cache.

use std::net::SocketAddr;

use evenkeel_e2e::client::Reply;

use super::scene::INGRESS_HOST;
use super::*;
use crate::cache::store_on_disk;

#[derive(Default)]
pub(super) struct Entries(Vec<Entry>);

struct Entry {
    node: SocketAddr,
    target: String,
    stored: Reply,
}

impl Entries {
    /// On each node, small ones and one that is too large for the memory tier.
    pub(super) async fn fill(&mut self) {
        for proxy in proxies().await {
            for query in ["", "", "", "bytes=1000000"] {
                let (target, stored) = store_on_disk(&proxy, INGRESS_HOST, query).await;
                self.0.push(Entry { node: proxy.http(), target, stored });
            }
        }
    }

    /// Each is asked for once, so no miss can store what a later request hits. Besides, a response fetched afresh has
    /// another date, and a small one's body has the ID of its request and the name of the backend's version.
    pub(super) async fn assert_hits(&self, step: &str) {
        for Entry { node, target, stored } in &self.0 {
            let reply = get(*node, INGRESS_HOST, target).await;
            let what = format!("{step}: {target} on {node}: {:?}", reply.0.headers());
            assert!(reply.header("cache-status").starts_with("evenkeel; hit;"), "{what}");
            assert_eq!(reply.header("date"), stored.0.headers()["date"], "{what}");
            assert!(reply.0.body() == stored.0.body(), "{what}");
        }
    }
}
