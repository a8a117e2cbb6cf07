//! How a path's requests reach its backend: the protocol, the choice of endpoint, the timeouts and the retries.

use std::sync::Arc;

use evenkeel_config::{
    AffinityCookie, BackendProtocol, BackendTimeouts, BackendTls, Balancing, Canary, ErrorPages, KeyPair, Name,
    RetryRules, TlsOptions, TlsVersions,
};

use super::reader::{Key, Reader};
use super::values::{self, Parsed, count, number, on_or_off, one_of};
use crate::backends::{BackendId, BackendOptions};
use crate::decode::{ObjectName, Port, Purpose};

/// A proxy makes no more.
const MAX_TRIES: u8 = 10;

/// What a canary asks of the paths that it shares.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CanaryRules {
    /// Without its backend, which differs from path to path.
    pub(crate) canary: Canary,
    /// It takes the main Ingress's affinity cookie.
    pub(crate) is_sticky: bool,
}

impl Reader<'_> {
    /// `None` leaves it all to the Service.
    pub(super) fn backend_options(&mut self) -> Option<Arc<BackendOptions>> {
        use BackendProtocol::{Http1, Http2};
        let key = Key::Annotation("backend-protocol");
        let asked = match self.text(key).map(str::to_ascii_uppercase).as_deref() {
            Some("FCGI") => {
                self.close_unless_waived(key, "Evenkeel does not speak FastCGI.");
                Some((Http1, false))
            }
            Some("AUTO_HTTP") => {
                self.close(key, "a backend has one protocol here, whatever the client's; use HTTP or HTTPS", None);
                None
            }
            _ => self.optional(key, |text| {
                one_of(
                    text,
                    &[
                        ("HTTP", (Http1, false)),
                        ("HTTPS", (Http1, true)),
                        ("GRPC", (Http2, false)),
                        ("GRPCS", (Http2, true)),
                    ],
                )
            }),
        };
        if let Some(key) = self.source("proxy-http-version").filter(|key| self.text(*key) != Some("1.1")) {
            self.warn(key, "has no effect: backends get HTTP/1.1");
        }
        let asked = asked.or(self.if_adopted((Http1, false)));
        if asked.is_none() {
            self.lacks_prerequisite("proxy-ssl-secret", "backend-protocol");
        }
        let protocol = asked.map(|(protocol, over_tls)| (protocol, over_tls.then(|| self.backend_tls())));
        let by_cluster_ip = self.is_on("service-upstream");
        (protocol.is_some() || by_cluster_ip).then(|| BackendOptions::new(protocol, by_cluster_ip))
    }

    /// With an empty name, which stands for the Service's. ingress-nginx reads none of these without the Secret.
    fn backend_tls(&mut self) -> BackendTls {
        let options = TlsOptions { hides_name: true, ..TlsOptions::default() };
        let mut tls = BackendTls { server_name: String::new(), authorities: None, options };
        let verifies = self.or_close("proxy-ssl-verify", |_, text| on_or_off(text)) == Some(true);
        let Some((name, secret)) = self.or_close("proxy-ssl-secret", Self::secret) else {
            if verifies && self.text("proxy-ssl-secret").is_none() {
                self.lacks_prerequisite("proxy-ssl-verify", "proxy-ssl-secret");
            }
            return tls;
        };
        if verifies && secret.authorities.is_none() {
            self.close("proxy-ssl-secret".into(), &format!("Secret {name} has no valid ca.crt"), None);
        }
        tls.authorities = secret.authorities.clone().filter(|_| verifies);
        tls.server_name = self.or_close("proxy-ssl-name", |_, text| values::host_name(text)).unwrap_or_default();
        tls.options = TlsOptions {
            hides_name: self.optional("proxy-ssl-server-name", on_or_off) != Some(true),
            identity: Some(KeyPair::clone(&secret.pair)).filter(|pair| *pair != KeyPair::Broken),
            max_intermediates: Some(self.optional("proxy-ssl-verify-depth", |it| number(it, 0..=100)).unwrap_or(1)),
            versions: self.tls_versions("proxy-ssl-protocols".into()),
            subject_names: Vec::new(),
        };
        tls
    }

    pub(super) fn tls_versions(&mut self, key: Key<'_>) -> TlsVersions {
        let Some(text) = self.text(key) else { return TlsVersions::Both };
        let has = |version: &str| text.split_whitespace().any(|word| word == version);
        if text.split_whitespace().any(|word| word != "TLSv1.2" && word != "TLSv1.3") {
            self.warn(key, "names a version other than TLSv1.2 and TLSv1.3, which are all that Evenkeel speaks");
        }
        match (has("TLSv1.2"), has("TLSv1.3")) {
            (true, false) => TlsVersions::Only12,
            (false, true) => TlsVersions::Only13,
            _ => TlsVersions::Both,
        }
    }

    pub(super) fn timeouts(&mut self) -> BackendTimeouts {
        let [connect, send, read] =
            [("proxy-connect-timeout", 5), ("proxy-send-timeout", 60), ("proxy-read-timeout", 60)]
                .map(|(name, usual)| self.optional(name, |it| number(it, 1..=u32::MAX)).or(self.if_adopted(usual)))
                .map(Option::unwrap_or_default);
        BackendTimeouts { connect, send, read }
    }

    pub(super) fn retries(&mut self) -> Option<Arc<RetryRules>> {
        let causes = self.optional("proxy-next-upstream", retry_causes);
        let tries = self.optional("proxy-next-upstream-tries", count);
        let within = self.optional("proxy-next-upstream-timeout", count);
        if causes.is_none() && tries.is_none() && within.is_none() && !self.is_adopted() {
            return None;
        }
        let mut rules = causes.unwrap_or(RetryRules { after_error: true, after_timeout: true, ..<_>::default() });
        rules.is_for_any_method |= self.is_on(Key::Config("retry-non-idempotent"));
        // To nginx, zero is no limit.
        rules.attempts =
            u8::try_from(tries.unwrap_or(3)).ok().filter(|it| (1..MAX_TRIES).contains(it)).unwrap_or(MAX_TRIES);
        rules.within_seconds = within.unwrap_or(0);
        Some(Arc::new(rules))
    }

    /// `None` is the proxy's own way.
    pub(super) fn balancing(&mut self) -> Option<Balancing> {
        if self.optional("affinity", |text| one_of(text, &[("cookie", ())])).is_some() {
            return Some(Balancing::ByCookie(self.affinity_cookie()));
        }
        if let Some(key) = self.optional_template("upstream-hash-by".into()) {
            let size = self.optional("upstream-hash-by-subset-size", |it| number(it, 1..=u16::MAX)).unwrap_or(3);
            return Some(Balancing::ByKey {
                key,
                subset: if self.is_on("upstream-hash-by-subset") { size } else { 1 },
            });
        }
        let in_turn = self.optional("load-balance", |it| one_of(it, &[("round_robin", true), ("ewma", false)]));
        in_turn.unwrap_or(self.is_adopted()).then_some(Balancing::InTurn)
    }

    fn affinity_cookie(&mut self) -> AffinityCookie {
        let mode = self.optional("affinity-mode", |it| one_of(it, &[("balanced", false), ("persistent", true)]));
        let same_site = |text: &str| one_of(text, &["None", "Lax", "Strict"].map(|it| (it, it))).map(str::to_owned);
        let seconds = |text: &str| count(text).map(i64::from);
        AffinityCookie {
            name: self.optional("session-cookie-name", values::token).unwrap_or_else(|| "INGRESSCOOKIE".to_owned()),
            is_persistent: mode == Some(true),
            moves_on_failure: self.is_on("session-cookie-change-on-failure"),
            path: self.optional("session-cookie-path", cookie_attribute),
            domain: self.optional("session-cookie-domain", cookie_attribute),
            expires: self.optional("session-cookie-expires", seconds),
            max_age: self.optional("session-cookie-max-age", seconds),
            same_site: self.optional("session-cookie-samesite", same_site),
            spares_old_browsers: self.is_on("session-cookie-conditional-samesite-none"),
            is_secure: self.is_on("session-cookie-secure"),
            ..AffinityCookie::default()
        }
    }

    pub(super) fn canary(&mut self) -> CanaryRules {
        let header = self.optional("canary-by-header", |text| values::header_name(&text.replace('_', "-")));
        let pattern = |text: &str| super::template::Scope::default().regex(text);
        let behaviour = |text: &str| one_of(text, &[("sticky", true), ("legacy", false)]);
        let canary = Canary {
            header,
            header_value: self.optional("canary-by-header-value", values::line),
            header_regex: self.optional("canary-by-header-pattern", pattern),
            cookie: self.optional("canary-by-cookie", values::token),
            weight: self.optional("canary-weight", count).unwrap_or(0),
            total_weight: self.optional("canary-weight-total", count).unwrap_or(100).max(100),
            balancing: self.balancing().filter(|it| !matches!(it, Balancing::ByCookie(_))),
            ..Canary::default()
        };
        CanaryRules { canary, is_sticky: self.optional("affinity-canary-behavior", behaviour).unwrap_or(true) }
    }

    pub(super) fn error_pages(&mut self) -> Option<Arc<ErrorPages>> {
        let statuses = self.optional("custom-http-errors", |text| values::list(text, |it| number(it, 300..=599)));
        let own = self.optional("default-backend", values::object_name).map(|name| self.ingress.sibling(&name));
        let stands_in = own.is_some();
        if statuses.is_none() && !stands_in {
            return None;
        }
        let service = own.or_else(|| self.default_backend());
        let backend = service.map(|service| {
            let options = Some(BackendOptions::new(Some((BackendProtocol::Http1, None)), false));
            let id = BackendId {
                tenant: self.tenant.clone(),
                service,
                port: Port::First,
                purpose: Purpose::Requests,
                options,
            };
            self.add_backend("default-backend".into(), id)
        });
        let intercepts = !self.is_on("disable-proxy-intercept-errors");
        Some(Arc::new(ErrorPages { backend, statuses: statuses.unwrap_or_default(), intercepts, stands_in }))
    }

    /// The installation's.
    pub(super) fn default_backend(&self) -> Option<ObjectName> {
        self.inputs.rules.default_backend.clone().filter(|_| self.is_adopted())
    }

    pub(super) fn add_backend(&mut self, key: Key<'_>, id: BackendId) -> Name {
        let name = id.name();
        self.findings.backends.push((id, key.field()));
        name
    }
}

fn retry_causes(text: &str) -> Parsed<RetryRules> {
    let mut rules = RetryRules::default();
    for word in text.split_whitespace() {
        match (word, word.strip_prefix("http_")) {
            ("off", _) => return Ok(RetryRules::default()),
            ("error", _) => rules.after_error = true,
            ("timeout", _) => rules.after_timeout = true,
            ("invalid_header", _) => rules.after_malformed = true,
            ("non_idempotent", _) => rules.is_for_any_method = true,
            (_, Some(status)) => rules.after_statuses.push(values::error_status(status)?),
            _ => return Err(format!("{word:?} is not a cause for a retry")),
        }
    }
    rules.after_statuses.sort_unstable();
    rules.after_statuses.dedup();
    Ok(rules)
}

fn cookie_attribute(text: &str) -> Parsed<String> {
    if text.contains(';') { Err(format!("{text:?} must have no semicolon")) } else { values::line(text) }
}
