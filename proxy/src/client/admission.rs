//! What comes before HTTP on a new connection: a PROXY protocol header, and the TLS handshake.

use std::net::SocketAddr;
use std::rc::Rc;

use bytes::Buf;
use evenkeel_config::host;
use evenkeel_runtime::{Alarm, Instant, join};
use rustls::server::{Accepted, Acceptor};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::server::StartHandshake;

use super::proxy_protocol::{self, Parsed};
use super::{Connection, Payer, Peer};
use crate::headers::forwarded::is_trusted;
use crate::tls::Identity;
use crate::transport::{Socket, Stream, Transport};
use crate::worker::{Tenant, Worker};

pub(super) async fn admit(payer: &Payer, socket: TcpStream, address: SocketAddr, over_tls: bool) -> Option<Connection> {
    let (accepted_at, mut alarm) = (Instant::now(), Alarm::default());
    let mut peer = Peer { address: address.ip().to_canonical(), local: socket.local_addr().ok()?, over_tls };
    let mut stream = Stream::new(Transport::Plain(Socket(socket)));

    let settings = payer.worker.tables().settings.clone();
    if settings.proxy_protocol && is_trusted(peer.address, &settings.trusted_peers) {
        let deadline = || payer.wait_until(accepted_at, |timeouts| timeouts.request_header);
        alarm.limit(deadline, read_proxy_header(&mut stream, &mut peer)).await??;
    }
    if over_tls {
        let deadline = || payer.wait_until(accepted_at, |timeouts| timeouts.tls_handshake);
        stream = alarm.limit(deadline, Box::pin(shake_hands(payer, stream))).await??;
    }
    let tenant = payer.tenant.borrow().as_ref().map(|tenant| tenant.name.clone());
    Some(Connection { stream, peer, tenant, idle_since: Instant::now() })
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
                    (peer.address, peer.local) = (addresses.source.ip().to_canonical(), addresses.destination);
                }
                return Some(());
            }
        }
    }
    None
}

async fn shake_hands(payer: &Payer, mut stream: Stream) -> Option<Stream> {
    let hello = read_hello(&mut stream).await?;
    let (tenant, identity) = choose(&payer.worker, &hello);
    // The key exchange and the signature are the costly part, so they wait for the tenant's turn.
    join(&tenant.account).await;
    payer.charge_to(&tenant);
    let Transport::Plain(socket) = stream.transport else { return None };
    let handshake = StartHandshake::from_parts(hello, socket).into_stream(identity.config).await;
    let tls = handshake.inspect_err(|error| tracing::debug!(tenant = &*tenant.name, %error, "TLS handshake failed"));
    Some(Stream::new(Transport::Tls(Box::new(tls.ok()?.into()))))
}

async fn read_hello(stream: &mut Stream) -> Option<Accepted> {
    let mut acceptor = Acceptor::default();
    loop {
        while !stream.unread.is_empty() {
            let taken = acceptor.read_tls(&mut &stream.unread[..]).ok()?;
            stream.unread.advance(taken);
        }
        match acceptor.accept() {
            Ok(Some(hello)) => return Some(hello),
            Ok(None) => stream.fill().await.then_some(())?,
            Err((_, mut alert)) => {
                let mut bytes = Vec::new();
                alert.write_all(&mut bytes).ok()?;
                stream.write_all(&bytes).await.ok()?;
                return None;
            }
        }
    }
}

fn choose(worker: &Worker, hello: &Accepted) -> (Rc<Tenant>, Identity) {
    let (hello, tables) = (hello.client_hello(), worker.tables());
    let name = hello.server_name().and_then(host::canonical).unwrap_or_default();
    let identity = tables.identities_of(&name).find(|identity| identity.suits(hello.signature_schemes()));
    (tables.tenant_of(&name).clone(), identity.unwrap_or(&worker.fixtures.self_signed).clone())
}
