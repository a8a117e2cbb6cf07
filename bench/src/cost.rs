//! What each kind of work costs, beside the peers.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use evenkeel_e2e::manifests;
use evenkeel_e2e::threads::resident_memory;
use futures_util::future::try_join_all;
use tokio::net::TcpStream;
use tokio::time::{sleep, sleep_until};

use crate::canned::{self, MEBIBYTE, SMALL, connect, fetch, fetch_small};
use crate::chart::Chart;
use crate::report::{Report, heading, median, percentile, spread};
use crate::subject::{CALLER, Extras, Kind, Lab, NOISY, Subject};
use crate::turns::{TURN, WARM_UP, closed_loop, microseconds_each, rota};
use crate::{Options, http2};

const HEADERS: usize = 10;
/// The connections that share the fixed rate.
const TIMETABLES: usize = 256;
const TENANTS: usize = 1000;
const ROUTES_EACH: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Work {
    Plain64,
    Plain1000,
    Tls,
    Http2,
    Grpc,
    Connections,
    Rules,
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
            Self::Plain64 => ("µs a request, 64 connections", 0.75),
            Self::Plain1000 => ("µs a request, 1,000 connections", 0.75),
            Self::Tls => ("µs a request, TLS kept alive", 0.8),
            Self::Http2 => ("µs a request, HTTP/2", 0.95),
            Self::Grpc => ("µs a unary gRPC call", 0.95),
            Self::Connections => ("µs a request, each on a new connection", 0.95),
            Self::Rules => ("µs a request with a rewrite and guards, TLS", 0.75),
            Self::Handshakes => ("µs a full TLS handshake", 1.0),
            Self::Bodies => ("ms a GiB of 1 MiB bodies", 1.0),
            Self::Latency => ("p99 ms at a fixed rate", 1.0),
            Self::Idle1000 => ("KiB an idle connection, of 1,000", 0.6),
            Self::Idle10000 => ("KiB an idle connection, of 10,000", 0.6),
            Self::Tenants => ("µs a request, 1,000 tenants", 1.15),
        }
    }

    fn extras(self) -> Extras<'static> {
        Extras { speaks_grpc: self == Self::Grpc, has_rules: self == Self::Rules, ..Extras::default() }
    }

    fn is_done_by(self, kind: Kind) -> bool {
        match kind {
            // They cannot keep up with the fixed rate, and are not configured for the others.
            Kind::Traefik | Kind::Envoy => !matches!(self, Self::Latency | Self::Grpc | Self::Rules),
            Kind::HaProxy => self != Self::Rules,
            _ => true,
        }
    }
}

