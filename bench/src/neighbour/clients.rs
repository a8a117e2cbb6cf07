//! What each neighbour's clients do.

use std::io;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpSocket;
use tokio::time::sleep;

use super::{Neighbour, OTHER, annotated, churn, datagrams, matches};
use crate::canned::{self, BULK, ask, connect, discard, fetch_small, reconnect};
use crate::http2;
use crate::target::Target;

const HEADERS: usize = 40;
const STREAMS: usize = 100;
/// On a connection whose paths are long.
const LONG_STREAMS: usize = 20;
/// Of a long path, which then has 60 KB.
const SEGMENTS: usize = 30_000;

impl Neighbour {
    /// One client, until its first error.
    pub(crate) async fn act(self, target: &Target, count: impl Fn(usize)) -> io::Result<()> {
        let request = |path: &str| canned::request(target.host, path, HEADERS);
        let small = request("/");
        match self {
            Self::Requests1000 | Self::Requests5000 => ask_in_turn(target, &[small], count).await,
            Self::Tcp => {
                let mut socket = connect(target.relay).await?;
                loop {
                    fetch_small(&mut socket, &small).await?;
                    count(1);
                }
            }
            Self::Udp => datagrams::keep_sending(target, || count(1)).await,
            Self::Downloads => {
                let mut socket = connect(target.http).await?;
                loop {
                    let mut left = BULK - ask(&mut socket, &request("/bulk"), "200").await?;
                    while left > 0 {
                        let arrived = discard(&socket, left).await?;
                        count((left >> 10) - ((left - arrived) >> 10));
                        left -= arrived;
                    }
                }
            }
            Self::Websocket => {
                let mut socket = connect(target.http).await?;
                let upgrade = "\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                               Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";
                ask(&mut socket, &request("/chat").replace("\r\n\r\n", upgrade), "101").await?;
                loop {
                    socket.write_all(b"\x81\x82\0\0\0\0hi").await?;
                    count(1);
                    tokio::task::yield_now().await;
                }
            }
            Self::Http2 => http2::keep_asking(connect(target.http).await?, target.host, STREAMS, || count(1)).await,
            Self::Handshakes | Self::LargeKey => loop {
                let mut stream = target.connect_securely().await?;
                fetch_small(&mut stream, &small).await?;
                count(1);
            },
            Self::Connections => ask_on_new_connections(target, &small, count).await,
            Self::UnfinishedHeads => {
                let mut socket = connect(target.http).await?;
                socket.write_all(small.trim_end().as_bytes()).await?;
                loop {
                    sleep(Duration::from_millis(500)).await;
                    socket.write_all(b"x").await?;
                }
            }
            Self::NeverReads => {
                let socket = TcpSocket::new_v4()?;
                socket.set_recv_buffer_size(16 << 10)?;
                let mut socket = socket.connect(target.http).await?;
                socket.write_all(request("/bulk").as_bytes()).await?;
                std::future::pending().await
            }
            Self::HungBackend => fetch_small(&mut connect(target.http).await?, &request("/hang")).await,
            Self::CostlyMatches => ask_in_turn(target, &[matches::request(target.host)], count).await,
            Self::LongHeads => ask_on_new_connections(target, &request(&long_path()), count).await,
            Self::AlternatingTenants => {
                let requests = [target.host, OTHER].map(|host| canned::request(host, &long_path(), HEADERS));
                ask_in_turn(target, &requests, count).await
            }
            Self::EndpointChurn => churn::keep_changing(target, || count(1)).await,
            Self::Http2LongPaths => {
                let get = http2::long_request(target.host, SEGMENTS);
                http2::keep_sending(connect(target.http).await?, &get, &[], LONG_STREAMS, || count(1)).await
            }
            Self::Regexes => {
                let mut socket = connect(target.http).await?;
                for (request, status) in annotated::regex_requests(target.host).iter().cycle() {
                    annotated::fetch(&mut socket, request, status).await?;
                    count(1);
                }
                Ok(())
            }
            Self::WrongPasswords => {
                let mut socket = connect(target.http).await?;
                loop {
                    annotated::fetch(&mut socket, &annotated::wrong_password(target.host), "401").await?;
                    count(1);
                }
            }
            Self::Compression => {
                let mut socket = connect(target.http).await?;
                for coding in ["gzip", "br"].into_iter().cycle() {
                    annotated::fetch_compressed(&mut socket, target.host, coding).await?;
                    count(1);
                }
                Ok(())
            }
            Self::CacheMisses => {
                let (mut socket, template) = (connect(target.http).await?, request("/miss/KEY"));
                loop {
                    fetch_small(&mut socket, &template.replacen("KEY", &fastrand::u64(..).to_string(), 1)).await?;
                    count(1);
                }
            }
        }
    }
}

fn long_path() -> String {
    "/a".repeat(SEGMENTS)
}

/// On one connection.
async fn ask_in_turn(target: &Target, requests: &[String], count: impl Fn(usize)) -> io::Result<()> {
    let mut socket = connect(target.http).await?;
    for request in requests.iter().cycle() {
        fetch_small(&mut socket, request).await?;
        count(1);
    }
    Ok(())
}

async fn ask_on_new_connections(target: &Target, request: &str, count: impl Fn(usize)) -> io::Result<()> {
    let mut socket = connect(target.http).await?;
    loop {
        fetch_small(&mut socket, request).await?;
        count(1);
        reconnect(&socket, target.http)?;
    }
}
