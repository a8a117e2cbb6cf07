//! Puts what RoutePolicies ask for into the rules of their target. A guard that cannot be put there closes the rule.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evenkeel_config::{AddressRule, BasicAuth, Compression, PathMatch};

use crate::decode::{
    Effect, HelperTask, Kind, Match, ObjectId, ObjectName, PolicySettings, PolicyTarget, Problem, Reason, RoutePolicy,
    RouteSpec, Rule, Secret, has_pattern_marks,
};
use crate::nginx::paths;
use crate::policies::Policies;
use crate::quota::json_length;

/// On one target, with a policy counted once for each section that it names.
const MAX_POLICIES: usize = 32;
const GUARDS: [&str; 3] = ["addresses", "basicAuth", "externalAuth"];
/// The others need requests.
const FOR_CONNECTIONS: [&str; 2] = ["addresses", "clientLimits"];
const GZIP_LEVEL: u8 = 5;
const BROTLI_LEVEL: u8 = 4;

/// What came of the policies on one target.
#[derive(Default, PartialEq)]
pub(crate) struct Applied {
    /// By policy and section.
    pub(crate) outcomes: BTreeMap<(ObjectName, Option<String>), Outcome>,
    /// The Secrets that they name.
    pub(crate) references: BTreeSet<ObjectId>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Outcome {
    /// Why it is not in force as it is written.
    pub(crate) refusal: Option<Problem>,
    pub(crate) unresolved: Option<Problem>,
    pub(crate) warning: Option<Problem>,
}

/// One policy, on all of its target or on one section.
struct Use<'a> {
    name: &'a ObjectName,
    /// With `None`, it is on every rule.
    section: Option<&'a str>,
    settings: Option<&'a PolicySettings>,
    passwords: Option<Arc<BasicAuth>>,
    closes: bool,
    bytes: usize,
    outcome: Outcome,
}

impl Policies<RoutePolicy> {
    /// `None` if the object has no policy, and is as it was.
    pub(crate) fn apply(
        &self,
        id: &ObjectId,
        spec: &mut Arc<RouteSpec>,
        secrets: &BTreeMap<ObjectName, Secret>,
    ) -> Option<Applied> {
        let targets = self.on(id).flat_map(|(name, policy)| {
            policy.targets.iter().filter(|target| target.id == *id).map(move |target| (name, policy, target))
        });
        let targets: Vec<_> = targets.collect();
        let spec = (!targets.is_empty()).then(|| Arc::make_mut(spec))?;
        let (mut applied, mut uses) = (Applied::default(), Vec::new());
        for (name, policy, target) in targets.iter().take(MAX_POLICIES) {
            uses.push(Use::new(name, policy, target, spec, secrets));
            let secret = policy.settings.as_ref().ok().and_then(|settings| settings.basic_auth.as_ref());
            applied.references.extend(secret.map(|(name, _)| Kind::Secret.id(name.clone())));
        }
        if let Some((name, ..)) = targets.get(MAX_POLICIES) {
            let refusal =
                Reason::Conflicted.because(format!("{id} may have {MAX_POLICIES} policies")).at("spec.targetRefs");
            let outcome = Outcome { refusal: Some(refusal), ..Outcome::default() };
            uses.push(Use { name, section: None, settings: None, passwords: None, closes: true, bytes: 0, outcome });
        }

        let mut culprits = BTreeSet::new();
        for rule in spec.rules.values_mut().flatten().chain(spec.default_rule.as_deref_mut()) {
            culprits.extend(apply_to_rule(id, rule, &mut uses));
        }
        for Use { name, outcome, .. } in culprits.into_iter().map(|index| &uses[index]) {
            let why = outcome.refusal.iter().map(|why| format!("it is closed, because of RoutePolicy {name}: {why}"));
            spec.problems.extend(why.map(|why| Problem {
                fix: "correct the RoutePolicy",
                ..Reason::GuardNotEnforced.because(why).at("spec")
            }));
        }
        for (index, (name, _, target)) in targets.into_iter().enumerate() {
            applied
                .outcomes
                .insert((name.clone(), target.section.clone()), uses[index.min(MAX_POLICIES)].outcome.clone());
        }
        Some(applied)
    }
}

