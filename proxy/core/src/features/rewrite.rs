//! Gives the backend another host or path than the client asked for.

use evenkeel_config::{PathEdit, RoutePolicy};

use crate::failure::Failure;
use crate::head::{Header, RequestHead, is_target};

pub(crate) struct Rewrite {
    host: Option<String>,
    path: Option<PathEdit>,
}

impl Rewrite {
    pub(crate) fn new(config: &RoutePolicy) -> Self {
        Self { host: config.host.clone(), path: config.path.clone() }
    }

    /// The first of `rewrites` to change the host has its way, and likewise for the path. Nothing else changes `Host`.
    pub(crate) fn apply<'a>(
        mut rewrites: impl Iterator<Item = &'a Self> + Clone,
        head: &mut RequestHead,
    ) -> Result<(), Failure> {
        if let Some(edit) = rewrites.clone().find_map(|rewrite| rewrite.path.as_ref()) {
            let path = edit.apply(head.path());
            if !is_target(&path) {
                return Err(Failure::BadPath);
            }
            head.set_path(&path);
        }
        match (rewrites.find_map(|rewrite| rewrite.host.as_deref()), head.authority) {
            (Some(host), _) if is_target(host.as_bytes()) => head.fields.set(Header::Host, host),
            (None, Some(authority)) => head.fields.set_span(Header::Host.into(), authority),
            _ => return Err(Failure::BadHost),
        }
        Ok(())
    }

    /// The new path is in the key already, as the request's target.
    pub(crate) fn cache_key(&self) -> Option<[&str; 2]> {
        Some(["rewritten", self.host.as_deref()?])
    }

    pub(crate) fn describe(&self, path: &[u8]) -> Vec<String> {
        let host = self.host.as_ref().map(|host| format!("rewrite the host to {host}"));
        let path = self
            .path
            .as_ref()
            .map(|edit| format!("rewrite the path to {}", String::from_utf8_lossy(&edit.apply(path))));
        host.into_iter().chain(path).collect()
    }
}
