//! Compares what the operator may do with what it needs. A right that is gone is otherwise missed only when it is next
//! used, which may be at a restart.

use anyhow::Result;
use evenkeel_compiler::decode::Kind;
use k8s_openapi::api::authorization::v1::{ResourceRule, SelfSubjectRulesReview, SelfSubjectRulesReviewSpec};
use kube::Api;
use kube::api::PostParams;

use super::Arguments;
use super::api::{ApiServer, call};

struct Right {
    verb: &'static str,
    group: String,
    resource: String,
    /// The one object that it is needed for.
    name: Option<String>,
}

/// Those of the ClusterRole, in words. `None` where the cluster cannot list them, as when a webhook decides.
pub(super) async fn missing(api: &ApiServer, arguments: &Arguments) -> Result<Option<Vec<String>>> {
    let spec = SelfSubjectRulesReviewSpec { namespace: Some(api.namespace.clone()) };
    let review = SelfSubjectRulesReview { spec, ..SelfSubjectRulesReview::default() };
    let review = call(Api::all(api.client.clone()).create(&PostParams::default(), &review)).await?;
    let Some(status) = review.status else { return Ok(None) };
    let is_missing = |right: &Right| !status.resource_rules.iter().any(|rule| right.is_granted_by(rule));
    let missing = needed(api, arguments).into_iter().filter(is_missing);
    let missing: Vec<_> = missing.map(|right| format!("{} {}", right.verb, right.resource)).collect();
    Ok((missing.is_empty() || !status.incomplete).then_some(missing))
}

fn needed(api: &ApiServer, arguments: &Arguments) -> Vec<Right> {
    let mut rights = Vec::new();
    let mut need = |verbs: &[&'static str], group: &str, resource: &str, name: Option<&String>| {
        let right = |verb| Right { verb, group: group.to_owned(), resource: resource.to_owned(), name: name.cloned() };
        rights.extend(verbs.iter().copied().map(right));
    };
    for kind in Kind::ALL.into_iter().filter(|kind| api.health.is_defined(&kind.resource().plural)) {
        let (group, plural) = (kind.resource().group, kind.resource().plural);
        need(&["list", "watch"], &group, &plural, None);
        if kind.has_status() {
            need(&["patch"], &group, &format!("{plural}/status"), None);
        }
        if kind == Kind::GatewayClass && arguments.gateway_class.is_some() {
            need(&["create", "patch"], &group, &plural, arguments.gateway_class.as_ref());
        }
    }
    need(&["get"], "", "secrets", None);
    need(&["get"], "", "configmaps", None);
    need(&["create", "patch"], "events.k8s.io", "events", None);
    need(&["create"], "authentication.k8s.io", "tokenreviews", None);
    need(&["create", "get", "patch"], "evenkeel.io", "hostnameclaimsets", None);
    let verbs = ["create", "delete", "list", "patch", "watch"];
    need(&verbs, "evenkeel.io", "appliedtenantpolicies", Some(&arguments.name_prefix));
    need(&["create", "get", "patch"], "evenkeel.io", "operatorstatuses", Some(&arguments.name_prefix));
    rights
}

impl Right {
    fn is_granted_by(&self, rule: &ResourceRule) -> bool {
        let has = |list: &[String], wanted: &str| list.iter().any(|item| item == "*" || item == wanted);
        let resources = rule.resources.as_deref().unwrap_or_default();
        let of_any_kind = self.resource.split_once('/').map(|(_, subresource)| format!("*/{subresource}"));
        let names = rule.resource_names.as_deref().unwrap_or_default();
        has(&rule.verbs, self.verb)
            && has(rule.api_groups.as_deref().unwrap_or_default(), &self.group)
            && (has(resources, &self.resource) || of_any_kind.is_some_and(|wildcard| resources.contains(&wildcard)))
            && (names.is_empty() || self.name.as_ref().is_some_and(|name| names.contains(name)))
    }
}
