//! Which tenant each namespace belongs to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evenkeel_config::Name;
use evenkeel_crds::FullTenantPolicySpec;

use crate::decode::{Labels, Problem, Reason};
use crate::index::{Index, replace};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TenantId {
    Policy(Name),
    Namespace(Name),
}

#[derive(Default)]
pub(crate) struct Tenancy {
    pub(crate) policies: BTreeMap<Name, Arc<FullTenantPolicySpec>>,
    labels: BTreeMap<Name, Labels>,
    policies_listing: Index<Name, Name>,
    policies_with_selectors: BTreeSet<Name>,
    /// The policies that want each namespace, the winner first.
    contenders: BTreeMap<Name, Vec<Name>>,
    namespaces_wanted_by: Index<Name, Name>,
    stale_namespaces: BTreeSet<Name>,
    /// A namespace that these list has come or gone.
    stale_policies: BTreeSet<Name>,
}

pub(crate) struct Moves {
    /// These have a new tenant.
    pub(crate) namespaces: Vec<Name>,
    /// These have won or lost something.
    pub(crate) policies: Vec<Name>,
}

impl TenantId {
    pub(crate) fn name(&self) -> Name {
        match self {
            Self::Policy(name) => format!("policy/{name}").into(),
            Self::Namespace(name) => format!("namespace/{name}").into(),
        }
    }
}

impl Tenancy {
    pub(crate) fn set_namespace(&mut self, name: &Name, labels: Option<Labels>) {
        let exists = labels.is_some();
        if replace(&mut self.labels, name, labels).is_some() != exists {
            self.stale_policies.extend(self.policies_listing.get(name).cloned());
        }
        self.stale_namespaces.insert(name.clone());
    }

    pub(crate) fn set_policy(&mut self, name: &Name, new: Option<Arc<FullTenantPolicySpec>>) {
        let old = replace(&mut self.policies, name, new.clone());
        let claim = |spec: &Arc<FullTenantPolicySpec>| {
            (spec.namespaces.clone(), spec.namespace_selector.clone(), spec.priority)
        };
        if old.as_ref().map(claim) == new.as_ref().map(claim) {
            return;
        }
        for (spec, is_present) in [(&old, false), (&new, true)] {
            for namespace in spec.iter().flat_map(|spec| spec.namespaces.iter().flatten()) {
                let namespace = Name::from(namespace.as_str());
                self.policies_listing.set(&namespace, name, is_present);
                self.stale_namespaces.insert(namespace);
            }
        }
        self.stale_namespaces.extend(self.namespaces_wanted_by.get(name).cloned());
        self.policies_with_selectors.remove(name);
        if let Some(selector) = new.as_ref().and_then(|spec| spec.namespace_selector.as_ref()) {
            self.policies_with_selectors.insert(name.clone());
            let selected = self.labels.iter().filter(|(_, labels)| selector.matches(labels));
            self.stale_namespaces.extend(selected.map(|(namespace, _)| namespace.clone()));
        }
    }

    pub(crate) fn settle(&mut self) -> Moves {
        let policies = Vec::from_iter(std::mem::take(&mut self.stale_policies));
        let mut moves = Moves { namespaces: Vec::new(), policies };
        for namespace in std::mem::take(&mut self.stale_namespaces) {
            let new = self.rank_contenders(&namespace);
            let old = replace(&mut self.contenders, &namespace, Some(new.clone()).filter(|new| !new.is_empty()));
            let old = old.unwrap_or_default();
            if old == new {
                continue;
            }
            old.iter().for_each(|policy| self.namespaces_wanted_by.set(policy, &namespace, false));
            new.iter().for_each(|policy| self.namespaces_wanted_by.set(policy, &namespace, true));
            if old.first() != new.first() {
                moves.namespaces.push(namespace);
            }
            moves.policies.extend(old.into_iter().chain(new));
        }
        moves
    }

    pub(crate) fn tenant_of(&self, namespace: &Name) -> TenantId {
        self.winner(namespace).cloned().map_or_else(|| TenantId::Namespace(namespace.clone()), TenantId::Policy)
    }

    pub(crate) fn known_labels_of(&self, namespace: &Name) -> Option<&Labels> {
        self.labels.get(namespace)
    }

    pub(crate) fn labels_of(&self, namespace: &Name) -> &Labels {
        static NONE: Labels = Labels::new();
        self.labels.get(namespace).unwrap_or(&NONE)
    }

    /// Those that exist, and that it has won.
    pub(crate) fn namespaces_of(&self, policy: &Name) -> Vec<Name> {
        let is_its = |namespace: &&Name| self.labels.contains_key(*namespace) && self.winner(namespace) == Some(policy);
        self.namespaces_wanted_by.get(policy).filter(is_its).cloned().collect()
    }

    pub(crate) fn missing_namespaces(&self, policy: &Name) -> Option<Problem> {
        let missing = self.namespaces_wanted_by.get(policy).filter(|namespace| !self.labels.contains_key(*namespace));
        let missing: Vec<_> = missing.cloned().collect();
        let field = self.field_of(policy, missing.first()?);
        Some(
            Reason::NamespaceNotFound
                .because(format!("it lists namespaces that do not exist: {}", missing.join(", ")))
                .at(field),
        )
    }

    pub(crate) fn conflict_of(&self, policy: &Name) -> Option<Problem> {
        let lost = self
            .namespaces_wanted_by
            .get(policy)
            .filter_map(|namespace| Some((namespace, self.winner(namespace).filter(|winner| *winner != policy)?)));
        let lost: Vec<_> = lost.collect();
        let field = self.field_of(policy, lost.first()?.0);
        let lost: Vec<_> = lost.iter().map(|(namespace, winner)| format!("{namespace} belongs to {winner}")).collect();
        Some(
            Reason::NamespaceTaken.because(format!("another TenantPolicy ranks higher: {}", lost.join(", "))).at(field),
        )
    }

    /// The one by which a policy wants a namespace.
    fn field_of(&self, policy: &Name, namespace: &str) -> String {
        let listed = self.policies[policy].namespaces.iter().flatten().position(|name| name == namespace);
        listed.map_or_else(|| "spec.namespaceSelector".to_owned(), |index| format!("spec.namespaces[{index}]"))
    }

    fn winner(&self, namespace: &Name) -> Option<&Name> {
        self.contenders.get(namespace)?.first()
    }

    /// By priority, then listed before selected, then name.
    fn rank_contenders(&self, namespace: &Name) -> Vec<Name> {
        let listing: BTreeSet<_> = self.policies_listing.get(namespace).collect();
        let selects = |policy: &&Name| {
            let selector = self.policies[*policy].namespace_selector.as_ref();
            selector.zip(self.labels.get(namespace)).is_some_and(|(selector, labels)| selector.matches(labels))
        };
        let selecting = self.policies_with_selectors.iter().filter(|policy| !listing.contains(policy)).filter(selects);
        let mut ranked: Vec<_> = listing.iter().copied().chain(selecting).cloned().collect();
        // The sort is stable, and they are already in the order of the other two rules.
        ranked.sort_by_key(|policy| Reverse(self.policies[policy].priority.unwrap_or(0)));
        ranked
    }
}
