//! The subset of nginx's directives that a snippet may hold. They become data: nothing in them is executed.

mod syntax;

use evenkeel_config::{AddressRule, Condition, Expiry, HeaderRule, PathMatch, Script, Step, Template, Test, Variable};

use self::syntax::Directive;
use super::template::{Scope, is_absolute};
use super::values::{self, Parsed};
use crate::decode::is_among;

/// They tune nginx, or set what is so here in any case.
const NEEDLESS: [&str; 17] = [
    "chunked_transfer_encoding",
    "client_body_buffer_size",
    "client_header_buffer_size",
    "keepalive_timeout",
    "large_client_header_buffers",
    "log_not_found",
    "proxy_buffer_size",
    "proxy_buffering",
    "proxy_buffers",
    "proxy_busy_buffers_size",
    "proxy_cache_bypass",
    "proxy_headers_hash_bucket_size",
    "proxy_headers_hash_max_size",
    "proxy_http_version",
    "proxy_max_temp_file_size",
    "rewrite_log",
    "server_tokens",
];

/// ingress-nginx sets these in each location, so for a server they have no effect.
const OVERRIDDEN: [&str; 5] = [
    "client_max_body_size",
    "proxy_connect_timeout",
    "proxy_read_timeout",
    "proxy_request_buffering",
    "proxy_send_timeout",
];
const WAIVABLE: [&str; 3] = ["fastcgi_*", "lua_*", "modsecurity*"];
/// Those that can keep callers out of every server, from the block around them.
const GUARDS: [&str; 9] = [
    "access_by_lua*",
    "auth_*",
    "deny",
    "include",
    "limit_conn",
    "limit_req",
    "modsecurity*",
    "rewrite_by_lua*",
    "ssl_verify_client",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Snippet {
    pub(crate) script: Script,
    pub(crate) addresses: Vec<AddressRule>,
    /// Only in a server's snippet.
    pub(crate) locations: Vec<Location>,
    /// Its directives for ModSecurity, Lua and FastCGI. It may be used without them only by a waiver.
    pub(crate) left_out: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Location {
    pub(crate) path: String,
    pub(crate) matching: PathMatch,
    pub(crate) snippet: Snippet,
}

/// Where a directive stands.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Context {
    Server,
    /// Of an Ingress's path.
    Path,
    /// One that a server's snippet adds, which has no backend.
    Location,
    /// Of the request to an authentication service.
    Subrequest,
}

struct Block<'a> {
    context: Context,
    is_conditional: bool,
    scope: &'a mut Scope,
    snippet: Snippet,
    /// Whatever the order of its directives, nginx hides the backend's headers, then sets, then adds.
    hidden: Vec<HeaderRule>,
    added: Vec<HeaderRule>,
}

impl Snippet {
    pub(crate) fn read(text: &str, context: Context, scope: &mut Scope) -> Parsed<Self> {
        Block::read(&syntax::parse(text)?, context, false, scope)
    }

    /// Whether it may be there to keep callers out.
    pub(crate) fn can_refuse(&self) -> bool {
        let refuses = |step: &Step| matches!(step, Step::Return { status, .. } if *status >= 400);
        !self.addresses.is_empty()
            || self.script.with_branches().flat_map(|script| &script.steps).any(refuses)
            || self.locations.iter().any(|location| location.snippet.can_refuse())
    }
}

