//! What each kind of work costs, beside the peers.

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use evenkeel_e2e::certificates::handshake;
use evenkeel_e2e::manifests;
use evenkeel_e2e::threads::resident_memory;
use futures_util::future::try_join_all;
use tokio::time::{sleep, sleep_until};

use crate::canned::{self, MEBIBYTE, SMALL, connect, fetch, fetch_small};
use crate::chart::Chart;
use crate::report::{Report, heading, median, spread};
use crate::subject::{Kind, Lab, NOISY, Subject};
use crate::{Options, http2};

const HEADERS: usize = 10;
const WARM_UP: Duration = Duration::from_secs(1);
const TENANTS: usize = 1000;
const ROUTES_EACH: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Work {
    Plain64,
    Plain1000,
    Tls,
    Http2,
    Handshakes,
    Bodies,
    Latency,
    Idle1000,
    Idle10000,
    Tenants,
}

impl Work {
    /// Its name with its unit, and the most that it may be of the better of HAProxy and nginx.
    fn terms(self) -> (&'static str, f64) {
        match self {
            Self::Plain64 => ("µs a request, 64 connections", 0.9),
            Self::Plain1000 => ("µs a request, 1,000 connections", 0.9),
            Self::Tls => ("µs a request, TLS kept alive", 0.9),
            Self::Http2 => ("µs a request, HTTP/2", 0.9),
            Self::Handshakes => ("µs a full TLS handshake", 1.0),
            Self::Bodies => ("ms a GiB of 1 MiB bodies", 1.0),
            Self::Latency => ("p99 ms at a fixed rate", 1.0),
            Self::Idle1000 => ("KiB an idle connection, of 1,000", 2.0),
            Self::Idle10000 => ("KiB an idle connection, of 10,000", 2.0),
            Self::Tenants => ("µs a request, 1,000 tenants", 1.2),
        }
    }
}

pub(crate) async fn measure(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    let mut kinds = vec![Kind::Evenkeel, Kind::HaProxy, Kind::Nginx];
    kinds.extend([Kind::Traefik, Kind::Envoy].into_iter().filter(|kind| !options.no_peers && kind.is_installed()));
    let works = if options.works.is_empty() { Work::value_variants() } else { &options.works };
    let names: Vec<_> = kinds.iter().map(Kind::to_string).collect();
    heading(&[&["Work"], &names.iter().map(String::as_str).collect::<Vec<_>>()[..], &["Ratio", "Target"]].concat());
    let mut chart = Chart::new("cost", "CPU time for a request, 64 connections", "µs");
    for work in works.iter().copied().filter(|work| *work != Work::Tenants) {
        let (mut figures, mut rates) = (vec![Vec::new(); kinds.len()], Vec::new());
        for _ in 0..options.rounds {
            let rate = *rates.push_mut(if work == Work::Latency { half_of_the_slower_peer(lab).await? } else { 0.0 });
            for (kind, figures) in kinds.iter().zip(&mut figures) {
                // The other two cannot keep up with that rate.
                if work != Work::Latency || matches!(kind, Kind::Evenkeel | Kind::HaProxy | Kind::Nginx) {
                    figures.push(run(&lab.serving(*kind).await?, work, options.span(), rate).await?);
                }
            }
        }
        // Each round's own ratio, since the machine's speed drifts between rounds.
        let is_memory = matches!(work, Work::Idle1000 | Work::Idle10000);
        let ratio =
            |round: usize| figures[0][round] / figures[1][round].min(figures[if is_memory { 1 } else { 2 }][round]);
        let at = if work == Work::Latency { format!(" of {:.0} a second", median(rates)) } else { String::new() };
        conclude(work, &at, &figures, (0..options.rounds.into()).map(ratio).collect(), report);
        if work == Work::Plain64 {
            names.iter().zip(&figures).for_each(|(name, figures)| chart.add(name, median(figures.iter().copied())));
        }
    }
    if works.contains(&Work::Tenants) {
        heading(&["Work", "Evenkeel", "With one tenant and one route", "Ratio", "Target"]);
        let mut figures = [Vec::new(), Vec::new()];
        for (work, at) in [(Work::Tenants, 0), (Work::Plain1000, 1)].repeat(options.rounds.into()) {
            figures[at].push(run(&lab.serving(Kind::Evenkeel).await?, work, options.span(), 0.0).await?);
        }
        conclude(
            Work::Tenants,
            "",
            &figures,
            figures[0].iter().zip(&figures[1]).map(|(many, one)| many / one).collect(),
            report,
        );
    }
    chart.write(options.charts.as_deref())
}

