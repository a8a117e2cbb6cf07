use std::time::Duration;

use evenkeel_e2e::manifests::config_map;
use tokio::net::UdpSocket;

use super::*;

/// It answers each datagram with the same bytes, after the port that it came from.
async fn echo() -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok((length, from)) = socket.recv_from(&mut buffer).await {
            socket.send_to(&[&from.port().to_be_bytes(), &buffer[..length]].concat(), from).await.unwrap();
        }
    });
    address
}

async fn client(port: SocketAddr) -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    socket.connect(port).await.unwrap();
    socket
}

/// Returns what tells its session from others.
async fn ask(socket: &UdpSocket, bytes: &[u8]) -> [u8; 2] {
    let mut buffer = vec![0; 1 << 16];
    socket.send(bytes).await.unwrap();
    let length = patiently(socket.recv(&mut buffer)).await.unwrap();
    assert!(buffer[2..length] == *bytes);
    [buffer[0], buffer[1]]
}

#[tokio::test]
async fn each_client_has_a_session_and_datagrams_keep_their_bounds() {
    let port = spare_port().1;
    let run = start_on(port, &relaying("UDP", port, echo().await), TWO_WORKERS).await;
    let (one, other) = (client(port).await, client(port).await);
    let sessions = [ask(&one, b"one").await, ask(&other, b"other").await];
    assert_ne!(sessions[0], sessions[1]);
    for length in [0, 1, 1500, 65_000] {
        assert_eq!([ask(&one, &vec![1; length]).await, ask(&other, &vec![2; length]).await], sessions);
    }
    assert_eq!(run.metric("evenkeel_tenant_relays_total", &["namespace/a", "UDP"]).await, 2.0);
}

#[tokio::test]
async fn at_the_tenants_limit_the_longest_silent_session_makes_way() {
    let port = spare_port().1;
    let mut objects = relaying("UDP", port, echo().await);
    objects.push(policy("a", json!({"namespaces": ["a"], "limitsPerNode": {"connections": 4}})));
    let run = start_on(port, &objects, &[]).await;
    let (steady, mut others) = (client(port).await, Vec::new());
    let session = ask(&steady, b"x").await;
    for _ in 0..20 {
        ask(others.push_mut(client(port).await), b"x").await;
        assert_eq!(ask(&steady, b"x").await, session);
    }
    assert_eq!(run.metric("evenkeel_tenant_connections", &["policy/a"]).await, 4.0);
}

#[tokio::test]
async fn a_silent_session_ends_and_a_client_that_is_denied_gets_none() {
    let port = spare_port().1;
    let mut objects = relaying("UDP", port, echo().await);
    objects.push(manifests::profile("default", json!({"streamIdle": "1s"})));
    let run = start_on(port, &objects, &[]).await;
    let socket = client(port).await;
    ask(&socket, b"x").await;
    until("it has ended", async || run.metric("evenkeel_tenant_connections", &["namespace/a"]).await == 0.0).await;

    objects.push(route_policy("a/guard", ("UDPRoute", "relay"), json!({"addresses": {"deny": ["127.0.0.1"]}})));
    run.reload(&objects).await;
    socket.send(b"x").await.unwrap();
    until("it is refused", async || run.metric("evenkeel_tenant_relays_total", &["UDP"]).await == 2.0).await;
    assert!(tokio::time::timeout(Duration::from_millis(200), socket.recv(&mut [0; 8])).await.is_err());
}

#[tokio::test]
async fn a_port_of_udp_services_passes_to_a_successor() {
    let (port, directory) = (spare_port().1, tempfile::tempdir().unwrap());
    let objects = [
        udp_service("a/web"),
        slice("a/web", echo().await),
        config_map("nginx/udp", &[(&port.port().to_string(), "a/web:80")]),
    ];
    let flags = ["--nginx-udp-services=nginx/udp", &format!("--handover-dir={}", directory.path().display())];
    let (mut old, socket) = (start_on(port, &objects, &flags).await, client(port).await);
    ask(&socket, b"before").await;
    let new = start_on(port, &objects, &flags).await;
    old.terminate();
    let traffic = async {
        loop {
            ask(&socket, b"meanwhile").await;
        }
    };
    tokio::select! {
        status = old.exit_status() => assert!(status.success()),
        () = traffic => {}
    }
    ask(&client(port).await, b"after").await;
    assert!(new.metric("evenkeel_tenant_relays_total", &["UDP"]).await >= 1.0);
}

#[tokio::test]
async fn a_busy_session_leaves_an_endpoint_that_is_gone_and_never_loops() {
    let (port, old) = (spare_port().1, UdpSocket::bind("127.0.0.1:0").await.unwrap());
    let run = start_on(port, &relaying("UDP", port, old.local_addr().unwrap()), &[]).await;
    let socket = client(port).await;
    socket.send(b"x").await.unwrap();
    patiently(old.recv(&mut [0; 8])).await.unwrap();
    run.reload(&relaying("UDP", port, echo().await)).await;
    until("the new endpoint answers", async || socket.send(b"x").await.is_ok() && socket.try_recv(&mut [0; 8]).is_ok())
        .await;

    run.reload(&relaying("UDP", port, port)).await;
    client(port).await.send(b"x").await.unwrap();
    until("it is refused", async || {
        evenkeel_e2e::client::get(run.metrics, "metrics", "/metrics")
            .await
            .text()
            .lines()
            .any(|line| line.contains("loop_detected") && line.ends_with(" 1"))
    })
    .await;
    assert_eq!(run.metric("evenkeel_tenant_relays_total", &[]).await, 3.0);
}
