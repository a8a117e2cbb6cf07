//! The hostnames that policies reserve.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evenkeel_config::{Grant, HostPattern, Name, WildcardDepth, path};
use evenkeel_crds::{FullTenantPolicySpec, Hostname};

use crate::decode::{Problem, Reason};
use crate::index::Index;
use crate::tenancy::TenantId;

#[derive(Default)]
pub(crate) struct Grants {
    requests: Index<HostPattern, GrantRequest>,
}

/// Sorted so that, of those for one prefix, the winner comes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct GrantRequest {
    /// With no trailing slash, so it is also its own match key.
    prefix: String,
    priority: Reverse<i32>,
    policy: Name,
}

/// The grants that bear on the routes of one host pattern: for each granted pattern, most specific first, by prefix.
pub(crate) struct ApplicableGrants(Vec<BTreeMap<Vec<u8>, TenantId>>);

fn requests_of(policy: &Name, spec: &FullTenantPolicySpec) -> BTreeSet<(HostPattern, GrantRequest)> {
    let mut requests = BTreeSet::new();
    for hostname in spec.hostnames.iter().flatten() {
        let pattern = pattern_of(hostname);
        for prefix in hostname.path_prefixes.as_deref().unwrap_or(&[String::new()]) {
            let (prefix, priority) = (prefix.trim_end_matches('/').to_owned(), Reverse(spec.priority.unwrap_or(0)));
            requests.insert((pattern.clone(), GrantRequest { prefix, priority, policy: policy.clone() }));
        }
    }
    requests
}

fn pattern_of(Hostname { name, .. }: &Hostname) -> HostPattern {
    name.strip_prefix("*.").map_or_else(|| HostPattern::Exact(name.as_str().into()), at_any_depth)
}

fn at_any_depth(suffix: &str) -> HostPattern {
    HostPattern::Wildcard { suffix: suffix.into(), depth: WildcardDepth::AnyLabels }
}

/// The patterns whose grant would cover every name of `pattern`, most specific first.
pub(crate) fn covering(pattern: &HostPattern) -> Vec<HostPattern> {
    let (own, name) = match pattern {
        HostPattern::Exact(name) => (pattern.clone(), name),
        HostPattern::Wildcard { suffix, .. } => (at_any_depth(suffix), suffix),
        HostPattern::Any => return Vec::new(),
    };
    [own].into_iter().chain(name.match_indices('.').map(|(dot, _)| at_any_depth(&name[dot + 1..]))).collect()
}

impl Grants {
    /// Returns the patterns whose grants may have changed.
    pub(crate) fn set_policy(
        &mut self,
        name: &Name,
        old: Option<&Arc<FullTenantPolicySpec>>,
        new: Option<&Arc<FullTenantPolicySpec>>,
    ) -> BTreeSet<HostPattern> {
        let [old, new] = [old, new].map(|spec| spec.map(|spec| requests_of(name, spec)).unwrap_or_default());
        let apply = |entry: &(HostPattern, GrantRequest)| {
            self.requests.set(&entry.0, &entry.1, new.contains(entry));
            entry.0.clone()
        };
        old.symmetric_difference(&new).map(apply).collect()
    }

    pub(crate) fn requesters(&self, pattern: &HostPattern) -> impl Iterator<Item = &Name> {
        self.requests.get(pattern).map(|request| &request.policy)
    }

    /// Those made for just this pattern.
    pub(crate) fn of(&self, pattern: &HostPattern) -> Vec<Grant> {
        let grant = |request: &GrantRequest| Grant {
            tenant: TenantId::Policy(request.policy.clone()).name(),
            path_prefix: if request.prefix.is_empty() { "/".to_owned() } else { request.prefix.clone() },
        };
        self.winners(pattern).map(grant).collect()
    }

    /// It ends at the first grant of a whole name, since no broader one could apply.
    pub(crate) fn applicable_to(&self, pattern: &HostPattern) -> ApplicableGrants {
        let mut levels = Vec::<BTreeMap<_, _>>::new();
        for pattern in covering(pattern).iter().filter(|pattern| self.requests.contains(pattern)) {
            let entry = |request: &GrantRequest| {
                (request.prefix.clone().into_bytes(), TenantId::Policy(request.policy.clone()))
            };
            levels.push(self.winners(pattern).map(entry).collect());
            if levels.last().is_some_and(|level| level.contains_key(&b""[..])) {
                break;
            }
        }
        ApplicableGrants(levels)
    }

    /// Each with its path prefix, unless it is of the whole name.
    pub(crate) fn won_by(&self, policy: &Name, spec: &FullTenantPolicySpec) -> Vec<(HostPattern, Option<String>)> {
        let won =
            requests_of(policy, spec).into_iter().filter(|(pattern, it)| self.winners(pattern).any(|won| won == it));
        won.map(|(pattern, request)| (pattern, Some(request.prefix).filter(|prefix| !prefix.is_empty()))).collect()
    }

    pub(crate) fn conflict_of(&self, policy: &Name, spec: &FullTenantPolicySpec) -> Option<Problem> {
        let lost = requests_of(policy, spec).into_iter().filter_map(|(pattern, request)| {
            let winner = self.winners(&pattern).find(|winner| winner.prefix == request.prefix)?;
            (winner.policy != *policy)
                .then(|| (format!("{pattern}{} belongs to {}", request.prefix, winner.policy), pattern))
        });
        let (lost, patterns): (Vec<_>, Vec<_>) = lost.unzip();
        let first = patterns.first()?;
        let index = spec.hostnames.iter().flatten().position(|hostname| pattern_of(hostname) == *first)?;
        let why = format!("another TenantPolicy ranks higher: {}", lost.join(", "));
        Some(Reason::HostTaken.because(why).at(format!("spec.hostnames[{index}].name")))
    }

    fn winners(&self, pattern: &HostPattern) -> impl Iterator<Item = &GrantRequest> {
        let mut last = None;
        self.requests.get(pattern).filter(move |request| last.replace(&request.prefix) != Some(&request.prefix))
    }
}

impl ApplicableGrants {
    pub(crate) fn grantee(&self, key: &[u8]) -> Option<&TenantId> {
        self.0.iter().find_map(|level| path::prefixes(key).find_map(|prefix| level.get(prefix)))
    }

    /// Of any part of the name.
    pub(crate) fn grantees(&self) -> impl Iterator<Item = &TenantId> {
        self.0.iter().flat_map(BTreeMap::values)
    }
}
