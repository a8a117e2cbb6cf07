//! How two tenants that both want the whole core share it.

use std::time::{Duration, Instant};

use anyhow::Result;
use evenkeel_e2e::client::metric;
use evenkeel_e2e::manifests::policy;
use serde_json::json;
use tokio::time::sleep;

use crate::flood::Flood;
use crate::neighbour::Neighbour;
use crate::report::{Report, heading, median};
use crate::subject::{Kind, Lab, Subject};
use crate::target::Target;
use crate::{Options, quiet};

const TENANTS: [&str; 2] = ["noisy", "quiet"];
const SETTLE: Duration = Duration::from_secs(1);
/// Each step's name, weights, and expected share for the first tenant.
const STEPS: [(&str, [u32; 2], f64); 3] =
    [("1:3", [100, 300], 0.25), ("3:1, a second after the swap", [300, 100], 0.75), ("1:3, alone", [100, 300], 1.0)];

pub(crate) async fn measure(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    let mut rounds = Vec::new();
    for round in 1..=options.rounds {
        eprintln!("round {round}: weights");
        rounds.push(run(lab, options.span()).await?);
    }
    heading(&["Weights, on 2,000 and 200 connections", "First tenant's share of CPU time", "Of requests", "Core"]);
    for (step, (name, _, expected)) in STEPS.iter().enumerate() {
        let [time, requests, core] = [0, 1, 2].map(|figure| median(rounds.iter().map(|round| round[step][figure])));
        println!("| {name} | {:.1}% | {:.1}% | {:.0}% |", time * 100.0, requests * 100.0, core * 100.0);
        let odds = |share: f64| share / (1.0 - share);
        let is_met = if *expected < 1.0 { (odds(time) / odds(*expected) - 1.0).abs() <= 0.1 } else { core >= 0.95 };
        report.target(is_met, format!("weights {name}: a share of {time:.3}, of a core {core:.2} full"));
    }
    Ok(())
}

async fn run(lab: &Lab, span: Duration) -> Result<Vec<[f64; 3]>> {
    let subject = lab.start(Kind::Evenkeel).await?;
    let second = Target { host: quiet::HOST, ..subject.noisy.clone() };
    let mut floods = vec![
        Flood::start(Neighbour::Requests1000, 2000, subject.noisy.clone(), &subject.noisy_origin).await?,
        Flood::start(Neighbour::Requests1000, 200, second, &subject.quiet_origin).await?,
    ];
    let mut steps = Vec::new();
    for (_, weights, expected) in STEPS {
        let tuning = |index: usize| json!({"namespaces": [TENANTS[index]], "budget": {"weight": weights[index]}});
        subject.set_more_objects(&[0, 1].map(|index| policy(TENANTS[index], tuning(index))))?;
        floods.truncate(if expected < 1.0 { 2 } else { 1 });
        sleep(SETTLE).await;
        let (start, cpu, before) = (Instant::now(), subject.cpu_time()?, used(&subject, &floods).await);
        sleep(span).await;
        let after = used(&subject, &floods).await;
        let [time, requests] = [0, 1].map(|figure| {
            let [first, second] = [0, 1].map(|tenant| after[figure][tenant] - before[figure][tenant]);
            first / (first + second)
        });
        steps.push([time, requests, (subject.cpu_time()? - cpu).div_duration_f64(start.elapsed())]);
    }
    Ok(steps)
}

/// Each tenant's CPU time, and each one's requests.
async fn used(subject: &Subject, floods: &[Flood]) -> [[f64; 2]; 2] {
    let time = async |tenant| metric(subject.metrics, "evenkeel_tenant_cpu_seconds_total", &[tenant]).await;
    [
        [time("policy/noisy").await, time("policy/quiet").await],
        [0, 1].map(|index| floods.get(index).map_or(0.0, Flood::done)),
    ]
}
