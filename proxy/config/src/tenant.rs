use serde::{Deserialize, Serialize};

use crate::Timeouts;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tenant {
    pub weight: u32,
    pub polls_per_turn: u32,
    pub timeouts: Timeouts,
    pub strip: StripLists,
}

/// Header names in any letter case, where `_` equals `-` and a trailing `*` matches a prefix.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StripLists {
    pub request: Vec<String>,
    pub response: Vec<String>,
}

impl Default for Tenant {
    fn default() -> Self {
        Self { weight: 100, polls_per_turn: 128, timeouts: Timeouts::default(), strip: StripLists::default() }
    }
}
