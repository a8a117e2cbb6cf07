//! An answer of the proxy's own that a route's policy has brought about.

use bytes::Bytes;
use http::StatusCode;

use crate::failure::Failure;
use crate::head::{Header, ResponseHead};

pub struct Reply {
    pub head: ResponseHead,
    pub text: Bytes,
    /// `None` where the route's owner asked for this very answer.
    pub failure: Option<Failure>,
}

impl Reply {
    pub(crate) fn empty(status: u16) -> Self {
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { head: ResponseHead::new(status), text: Bytes::new(), failure: None }
    }

    /// `location` must be fit for a header.
    pub(crate) fn redirect(status: u16, location: &[u8]) -> Self {
        let mut reply = Self::empty(status);
        reply.head.fields.append("location", location);
        reply
    }

    pub(crate) fn with_text(status: u16, text: Vec<u8>) -> Self {
        let mut reply = Self { text: text.into(), ..Self::empty(status) };
        reply.head.fields.append(Header::ContentType, "text/html");
        reply
    }

    pub(crate) fn with_status(mut self, status: u16) -> Self {
        self.head.status = StatusCode::from_u16(status).unwrap_or(self.head.status);
        self
    }

    /// Whether an error page may take its place.
    pub fn has_no_text_of_its_own(&self) -> bool {
        self.failure.is_some() || self.text.is_empty()
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        let (head, text) = failure.response();
        Self { head, text: Bytes::from_static(text.as_bytes()), failure: Some(failure) }
    }
}
