//! `evenkeel operator`: while it holds the Lease, it compiles the cluster's objects and feeds the proxies.

mod api;
mod applied;
mod authentication;
mod claims;
mod conditions;
mod daemonset;
mod draining;
mod endpoints;
mod events;
mod fetcher;
mod fleet;
mod gateway_classes;
mod gateway_features;
mod gateway_status;
mod health;
mod identity;
mod inputs;
pub(crate) mod installed;
mod last_good;
mod leader;
mod lease;
mod operator_status;
mod own_addresses;
mod publication;
mod reporter;
mod rights;
pub(crate) mod rollout;
mod server;
mod shares;
mod skew;
mod status_patch;
mod term;
mod watches;

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_compiler::{InstallIdentity, Rules};
use evenkeel_config::ListenPort;
use evenkeel_proxy::{SidePort, termination};
use kube::Client;
use tokio::net::TcpListener;

use self::lease::Candidate;
use crate::flags::{RuleFlags, TrafficFlags};
use crate::metrics::METRICS;

/// On each proxy pod. Its value is the name of the DaemonSet.
pub(crate) const PROXY_LABEL: &str = "evenkeel.io/proxy";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The namespace of the operator and the proxies.
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
    /// What to call itself in the Lease.
    #[arg(long, env = "POD_NAME")]
    pod_name: String,
    /// The start of the names of the chart's objects, such as NAME-proxy and NAME-operator.
    #[arg(long, value_name = "NAME", default_value = "evenkeel")]
    name_prefix: String,
    /// Where proxies connect.
    #[arg(long, value_name = "PORT", default_value_t = 9443)]
    stream_port: u16,
    /// Where to serve the operator's own Prometheus metrics.
    #[arg(long, value_name = "PORT", default_value_t = 9090)]
    metrics_port: u16,
    /// The IngressClass that the chart makes. By it, the operator tells its own install from others in the cluster.
    #[arg(long, value_name = "NAME")]
    ingress_class: Option<String>,
    /// Make a GatewayClass named as this IngressClass is, and NAME-own-address if Gateways may have Services.
    #[arg(long, value_name = "NAME")]
    gateway_class: Option<String>,
    /// The port by which a Gateway's listener asks for the proxies' own HTTP port.
    #[arg(long, value_name = "PORT", default_value_t = 80)]
    http_port: u16,
    /// The same for HTTPS. 0 means that they have none.
    #[arg(long, value_name = "PORT", default_value_t = 443)]
    https_port: u16,
    /// How long the API server keeps an Event. Those of lasting problems are renewed in half that.
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = clap::value_parser!(u32).range(1..))]
    event_ttl_seconds: u32,
    #[command(flatten)]
    publish: publication::Options,
    #[command(flatten)]
    traffic: TrafficFlags,
    #[command(flatten)]
    rules: RuleFlags,
    #[command(flatten)]
    own_addresses: own_addresses::Options,
}

impl Arguments {
    pub(crate) fn rules(&self) -> Rules {
        let mut rules = self.traffic.added_to(self.rules.rules());
        rules.knows_namespaces = true;
        rules.install.identity = self.ingress_class.as_deref().map(|class| InstallIdentity {
            name: self.name_prefix.as_str().into(),
            class: class.into(),
            namespace: self.namespace.as_str().into(),
        });
        let ports = [(self.http_port, ListenPort::Http), (self.https_port, ListenPort::Https)];
        rules.gateways.main_ports = Some(ports.into_iter().filter(|(port, _)| *port != 0).collect());
        rules.gateways.own_addresses = self.own_addresses.rules(&self.namespace, &self.name_prefix);
        rules
    }

    fn event_lifetime(&self) -> Duration {
        Duration::from_secs(self.event_ttl_seconds.into())
    }

    /// The DaemonSet, the ConfigMap that describes and owns it, and its ServiceAccount.
    fn proxy_name(&self) -> String {
        format!("{}-proxy", self.name_prefix)
    }

    /// The Deployment that stands in for the DaemonSet in the release.
    fn rollout_name(&self) -> String {
        format!("{}-rollout", self.name_prefix)
    }

    /// The Lease, the Secret with the operator's key, and the ConfigMap with its certificate.
    fn operator_name(&self) -> String {
        format!("{}-operator", self.name_prefix)
    }
}

pub(crate) async fn run(arguments: Arguments) -> Result<()> {
    arguments.publish.check()?;
    let stop = termination()?;
    let client = Client::try_default().await.context("cannot find a cluster")?;
    let (listener, metrics) =
        (listen(arguments.stream_port).await?, SidePort::from(listen(arguments.metrics_port).await?));
    let scrapes = metrics.serve_metrics(async || {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &METRICS.cluster_registry())?;
        Ok(text)
    });

    let mut candidate = Candidate::new(client.clone(), &arguments);
    let serve = async {
        loop {
            let epoch =
                tokio::select! { epoch = candidate.acquire() => epoch, never = turn_away(&listener) => match never {} };
            tracing::info!(epoch, "leading");
            tokio::select! {
                () = candidate.hold() => {
                    tracing::warn!("lost the Lease");
                    METRICS.step_down();
                }
                Err(error) = term::lead(&client, &arguments, &listener, epoch) => return Err(error),
            }
        }
    };
    let outcome = tokio::select! { failure = serve => failure, () = stop => Ok(()), never = scrapes => match never {} };
    candidate.release().await;
    outcome
}

async fn listen(port: u16) -> Result<TcpListener> {
    let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Ok(listener) => Ok(listener),
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
    };
    listener.with_context(|| format!("cannot listen on port {port}"))
}

/// A proxy that reaches a standby tries again, and sooner or later the Service gives it the leader.
async fn turn_away(listener: &TcpListener) -> Infallible {
    loop {
        drop(server::accept(listener).await);
    }
}
