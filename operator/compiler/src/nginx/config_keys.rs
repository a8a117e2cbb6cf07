//! The keys of ingress-nginx's ConfigMap. One that is in no list here has no effect, and is reported.

use super::values;
use crate::decode::is_among;

/// Of a request, in the proxy.
const MAX_HEAD: u64 = 64 << 10;

/// Each is the default of the annotation with the same name.
pub const INHERITED_KEYS: [&str; 34] = [
    "allowlist-source-range",
    "app-root",
    "custom-http-errors",
    "denylist-source-range",
    "disable-proxy-intercept-errors",
    "enable-modsecurity",
    "force-ssl-redirect",
    "limit-rate",
    "limit-rate-after",
    "load-balance",
    "modsecurity-snippet",
    "preserve-trailing-slash",
    "proxy-body-size",
    "proxy-buffering",
    "proxy-connect-timeout",
    "proxy-cookie-domain",
    "proxy-cookie-path",
    "proxy-http-version",
    "proxy-next-upstream",
    "proxy-next-upstream-timeout",
    "proxy-next-upstream-tries",
    "proxy-read-timeout",
    "proxy-redirect-from",
    "proxy-redirect-to",
    "proxy-request-buffering",
    "proxy-send-timeout",
    "relative-redirects",
    "service-upstream",
    "ssl-redirect",
    "upstream-hash-by",
    "upstream-hash-by-subset",
    "upstream-hash-by-subset-size",
    "use-port-in-redirects",
    "whitelist-source-range",
];

pub const HONOURED_KEYS: [&str; 51] = [
    "add-headers",
    "allow-backend-server-header",
    "allow-snippet-annotations",
    "annotation-value-word-blocklist",
    "block-cidrs",
    "block-referers",
    "block-user-agents",
    "brotli-level",
    "brotli-min-length",
    "brotli-types",
    "compute-full-forwarded-for",
    "disable-access-log",
    "enable-brotli",
    "enable-real-ip",
    "enable-underscores-in-headers",
    "forwarded-for-header",
    "global-allowed-response-headers",
    "global-auth-always-set-cookie",
    "global-auth-cache-duration",
    "global-auth-cache-key",
    "global-auth-method",
    "global-auth-request-redirect",
    "global-auth-response-headers",
    "global-auth-signin",
    "global-auth-signin-redirect-param",
    "global-auth-snippet",
    "global-auth-url",
    "gzip-level",
    "gzip-min-length",
    "gzip-types",
    "hide-headers",
    "hsts",
    "hsts-include-subdomains",
    "hsts-max-age",
    "hsts-preload",
    "http-redirect-code",
    "limit-conn-status-code",
    "limit-req-status-code",
    "location-snippet",
    "no-auth-locations",
    "no-tls-redirect-locations",
    "plugins",
    "proxy-add-original-uri-header",
    "proxy-real-ip-cidr",
    "proxy-set-headers",
    "retry-non-idempotent",
    "server-snippet",
    "ssl-protocols",
    "use-forwarded-headers",
    "use-gzip",
    "use-proxy-protocol",
];

/// They tune nginx's processes, tables, buffers and connections, or its controller. A `*` stands for any text.
pub const NEEDLESS_KEYS: [&str; 29] = [
    "*-buffer-size",
    "*-buffers",
    "*-buffers-number",
    "*-buffers-size",
    "*-hash-bucket-size",
    "*-hash-max-size",
    "allow-cross-namespace-resources",
    "annotations-risk-level",
    "enable-aio-write",
    "enable-multi-accept",
    "enable-owasp-modsecurity-crs",
    "enable-serial-reloads",
    "error-log-*",
    "generate-request-id",
    "http2-max-*",
    "keep-alive*",
    "limit-conn-zone-variable",
    "lua-shared-dicts",
    "max-worker-*",
    "nginx-status-*",
    "proxy-max-temp-file-size",
    "reuse-port",
    "server-tokens",
    "ssl-dh-param",
    "ssl-session-*",
    "strict-validate-path-type",
    "upstream-keepalive-*",
    "use-http2",
    "worker-*",
];

/// They bear on what is logged and traced, and not on any request.
const TELEMETRY_KEYS: [&str; 12] = [
    "access-log-*",
    "datadog-*",
    "enable-access-log-for-default-backend",
    "enable-opentelemetry",
    "enable-syslog",
    "jaeger-*",
    "log-format-*",
    "opentelemetry-*",
    "otel-*",
    "otlp-*",
    "skip-access-log-urls",
    "syslog-*",
];

/// Whether a key with this value asks for something that is not done.
pub(super) fn is_unmet(key: &str, value: &str) -> bool {
    // These are needless only with some values.
    match key {
        "annotations-risk-level" => return !["High", "Critical"].contains(&value),
        "generate-request-id" | "use-http2" => return value != "true",
        "limit-conn-zone-variable" => return value != "$binary_remote_addr",
        "large-client-header-buffers" => {
            return value.split_whitespace().last().and_then(|it| values::size(it).ok()).is_none_or(|it| it > MAX_HEAD);
        }
        _ => {}
    }
    let is_known = INHERITED_KEYS.contains(&key) || HONOURED_KEYS.contains(&key) || is_among(key, &NEEDLESS_KEYS);
    // The switches that are on by default are all known, but for this one.
    let is_default = value.is_empty() || value == (key == "ignore-invalid-headers").to_string();
    !is_known && !is_default
}

pub fn is_telemetry_key(key: &str) -> bool {
    is_among(key, &TELEMETRY_KEYS)
}
