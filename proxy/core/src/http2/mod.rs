//! Heads in the form that the HTTP/2 library takes, and what its frames cost.

mod frames;

use http::header::CONTENT_LENGTH;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, Request, Response, Uri, Version};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

pub use self::frames::{FRAME_WORK, Frames, Piece, SHORT_DATA, block_work};
use crate::failure::Failure;
use crate::head::{Field, Fields, Header, RequestHead, ResponseHead};

/// What HTTP/1 clients may send in a target, and the library refuses.
const REFUSED_IN_TARGET: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'`');

/// Fields that take more than this, as HPACK counts them, cannot all stay in its table of 4 KiB.
const MAX_INDEXED: usize = 8 << 10;

/// For a head that has been edited for its backend. `length` is that of the body, if it is known.
pub fn request(head: &RequestHead, over_tls: bool, length: Option<u64>) -> Result<Request<()>, Failure> {
    let authority = head.fields.get(Header::Host).and_then(|host| Authority::try_from(host).ok());
    let target = PathAndQuery::try_from(head.target())
        .or_else(|_| PathAndQuery::try_from(percent_encode(head.target(), REFUSED_IN_TARGET).to_string()));
    let uri = Uri::builder()
        .scheme(if over_tls { Scheme::HTTPS } else { Scheme::HTTP })
        .authority(authority.ok_or(Failure::BadHost)?)
        .path_and_query(target.map_err(|_| Failure::BadPath)?)
        .build();
    let mut request = Request::new(());
    *request.method_mut() = head.method.clone();
    *request.uri_mut() = uri.map_err(|_| Failure::BadPath)?;
    *request.version_mut() = Version::HTTP_2;
    let length = length.filter(|length| *length > 0 || head.fields.contains(Header::ContentLength));
    *request.headers_mut() = headers(&head.fields, length, |field| field.known != Some(Header::Host));
    // Each is new, so in HPACK's table they would only push out what repeats, and be searched for every request.
    if let Some(id) = request.headers_mut().get_mut(Header::XRequestId.name()) {
        id.set_sensitive(true);
    }
    Ok(request)
}

/// `length` is what to give as its `Content-Length`.
pub fn response(head: &ResponseHead, length: Option<u64>) -> Response<()> {
    let mut response = Response::new(());
    *response.status_mut() = head.status;
    *response.version_mut() = Version::HTTP_2;
    *response.headers_mut() = headers(&head.fields, length, |_| true);
    response
}

pub fn trailers(fields: &Fields) -> HeaderMap {
    to_map(fields, |_| true)
}

/// RFC 9113 8.2.2 forbids the fields that are about a connection. A route may have added one.
fn headers(fields: &Fields, length: Option<u64>, is_wanted: impl Fn(&Field<'_>) -> bool) -> HeaderMap {
    let is_allowed = |field: &Field<'_>| match field.known {
        Some(Header::Connection | Header::ContentLength | Header::TransferEncoding | Header::Upgrade) => false,
        Some(Header::Te) => field.value == b"trailers",
        Some(_) => true,
        None => {
            !field.name.eq_ignore_ascii_case(b"keep-alive") && !field.name.eq_ignore_ascii_case(b"proxy-connection")
        }
    };
    let mut headers = to_map(fields, |field| is_allowed(field) && is_wanted(field));
    if let Some(length) = length {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    headers
}

/// The library pauses only when it has something to write. If it could encode large heads in a few bytes each, it
/// would do hundreds of them in a row.
fn to_map(fields: &Fields, is_wanted: impl Fn(&Field<'_>) -> bool) -> HeaderMap {
    let mut map = fields.to_map_of(is_wanted);
    if fields.size() + 32 * fields.len() > MAX_INDEXED {
        for value in map.values_mut() {
            value.set_sensitive(true);
        }
    }
    map
}
