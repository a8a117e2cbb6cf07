//! A rule's `retry` and `sessionPersistence`.

use evenkeel_config::{AffinityCookie, RetryRules};
use evenkeel_crds::Timeout;
use schemars::JsonSchema;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::decode::texts::{editable_header_name, header_name};

/// The proxy makes ten attempts at most.
const MAX_RETRIES: u8 = 9;
const USUAL_RETRIES: u8 = 2;

#[derive(Deserialize, JsonSchema)]
pub(super) struct RetrySpec {
    #[serde(default)]
    codes: Vec<u16>,
    attempts: Option<u32>,
    backoff: Option<Timeout>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct SessionSpec {
    session_name: Option<String>,
    absolute_timeout: Option<Timeout>,
    r#type: Option<String>,
    cookie_config: Option<CookieSpec>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CookieSpec {
    lifetime_type: Option<String>,
}

impl RetrySpec {
    pub(super) fn decode(mut self) -> Result<RetryRules, String> {
        if let Some(code) = self.codes.iter().find(|code| !(400..=599).contains(*code)) {
            return Err(format!("retry.codes has {code}, and each must be from 400 to 599"));
        }
        self.codes.sort_unstable();
        self.codes.dedup();
        let retries = self.attempts.map_or(USUAL_RETRIES, |attempts| attempts.min(MAX_RETRIES.into()) as u8);
        Ok(RetryRules {
            after_error: true,
            after_timeout: true,
            after_statuses: self.codes,
            is_for_any_method: true,
            attempts: retries + 1,
            backoff: self.backoff.map(|backoff| backoff.get()).unwrap_or_default(),
            may_return: true,
            ..RetryRules::default()
        })
    }
}

impl SessionSpec {
    /// `rule` tells it from all others, which must not share a name that nobody chose.
    pub(super) fn decode(self, rule: &str) -> Result<AffinityCookie, String> {
        let name = self.session_name.unwrap_or_else(|| format!("session-{:08x}", xxh3_64(rule.as_bytes()) as u32));
        let is_header = match self.r#type.as_deref() {
            None | Some("Cookie") => false,
            Some("Header") if self.cookie_config.is_none() => true,
            Some(_) => return Err("sessionPersistence.type must be Cookie, or Header with no cookieConfig".to_owned()),
        };
        // A cookie's name has the same rules, but its letter case counts.
        header_name(&name).map_err(|_| format!("sessionName {name:?} cannot name a cookie or a header"))?;
        let seconds = self.absolute_timeout.map(|it| it.get().as_secs_f64().ceil() as u32).filter(|it| *it > 0);
        let max_age = match self.cookie_config.and_then(|config| config.lifetime_type).as_deref() {
            None | Some("Session") => None,
            Some("Permanent") if seconds.is_some() => seconds.map(i64::from),
            Some(_) => return Err("lifetimeType must be Session, or Permanent with an absoluteTimeout".to_owned()),
        };
        Ok(AffinityCookie {
            name: if is_header { editable_header_name(&name)? } else { name },
            is_persistent: true,
            moves_on_failure: true,
            path: Some("/".to_owned()),
            max_age,
            lifetime: seconds,
            is_header,
            ..AffinityCookie::default()
        })
    }
}
