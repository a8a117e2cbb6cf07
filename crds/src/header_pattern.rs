use std::borrow::Cow;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const PATTERN: &str = "^[A-Za-z0-9._-]+[*]?$";
const MAX_LENGTH: usize = 128;
const RULE: &str = "must be a header name of up to 128 letters, digits, '-', '_' and '.', \
                    which may end in * to match a prefix";

/// A header name, or a prefix followed by `*`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HeaderPattern(String);

impl HeaderPattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for HeaderPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.strip_suffix('*').unwrap_or(text);
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if name.is_empty() || text.len() > MAX_LENGTH || !name.bytes().all(allowed) {
            return Err(format!("{text:?} {RULE}"));
        }
        Ok(Self(text.to_owned()))
    }
}

impl TryFrom<String> for HeaderPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl JsonSchema for HeaderPattern {
    fn schema_name() -> Cow<'static, str> {
        "HeaderPattern".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": MAX_LENGTH,
            "x-kubernetes-validations": [{"rule": format!("self.matches('{PATTERN}')"), "message": RULE}],
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_parser_accepts_just_what_the_schema_does(text in "[aZ0_.*: é-]{0,4}|a{126,129}\\*?") {
            let by_schema = text.len() <= MAX_LENGTH && regex::Regex::new(PATTERN).unwrap().is_match(&text);
            prop_assert_eq!(text.parse::<HeaderPattern>().is_ok(), by_schema);
        }
    }
}
