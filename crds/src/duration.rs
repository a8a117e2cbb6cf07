//! Durations as Gateway API writes them (GEP-2257): up to four numbers of up to five digits, each with a unit.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const PATTERN: &str = "^([0-9]{1,5}(h|m|s|ms)){1,4}$";
const MAX_LENGTH: usize = 28;
const TIMEOUT_RULE: &str = "must be a duration such as 500ms, 30s or 1m30s: whole numbers of up to five digits, \
                            each followed by h, m, s or ms; 0s switches the timeout off";
const RESOLUTION_RULE: &str = "must be a duration from 1ms to 1s, such as 10ms";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Timeout {
    text: String,
    value: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Resolution(Timeout);

impl Timeout {
    pub fn get(&self) -> Duration {
        self.value
    }
}

impl Resolution {
    pub fn get(&self) -> Duration {
        self.0.value
    }
}

fn parse(mut text: &str) -> Option<Duration> {
    let mut millis = 0;
    for _ in 0..4 {
        let digits = text.find(|letter: char| !letter.is_ascii_digit()).filter(|digits| (1..=5).contains(digits))?;
        let (number, rest) = text.split_at(digits);
        let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)];
        let (rest, unit) = units.into_iter().find_map(|(name, unit)| Some((rest.strip_prefix(name)?, unit)))?;
        millis += number.parse::<u64>().ok()? * unit;
        if rest.is_empty() {
            return Some(Duration::from_millis(millis));
        }
        text = rest;
    }
    None
}

impl TryFrom<String> for Timeout {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let value = parse(&text).ok_or_else(|| format!("{text:?} {TIMEOUT_RULE}"))?;
        Ok(Self { text, value })
    }
}

impl TryFrom<String> for Resolution {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let value = parse(&text).filter(|value| (1..=1000).contains(&value.as_millis()));
        let value = value.ok_or_else(|| format!("{text:?} {RESOLUTION_RULE}"))?;
        Ok(Self(Timeout { text, value }))
    }
}

impl From<Timeout> for String {
    fn from(timeout: Timeout) -> Self {
        timeout.text
    }
}

fn schema(further_rule: &str, message: &str) -> Schema {
    let rule = format!("self.matches('{PATTERN}'){further_rule}");
    json_schema!({
        "type": "string",
        "maxLength": MAX_LENGTH,
        "x-kubernetes-validations": [{"rule": rule, "message": message}],
    })
}

impl JsonSchema for Timeout {
    fn schema_name() -> Cow<'static, str> {
        "Timeout".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schema("", TIMEOUT_RULE)
    }
}

impl JsonSchema for Resolution {
    fn schema_name() -> Cow<'static, str> {
        "Resolution".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schema(" && duration(self) >= duration('1ms') && duration(self) <= duration('1s')", RESOLUTION_RULE)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_resolution_is_from_1ms_to_1s() {
        let accepted =
            ["0s", "1ms", "1s", "1000ms", "1s1ms", "10"].map(|text| Resolution::try_from(text.to_owned()).is_ok());
        assert_eq!(accepted, [false, true, true, true, false, false]);
    }

    proptest! {
        #[test]
        fn parts_add_up(parts in prop::collection::vec((0..100_000u64, 0..4usize), 1..=4)) {
            let units = [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
            let text: String = parts.iter().map(|(number, unit)| format!("{number}{}", units[*unit].0)).collect();
            let millis = parts.iter().map(|(number, unit)| number * units[*unit].1).sum();
            prop_assert_eq!(parse(&text), Some(Duration::from_millis(millis)));
        }

        #[test]
        fn the_parser_accepts_just_what_the_schema_does(text in "([0-9]{0,6}(h|m|s|ms|ms|s|d|\\.|-| |é)?){0,5}") {
            static SCHEMA: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| regex::Regex::new(PATTERN).unwrap());
            prop_assert_eq!(parse(&text).is_some(), SCHEMA.is_match(&text));
        }
    }
}
