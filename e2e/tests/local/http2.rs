//! What one HTTP/2 stream, or one frame, can do to the rest of its connection and of its worker.

use evenkeel_e2e::frames::*;
use evenkeel_e2e::pattern;
use evenkeel_e2e::threads::resident_memory;
use futures_util::StreamExt;
use tokio::net::TcpSocket;

use super::*;

const WIDE: u32 = 1 << 30;

/// `a.test` has an HTTP/2 backend that says nothing until the test does, and `b.test` an ordinary one.
struct Scene {
    run: Run,
    backend: Scripted,
    _origin: Origin,
}

impl Scene {
    async fn start() -> Self {
        let (backend, origin) = (Scripted::start().await, Origin::start("b").await);
        let objects = [site_speaking("h2c", backend.address()), site("b", origin.address), site("c", origin.address)];
        Self { run: start(&objects.concat()).await, backend, _origin: origin }
    }

    async fn client(&self, stream_window: u32) -> Peer {
        Peer::client(tcp(self.run.http).await, stream_window).await
    }

    async fn accept(&self) -> Peer {
        Peer::server(patiently(self.backend.0.accept()).await.unwrap().0).await
    }

    async fn seconds(&self, tenant: &str) -> f64 {
        self.run.metric("evenkeel_tenant_cpu_seconds_total", &[tenant]).await
    }

    async fn turns(&self, tenant: &str) -> f64 {
        self.run.metric("evenkeel_tenant_turns_total", &[tenant]).await
    }
}

/// Of 20 bytes each, and all different.
fn messages(count: usize) -> Vec<u8> {
    (0..count).flat_map(|number| format!("{number:020}").into_bytes()).collect()
}

fn in_frames(stream: u32, body: &[u8], each: usize) -> Vec<u8> {
    body.chunks(each).flat_map(|part| frame(DATA, 0, stream, part)).collect()
}

fn post(stream: u32, host: &str) -> Vec<u8> {
    frame(HEADERS, END_HEADERS, stream, &block(true, host, "/"))
}

async fn assert_served(client: &mut Peer, stream: u32, host: &str) {
    client.send(&get(stream, host, "/?bytes=100")).await;
    assert_eq!(client.body_of(stream).await.len(), 100);
}

#[tokio::test]
async fn a_window_of_short_frames_from_a_client_waits_for_its_backend_and_arrives_whole() {
    let (scene, body) = (Scene::start().await, messages(26_000));
    let mut client = scene.client(WIDE).await;
    client.send(&[post(1, "a.test"), in_frames(1, &body, 20), frame(DATA, END_STREAM, 1, b"")].concat()).await;
    assert_served(&mut client, 3, "b.test").await;

    let mut backend = scene.accept().await;
    let stream = backend.next_of(HEADERS).await.stream;
    backend.send(&[window_update(0, WIDE), window_update(stream, WIDE)].concat()).await;
    assert!(backend.body_of(stream).await == body);
}

#[tokio::test]
async fn short_frames_from_a_backend_wait_for_clients_that_do_not_read_and_stop_no_other_call() {
    let (scene, body) = (Scene::start().await, messages(13_000));
    let mut client = scene.client(0).await;
    client.send(&get(1, "a.test", "/")).await;
    let mut backend = scene.accept().await;
    for stream in (1..=11).step_by(2) {
        assert_eq!(backend.next_of(HEADERS).await.stream, stream);
        backend
            .send(&[frame(HEADERS, END_HEADERS, stream, &[STATUS_200]), in_frames(stream, &body, 20)].concat())
            .await;
        backend.ping().await;
        client.send(&get(stream + 2, "a.test", "/")).await;
    }
    assert_eq!(backend.next_of(HEADERS).await.stream, 13);
    backend
        .send(&[frame(HEADERS, END_HEADERS, 13, &[STATUS_200]), frame(DATA, END_STREAM, 13, b"last")].concat())
        .await;
    client.send(&window_update(13, WIDE)).await;
    assert_eq!(client.body_of(13).await, b"last");

    for stream in (1..=11).step_by(2) {
        backend.send(&frame(DATA, END_STREAM, stream, b"")).await;
        client.send(&window_update(stream, WIDE)).await;
        assert!(client.body_of(stream).await == body);
    }
}

