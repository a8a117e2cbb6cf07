//! Requests to an HTTP/2 backend share a connection, from before it is open and whatever becomes of each.

use futures_util::future::join_all;

use super::retries::{Frames, HEADERS, PING, impatient, speaking_http2};
use super::*;

const ACK: u8 = 1;

/// Passes connections on to `origin`, but none before `run` has this many requests.
async fn hold_until(run: &Run, requests: f64, gate: Scripted, origin: SocketAddr) {
    until("all wait", async || run.metric("evenkeel_tenant_in_flight_requests", &[]).await == requests).await;
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = gate.0.accept().await {
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut socket, &mut tcp(origin).await).await });
        }
    });
}

#[tokio::test]
async fn requests_to_a_cold_backend_share_one_connect_even_if_the_first_leaves() {
    let acceptor = Authority::default().issue("web.a.svc").acceptor();
    let (origin, gate) = (Origin::start_on("a", "127.0.0.1:0", Some(acceptor)).await, Scripted::start().await);
    let patient = manifests::profile("default", json!({"connect": "0s"}));
    let run = start(&[site_speaking("h2", gate.address()), vec![patient]].concat()).await;
    let in_flight = async |count| run.metric("evenkeel_tenant_in_flight_requests", &[]).await == count;
    let first = sent(run.http, HANGING).await;
    until("the first waits", async || in_flight(1.0).await).await;
    let (replies, ()) = tokio::join!(join_all((0..80).map(|_| run.get("a.test", "/"))), async {
        until("all wait", async || in_flight(81.0).await).await;
        drop(first);
        hold_until(&run, 80.0, gate, origin.address).await;
    });
    assert!(replies.iter().all(|reply| reply.status() == 200));
    assert_eq!(origin.accepted(), 1);
}

#[tokio::test]
async fn those_past_the_backends_limit_on_streams_get_more_connections() {
    let backend = Scripted::start().await;
    let run = start(&speaking_http2(&[backend.address()])).await;
    // None is answered before all have arrived, so none can have queued behind another.
    let all = std::sync::Arc::new(tokio::sync::Barrier::new(20));
    tokio::spawn(async move {
        while let Ok((socket, _)) = backend.0.accept().await {
            let all = all.clone();
            tokio::spawn(async move {
                let handshake = h2::server::Builder::new().max_concurrent_streams(3).handshake::<_, &[u8]>(socket);
                let mut connection = handshake.await.unwrap();
                while let Some(Ok((_, mut respond))) = connection.accept().await {
                    let all = all.clone();
                    tokio::spawn(async move {
                        all.wait().await;
                        respond.send_response(http::Response::new(()), true).unwrap();
                    });
                }
            });
        }
    });
    let replies = join_all((0..20).map(|_| run.get("a.test", "/"))).await;
    assert!(replies.iter().all(|reply| reply.status() == 200));
}

#[tokio::test]
async fn a_backend_that_sends_no_settings_before_a_request_still_gets_one() {
    let backend = Scripted::start().await;
    let run = start(&speaking_http2(&[backend.address()])).await;
    let (reply, _frames) = tokio::join!(run.get("a.test", "/"), async {
        let (mut socket, _) = backend.request().await;
        raw::through(&mut socket, "SM\r\n\r\n").await.unwrap();
        let mut frames = Frames(socket);
        let (_, stream, _) = frames.next(HEADERS).await.unwrap();
        frames.send_settings().await;
        frames.answer(stream).await;
        frames
    });
    assert_eq!(reply.status(), 200);
}

#[tokio::test]
async fn a_timeout_ends_only_its_stream() {
    let origin = Origin::start("a").await;
    let run = start(&impatient(speaking_http2(&[origin.address]))).await;
    for _ in 0..3 {
        assert_eq!(run.get("a.test", "/?delay=600000").await.status(), 504);
        run.get("a.test", "/").await.seen();
    }
    assert_eq!(origin.accepted(), 1);
}

#[tokio::test]
async fn after_a_timeout_a_connection_that_answers_no_ping_is_closed() {
    let backend = Scripted::start().await;
    let patient = manifests::profile("default", json!({"responseHeader": "500ms", "backendIdle": "0s"}));
    let run = start(&[speaking_http2(&[backend.address()]), vec![patient]].concat()).await;
    let (reply, mut frames) = tokio::join!(run.get("a.test", "/"), Frames::accept(&backend));
    assert_eq!(reply.status(), 504);
    assert!(frames.next(PING).await.is_some());
    assert_eq!(frames.next(PING).await, None);
}

/// A gRPC server would cut every call on the connection for more.
#[tokio::test]
async fn no_more_than_two_pings_go_between_responses() {
    let backend = Scripted::start().await;
    let run = start(&impatient(speaking_http2(&[backend.address()]))).await;
    let count_pings = async {
        let (mut frames, mut pings) = (Frames::accept(&backend).await, 0);
        while let Some((_, _, payload)) = frames.next(PING).await {
            frames.write(PING, ACK, 0, &payload).await;
            pings += 1;
        }
        pings
    };
    tokio::select! {
        pings = count_pings => assert_eq!(pings, 2),
        () = until("it is closed", async || run.get("a.test", "/").await.status() != 504) => panic!("an answer"),
    }
}
