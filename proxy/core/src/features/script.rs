//! Runs a route's steps, as nginx's rewrite module would.

use evenkeel_config::{Condition, Expiry, HeaderRule, Replacement, Script, Step, Template, Test, path};

use crate::escape;
use crate::failure::Failure;
use crate::head::RequestHead;
use crate::regexes::Regexes;
use crate::reply::Reply;
use crate::variables::Scope;

pub(crate) struct Runner<'a> {
    pub(crate) scope: &'a mut Scope,
    pub(crate) regexes: &'a Regexes,
    pub(crate) head: &'a RequestHead,
}

impl Runner<'_> {
    /// Returns whether it has rewritten the path, which ends it. `branch` gets the place of the last condition that held.
    pub(crate) fn run(&mut self, script: &Script, branch: &mut Option<usize>) -> Result<bool, Reply> {
        for (place, step) in script.steps.iter().enumerate() {
            let has_rewritten = match step {
                Step::If(condition, then) if self.holds(condition)? => {
                    *branch = Some(place);
                    self.run(then, &mut None)?
                }
                Step::If(..) => false,
                Step::Set(name, value) => {
                    let value = self.scope.render(value, self.head)?;
                    self.scope.set(name, value);
                    false
                }
                Step::Return { status, text } => return Err(self.answer(*status, text.as_ref())?),
                Step::Rewrite(regex, replacement) => self.rewrite(regex, replacement)?,
            };
            if has_rewritten {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn match_path(&mut self, pattern: &str) -> Result<bool, Failure> {
        let path = self.scope.path(self.head).into_owned();
        self.scope.capture(self.regexes.for_subject(pattern, &path)?, &path)
    }

    /// Returns whether the path matched.
    pub(crate) fn rewrite(&mut self, pattern: &str, replacement: &Replacement) -> Result<bool, Reply> {
        if !self.match_path(pattern)? {
            return Ok(false);
        }
        let (scope, head) = (&*self.scope, self.head);
        // nginx escapes what it took from the path only if the client has escaped something there.
        let is_escaped = memchr::memchr2(b'%', b'+', head.path()).is_some();
        let escape_group: fn(&[u8]) -> Vec<u8> = if is_escaped { escape::query } else { <[u8]>::to_vec };
        let own = replacement.query.as_ref().map(|query| scope.render_with(query, head, escape_group)).transpose()?;
        let kept = Some(scope.query(head).to_vec()).filter(|query| replacement.keeps_query && !query.is_empty());
        let query = Vec::from_iter(own.into_iter().chain(kept)).join(&b'&');
        if let Some(status) = replacement.redirect {
            let mut url = escape::relax(&scope.render_with(&replacement.path, head, escape_group)?);
            if !query.is_empty() {
                url.push(b'?');
                url.extend(query);
            }
            return Err(self.redirect(status, &url));
        }
        self.scope.path = Some(scope.render(&replacement.path, head)?);
        self.scope.query = Some(query);
        Ok(true)
    }

    pub(crate) fn redirect(&self, status: u16, url: &[u8]) -> Reply {
        let mut location = Vec::new();
        if url.starts_with(b"/") && !self.scope.options.has_relative_redirects {
            location = format!("{}://{}", self.scope.peer.scheme(), self.head.host().unwrap_or_default()).into_bytes();
        }
        location.extend(escape::header_value(url));
        Reply::redirect(status, &location)
    }

    fn answer(&self, status: u16, text: Option<&Template>) -> Result<Reply, Failure> {
        Ok(match text.map(|text| self.scope.render(text, self.head)).transpose()? {
            Some(url) if is_redirect(status) => self.redirect(status, &url),
            Some(text) => Reply::with_text(status, text),
            None => Reply::empty(status),
        })
    }

    fn holds(&mut self, condition: &Condition) -> Result<bool, Failure> {
        let subject = self.scope.render(&condition.subject, self.head)?;
        let is_so = match &condition.test {
            Test::IsSet => !matches!(&subject[..], b"" | b"0"),
            Test::Equals(other) => subject == self.scope.render(other, self.head)?,
            Test::Matches(pattern) => self.scope.capture(self.regexes.for_subject(pattern, &subject)?, &subject)?,
        };
        Ok(is_so != condition.is_negated)
    }
}

/// The backend's target, if the request has been rewritten.
pub(crate) fn new_target(scope: &Scope) -> Result<Option<Vec<u8>>, Failure> {
    let Some(decoded) = &scope.path else { return Ok(None) };
    let mut target = escape::path(decoded);
    // nginx would pass on `/files/../secret`, which `/files/$1` can make of a path that has no dot segment.
    if !target.starts_with(b"/") || !path::is_resolved(&target) {
        return Err(Failure::BadPath);
    }
    if let Some(query) = scope.query.as_ref().filter(|query| !query.is_empty()) {
        target.push(b'?');
        target.extend(escape::target(query));
    }
    Ok(Some(target))
}

pub(crate) fn branch_of(script: &Script, place: Option<usize>) -> Option<&Script> {
    if let Step::If(_, then) = script.steps.get(place?)? { Some(then) } else { None }
}

fn is_redirect(status: u16) -> bool {
    matches!(status, 301..=303 | 307 | 308)
}

pub(crate) fn describe(script: &Script) -> Vec<String> {
    let steps = script.steps.iter().map(|step| match step {
        Step::If(condition, then) => format!("if {}: {}", describe_condition(condition), describe(then).join("; ")),
        Step::Set(name, value) => format!("set ${name} to {value}"),
        Step::Return { status, text: Some(url) } if is_redirect(*status) => format!("redirect to {url} with {status}"),
        Step::Return { status, .. } => format!("answer {status}"),
        Step::Rewrite(regex, replacement) => describe_rewrite(regex, replacement),
    });
    let headers = script.headers.iter().map(|rule| match rule {
        HeaderRule::SetRequest(name, value) if value.0.is_empty() => format!("remove request header {name}"),
        HeaderRule::SetResponse(name, value) if value.0.is_empty() => format!("remove response header {name}"),
        HeaderRule::SetRequest(name, value) => format!("set request header {name}: {value}"),
        HeaderRule::SetResponse(name, value) => format!("set response header {name}: {value}"),
        HeaderRule::AddResponse { name, value, .. } => format!("add response header {name}: {value}"),
    });
    let expiry = script.expiry.and_then(|expiry| match expiry {
        Expiry::Unchanged => None,
        Expiry::Seconds(seconds) => Some(format!("have responses expire in {seconds}s")),
        Expiry::Epoch => Some("have responses expire at once".to_owned()),
        Expiry::Max => Some("have responses never expire".to_owned()),
    });
    let log = script.is_unlogged.then(|| "write no line in the access log".to_owned());
    steps.chain(headers).chain(expiry).chain(log).collect()
}

pub(crate) fn describe_rewrite(regex: &str, Replacement { path, query, redirect, .. }: &Replacement) -> String {
    let query = query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
    format!("{} {regex} to {path}{query}", if redirect.is_some() { "redirect" } else { "rewrite" })
}

fn describe_condition(Condition { subject, test, is_negated }: &Condition) -> String {
    let not = if *is_negated { " not" } else { "" };
    match test {
        Test::IsSet => format!("{subject} is{not} set"),
        Test::Equals(other) => format!("{subject} is{not} {other}"),
        Test::Matches(regex) => format!("{subject} is{not} matched by {regex}"),
    }
}
