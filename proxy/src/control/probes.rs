//! The kubelet's probes, over a Unix socket: on the host's network, a port could be answered by another pod.
//!
//! The socket gives out the metrics too, so that `evenkeel top` needs no port on the node.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::{Proxy, metrics, sleep, within};

/// A worker that cannot answer between two turns in this long has stopped turning.
const STALL: Duration = Duration::from_secs(3);
const HEALTHY: &str = "ok";
/// What a caller sends in place of a [`Probe`].
const METRICS: u8 = b'm';
const MAX_CALLERS: usize = 16;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Probe {
    /// Every worker is turning.
    Live,
    /// It is also configured, listening and not draining.
    Ready,
}

pub async fn answer_probes(proxy: &Proxy, socket: &Path) -> Result<Infallible> {
    // One may be left from before the container restarted.
    #[expect(clippy::disallowed_methods, reason = "on the control thread")]
    let _ = std::fs::remove_file(socket);
    let listener = UnixListener::bind(socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
    // Side by side, so that a slow reader of metrics cannot fail a probe.
    let mut calls = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(_) = calls.next() => {}
            accepted = listener.accept(), if calls.len() < MAX_CALLERS => match accepted {
                Ok((caller, _)) => calls.push(within(2 * STALL, answer(proxy, caller))),
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn answer(proxy: &Proxy, mut caller: UnixStream) -> Result<()> {
    let question = caller.read_u8().await?;
    if question == METRICS {
        return Ok(caller.write_all(metrics::gather(proxy).await?.as_bytes()).await?);
    }
    let wants_ready = question == Probe::Ready as u8;
    let verdict = if !matches!(within(STALL, proxy.ask_all(|_| ())).await, Some(Ok(_))) {
        "a worker has stopped turning"
    } else if wants_ready && !*proxy.is_ready.borrow() {
        "the proxy has no configuration yet, or is draining"
    } else {
        HEALTHY
    };
    Ok(caller.write_all(verdict.as_bytes()).await?)
}

pub async fn probe(socket: &Path, probe: Probe) -> Result<()> {
    let verdict = ask(socket, probe as u8).await?;
    ensure!(verdict == HEALTHY, "{verdict}");
    Ok(())
}

/// What the metrics port would serve, whether or not it is open.
pub async fn read_metrics(socket: &Path) -> Result<String> {
    let text = ask(socket, METRICS).await?;
    ensure!(text.ends_with("# EOF\n"), "the proxy did not give all of its metrics in time");
    Ok(text)
}

async fn ask(socket: &Path, question: u8) -> Result<String> {
    let mut proxy =
        UnixStream::connect(socket).await.with_context(|| format!("no proxy answers on {}", socket.display()))?;
    proxy.write_u8(question).await?;
    let mut answer = String::new();
    proxy.read_to_string(&mut answer).await?;
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use evenkeel_config::Config;

    use super::*;
    use crate::Options;

    #[tokio::test]
    async fn ready_needs_a_configuration_and_live_needs_every_worker_to_turn() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("probes");
        let options = Options {
            http: "127.0.0.1:0".parse().unwrap(),
            https: None,
            metrics: None,
            public_ports: Default::default(),
            client_tls: Default::default(),
            max_workers: None,
            pin_workers: false,
            wants_exclusive_cores: false,
            drain_time: Duration::ZERO,
            succession: Default::default(),
            cache: Default::default(),
        };
        let proxy = Proxy::start(options).await.unwrap();
        let address = proxy.bound_early.borrow()[0].address;
        let checks = async {
            while !socket.exists() {
                tokio::task::yield_now().await;
            }
            probe(&socket, Probe::Live).await.unwrap();
            assert!(probe(&socket, Probe::Ready).await.unwrap_err().to_string().contains("no configuration"));
            assert!(tokio::net::TcpStream::connect(address).await.is_err());

            proxy.replace(&Config::default()).await.unwrap();
            probe(&socket, Probe::Ready).await.unwrap();
            tokio::net::TcpStream::connect(address).await.unwrap();

            let _silent = UnixStream::connect(&socket).await.unwrap();
            let metrics = within(STALL, read_metrics(&socket)).await.expect("a silent caller holds up no other");
            assert!(metrics.unwrap().contains("evenkeel_worker_info{worker=\"0\""));

            let (release, released) = std::sync::mpsc::channel();
            let stalled = proxy.workers[0].ask(move |_| released.recv());
            tokio::join!(stalled, async {
                assert!(probe(&socket, Probe::Live).await.unwrap_err().to_string().contains("stopped turning"));
                release.send(()).unwrap();
            });
            probe(&socket, Probe::Live).await.unwrap();
        };
        tokio::select! { biased; Err(error) = proxy.run(answer_probes(&proxy, &socket), std::future::pending()) => panic!("{error}"), () = checks => {} }
    }
}
