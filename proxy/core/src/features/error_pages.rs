//! Asks another backend for the page that stands for an error.

use evenkeel_config::{ErrorPages, RouteOrigin};
use http::StatusCode;

use super::request_edits::RequestEdits;
use crate::escape;
use crate::head::RequestHead;
use crate::variables::joined;

/// What tells that backend of the error. `head` is as the client sent it.
pub(crate) fn describe_request(origin: &RouteOrigin, head: &RequestHead) -> RequestEdits {
    let mut edits = RequestEdits::default();
    edits.set("x-format", joined(&head.fields, "accept"));
    edits.set("x-original-uri", head.target());
    let names = [
        ("x-namespace", &*origin.namespace),
        ("x-ingress-name", &origin.ingress),
        ("x-service-name", &origin.service),
        ("x-service-port", &origin.port),
    ];
    for (name, value) in names {
        edits.set(name, escape::header_value(value.as_bytes()));
    }
    edits
}

/// Completes what `describe_request` began. A page is asked for at `/`.
pub fn add_status(edits: &mut RequestEdits, status: StatusCode, is_for_page: bool) {
    edits.set("x-code", status.as_str());
    edits.target = is_for_page.then(|| b"/".to_vec());
}

pub(crate) fn describe(pages: &ErrorPages) -> Vec<String> {
    let statuses: Vec<_> = pages.statuses.iter().map(u16::to_string).collect();
    let for_errors =
        (!statuses.is_empty()).then(|| format!("have the default backend answer for {}", statuses.join(", ")));
    let stand_in = pages.stands_in.then(|| "use the default backend while there is no endpoint".to_owned());
    for_errors.into_iter().chain(stand_in).collect()
}