impl Block<'_> {
    fn read(directives: &[Directive], context: Context, is_conditional: bool, scope: &mut Scope) -> Parsed<Snippet> {
        let (snippet, hidden, added) = Default::default();
        let mut block = Block { context, is_conditional, scope, snippet, hidden, added };
        block.declare(directives)?;
        for directive in directives {
            block.add(directive).map_err(|why| format!("{}: {why}", directive.name.escape_debug()))?;
        }
        let Block { mut snippet, hidden, added, .. } = block;
        snippet.script.headers.splice(..0, hidden);
        snippet.script.headers.extend(added);
        Ok(snippet)
    }

    /// A variable may be used above the line that sets it.
    fn declare(&mut self, directives: &[Directive]) -> Parsed<()> {
        for directive in directives {
            match (directive.name.as_str(), &directive.arguments[..]) {
                ("set", [name, _]) => drop(self.scope.define(variable_name(name)?)?),
                ("auth_request_set", [name, value]) => self.scope.alias(variable_name(name)?, auth_variable(value)?)?,
                _ => self.declare(directive.block.as_deref().unwrap_or_default())?,
            }
        }
        Ok(())
    }

    fn add(&mut self, directive: &Directive) -> Parsed<()> {
        let arguments: Vec<_> = directive.arguments.iter().map(String::as_str).collect();
        let (name, is_outer) = (directive.name.as_str(), !self.is_conditional);
        match (name, &arguments[..], &directive.block) {
            _ if is_among(name, &WAIVABLE) || name.contains("_by_lua") => self.snippet.left_out.push(name.to_owned()),
            (_, _, None) if NEEDLESS.contains(&name) => {}
            (_, _, None) if self.context == Context::Server && OVERRIDDEN.contains(&name) => {}
            ("proxy_set_header" | "grpc_set_header", [name, value], None) if is_outer => self.send(name, value)?,
            _ if self.context == Context::Subrequest => return Err("only proxy_set_header can stand here".to_owned()),
            ("if", condition, Some(block)) if is_outer => {
                let condition = self.condition(condition)?;
                let branch = Block::read(block, self.context, true, self.scope)?;
                self.snippet.left_out.extend(branch.left_out);
                self.snippet.script.steps.push(Step::If(condition, branch.script));
            }
            ("location", pattern, Some(block)) if is_outer && self.context == Context::Server => {
                self.location(pattern, block)?;
            }
            ("allow" | "deny", [range], None) if is_outer => {
                let ranges = if *range == "all" { values::all_ranges().to_vec() } else { vec![values::range(range)?] };
                let rule = if name == "allow" { AddressRule::Allow } else { AddressRule::Deny };
                self.snippet.addresses.extend(ranges.into_iter().map(rule));
            }
            ("auth_request_set", [_, _], None) if is_outer => {}
            ("access_log", ["off"], None) => self.snippet.script.is_unlogged = true,
            ("expires", [time], None) => self.snippet.script.expiry = Some(expiry(time)?),
            ("return" | "rewrite" | "set" | "internal", _, None) => {
                let step = self.step(name, &arguments)?;
                self.snippet.script.steps.push(step);
            }
            (_, _, None) => self.header(name, &arguments)?,
            (_, _, Some(_)) => return Err(unsupported()),
        }
        Ok(())
    }

    fn step(&mut self, name: &str, arguments: &[&str]) -> Parsed<Step> {
        Ok(match (name, arguments) {
            ("set", [name, value]) => Step::Set(self.scope.define(variable_name(name)?)?, self.scope.line(value)?),
            ("internal", []) => Step::Return { status: 404, text: None },
            ("return", [url]) if is_absolute(url) => Step::Return { status: 302, text: Some(self.scope.line(url)?) },
            ("return", [status] | [status, _]) => {
                let status = values::number(status, 200..=599)?;
                let is_redirect = matches!(status, 301..=303 | 307 | 308);
                let read = |text: &&str| if is_redirect { self.scope.line(text) } else { self.scope.template(text) };
                // With 444 nginx closes the connection, which here may carry other requests.
                let status = if status == 444 { 403 } else { status };
                Step::Return { status, text: arguments.get(1).map(read).transpose()? }
            }
            ("rewrite", [regex, to] | [regex, to, _]) => {
                let redirect = match arguments.get(2).copied() {
                    Some("permanent") => Some(301),
                    Some("redirect") => Some(302),
                    None | Some("last" | "break") if is_absolute(to) => None,
                    Some("break") if self.context == Context::Path => None,
                    _ => return Err("a request is routed once, so it must redirect, or end in break on a path".into()),
                };
                Step::Rewrite(self.scope.regex(regex)?, self.scope.replacement(to, redirect)?)
            }
            _ => return Err(unsupported()),
        })
    }

    fn header(&mut self, directive: &str, arguments: &[&str]) -> Parsed<()> {
        match (directive, arguments) {
            ("add_header", [name, value] | [name, value, "always"]) => {
                // nginx's users write it for an answer with no body, whose length the proxy gives.
                if name.eq_ignore_ascii_case("content-length") && *value == "0" {
                    return Ok(());
                }
                let (name, value) = (values::editable_header(name)?, self.scope.line(value)?);
                self.added.push(HeaderRule::AddResponse { name, value, always: arguments.len() == 3 });
            }
            ("proxy_hide_header" | "grpc_hide_header", [name]) if !self.is_conditional => {
                self.hidden.push(HeaderRule::SetResponse(values::editable_header(name)?, Template::default()));
            }
            ("default_type", [media_type]) if self.context == Context::Location => {
                self.hidden.push(HeaderRule::SetResponse("content-type".to_owned(), self.scope.line(media_type)?));
            }
            ("more_set_headers" | "more_clear_headers" | "more_set_input_headers" | "more_clear_input_headers", _) => {
                for argument in arguments {
                    if argument.starts_with('-') {
                        return Err(format!("Evenkeel has no option {argument:?}"));
                    }
                    let (name, value) = argument.split_once(':').unwrap_or((argument, ""));
                    let name = values::editable_header(name.trim())?;
                    let value = self.scope.line(if directive.contains("clear") { "" } else { value.trim() })?;
                    let is_request = directive.contains("input");
                    if name.contains('*') && (is_request || !value.0.is_empty() || name.starts_with('*')) {
                        return Err(format!("only a response's headers can be cleared by a pattern such as {name:?}"));
                    }
                    let rule = if is_request { HeaderRule::SetRequest } else { HeaderRule::SetResponse };
                    self.snippet.script.headers.push(rule(name, value));
                }
            }
            _ => return Err(unsupported()),
        }
        Ok(())
    }

    fn send(&mut self, name: &str, value: &str) -> Parsed<()> {
        // The proxy passes upgrades on unasked. And no path inherits these from its server, since each has its own.
        if ["upgrade", "connection"].contains(&&*name.to_ascii_lowercase()) || self.context == Context::Server {
            return Ok(());
        }
        let rule = HeaderRule::SetRequest(values::editable_header(name)?, self.scope.line(value)?);
        self.snippet.script.headers.push(rule);
        Ok(())
    }

    fn condition(&mut self, words: &[&str]) -> Parsed<Condition> {
        let unbracketed = || "its condition must stand in brackets".to_owned();
        let mut words = words.to_vec();
        let first = words.first_mut().ok_or_else(unbracketed)?;
        *first = first.strip_prefix('(').ok_or_else(unbracketed)?;
        let last = words.last_mut().ok_or_else(unbracketed)?;
        *last = last.strip_suffix(')').ok_or_else(unbracketed)?;
        let (start, end) = (usize::from(words[0].is_empty()), words.len() - usize::from(words.ends_with(&[""])));
        let words = words.get(start..end).unwrap_or_default();
        let test = match words {
            [_] => Test::IsSet,
            [_, "=" | "!=", value] => Test::Equals(self.scope.line(value)?),
            [_, "~" | "!~", regex] => Test::Matches(self.scope.regex(regex)?),
            [_, "~*" | "!~*", regex] => Test::Matches(self.scope.regex(&format!("(?i){regex}"))?),
            _ => return Err("a condition is a variable, alone or with =, !=, ~, ~*, !~ or !~*".to_owned()),
        };
        let subject = self.scope.variable(variable_name(words[0])?)?.into();
        Ok(Condition { subject, test, is_negated: words.get(1).is_some_and(|it| it.starts_with('!')) })
    }

    fn location(&mut self, pattern: &[&str], block: &[Directive]) -> Parsed<()> {
        let (modifier, path) = match pattern {
            [modifier, path] => (*modifier, *path),
            [joined] => {
                let modifier = ["=", "~*", "~"].into_iter().find(|it| joined.starts_with(it)).unwrap_or_default();
                (modifier, &joined[modifier.len()..])
            }
            _ => return Err(unsupported()),
        };
        let (matching, path) = match modifier {
            "~" => (PathMatch::Search, self.scope.regex(path)?),
            "~*" => (PathMatch::Search, self.scope.regex(&format!("(?i){path}"))?),
            "=" if path.starts_with('/') => (PathMatch::Exact, path.to_owned()),
            "" | "^~" if path.starts_with('/') => (PathMatch::Start, path.to_owned()),
            _ => return Err(format!("{path:?} must begin with a slash")),
        };
        let snippet = Block::read(block, Context::Location, false, self.scope)?;
        self.snippet.left_out.extend_from_slice(&snippet.left_out);
        self.snippet.locations.push(Location { path, matching, snippet });
        Ok(())
    }
}

