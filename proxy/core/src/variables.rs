//! Fills in a route's templates for one request. A value is only ever text: nothing in it is read again.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use evenkeel_config::regex::{Groups, Regex};
use evenkeel_config::{Part, RouteOptions, Template, Variable, path};
use evenkeel_keys::ClientNames;

use crate::escape;
use crate::failure::Failure;
use crate::forwarded::ClientIdentity;
use crate::head::{Fields, Header, MAX_HEAD, RequestHead};
use crate::peer::{Peer, scheme};

/// Of all the text that one request's templates may give.
pub(crate) const MAX_TEXT: usize = 2 * MAX_HEAD;

/// What variables are read from, besides the request's head.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) options: Arc<RouteOptions>,
    pub(crate) peer: Peer,
    pub(crate) client: ClientIdentity,
    /// Once the request has been rewritten. The path is decoded.
    pub(crate) path: Option<Vec<u8>>,
    pub(crate) query: Option<Vec<u8>>,
    /// Of the answer to the subrequest that authorized it.
    pub(crate) auth: Option<Fields>,
    pub(crate) certificate: Option<Arc<CertificateReport>>,
    groups: Vec<Vec<u8>>,
    locals: Vec<(String, Vec<u8>)>,
    room: Cell<usize>,
}

/// On the certificate that a client has presented.
pub struct CertificateReport {
    pub fault: Option<String>,
    pub(crate) names: Option<ClientNames>,
}

impl Scope {
    pub(crate) fn new(options: Arc<RouteOptions>, peer: Peer, client: ClientIdentity) -> Self {
        let (groups, locals) = (Vec::new(), Vec::new());
        let room = Cell::new(MAX_TEXT);
        Self { options, peer, client, path: None, query: None, auth: None, certificate: None, groups, locals, room }
    }

    pub(crate) fn render(&self, template: &Template, head: &RequestHead) -> Result<Vec<u8>, Failure> {
        self.render_with(template, head, <[u8]>::to_vec)
    }

    /// `escape_group` is for what a regular expression took from the decoded path.
    pub(crate) fn render_with(
        &self,
        template: &Template,
        head: &RequestHead,
        escape_group: fn(&[u8]) -> Vec<u8>,
    ) -> Result<Vec<u8>, Failure> {
        let mut text = Vec::new();
        for part in &template.0 {
            let piece = match part {
                Part::Text(piece) => piece.as_bytes().into(),
                Part::Variable(group @ Variable::Group(_)) => escape_group(&self.value(group, head)).into(),
                Part::Variable(variable) => self.value(variable, head),
            };
            self.room.set(self.room.get().checked_sub(piece.len()).ok_or(Failure::RuleTooCostly)?);
            text.extend_from_slice(&piece);
        }
        Ok(text)
    }

    pub(crate) fn header_value(&self, template: &Template, head: &RequestHead) -> Result<Vec<u8>, Failure> {
        self.render(template, head).map(|text| escape::header_value(&text))
    }

    pub(crate) fn set(&mut self, name: &str, value: Vec<u8>) {
        self.locals.retain(|(earlier, _)| earlier != name);
        self.locals.push((name.to_owned(), value));
    }

    /// Returns whether `text` matches. Either way its groups replace the last ones.
    pub(crate) fn capture(&mut self, regex: &Regex, text: &[u8]) -> Result<bool, Failure> {
        let found: Option<Groups> = regex.groups(text).map_err(|_| Failure::RuleTooCostly)?;
        let taken: usize = found.iter().flatten().flatten().map(ExactSizeIterator::len).sum();
        self.room.set(self.room.get().checked_sub(taken).ok_or(Failure::RuleTooCostly)?);
        self.groups = found.iter().flatten().map(|group| text[group.clone().unwrap_or(0..0)].to_vec()).collect();
        for (number, name) in regex.names().into_iter().enumerate().take(self.groups.len()) {
            if let Some(name) = name {
                self.set(&name.to_ascii_lowercase(), self.groups[number].clone());
            }
        }
        Ok(found.is_some())
    }

    pub(crate) fn path<'a>(&'a self, head: &'a RequestHead) -> Cow<'a, [u8]> {
        self.path.as_deref().map_or_else(|| path::decoded(head.path()), Cow::from)
    }

    pub(crate) fn query<'a>(&'a self, head: &'a RequestHead) -> &'a [u8] {
        self.query.as_deref().or(head.query()).unwrap_or_default()
    }

