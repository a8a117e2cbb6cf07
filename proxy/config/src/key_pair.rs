use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum KeyPair {
    Pem {
        chain: String,
        key: String,
    },
    /// Its source is broken, and the sender knows no earlier pair. A proxy that has one keeps it.
    Broken,
}

/// Keys must never reach a log.
impl std::fmt::Debug for KeyPair {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(if matches!(self, Self::Broken) { "KeyPair::Broken" } else { "KeyPair::Pem { .. }" })
    }
}
