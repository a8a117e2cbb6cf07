//! Passwords, the answers of an auth service, and how those add up with a route's address lists.

use std::time::Duration;

use evenkeel_config::{BasicAuth, ExternalAuth};
use evenkeel_keys::passwords;

use super::response_edits::covers;
use crate::escape;
use crate::failure::Failure;
use crate::head::{Fields, Header, RequestHead, ResponseHead};
use crate::reply::Reply;
use crate::variables::basic_credentials;

/// Names a result that may be remembered. It shows nothing of what it was made from.
pub type Digest = [u8; 32];

/// The most of an answer's fields that is remembered.
const MAX_REMEMBERED: usize = 8 << 10;
const MAX_PASSED_ON: usize = 64;

/// Of a route's checks so far.
pub struct Tally {
    any_will_do: bool,
    is_passed: bool,
    refusal: Option<Reply>,
}

/// A password, and the hash that it must have.
pub struct PasswordCheck {
    password: Vec<u8>,
    hash: String,
}

impl Tally {
    pub(crate) fn new(any_will_do: bool) -> Self {
        Self { any_will_do, is_passed: false, refusal: None }
    }

    /// Whether another check could change the outcome.
    pub fn is_open(&self) -> bool {
        !(self.any_will_do && self.is_passed)
    }

    /// An error is the request's answer, whatever other checks there are.
    pub fn note(&mut self, outcome: Result<(), Reply>) -> Result<(), Reply> {
        match outcome {
            Ok(()) => self.is_passed = true,
            Err(refusal) if !self.any_will_do || refusal.failure == Some(Failure::AuthFailed) => return Err(refusal),
            // A client that may yet sign in is told how.
            Err(_) if self.refusal.as_ref().is_some_and(|it| it.failure == Some(Failure::Unauthorized)) => {}
            Err(refusal) => self.refusal = Some(refusal),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), Reply> {
        self.refusal.filter(|_| !self.is_passed).map_or(Ok(()), Err)
    }
}

impl PasswordCheck {
    /// `None` unless the request names a user that the route has.
    pub fn of(auth: &BasicAuth, head: &RequestHead) -> Option<Self> {
        let (user, password) = basic_credentials(head).filter(|it| it.1.len() <= passwords::MAX_PASSWORD)?;
        let place = auth.users.binary_search_by(|(name, _)| name.as_bytes().cmp(&user)).ok()?;
        Some(Self { password, hash: auth.users[place].1.clone() })
    }

    pub fn digest(&self) -> Digest {
        digest_of(&[b"password", self.hash.as_bytes(), &self.password])
    }

    /// It may take a second.
    pub fn run(self) -> bool {
        passwords::verify(&self.password, &self.hash)
    }
}

pub fn challenge(auth: &BasicAuth) -> Reply {
    let mut reply = Reply::from(Failure::Unauthorized);
    let realm = auth.realm.replace('\\', "\\\\").replace('"', "\\\"");
    reply.head.fields.append("www-authenticate", escape::header_value(format!("Basic realm=\"{realm}\"").as_bytes()));
    reply
}

/// What an auth service's answer means for the client.
pub(crate) fn verdict_of(auth: &ExternalAuth, answer: &ResponseHead) -> Result<(), Reply> {
    match answer.status.as_u16() {
        200 => Ok(()),
        status @ 300..=599 if auth.passes_on_refusals => {
            let mut reply = Reply::empty(status);
            for field in answer.fields.iter().filter(|field| !is_about_answer(field.name)) {
                reply.head.fields.append(str::from_utf8(field.name).unwrap_or("x-invalid"), field.value);
            }
            Err(Reply {
                failure: Some(if status == 401 { Failure::Unauthorized } else { Failure::Forbidden }),
                ..reply
            })
        }
        201..=299 if auth.passes_on_refusals => Err(Failure::Forbidden.into()),
        201..=299 => Ok(()),
        401 => {
            let mut reply = Reply::from(Failure::Unauthorized);
            for challenge in answer.fields.get_all("www-authenticate") {
                reply.head.fields.append("www-authenticate", challenge);
            }
            Err(reply)
        }
        403 => Err(Failure::Forbidden.into()),
        _ => Err(Failure::AuthFailed.into()),
    }
}

/// Of an auth service's answer, all of whose headers are to go to the backend.
pub(crate) fn names_for_backend(answer: &Fields) -> impl Iterator<Item = &str> {
    let names = answer.iter().filter(|field| !is_about_answer(field.name)).take(MAX_PASSED_ON);
    names.filter_map(|field| str::from_utf8(field.name).ok())
}

/// On any other message such a header would frame it, steer it or describe it wrongly.
fn is_about_answer(name: &[u8]) -> bool {
    const NAMES: [&str; 12] = [
        "connection",
        "content-*",
        "date",
        "expect",
        "host",
        "http2-settings",
        "keep-alive",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ];
    NAMES.iter().any(|pattern| covers(pattern, name))
}

/// `None` for an answer that must be asked for each time.
pub fn time_to_remember(auth: &ExternalAuth, answer: &ResponseHead) -> Option<Duration> {
    let is_for_status = |(status, _): &&(u16, u32)| *status == 0 || *status == answer.status.as_u16();
    let (_, seconds) = auth.cache_times.iter().find(is_for_status)?;
    (!is_personal(&answer.fields) && answer.size() <= MAX_REMEMBERED).then(|| Duration::from_secs((*seconds).into()))
}

pub(crate) fn digest_of(parts: &[&[u8]]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&part.len().to_le_bytes()).update(part);
    }
    hasher.finalize().into()
}

fn is_personal(fields: &Fields) -> bool {
    ["no-cache", "no-store", "private", "max-age=0"].iter().any(|token| fields.has_token(Header::CacheControl, token))
        || fields.get("set-cookie").is_some()
        || fields.get("vary").is_some()
}
