//! What comes before HTTP on a new connection: a PROXY protocol header, and the TLS handshake.

use std::rc::Rc;

use evenkeel_config::{Handshake, host};
use evenkeel_core::failure::Failure;
use evenkeel_core::head::MAX_HEAD;
use evenkeel_core::peer::Peer;
use evenkeel_core::proxy_protocol::{self, Parsed};
use evenkeel_runtime::{Instant, Timer, join};
use rustls::server::{Accepted, Acceptor};
use tokio::io::AsyncWriteExt;
use tokio_rustls::server::StartHandshake;

use super::Server;
use super::account::{ACTIVE_BYTES, ConnectionAccount, IDLE_BYTES};
use super::connection::{Connection, Next};
use crate::net::tls::Identity;
use crate::net::{Stream, Transport};
use crate::tenant::{Stage, Tenant};

/// A browser's is under 3 KiB. A longer one waits its turn among the other unrouted work.
const MAX_NEWCOMER_HELLO: usize = 8 << 10;

/// What a server name comes to.
struct Choice {
    /// Who pays.
    tenant: Rc<Tenant>,
    is_shared: bool,
    identity: Identity,
    handshake: Handshake,
}

/// `None` when the connection has ended, or gone to another worker.
pub(super) async fn run(account: &ConnectionAccount, mut connection: Connection) -> Option<Connection> {
    let (accepted_at, mut timer) = (connection.since, Timer::default());
    account.hold(Stage::Opening, IDLE_BYTES);
    if connection.next == Next::ProxyHeader {
        if expects_proxy_header(&account.server, &connection.peer) {
            let deadline = || account.wait_until(accepted_at, |timeouts| timeouts.request_header);
            let header = timer.limit(deadline, read_proxy_header(&mut connection.stream, &mut connection.peer)).await;
            header.or_else(|| give_up(account, Failure::HeadTimeout))??;
        }
        connection.next = if connection.peer.over_tls { Next::Handshake } else { Next::FirstRequest };
    }
    if connection.next == Next::Handshake {
        let deadline = || account.wait_until(accepted_at, |timeouts| timeouts.tls_handshake);
        let secured = timer.limit(deadline, Box::pin(shake_hands(account, connection))).await;
        connection = secured.or_else(|| give_up(account, Failure::HandshakeTimeout))??;
    }
    Some(connection)
}

fn expects_proxy_header(server: &Server, peer: &Peer) -> bool {
    let globals = &server.config().globals;
    globals.settings.proxy_protocol && globals.trust.is_trusted(peer.address)
        || globals.settings.proxy_protocol_peers.iter().any(|network| network.contains(&peer.address))
}

/// There is no answering yet, only counting.
fn give_up<T>(account: &ConnectionAccount, failure: Failure) -> Option<T> {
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
                    peer.local = addresses.destination;
                }
                return Some(());
            }
        }
    }
    None
}

async fn shake_hands(account: &ConnectionAccount, mut connection: Connection) -> Option<Connection> {
    let (hello, hello_bytes) = read_hello(account, &mut connection.stream).await?;
    let Choice { tenant, is_shared, identity, handshake } = choose(&account.server, &connection.peer, &hello);
    // On a name that tenants share, it takes a request to tell whose the connection is.
    if !is_shared {
        account.name(&tenant);
        if !account.take_permit(&tenant) {
            // To say why would take the handshake that the limit is there to save.
            return give_up(account, Failure::TooManyConnections);
        }
        if let Some(worker) = account.better_place(&tenant, true) {
            connection.stream.unread = hello_bytes.as_slice().into();
            account.hand_over(connection, worker);
            return None;
        }
    }
    // The key exchange and the signature are the costly part, so they wait for the tenant's turn.
    join(&tenant.account).await;
    let Transport::Plain(socket) = connection.stream.transport else { return None };
    let signs_slowly = identity.signs_slowly();
    let config = identity.config_for(handshake).ok()?;
    let begin = move || StartHandshake::from_parts(hello, socket).into_stream(config);
    let handshake = if signs_slowly { tenant.offload(begin).await? } else { begin() }.await;
    let tls = handshake.inspect_err(|error| tracing::debug!(tenant = &*tenant.name, %error, "TLS handshake failed"));
    let stream =
        Stream::new(Transport::Tls(Box::new(tls.ok().or_else(|| give_up(account, Failure::HandshakeFailed))?.into())));
    Some(Connection { stream, next: Next::FirstRequest, since: Instant::now(), ..connection })
}

/// With the bytes that it came in, so that another worker can read it again.
async fn read_hello(account: &ConnectionAccount, stream: &mut Stream) -> Option<(Accepted, Vec<u8>)> {
    let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::new());
    loop {
        while !stream.unread.is_empty() {
            let taken = acceptor.read_tls(&mut &stream.unread[..]).ok()?;
            bytes.extend_from_slice(&stream.unread[..taken]);
            stream.unread.advance(taken);
            account.hold(Stage::Opening, ACTIVE_BYTES + 2 * bytes.len() as u64);
        }
        if bytes.len() > MAX_NEWCOMER_HELLO {
            join(&account.tenant().account).await;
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

fn choose(server: &Server, peer: &Peer, hello: &Accepted) -> Choice {
    let (hello, config) = (hello.client_hello(), server.config());
    let name = hello.server_name().and_then(host::canonical).unwrap_or_default();
    let matches = config.router.matches(peer.port_id, peer.over_tls, &name);
    let identity = config.identity_for(&matches, |identity| identity.suits(hello.signature_schemes()));
    let identity = identity.unwrap_or(&server.shared.self_signed).clone();
    let tenant = config.tenant_or_unrouted(matches.payer()).clone();
    Choice { tenant, is_shared: name.is_empty() || matches.is_shared(), identity, handshake: matches.handshake() }
}
