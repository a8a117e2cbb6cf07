//! One stream of each kind that cannot move to another proxy. Each carries data until it is told to end, and every
//! byte is checked.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::certificates::Authority;
use crate::client::{Client, Protocol, Sender, WebSocket};
use crate::grpc::{self, Conversation};
use crate::origin::streamed;
use crate::{patiently, pattern};

const PAUSE: Duration = Duration::from_millis(50);

pub struct LongStreams {
    streams: JoinSet<Result<()>>,
    is_ending: Arc<AtomicBool>,
}

impl LongStreams {
    /// A WebSocket, a gRPC call, server-sent events over HTTP/2 and an upload, all over TLS. The host must lead to the
    /// sample origin, and at `/Echo` by HTTP/2.
    pub async fn open(address: SocketAddr, host: &str, authority: &Authority) -> Self {
        let tls = async |protocol| authority.connect(address, host, protocol).await.expect("a handshake");
        let client = async |protocol| Client::over(tls(protocol).await, host, protocol).await;
        let (mut streams, is_ending) = (JoinSet::new(), Arc::<AtomicBool>::default());
        // First, since only the answers to the others show that the proxy has had time to read its head.
        streams.spawn(upload(client(Protocol::Http1).await, is_ending.clone()));
        streams.spawn(use_websocket(WebSocket::over(tls(Protocol::Http1).await, host).await, is_ending.clone()));
        let call = Conversation::open(&mut grpc::over(client(Protocol::Http2).await)).await;
        streams.spawn(use_call(call, is_ending.clone()));
        let target = format!("/?drip=1000000&every={}", PAUSE.as_millis());
        streams.spawn(read_events(client(Protocol::Http2).await.download(&target).await, is_ending.clone()));
        Self { streams, is_ending }
    }

    /// Each must carry more after this call, and then end in good order.
    pub async fn finish(self) {
        self.is_ending.store(true, Relaxed);
        for outcome in patiently(self.streams.join_all()).await {
            outcome.expect("an unbroken stream");
        }
    }

    /// Returns when the proxy has cut all of them.
    pub async fn until_cut(self) {
        assert!(patiently(self.streams.join_all()).await.iter().all(Result::is_err));
    }
}

async fn use_websocket(mut socket: WebSocket, is_ending: Arc<AtomicBool>) -> Result<()> {
    for (text, is_last) in messages(&is_ending) {
        ensure!(socket.echo(&text).await.context("the WebSocket has closed")? == text, "a message is damaged");
        if is_last {
            break;
        }
        sleep(PAUSE).await;
    }
    Ok(())
}

async fn use_call(mut call: Conversation, is_ending: Arc<AtomicBool>) -> Result<()> {
    for (text, is_last) in messages(&is_ending) {
        ensure!(call.echo(&text).await?.context("the gRPC call has ended")? == text, "a message is damaged");
        if is_last {
            break;
        }
        sleep(PAUSE).await;
    }
    Ok(())
}

fn messages(is_ending: &AtomicBool) -> impl Iterator<Item = (String, bool)> {
    (0_u64..).map(|number| (format!("{number} ").repeat(100), is_ending.load(Relaxed)))
}

async fn read_events(mut body: Incoming, is_ending: Arc<AtomicBool>) -> Result<()> {
    let (mut unread, mut number) = (Vec::<u8>::new(), 0);
    loop {
        let is_last = is_ending.load(Relaxed);
        let frame = body.frame().await.context("the events have ended")??;
        unread.extend(frame.data_ref().context("the events have trailers")?);
        while let event = format!("data: {number}\n\n")
            && unread.len() >= event.len()
        {
            ensure!(unread.drain(..event.len()).eq(event.bytes()), "event {number} is damaged");
            number += 1;
        }
        if is_last {
            return Ok(());
        }
    }
}

async fn upload(client: Client, is_ending: Arc<AtomicBool>) -> Result<()> {
    let sent = Arc::<AtomicUsize>::default();
    let count = sent.clone();
    let chunks = pattern::chunks(usize::MAX)
        .then(async |chunk| {
            sleep(4 * PAUSE).await;
            chunk
        })
        .take_while(move |_| std::future::ready(!is_ending.load(Relaxed)))
        .inspect(move |chunk| _ = count.fetch_add(chunk.len(), Relaxed));
    let request = client.request("/?sink").method("PUT").body(streamed(chunks))?;
    // Not by the client's own methods, which give up on an answer that takes this long.
    let Sender::Http1(mut sender) = client.sender else { bail!("the upload is for HTTP/1") };
    let answer = sender.send_request(request).await?.into_body().collect().await?.to_bytes();
    let expected = json!({"length": sent.load(Relaxed), "damaged": false});
    ensure!(serde_json::from_slice::<Value>(&answer)? == expected, "the origin got {answer:?}, not {expected}");
    Ok(())
}
