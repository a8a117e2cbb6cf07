//! What an installed operator compiles with, besides the objects, for a command that must come to the same result.

use anyhow::{Context, Result, anyhow};
use clap::{Args, FromArgMatches};
use evenkeel_compiler::{Claims, Rules};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Client, ResourceExt};

use super::{Arguments, claims};

pub(crate) async fn rules_and_claims(client: &Client, operator: &Deployment) -> Result<(Rules, Claims)> {
    let arguments = arguments_of(operator).with_context(|| {
        format!("cannot read the flags of Deployment {}; use the evenkeel of its version", operator.name_any())
    })?;
    let claims = claims::load(client, &arguments).await.context("cannot read the claims on hostnames")?;
    Ok((arguments.rules(), claims.claims()))
}

fn arguments_of(operator: &Deployment) -> Result<Arguments> {
    let pod = operator.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
    let mut lines = pod.into_iter().flat_map(|pod| &pod.containers).filter_map(|container| container.args.clone());
    let mut words = lines.find(|words| words.first().is_some_and(|word| word == "operator")).context("it has none")?;
    // Its pods take these from their environment.
    words.extend([format!("--namespace={}", operator.namespace().unwrap_or_default()), "--pod-name=".to_owned()]);
    let matches = Arguments::augment_args(clap::Command::new("operator")).try_get_matches_from(words);
    let first_line = |error: clap::Error| anyhow!("{}", error.to_string().lines().next().unwrap_or_default());
    matches.and_then(|matches| Arguments::from_arg_matches(&matches)).map_err(first_line)
}
