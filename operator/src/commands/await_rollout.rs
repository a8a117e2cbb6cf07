//! `evenkeel await-rollout`: what the chart's rollout Deployment runs before it turns ready.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use kube::{Api, Client};

use super::access::with_timeout;
use crate::controller::rollout::outstanding;
use crate::output::causes;

const CHECK_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The namespace of the release.
    #[arg(long, value_name = "NAME")]
    namespace: String,
    /// The Deployment that says what to wait for.
    #[arg(long, value_name = "NAME")]
    deployment: String,
    /// The proxies' DaemonSet.
    #[arg(long, value_name = "NAME")]
    daemon_set: String,
}

pub(crate) async fn run(arguments: Arguments) -> Result<()> {
    let client = Client::try_default().await.context("cannot find a cluster")?;
    // As a container's first process, it would otherwise ignore SIGTERM.
    let stop = evenkeel_proxy::termination()?;
    let wait = async {
        let mut logged = String::new();
        while let Some(reason) = check(&client, &arguments).await.unwrap_or_else(|error| Some(causes(&error))) {
            if reason != logged {
                tracing::info!("waiting: {reason}");
                logged = reason;
            }
            tokio::time::sleep(CHECK_EVERY).await;
        }
        tracing::info!("the proxies have rolled out");
    };
    tokio::select! {
        () = wait => Ok(()),
        () = stop => anyhow::bail!("stopped before the proxies had rolled out"),
    }
}

async fn check(client: &Client, Arguments { namespace, deployment, daemon_set }: &Arguments) -> Result<Option<String>> {
    let deployment = with_timeout(Api::<Deployment>::namespaced(client.clone(), namespace).get(deployment)).await?;
    let daemon_set = with_timeout(Api::<DaemonSet>::namespaced(client.clone(), namespace).get(daemon_set)).await?;
    Ok(outstanding(&deployment, &daemon_set))
}