fn conclude(work: Work, at: &str, figures: &[Vec<f64>], ratios: Vec<f64>, report: &mut Report) {
    let ((name, target), ratio) = (work.terms(), median(ratios.iter().copied()));
    let cells: Vec<_> = figures.iter().chain([&ratios]).map(|figures| spread(figures)).collect();
    println!("| {name}{at} | {} | {target:.1} |", cells.join(" | "));
    report.target(ratio <= target, format!("{name}: the ratio is {ratio:.2}, over {target:.1}"));
}

async fn run(subject: &Subject, work: Work, span: Duration, rate: f64) -> Result<f64> {
    let (target, small) = (&subject.noisy, canned::request(NOISY, "/", HEADERS));
    let secure = async || handshake(target.tls.clone(), connect(target.https).await?, NOISY).await;
    match work {
        Work::Plain64 => microseconds_each(subject, 64, span, |_| (small.clone(), SMALL)).await,
        Work::Plain1000 => microseconds_each(subject, 1000, span, |_| (small.clone(), SMALL)).await,
        Work::Tls => {
            closed_loop(subject, 64, span, async |_, done| {
                let mut stream = secure().await?;
                loop {
                    fetch_small(&mut stream, &small).await?;
                    done();
                }
            })
            .await
        }
        Work::Http2 => {
            closed_loop(subject, 8, span, async |_, done| {
                http2::keep_asking(connect(target.http).await?, NOISY, 8, done).await
            })
            .await
        }
        Work::Handshakes => {
            closed_loop(subject, 16, span, async |_, done| {
                loop {
                    fetch_small(&mut secure().await?, &small).await?;
                    done();
                }
            })
            .await
        }
        Work::Bodies => {
            let large = canned::request(NOISY, "/mebi", HEADERS);
            Ok(microseconds_each(subject, 16, span, |_| (large.clone(), MEBIBYTE)).await? * 1.024)
        }
        Work::Latency => p99_at(subject, rate, span, &small).await,
        Work::Idle1000 => kibibytes_each(subject, 1000, &small).await,
        Work::Idle10000 => kibibytes_each(subject, 10_000, &small).await,
        Work::Tenants => {
            let requests = add_tenants(subject).await?;
            let next = |tenant: usize| (requests[tenant][fastrand::usize(..ROUTES_EACH)].clone(), SMALL);
            microseconds_each(subject, TENANTS, span, next).await
        }
    }
}

/// `next` gives a connection's next request, and the length of its answer.
pub(crate) async fn microseconds_each(
    subject: &Subject,
    connections: usize,
    span: Duration,
    next: impl Fn(usize) -> (String, usize),
) -> Result<f64> {
    closed_loop(subject, connections, span, async |index, done| {
        let mut socket = connect(subject.noisy.http).await?;
        loop {
            let (request, length) = next(index);
            fetch(&mut socket, &request, length).await?;
            done();
        }
    })
    .await
}

