//! Does the slow part of each change once, so that the workers have only to swap it in.

use std::sync::Arc;

use evenkeel_config::{Change, KeyPair};

use crate::backend::Blueprint;
use crate::headers::StripSets;
use crate::router::Site;
use crate::tls::Identities;
use crate::worker::Update;

/// `None` when the workers should keep what they have.
pub(super) fn prepare(change: Change, identities: &Identities) -> Option<Update> {
    Some(match change {
        Change::Settings(settings) => Update::Settings(settings.clone(), Arc::new(StripSets::new(&settings.strip))),
        Change::Tenant(name, tenant) => {
            Update::Tenant(name, tenant.map(|tenant| (tenant.clone(), Arc::new(StripSets::new(&tenant.strip)))))
        }
        Change::Profile(name, profile) => Update::Profile(name, profile.as_deref().copied()),
        Change::Host(key, host) => Update::Site(key, host.map(|host| Arc::new(Site::new(host)))),
        Change::Backend(name, backend) => {
            // One that cannot be verified as asked gets no requests.
            let blueprint = backend.and_then(|backend| usable(&name, Blueprint::new(&backend)));
            Update::Backend(name, blueprint.map(Arc::new))
        }
        Change::KeyPair(name, pair) => match pair.as_deref() {
            None => Update::Identity(name, None),
            Some(KeyPair::Broken) => return None,
            Some(KeyPair::Pem { chain, key }) => {
                let identity = usable(&name, identities.load(chain, key))?;
                Update::Identity(name, Some(identity))
            }
        },
    })
}

fn usable<T>(name: &str, built: anyhow::Result<T>) -> Option<T> {
    built.inspect_err(|error| tracing::warn!(name, "cannot be used: {error:#}")).ok()
}
