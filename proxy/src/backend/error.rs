//! What went wrong with a backend, worked out from the errors of the socket, of TLS and of HTTP/2.

use std::fmt::Display;
use std::io;
use std::rc::Rc;

use evenkeel_core::cause::Cause;
use h2::Reason;

use crate::net::pressure;

/// A backend writes part of it: the names in its certificate, or the text of its GOAWAY.
const MAX_DETAIL: usize = 256;

#[derive(Clone)]
pub(crate) struct BackendError {
    pub(crate) cause: Cause,
    /// For the log.
    pub(crate) detail: Option<Rc<str>>,
}

impl BackendError {
    #[cold]
    pub(crate) fn new(cause: Cause, detail: impl Display) -> Self {
        let detail = detail.to_string();
        Self { cause, detail: Some(detail[..detail.floor_char_boundary(MAX_DETAIL)].into()) }
    }

    pub(crate) fn of_connect(error: io::Error) -> Self {
        let cause = match error.raw_os_error() {
            Some(libc::ECONNREFUSED | libc::ECONNRESET) => Cause::ConnectionRefused,
            Some(libc::ETIMEDOUT) => Cause::ConnectTimeout,
            Some(
                libc::EMFILE
                | libc::ENFILE
                | libc::ENOMEM
                | libc::ENOBUFS
                | libc::ENOSPC
                | libc::EADDRINUSE
                | libc::EADDRNOTAVAIL,
            ) => Cause::Local,
            _ => Cause::Unreachable,
        };
        Self::new(cause, error)
    }

    /// The time may have gone in waiting for a descriptor.
    pub(crate) fn of_connect_timeout() -> Self {
        if pressure::open_sockets() >= pressure::socket_capacity() {
            Self::new(Cause::Local, "no descriptor came free")
        } else {
            Cause::ConnectTimeout.into()
        }
    }

    pub(super) fn of_handshake(error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => Self::new(Cause::Certificate, error),
            _ => Self::new(Cause::Tls, error),
        }
    }

    pub(super) fn of_http2(error: h2::Error) -> Self {
        let cause = if error.is_library() {
            Cause::Malformed
        } else if !error.is_remote() {
            Cause::Closed
        } else if error.is_go_away() {
            // The library gives this only to the streams above the last one that the frame names.
            Cause::GoAway
        } else if error.reason() == Some(Reason::REFUSED_STREAM) {
            Cause::RefusedStream
        } else {
            Cause::StreamReset
        };
        Self::new(cause, error)
    }
}

impl From<Cause> for BackendError {
    fn from(cause: Cause) -> Self {
        Self { cause, detail: None }
    }
}
