//! Reaches a cluster as kubectl would, with the caller's own rights.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};

/// The client sets no limit of its own on a silent API server.
const API_TIME: Duration = Duration::from_secs(30);
const USUAL_NAMESPACE: &str = "evenkeel-system";

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Access {
    /// The kubeconfig file. By default $KUBECONFIG or ~/.kube/config, or in a pod its ServiceAccount.
    #[arg(long, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use.
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Where Evenkeel is installed. By default it is looked for in evenkeel-system, and then everywhere.
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
}

impl Access {
    /// For the flags of a command that take the cluster's place.
    pub(crate) const FLAGS: [&str; 3] = ["kubeconfig", "context", "namespace"];

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub(crate) async fn connect(&self) -> Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = async {
            anyhow::Ok(match (&self.kubeconfig, &self.context) {
                (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
                (None, Some(_)) => Config::from_kubeconfig(&options).await?,
                (None, None) => Config::infer().await?,
            })
        };
        let config = config.await.context("cannot find a cluster; set KUBECONFIG or give --kubeconfig")?;
        Client::try_from(config).context("cannot use the kubeconfig")
    }

    /// The installation's objects that have a label. There is at least one.
    pub(crate) async fn find<K>(&self, client: &Client, selector: &str) -> Result<Vec<K>>
    where
        K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
        K: Clone + std::fmt::Debug + serde::de::DeserializeOwned,
    {
        let (what, params) = (K::plural(&()), kube::api::ListParams::default().labels(selector));
        let namespace = self.namespace.as_deref().unwrap_or(USUAL_NAMESPACE);
        let near = with_timeout(Api::<K>::namespaced(client.clone(), namespace).list(&params)).await;
        let mut found = near.with_context(|| format!("cannot list {what} in {namespace}"))?.items;
        if found.is_empty() && self.namespace.is_none() {
            let far = with_timeout(Api::<K>::all(client.clone()).list(&params)).await;
            found = far.with_context(|| format!("Evenkeel is not in {namespace}; say where with --namespace"))?.items;
        }
        let place = self.namespace.as_deref().unwrap_or("any namespace");
        anyhow::ensure!(!found.is_empty(), "there are no {what} with the label {selector} in {place}");
        Ok(found)
    }
}

pub(crate) async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    tokio::time::timeout(API_TIME, request).await.context("the API server did not answer")?.map_err(in_plain_words)
}

/// The client's own words for a refusal are a dump of the whole Status.
pub(crate) fn in_plain_words(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("{}", status.message.trim()),
        other => other.into(),
    }
}
