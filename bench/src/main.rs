//! The benchmarks beside HAProxy and nginx. The proxy has the last core to itself, and all the load shares the first.

mod cache;
mod canned;
mod chart;
mod cost;
mod flood;
mod http2;
mod isolation;
mod machine;
mod memory;
mod neighbour;
mod quiet;
mod relay;
mod report;
mod scale;
mod simulated;
mod slow_disk;
mod subject;
mod target;
mod turns;
mod weights;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use self::machine::Cores;
use self::neighbour::Neighbour;
use self::report::Report;
use self::subject::Lab;

/// Measures Evenkeel beside its peers, prints the figures as Markdown, and fails if a target is missed.
#[derive(Parser)]
struct Options {
    /// A release build of `evenkeel`, with `evenkeel-proxy` beside it.
    #[arg(long, value_name = "PATH")]
    evenkeel: PathBuf,
    /// Another build, to measure beside it in the cost and the hits.
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// Run only these parts.
    #[arg(long, value_delimiter = ',', default_values = ["isolation", "weights", "cost", "relay", "cache", "hits", "memory", "scale"])]
    parts: Vec<Part>,
    /// Put only these beside the quiet tenant.
    #[arg(long, value_delimiter = ',')]
    neighbours: Vec<Neighbour>,
    /// Measure the cost of only these.
    #[arg(long, value_delimiter = ',')]
    works: Vec<cost::Work>,
    /// Draw the docs' charts here.
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,
    /// Leave HAProxy and nginx out of the isolation, and the other peers out of the cost.
    #[arg(long)]
    no_peers: bool,
    /// Each figure is the median of this many interleaved rounds.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The length of one measurement.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    seconds: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Isolation,
    Weights,
    Cost,
    Relay,
    Cache,
    Hits,
    Memory,
    Scale,
}

impl Options {
    fn span(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let lab = Lab::new(&options.evenkeel, options.baseline.as_deref(), Cores::claim()?)?;
    let mut report = Report::default();
    for part in &options.parts {
        match part {
            Part::Isolation => isolation::measure(&lab, &options, &mut report).await?,
            Part::Cost => cost::measure(&lab, &options, &mut report).await?,
            Part::Relay => relay::measure(&lab, &options, &mut report).await?,
            Part::Cache => cache::measure(&lab, &options, &mut report).await?,
            Part::Hits => cache::hits(&lab, &options, &mut report).await?,
            Part::Memory => memory::measure(&lab, &mut report).await?,
            Part::Scale => scale::measure(&lab, &mut report).await?,
            Part::Weights => weights::measure(&lab, &options, &mut report).await?,
        }
    }
    report.conclude()
}
