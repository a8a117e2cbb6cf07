//! Bytes on a socket, for what no well-behaved client or server would send.

use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::client::tcp;
use crate::patiently;

/// Sends `request`, and returns all that comes back until the connection closes.
pub async fn exchange(address: SocketAddr, request: impl AsRef<[u8]>) -> String {
    let mut socket = tcp(address).await;
    socket.write_all(request.as_ref()).await.expect("the request is taken");
    until_closed(&mut socket).await
}

/// A reset counts as a close.
pub async fn until_closed(socket: &mut (impl AsyncRead + Unpin)) -> String {
    let mut bytes = Vec::new();
    let _ = patiently(socket.read_to_end(&mut bytes)).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Reads up to and including `end`. `None` if the connection closes first.
pub async fn through(socket: &mut (impl AsyncRead + Unpin), end: &str) -> Option<String> {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        bytes.push(patiently(socket.read_u8()).await.ok()?);
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
