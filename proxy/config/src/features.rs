//! What was added to the configuration after the first release, and what a proxy that lacks it is sent instead.
//!
//! A new field is left out of a message while it is unused, and gets an entry in [`FEATURES`].

use std::sync::Arc;

use crate::{Change, Host, Name, Settings, Target, older_forms};

/// Only a proxy that has this one is sent its shares.
pub const CLUSTER_LIMITS: &str = "cluster-limits";
pub const TICKET_KEYS: &str = "ticket-keys";

/// A proxy announces these names, so one that has been released never changes.
pub static FEATURES: &[Feature] = &[
    Feature {
        name: "listener-owner-routes",
        fallback: Fallback::Omit(|target| {
            target.for_any_owner.then(|| Target { for_any_owner: false, ..target.clone() })
        }),
    },
    Feature {
        name: "trusted-headers",
        fallback: Fallback::Replace(|change| match change {
            Change::Settings(settings) if !settings.trusted_headers.is_empty() => {
                Some(Change::Settings(Arc::new(Settings { trusted_headers: Vec::new(), ..Settings::clone(settings) })))
            }
            _ => None,
        }),
    },
    Feature {
        name: "endpoint-differences",
        fallback: Fallback::Restate(|change| match change {
            Change::Endpoints(name, changes) => Some(Change::Backend(name.clone(), changes.result.clone())),
            _ => None,
        }),
    },
    Feature { name: "layer-4", fallback: Fallback::Replace(older_forms::without_layer_4) },
    Feature { name: "udp-ports", fallback: Fallback::Restate(older_forms::without_udp_port) },
    Feature {
        name: "listener-client-certificates",
        fallback: Fallback::Replace(older_forms::without_client_certificate),
    },
    // These two come before the guards, which they look at.
    Feature { name: "regex-conditions", fallback: Fallback::Replace(older_forms::without_regex_conditions) },
    Feature { name: "nginx-paths", fallback: Fallback::Replace(older_forms::with_plain_paths) },
    Feature {
        name: "route-guards",
        fallback: Fallback::Refuse(|target| target.policy.as_ref().is_some_and(|policy| policy.guards.is_some())),
    },
    Feature { name: "route-options", fallback: Fallback::Omit(older_forms::without_options) },
    Feature { name: "nginx-connections", fallback: Fallback::Replace(older_forms::with_plain_connections) },
    Feature { name: "set-timeouts", fallback: Fallback::Restate(older_forms::without_set_timeouts) },
    // First, so that a limit that is only being tried does not turn into one for each node.
    Feature { name: "dry-run", fallback: Fallback::Replace(older_forms::without_dry_run) },
    Feature { name: CLUSTER_LIMITS, fallback: Fallback::Replace(older_forms::with_limits_per_node) },
    Feature { name: "tracing", fallback: Fallback::Replace(older_forms::without_tracing) },
    Feature { name: TICKET_KEYS, fallback: Fallback::Unsent },
];

pub struct Feature {
    pub name: &'static str,
    pub fallback: Fallback,
}

/// Each function passes over what does not use its feature, with `None` or `false`.
pub enum Fallback {
    /// The route is served without the feature.
    Omit(fn(&Target) -> Option<Target>),
    /// The route answers 503. This is for whatever guards access.
    Refuse(fn(&Target) -> bool),
    /// For a feature that is not part of a route's target, such as a tenant's setting or a way to match.
    Replace(fn(&Change) -> Option<Change>),
    /// The same is said in another way. Nothing is lost, so nothing counts as using the feature.
    Restate(fn(&Change) -> Option<Change>),
    /// It is a message of its own, and no part of the configuration.
    Unsent,
}