/// The CPU time for each thing that the clients get done, after a warm-up.
async fn closed_loop(
    subject: &Subject,
    clients: usize,
    span: Duration,
    client: impl AsyncFn(usize, &dyn Fn()) -> io::Result<()>,
) -> Result<f64> {
    let count = Cell::new(0u32);
    let done = || count.update(|count| count + 1);
    let measuring = async {
        sleep(WARM_UP).await;
        let (cpu, _) = (subject.cpu_time()?, count.take());
        sleep(span).await;
        Ok((subject.cpu_time()? - cpu).as_secs_f64() * 1e6 / f64::from(count.get()))
    };
    tokio::select! {
        each = measuring => each,
        Err(error) = try_join_all((0..clients).map(|index| client(index, &done))) => Err(error.into()),
    }
}

/// In requests a second.
async fn half_of_the_slower_peer(lab: &Lab) -> Result<f64> {
    let mut slowest = 0.0f64;
    for kind in [Kind::HaProxy, Kind::Nginx] {
        slowest = slowest.max(run(&lab.serving(kind).await?, Work::Plain64, WARM_UP, 0.0).await?);
    }
    Ok(0.5e6 / slowest)
}

/// Each connection has a timetable. A request that is held up by the one before it counts from when it was due.
async fn p99_at(subject: &Subject, rate: f64, span: Duration, request: &str) -> Result<f64> {
    const CONNECTIONS: u32 = 256;
    let mut sockets = try_join_all((0..CONNECTIONS).map(|_| connect(subject.noisy.http))).await?;
    let (start, gap) = (Instant::now(), Duration::from_secs_f64(1.0 / rate));
    let times = try_join_all((0..).zip(&mut sockets).map(async |(index, socket)| {
        let (mut due, mut times) = (start + gap * index, Vec::new());
        while due < start + WARM_UP + span {
            let is_late = Instant::now() > due;
            sleep_until(due.into()).await;
            let sent = if is_late { due } else { Instant::now() };
            fetch(socket, request, SMALL).await?;
            times.extend((due > start + WARM_UP).then(|| sent.elapsed()));
            due += gap * CONNECTIONS;
        }
        io::Result::Ok(times)
    }));
    let mut times = times.await?.concat();
    times.sort();
    Ok(times[times.len() * 99 / 100].as_secs_f64() * 1000.0)
}

/// Each has had one answer. The first hundred are not counted, since they also warm the proxy up.
async fn kibibytes_each(subject: &Subject, connections: usize, request: &str) -> Result<f64> {
    let (mut sockets, mut sizes) = (Vec::new(), Vec::new());
    for more in [100, connections] {
        for _ in 0..more {
            fetch_small(sockets.push_mut(connect(subject.noisy.http).await?), request).await?;
        }
        sleep(WARM_UP / 4).await;
        sizes.push(resident_memory(subject.pid()) as f64);
    }
    fetch_small(&mut sockets[0], request).await?;
    Ok((sizes[1] - sizes[0]) / 1024.0 / connections as f64)
}

/// Returns each tenant's requests, one for each of its routes.
async fn add_tenants(subject: &Subject) -> Result<Vec<[String; ROUTES_EACH]>> {
    let (origin, paths) = (subject.noisy_origin.local_addr()?, ["/a", "/b", "/c", "/d", "/e"]);
    let site = |tenant| {
        let mut site = manifests::site(&format!("t{tenant}"), origin);
        site[0] =
            manifests::ingress(&format!("t{tenant}/web"), &format!("t{tenant}.test"), &paths.map(|path| (path, "web")));
        site
    };
    subject.set_more_objects(&(0..TENANTS).flat_map(site).collect::<Vec<_>>())?;
    let requests = |tenant| paths.map(|path| canned::request(&format!("t{tenant}.test"), path, HEADERS));
    let (requests, start): (Vec<_>, _) = ((0..TENANTS).map(requests).collect(), Instant::now());
    while fetch_small(&mut connect(subject.noisy.http).await?, &requests[0][0]).await.is_err() {
        ensure!(start.elapsed() < evenkeel_e2e::PATIENCE, "the tenants were not loaded");
        sleep(Duration::from_millis(100)).await;
    }
    Ok(requests)
}
