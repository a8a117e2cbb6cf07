//! A quiet tenant's latency beside each kind of neighbour.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use evenkeel_e2e::client::{Client, Protocol, sum_of, tcp};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::Options;
use crate::chart::Chart;
use crate::flood::Flood;
use crate::machine::{Priority, set_priority};
use crate::neighbour::Neighbour;
use crate::quiet::{Latency, Quiet};
use crate::report::{Report, heading, median};
use crate::subject::{Extras, Kind, Lab, Subject};

const WARM_UP: Duration = Duration::from_secs(1);
const SERIES: [&str; 2] = ["open connections", "new connections"];
/// Below this the load generator, and not the proxy, was the limit.
const FULL_CORE: f64 = 0.9;

#[derive(Clone, Copy)]
struct Figures {
    quiet: [Latency; 2],
    /// Of the flood, each second, while the quiet tenant runs.
    throughput: f64,
    /// That as a share of what it does alone.
    kept: f64,
    flood_errors: u64,
    core: f64,
    is_configured: bool,
}

pub(crate) async fn measure(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    let chosen = if options.neighbours.is_empty() { Neighbour::value_variants() } else { &options.neighbours };
    let mut rounds = BTreeMap::<_, Vec<_>>::new();
    // The quiet tenant's client and origin are on this thread.
    if let Err(error) = set_priority(Priority::First) {
        eprintln!("the quiet tenant's p99 will include waits for the neighbour's client: {error}");
    }
    for round in 1..=options.rounds {
        for neighbour in [None].into_iter().chain(chosen.iter().copied().map(Some)) {
            eprintln!("round {round}: {}", name_of(neighbour));
            let mut kinds = vec![Kind::Evenkeel];
            if !options.no_peers {
                kinds.extend(neighbour.map_or(&Kind::PEERS[..], Neighbour::peers));
                if neighbour == Some(Neighbour::Requests1000) {
                    kinds.push(Kind::EvenkeelOneTenant);
                    kinds.extend((lab.cores.for_proxy() >= 2).then_some(Kind::EvenkeelWorkerEach));
                }
            }
            for kind in kinds {
                rounds.entry((neighbour, kind)).or_default().push(run(lab, kind, neighbour, options.span()).await?);
            }
        }
    }
    set_priority(Priority::Usual)?;
    let figures: BTreeMap<_, _> = rounds.into_iter().map(|(key, rounds)| (key, Figures::over(&rounds))).collect();

    heading(&[
        "Neighbour",
        "Proxy",
        "Open p50 / p99 ms",
        "New p50 / p99 ms",
        "Errors",
        "Flood",
        "Kept",
        "Flood errors",
        "Core",
    ]);
    figures.iter().for_each(|((neighbour, kind), figures)| figures.print(*neighbour, *kind));
    for neighbour in chosen {
        judge(*neighbour, &figures, report);
    }
    let mut chart =
        Chart::new("isolation", "A quiet tenant's p99 while its neighbour floods on 1,000 connections", "ms");
    for ((_, kind), figures) in figures.iter().filter(|((neighbour, _), _)| *neighbour == Some(Neighbour::Requests1000))
    {
        chart.add(&kind.to_string(), figures.quiet[0].p99);
    }
    chart.write(options.charts.as_deref())
}

async fn run(lab: &Lab, kind: Kind, neighbour: Option<Neighbour>, span: Duration) -> Result<Figures> {
    let cache = (neighbour == Some(Neighbour::CacheMisses)).then(tempfile::tempdir).transpose()?;
    let has_large_key = neighbour == Some(Neighbour::LargeKey);
    let adopts = matches!(neighbour, Some(Neighbour::Regexes | Neighbour::WrongPasswords | Neighbour::Compression));
    let relays = matches!(neighbour, Some(Neighbour::Tcp | Neighbour::Udp));
    let mut subject = lab
        .start_with(
            kind,
            Extras { cache: cache.as_ref().map(TempDir::path), has_large_key, adopts, relays, ..Extras::default() },
        )
        .await?;
    if neighbour == Some(Neighbour::EndpointChurn) {
        // In a cluster this work is the operator's. The proxy's own part, applying each change, stays on its core.
        lab.cores.move_to_first(subject.pid(), "compiler")?;
    }
    subject.serve_quiet_origin()?;
    let quiet = Quiet::new(subject.noisy.http).await?;
    let flood = match neighbour {
        Some(it) => Some(Flood::start(it, it.connections(), subject.noisy.clone(), &subject.noisy_origin).await?),
        None => None,
    };
    sleep(WARM_UP).await;

    let mark = || anyhow::Ok((Instant::now(), flood.as_ref().map_or(0.0, Flood::done), subject.cpu_time()?));
    let before = mark()?;
    if neighbour.is_some_and(|neighbour| neighbour.unit().is_some()) {
        sleep(span / 2).await;
    }
    let start = mark()?;
    let (quiet, end) = tokio::join!(quiet.measure(span), async {
        sleep(span).await;
        mark()
    });
    let end = end?;
    let [alone, throughput] =
        [(before, start), (start, end)].map(|(from, to)| (to.1 - from.1) / (to.0 - from.0).as_secs_f64());
    Ok(Figures {
        quiet,
        throughput,
        kept: throughput / alone,
        flood_errors: flood.as_ref().map_or(0, Flood::errors),
        core: (end.2 - start.2).div_duration_f64(end.0 - start.0),
        is_configured: kind != Kind::Evenkeel || is_configured(&subject, cache.is_some()).await,
    })
}

