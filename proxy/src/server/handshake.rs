//! What comes first on a new connection: a PROXY protocol header, and the TLS handshake.

use std::rc::Rc;
use std::sync::Arc;

use evenkeel_config::{CertificateNeed, ClientCertificate, Handshake, host};
use evenkeel_core::failure::Failure;
use evenkeel_core::features::certificate::CertificateCheck;
use evenkeel_core::head::MAX_HEAD;
use evenkeel_core::peer::{Peer, PortId};
use evenkeel_core::proxy_protocol::{self, Parsed};
use evenkeel_core::work::Work;
use evenkeel_runtime::{Instant, Timer, count_work, switch_account};
use rustls::pki_types::UnixTime;
use rustls::server::{Accepted, Acceptor};
use tokio::io::AsyncWriteExt;
use tokio_rustls::server::StartHandshake;

use super::Server;
use super::account::{ACTIVE_BYTES, ConnectionAccount, IDLE_BYTES};
use super::connection::{Connection, Next};
use super::relayed::RelayedRoute;
use super::tcp;
use crate::net::tls::Identity;
use crate::net::{Stream, Transport};
use crate::tenant::{Layer4, Stage, Tenant};

/// A browser's is under 3 KiB. A longer one waits its turn among the other unrouted work.
const MAX_NEWCOMER_HELLO: usize = 8 << 10;

/// What a server name comes to.
struct Choice {
    /// Who pays.
    tenant: Rc<Tenant>,
    is_shared: bool,
    identity: Identity,
    handshake: Handshake,
    /// What its listener asks of every client.
    client_certificate: Option<Arc<ClientCertificate>>,
    /// The route that takes the connection whole.
    relayed: Option<RelayedRoute>,
}

/// `None` when the connection has ended, gone to another worker, or been taken whole by a route.
pub(super) async fn run(account: &Rc<ConnectionAccount>, mut connection: Connection) -> Option<Connection> {
    let (accepted_at, mut timer) = (connection.since, Timer::default());
    account.hold(Stage::Opening, IDLE_BYTES);
    if connection.next == Next::ProxyHeader {
        if expects_proxy_header(&account.server, &connection.peer) {
            let deadline = || account.wait_until(accepted_at, |timeouts| timeouts.request_header);
            let header = timer.limit(deadline, read_proxy_header(&mut connection.stream, &mut connection.peer)).await;
            header.or_else(|| give_up(account, Failure::HeadTimeout))??;
        }
        connection.next = match connection.peer {
            Peer { over_tls: true, .. } => Next::Handshake,
            Peer { port_id: Some(id), .. } if is_relayed(&account.server, id) => Next::Relay,
            Peer { .. } => Next::FirstRequest,
        };
    }
    if connection.next == Next::Relay {
        Box::pin(tcp::serve_port(account, connection)).await;
        return None;
    }
    if connection.next == Next::Handshake {
        let deadline = || account.wait_until(accepted_at, |timeouts| timeouts.tls_handshake);
        let secured = timer.limit(deadline, Box::pin(shake_hands(account, connection))).await;
        let (secured, relayed) = secured.or_else(|| give_up(account, Failure::HandshakeTimeout))??;
        drop(timer);
        if let Some(route) = relayed {
            Box::pin(tcp::serve(account, secured, route)).await;
            return None;
        }
        connection = secured;
    }
    Some(connection)
}

fn expects_proxy_header(server: &Server, peer: &Peer) -> bool {
    let config = server.config();
    let (globals, port) = (&config.globals, peer.port_id.and_then(|id| config.router.port(id)));
    let is_for_nginx = || globals.settings.proxy_protocol_peers.iter().any(|network| network.contains(&peer.address));
    globals.settings.proxy_protocol && globals.trust.is_trusted(peer.address)
        || port.filter(|port| port.is_relayed).map_or_else(is_for_nginx, |port| port.expects_proxy_header)
}

/// A port that has closed counts as such, since it has no route either way.
fn is_relayed(server: &Server, id: PortId) -> bool {
    server.config().router.port(id).is_none_or(|port| port.is_relayed)
}

/// There is no answering yet, only counting.
fn give_up<T>(account: &Rc<ConnectionAccount>, failure: Failure) -> Option<T> {
    account.tenant().note(failure);
    None
}

async fn read_proxy_header(stream: &mut Stream, peer: &mut Peer) -> Option<()> {
    while stream.fill().await {
        match proxy_protocol::parse(&stream.unread) {
            Parsed::Incomplete => {}
            Parsed::Malformed => {
                tracing::debug!(peer = %peer.address, "a trusted peer sent no valid PROXY protocol header");
                break;
            }
            Parsed::Header { length, addresses } => {
                stream.unread.advance(length);
                if let Some(addresses) = addresses {
                    peer.address = addresses.source.ip().to_canonical();
                    peer.port = addresses.source.port();
                    peer.local = addresses.destination;
                }
                return Some(());
            }
        }
    }
    None
}

