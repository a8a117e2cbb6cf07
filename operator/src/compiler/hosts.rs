//! Merges the Ingresses and routes that name one host. Within a tenant, the oldest gets each contested path.

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_config::{Grant, Host, HostKey, Name, Route, Site, Target};

use super::ownership::Ownership;
use super::served::{Served, Wish};
use super::tenancy::TenantId;
use super::verdicts::MAX_PROBLEMS;
use crate::objects::{Destination, ObjectId, Problem, Reason};

const MAX_ROUTES: usize = 5000;
/// A request may have to try each of a path's routes in turn.
const MAX_PER_PATH: usize = 256;
/// Of Gateway routes: one object's on all its hosts, and one tenant's on one host.
pub(super) const MAX_BYTES: usize = 4 << 20;
/// Of all tenants' on one host, which must fit in one message to a proxy.
const MAX_HOST_BYTES: usize = 16 << 20;
const MAX_KEY_PAIRS: usize = 8;

pub(super) type Losses = BTreeMap<ObjectId, Loss>;

/// What an object wanted of a host and did not get.
#[derive(Default)]
pub(super) struct Loss {
    pub(super) problems: Vec<Problem>,
    pub(super) is_total: bool,
}

/// `candidates` are in order of age. `None` when there is nothing to say about the host.
pub(super) fn compile(
    key: &HostKey,
    grants: Vec<Grant>,
    ownership: &Ownership<'_>,
    candidates: &[&Served],
) -> (Option<Host>, Losses) {
    let mut by_tenant = BTreeMap::<_, Vec<_>>::new();
    for (seniority, served) in (0..).zip(candidates) {
        by_tenant.entry(&served.party.tenant).or_default().push((seniority, *served));
    }
    let mut merge = Merge { key, ownership, losses: Losses::new(), bytes: 0 };
    // The room on the host goes to its claimant first, and then by age.
    let mut by_tenant = Vec::from_iter(by_tenant);
    by_tenant.sort_by_key(|(tenant, own)| (Some(*tenant) != ownership.claimant, own[0].0));
    let sites = by_tenant.into_iter().filter_map(|(tenant, own)| Some((tenant, merge.site(tenant, &own)?)));
    let sites = sites.collect::<BTreeMap<_, _>>().into_values().collect();
    let lodgers = ownership.lodgers.iter().map(|tenant| tenant.name()).collect();
    let host = Host { grants, claimant: ownership.claimant.map(TenantId::name), lodgers, sites };
    (Some(host).filter(|host| *host != Host::default()), merge.losses)
}

struct Merge<'a> {
    key: &'a HostKey,
    ownership: &'a Ownership<'a>,
    losses: Losses,
    bytes: usize,
}

