use std::sync::Arc;

use evenkeel_config::KeyPair;
use evenkeel_proxy::{check_authorities, check_key_pair};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::Value;

/// Secrets of any other type are never fetched.
pub(crate) const TLS_TYPE: &str = "kubernetes.io/tls";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Secret {
    pub(crate) pair: Arc<KeyPair>,
    /// Why the Secret's own pair cannot be served. `pair` may then be an earlier one.
    pub(crate) fault: Option<String>,
    pub(crate) authorities: Option<String>,
}

impl Secret {
    /// No serde error is passed on, since one could quote the key.
    pub(super) fn decode(manifest: &Value) -> Self {
        let field = |name: &str| {
            let decoded = || String::from_utf8(ByteString::deserialize(&manifest["data"][name]).ok()?.0).ok();
            let text = manifest["stringData"][name].as_str().map(str::to_owned).or_else(decoded);
            text.ok_or_else(|| format!("{name} is missing, or is not text in base64"))
        };
        let pair = field("tls.crt").and_then(|chain| {
            let key = field("tls.key")?;
            check_key_pair(&chain, &key).map_err(|error| error.to_string())?;
            Ok(KeyPair::Pem { chain, key })
        });
        Self {
            fault: pair.as_ref().err().cloned(),
            pair: Arc::new(pair.unwrap_or(KeyPair::Broken)),
            authorities: field("ca.crt").ok().filter(|pem| check_authorities(pem).is_ok()),
        }
    }
}
