//! The cache beside nginx's: on a disk that stalls, on a healthy one, and at its start.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use evenkeel_e2e::client::metric;
use evenkeel_e2e::threads::resident_memory;
use evenkeel_e2e::until;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use crate::Options;
use crate::canned::{self, object_in, object_length};
use crate::quiet::Quiet;
use crate::report::{Report, heading, median, percentile, spread};
use crate::slow_disk::{STALL, SlowDisk};
use crate::subject::{Kind, Lab, NOISY, Subject};
use crate::turns::{closed_loop, microseconds_each};

/// About 100 MiB, three times the memory tier.
const OBJECTS: usize = 3000;
const PERIOD: Duration = Duration::from_millis(10);
const MISS_EVERY: usize = 20;

fn request(object: usize) -> (String, usize) {
    (canned::request(NOISY, &format!("/keep/{object}"), 10), object_length(object))
}

async fn fill(subject: &Subject, objects: usize) -> Result<()> {
    let mut socket = canned::connect(subject.noisy.http).await?;
    for (request, length) in (0..objects).map(request) {
        canned::fetch(&mut socket, &request, length).await?;
    }
    sleep(Duration::from_secs(1)).await;
    Ok(())
}

pub(crate) async fn measure(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    let cases = [(Kind::Evenkeel, false), (Kind::Evenkeel, true), (Kind::Nginx, true), (Kind::NginxThreads, true)];
    let mut rounds = Vec::new();
    for round in 1..=options.rounds {
        eprintln!("round {round}: a slow disk");
        for (kind, stalls) in cases {
            rounds.push(on_a_slow_disk(lab, kind, stalls, 2 * options.span()).await?);
        }
    }
    let figures = [0, 1, 2, 3].map(|case| {
        [0, 1, 2, 3].map(|figure| median(rounds.iter().skip(case).step_by(cases.len()).map(|round| round[figure])))
    });
    heading(&["Proxy", "Disk", "First byte p50 / p99 ms", "Uncached tenant p99 ms", "Stalls"]);
    for ((kind, stalls), [p50, p99, quiet, count]) in cases.iter().zip(figures) {
        println!(
            "| {kind} | {} | {p50:.2} / {p99:.2} | {quiet:.2} | {count} |",
            if *stalls { "stalls" } else { "healthy" }
        );
    }
    let [healthy, own, plain, threaded] = figures;
    report.target(
        6.0 * own[1] <= plain[1].min(threaded[1]),
        format!("on a slow disk the first byte's p99 is {:.2} ms", own[1]),
    );
    report.target(own[2] <= 2.0 * healthy[2], format!("on a slow disk the uncached tenant's p99 is {:.2} ms", own[2]));
    starts(lab).await
}

/// The time to the first byte of requests that did not themselves stall; the quiet tenant's p99; and the stalls.
async fn on_a_slow_disk(lab: &Lab, kind: Kind, stalls: bool, span: Duration) -> Result<[f64; 4]> {
    let disk = SlowDisk::mount().context("cannot mount a FUSE file system")?;
    let mut subject = lab.start_caching(kind, Some(disk.mount.path())).await?;
    subject.serve_origins()?;
    fill(&subject, OBJECTS).await?;
    let (quiet, address) = (Quiet::new(subject.noisy.http).await?, subject.noisy.http);
    if stalls {
        disk.start_stalling();
    }
    let open_loop = async {
        let (mut requests, mut ticks, mut dice) = (JoinSet::new(), interval(PERIOD), fastrand::Rng::with_seed(2));
        for number in 0..(span.as_millis() / PERIOD.as_millis()) as usize {
            ticks.tick().await;
            let object = if number % MISS_EVERY == 0 { OBJECTS + number } else { dice.usize(..OBJECTS) };
            requests.spawn(async move {
                let (start, (request, length)) = (Instant::now(), request(object));
                let first_byte = canned::fetch(&mut canned::connect(address).await?, &request, length).await?;
                std::io::Result::Ok((object, start, first_byte))
            });
        }
        requests.join_all().await.into_iter().collect::<std::io::Result<Vec<_>>>()
    };
    let (quiet, requests) = tokio::join!(quiet.measure(span), open_loop);
    sleep(2 * STALL).await;
    let stalls = disk.stalls(object_in);
    let is_own = |(object, start, end): &(usize, Instant, Instant)| {
        stalls.iter().any(|(time, subject)| *subject == Some(*object) && time < end && *time + STALL > *start)
    };
    let mut times: Vec<_> =
        requests?.into_iter().filter(|request| !is_own(request)).map(|(_, start, end)| end - start).collect();
    times.sort();
    let [p50, p99] = [50, 99].map(|percent| percentile(&times, percent).as_secs_f64() * 1000.0);
    Ok([p50, p99, quiet[0].p99, stalls.len() as f64])
}

