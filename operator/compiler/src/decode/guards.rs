//! Which of other controllers' annotations keep callers out. An object with one that is not enforced is closed.

pub const NGINX_PREFIX: &str = "nginx.ingress.kubernetes.io/";
/// HAProxy Ingress and old versions of Traefik read the second, with ingress-nginx's names but not all its meanings.
const NGINX_PREFIXES: [&str; 2] = [NGINX_PREFIX, "ingress.kubernetes.io/"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guard {
    /// It covers the paths of its own object.
    Paths,
    /// It covers the object's hosts, with the paths that other objects give them.
    Hosts,
}

#[derive(Debug, PartialEq)]
pub(super) enum Meaning {
    Guard(Guard),
    /// It names something that is defined elsewhere, and that is as often harmless as it is a guard.
    PossibleGuard,
    /// An allow list that admits everyone, as cert-manager puts on the Ingresses that answer its challenges.
    Open,
    Other,
}

/// A `*` at one end of a name stands for any text.
struct Controller {
    prefix: &'static str,
    guards: &'static [&'static str],
    possible_guards: &'static [&'static str],
}

const OTHER_CONTROLLERS: &[Controller] = &[
    Controller {
        prefix: "alb.ingress.kubernetes.io/",
        guards: &["auth-type", "inbound-cidrs", "jwt-validation"],
        possible_guards: &["mutual-authentication", "security-group*", "waf*", "conditions.*"],
    },
    Controller { prefix: "appgw.ingress.kubernetes.io/", guards: &[], possible_guards: &["waf-policy-for-path"] },
    Controller {
        prefix: "haproxy-ingress.github.io/",
        guards: &["auth-secret", "auth-url", "auth-tls-secret", "oauth", "*-source-range"],
        possible_guards: &["config-backend", "waf", "ssl-passthrough"],
    },
    Controller {
        prefix: "haproxy.org/",
        guards: &["auth-type", "auth-secret", "allow-list", "deny-list", "whitelist", "blacklist"],
        possible_guards: &["*-snippet", "ssl-passthrough"],
    },
    Controller {
        prefix: "haproxy.router.openshift.io/",
        guards: &["ip_allowlist", "ip_whitelist"],
        possible_guards: &[],
    },
    Controller {
        prefix: "ingress.pomerium.io/",
        guards: &["allowed_*", "allow_any_authenticated_user"],
        possible_guards: &["policy"],
    },
    Controller {
        prefix: "k8s.apisix.apache.org/",
        guards: &["auth-type", "auth-uri", "*-source-range", "http-allow-methods", "http-block-methods"],
        possible_guards: &["plugin-config-name", "enable-csrf"],
    },
    Controller { prefix: "konghq.com/", guards: &[], possible_guards: &["plugins"] },
    Controller { prefix: "nginx.com/", guards: &["jwt-key"], possible_guards: &["policies"] },
    Controller { prefix: "nginx.org/", guards: &["basic-auth-secret"], possible_guards: &["policies", "*-snippets"] },
    Controller {
        prefix: "traefik.ingress.kubernetes.io/",
        guards: &["auth-type", "whitelist-source-range"],
        possible_guards: &["router.middlewares", "router.tls.options"],
    },
    Controller { prefix: "zalando.org/", guards: &[], possible_guards: &["skipper-filter", "skipper-predicate"] },
];

const ALLOW_LISTS: [&str; 7] = [
    "allow-list",
    "allowlist-source-range",
    "inbound-cidrs",
    "ip_allowlist",
    "ip_whitelist",
    "whitelist",
    "whitelist-source-range",
];

pub(super) fn nginx_name(key: &str) -> Option<&str> {
    NGINX_PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix))
}

/// The spellings of false that Go, and so ingress-nginx, knows.
pub(crate) fn is_off(value: &str) -> bool {
    matches!(value, "false" | "False" | "FALSE" | "f" | "F" | "0")
}

