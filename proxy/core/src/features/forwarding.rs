//! Who the client is, and the headers that say so, by ingress-nginx's rules.

use evenkeel_config::Forwarding;

use super::addresses::AddressSet;
use super::request_edits::RequestEdits;
use crate::forwarded::{ClientIdentity, client_among, forwarded_tls};
use crate::head::{Header, RequestHead, is_target};
use crate::peer::{Peer, scheme};
use crate::variables::{Scope, joined, with_hop};

pub(crate) fn drop_odd_names(config: &Forwarding, head: &mut RequestHead) {
    let is_usual =
        |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'-' || *byte == b'_' && config.keeps_underscores;
    head.fields.retain(|field| field.name.iter().all(is_usual));
}

/// `client` is who the proxy's own rules take it to be.
pub(crate) fn identify(
    config: &Forwarding,
    trusted: &AddressSet,
    peer: &Peer,
    head: &RequestHead,
    mut client: ClientIdentity,
) -> ClientIdentity {
    if trusted.contains(peer.address) {
        let lines = head.fields.get_all(config.address_header.as_deref().unwrap_or(Header::XForwardedFor.as_str()));
        client.address = client_among(lines, |hop| trusted.contains(hop)).unwrap_or(client.address);
    }
    if let Some(used_tls) = forwarded_tls(&head.fields).filter(|_| config.believes_headers) {
        client.used_tls = used_tls || peer.over_tls;
    }
    client
}

/// The host that the client asked a load balancer for, where that is believed.
pub(crate) fn forwarded_host<'a>(config: &Forwarding, head: &'a RequestHead) -> Option<&'a [u8]> {
    let host = head.fields.tokens(Header::XForwardedHost).next();
    host.filter(|host| config.believes_headers && !host.is_empty() && is_target(host))
}

pub(crate) fn add_headers(config: &Forwarding, scope: &Scope, head: &RequestHead, edits: &mut RequestEdits) {
    let (fields, scheme) = (&head.fields, scheme(scope.client.used_tls));
    let chain = match config.keeps_chain {
        true => with_hop(fields, &scope.peer.address.to_string()),
        false => scope.client.address.to_string().into_bytes(),
    };
    edits.set("x-forwarded-for", chain);
    for name in ["x-forwarded-proto", "x-forwarded-scheme", "x-scheme"] {
        edits.set(name, scheme);
    }
    let address_header = config.address_header.as_deref().unwrap_or(Header::XForwardedFor.as_str());
    edits.set("x-original-forwarded-for", joined(fields, address_header));
    edits.set("x-original-forwarded-host", joined(fields, Header::XForwardedHost.as_str()));
    if let Some(host) = forwarded_host(config, head) {
        edits.set("host", host);
        edits.set("x-forwarded-host", host);
    }
    if let Some(port) = fields.get(Header::XForwardedPort).filter(|_| config.believes_headers) {
        edits.set("x-forwarded-port", port);
    }
}
