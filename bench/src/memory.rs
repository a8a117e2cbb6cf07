//! How much of the memory that a burst takes has been given back fifteen seconds after it.

use std::time::Duration;

use anyhow::Result;
use evenkeel_e2e::client::metric;
use evenkeel_e2e::manifests::site;
use evenkeel_e2e::threads::resident_memory;
use evenkeel_e2e::until;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::sleep;

use crate::canned;
use crate::report::{Report, heading};
use crate::subject::{Kind, Lab, NOISY, Subject};

const HEADS: usize = 3000;
const HEAD_LENGTH: usize = 60_000;
const DOWNLOADS: usize = 500;
const TENANTS: usize = 10_000;
const SCRAPES: usize = 24;
const PATIENCE: Duration = Duration::from_secs(15);
const TARGET: f64 = 0.75;

#[derive(Clone, Copy)]
enum Burst {
    UnfinishedHeads,
    StalledDownloads,
    StalledScrapes,
}

pub(crate) async fn measure(lab: &Lab, report: &mut Report) -> Result<()> {
    heading(&["Burst", "MiB before", "At its peak", "15 s after", "Given back"]);
    for (burst, name) in [
        (Burst::UnfinishedHeads, format!("{HEADS} unfinished heads of 60 KB")),
        (Burst::StalledDownloads, format!("{DOWNLOADS} downloads that are not read")),
        (Burst::StalledScrapes, format!("{SCRAPES} scrapes of {TENANTS} tenants that are not read")),
    ] {
        let subject = lab.serving(Kind::Evenkeel).await?;
        if matches!(burst, Burst::StalledScrapes) {
            add_tenants(&subject).await?;
        }
        let resident = || resident_memory(subject.pid()) as f64 / f64::from(1 << 20);
        let before = resident();
        let mut peak = before;
        let watch = async {
            loop {
                peak = peak.max(resident());
                sleep(Duration::from_millis(10)).await;
            }
        };
        let survivors = tokio::select! { survivors = burst.run(&subject) => survivors?, never = watch => never };
        sleep(PATIENCE).await;
        let after = resident();
        drop(survivors);
        let percent = 100.0 * (peak - after) / (peak - before);
        println!("| {name} | {before:.0} | {peak:.0} | {after:.0} | {percent:.0}% |");
        report.target(percent >= 100.0 * TARGET, format!("{percent:.0}% of the memory is given back after {name}"));
    }
    Ok(())
}

/// And waits until what it took to load them has been given back too.
async fn add_tenants(subject: &Subject) -> Result<()> {
    let origin = subject.quiet_origin.local_addr()?;
    subject
        .set_more_objects(&(0..TENANTS).flat_map(|tenant| site(&format!("t{tenant}"), origin)).collect::<Vec<_>>())?;
    let last = format!("\"namespace/t{}\"", TENANTS - 1);
    until("they are loaded", async || metric(subject.metrics, "evenkeel_tenant_weight", &[&last]).await > 0.0).await;
    sleep(PATIENCE).await;
    Ok(())
}

impl Burst {
    /// Returns some connections that were made during it and outlast it, since their memory lies in among its own.
    async fn run(self, subject: &Subject) -> Result<Vec<TcpStream>> {
        let (address, count, request) = match self {
            Self::UnfinishedHeads => {
                (subject.noisy.http, HEADS, format!("GET / HTTP/1.1\r\nx-long: {}", "x".repeat(HEAD_LENGTH)))
            }
            Self::StalledDownloads => (subject.noisy.http, DOWNLOADS, canned::request(NOISY, "/bulk", 1)),
            Self::StalledScrapes => (subject.metrics, SCRAPES, canned::request("metrics", "/metrics", 0)),
        };
        let (mut sockets, mut survivors) = (Vec::new(), Vec::new());
        for number in 0..count {
            let socket = TcpSocket::new_v4()?;
            socket.set_recv_buffer_size(4096)?;
            let mut socket = socket.connect(address).await?;
            socket.write_all(request.as_bytes()).await?;
            if !matches!(self, Self::UnfinishedHeads) {
                socket.read_u8().await?;
            }
            sockets.push(socket);
            if number % 20 == 0 {
                let mut survivor = canned::connect(subject.noisy.http).await?;
                canned::fetch_small(&mut survivor, &canned::request(NOISY, "/", 1)).await?;
                survivors.push(survivor);
            }
        }
        sleep(Duration::from_secs(2)).await;
        Ok(survivors)
    }
}