pub(crate) async fn measure(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    let mut kinds = vec![Kind::Evenkeel, Kind::HaProxy, Kind::Nginx];
    kinds.extend(lab.baseline.is_some().then_some(Kind::Baseline));

    kinds.extend([Kind::Traefik, Kind::Envoy].into_iter().filter(|kind| !options.no_peers && kind.is_installed()));
    let works = if options.works.is_empty() { Work::value_variants() } else { &options.works };
    let names: Vec<_> = kinds.iter().map(Kind::to_string).collect();
    heading(&[&["Work"], &names.iter().map(String::as_str).collect::<Vec<_>>()[..], &["Ratio", "Target"]].concat());
    let mut chart = Chart::new("cost", "CPU time for a request, 64 connections", "µs");
    for work in works.iter().copied().filter(|work| *work != Work::Tenants) {
        let (mut figures, mut rates) = (vec![Vec::new(); kinds.len()], Vec::new());
        let entrants: Vec<_> = kinds.iter().copied().filter(|kind| work.is_done_by(*kind)).collect();
        for _ in 0..options.rounds {
            let rate = *rates.push_mut(if work == Work::Latency {
                half_of_the_slower_peer(lab, options.span()).await?
            } else {
                0.0
            });
            let round = run(&lab.all_serving(&entrants, work.extras()).await?, work, options.span(), rate).await?;
            let columns = figures.iter_mut().zip(&kinds).filter(|(_, kind)| work.is_done_by(**kind));
            columns.zip(round).for_each(|((figures, _), figure)| figures.push(figure));
        }
        // Each round's own ratio, since the machine's speed drifts between rounds.
        let is_memory = matches!(work, Work::Idle1000 | Work::Idle10000);
        let peers = &figures[1..if is_memory { 2 } else { 3 }];
        let best = |round| peers.iter().filter_map(|figures| figures.get(round).copied()).fold(f64::MAX, f64::min);
        let ratio = |round: usize| figures[0][round] / best(round);
        let at = if work == Work::Latency { format!(" of {:.0} a second", median(rates)) } else { String::new() };
        conclude(work, &at, &figures, (0..options.rounds.into()).map(ratio).collect(), report);
        if work == Work::Plain64 {
            names.iter().zip(&figures).for_each(|(name, figures)| chart.add(name, median(figures.iter().copied())));
        }
    }
    if works.contains(&Work::Tenants) {
        heading(&["Work", "Evenkeel", "With one tenant and one route", "Ratio", "Target"]);
        let mut rounds = Vec::new();
        for _ in 0..options.rounds {
            rounds.push(
                run(
                    &lab.all_serving(&[Kind::Evenkeel; 2], Extras::default()).await?,
                    Work::Tenants,
                    options.span(),
                    0.0,
                )
                .await?,
            );
        }
        let figures = [0, 1].map(|at| rounds.iter().map(|round| round[at]).collect());
        conclude(Work::Tenants, "", &figures, rounds.iter().map(|round| round[0] / round[1]).collect(), report);
    }
    chart.write(options.charts.as_deref())
}

fn conclude(work: Work, at: &str, figures: &[Vec<f64>], ratios: Vec<f64>, report: &mut Report) {
    let ((name, target), ratio) = (work.terms(), median(ratios.iter().copied()));
    let cells: Vec<_> = figures.iter().chain([&ratios]).map(|figures| spread(figures)).collect();
    println!("| {name}{at} | {} | {target} |", cells.join(" | "));
    report.target(ratio <= target, format!("{name}: the ratio is {ratio:.2}, over {target}"));
}

/// A figure for each of the proxies. Of many tenants, only the first proxy gets them.
async fn run(subjects: &[Subject], work: Work, span: Duration, rate: f64) -> Result<Vec<f64>> {
    let small = canned::request(NOISY, "/", HEADERS);
    match work {
        Work::Plain64 => microseconds_each(subjects, 64, span, |_, _| (small.clone(), SMALL)).await,
        Work::Plain1000 => microseconds_each(subjects, 1000, span, |_, _| (small.clone(), SMALL)).await,
        Work::Tls => over_tls(subjects, span, &small).await,
        Work::Rules => {
            let request = canned::request(NOISY, "/api/items/7", HEADERS - 1)
                .replace("\r\n\r\n", &format!("\r\nOrigin: {CALLER}\r\n\r\n"));
            for subject in subjects {
                let (head, _) =
                    canned::ask_for_head(&mut subject.noisy.connect_securely().await?, &request, "200").await?;
                let head = String::from_utf8_lossy(&head).to_lowercase();
                ensure!(
                    head.contains(CALLER) && head.contains("strict-transport-security"),
                    "rules are missing: {head}"
                );
            }
            over_tls(subjects, span, &request).await
        }
        Work::Grpc => {
            closed_loop(subjects, 8, span, async |subject, _, done| {
                http2::keep_calling(connect(subject.noisy.http).await?, NOISY, 8, done).await
            })
            .await
        }
        Work::Connections => {
            closed_loop(subjects, 64, span, async |subject, _, done| {
                loop {
                    fetch_small(&mut connect(subject.noisy.http).await?, &small).await?;
                    done();
                }
            })
            .await
        }
        Work::Http2 => {
            closed_loop(subjects, 8, span, async |subject, _, done| {
                http2::keep_asking(connect(subject.noisy.http).await?, NOISY, 8, done).await
            })
            .await
        }
        Work::Handshakes => {
            closed_loop(subjects, 16, span, async |subject, _, done| {
                loop {
                    fetch_small(&mut subject.noisy.connect_securely().await?, &small).await?;
                    done();
                }
            })
            .await
        }
        Work::Bodies => {
            let large = canned::request(NOISY, "/mebi", HEADERS);
            let figures = microseconds_each(subjects, 16, span, |_, _| (large.clone(), MEBIBYTE)).await?;
            Ok(figures.iter().map(|each| each * 1.024).collect())
        }
        Work::Latency => p99_at(subjects, rate, span, &small).await,
        Work::Idle1000 | Work::Idle10000 => {
            let mut figures = Vec::new();
            for subject in subjects {
                figures
                    .push(kibibytes_each(subject, if work == Work::Idle1000 { 1000 } else { 10_000 }, &small).await?);
            }
            Ok(figures)
        }
        Work::Tenants => {
            let requests = add_tenants(&subjects[0]).await?;
            let next = |subject: &Subject, tenant: usize| {
                let has_many = subject.pid() == subjects[0].pid();
                (if has_many { &requests[tenant][fastrand::usize(..ROUTES_EACH)] } else { &small }.clone(), SMALL)
            };
            microseconds_each(subjects, TENANTS, span, next).await
        }
    }
}

