use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const RULE: &str = "must be a number from 0 to 100";
const MILLIONTHS_IN_ONE: f64 = 10_000.0;

/// A number from 0 to 100, kept to four decimal places. Only 0 is kept as 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Percent(u32);

impl Percent {
    pub fn per_million(self) -> u32 {
        self.0
    }
}

impl TryFrom<f64> for Percent {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        if !(0.0..=100.0).contains(&number) {
            return Err(format!("{number} {RULE}"));
        }
        Ok(Self(((number * MILLIONTHS_IN_ONE).round() as u32).max((number > 0.0).into())))
    }
}

impl From<Percent> for f64 {
    fn from(percent: Percent) -> Self {
        f64::from(percent.0) / MILLIONTHS_IN_ONE
    }
}

impl JsonSchema for Percent {
    fn schema_name() -> Cow<'static, str> {
        "Percent".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let rule = "self >= 0.0 && self <= 100.0";
        json_schema!({"type": "number", "x-kubernetes-validations": [{"rule": rule, "message": RULE}]})
    }
}
