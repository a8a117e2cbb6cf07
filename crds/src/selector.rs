use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const NOT_EMPTY: &str = "must have matchLabels or matchExpressions: an empty selector would take every namespace";
const VALUES_FIT: &str = "In and NotIn need values; Exists and DoesNotExist take none";

/// A label selector.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",
    "message": NOT_EMPTY,
}]))]
pub struct NamespaceSelector {
    /// Labels that a namespace must have, all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = 64))]
    match_labels: Option<BTreeMap<String, String>>,
    /// Requirements that a namespace must meet, all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    match_expressions: Option<Vec<Requirement>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": VALUES_FIT,
}]))]
struct Requirement {
    /// The label's name.
    key: String,
    /// In, NotIn, Exists or DoesNotExist.
    operator: Operator,
    /// The values for In and NotIn.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    values: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl NamespaceSelector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.match_labels.iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
            && self.requirements().all(|requirement| requirement.is_met(labels.get(&requirement.key)))
    }

    /// The schema's rules that parsing alone does not check.
    pub fn validate(&self) -> Result<(), &'static str> {
        if self.match_labels.iter().flatten().count() + self.requirements().count() == 0 {
            return Err(NOT_EMPTY);
        }
        let fits = |requirement: &Requirement| {
            matches!(requirement.operator, Operator::In | Operator::NotIn)
                == requirement.values.as_ref().is_some_and(|values| !values.is_empty())
        };
        if self.requirements().all(fits) { Ok(()) } else { Err(VALUES_FIT) }
    }

    fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.match_expressions.iter().flatten()
    }
}

impl Requirement {
    fn is_met(&self, value: Option<&String>) -> bool {
        let listed = self.values.iter().flatten().any(|candidate| Some(candidate) == value);
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}
