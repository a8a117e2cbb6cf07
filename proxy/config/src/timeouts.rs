use std::time::Duration;

use serde::{Deserialize, Serialize};

macro_rules! timeouts {
    ($($field:ident: $built_in:expr,)*) => {
        /// Every timeout. Zero switches one off.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Timeouts { $(pub $field: Duration,)* }

        /// The timeouts that one profile sets.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Profile {
            $(#[serde(default, skip_serializing_if = "Option::is_none")] pub $field: Option<Duration>,)*
        }

        impl Default for Timeouts {
            fn default() -> Self {
                Self { $($field: $built_in,)* }
            }
        }

        impl Profile {
            pub fn overridden_by(self, other: &Self) -> Self {
                Self { $($field: other.$field.or(self.$field),)* }
            }
        }

        impl Timeouts {
            pub fn overridden_by(self, profile: &Profile) -> Self {
                Self { $($field: profile.$field.unwrap_or(self.$field),)* }
            }
        }
    };
}

timeouts! {
    resolution: Duration::from_millis(10),
    connect: Duration::from_secs(5),
    response_header: Duration::from_secs(60),
    stream_idle: Duration::from_secs(300),
    total: Duration::ZERO,
    backend_idle: Duration::from_secs(30),
    tls_handshake: Duration::from_secs(10),
    request_header: Duration::from_secs(10),
    keep_alive: Duration::from_secs(75),
}