async fn over_tls(subjects: &[Subject], span: Duration, request: &str) -> Result<Vec<f64>> {
    closed_loop(subjects, 64, span, async |subject, _, done| {
        let mut stream = subject.noisy.connect_securely().await?;
        loop {
            fetch_small(&mut stream, request).await?;
            done();
        }
    })
    .await
}

/// In requests a second, on as many connections as will carry that rate.
async fn half_of_the_slower_peer(lab: &Lab, span: Duration) -> Result<f64> {
    let (peers, small) = (
        lab.all_serving(&[Kind::HaProxy, Kind::Nginx], Extras::default()).await?,
        canned::request(NOISY, "/", HEADERS),
    );
    let costs = microseconds_each(&peers, TIMETABLES, span, |_, _| (small.clone(), SMALL)).await?;
    Ok(0.5e6 / costs[0].max(costs[1]))
}

async fn p99_at(subjects: &[Subject], rate: f64, span: Duration, request: &str) -> Result<Vec<f64>> {
    let (mut sockets, mut times) = (Vec::new(), vec![Vec::new(); subjects.len()]);
    for subject in subjects {
        let opened = try_join_all((0..TIMETABLES).map(|_| connect(subject.noisy.http))).await?;
        keep_timetable(sockets.push_mut(opened), rate, WARM_UP, request).await?;
    }
    for at in rota(subjects.len(), span) {
        times[at].extend(keep_timetable(&mut sockets[at], rate, TURN, request).await?);
    }
    times.iter_mut().for_each(|times| times.sort());
    Ok(times.iter().map(|times| percentile(times, 99).as_secs_f64() * 1000.0).collect())
}

/// Each connection has a timetable. A request that is held up by the one before it counts from when it was due.
async fn keep_timetable(sockets: &mut [TcpStream], rate: f64, span: Duration, request: &str) -> Result<Vec<Duration>> {
    let (start, gap, connections) = (Instant::now(), Duration::from_secs_f64(1.0 / rate), sockets.len() as u32);
    let times = try_join_all((0..).zip(sockets).map(async |(index, socket)| {
        let (mut due, mut times) = (start + gap * index, Vec::new());
        while due < start + span {
            let is_late = !times.is_empty() && Instant::now() > due;
            sleep_until(due.into()).await;
            let sent = if is_late { due } else { Instant::now() };
            fetch(socket, request, SMALL).await?;
            times.push(sent.elapsed());
            due += gap * connections;
        }
        io::Result::Ok(times)
    }));
    Ok(times.await?.concat())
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
