//! One request and its response, whatever the protocols on the two sides.
//!
//! A front end calls [`route`] with a head, and then [`serve`] with the body and something to respond on. One task
//! then does everything: it sends the request, writes the response, watches the client and keeps the timeouts.

mod attempts;

mod cache;
mod client;
mod fetch;
mod pipeline;
mod pump;
mod respond;
mod routing;
mod rules;
mod state;

use std::task::{Context, Poll};

use evenkeel_core::direction::Direction;
use evenkeel_core::head::ResponseHead;

pub(crate) use self::client::Client;
pub(crate) use self::pipeline::serve;
pub(crate) use self::respond::refusal;
pub(crate) use self::routing::{Routed, Routing, route};
use crate::body::{Body, BodyWriter, WriteError};
use crate::net::Stream;

/// The client's side of an exchange: an HTTP/1 connection, or an HTTP/2 stream.
pub(crate) trait Responder {
    /// It goes out as `poll_closed` is called, and at the latest with the final head.
    fn send_interim(&self, head: &ResponseHead);

    /// `body` is what will be written after it, or `None` for a response that can have none.
    fn send_head(&self, head: &ResponseHead, body: Option<&Body>) -> Result<BodyWriter, WriteError>;

    /// Ready once the client has left. It is called whenever the exchange is about to wait.
    fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()>;

    /// Some of a body has passed.
    fn note_bytes(&self, _direction: Direction, _bytes: usize) {}

    /// The request had a body, and all of it has passed.
    fn note_request_read(&self) {}
}

pub(crate) enum Ending {
    /// The whole response has been written.
    Complete,
    /// The client has left, or the response has broken off. What was written is still worth delivering.
    Unfinished,
    /// A timeout ran out in mid-response.
    TimedOut,
    /// The protocols have switched, and this is the backend's connection.
    Switched(Stream),
}

struct Response {
    head: ResponseHead,
    body: Body,
    /// The proxy's own words are neither paced nor counted.
    is_metered: bool,
}
