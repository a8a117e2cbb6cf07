//! Steady requests in the background, of which none may fail.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{SinkExt, StreamExt};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use tokio_tungstenite::tungstenite::Message;

use crate::certificates::{Authority, handshake, trusting};
use crate::client::{Client, Protocol, WebSocket, tcp};
use crate::patiently;

const PAUSE: Duration = Duration::from_millis(20);

/// One client's way of asking.
#[derive(Clone)]
pub struct Caller {
    pub address: SocketAddr,
    pub host: String,
    pub protocol: Protocol,
    pub tls: Option<Arc<ClientConfig>>,
    pub reuse: Reuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    Never,
    /// One connection throughout: if the proxy closes it, however politely, that is a failure.
    Always,
    /// A new connection only after `Connection: close` or a GOAWAY. To close one without a word is a failure.
    UntilTold,
}

#[derive(Default)]
pub struct Load {
    callers: JoinSet<Result<usize>>,
    is_over: Arc<AtomicBool>,
}

impl Load {
    /// Returns once its first request has been answered.
    pub async fn add(&mut self, caller: Caller) {
        let mut client = None;
        caller.call(&mut client).await.expect("a first answer");
        let is_over = self.is_over.clone();
        self.callers.spawn(async move {
            let mut answers = 0;
            while answers == 0 || !is_over.load(Ordering::Relaxed) {
                tokio::time::sleep(PAUSE).await;
                let (address, protocol, reuse) = (caller.address, caller.protocol, caller.reuse);
                let outcome = caller.call(&mut client).await;
                outcome.map_err(|error| error.context(format!("{address}, {protocol:?}, reuse {reuse:?}")))?;
                answers += 1;
            }
            Ok(answers)
        });
    }

    /// Plaintext and TLS, on kept connections and new ones. The kept plaintext connection must never close.
    pub async fn add_every_kind(&mut self, [http, https]: [SocketAddr; 2], host: &str, authority: &Authority) {
        for reuse in [Reuse::Always, Reuse::Never] {
            self.add(Caller::plain(http, host, reuse)).await;
        }
        for (protocol, reuse) in
            [(Protocol::Http1, Reuse::UntilTold), (Protocol::Http2, Reuse::UntilTold), (Protocol::Http1, Reuse::Never)]
        {
            self.add(Caller {
                protocol,
                tls: Some(trusting(&authority.pem(), protocol)),
                ..Caller::plain(https, host, reuse)
            })
            .await;
        }
    }

    /// A WebSocket whose numbered messages must all come back, once each and in order, with many on their way at once.
    pub async fn add_counting_tunnel(&mut self, address: SocketAddr, host: &str) {
        let (mut tunnel, is_over) = (WebSocket::over(tcp(address).await, host).await.0, self.is_over.clone());
        self.callers.spawn(async move {
            let (mut sent, mut echoed) = (0, 0);
            let message = |number: usize| Message::from(format!("{number:0>width$}", width = number * 37 % 3000));
            while !is_over.load(Ordering::Relaxed) || echoed < sent {
                while !is_over.load(Ordering::Relaxed) && sent < echoed + 20 {
                    tunnel.send(message(sent)).await?;
                    sent += 1;
                }
                let echo = patiently(tunnel.next()).await.context("the tunnel has closed")??;
                ensure!(echo == message(echoed), "message {echoed} came back as {echo:?}");
                echoed += 1;
                tokio::time::sleep(PAUSE / 4).await;
            }
            Ok(echoed)
        });
    }

    /// Panics if a request has failed. Returns how many were answered.
    pub async fn finish(self) -> usize {
        self.is_over.store(true, Ordering::Relaxed);
        let outcomes = self.callers.join_all().await;
        let failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
        assert!(failures.is_empty(), "requests failed: {failures:#?}");
        outcomes.into_iter().flatten().inspect(|answers| assert!(*answers > 0)).sum()
    }
}

impl Caller {
    pub fn plain(address: SocketAddr, host: &str, reuse: Reuse) -> Self {
        Self { address, host: host.to_owned(), protocol: Protocol::Http1, tls: None, reuse }
    }

    pub async fn connect(&self) -> Result<Client> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        Ok(match self.tls.clone() {
            Some(tls) => Client::over(handshake(tls, socket, &self.host).await?, &self.host, self.protocol).await,
            None => Client::over(socket, &self.host, self.protocol).await,
        })
    }

    /// A POST, which the proxy may not send twice, so no retry hides a fault.
    async fn call(&self, kept: &mut Option<Client>) -> Result<()> {
        let mut client = match kept.take() {
            Some(client) => client,
            None => self.connect().await?,
        };
        let post = async |client: &mut Client| {
            client.send(client.request("/").method("POST"), crate::origin::full("load")).await
        };
        let reply = match post(&mut client).await {
            Err(error) if self.reuse == Reuse::UntilTold && self.protocol == Protocol::Http2 && is_unsent(&error) => {
                client = self.connect().await?;
                post(&mut client).await?
            }
            outcome => outcome?,
        };
        ensure!(reply.status() == 200, "{reply:?}");
        let is_told = self.reuse == Reuse::UntilTold && reply.header("connection") == "close";
        *kept = Some(client).filter(|_| self.reuse != Reuse::Never && !is_told);
        Ok(())
    }
}

/// Whether an HTTP/2 request was not taken, because the connection had been ended in good order.
fn is_unsent(error: &anyhow::Error) -> bool {
    error.downcast_ref::<hyper::Error>().is_some_and(|error| {
        error.is_canceled() || error.is_closed() || format!("{error:?}").contains("GoAway(b\"\", NO_ERROR, Remote)")
    })
}
