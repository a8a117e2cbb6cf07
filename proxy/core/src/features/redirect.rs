//! The proxy's own redirects: to HTTPS, and wherever a route says.

use evenkeel_config::Redirect;
use http::StatusCode;

use crate::forwarded::ClientIdentity;
use crate::head::{RequestHead, ResponseHead, is_target};
use crate::peer::{Peer, scheme, usual_port};

/// A request that may be redirected.
pub(crate) struct Redirected<'a> {
    /// With the dot segments of its path resolved.
    pub(crate) head: &'a RequestHead,
    /// In its canonical form.
    pub(crate) host: &'a str,
}

impl Redirected<'_> {
    pub(crate) fn to_https(&self, port: u16) -> Option<ResponseHead> {
        self.response(StatusCode::PERMANENT_REDIRECT, true, self.host, port, self.head.path())
    }

    pub(crate) fn as_route_says(
        &self,
        redirect: &Redirect,
        peer: &Peer,
        client: &ClientIdentity,
    ) -> Option<ResponseHead> {
        let over_tls = redirect.over_tls.unwrap_or(client.used_tls);
        // Behind a load balancer that ends TLS, the client did not use the port that its request came in on.
        let keeps_port = redirect.over_tls.is_none() && client.used_tls == peer.over_tls;
        let port = redirect.port.unwrap_or(if keeps_port { peer.local.port() } else { usual_port(over_tls) });
        let host = redirect.host.as_deref().unwrap_or(self.host);
        let path = new_path(redirect, self.head.path());
        self.response(StatusCode::from_u16(redirect.status).ok()?, over_tls, host, port, &path)
    }

    fn response(&self, status: StatusCode, over_tls: bool, host: &str, port: u16, path: &[u8]) -> Option<ResponseHead> {
        let port = if port == usual_port(over_tls) { String::new() } else { format!(":{port}") };
        let mut location = format!("{}://{host}{port}", scheme(over_tls)).into_bytes();
        location.extend_from_slice(path);
        if let Some(query) = self.head.query() {
            location.push(b'?');
            location.extend_from_slice(query);
        }
        if !is_target(&location) {
            return None;
        }
        let mut head = ResponseHead::new(status);
        head.fields.append("location", location);
        Some(head)
    }
}

/// What it changes of a request for `path`, for `evenkeel explain`.
pub fn describe(redirect: &Redirect, path: &[u8]) -> String {
    let changes = [
        redirect.over_tls.map(|over_tls| format!("scheme {}", scheme(over_tls))),
        redirect.host.as_ref().map(|host| format!("host {host}")),
        redirect.port.map(|port| format!("port {port}")),
        Some(format!("path {}", String::from_utf8_lossy(&new_path(redirect, path)))),
    ];
    format!("redirected to {}", changes.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn new_path(redirect: &Redirect, path: &[u8]) -> Vec<u8> {
    redirect.path.as_ref().map_or_else(|| path.to_vec(), |edit| edit.apply(path))
}
