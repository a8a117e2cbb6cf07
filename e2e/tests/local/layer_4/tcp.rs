use evenkeel_e2e::manifests::config_map;

use super::*;

async fn relay(edit: impl FnOnce(&mut Vec<Value>)) -> (Run, SocketAddr, Scripted) {
    let (port, backend) = (spare_port().1, Scripted::start().await);
    let mut objects = relaying("TCP", port, backend.address());
    edit(&mut objects);
    (start_on(port, &objects, &[]).await, port, backend)
}

#[tokio::test]
async fn a_backend_may_speak_first_and_either_side_may_close_its_half() {
    let (run, port, backend) = relay(|_| {}).await;
    for is_client_first in [true, false] {
        let (mut client, mut server) = (tcp(port).await, backend.connection().await);
        server.write_all(b"220 ready\n").await.unwrap();
        assert_eq!(raw::through(&mut client, "\n").await.unwrap(), "220 ready\n");
        let (first, second) = if is_client_first { (&mut client, &mut server) } else { (&mut server, &mut client) };
        let long = "0123456789".repeat(300_000);
        let say = async |socket: &mut TcpStream| {
            socket.write_all(long.as_bytes()).await.unwrap();
            socket.shutdown().await.unwrap();
        };
        assert!(tokio::join!(say(first), raw::until_closed(second)).1 == long);
        assert!(tokio::join!(say(second), raw::until_closed(first)).1 == long);
    }
    assert_eq!(run.metric("evenkeel_tenant_relays_total", &["namespace/a", "TCP"]).await, 2.0);
    until("they are counted out", async || run.metric("evenkeel_tenant_connections", &["namespace/a"]).await == 0.0)
        .await;
}

#[tokio::test]
async fn a_reset_is_passed_on_as_a_reset() {
    let (_run, port, backend) = relay(|_| {}).await;
    for is_clients in [true, false] {
        let (client, mut server) = (sent(port, "x").await, backend.connection().await);
        raw::through(&mut server, "x").await.unwrap();
        let (one, mut other) = if is_clients { (client, server) } else { (server, client) };
        one.set_zero_linger().unwrap();
        drop(one);
        assert!(is_reset(&mut other).await, "{is_clients}");
    }
}

#[tokio::test]
async fn a_client_is_reset_if_it_has_no_backend_or_is_not_allowed() {
    let (_reserved, dead) = refusing();
    let guard = |spec| route_policy("a/guard", ("TCPRoute", "relay"), spec);
    for object in [
        slice("a/web", dead),
        guard(json!({"addresses": {"allow": ["10.0.0.0/8"]}})),
        guard(json!({"externalAuth": {"service": {"name": "web", "port": 80}}})),
    ] {
        let (_run, port, _backend) =
            relay(
                |it| if object["kind"] == "EndpointSlice" { it[3] = object.clone() } else { it.push(object.clone()) },
            )
            .await;
        assert!(is_refused(port).await, "{object}");
    }
}

#[tokio::test]
async fn connections_count_towards_the_tenants_limit_and_end_when_idle() {
    let terms = json!({"namespaces": ["a"], "limitsPerNode": {"connections": 1}, "timeoutProfile": "short"});
    let profile = manifests::profile("short", json!({"streamIdle": "2s"}));
    let (_run, port, backend) = relay(|objects| objects.extend([policy("a", terms), profile])).await;
    let (mut first, mut server) = (tcp(port).await, backend.connection().await);
    let keep_busy = async {
        loop {
            first.write_all(b".").await.unwrap();
            server.read_u8().await.unwrap();
        }
    };
    tokio::select! {
        is_refused = is_refused(port) => assert!(is_refused),
        () = keep_busy => {}
    }
    raw::until_closed(&mut first).await;
}

#[tokio::test]
async fn a_backend_that_asks_gets_the_clients_address_in_a_proxy_header() {
    let asking = |version: &'static str| {
        move |it: &mut Vec<Value>| it[0] = it[0].take().annotated("evenkeel.io/proxy-protocol", version)
    };
    let (_run, port, backend) = relay(asking("v1")).await;
    let client = sent(port, "hello\n").await;
    let expected =
        format!("PROXY TCP4 127.0.0.1 127.0.0.1 {} {}\r\nhello\n", client.local_addr().unwrap().port(), port.port());
    assert_eq!(raw::through(&mut backend.connection().await, "hello\n").await.unwrap(), expected);

    let (_run, port, backend) = relay(asking("v2")).await;
    let (client, mut header) = (tcp(port).await, [0; 28]);
    backend.connection().await.read_exact(&mut header).await.unwrap();
    let ports = [client.local_addr().unwrap().port(), port.port()].map(u16::to_be_bytes).concat();
    assert_eq!(header[..], [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x7f\0\0\x01\x7f\0\0\x01"[..], &ports].concat());
}

#[tokio::test]
async fn an_entry_of_tcp_services_is_its_services_tenants_and_outlasts_a_mistake() {
    let (port, backend) = (spare_port().1, Scripted::start().await);
    let with = |entry| {
        [
            service("a/web", "tcp"),
            slice("a/web", backend.address()),
            config_map("nginx/tcp", &[(&port.port().to_string(), entry)]),
        ]
    };
    let run = start_on(port, &with("a/web:web:PROXY:PROXY"), &["--nginx-tcp-services=nginx/tcp"]).await;
    run.reload(&with("a/web")).await;
    run.until_logged("must be written NAMESPACE/SERVICE:PORT").await;
    let text = "PROXY TCP4 203.0.113.7 192.0.2.1 4711 5432\r\nhello\n";
    let _client = sent(port, text).await;
    let seen = raw::through(&mut backend.connection().await, "hello\n").await.unwrap();
    assert!(
        seen.starts_with("PROXY TCP4 203.0.113.7 ") && seen.contains(" 4711 ") && seen.lines().count() == 2,
        "{seen}"
    );
    assert_eq!(run.metric("evenkeel_tenant_relays_total", &["namespace/a"]).await, 1.0);
}
