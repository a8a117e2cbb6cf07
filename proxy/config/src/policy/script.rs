//! Steps that may answer or rewrite a request, and the headers that go with them. There is no loop, and no I/O.

use serde::{Deserialize, Serialize};

use super::Template;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    pub steps: Vec<Step>,
    /// These hold wherever the steps end.
    pub headers: Vec<HeaderRule>,
    pub expiry: Option<Expiry>,
    pub is_unlogged: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Step {
    /// Of those whose condition holds, only the last gives its headers. They do not nest.
    If(Condition, Script),
    Set(String, Template),
    /// With a status that redirects, the text is where to. Otherwise it is the body.
    Return {
        status: u16,
        text: Option<Template>,
    },
    Rewrite(String, Replacement),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    pub subject: Template,
    pub test: Test,
    pub is_negated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Test {
    /// It is neither empty nor `0`.
    IsSet,
    Equals(Template),
    Matches(String),
}

/// What takes the place of a path that a regular expression has matched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replacement {
    /// For a redirect, the whole URL.
    pub path: Template,
    pub query: Option<Template>,
    /// The request's own query follows.
    pub keeps_query: bool,
    /// With none, the backend gets the new path, and no later step is run.
    pub redirect: Option<u16>,
}

/// A value that turns out empty removes the header, or adds none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum HeaderRule {
    SetRequest(String, Template),
    /// A name that ends in `*` removes all that begin so.
    SetResponse(String, Template),
    /// The innermost script that has any of these gives them all. Errors get only those that are `always` added.
    AddResponse {
        name: String,
        value: Template,
        always: bool,
    },
}

/// What `Expires` and `Cache-Control` are to say of a response that is no error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expiry {
    Unchanged,
    Seconds(i64),
    Epoch,
    Max,
}

impl Script {
    /// Itself, and the script of each of its conditions.
    pub fn with_branches(&self) -> impl Iterator<Item = &Self> {
        let branches =
            self.steps.iter().filter_map(|step| if let Step::If(_, then) = step { Some(then) } else { None });
        std::iter::once(self).chain(branches)
    }

    /// Each with the text that it is tried on, or `None` for the path.
    pub fn regexes(&self) -> impl Iterator<Item = (&str, Option<&Template>)> {
        self.with_branches().flat_map(|script| &script.steps).filter_map(|step| match step {
            Step::If(Condition { subject, test: Test::Matches(regex), .. }, _) => Some((&**regex, Some(subject))),
            Step::Rewrite(regex, _) => Some((&**regex, None)),
            _ => None,
        })
    }

    pub fn templates(&self) -> Vec<&Template> {
        let mut all = Vec::new();
        for script in self.with_branches() {
            all.extend(script.headers.iter().map(HeaderRule::value));
            for step in &script.steps {
                match step {
                    Step::If(Condition { subject, test: Test::Equals(other), .. }, _) => all.extend([subject, other]),
                    Step::If(Condition { subject: template, .. }, _) | Step::Set(_, template) => all.push(template),
                    Step::Return { text, .. } => all.extend(text),
                    Step::Rewrite(_, replacement) => all.extend(replacement.templates()),
                }
            }
        }
        all
    }
}

impl Replacement {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        std::iter::once(&self.path).chain(&self.query)
    }
}

impl HeaderRule {
    pub fn value(&self) -> &Template {
        let (Self::SetRequest(_, value) | Self::SetResponse(_, value) | Self::AddResponse { value, .. }) = self;
        value
    }
}
