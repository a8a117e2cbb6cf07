//! Keeps the claims on hostnames in a ConfigMap, so that they outlast the operator.
//!
//! Its key `claims` has a line for each: the host pattern, a space, and the namespace. A wildcard of any depth begins
//! with `**.`, and a pattern on other ports than the proxy's own has their name and a slash before it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use evenkeel_config::{HostKey, HostPattern, WildcardDepth};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::watch;

use super::{Arguments, FIELD_MANAGER, call, until_it_works};
use crate::compiler::Claims;
use crate::objects::host_pattern;

const KEY: &str = "claims";
/// A ConfigMap holds 1 MiB.
const MAX_BYTES: usize = 900_000;
pub(super) const WRITE_GAP: Duration = Duration::from_secs(1);

pub(super) struct Store {
    api: Api<ConfigMap>,
    name: String,
}

impl Store {
    pub(super) fn new(client: &Client, arguments: &Arguments) -> Self {
        Self {
            api: Api::namespaced(client.clone(), &arguments.namespace),
            name: format!("{}-claims", arguments.name_prefix),
        }
    }

    pub(super) async fn load(&self) -> Result<Claims> {
        let stored = call(self.api.get_opt(&self.name)).await?;
        Ok(decode(stored.and_then(|map| map.data?.remove(KEY)).as_deref().unwrap_or_default()))
    }

    /// Writes each new text, or the latest if they come faster than that.
    pub(super) async fn follow(&self, mut texts: watch::Receiver<String>) -> Infallible {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        while texts.changed().await.is_ok() {
            until_it_works("store the claims on hostnames", || {
                let (patch, params) = (Patch::Merge(json!({"data": {KEY: *texts.borrow_and_update()}})), &params);
                async move { call(self.api.patch(&self.name, params, &patch)).await }
            })
            .await;
        }
        std::future::pending().await
    }
}

/// If they do not all fit, each namespace's first goes in before any one's second, so none can crowd out another.
pub(super) fn encode(claims: &Claims) -> String {
    let mut counts = BTreeMap::new();
    let mut lines: Vec<_> = (claims.iter())
        .map(|(HostKey { listener, pattern }, namespace)| {
            let ports = if **listener == *HostKey::MAIN_LISTENER { String::new() } else { format!("{listener}/") };
            let is_deep = matches!(pattern, HostPattern::Wildcard { depth: WildcardDepth::AnyLabels, .. });
            let line = format!("{ports}{}{pattern} {namespace}\n", if is_deep { "*" } else { "" });
            (*counts.entry(namespace).and_modify(|bytes| *bytes += line.len()).or_insert(line.len()), line)
        })
        .collect();
    lines.sort();
    let mut text = String::new();
    for (stored, (_, line)) in lines.iter().enumerate() {
        if text.len() + line.len() > MAX_BYTES {
            tracing::warn!(stored, claims = claims.len(), "not every claim on a hostname can be stored");
            break;
        }
        text += line;
    }
    text
}

fn decode(text: &str) -> Claims {
    let claim = |line: &str| {
        let (host, namespace) = line.split_once(' ')?;
        let (listener, host) = host.rsplit_once('/').unwrap_or((HostKey::MAIN_LISTENER, host));
        let pattern = match host.strip_prefix("**.") {
            Some(suffix) => HostPattern::Wildcard { suffix: suffix.into(), depth: WildcardDepth::AnyLabels },
            None => host_pattern(if host == "*" { "" } else { host }).ok()?,
        };
        Some((HostKey { listener: listener.into(), pattern }, namespace.into()))
    };
    text.lines().filter_map(claim).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_read_whole_and_a_damaged_line_loses_only_itself() {
        let text = "* a\n*.b.test b\nwww.shop.test shop\n";
        assert_eq!((decode(text).len(), encode(&decode(text))), (3, text.to_owned()));
        assert_eq!(decode(&format!("damaged\nno:good x\n{text}")), decode(text));
    }

    #[test]
    fn a_claim_keeps_its_depth_and_its_ports() {
        let text = "*.b.test a\n**.b.test b\nport/8080/* c\ngateway/d/edge/**.b.test d\n";
        assert_eq!((decode(text).len(), encode(&decode(text))), (4, text.to_owned()));
    }

    #[test]
    fn a_namespace_with_too_many_claims_loses_only_its_own() {
        let greedy: String = (0..20_000).map(|number| format!("{number}.{}.test greedy\n", "a".repeat(50))).collect();
        let text = encode(&decode(&(greedy + "zzz.test modest\n")));
        assert!((MAX_BYTES - 100..=MAX_BYTES).contains(&text.len()) && text.contains("zzz.test modest\n"));
    }
}
