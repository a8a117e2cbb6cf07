//! Whether a response is compressed, and with what.

use evenkeel_config::{Compression, RouteOptions};
use http::{Method, Version};

use crate::head::{Header, RequestHead, ResponseHead};

/// Of `Accept-Encoding`.
const MAX_OFFERS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Gzip { level: u8 },
    Brotli { level: u8 },
}

/// `length` is that of the body, if it is known. A response that some client would get compressed gets its `Vary` here.
pub fn negotiate(
    options: &RouteOptions,
    request: &RequestHead,
    response: &mut ResponseHead,
    length: Option<u64>,
) -> Option<Coding> {
    let fields = &response.fields;
    if !matches!(response.status.as_u16(), 200 | 403 | 404)
        || request.method == Method::HEAD
        || fields.get("content-encoding").is_some()
    {
        return None;
    }
    let kind = fields.get(Header::ContentType)?.split(|byte| *byte == b';').next()?.trim_ascii();
    let suits = |config: &&Compression| {
        length.is_none_or(|length| length >= config.min_length.max(1))
            && config.types.iter().any(|wanted| wanted == "*" || kind.eq_ignore_ascii_case(wanted.as_bytes()))
    };
    let brotli = options.brotli.as_deref().filter(suits).map(|it| Coding::Brotli { level: it.level });
    let gzip = options.gzip.as_deref().filter(suits).map(|it| Coding::Gzip { level: it.level });
    brotli.or(gzip)?;
    response.fields.append("vary", "Accept-Encoding");
    brotli.into_iter().chain(gzip).find(|coding| request.version != Version::HTTP_10 && accepts(request, coding.name()))
}

impl Coding {
    /// For a response whose body is going to have this coding.
    pub fn mark(self, response: &mut ResponseHead) {
        let fields = &mut response.fields;
        fields.remove(Header::ContentLength);
        fields.remove("accept-ranges");
        fields.append("content-encoding", self.name());
        if let Some(weakened) =
            fields.get("etag").filter(|tag| !tag.starts_with(b"W/")).map(|tag| [b"W/", tag].concat())
        {
            fields.set("etag", weakened);
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip { .. } => "gzip",
            Self::Brotli { .. } => "br",
        }
    }
}

fn accepts(request: &RequestHead, coding: &str) -> bool {
    let offers = request.fields.get_all("accept-encoding").flat_map(|line| line.split(|byte| *byte == b','));
    offers.take(MAX_OFFERS).any(|offer| {
        let mut parts = offer.split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
        let is_zero =
            |part: &[u8]| matches!(part, [b'q' | b'Q', b'=', rest @ ..] if rest.iter().all(|it| b"0.".contains(it)));
        parts.next().is_some_and(|name| name.eq_ignore_ascii_case(coding.as_bytes()))
            && !parts.next().is_some_and(is_zero)
    })
}