/// Those of true. ingress-nginx takes any other text for the annotation's default.
pub fn is_on(value: &str) -> bool {
    matches!(value, "true" | "True" | "TRUE" | "t" | "T" | "1")
}

pub(super) fn meaning_of(key: &str, value: &str) -> Meaning {
    let name = key.split_once('/').map_or(key, |(_, name)| name);
    if ALLOW_LISTS.contains(&name) && value.split([',', ' ']).any(|range| range.trim() == "0.0.0.0/0") {
        return Meaning::Open;
    }
    if value.trim().is_empty() {
        return Meaning::Other;
    }
    if nginx_name(key).is_some() {
        return nginx_guard(name, value).map_or(Meaning::Other, Meaning::Guard);
    }
    let is_unset = value.trim() == "none" || is_off(value);
    match OTHER_CONTROLLERS.iter().find(|controller| key.starts_with(controller.prefix)) {
        Some(_) if is_unset => Meaning::Other,
        Some(controller) if is_among(name, controller.guards) => Meaning::Guard(reach_of(name)),
        Some(controller) if is_among(name, controller.possible_guards) => Meaning::PossibleGuard,
        _ => Meaning::Other,
    }
}

/// By its name, which has no prefix.
pub(crate) fn looks_like_guard(name: &str, value: &str) -> bool {
    matches!(meaning_of(&format!("{NGINX_PREFIX}{name}"), value), Meaning::Guard(_))
}

fn nginx_guard(name: &str, value: &str) -> Option<Guard> {
    const SWITCHES: [&str; 4] =
        ["ssl-passthrough", "enable-modsecurity", "enable-owasp-core-rules", "enable-global-auth"];
    let is_guard = if SWITCHES.contains(&name) {
        !is_off(value)
    } else {
        is_among(name, &["auth-*", "modsecurity-*", "oauth", "*-source-range", "*-snippet"])
    };
    is_guard.then(|| reach_of(name))
}

fn reach_of(name: &str) -> Guard {
    if is_among(name, &["auth-tls-secret", "server-snippet", "ssl-passthrough"]) { Guard::Hosts } else { Guard::Paths }
}

pub(crate) fn is_among(name: &str, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(ending), _) => name.ends_with(ending),
        (_, Some(start)) => name.starts_with(start),
        _ => name == *pattern,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_plainly_keeps_callers_out_is_a_guard_and_what_only_may_is_told_apart() {
        for (key, value, expected) in [
            ("nginx.ingress.kubernetes.io/configuration-snippet", "deny all;", Meaning::Guard(Guard::Paths)),
            ("nginx.ingress.kubernetes.io/server-snippet", "deny all;", Meaning::Guard(Guard::Hosts)),
            ("haproxy-ingress.github.io/auth-tls-secret", "ca", Meaning::Guard(Guard::Hosts)),
            ("nginx.org/basic-auth-secret", "users", Meaning::Guard(Guard::Paths)),
            ("k8s.apisix.apache.org/blocklist-source-range", "0.0.0.0/0", Meaning::Guard(Guard::Paths)),
            ("alb.ingress.kubernetes.io/auth-type", "oidc", Meaning::Guard(Guard::Paths)),
            ("alb.ingress.kubernetes.io/auth-type", "none", Meaning::Other),
            ("alb.ingress.kubernetes.io/inbound-cidrs", "::/0, 0.0.0.0/0", Meaning::Open),
            ("alb.ingress.kubernetes.io/scheme", "internet-facing", Meaning::Other),
            ("haproxy.org/allow-list", "", Meaning::Other),
            ("nginx.ingress.kubernetes.io/whitelist-source-range", "", Meaning::Other),
            ("nginx.ingress.kubernetes.io/auth-tls-verify-client", "off", Meaning::Guard(Guard::Paths)),
            ("traefik.ingress.kubernetes.io/router.middlewares", "a-b@kubernetescrd", Meaning::PossibleGuard),
            ("example.test/auth-type", "basic", Meaning::Other),
        ] {
            assert_eq!(meaning_of(key, value), expected, "{key}: {value}");
        }
    }
}