pub(crate) async fn hits(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    let mut kinds = vec![Kind::Evenkeel, Kind::Nginx];
    kinds.extend(lab.baseline.is_some().then_some(Kind::Baseline));
    let names: Vec<_> = kinds.iter().map(Kind::to_string).collect();
    heading(
        &[
            &["Hits a second of one core"],
            &names.iter().map(String::as_str).collect::<Vec<_>>()[..],
            &["Ratio", "Target"],
        ]
        .concat(),
    );
    for (objects, over_tls, target) in
        [(100, false, 1.2), (OBJECTS, false, 0.7), (100, true, 1.2), (OBJECTS, true, 1.0)]
    {
        let name = format!("{objects} objects{}", if over_tls { ", TLS" } else { "" });
        let mut rounds = Vec::new();
        for _ in 0..options.rounds {
            let (mut directories, mut subjects) = (Vec::new(), Vec::new());
            for kind in &kinds {
                let directory = directories.push_mut(tempfile::tempdir()?).path();
                let subject = subjects.push_mut(lab.start_caching(*kind, Some(directory)).await?);
                subject.serve_origins()?;
                fill(subject, objects).await?;
            }
            let any = |_: &_, _| request(fastrand::usize(..objects));
            let secure = async |subject: &Subject, _, done: &dyn Fn()| {
                let mut stream = subject.noisy.connect_securely().await?;
                loop {
                    let (request, length) = request(fastrand::usize(..objects));
                    canned::fetch_and_read(&mut stream, &request, length).await?;
                    done();
                }
            };
            let costs = if over_tls {
                closed_loop(&subjects, 64, options.span(), secure).await?
            } else {
                microseconds_each(&subjects, 64, options.span(), any).await?
            };
            rounds.push(costs.iter().map(|each| 1e6 / each).chain([costs[1] / costs[0]]).collect::<Vec<_>>());
            drop(subjects);
        }
        let column = |at: usize| rounds.iter().map(|round| round[at]).collect::<Vec<_>>();
        let cells: Vec<_> = (0..=kinds.len()).map(|at| spread(&column(at))).collect();
        println!("| {name} | {} | {target:.1} |", cells.join(" | "));
        let ratio = median(column(kinds.len()));
        report.target(ratio >= target, format!("{name}: hits a second are {ratio:.2} of nginx's"));
    }
    Ok(())
}

/// A scan reads only names and sizes, so all but one of the entries are empty files.
async fn starts(lab: &Lab) -> Result<()> {
    heading(&["Entries", "First hit after the start, ms", "Scan, s", "Memory an entry, bytes"]);
    let (directory, mut made) = (tempfile::tempdir()?, 1);

    let mut first = lab.start_caching(Kind::Evenkeel, Some(directory.path())).await?;
    first.serve_origins()?;
    fill(&first, 1).await?;
    let empty = resident_memory(first.pid());
    drop(first);
    let tenant_directory =
        std::fs::read_dir(directory.path().join("v1"))?.next().context("nothing was stored")??.path();
    (0..=u8::MAX).try_for_each(|byte| std::fs::create_dir_all(tenant_directory.join(format!("{byte:02x}"))))?;
    for entries in [100_000, 1_000_000] {
        for _ in std::mem::replace(&mut made, entries)..entries {
            let name = format!("{:032x}", fastrand::u128(..));
            std::fs::File::create(tenant_directory.join(&name[..2]).join(&name))?;
        }
        // Nothing serves its origin, so only a hit can answer.
        let (start, (request, length)) = (Instant::now(), request(0));
        let subject = lab.start_caching(Kind::Evenkeel, Some(directory.path())).await?;
        let hit = canned::fetch(&mut canned::connect(subject.noisy.http).await?, &request, length).await? - start;
        until("it has scanned", async || {
            metric(subject.metrics, "evenkeel_cache_entries", &[]).await >= entries as f64
        })
        .await;
        println!(
            "| {entries} | {} | {:.1} | {} |",
            hit.as_millis(),
            start.elapsed().as_secs_f64(),
            resident_memory(subject.pid()).saturating_sub(empty) / entries
        );
    }
    Ok(())
}