impl Merge<'_> {
    fn site(&mut self, tenant: &TenantId, ranked: &[(u32, &Served)]) -> Option<Site> {
        let own: Vec<_> = ranked.iter().map(|(_, served)| *served).collect();
        let (routes, fallback, key_pairs) = (self.routes(ranked), self.fallback(&own), self.key_pairs(&own));
        let mut ingresses = own.iter().filter_map(|served| served.ingress());
        let prefers_https = ingresses.any(|ingress| ingress.tls_for(&self.key.pattern).next().is_some());
        let attachments = own.iter().filter_map(|served| served.attached()?.hosts.get(self.key));
        let secure = attachments.flat_map(|it| &it.listeners).filter(|(_, (_, over_tls))| *over_tls);
        let mut seen = BTreeSet::new();
        let listeners = secure.map(|(name, _)| name.clone()).filter(|name| seen.insert(name.clone())).collect();
        let is_used = !routes.is_empty()
            || fallback.is_some()
            || !key_pairs.is_empty()
            || prefers_https && self.ownership.has_part(tenant);
        let (tenant, routes) = (tenant.name(), routes.into());
        is_used.then_some(Site { tenant, routes, fallback, key_pairs, listeners, prefers_https })
    }

    fn routes(&mut self, own: &[(u32, &Served)]) -> Vec<Route> {
        let (pattern, start) = (&self.key.pattern, self.bytes);
        let (mut routes, mut taken, mut crowds) = (Vec::new(), BTreeMap::new(), BTreeMap::<_, usize>::new());
        let too_many = |what: String| Reason::TooManyRoutes.because(format!("{what}; the rest are not routed"));
        for (seniority, served) in own {
            let before = routes.len();
            for Wish { key, mut route } in served.wishes(self.key, *seniority) {
                // A lodger is admitted to the claimant's listeners, and cannot bring the name to others.
                if let (Some(conditions), Some(landlord)) =
                    (&mut route.conditions, self.ownership.landlord_of(served, key))
                {
                    let attachment = served.attached().and_then(|attached| attached.hosts.get(self.key));
                    conditions.listeners.retain(|name| attachment.is_some_and(|it| it.listeners[name].0 == *landlord));
                }
                // As it will be sent, since escapes can make text six times as long.
                let bytes =
                    if route.conditions.is_some() { serde_json::to_vec(&route).map_or(0, |it| it.len()) } else { 0 };
                let (path, is_plain) = ((key, route.matching), route.conditions.is_none());
                let crowd = crowds.entry(path).or_default();
                let refusal = if let Some(refusal) = self.ownership.refusal(served, key) {
                    refusal
                } else if route.conditions.as_ref().is_some_and(|conditions| conditions.listeners.is_empty()) {
                    Reason::HostTaken
                        .because(format!("host {pattern} is shared only on the listeners of the Gateway that has it"))
                } else if let Some(winner) = taken.get(&path).filter(|_| is_plain) {
                    Reason::PathTaken.because(format!("{pattern}{} is already routed by {winner}", route.path))
                } else if routes.len() == MAX_ROUTES {
                    too_many(format!("host {pattern} may have {MAX_ROUTES} paths"))
                } else if *crowd == MAX_PER_PATH {
                    too_many(format!("{pattern}{} may have {MAX_PER_PATH} matches", route.path))
                } else if bytes > 0 && (self.bytes - start + bytes > MAX_BYTES || self.bytes + bytes > MAX_HOST_BYTES) {
                    let [own, all] = [MAX_BYTES, MAX_HOST_BYTES].map(|bytes| bytes >> 20);
                    too_many(format!("host {pattern} may have {own} MiB of one tenant's rules, and {all} MiB in all"))
                } else {
                    taken.extend(is_plain.then_some((path, &served.id)));
                    (*crowd, self.bytes) = (*crowd + 1, self.bytes + bytes);
                    routes.push(route);
                    continue;
                };
                self.lose(served, refusal);
            }
            if let Some(loss) = self.losses.get_mut(&served.id) {
                loss.is_total = routes.len() == before;
            }
        }
        routes
    }

    fn fallback(&mut self, own: &[&Served]) -> Option<Target> {
        let (pattern, mut winner) = (&self.key.pattern, None::<(&Served, &Destination)>);
        for (served, ingress) in own.iter().filter_map(|served| Some((*served, served.ingress()?))) {
            let (asks, destination) = (ingress.routes(pattern), ingress.default_backend.as_ref());
            if !self.ownership.has_part(&served.party.tenant) {
                let refusal = served.keys_on(self.key).find_map(|key| self.ownership.refusal(served, key));
                refusal.into_iter().for_each(|refusal| self.lose(served, refusal));
            } else if let (Some((winner, _)), Some(_), true) = (winner, destination, asks) {
                let why = format!("host {pattern} has the default backend of {}", winner.id);
                self.lose(served, Reason::PathTaken.because(why));
            } else {
                winner = winner.or(destination.map(|destination| (served, destination)));
            }
        }
        winner.map(|(served, destination)| served.ingress_target(destination))
    }

    fn key_pairs(&mut self, own: &[&Served]) -> Vec<Name> {
        let (pattern, mut key_pairs) = (&self.key.pattern, Vec::<Name>::new());
        for served in own {
            let tls = served.ingress().into_iter().flat_map(|ingress| ingress.tls_for(pattern));
            for secret in tls.filter_map(|tls| tls.secret.as_ref()) {
                let name = served.id.name.sibling(secret).to_string().into();
                if let Some(holder) = self.ownership.other_holder(&served.party.tenant) {
                    let why =
                        format!("Secret {name} is not used for {pattern}, because {} holds that name", holder.name());
                    self.lose(served, Reason::CertificateRefused.because(why));
                } else if key_pairs.len() < MAX_KEY_PAIRS && !key_pairs.contains(&name) {
                    key_pairs.push(name);
                }
            }
        }
        key_pairs
    }

    fn lose(&mut self, served: &Served, problem: Problem) {
        let problems = &mut self.losses.entry(served.id.clone()).or_default().problems;
        if problems.len() < MAX_PROBLEMS && !problems.contains(&problem) {
            problems.push(problem);
        }
    }
}
