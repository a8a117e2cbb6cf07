//! A flood of UDP that waits for no answer, so that it is always more than the proxy can pass on.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::time::timeout;

use crate::target::Target;

const DATAGRAM: [u8; 512] = [0; 512];

/// Returns when a datagram has come through. After that the origin reads nothing, and so costs nothing.
pub(super) async fn start_origin(target: &Target, address: SocketAddr) -> io::Result<()> {
    let (origin, client) = (UdpSocket::bind(address).await?, UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?);
    evenkeel_e2e::until("the UDP port is served", async || {
        client.send_to(&DATAGRAM, target.relay).await.is_ok()
            && timeout(Duration::from_millis(50), origin.recv(&mut [0; 1])).await.is_ok()
    })
    .await;
    tokio::spawn(async move {
        let _open = origin;
        std::future::pending::<()>().await;
    });
    Ok(())
}

pub(super) async fn keep_sending(target: &Target, count: impl Fn()) -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    socket.connect(target.relay).await?;
    loop {
        socket.send(&DATAGRAM).await?;
        count();
    }
}
