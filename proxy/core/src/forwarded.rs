//! Who the client is, and the headers that tell a backend so.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};

use compact_str::{CompactString, format_compact};
use evenkeel_config::Settings;

use crate::head::{Fields, Header, RequestHead};
use crate::name_set::NameSet;
use crate::peer::{Peer, usual_port};

/// It matches their spellings with `_` or `.` too, which many backends cannot tell from the real ones.
static FORWARDING_NAMES: LazyLock<NameSet> =
    LazyLock::new(|| NameSet::new(Settings::FORWARDING_HEADERS.into_iter().chain([Header::XRealIp.as_str()])));

/// Of `X-Forwarded-For`, counted from the nearest.
const MAX_HOPS: usize = 64;

/// Which peers are believed, and for which headers.
pub struct Trust {
    settings: Arc<Settings>,
    believed: NameSet,
    reads_chain: bool,
}

/// The client behind one request. It is worked out once, before routing, for headers, logs and guards alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientIdentity {
    pub address: IpAddr,
    /// On its own hop, which may have ended at a load balancer.
    pub used_tls: bool,
    pub is_behind_trusted_peer: bool,
}

/// A peer, with its address formatted once for all of its requests.
pub struct Forwarder {
    pub peer: Peer,
    address: CompactString,
}

impl Trust {
    pub fn new(settings: Arc<Settings>) -> Self {
        let listed: Vec<_> = settings.trusted_headers.iter().map(String::as_str).collect();
        let listed = if listed.is_empty() { &Settings::USUALLY_TRUSTED_HEADERS[..] } else { &listed };
        let stripped = NameSet::new(&settings.strip.request);
        let believed = listed.iter().copied().chain([Header::XForwardedFor.as_str()]);
        let believed = NameSet::new(believed.filter(|name| !stripped.contains(name.as_bytes())));
        Self { reads_chain: believed.contains(Header::XForwardedFor.as_str().as_bytes()), believed, settings }
    }

    pub fn is_trusted(&self, address: IpAddr) -> bool {
        self.settings.trusted_peers.iter().any(|network| network.contains(&address.to_canonical()))
    }

    pub fn identify(&self, peer: &Peer, fields: &Fields) -> ClientIdentity {
        let mut client =
            ClientIdentity { address: peer.address, used_tls: peer.over_tls, is_behind_trusted_peer: false };
        if !self.is_trusted(peer.address) {
            return client;
        }
        client.is_behind_trusted_peer = true;
        if self.reads_chain {
            let found = client_among(fields.get_all(Header::XForwardedFor), |hop| self.is_trusted(hop));
            client.address = found.unwrap_or(client.address);
        }
        if self.believed.contains(Header::XForwardedProto.as_str().as_bytes()) {
            client.used_tls |= forwarded_tls(fields) == Some(true);
        }
        client
    }

    /// Whether a header of this name may have been forged, and so must go no further.
    #[inline]
    pub fn disbelieves(&self, client: &ClientIdentity, name: &[u8]) -> bool {
        // Even a trusted proxy sets only the proper spellings, and lets its clients' imitations through.
        let is_proper = || memchr::memchr2(b'_', b'.', name).is_none();
        is_forwarding_header(name) && !(client.is_behind_trusted_peer && self.believed.contains(name) && is_proper())
    }
}

/// The nearest hop that is not a trusted proxy, or else the furthest. What stands further left is only that hop's word.
pub(crate) fn client_among<'a>(
    lines: impl DoubleEndedIterator<Item = &'a [u8]>,
    is_trusted: impl Fn(IpAddr) -> bool,
) -> Option<IpAddr> {
    let hops = lines.rev().flat_map(|line| line.rsplit(|byte| *byte == b',')).take(MAX_HOPS);
    let mut client = None;
    for hop in hops.map(<[u8]>::trim_ascii).filter(|hop| !hop.is_empty()).map_while(parse_hop) {
        client = Some(hop);
        if !is_trusted(hop) {
            break;
        }
    }
    client
}

/// Whether a header of this name says something about the client.
#[inline]
pub fn is_forwarding_header(name: &[u8]) -> bool {
    FORWARDING_NAMES.contains(name)
}

impl Forwarder {
    pub fn new(peer: Peer) -> Self {
        Self { peer, address: format_compact!("{}", peer.address) }
    }

    /// Completes a head in which any claim that is left is believed.
    pub(crate) fn add_to(&self, head: &mut RequestHead, client: &ClientIdentity) {
        let port = self.dialled_port(head);
        let fields = &mut head.fields;
        if client.address == self.peer.address {
            fields.append(Header::XRealIp, &*self.address);
        } else {
            fields.append(Header::XRealIp, client.address.to_string());
        }
        add_member(fields, Header::XForwardedFor, &self.address);
        if fields.contains(Header::Forwarded) {
            let element = match self.peer.address {
                IpAddr::V4(address) => format!("for={address}"),
                IpAddr::V6(address) => format!("for=\"[{address}]\""),
            };
            add_member(fields, Header::Forwarded, &element);
        }
        if !fields.contains(Header::XForwardedProto) {
            fields.append(Header::XForwardedProto, self.peer.scheme());
        }
        if let Some(authority) = head.authority.filter(|_| !fields.contains(Header::XForwardedHost)) {
            fields.set_span(Header::XForwardedHost.into(), authority);
        }
        if !fields.contains(Header::XForwardedPort) {
            fields.append(Header::XForwardedPort, itoa::Buffer::new().format(port));
        }
    }

    /// Behind a load balancer that changes the scheme, the client did not dial the port that its request came in on.
    fn dialled_port(&self, head: &RequestHead) -> u16 {
        let Some(used_tls) = forwarded_tls(&head.fields).filter(|used_tls| *used_tls != self.peer.over_tls) else {
            return self.peer.local.port();
        };
        let stated =
            head.authority().and_then(|authority| str::from_utf8(authority).ok()?.rsplit_once(':')?.1.parse().ok());
        stated.unwrap_or(usual_port(used_tls))
    }
}

/// Going by the nearest proxy's word.
pub(crate) fn forwarded_tls(fields: &Fields) -> Option<bool> {
    let scheme = fields.tokens(Header::XForwardedProto).next_back()?;
    Some(scheme.eq_ignore_ascii_case(b"https") || scheme.eq_ignore_ascii_case(b"wss"))
}

/// Some load balancers write the port too, or brackets.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    let bare = hop.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(hop);
    let address = bare.parse().or_else(|_| hop.parse().map(|socket: SocketAddr| socket.ip()));
    Some(address.ok()?.to_canonical())
}

fn add_member(fields: &mut Fields, header: Header, member: &str) {
    let is_first = !fields.contains(header);
    fields.append(header, member);
    if !is_first {
        fields.join(header, b", ");
    }
}
