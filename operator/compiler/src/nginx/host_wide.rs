//! What one Ingress asks of its hosts as a whole. It binds the routes of its own tenant only.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_config::{
    CertificateNeed, ClientCertificate, Condition, HostPattern, RoutePolicy, Step, Template, Test, TlsVersions,
    Variable,
};
use evenkeel_keys::ClientAuthorities;

use super::reader::{Key, Reader};
use super::snippet::Snippet;
use super::template::Scope;
use super::values::{self, Parsed};
use crate::authorities::MAX_AUTHORITY_BYTES;
use crate::decode::{Rule, host_pattern};
use crate::quota::json_length;

const MAX_ALIASES: usize = 64;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct HostWide {
    pub(crate) client_certificate: Option<Arc<ClientCertificate>>,
    pub(crate) own_snippet: Option<HostSnippet>,
    /// The ConfigMap's.
    pub(crate) shared_snippet: Option<HostSnippet>,
    pub(crate) app_root: Option<Step>,
    pub(crate) versions: TlsVersions,
    /// For the requests that no path of the host takes, which would otherwise go on to a broader host.
    pub(crate) unmatched: Option<Rule>,
    /// With none of the annotations, for an answer that nginx gives before it has chosen a location.
    pub(crate) plain: Option<Arc<RoutePolicy>>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct HostSnippet {
    pub(crate) snippet: Snippet,
    /// Its locations.
    pub(crate) rules: Vec<Rule>,
}

/// A name that has no rules of its own, and stands for one that has.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Alias {
    pub(crate) of: HostPattern,
    /// With none, it is served as that host is.
    pub(crate) redirect: Option<Step>,
    pub(crate) field: String,
}

impl HostWide {
    pub(crate) fn snippets(&self) -> impl Iterator<Item = &HostSnippet> {
        self.own_snippet.iter().chain(&self.shared_snippet)
    }

    /// Whether the Ingress itself asks something of the whole host.
    pub(crate) fn binds_host(&self) -> bool {
        self.client_certificate.is_some() || self.own_snippet.is_some()
    }

    /// About what it adds to each host.
    pub(super) fn bytes(&self) -> usize {
        let rules = self.snippets().flat_map(|snippet| &snippet.rules).chain(&self.unmatched);
        let scripts = self.snippets().map(|it| json_length(&(&it.snippet.script, &it.snippet.addresses)));
        rules.map(|rule| json_length(&rule.policy)).chain(scripts).sum::<usize>()
            + json_length(&self.client_certificate)
    }
}

