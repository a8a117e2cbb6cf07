//! The certificates that one tenant's Ingresses give a host.

use evenkeel_config::Name;

use super::Merge;
use crate::decode::{MAX_KEY_PAIRS, Reason};
use crate::route_object::RouteObject;

impl Merge<'_> {
    /// Those that are listed for the host itself come before those for a wildcard, and otherwise the oldest first.
    pub(super) fn key_pairs(&mut self, own: &[&RouteObject]) -> Vec<Name> {
        let pattern = &self.key.pattern;
        let mut offers = Vec::new();
        for served in own {
            for certificate in served.spec.certificates_for(pattern) {
                offers.extend(certificate.secret.as_ref().map(|secret| (*served, secret, certificate)));
            }
        }
        if offers.iter().any(|(served, ..)| !served.is_canary()) {
            offers.retain(|(served, ..)| !served.is_canary());
        }
        offers.sort_by_key(|(.., certificate)| certificate.is_by_wildcard(pattern));

        let mut key_pairs = Vec::<Name>::new();
        for (served, secret, certificate) in offers {
            let name = served.id.name.sibling(secret).to_string().into();
            let unused = |why: String| format!("Secret {name} is not used for {pattern}, because {why}");
            if let Some(holder) = self.ownership.other_holder(&served.claimer.tenant) {
                let why = |holder: &str| unused(format!("{holder} holds that name"));
                self.reject(served, Reason::CertificateRefused.because_of(&holder.name(), why).at(&certificate.field));
            } else if key_pairs.contains(&name) {
                continue;
            } else if key_pairs.len() == MAX_KEY_PAIRS {
                let why = format!("a tenant may give a host {MAX_KEY_PAIRS} certificates");
                self.reject(served, Reason::TooManyCertificates.because(unused(why)).at(&certificate.field));
            } else {
                key_pairs.push(name);
            }
        }
        key_pairs
    }
}
