//! What is about one connection, and so goes no further than the proxy (RFC 9110 7.6.1).

use std::collections::HashSet;
use std::sync::LazyLock;

use http::{StatusCode, Version};

use crate::failure::Failure;
use crate::forwarded::is_forwarding_header;
use crate::head::{Fields, Header, RequestHead, ResponseHead};
use crate::name_set::NameSet;

static HOP_BY_HOP: LazyLock<NameSet> = LazyLock::new(|| {
    NameSet::new([
        "connection",
        "http2-settings",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    ])
});

/// Fields that frame, route or authenticate a message, or say how to read it (RFC 9110 6.5.1).
static NOT_IN_TRAILERS: LazyLock<NameSet> = LazyLock::new(|| {
    NameSet::new([
        "authorization",
        "cache-control",
        "content-encoding",
        "content-length",
        "content-range",
        "content-type",
        "host",
        "max-forwards",
        "set-cookie",
        "trailer",
    ])
});

/// These carry more HTTP. Through one, a client could send a backend requests that are never routed.
const NEVER_TUNNELLED: [&str; 4] = ["h2c", "h2", "http", "tls"];
/// Of those that one request offers.
const MAX_PROTOCOLS: usize = 8;

/// What a client asked of this hop, and is asked of the next in turn.
#[derive(Clone, Copy, Default)]
pub struct HopOptions {
    pub takes_trailers: bool,
    /// It waits for a 100 before it sends its body.
    pub expects_continue: bool,
    /// It offers to switch protocols.
    pub upgrades: bool,
}

#[inline]
fn is_hop_by_hop(name: &[u8]) -> bool {
    HOP_BY_HOP.contains(name)
}

pub(crate) fn may_be_trailer(name: &[u8]) -> bool {
    !is_hop_by_hop(name) && !NOT_IN_TRAILERS.contains(name)
}

impl HopOptions {
    /// Replaces the fields that are about the client's connection with those for the backend's. Fields that are
    /// `unwanted` go in the same pass.
    pub(crate) fn pass_on(head: &mut RequestHead, has_body: bool, unwanted: impl Fn(&[u8]) -> bool) -> Self {
        let protocols = offered_protocols(head);
        let fields = &mut head.fields;
        let options = Self {
            takes_trailers: fields.has_token(Header::Te, "trailers"),
            expects_continue: has_body
                && head.version != Version::HTTP_10
                && fields.has_token(Header::Expect, "100-continue"),
            upgrades: !protocols.is_empty(),
        };
        remove_hop_by_hop(fields, unwanted);
        if !options.expects_continue {
            fields.remove(Header::Expect);
        }
        if options.takes_trailers {
            fields.append(Header::Te, "trailers");
        }
        if options.upgrades {
            fields.append(Header::Connection, "upgrade");
            fields.append(Header::Upgrade, protocols);
        }
        options
    }
}

/// Leaves of a backend's response what a cache may store. `request` is as the backend got it.
pub fn accept_response(response: &mut ResponseHead, request: &RequestHead) -> Result<(), Failure> {
    let mut switched_to = None;
    if response.status == StatusCode::SWITCHING_PROTOCOLS {
        let chosen: Vec<_> = response.fields.tokens(Header::Upgrade).take(MAX_PROTOCOLS).collect();
        let was_offered = |protocol: &&[u8]| {
            request.fields.tokens(Header::Upgrade).any(|offer| name_of(offer).eq_ignore_ascii_case(name_of(protocol)))
        };
        if chosen.is_empty() || !chosen.iter().all(was_offered) {
            return Err(Failure::MalformedResponse);
        }
        switched_to = Some(chosen.join(&b", "[..]));
    }
    remove_hop_by_hop(&mut response.fields, |_| false);
    if let Some(protocols) = switched_to {
        response.fields.append(Header::Upgrade, protocols);
    }
    // RFC 9110 8.6. An HTTP/2 client takes one for a protocol error.
    if response.status.is_informational() || response.status == StatusCode::NO_CONTENT {
        response.fields.remove(Header::ContentLength);
    }
    Ok(())
}

/// Whether its credentials sign in the connection that they come on, and with it every later request there.
pub fn has_connection_bound_credentials(head: &RequestHead) -> bool {
    head.fields.get_all(Header::Authorization).any(|credentials| {
        let scheme = credentials.split(u8::is_ascii_whitespace).next().unwrap_or_default();
        ["ntlm", "negotiate", "nego2", "kerberos"].iter().any(|bound| scheme.eq_ignore_ascii_case(bound.as_bytes()))
    })
}

/// As a list, which is empty if there is none to pass on.
fn offered_protocols(head: &RequestHead) -> Vec<u8> {
    let fields = &head.fields;
    if !fields.contains(Header::Upgrade)
        || head.version != Version::HTTP_11
        || !fields.has_token(Header::Connection, "upgrade")
    {
        return Vec::new();
    }
    let may_be_tunnelled = |protocol: &&[u8]| {
        let name = name_of(protocol);
        // A backend might find `h2c` in anything that is more than a name, and drafts were called `h2c-14`.
        let stem = name.split(|byte| *byte == b'-').next().unwrap_or_default();
        !name.is_empty()
            && protocol.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/-._+".contains(byte))
            && !NEVER_TUNNELLED.iter().any(|never| stem.eq_ignore_ascii_case(never.as_bytes()))
    };
    fields.tokens(Header::Upgrade).filter(may_be_tunnelled).take(MAX_PROTOCOLS).collect::<Vec<_>>().join(&b", "[..])
}

/// Without its version.
fn name_of(protocol: &[u8]) -> &[u8] {
    protocol.split(|byte| *byte == b'/').next().unwrap_or_default()
}

fn remove_hop_by_hop(fields: &mut Fields, unwanted: impl Fn(&[u8]) -> bool) {
    // A load balancer that relays its client's `Connection` would let that client remove the balancer's claims.
    let is_a_field =
        |token: &&[u8]| !is_hop_by_hop(token) && !token.eq_ignore_ascii_case(b"close") && !is_forwarding_header(token);
    if fields.tokens(Header::Connection).any(|token| is_a_field(&token)) {
        let named: HashSet<_> =
            fields.tokens(Header::Connection).filter(is_a_field).map(<[u8]>::to_ascii_lowercase).collect();
        fields.retain(|field| !named.contains(&field.name.to_ascii_lowercase()));
    }
    fields.retain(|field| !is_hop_by_hop(field.name) && !unwanted(field.name));
}
