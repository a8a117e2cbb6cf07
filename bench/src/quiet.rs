//! The quiet tenant's client. It is an open loop: no request waits for an earlier one.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

use crate::canned::{self, connect, fetch_small};
use crate::report::percentile;

pub(crate) const HOST: &str = "quiet.test";
const PERIOD: Duration = Duration::from_millis(5);
const HEADERS: usize = 10;
/// Enough that even a peer with long queues seldom needs another.
const OPEN_CONNECTIONS: usize = 100;
const GIVE_UP: Duration = Duration::from_secs(5);

pub(crate) struct Quiet {
    address: SocketAddr,
    open: Arc<Mutex<Vec<TcpStream>>>,
}

/// In milliseconds.
#[derive(Clone, Copy)]
pub(crate) struct Latency {
    pub(crate) p50: f64,
    pub(crate) p99: f64,
    pub(crate) errors: usize,
}

impl Quiet {
    pub(crate) async fn new(address: SocketAddr) -> Result<Self> {
        let mut open = Vec::new();
        for _ in 0..OPEN_CONNECTIONS {
            let mut socket = connect(address).await?;
            fetch_small(&mut socket, &canned::request(HOST, "/", HEADERS)).await?;
            open.push(socket);
        }
        Ok(Self { address, open: Arc::new(Mutex::new(open)) })
    }

    /// On open connections, and at the same time on a new one for each request.
    pub(crate) async fn measure(&self, span: Duration) -> [Latency; 2] {
        let offset = async {
            sleep(PERIOD / 2).await;
            self.series(span, Arc::default(), false).await
        };
        tokio::join!(self.series(span, self.open.clone(), true), offset).into()
    }

    async fn series(&self, span: Duration, pool: Arc<Mutex<Vec<TcpStream>>>, reuses: bool) -> Latency {
        let (mut requests, mut ticks) = (JoinSet::new(), interval(PERIOD));
        for _ in 0..span.as_millis() / PERIOD.as_millis() {
            ticks.tick().await;
            let (address, pool, request) = (self.address, pool.clone(), canned::request(HOST, "/", HEADERS));
            requests.spawn(timeout(GIVE_UP, async move {
                let (start, pooled) = (Instant::now(), pool.lock().ok()?.pop());
                let mut socket = match pooled {
                    Some(socket) => socket,
                    None => connect(address).await.ok()?,
                };
                fetch_small(&mut socket, &request).await.ok()?;
                let took = start.elapsed();
                pool.lock().ok()?.extend(reuses.then_some(socket));
                Some(took)
            }));
        }
        let outcomes: Vec<_> = requests.join_all().await.into_iter().map(|outcome| outcome.ok().flatten()).collect();
        let mut times: Vec<_> = outcomes.iter().map(|took| took.unwrap_or(GIVE_UP)).collect();
        times.sort();
        let millis = |percent| percentile(&times, percent).as_secs_f64() * 1000.0;
        Latency { p50: millis(50), p99: millis(99), errors: outcomes.iter().filter(|took| took.is_none()).count() }
    }
}