#[tokio::test]
async fn short_frames_that_wait_do_not_keep_the_buffers_that_they_were_read_into() {
    let scene = Scene::start().await;
    let mut client = scene.client(WIDE).await;
    // More than a backend takes before it has given a window.
    client.send(&[post(1, "a.test"), in_frames(1, &[0; 128 << 10], 16 << 10)].concat()).await;
    client.ping().await;
    let before = resident_memory(scene.run.pid());
    client.send(&[frame(DATA, 0, 1, b"x"), frame(UNKNOWN, 0, 0, &[0; 8000])].concat().repeat(6000)).await;
    client.ping().await;
    let added = resident_memory(scene.run.pid()).saturating_sub(before);
    assert!(added < 12 << 20, "6,000 bytes took {added}");
}

#[tokio::test]
async fn stalled_uploads_leave_the_window_open_for_another_tenant_on_their_connection() {
    let scene = Scene::start().await;
    let (mut sender, connection) = h2::client::handshake(tcp(scene.run.http).await).await.unwrap();
    tokio::spawn(connection);
    let mut upload = |target: &str, length: usize| {
        let (response, mut stream) = sender.send_request(http::Request::post(target).body(()).unwrap(), false).unwrap();
        stream.send_data(vec![0; length].into(), true).unwrap();
        response
    };
    let _stalled: Vec<_> = (0..24).map(|_| upload("http://a.test/", 1 << 20)).collect();
    let in_flight = async || scene.run.metric("evenkeel_tenant_in_flight_requests", &["namespace/a"]).await;
    until("they have begun", async || in_flight().await == 24.0).await;

    let response = patiently(upload("http://b.test/?sink", 16 << 20)).await.unwrap();
    let answer = patiently(response.into_body().data()).await.unwrap().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&answer).unwrap()["length"], 16 << 20);
    assert_eq!(in_flight().await, 24.0);
}

#[tokio::test]
async fn a_slow_download_keeps_its_last_bytes_across_a_handover() {
    const LENGTH: usize = 3_000_000;
    let (origin, directory) = (Origin::start("a").await, tempfile::tempdir().unwrap());
    let (objects, handover) = (site("a", origin.address), format!("--handover-dir={}", directory.path().display()));
    let mut old = start_with(&objects, &[&handover, "--drain-seconds=80"]).await;
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(8 << 10).unwrap();
    let mut client = Peer::client(socket.connect(old.http).await.unwrap(), 0).await;
    client.send(&get(1, "a.test", &format!("/?bytes={LENGTH}"))).await;
    client.next_of(HEADERS).await;

    let (http, https) = (old.http.to_string(), old.https.to_string());
    let _new = start_with(&objects, &[&handover, "--http", &http, "--https", &https]).await;
    old.terminate();
    client.next_of(GO_AWAY).await;
    let ping = client.next_of(PING).await;
    client.send(&[frame(PING, ACK, 0, &ping.payload), window_update(1, WIDE)].concat()).await;
    client.next_of(GO_AWAY).await;
    let mut body = Vec::new();
    while body.len() < LENGTH - 50_000 {
        body.extend(client.next_of(DATA).await.payload);
    }
    // The rest is in the proxy's socket, where a reset would destroy it. Real clients go on giving window.
    until("the proxy is done", async || old.metric("evenkeel_tenant_connections", &[]).await == 0.0).await;
    client.send(&window_update(0, 1000)).await;
    body.extend(client.body_of(1).await);
    assert!(body == pattern::chunks(LENGTH).collect::<Vec<_>>().await.concat());
    drop(client);
    assert!(old.exit_status().await.success());
    assert!(old.log().contains("connections_cut=0"), "{}", old.log());
}

/// Frames that ask for nothing, each with how many of it fit in a turn's counted work.
fn idle_frames(stream: u32) -> [(Vec<u8>, usize); 6] {
    [
        (frame(UNKNOWN, 0, 0, b""), 400),
        (frame(PRIORITY, 0, stream, &[0, 0, 0, 0, 1]), 400),
        (frame(PING, ACK, 0, &[0; 8]), 400),
        (window_update(0, 1), 400),
        (frame(RESET, 0, stream, &[0, 0, 0, 8]), 400),
        (frame(SETTINGS, 0, 0, &[0, 4, 0, 1, 0, 0]), 16),
    ]
}

