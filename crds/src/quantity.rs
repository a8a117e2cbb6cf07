//! Sizes as Kubernetes writes them: a number, or a string such as `100Mi`.

use std::borrow::Cow;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Narrower than a Kubernetes quantity, in which `100m` is a tenth of a byte and seldom what was meant.
const PATTERN: &str = "^([0-9]{1,15}|[0-9]{1,6}([.][0-9]{1,3})?(k|M|G|T|Ki|Mi|Gi|Ti))$";
const RULE: &str = "must be a number of bytes such as 4096, 100Mi or 1.5G, with a unit of k, M, G, T, Ki, Mi, Gi or Ti \
                    or none";
const UNITS: [(&str, u64); 8] = [
    ("k", 1_000),
    ("M", 1_000_000),
    ("G", 1_000_000_000),
    ("T", 1_000_000_000_000),
    ("Ki", 1 << 10),
    ("Mi", 1 << 20),
    ("Gi", 1 << 30),
    ("Ti", 1 << 40),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct ByteCount(u64);

impl ByteCount {
    pub fn get(self) -> u64 {
        self.0
    }
}

fn parse(text: &str) -> Option<u64> {
    let number = |digits: &str, longest| {
        let is_plain = (1..=longest).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse::<u64>().ok().filter(|_| is_plain)
    };
    let Some((amount, unit)) = UNITS.iter().find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit))) else {
        return number(text, 15);
    };
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, "0"));
    let part = (number(fraction, 3)? * unit).div_ceil(10_u64.pow(fraction.len() as u32));
    Some(number(whole, 6)? * unit + part)
}

impl FromStr for ByteCount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text).map(Self).ok_or_else(|| format!("{text:?} {RULE}"))
    }
}

impl TryFrom<Value> for ByteCount {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value.as_str() {
            Some(text) => text.parse(),
            None => value.as_u64().map(Self).ok_or_else(|| format!("{value} {RULE}")),
        }
    }
}

impl JsonSchema for ByteCount {
    fn schema_name() -> Cow<'static, str> {
        "ByteCount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let rule = format!("type(self) == int ? self >= 0 : self.matches('{PATTERN}')");
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": 15,
            "x-kubernetes-validations": [{"rule": rule, "message": RULE}],
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn units_mean_what_they_do_in_kubernetes() {
        let texts = ["0", "4096", "1k", "100Mi", "1.5G", "0.001Ki", "999999.999Ti"];
        let expected = [0, 4096, 1000, 100 << 20, 1_500_000_000, 2, 1_099_511_626_676_488_373];
        assert_eq!(texts.map(parse), expected.map(Some));
    }

    proptest! {
        #[test]
        fn the_parser_accepts_just_what_the_schema_does(text in "[+-]?[0-9]{0,7}(\\.[0-9]{0,4})?[kKMGTmé]?i?|9{14,17}") {
            prop_assert_eq!(parse(&text).is_some(), regex::Regex::new(PATTERN).unwrap().is_match(&text));
        }
    }
}