/// For a snippet of nginx's `http` block, of which nothing is applied.
pub(super) fn guards_in(text: &str) -> Parsed<Vec<String>> {
    Ok(syntax::parse(text)?.into_iter().map(|it| it.name).filter(|name| is_among(name, &GUARDS)).collect())
}

fn unsupported() -> String {
    "Evenkeel does not have this directive, or not in this place or with these arguments".to_owned()
}

fn variable_name(word: &str) -> Parsed<&str> {
    word.strip_prefix('$').ok_or_else(|| format!("{word:?} must be a variable"))
}

fn auth_variable(word: &str) -> Parsed<Variable> {
    let name = word.to_ascii_lowercase();
    let header = name.strip_prefix("$upstream_http_").map(|name| Variable::AuthHeader(name.replace('_', "-")));
    let cookie = name.strip_prefix("$upstream_cookie_").map(|name| Variable::AuthCookie(name.to_owned()));
    header
        .or(cookie)
        .ok_or_else(|| format!("auth_request_set: {word:?} must be $upstream_http_* or $upstream_cookie_*"))
}

fn expiry(time: &str) -> Parsed<Expiry> {
    Ok(match (time, time.strip_prefix('-')) {
        ("off", _) => Expiry::Unchanged,
        ("epoch", _) => Expiry::Epoch,
        ("max", _) => Expiry::Max,
        (_, Some(past)) => Expiry::Seconds(-i64::from(values::duration(past)?)),
        (_, None) => Expiry::Seconds(values::duration(time.trim_start_matches('+'))?.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_outside_the_subset_is_an_error_that_names_the_directive() {
        for (text, context, named) in [
            ("proxy_pass http://elsewhere;", Context::Path, "proxy_pass: "),
            ("location /a { root /etc; }", Context::Server, "location: root: "),
            ("location /a { deny all; }", Context::Path, "location: "),
            ("if ($host) { deny all; }", Context::Path, "if: deny: "),
            ("if (-f $uri) { return 403; }", Context::Path, "if: a condition"),
            ("if () { return 403; }", Context::Path, "if: a condition"),
            ("rewrite ^/a /b last;", Context::Path, "rewrite: a request is routed once"),
            ("add_header Transfer-Encoding chunked;", Context::Path, "only the proxy sets"),
            ("add_header A \"b\\r\\nC: d\";", Context::Path, "one line"),
            ("more_set_headers -s 404 'A: b';", Context::Path, "no option \"-s\""),
            ("return 200 $geoip_city;", Context::Path, "no variable $geoip_city"),
            ("return 403;", Context::Subrequest, "only proxy_set_header"),
        ] {
            let error = Snippet::read(text, context, &mut Scope::default()).unwrap_err();
            assert!(error.contains(named), "{text}: {error}");
        }
    }

    #[test]
    fn what_follows_a_lua_block_is_still_read() {
        let text = "access_by_lua_block { t = {'}'} -- it's }\n } deny all;";
        let read = Snippet::read(text, Context::Path, &mut Scope::default()).unwrap();
        assert_eq!((read.left_out, read.addresses.len()), (vec!["access_by_lua_block".to_owned()], 2));
    }
}
