//! A route's annotations: Evenkeel's own, and those brought from ingress-nginx, which have no effect here.

use evenkeel_config::Name;

use super::{Labels, Problem, Reason};

const PROFILE: &str = "evenkeel.io/timeout-profile";
const REDIRECT: &str = "evenkeel.io/ssl-redirect";
const NGINX_PREFIXES: [&str; 2] = ["nginx.ingress.kubernetes.io/", "ingress.kubernetes.io/"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Annotations {
    pub(crate) profile: Option<Name>,
    pub(crate) allows_http: bool,
    /// To serve it without what its annotations ask for could publish a private site.
    pub(crate) is_unsafe: bool,
}

impl Annotations {
    /// Such a route redirects with a filter, if at all.
    pub(super) fn of_gateway_route(annotations: &Labels, problems: &mut Vec<Problem>) -> Self {
        if annotations.contains_key(REDIRECT) {
            problems.push(
                Reason::IgnoredAnnotation.because(format!("{REDIRECT} has no effect; use a RequestRedirect filter")),
            );
        }
        Self { allows_http: true, ..Self::read(annotations, problems) }
    }

    pub(super) fn read(annotations: &Labels, problems: &mut Vec<Problem>) -> Self {
        let mut read = Self::default();
        let (mut ignored, mut guards) = (Vec::new(), Vec::new());
        for (key, value) in annotations {
            let nginx_name = NGINX_PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix));
            match (key.as_str(), value.as_str(), nginx_name) {
                (PROFILE, name, _) => read.profile = Some(name.into()),
                (REDIRECT, "true" | "false", _) => read.allows_http = value == "false",
                (REDIRECT, ..) => {
                    problems
                        .push(Reason::IgnoredAnnotation.because(format!("{REDIRECT} must be \"true\" or \"false\"")));
                }
                (_, _, Some(name)) if admits_everyone(name, value) => {}
                (_, _, Some(name)) if is_guard(name, value) => guards.push(key.as_str()),
                _ if nginx_name.is_some() || key.starts_with("evenkeel.io/") => ignored.push(key.as_str()),
                _ => {}
            }
        }
        if !ignored.is_empty() {
            problems.push(
                Reason::IgnoredAnnotation.because(format!("these annotations have no effect: {}", ignored.join(", "))),
            );
        }
        if !guards.is_empty() {
            read.is_unsafe = true;
            problems.push(Reason::UnsafeAnnotation.because(format!(
                "its paths answer 503, because Evenkeel does not enforce these annotations and to ignore them could \
                 publish a private site: {}",
                guards.join(", "),
            )));
        }
        read
    }
}

/// cert-manager puts such a list on the Ingresses that answer its HTTP-01 challenges.
fn admits_everyone(name: &str, value: &str) -> bool {
    matches!(name, "whitelist-source-range" | "allowlist-source-range")
        && value.split(',').any(|range| range.trim() == "0.0.0.0/0")
}

fn is_guard(name: &str, value: &str) -> bool {
    let is_switch = matches!(
        name,
        "canary" | "ssl-passthrough" | "enable-modsecurity" | "enable-owasp-core-rules" | "enable-global-auth"
    );
    // The spellings of false that Go, and so ingress-nginx, knows.
    let is_off = matches!(value, "false" | "False" | "FALSE" | "f" | "F" | "0");
    (is_switch && !is_off)
        || name.starts_with("auth-")
        || name.starts_with("modsecurity-")
        || name.ends_with("-source-range")
        || name.ends_with("-snippet")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_annotations_that_guard_a_site_make_it_unsafe() {
        let (warns, refuses) = (Some(Reason::IgnoredAnnotation), Some(Reason::UnsafeAnnotation));
        for (name, value, expected) in [
            ("auth-url", "https://sso.test", refuses),
            ("auth-tls-secret", "ns/ca", refuses),
            ("whitelist-source-range", "10.0.0.0/8", refuses),
            ("denylist-source-range", "0.0.0.0/0", refuses),
            ("server-snippet", "deny all;", refuses),
            ("canary", "true", refuses),
            ("ssl-passthrough", "True", refuses),
            ("enable-modsecurity", "true", refuses),
            ("canary", "false", warns),
            ("proxy-body-size", "8m", warns),
            ("whitelist-source-range", "0.0.0.0/0,::/0", None),
        ] {
            let mut problems = Vec::new();
            let annotations = Labels::from([(format!("nginx.ingress.kubernetes.io/{name}"), value.to_owned())]);
            assert_eq!(Annotations::read(&annotations, &mut problems).is_unsafe, expected == refuses, "{name}");
            assert_eq!(problems.first().map(|problem| problem.reason), expected, "{name}");
            assert!(problems.iter().all(|problem| problem.message.contains(name)));
        }
    }
}