    pub(crate) fn value<'a>(&'a self, variable: &'a Variable, head: &'a RequestHead) -> Cow<'a, [u8]> {
        let text = |text: &'a str| Cow::from(text.as_bytes());
        let made = |text: String| Cow::from(text.into_bytes());
        let or_empty = |found: Option<&'a [u8]>| Cow::from(found.unwrap_or_default());
        let (origin, names) = (&self.options.origin, self.certificate.as_ref().and_then(|it| it.names.as_ref()));
        match variable {
            Variable::Scheme => text(self.peer.scheme()),
            Variable::ClientScheme => text(scheme(self.client.used_tls)),
            Variable::Https => text(if self.peer.over_tls { "on" } else { "" }),
            Variable::Host => made(head.host().unwrap_or_default().into_owned()),
            Variable::Authority => or_empty(head.authority()),
            Variable::Port => made(self.peer.local.port().to_string()),
            Variable::Protocol => made(format!("{:?}", head.version)),
            Variable::Method => text(head.method.as_str()),
            Variable::Target => head.target().into(),
            Variable::EscapedTarget => escape::component(head.target()).into(),
            Variable::Path => self.path(head),
            Variable::Query => self.query(head).into(),
            Variable::QueryMark => text(if self.query(head).is_empty() { "" } else { "?" }),
            Variable::ClientAddress => made(self.client.address.to_string()),
            Variable::ForwardedChain => with_hop(&head.fields, &self.client.address.to_string()).into(),
            Variable::User => basic_credentials(head).map(|(user, _)| user).unwrap_or_default().into(),
            Variable::RequestId => or_empty(head.fields.get(Header::XRequestId)),
            Variable::Namespace => text(&origin.namespace),
            Variable::Ingress => text(&origin.ingress),
            Variable::Service => text(&origin.service),
            Variable::ServicePort => text(&origin.port),
            Variable::RoutePath => text(&origin.path),
            Variable::CertificateVerdict => match self.certificate.as_ref().map(|report| &report.fault) {
                None => text("NONE"),
                Some(None) => text("SUCCESS"),
                Some(Some(fault)) => made(format!("FAILED:{fault}")),
            },
            Variable::CertificateSubject => text(names.map_or("", |names| &names.subject)),
            Variable::CertificateIssuer => text(names.map_or("", |names| &names.issuer)),
            Variable::EscapedCertificate => escape::component(names.map_or("", |it| &it.pem).as_bytes()).into(),
            Variable::Header(name) => joined(&head.fields, name).into(),
            Variable::AuthHeader(name) => self.auth.as_ref().map(|it| joined(it, name)).unwrap_or_default().into(),
            Variable::AuthCookie(name) => {
                let lines = self.auth.iter().flat_map(|fields| fields.get_all("set-cookie"));
                or_empty(value_among(lines.filter_map(|line| line.split(|byte| *byte == b';').next()), name))
            }
            Variable::Cookie(name) => or_empty(cookie(head, name)),
            Variable::Parameter(name) => or_empty(value_among(self.query(head).split(|byte| *byte == b'&'), name)),
            Variable::Group(number) => or_empty(self.groups.get(usize::from(*number)).map(Vec::as_slice)),
            Variable::Local(name) => or_empty(self.locals.iter().find(|it| it.0 == *name).map(|it| &it.1[..])),
        }
    }
}

pub(crate) fn cookie<'a>(head: &'a RequestHead, name: &str) -> Option<&'a [u8]> {
    value_among(head.fields.get_all(Header::Cookie).flat_map(|line| line.split(|byte| *byte == b';')), name)
}

/// The user and the password.
pub(crate) fn basic_credentials(head: &RequestHead) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, encoded) = head.fields.get(Header::Authorization)?.split_at_checked("basic ".len())?;
    let decoded = scheme.eq_ignore_ascii_case(b"basic ").then(|| BASE64_STANDARD.decode(encoded.trim_ascii()))?.ok()?;
    let colon = memchr::memchr(b':', &decoded)?;
    Some((decoded[..colon].to_vec(), decoded[colon + 1..].to_vec()))
}

/// All the lines of that name, as one.
pub(crate) fn joined(fields: &Fields, name: &str) -> Vec<u8> {
    let lines: Vec<_> =
        fields.iter().filter(|field| is_spelling_of(field.name, name)).map(|field| field.value).collect();
    lines.join(if name == "cookie" { &b"; "[..] } else { b", " })
}

/// `X-Forwarded-For`, with one more at its end.
pub(crate) fn with_hop(fields: &Fields, hop: &str) -> Vec<u8> {
    Vec::from_iter(fields.get_all(Header::XForwardedFor).chain([hop.as_bytes()])).join(&b", "[..])
}

/// As many backends read names: `_` and `.` are the same as `-`.
pub(crate) fn is_spelling_of(one: &[u8], other: impl AsRef<[u8]>) -> bool {
    let other = other.as_ref();
    let plain = |byte: u8| if matches!(byte, b'_' | b'.') { b'-' } else { byte.to_ascii_lowercase() };
    one.len() == other.len() && one.iter().zip(other).all(|(one, other)| plain(*one) == plain(*other))
}

/// The first of `pairs` that has the name, in any letter case.
fn value_among<'a>(mut pairs: impl Iterator<Item = &'a [u8]>, name: &str) -> Option<&'a [u8]> {
    pairs.find_map(|pair| {
        let (own, rest) = pair.trim_ascii().split_at_checked(name.len())?;
        rest.strip_prefix(b"=").filter(|_| own.eq_ignore_ascii_case(name.as_bytes()))
    })
}
