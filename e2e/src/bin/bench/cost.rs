//! CPU time for each request.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::Options;
use crate::canned::{self, SMALL};
use crate::report::{Report, heading, median};
use crate::subject::{Kind, Lab, NOISY, Subject};

const KINDS: [Kind; 3] = [Kind::Evenkeel, Kind::HaProxy, Kind::Nginx];
const HEADERS: usize = 10;

pub(crate) async fn measure(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    heading(&["Connections", "CPU µs a request: Evenkeel", "HAProxy", "nginx", "Ratio to the better"]);
    for connections in [64, 1000] {
        let mut rounds = Vec::new();
        for _ in 0..options.rounds {
            for kind in KINDS {
                let mut subject = lab.start(kind).await?;
                subject.serve_origins()?;
                let request = canned::request(NOISY, "/", HEADERS);
                rounds
                    .push(microseconds_each(&subject, connections, options.span(), || (request.clone(), SMALL)).await?);
            }
        }
        let [own, haproxy, nginx] =
            [0, 1, 2].map(|kind| median(rounds.iter().copied().skip(kind).step_by(KINDS.len())));
        let ratio = own / haproxy.min(nginx);
        println!("| {connections} | {own:.1} | {haproxy:.1} | {nginx:.1} | {ratio:.2} |");
        report.target(
            ratio <= 0.9,
            format!("on {connections} connections a request costs {ratio:.2} of the better peer's"),
        );
    }
    Ok(())
}

/// In a closed loop, after a second of warming up. `next` gives each request and the length of its answer.
pub(crate) async fn microseconds_each(
    subject: &Subject,
    connections: usize,
    span: Duration,
    next: impl Fn() -> (String, usize),
) -> Result<f64> {
    let mut sockets = try_join_all((0..connections).map(|_| canned::connect(subject.noisy.http))).await?;
    let mut each = 0.0;
    for span in [Duration::from_secs(1), span] {
        let (start, cpu, next) = (Instant::now(), subject.cpu_time()?, &next);
        let counts = try_join_all(sockets.iter_mut().map(async |socket| {
            let mut count = 0;
            while start.elapsed() < span {
                let (request, length) = next();
                canned::fetch(socket, &request, length).await?;
                count += 1;
            }
            std::io::Result::Ok(count)
        }));
        let count: u32 = counts.await?.into_iter().sum();
        each = (subject.cpu_time()? - cpu).as_secs_f64() * 1e6 / f64::from(count);
    }
    Ok(each)
}
