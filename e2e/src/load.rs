//! Steady requests in the background, of which none may fail.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::certificates::handshake;
use crate::client::{Client, Protocol};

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
            while !is_over.load(Ordering::Relaxed) {
                tokio::time::sleep(PAUSE).await;
                let (address, protocol, reuse) = (caller.address, caller.protocol, caller.reuse);
                let outcome = caller.call(&mut client).await;
                outcome.map_err(|error| error.context(format!("{address}, {protocol:?}, reuse {reuse:?}")))?;
                answers += 1;
            }
            Ok(answers)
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
        let reply = client.send(client.request("/").method("POST"), crate::origin::full("load")).await?;
        ensure!(reply.status() == 200, "{reply:?}");
        *kept = Some(client).filter(|_| self.reuse != Reuse::Never);
        Ok(())
    }
}