/// Those that one proxy does not have.
#[derive(Clone, Default)]
pub struct MissingFeatures(Vec<&'static Feature>);

impl Feature {
    /// `None` when the change does not use this feature.
    fn remove_from(&self, change: &Change) -> Option<Change> {
        match self.fallback {
            Fallback::Replace(replace) | Fallback::Restate(replace) => replace(change),
            Fallback::Unsent => None,
            Fallback::Omit(_) | Fallback::Refuse(_) => {
                let Change::Host(key, Some(host)) = change else { return None };
                self.users(host).next()?;
                let mut host = Host::clone(host);
                for target in host.targets_mut() {
                    if let Some(substitute) = self.substitute(target) {
                        *target = substitute;
                    }
                }
                Some(Change::Host(key.clone(), Some(Arc::new(host))))
            }
        }
    }

    /// The objects whose routes use it, by their [`Target::source`], or else the part of the configuration that does.
    pub fn users_in(&self, change: &Change) -> Vec<Name> {
        match (&self.fallback, change) {
            (Fallback::Replace(replace), _) => Vec::from_iter(replace(change).map(|_| change.subject().into())),
            (_, Change::Host(_, Some(host))) => self.users(host).cloned().collect(),
            _ => Vec::new(),
        }
    }

    fn users<'a>(&self, host: &'a Host) -> impl Iterator<Item = &'a Name> {
        host.targets().filter(|target| self.substitute(target).is_some()).map(|target| &target.source)
    }

    fn substitute(&self, target: &Target) -> Option<Target> {
        match self.fallback {
            Fallback::Omit(omit) => omit(target),
            Fallback::Refuse(is_used) => is_used(target).then(|| Target::refusing(target.source.clone())),
            Fallback::Replace(_) | Fallback::Restate(_) | Fallback::Unsent => None,
        }
    }
}

impl MissingFeatures {
    /// Names that this build does not know are a newer proxy's, and do not matter.
    pub fn new(announced: &[String]) -> Self {
        Self::among(FEATURES, announced)
    }

    fn among(known: &'static [Feature], announced: &[String]) -> Self {
        Self(known.iter().filter(|feature| !announced.iter().any(|name| name == feature.name)).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|feature| feature.name)
    }

    pub fn contains(&self, feature: &str) -> bool {
        self.names().any(|name| name == feature)
    }

    /// The change in a form that the proxy understands.
    pub fn adapt(&self, change: Change) -> Change {
        self.0.iter().fold(change, |change, feature| feature.remove_from(&change).unwrap_or(change))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Action, HostKey, HostPattern, PathMatch, Route, Site, Tenant};

    static SAMPLES: &[Feature] = &[
        Feature {
            name: "profiles",
            fallback: Fallback::Omit(|it| it.profile.is_some().then(|| Target { profile: None, ..it.clone() })),
        },
        Feature { name: "guard", fallback: Fallback::Refuse(|target| target.policy.is_some()) },
        Feature {
            name: "weights",
            fallback: Fallback::Replace(|change| match change {
                Change::Tenant(name, Some(tenant)) if tenant.weight != 100 => {
                    Some(Change::Tenant(name.clone(), Some(Arc::default())))
                }
                _ => None,
            }),
        },
    ];

    fn forward(source: &str) -> Target {
        Target { action: Action::Forward("web".into()), ..Target::refusing(source.into()) }
    }

    /// The last is the default backend.
    fn host([first, second, last]: [Target; 3]) -> Change {
        let route = |target| Route { path: "/".into(), matching: PathMatch::Prefix, target, conditions: None };
        let site = Site { routes: [route(first), route(second)].into(), fallback: Some(last), ..Site::new("a".into()) };
        Change::Host(HostKey::main(HostPattern::Any), Some(Arc::new(Host { sites: [site].into(), ..Host::default() })))
    }

    #[test]
    fn only_what_uses_a_missing_feature_differs_and_a_guard_closes() {
        let tuned = Target { profile: Some("slow".into()), ..forward("tuned") };
        let guarded = Target { policy: Some(Arc::default()), ..forward("guarded") };
        let whole = host([forward("plain"), tuned.clone(), guarded.clone()]);
        let closed = Target::refusing("guarded".into());
        for (announced, expected) in [
            (&["profiles", "guard", "newer"][..], whole.clone()),
            (&["profiles"], host([forward("plain"), tuned, closed.clone()])),
            (&["guard"], host([forward("plain"), forward("tuned"), guarded])),
            (&[], host([forward("plain"), forward("tuned"), closed])),
        ] {
            let announced: Vec<_> = announced.iter().map(|name| name.to_string()).collect();
            assert_eq!(MissingFeatures::among(SAMPLES, &announced).adapt(whole.clone()), expected, "{announced:?}");
        }
        let users: Vec<_> = SAMPLES.iter().map(|feature| feature.users_in(&whole).join(",")).collect();
        assert_eq!(users, ["tuned", "guarded", ""]);
    }

    #[test]
    fn a_feature_outside_routes_replaces_its_own_part() {
        let tenant = |weight| Change::Tenant("policy/a".into(), Some(Arc::new(Tenant { weight, ..Tenant::default() })));
        assert_eq!(MissingFeatures::among(SAMPLES, &[]).adapt(tenant(7)), tenant(100));
        assert_eq!(SAMPLES[2].users_in(&tenant(7)).join(","), "tenant policy/a");
    }
}
