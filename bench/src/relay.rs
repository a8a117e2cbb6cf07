//! What it costs to relay bytes over TCP, beside HAProxy.

use anyhow::Result;

use crate::Options;
use crate::canned::{self, MEBIBYTE, connect, fetch, fetch_small};
use crate::report::{Report, heading, median, spread};
use crate::subject::{Extras, Kind, Lab, NOISY};
use crate::target::Target;
use crate::turns::closed_loop;

const KINDS: [Kind; 3] = [Kind::Evenkeel, Kind::HaProxy, Kind::HaProxySplicing];
const CONNECTIONS: usize = 16;

pub(crate) async fn measure(lab: &Lab, options: &Options, report: &mut Report) -> Result<()> {
    let (request, mut rounds) = (canned::request(NOISY, "/mebi", 1), Vec::new());
    for _ in 0..options.rounds {
        let mut subjects = Vec::new();
        for kind in KINDS {
            let subject = subjects.push_mut(lab.start_with(kind, Extras { relays: true, ..Extras::default() }).await?);
            subject.serve_origins()?;
            until_open(&subject.noisy).await;
        }
        let each_mebibyte = closed_loop(&subjects, CONNECTIONS, options.span(), async |subject, _, done| {
            let mut socket = connect(subject.noisy.relay).await?;
            loop {
                fetch(&mut socket, &request, MEBIBYTE).await?;
                done();
            }
        });
        rounds.push(each_mebibyte.await?);
    }
    let names = KINDS.map(|kind| kind.to_string());
    heading(&["Work", &names[0], &names[1], &names[2], "Ratio to the better", "Target"]);
    let cells = [0, 1, 2].map(|at| spread(&Vec::from_iter(rounds.iter().map(|round| round[at] * 1.024))));
    let ratios: Vec<_> = rounds.iter().map(|round| round[0] / round[1].min(round[2])).collect();
    println!("| ms a GiB over TCP | {} | {} | 1.0 |", cells.join(" | "), spread(&ratios));
    let ratio = median(ratios);
    report.target(ratio <= 1.0, format!("ms a GiB over TCP: the ratio is {ratio:.2}, over 1.0"));
    Ok(())
}

pub(crate) async fn until_open(target: &Target) {
    let request = canned::request(NOISY, "/", 1);
    let answers = async || fetch_small(&mut connect(target.relay).await?, &request).await;
    evenkeel_e2e::until("the TCP port is served", async || answers().await.is_ok()).await;
}
