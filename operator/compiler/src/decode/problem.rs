//! Something wrong with an object: in words for its owner, and with its field and its fix as data.

use std::fmt;

use super::Reason;

/// An Event's note may be no longer than 1 KiB.
const MAX_MESSAGE: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
    /// Such as `spec.rules[0].host`.
    pub field: Option<String>,
    pub fix: &'static str,
    pub is_warning: bool,
    /// Where fields that its kind does not have are all that is wrong, those fields.
    pub unknown_fields: Vec<String>,
    /// The message makes no sense without the field before it.
    pub(crate) needs_field: bool,
    /// Where the message names another tenant, the same without that.
    pub(crate) discreet_message: Option<Box<str>>,
}

/// A field's value that keeps its object, or a part of it, from being used.
pub(super) fn invalid(field: impl AsRef<str>, why: impl AsRef<str>) -> Problem {
    Reason::Invalid.in_field(field, why)
}

impl Reason {
    pub fn because(self, message: impl AsRef<str>) -> Problem {
        Problem {
            reason: self,
            message: as_text(message.as_ref()),
            field: None,
            fix: self.fix(),
            is_warning: self.is_warning(),
            unknown_fields: Vec::new(),
            needs_field: false,
            discreet_message: None,
        }
    }

    /// For a message that names another tenant, which it is given.
    pub(crate) fn because_of(self, tenant: &str, message: impl Fn(&str) -> String) -> Problem {
        Problem { discreet_message: Some(as_text(&message("another tenant")).into()), ..self.because(message(tenant)) }
    }

    /// For a message that is read after the field's name.
    pub fn in_field(self, field: impl AsRef<str>, message: impl AsRef<str>) -> Problem {
        Problem { needs_field: true, ..self.because(message).at(field) }
    }
}

impl Problem {
    /// Stands for the problems of an object that are left out.
    pub fn more(count: usize) -> Self {
        let problems = if count == 1 { "problem is" } else { "problems are" };
        Reason::MoreProblems.because(format!("{count} more {problems} not shown"))
    }

    /// One that has a field already keeps it.
    pub fn at(mut self, field: impl AsRef<str>) -> Self {
        self.field.get_or_insert_with(|| as_text(field.as_ref()));
        self
    }

    /// For one whose field was named from within `parent`.
    pub fn under(mut self, parent: impl AsRef<str>) -> Self {
        let parent = parent.as_ref();
        self.field = Some(self.field.map_or_else(|| parent.to_owned(), |field| format!("{parent}.{field}")));
        self
    }

    pub(crate) fn without_field(self) -> Self {
        Self { message: self.to_string(), field: None, needs_field: false, ..self }
    }

    /// With words before its message.
    pub fn introduced_by(self, words: &str) -> Self {
        Self { message: as_text(&format!("{words}: {}", self.message)), ..self }
    }

    /// Where an API's reason covers several kinds of problem, it takes the remedy of the one that this is.
    pub fn treated_as(self, reason: Reason) -> Self {
        Self { fix: reason.fix(), is_warning: reason.is_warning(), ..self }
    }

    /// As `to_string`, for those who may know nothing of other tenants.
    pub(crate) fn to_discreet_string(&self) -> String {
        self.discreet_message.as_deref().map_or_else(|| self.to_string(), str::to_owned)
    }

    pub(crate) fn as_warning(&self) -> Self {
        Self { is_warning: true, ..self.clone() }
    }

    pub(crate) fn for_unknown(self, unknown_fields: Vec<String>) -> Self {
        Self { unknown_fields, ..self }
    }
}

/// As an Event, a condition or a log has it.
impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field.as_ref().filter(|_| self.needs_field) {
            Some(field) => out.write_str(&as_text(&format!("{field}: {}", self.message))),
            None => out.write_str(&self.message),
        }
    }
}

/// It may quote a tenant's text, so it is kept short and free of control characters.
fn as_text(text: &str) -> String {
    let mut text = text.replace(char::is_control, "\u{fffd}");
    if text.len() > MAX_MESSAGE {
        text.replace_range(text.floor_char_boundary(MAX_MESSAGE).., "...");
    }
    text
}

/// Why it is not even known which objects some text holds.
#[derive(Debug, thiserror::Error)]
#[error("{why}; {fix}")]
pub struct Unreadable {
    pub why: String,
    pub fix: String,
}

impl Unreadable {
    pub fn new(why: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { why: why.into(), fix: fix.into() }
    }
}
