//! TCP, TLS and UDP, which routes take whole.

mod postgres;
mod tcp;
mod tls;
mod udp;

use evenkeel_e2e::manifests::{
    gateway, layer_4_route, listener_speaking, policy, route_policy, service, slice, udp_service,
};
use tokio::io::AsyncReadExt;

use super::*;

/// A Gateway of the namespace `a` with one port, and a route to the Service `a/web`. The route comes first.
fn relaying(protocol: &str, port: SocketAddr, backend: SocketAddr) -> Vec<Value> {
    vec![
        layer_4_route(&format!("{protocol}Route"), "a/relay", "a/edge", "web"),
        gateway("a/edge", &[listener_speaking(protocol, "relay", port.port())]),
        if protocol == "UDP" { udp_service("a/web") } else { service("a/web", "tcp") },
        slice("a/web", backend),
    ]
}

async fn start_on(port: SocketAddr, objects: &[Value], more: &[&str]) -> Run {
    let number = port.port().to_string();
    let run = start_with(objects, &[&["--gateway-port", &number, "--gateway-udp-port", &number], more].concat()).await;
    run.until_logged(&format!("p/{number}")).await;
    run
}

async fn is_reset(socket: &mut TcpStream) -> bool {
    patiently(socket.read_to_end(&mut Vec::new()))
        .await
        .is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset)
}

/// The reset can come before `connect` has returned.
async fn is_refused(address: SocketAddr) -> bool {
    match TcpStream::connect(address).await {
        Ok(mut socket) => is_reset(&mut socket).await,
        Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
    }
}

impl Scripted {
    async fn connection(&self) -> TcpStream {
        patiently(self.0.accept()).await.unwrap().0
    }
}