/// With the route that takes it whole. One that passes TLS through gets it before any handshake.
async fn shake_hands(
    account: &Rc<ConnectionAccount>,
    mut connection: Connection,
) -> Option<(Connection, Option<RelayedRoute>)> {
    let (hello, hello_bytes) = read_hello(account, &mut connection.stream).await?;
    let choice = choose(&account.server, &connection.peer, &hello).or_else(|| give_up(account, Failure::NoRoute))?;
    let Choice { tenant, is_shared, identity, handshake, client_certificate, relayed } = choice;
    // On a name that tenants share, it takes a request to tell whose the connection is.
    if !is_shared {
        account.set_tenant(&tenant);
        if !account.take_permit(&tenant) {
            // To say why would take the handshake that the limit is there to save.
            return give_up(account, Failure::TooManyConnections);
        }
        if let Some(worker) = account.better_place(&tenant, true) {
            connection.stream.unread = hello_bytes.as_slice().into();
            account.send_to_worker(connection, worker);
            return None;
        }
    }
    if relayed.as_ref().is_some_and(|route| !route.terminates) {
        connection.stream.unread = hello_bytes.as_slice().into();
        return Some((connection, relayed));
    }
    // The key exchange and the signature are the costly part, so they wait for the tenant's turn.
    switch_account(&tenant.account).await;
    let Transport::Plain(socket) = connection.stream.transport else { return None };
    let signs_slowly = identity.signs_slowly();
    let config = if relayed.is_some() { identity.config_for_relay() } else { identity.config_for(handshake).ok()? };
    let begin = move || StartHandshake::from_parts(hello, socket).into_stream(config);
    let handshake = if signs_slowly { tenant.offload(begin).await? } else { begin() }.await;
    let tls = handshake.inspect_err(|error| tracing::debug!(tenant = &*tenant.name, %error, "TLS handshake failed"));
    let stream =
        Stream::new(Transport::Tls(Box::new(tls.ok().or_else(|| give_up(account, Failure::HandshakeFailed))?.into())));
    if let Some(config) = client_certificate.filter(|config| config.need == CertificateNeed::Required)
        && let Err(failure) = check_client(&tenant, config, &stream).await
    {
        tenant.note(failure);
        return None;
    }
    Some((Connection { stream, next: Next::FirstRequest, since: Instant::now(), ..connection }, relayed))
}

async fn check_client(tenant: &Tenant, config: Arc<ClientCertificate>, stream: &Stream) -> Result<(), Failure> {
    let chain =
        stream.tls_with_client().and_then(|tls| tls.peer_certificates()).ok_or(Failure::NoCertificate)?.to_vec();
    let report = tenant.offload(move || CertificateCheck::new(&config).run(&chain, UnixTime::now())).await;
    report.filter(|report| report.fault.is_none()).map(drop).ok_or(Failure::BadCertificate)
}

/// With the bytes that it came in, so that another worker can read it again.
async fn read_hello(account: &Rc<ConnectionAccount>, stream: &mut Stream) -> Option<(Accepted, Vec<u8>)> {
    let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::new());
    loop {
        while !stream.unread.is_empty() {
            let taken = acceptor.read_tls(&mut &stream.unread[..]).ok()?;
            bytes.extend_from_slice(&stream.unread[..taken]);
            stream.unread.advance(taken);
            account.hold(Stage::Opening, ACTIVE_BYTES + 2 * bytes.len() as u64);
        }
        if bytes.len() > MAX_NEWCOMER_HELLO {
            switch_account(&account.tenant().account).await;
        }
        match acceptor.accept() {
            Ok(Some(hello)) => return Some((hello, bytes)),
            Ok(None) if bytes.len() > 2 * MAX_HEAD => return None,
            Ok(None) => stream.fill().await.then_some(())?,
            Err((_, mut alert)) => {
                let mut bytes = Vec::new();
                alert.write_all(&mut bytes).ok()?;
                let _ = stream.write_all(&bytes).await;
                return give_up(account, Failure::HandshakeFailed);
            }
        }
    }
}

/// `None` for a name whose listener only relays, and has no route for it.
fn choose(server: &Server, peer: &Peer, hello: &Accepted) -> Option<Choice> {
    let (hello, config) = (hello.client_hello(), server.config());
    let name = hello.server_name().and_then(host::canonical).unwrap_or_default();
    let matches = config.router.matches(peer.port_id, peer.over_tls, &name);
    let identity = config.identity_for(&matches, |identity| identity.suits(hello.signature_schemes()));
    let identity = identity.unwrap_or(&server.shared.self_signed).clone();
    let mut handshake = matches.handshake();
    if let Some(route) = RelayedRoute::find(&config, &matches, peer.address, Layer4::Tls) {
        let (tenant, relayed) = (route.tenant().clone(), Some(route));
        return Some(Choice { tenant, is_shared: false, identity, handshake, client_certificate: None, relayed });
    }
    let mut work = Work::default();
    let listener = config.router.has_listeners().then(|| matches.listener(&mut work)).flatten();
    count_work(work.take());
    if !matches.may_speak_http(listener) {
        return None;
    }
    let client_certificate = listener.and_then(|listener| listener.client_certificate.clone());
    handshake.asks_for_certificate |= client_certificate.is_some();
    let tenant = config.tenant_or_unrouted(matches.payer()).clone();
    let is_shared = name.is_empty() || matches.is_shared();
    Some(Choice { tenant, is_shared, identity, handshake, client_certificate, relayed: None })
}
