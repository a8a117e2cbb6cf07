//! Which classes and namespaces are this install's, in a cluster that may have several.
//!
//! Each install's chart makes an IngressClass, so those are the register of installs. The oldest has its controller name.

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_config::Name;
use evenkeel_crds::NamespaceSelector;

use crate::decode::{CONTROLLER, Class, GatewayClass, Problem, Reason};
use crate::tenancy::Tenancy;

#[derive(Clone, Debug)]
pub struct InstallRules {
    pub controller: Name,
    /// `None` outside a chart.
    pub identity: Option<InstallIdentity>,
    /// With none, every namespace may use it.
    pub namespaces: Option<NamespaceSelector>,
}

#[derive(Clone, Debug)]
pub struct InstallIdentity {
    pub name: Name,
    pub class: Name,
    /// It is always selected.
    pub namespace: Name,
}

/// The installs that serve, as the IngressClasses show them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Installs {
    pub names: BTreeSet<Name>,
    /// The IngressClass of the install that has this one's controller name.
    pub rival_class: Option<Name>,
}

impl Default for InstallRules {
    fn default() -> Self {
        Self { controller: CONTROLLER.into(), identity: None, namespaces: None }
    }
}

impl InstallRules {
    /// Two installs with one controller name must not serve each other's classes, whichever of them is in the right.
    pub(crate) fn has_class(&self, name: &Name, class: &Class) -> bool {
        let is_anothers = self.identity.is_some() && class.install.is_some() && !self.has_made(name, class);
        *class.controller == *self.controller && !is_anothers
    }

    fn has_made(&self, name: &Name, class: &Class) -> bool {
        self.identity.as_ref().is_some_and(|own| own.class == *name || class.install.as_ref() == Some(&own.name))
    }

    pub(crate) fn installs_among(&self, classes: &BTreeMap<Name, Class>) -> Installs {
        let Some(own) = &self.identity else { return Installs::default() };
        let mut made: Vec<_> =
            classes.iter().filter(|(name, it)| it.is_from_chart || self.has_made(name, it)).collect();
        made.sort_by_key(|(_, class)| class.created);
        let (mut controllers, mut installs) = (BTreeSet::new(), Installs::default());
        for (name, class) in made.into_iter().filter(|(_, class)| controllers.insert(&class.controller)) {
            if self.has_made(name, class) {
                installs.names.insert(own.name.clone());
                continue;
            }
            installs.names.extend(class.install.clone());
            if *class.controller == *self.controller {
                installs.rival_class = Some(name.clone());
            }
        }
        installs
    }

    pub(crate) fn controls(&self, class: &GatewayClass) -> bool {
        *class.controller == *self.controller
    }

    /// A namespace that is not known is not selected.
    pub(crate) fn refusal_of(&self, namespace: &Name, tenancy: &Tenancy) -> Option<Problem> {
        let selector = self.namespaces.as_ref()?;
        let is_own = self.identity.as_ref().is_some_and(|own| own.namespace == *namespace);
        let is_selected = is_own || tenancy.known_labels_of(namespace).is_some_and(|labels| selector.matches(labels));
        (!is_selected).then(|| {
            let why = format!("it is not served, because {} is not for the namespace {namespace}", self.controller);
            Reason::NamespaceNotSelected.because(why).at("metadata.namespace")
        })
    }
}