/// Returns the place among `uses` of one that has closed it.
fn apply_to_rule(id: &ObjectId, rule: &mut Rule, uses: &mut [Use<'_>]) -> Option<usize> {
    // As cert-manager adds them to an Ingress. They are public by design.
    let is_challenge = |matched: &Match| matched.matching == PathMatch::Exact && paths::is_challenge(&matched.path);
    if id.kind == Kind::Ingress && !rule.matches.is_empty() && rule.matches.iter().all(is_challenge) {
        return None;
    }
    let is_relayed = rule.matches.iter().any(|matched| matched.matching == PathMatch::Connection);
    let mut order: Vec<_> =
        (0..uses.len()).filter(|it| uses[*it].section.is_none_or(|it| Some(it) == rule.name.as_deref())).collect();
    order.sort_by_key(|index| uses[*index].section.is_none());

    let (mut setters, mut culprit, was_guarded) = (BTreeMap::new(), None, rule.is_guarded);
    for index in order {
        let it = &mut uses[index];
        culprit = culprit.or(it.closes.then_some(index));
        for field in it.settings.filter(|_| !it.closes).into_iter().flat_map(PolicySettings::fields) {
            let (setter, section) = *setters.entry(field).or_insert((it.name, it.section));
            let done =
                match section {
                    // One for the rule itself takes the place of one for all.
                    Some(_) if it.section.is_none() => continue,
                    _ if setter != it.name => {
                        Err(Reason::Conflicted.because(format!("the older RoutePolicy {setter} sets {field} on {id}")))
                    }
                    _ if is_relayed && !FOR_CONNECTIONS.contains(&field) => Err(Reason::UnsupportedValue
                        .because(format!("{field} needs requests, and {id} relays connections"))),
                    _ => it.set(field, rule).map_err(|why| Reason::Conflicted.because(format!("{id} {why}"))),
                };
            rule.is_guarded |= GUARDS.contains(&field);
            if let Err(problem) = done {
                let problem = problem.at(format!("spec.{field}"));
                if GUARDS.contains(&field) {
                    (culprit, it.outcome.refusal) = (culprit.or(Some(index)), Some(problem));
                } else {
                    it.outcome.refusal.get_or_insert(problem);
                }
            }
        }
        rule.bytes += it.bytes;
    }
    if culprit.is_some() {
        (rule.effect, rule.policy, rule.helpers, rule.is_guarded) = (Effect::Closed, None, Vec::new(), true);
    }
    // A policy is about a path as Evenkeel reads it, unless its author may mean it as a pattern.
    rule.has_unknown_reach &=
        was_guarded || id.kind != Kind::Ingress || rule.matches.iter().all(|matched| has_pattern_marks(&matched.path));
    if let Some(options) =
        rule.policy.as_mut().and_then(|policy| policy.options.as_mut()).filter(|it| it.origin.namespace.is_empty())
    {
        let origin = &mut Arc::make_mut(options).origin;
        (origin.namespace, origin.ingress) = (id.name.namespace.clone(), id.name.name.clone());
    }
    culprit
}

impl<'a> Use<'a> {
    fn new(
        name: &'a ObjectName,
        policy: &'a RoutePolicy,
        target: &'a PolicyTarget,
        spec: &RouteSpec,
        secrets: &BTreeMap<ObjectName, Secret>,
    ) -> Self {
        let section =
            target.section.as_deref().filter(|section| spec.all_rules().any(|it| it.name.as_deref() == Some(section)));
        let mut it = Self {
            name,
            section,
            settings: None,
            passwords: None,
            closes: true,
            bytes: 0,
            outcome: Outcome::default(),
        };
        let settings = match &policy.settings {
            Ok(settings) => settings,
            Err(problem) => return Self { outcome: Outcome { refusal: Some(problem.clone()), ..it.outcome }, ..it },
        };
        let misplaced = match &target.section {
            Some(wanted) if section.is_none() => {
                Some(Reason::TargetNotFound.because(format!("{} has no rule named {wanted:?}", target.id)))
            }
            _ if spec.annotations.is_canary => Some(
                Reason::UnsupportedValue
                    .because(format!("{} is a canary, and so has the settings of its main Ingress", target.id)),
            ),
            _ => None,
        };
        if let Some(problem) = misplaced {
            (it.closes, it.outcome.refusal) = (settings.has_guards(), Some(problem.at("spec.targetRefs")));
            return it;
        }
        if let Some(Err(why)) =
            settings.basic_auth.as_ref().map(|(secret, realm)| it.read_passwords(secret, realm, secrets))
        {
            let problem =
                Problem { is_warning: false, ..Reason::SecretNotFound.because(why).at("spec.basicAuth.secretName") };
            (it.outcome.refusal, it.outcome.unresolved) =
                (Some(Problem { reason: Reason::Invalid, ..problem.clone() }), Some(problem));
            return it;
        }
        let auth = settings
            .external_auth
            .iter()
            .filter_map(|it| if let HelperTask::Authorize(auth) = &it.task { Some(auth) } else { None });
        let bytes = json_length(&(&settings.addresses, &it.passwords, &settings.client_limits, Vec::from_iter(auth)))
            + 2 * json_length(&settings.compression);
        Self { settings: Some(settings), closes: false, bytes, ..it }
    }

    fn read_passwords(
        &mut self,
        name: &ObjectName,
        realm: &str,
        secrets: &BTreeMap<ObjectName, Secret>,
    ) -> Result<(), String> {
        let secret = secrets.get(name).ok_or_else(|| format!("there is no Secret {name}"))?;
        if secret.is_unread {
            return Err(format!("the operator has not been able to read Secret {name} yet"));
        }
        let (users, unusable) = secret.passwords.users(name, secret.passwords.file.is_none())?;
        self.outcome.warning = (unusable > 0).then(|| {
            let why =
                format!("Secret {name} has {unusable} users who cannot sign in: Evenkeel cannot use their hashes");
            Problem {
                fix: "hash their passwords with htpasswd -B",
                ..Reason::IgnoredField.because(why).at("spec.basicAuth.secretName")
            }
        });
        self.passwords = Some(Arc::new(BasicAuth { realm: realm.to_owned(), users }));
        Ok(())
    }

    /// A guard never takes the place of one that the rule has. Any other setting does.
    fn set(&self, field: &str, rule: &mut Rule) -> Result<(), &'static str> {
        let Some(settings) = self.settings else { return Ok(()) };
        let asks_another = rule.helpers.iter().any(|helper| matches!(helper.task, HelperTask::Authorize(_)));
        let policy = rule.policy.get_or_insert_default();
        if GUARDS.contains(&field) && policy.guards_mut().any_will_do {
            return Err("has satisfy: any, by which another guard would stand in for this one");
        }
        match field {
            "addresses" => {
                let own = &mut policy.guards_mut().addresses;
                if own.iter().any(|rule| matches!(rule, AddressRule::Allow(_))) {
                    return Err("has an allow list of its own");
                }
                *own = own.iter().chain(settings.addresses.iter().flatten()).copied().collect();
            }
            "basicAuth" if policy.guards_mut().basic.is_some() => return Err("has passwords of its own"),
            "basicAuth" => policy.guards_mut().basic = self.passwords.clone(),
            "externalAuth" if asks_another || policy.guards_mut().external.is_some() => {
                return Err("has an authentication service of its own");
            }
            "externalAuth" => rule.helpers.extend(settings.external_auth.clone()),
            "errorPages" => rule.helpers.extend(settings.error_pages.clone()),
            "clientLimits" => policy.options_mut().client_limits = settings.client_limits.clone(),
            "hsts" => policy.options_mut().hsts = settings.hsts.clone(),
            _ => {
                let at = |level| settings.compression.clone().map(|it| Arc::new(Compression { level, ..it }));
                let options = policy.options_mut();
                (options.gzip, options.brotli) = (at(GZIP_LEVEL), at(BROTLI_LEVEL));
            }
        }
        Ok(())
    }
}
