//! Text with nginx's `$variables` in it.

use std::collections::BTreeMap;

use evenkeel_config::regex::Regex;
use evenkeel_config::{Part, Replacement, Template, Variable};

use super::values::{Parsed, line};

const MAX_VARIABLES: usize = 32;
/// Each with the name under which the proxy knows it.
const SYNONYMS: [(&str, &str); 9] = [
    ("best_http_host", "http_host"),
    ("binary_remote_addr", "remote_addr"),
    ("document_uri", "uri"),
    ("pass_port", "server_port"),
    ("pass_server_port", "server_port"),
    ("query_string", "args"),
    ("request_id", "req_id"),
    ("the_real_ip", "remote_addr"),
    ("this_host", "host"),
];

/// The variables that one Ingress has defined so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    defined: BTreeMap<String, Variable>,
}

impl Scope {
    /// For text that is written here, and not by a user.
    pub(crate) fn fixed(text: &str) -> Template {
        Self::default().template(text).expect("it has only built-in variables")
    }

    /// Makes `name` stand for `variable`.
    pub(crate) fn alias(&mut self, name: &str, variable: Variable) -> Parsed<()> {
        let name = name.to_ascii_lowercase();
        if name.is_empty() || !name.chars().all(is_name_char) || built_in(&name).is_some() {
            return Err(format!("${name} cannot be set"));
        }
        self.defined.insert(name, variable);
        if self.defined.len() > MAX_VARIABLES {
            return Err(format!("at most {MAX_VARIABLES} variables can be set"));
        }
        Ok(())
    }

    /// Returns the name under which the proxy keeps its value.
    pub(crate) fn define(&mut self, name: &str) -> Parsed<String> {
        let name = name.to_ascii_lowercase();
        self.alias(&name, Variable::Local(name.clone()))?;
        Ok(name)
    }

    /// Checks a regular expression, and defines its named groups.
    pub(crate) fn regex(&mut self, text: &str) -> Parsed<String> {
        Regex::check(text).map_err(|why| format!("the regular expression {text:?} cannot be used: {why}"))?;
        // Only then is it worth building.
        if ["(?<", "(?P<", "(?'"].iter().any(|opening| text.contains(opening)) {
            for name in Regex::new(text)?.names().into_iter().flatten() {
                self.define(name)?;
            }
        }
        Ok(text.to_owned())
    }

    /// For a header, a URL or a key.
    pub(crate) fn line(&self, text: &str) -> Parsed<Template> {
        self.template(&line(text)?)
    }

    pub(crate) fn template(&self, text: &str) -> Parsed<Template> {
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            parts.extend((!before.is_empty()).then(|| Part::Text(before.to_owned())));
            let name;
            (name, rest) = split_name(after).ok_or_else(|| format!("{text:?} has a $ with no variable after it"))?;
            parts.push(Part::Variable(self.variable(name)?));
        }
        parts.extend((!rest.is_empty()).then(|| Part::Text(rest.to_owned())));
        if parts.len() > 2 * MAX_VARIABLES {
            return Err(format!("a value may hold at most {MAX_VARIABLES} variables"));
        }
        Ok(Template(parts))
    }

    pub(crate) fn variable(&self, name: &str) -> Parsed<Variable> {
        let name = name.to_ascii_lowercase();
        let known = self.defined.get(&name).cloned().or_else(|| built_in(&name));
        known.ok_or_else(|| format!("Evenkeel has no variable ${name}"))
    }

    /// What `rewrite` puts in place of a path. `redirect` is the status that its flag asks for.
    pub(crate) fn replacement(&self, text: &str, redirect: Option<u16>) -> Parsed<Replacement> {
        let (text, keeps_query) = text.strip_suffix('?').map_or((text, true), |text| (text, false));
        let redirect = redirect.or(is_absolute(text).then_some(302));
        let (path, query) = text.split_once('?').map_or((text, None), |(path, query)| (path, Some(query)));
        let query = query.map(|query| self.line(query)).transpose()?;
        Ok(Replacement { path: self.line(path)?, query, keeps_query, redirect })
    }
}

/// Whether nginx takes it for a URL to redirect to.
pub(crate) fn is_absolute(text: &str) -> bool {
    ["http://", "https://", "$scheme"].iter().any(|start| text.starts_with(start))
}

fn is_name_char(it: char) -> bool {
    it.is_ascii_alphanumeric() || it == '_'
}

/// The name that follows a `$`, and the text after it. A group's name is one digit.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}')?,
        None if text.starts_with(|it: char| it.is_ascii_digit()) => text.split_at(1),
        None => text.split_at(text.find(|it| !is_name_char(it)).unwrap_or(text.len())),
    };
    (!name.is_empty() && name.chars().all(is_name_char)).then_some((name, rest))
}

fn built_in(name: &str) -> Option<Variable> {
    let name = SYNONYMS.iter().find(|(synonym, _)| *synonym == name).map_or(name, |(_, known)| known);
    let after = |prefix: &str| name.strip_prefix(prefix).filter(|rest| !rest.is_empty()).map(str::to_owned);
    let header = |prefix: &str| after(prefix).map(|name| name.replace('_', "-"));
    Variable::named(name)
        .or_else(|| name.parse().ok().filter(|group| (1..=9).contains(group)).map(Variable::Group))
        .or_else(|| header("http_").map(Variable::Header))
        .or_else(|| after("cookie_").map(Variable::Cookie))
        .or_else(|| after("arg_").map(Variable::Parameter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_ends_where_nginx_ends_it() {
        let read = |text| Scope::default().template(text).map(|template| template.0);
        let text = |text: &str| Part::Text(text.to_owned());
        assert_eq!(read("/$12"), Ok(vec![text("/"), Part::Variable(Variable::Group(1)), text("2")]));
        assert_eq!(read("${host}name"), Ok(vec![Part::Variable(Variable::Host), text("name")]));
        assert_eq!(read("$HTTP_X_Id"), Ok(vec![Part::Variable(Variable::Header("x-id".to_owned()))]));
        assert_eq!(read("$hostname"), Err("Evenkeel has no variable $hostname".to_owned()));
        for wrong in ["5$", "${host", "${}", "$0", "$http_"] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_built_in_variable_cannot_be_set() {
        let mut scope = Scope::default();
        assert!(scope.define("remote_addr").is_err() && scope.define("http_host").is_err());
        assert_eq!(scope.define("Mine"), Ok("mine".to_owned()));
        assert_eq!(scope.variable("MINE"), Ok(Variable::Local("mine".to_owned())));
    }
}
