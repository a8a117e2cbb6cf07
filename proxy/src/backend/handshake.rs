//! The TLS handshake with a backend. What may take long is done beside the worker.

use std::future::poll_fn;
use std::io;

use evenkeel_core::cause::Cause;
use rustls::ClientConnection;

use tokio::io::AsyncWriteExt;
use tokio_rustls::TlsConnector;

use super::BackendError;
use crate::net::tls::Connector;
use crate::net::{Socket, Stream, Transport};
use crate::tenant::Tenant;

pub(super) async fn run(connector: &Connector, mut socket: Socket, tenant: &Tenant) -> Result<Stream, BackendError> {
    let mut finished = None;
    if connector.signs_slowly {
        let mut stream = Stream::new(Transport::Plain(socket));
        finished = Some(run_beside_worker(connector, &mut stream, tenant).await.map_err(BackendError::of_handshake)?);
        let Transport::Plain(same) = stream.transport else { return Err(Cause::Local.into()) };
        socket = same;
    }
    let adopt = |fresh: &mut ClientConnection| {
        if let Some(finished) = finished {
            *fresh = finished;
        }
    };
    let handshake =
        TlsConnector::from(connector.config.clone()).connect_with(connector.server_name.clone(), socket, adopt);
    let tls = handshake.await.map_err(BackendError::of_handshake)?;
    if let Some(check) = connector.checker() {
        let chain = tls.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let checked = tenant.offload(move || check(&chain)).await;
        checked.ok_or(Cause::Local)?.map_err(|error| BackendError::new(Cause::Certificate, error))?;
    }
    Ok(Stream::new(Transport::Tls(Box::new(tls.into()))))
}

/// The library signs while it takes in the backend's messages, so all of that is a job.
async fn run_beside_worker(
    connector: &Connector,
    stream: &mut Stream,
    tenant: &Tenant,
) -> io::Result<ClientConnection> {
    let mut tls =
        ClientConnection::new(connector.config.clone(), connector.server_name.clone()).map_err(io::Error::other)?;
    loop {
        let mut output = Vec::new();
        while tls.wants_write() {
            tls.write_tls(&mut output)?;
        }
        stream.write_all(&output).await?;
        if !tls.is_handshaking() {
            return Ok(tls);
        }
        if !poll_fn(|cx| stream.poll_fill(cx)).await? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let input = stream.unread.to_vec();
        stream.unread.clear();
        let take_in = move || {
            let mut input = &input[..];
            while !input.is_empty() && tls.read_tls(&mut input)? > 0 {
                tls.process_new_packets().map_err(io::Error::other)?;
            }
            io::Result::Ok(tls)
        };
        tls = tenant.offload(take_in).await.ok_or(io::ErrorKind::Other)??;
    }
}