/// A flood costs less than it should if a part of its configuration is not in force.
async fn is_configured(subject: &Subject, has_cache: bool) -> bool {
    let mut client = Client::over(tcp(subject.metrics).await, "metrics", Protocol::Http1).await;
    let Ok(reply) = client.try_get("/metrics").await else { return false };
    let sum = |name| sum_of(&reply.text(), name, &[]);
    sum("evenkeel_refused_routes") == 0.0 && (!has_cache || sum("evenkeel_cache_entries") > 0.0)
}

fn judge(neighbour: Neighbour, figures: &BTreeMap<(Option<Neighbour>, Kind), Figures>, report: &mut Report) {
    let (name, own) = (name_of(Some(neighbour)), figures[&(Some(neighbour), Kind::Evenkeel)]);
    for (index, series) in SERIES.iter().enumerate() {
        let Latency { p99, errors, .. } = own.quiet[index];
        let alone = figures[&(None, Kind::Evenkeel)].quiet[index].p99;
        report.target(p99 <= 2.0 * alone, format!("{name}, {series}: p99 is {p99:.2} ms, and {alone:.2} ms alone"));
        report.target(errors == 0, format!("{name}, {series}: the quiet tenant had {errors} errors"));
    }
    if neighbour == Neighbour::Requests1000 {
        for peer in Kind::PEERS {
            let Some(theirs) = figures.get(&(Some(neighbour), peer)) else { continue };
            let (p99, limit) = (own.quiet[0].p99, theirs.quiet[0].p99 / 30.0);
            report.target(p99 <= limit, format!("{name}: p99 is {p99:.2} ms, and 1/30 of {peer}'s is {limit:.2} ms"));
        }
    }
    report.target(own.is_configured, format!("{name}: the metrics do not show its routes and cache in force"));
    if neighbour.unit().is_some() {
        report.target(own.throughput > 0.0, format!("{name}: the flood got nothing done"));
        report.target(own.flood_errors == 0, format!("{name}: the flood had {} errors", own.flood_errors));
    }
    if neighbour.fills_the_core() {
        report.target(own.kept >= 0.8, format!("{name}: the flood kept {:.0}% of its throughput", own.kept * 100.0));
        report.target(own.core >= FULL_CORE, format!("{name}: the core was only {:.0}% full", own.core * 100.0));
    }
}

fn name_of(neighbour: Option<Neighbour>) -> String {
    neighbour.and_then(|neighbour| neighbour.to_possible_value()).map_or("none".into(), |name| name.get_name().into())
}

impl Figures {
    /// Medians, but errors add up.
    fn over(rounds: &[Self]) -> Self {
        let of = |figure: &dyn Fn(&Self) -> f64| median(rounds.iter().map(figure));
        Self {
            quiet: [0, 1].map(|index| Latency {
                p50: of(&|round| round.quiet[index].p50),
                p99: of(&|round| round.quiet[index].p99),
                errors: rounds.iter().map(|round| round.quiet[index].errors).sum(),
            }),
            throughput: of(&|round| round.throughput),
            kept: of(&|round| round.kept),
            flood_errors: rounds.iter().map(|round| round.flood_errors).sum(),
            core: of(&|round| round.core),
            is_configured: rounds.iter().all(|round| round.is_configured),
        }
    }

    fn print(&self, neighbour: Option<Neighbour>, kind: Kind) {
        let [open, new] = self.quiet.map(|latency| format!("{:.2} / {:.2}", latency.p50, latency.p99));
        let flood = neighbour.and_then(Neighbour::unit).map_or("| |".to_owned(), |unit| {
            format!("{:.0} {unit}/s | {:.0}% | {}", self.throughput, self.kept * 100.0, self.flood_errors)
        });
        let (errors, core) = (self.quiet[0].errors + self.quiet[1].errors, self.core * 100.0);
        println!("| {} | {kind} | {open} | {new} | {errors} | {flood} | {core:.0}% |", name_of(neighbour));
    }
}
