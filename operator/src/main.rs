//! `evenkeel`: the operator, and the commands for people.

mod cluster;
mod compiler;
mod local;
mod metrics;
mod objects;
mod resolver;

use clap::Parser;

/// A Kubernetes ingress proxy that many tenants can share without feeling each other.
#[derive(Parser)]
#[command(
    name = "evenkeel",
    version,
    after_help = "Set EVENKEEL_LOG to error, warn, info or debug to choose how much is logged."
)]
enum Command {
    /// Run the operator. The Helm chart does this.
    Operator(cluster::Arguments),
    /// Run a proxy from manifest files, with no cluster, and reload them when they change.
    Run(local::Arguments),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let command = Command::parse();
    let _log = evenkeel_proxy::start_logging();
    match command {
        Command::Operator(arguments) => cluster::run(arguments).await,
        Command::Run(arguments) => local::run(arguments).await,
    }
}
