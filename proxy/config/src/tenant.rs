use serde::{Deserialize, Serialize};

use crate::{Profile, Timeouts};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tenant {
    pub weight: u32,
    pub polls_per_turn: u32,
    /// Zero for all of them.
    pub max_workers: u32,
    pub limits: Limits,
    pub timeouts: Timeouts,
    pub strip: StripLists,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<Cache>,
    /// Those of `timeouts` that a profile has set, and that a route's own may therefore not exceed.
    #[serde(rename = "set_timeouts", default, skip_serializing_if = "crate::is_default")]
    pub timeout_ceilings: Profile,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub cluster_limits: ClusterLimits,
    /// What is over a limit is only counted.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub is_dry_run: bool,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub sampling: Sampling,
}

/// For all nodes together. Zero switches one off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterLimits {
    pub connections: u32,
    pub requests_per_second: u32,
    /// In each direction.
    pub bytes_per_second: u64,
}

/// Which requests get a span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sampling {
    /// With zero, the tenant's requests are not traced at all.
    pub per_million: u32,
    pub follows_caller: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cache {
    pub bytes: u64,
    pub max_object: u64,
    pub generation: i64,
}

/// For the whole node. Zero switches one off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub connections: u32,
    pub in_flight_requests: u32,
    pub requests_per_second: u32,
    pub request_burst: u32,
    /// In each direction.
    pub bytes_per_second: u64,
    pub request_body: u64,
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
        Self {
            weight: 100,
            polls_per_turn: 128,
            max_workers: 0,
            limits: Limits::default(),
            timeouts: Timeouts::default(),
            strip: StripLists::default(),
            cache: None,
            timeout_ceilings: Profile::default(),
            cluster_limits: ClusterLimits::default(),
            is_dry_run: false,
            sampling: Sampling::default(),
        }
    }
}