#[tokio::test]
async fn many_frames_in_one_read_take_many_turns_whether_a_client_or_a_backend_sends_them() {
    let scene = Scene::start().await;
    let mut client = scene.client(WIDE).await;
    client.send(&get(1, "a.test", "/")).await;
    let mut backend = scene.accept().await;
    backend.next_of(HEADERS).await;
    backend.send(&frame(HEADERS, END_HEADERS | END_STREAM, 1, &[STATUS_200])).await;
    client.next_of(HEADERS).await;
    for peer in [&mut client, &mut backend] {
        for (frame, each_turn) in idle_frames(1) {
            let before = scene.turns("namespace/a").await;
            peer.send(&frame.repeat(20 * each_turn)).await;
            peer.ping().await;
            let turns = scene.turns("namespace/a").await - before;
            assert!(turns >= 20.0, "{turns} turns for {frame:?}");
        }
    }
}

/// A request that takes about 60 bytes and stands for 60 KB. The first must put the field in HPACK's table.
fn expanding(stream: u32, host: &str, is_first: bool) -> Vec<u8> {
    let mut block = block(false, host, "/?bytes=1");
    if is_first {
        block.extend([0x40, 1, b'x', 0x7f, 0xb9, 0x16]);
        block.extend([b'v'; 3000]);
    }
    block.extend([0x80 | 62; 19]);
    frame(HEADERS, END_HEADERS | END_STREAM, stream, &block)
}

#[tokio::test]
async fn heads_that_expand_take_turns_and_are_billed_to_their_own_tenant() {
    let scene = Scene::start().await;
    let mut client = scene.client(WIDE).await;
    client.send(&get(1, "b.test", "/?bytes=2000000")).await;
    client.body_of(1).await;
    let (quiet, turns) = (scene.seconds("namespace/b").await, scene.turns("namespace/c").await);

    client.send(&(0..200).flat_map(|index| expanding(3 + 2 * index, "c.test", index == 0)).collect::<Vec<_>>()).await;
    for _ in 0..200 {
        assert_eq!(client.next_of(HEADERS).await.payload[0], STATUS_200);
    }
    assert!(scene.turns("namespace/c").await - turns >= 100.0);
    let (quiet, noisy) = (scene.seconds("namespace/b").await - quiet, scene.seconds("namespace/c").await);
    assert!(quiet < noisy / 10.0, "{quiet} s for the quiet tenant, and {noisy} s for the noisy one");
}

#[tokio::test]
async fn frames_that_are_nobodys_on_a_shared_connection_are_billed_to_neither_tenant() {
    let scene = Scene::start().await;
    let mut client = scene.client(WIDE).await;
    assert_served(&mut client, 1, "b.test").await;
    assert_served(&mut client, 3, "c.test").await;
    let of_tenants = async || scene.seconds("namespace/b").await + scene.seconds("namespace/c").await;
    let before = of_tenants().await;
    for (frame, each_turn) in idle_frames(1) {
        client.send(&frame.repeat(100 * each_turn)).await;
    }
    client.ping().await;
    let (tenants, unrouted) = (of_tenants().await - before, scene.seconds("unrouted").await);
    assert!(tenants < unrouted / 10.0, "{tenants} s for the tenants, and {unrouted} s unrouted");
    assert_served(&mut client, 5, "b.test").await;
}

#[tokio::test]
async fn a_client_that_never_stops_sending_is_still_answered() {
    let scene = Scene::start().await;
    let mut client = scene.client(WIDE).await;
    client.send(&get(1, "b.test", "/?delay=100")).await;
    let (mut reader, mut writer) = client.0.into_split();
    let flood = frame(UNKNOWN, 0, 0, b"").repeat(10_000);
    let keep_sending = async { while writer.write_all(&flood).await.is_ok() {} };
    tokio::select! {
        () = keep_sending => panic!("the connection has closed"),
        answer = raw::through(&mut reader, "\"origin\": \"b\"") => assert!(answer.is_some()),
    }
}

#[tokio::test]
async fn a_connection_that_sends_much_before_any_request_goes_on_in_the_unrouted_turns() {
    let scene = Scene::start().await;
    let mut client = scene.client(WIDE).await;
    let before = scene.turns("unrouted").await;
    client.send(&frame(UNKNOWN, 0, 0, &[0; 3000])).await;
    client.ping().await;
    assert!(scene.turns("unrouted").await > before);
    assert_served(&mut client, 1, "b.test").await;
}
