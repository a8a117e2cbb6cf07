//! `evenkeel`: the operator, and the commands for people.

mod commands;
mod controller;
mod flags;
mod manifests;
mod metrics;
mod output;
mod resolver;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use evenkeel_proxy::{start_logging, termination};

use self::commands::{await_rollout, check, clear_status, explain, migrate, run, top};

const AFTER_HELP: &str = "\
Examples:
  evenkeel check -f manifests/             Would these be served as written?
  evenkeel explain https://shop.test/cart  Where does this request go, and on what terms?
  evenkeel top                             Which tenant is noisy?
  evenkeel run -f examples/local.yaml      Try it with no cluster

Environment:
  EVENKEEL_LOG         How much `operator` and `run` log: error, warn, info (the default) or debug
  EVENKEEL_LOG_FORMAT  text (the default) or json
  KUBECONFIG           Where `top` and `explain` find the cluster, as for kubectl
  NO_COLOR             Set it for output with no colour";

const COMPLETION_EXAMPLES: &str = "\
Examples:
  source <(evenkeel completions bash)
  evenkeel completions zsh > \"${fpath[1]}/_evenkeel\"
  evenkeel completions fish > ~/.config/fish/completions/evenkeel.fish";

/// A Kubernetes ingress proxy that many tenants can share without feeling each other.
#[derive(Parser)]
#[command(name = "evenkeel", version, after_help = AFTER_HELP)]
enum Command {
    /// Give the operator's verdict on manifest files, with no cluster.
    Check(check::Arguments),
    /// Show a request's route, tenant, endpoints, budget and timeouts, and where each came from.
    Explain(explain::Arguments),
    /// Tell how each Ingress of ingress-nginx would fare on Evenkeel, before anything is installed.
    Migrate(migrate::Arguments),
    /// Watch what each tenant and each worker uses, across all nodes.
    Top(top::Arguments),
    /// Run a proxy from manifest files, with no cluster, and reload them when they change.
    Run(run::Arguments),
    /// Run the operator. The Helm chart does this.
    Operator(controller::Arguments),
    /// After an uninstall, mark policies and Gateways as no longer programmed. `helm uninstall` does this.
    ClearStatus(clear_status::Arguments),
    /// Wait until the proxies have rolled out. The chart's rollout pod begins with this.
    #[command(hide = true)]
    AwaitRollout(await_rollout::Arguments),
    /// Wait for SIGTERM. The chart's rollout pod goes on with this, since a Deployment's pod must not end.
    #[command(hide = true)]
    Idle,
    /// Print a script that completes these commands in a shell.
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions { shell: Shell },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Command::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {}", output::printable(&output::causes(&error)));
        ExitCode::FAILURE
    })
}

async fn run(command: Command) -> Result<ExitCode> {
    let _log = matches!(command, Command::Run(_) | Command::Operator(_) | Command::AwaitRollout(_))
        .then(start_logging)
        .transpose()?;
    match command {
        Command::Check(arguments) => return check::run(arguments),
        Command::Explain(arguments) => explain::run(arguments).await?,
        Command::Migrate(arguments) => return migrate::run(arguments).await,
        Command::Top(arguments) => top::run(arguments).await?,
        Command::Run(arguments) => run::run(arguments).await?,
        Command::Operator(arguments) => controller::run(arguments).await?,
        Command::ClearStatus(arguments) => clear_status::run(arguments).await?,
        Command::AwaitRollout(arguments) => await_rollout::run(arguments).await?,
        Command::Idle => termination()?.await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "evenkeel", &mut script);
            output::print(&String::from_utf8(script)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
