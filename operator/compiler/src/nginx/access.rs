//! Who may use a path: by address, by password, and how often.

use std::sync::Arc;

use evenkeel_config::{AddressRule, BasicAuth, ClientLimits, Condition, Step, Test, Variable};

use xxhash_rust::xxh3::xxh3_64;

use super::reader::{Key, Reader};
use super::values::{self, Parsed, count, error_status, one_of};

impl Reader<'_> {
    pub(super) fn addresses(&mut self) -> Vec<AddressRule> {
        let mut ranges = |key: Key<'_>| self.or_close(key, |_, text| values::ranges(text));
        let denied = [Key::Config("block-cidrs"), "denylist-source-range".into()].map(&mut ranges);
        let mut rules: Vec<_> = denied.into_iter().flatten().flatten().map(AddressRule::Deny).collect();

        // An annotation of either name goes before the ConfigMap's key of either.
        let sources = ["allowlist-source-range", "whitelist-source-range"].into_iter().filter_map(|it| self.source(it));
        let source = sources.min_by_key(|key| matches!(key, Key::Config(_)));
        if let Some(allowed) = source.and_then(|key| self.or_close(key, |_, text| values::ranges(text))) {
            rules.extend(allowed.into_iter().map(AddressRule::Allow));
            rules.extend(values::all_ranges().map(AddressRule::Deny));
        }
        rules
    }

    /// The ConfigMap's lists of user agents and referrers.
    pub(super) fn blocked_clients(&mut self) -> Vec<Step> {
        let lists = [("block-user-agents", "user-agent"), ("block-referers", "referer")];
        let steps = lists.into_iter().filter_map(|(key, header)| {
            let regex = self.or_close(Key::Config(key), |reader, text| {
                reader.scope.regex(&values::list(text, |item| Ok(map_entry(item)))?.join("|"))
            })?;
            let subject = Variable::Header(header.to_owned()).into();
            let refusal = super::script_of(Step::Return { status: 403, text: None });
            Some(Step::If(Condition { subject, test: Test::Matches(regex), is_negated: false }, refusal))
        });
        steps.collect()
    }

    pub(super) fn basic_auth(&mut self) -> Option<Arc<BasicAuth>> {
        if self.text("auth-type").is_none() {
            self.lacks_prerequisite("auth-secret", "auth-type");
        }
        self.or_close("auth-type", |reader, text| match text {
            "basic" if reader.text("auth-secret").is_some() => Ok(()),
            "basic" => Err("it needs auth-secret".to_owned()),
            _ => Err(format!("{text:?} is not a scheme that Evenkeel has; it has \"basic\"")),
        })?;
        let is_map = self.or_close("auth-secret-type", |_, it| one_of(it, &[("auth-file", false), ("auth-map", true)]));
        let realm = self.optional("auth-realm", values::line).unwrap_or_default();
        let users = self.or_close("auth-secret", |reader, text| reader.users(text, is_map == Some(true)))?;
        Some(Arc::new(BasicAuth { realm, users }))
    }

    fn users(&mut self, secret: &str, is_map: bool) -> Parsed<Vec<(String, String)>> {
        let (name, secret) = self.secret(secret)?;
        let (users, unusable) = secret.passwords.users(&name, is_map)?;
        // No name is given, since a line in the wrong form may have a password in its place.
        if unusable > 0 {
            let what = format!("has {unusable} users who cannot sign in: Evenkeel cannot use their hashes");
            self.warn("auth-secret".into(), &what);
        }
        Ok(users)
    }

    pub(super) fn any_guard_will_do(&mut self) -> bool {
        self.optional("satisfy", |text| one_of(text, &[("any", true), ("all", false)])) == Some(true)
    }

    pub(super) fn client_limits(&mut self) -> Option<Arc<ClientLimits>> {
        let [per_second, per_minute, in_flight] =
            ["limit-rps", "limit-rpm", "limit-connections"].map(|name| self.optional(name, count).unwrap_or(0));
        let [rate_status, in_flight_status] = ["limit-req-status-code", "limit-conn-status-code"]
            .map(|key| self.optional(Key::Config(key), error_status).or(self.if_adopted(503)).unwrap_or(429));
        let exempt =
            ["limit-allowlist", "limit-whitelist"].into_iter().find_map(|it| self.optional(it, values::ranges));
        let limits = ClientLimits {
            zone: xxh3_64(self.ingress.to_string().as_bytes()),
            per_second,
            per_minute,
            burst_multiple: self.optional("limit-burst-multiplier", count).unwrap_or(5),
            in_flight,
            exempt: exempt.unwrap_or_default(),
            rate_status,
            in_flight_status,
        };
        (per_second > 0 || per_minute > 0 || in_flight > 0).then(|| Arc::new(limits))
    }
}

/// Whether some client is refused. An allow list that admits all of IPv4, as cert-manager's does, is not meant to.
pub(super) fn refuses_anyone(rules: &[AddressRule]) -> bool {
    let before_denial = rules.iter().map_while(|rule| if let AddressRule::Allow(it) = rule { Some(it) } else { None });
    let admits_all = before_denial.into_iter().any(|range| *range == values::all_ranges()[0]);
    !admits_all && rules.iter().any(|rule| matches!(rule, AddressRule::Deny(_)))
}

/// A key of nginx's `map`, as a regular expression.
fn map_entry(text: &str) -> String {
    let text = text.trim_matches('"');
    match (text.strip_prefix("~*"), text.strip_prefix('~')) {
        (Some(regex), _) => format!("(?i:{regex})"),
        (_, Some(regex)) => format!("(?:{regex})"),
        _ => format!("(?i:^{}$)", evenkeel_config::regex::escape(text)),
    }
}