impl Reader<'_> {
    pub(super) fn client_certificate(&mut self) -> Option<Arc<ClientCertificate>> {
        let needs = [
            ("on", Some(CertificateNeed::Required)),
            ("optional", Some(CertificateNeed::Optional)),
            ("optional_no_ca", Some(CertificateNeed::Reported)),
            ("off", None),
        ];
        // As in ingress-nginx, a word that is none of these is the strictest.
        let need = self.optional("auth-tls-verify-client", |text| values::one_of(text, &needs));
        if self.text("auth-tls-secret").is_none() {
            if need.flatten().is_some() {
                self.lacks_prerequisite("auth-tls-verify-client", "auth-tls-secret");
            }
            self.lacks_prerequisite("auth-tls-match-cn", "auth-tls-secret");
            return None;
        }
        let subject =
            self.or_close("auth-tls-match-cn", |_, text| Scope::default().regex(text.trim_matches(['"', '\''])));
        let need = need.unwrap_or(Some(CertificateNeed::Required));
        // With a name to match and no certificate asked for, nginx refuses everyone. This refuses no fewer strangers.
        let need = need.or(subject.as_ref().map(|_| CertificateNeed::Required))?;
        let max_intermediates = self.optional("auth-tls-verify-depth", |it| values::number(it, 0..=100)).unwrap_or(1);
        let (authorities, revoked) =
            self.or_close("auth-tls-secret", |it, text| it.authorities(text, max_intermediates))?;
        Some(Arc::new(ClientCertificate {
            authorities,
            revoked,
            max_intermediates,
            need,
            subject,
            error_page: self.optional_template("auth-tls-error-page".into()),
            is_passed_on: self.is_on("auth-tls-pass-certificate-to-upstream"),
        }))
    }

    fn authorities(&mut self, secret: &str, depth: u8) -> Parsed<(String, Option<String>)> {
        let (name, secret) = self.secret(secret)?;
        let authorities = secret.authorities.clone().ok_or_else(|| format!("Secret {name} has no valid ca.crt"))?;
        let revoked = secret.revoked.clone();
        if authorities.len() + revoked.as_ref().map_or(0, String::len) > MAX_AUTHORITY_BYTES {
            return Err(format!(
                "ca.crt and ca.crl of Secret {name} may have {} KiB together",
                MAX_AUTHORITY_BYTES >> 10
            ));
        }
        ClientAuthorities::new(&authorities, revoked.as_deref(), depth)
            .map_err(|why| format!("Secret {name}: {why}"))?;
        Ok((authorities, revoked))
    }

    pub(super) fn app_root(&mut self) -> Option<Step> {
        let scope = self.scope.clone();
        let to = self.optional("app-root", |path| match path {
            "/" => Err("\"/\" would redirect to itself".to_owned()),
            _ if path.starts_with('/') => scope.line(&format!("${{scheme}}://${{http_host}}{path}")),
            _ => Err(format!("{path:?} must begin with a slash")),
        })?;
        let test = Test::Equals(Template::text("/"));
        let at_root = Condition { subject: Variable::Path.into(), test, is_negated: false };
        Some(Step::If(at_root, super::script_of(Step::Return { status: 302, text: Some(to) })))
    }

    /// `hosts` are those of its rules.
    pub(super) fn aliases(&mut self, hosts: &[HostPattern]) -> BTreeMap<HostPattern, Alias> {
        let mut aliases = BTreeMap::new();
        let key = Key::Annotation("from-to-www-redirect");
        for host in hosts.iter().filter(|_| self.text(key).is_some()).collect::<Vec<_>>() {
            let HostPattern::Exact(name) = host else { continue };
            let other = name.strip_prefix("www.").map_or_else(|| format!("www.{name}"), str::to_owned);
            if let (true, Ok(other)) = (self.is_on(key), host_pattern(&other)) {
                let text = Some(Scope::fixed(&format!("$pass_access_scheme://{name}$request_uri")));
                let redirect = Some(Step::Return { status: self.redirect_status(), text });
                aliases.insert(other, Alias { of: host.clone(), redirect, field: key.field() });
            }
        }
        let key = Key::Annotation("server-alias");
        let names = self.text(key).unwrap_or_default().split([',', ' ', '\n']).filter(|name| !name.is_empty());
        if let Some(of) = hosts.iter().find(|host| **host != HostPattern::Any) {
            let read: Vec<_> = names.take(MAX_ALIASES + 1).map(|name| host_pattern(name.trim())).collect();
            if let Some(Err(why)) = read.iter().find(|name| name.is_err()) {
                self.warn(key, &format!("has a name that is not served: {why}"));
            }
            if read.iter().flatten().any(|name| matches!(name, HostPattern::Wildcard { .. })) {
                self.warn(key, "has a wildcard, which stands for one label here, and for any number in nginx");
            }
            if read.len() > MAX_ALIASES {
                self.warn(key, &format!("has over {MAX_ALIASES} names, and the rest are not served"));
            }
            let alias = Alias { of: of.clone(), redirect: None, field: key.field() };
            aliases.extend(read.into_iter().take(MAX_ALIASES).flatten().map(|name| (name, alias.clone())));
        }
        aliases.retain(|name, _| !hosts.contains(name) && *name != HostPattern::Any);
        aliases
    }

    /// For redirects to HTTPS and between names.
    pub(super) fn redirect_status(&mut self) -> u16 {
        self.optional(Key::Config("http-redirect-code"), values::redirect_status).unwrap_or(308)
    }
}
