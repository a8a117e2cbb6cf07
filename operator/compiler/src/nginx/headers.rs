//! What is done to the headers of requests and responses, and to the bodies of responses.

use std::sync::Arc;

use evenkeel_config::{Compression, Cors, Forwarding, HeaderRule, Pacing, ResponseRewrites, Template, Variable};
use ipnet::IpNet;

use super::reader::{Key, Reader};
use super::values::{self, Parsed, count, line, number};

const MAX_HEADERS: usize = 64;
const CORS_METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const CORS_HEADERS: &str =
    "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization";
/// ingress-nginx's, for both codings. `text/html` is always compressed.
const COMPRESSED_TYPES: &str = "application/atom+xml application/javascript application/json application/rss+xml \
    application/vnd.ms-fontobject application/x-font-ttf application/x-javascript application/x-web-app-manifest+json \
    application/xhtml+xml application/xml font/opentype image/svg+xml image/x-icon text/css text/javascript text/plain \
    text/x-component";

impl Reader<'_> {
    pub(super) fn optional_template(&mut self, key: Key<'_>) -> Option<Template> {
        let scope = self.scope.clone();
        self.optional(key, |text| scope.line(text))
    }

    pub(super) fn forwarding(&mut self) -> Option<Arc<Forwarding>> {
        let believes_headers = self.is_on(Key::Config("use-forwarded-headers"));
        let by_protocol = self.is_on(Key::Config("use-proxy-protocol"));
        let by_header = (self.is_on(Key::Config("enable-real-ip")) || believes_headers) && !by_protocol;
        let header = self.or_close(Key::Config("forwarded-for-header"), |_, text| values::header_name(text));
        let forwarding = Forwarding {
            trusted_peers: if by_header { self.trusted_peers() } else { Vec::new() },
            address_header: header.filter(|name| name != "x-forwarded-for"),
            believes_headers,
            keeps_chain: self.is_on(Key::Config("compute-full-forwarded-for")) && believes_headers,
            keeps_underscores: self.is_on(Key::Config("enable-underscores-in-headers")),
        };
        self.if_adopted(Arc::new(forwarding))
    }

    /// Those whose word on a client's address is believed. With a wrong list, nobody's is.
    pub(super) fn trusted_peers(&mut self) -> Vec<IpNet> {
        let key = Key::Config("proxy-real-ip-cidr");
        match self.text(key) {
            Some(_) => self.or_close(key, |_, text| values::ranges(text)).unwrap_or_default(),
            None => values::all_ranges()[..1].to_vec(),
        }
    }

    /// The ConfigMap's, which come before any of the Ingress's own.
    pub(super) fn shared_headers(&mut self) -> Vec<HeaderRule> {
        let mut hidden = self.or_close(Key::Config("hide-headers"), |_, it| values::list(it, values::editable_header));
        let mut rules = Vec::new();
        if self.is_adopted() && !self.is_on(Key::Config("allow-backend-server-header")) {
            hidden.get_or_insert_default().push("server".to_owned());
        }
        if self.is_on(Key::Config("proxy-add-original-uri-header")) {
            rules.push(HeaderRule::SetRequest("x-original-uri".to_owned(), Variable::Target.into()));
        }
        rules.extend(hidden.into_iter().flatten().map(|name| HeaderRule::SetResponse(name, Template::default())));
        let [sent, added] = ["proxy-set-headers", "add-headers"].map(|key| self.header_map(Key::Config(key)));
        rules.extend(sent.into_iter().map(|(name, value)| HeaderRule::SetRequest(name, value)));
        rules.extend(added.into_iter().map(|(name, value)| HeaderRule::SetResponse(name, value)));
        rules
    }

    /// The headers in the ConfigMap that a setting names.
    pub(super) fn header_map(&mut self, key: Key<'_>) -> Vec<(String, Template)> {
        let read = |reader: &mut Self, text: &str| {
            let map = reader.config_map(text, matches!(key, Key::Config(_)))?;
            headers_of(map, |value| reader.scope.line(value))
        };
        self.or_close(key, read).unwrap_or_default()
    }

    /// Their values are plain text.
    pub(super) fn custom_headers(&mut self) -> Vec<HeaderRule> {
        let allowed =
            self.optional(Key::Config("global-allowed-response-headers"), |it| values::list(it, values::header_name));
        let headers = self.or_close("custom-headers", |reader, text| {
            // The list of allowed headers is what keeps a tenant from reading the controller's other ConfigMaps.
            let home = reader.inputs.rules.config_map.as_ref().filter(|_| reader.is_adopted());
            let is_shared = home.is_some_and(|home| text.split_once('/').is_some_and(|it| *it.0 == *home.namespace));
            let map = reader.config_map(text, is_shared)?;
            let is_allowed = |name: &String| allowed.iter().flatten().any(|it| it.eq_ignore_ascii_case(name));
            if reader.is_adopted() && !map.keys().all(is_allowed) {
                return Err(format!("{text:?} has a header that is not in global-allowed-response-headers"));
            }
            headers_of(map, |value| Ok(Template::text(&line(value)?)))
        });
        headers.into_iter().flatten().map(|(name, value)| HeaderRule::SetResponse(name, value)).collect()
    }

    pub(super) fn hsts(&mut self) -> Option<Arc<str>> {
        let age = self.optional(Key::Config("hsts-max-age"), |it| number(it, 0..=u64::MAX)).unwrap_or(31_536_000);
        let subdomains = if self.is_off(Key::Config("hsts-include-subdomains")) { "" } else { "; includeSubDomains" };
        let preload = if self.is_on(Key::Config("hsts-preload")) { "; preload" } else { "" };
        let is_on = self.is_adopted() && !self.is_off(Key::Config("hsts"));
        is_on.then(|| format!("max-age={age}{subdomains}{preload}").into())
    }

    pub(super) fn cors(&mut self) -> Option<Arc<Cors>> {
        self.is_on("enable-cors").then_some(())?;
        let origins = self.text("cors-allow-origin").filter(|text| !text.split(',').any(|it| it.trim() == "*"));
        let origins = origins.map(|text| {
            let read = values::list(text, |it| Ok(origin(it))).unwrap_or_else(|why| vec![Err(why)]);
            if let Some(Err(why)) = read.iter().find(|it| it.is_err()) {
                self.warn("cors-allow-origin".into(), &format!("has an origin that is passed over: {why}"));
            }
            read.into_iter().flatten().collect()
        });
        let headers = [
            ("allow-credentials", (!self.is_off("cors-allow-credentials")).then(|| "true".to_owned())),
            ("allow-methods", self.optional("cors-allow-methods", line).or(Some(CORS_METHODS.to_owned()))),
            ("allow-headers", self.optional("cors-allow-headers", line).or(Some(CORS_HEADERS.to_owned()))),
            ("expose-headers", self.optional("cors-expose-headers", line)),
            ("max-age", Some(self.optional("cors-max-age", count).unwrap_or(1_728_000).to_string())),
        ];
        let headers = headers.into_iter().filter_map(|(name, value)| Some((format!("access-control-{name}"), value?)));
        Some(Arc::new(Cors { preflight: None, origins, headers: headers.collect() }))
    }

    pub(super) fn response_rewrites(&mut self) -> Option<Arc<ResponseRewrites>> {
        let scope = self.scope.clone();
        let plain = |text: &str| match text.trim_matches(['"', '\'']) {
            text if text.starts_with('~') => Err("Evenkeel takes no regular expression here".to_owned()),
            text => scope.line(text),
        };
        let pair = |text: &str| match text.split_once(char::is_whitespace) {
            Some((from, to)) => Ok(Some((plain(from)?, plain(to.trim())?))),
            None if text == "off" => Ok(None),
            None => Err(format!("{text:?} must be two words: what to look for, and what takes its place")),
        };
        // nginx's default is made from the name of its upstream, which no backend sends.
        let one = |text: &str| (!["off", "default"].contains(&text)).then(|| plain(text)).transpose();
        let [from, to] = ["proxy-redirect-from", "proxy-redirect-to"].map(|name| self.optional(name, one).flatten());
        let rewrites = ResponseRewrites {
            location: from.zip(to),
            cookie_domain: self.optional("proxy-cookie-domain", pair).flatten(),
            cookie_path: self.optional("proxy-cookie-path", pair).flatten(),
        };
        (rewrites != ResponseRewrites::default()).then(|| Arc::new(rewrites))
    }

    pub(super) fn gzip(&mut self) -> Option<Arc<Compression>> {
        let level = self.optional(Key::Config("gzip-level"), |it| number(it, 1..=9)).unwrap_or(1);
        let min_length = self.optional(Key::Config("gzip-min-length"), values::size).unwrap_or(256);
        let types = self.media_types("gzip-types");
        self.is_on(Key::Config("use-gzip")).then(|| Arc::new(Compression { level, min_length, types: types() }))
    }

    pub(super) fn brotli(&mut self) -> Option<Arc<Compression>> {
        let level = self.optional(Key::Config("brotli-level"), |it| number(it, 0..=11)).unwrap_or(4);
        let min_length = self.optional(Key::Config("brotli-min-length"), values::size).unwrap_or(20);
        let types = self.media_types("brotli-types");
        self.is_on(Key::Config("enable-brotli")).then(|| Arc::new(Compression { level, min_length, types: types() }))
    }

    fn media_types(&mut self, key: &str) -> impl FnOnce() -> Vec<String> + use<> {
        let listed = self.optional(Key::Config(key), |text| values::words(text, |it| Ok(it.to_ascii_lowercase())));
        move || {
            let usual = || COMPRESSED_TYPES.split_whitespace().map(str::to_owned).collect();
            [vec!["text/html".to_owned()], listed.unwrap_or_else(usual)].concat()
        }
    }

    /// nginx paces only what it buffers.
    pub(super) fn pacing(&mut self) -> Option<Pacing> {
        let [rate, after] =
            ["limit-rate", "limit-rate-after"].map(|it| u64::from(self.optional(it, count).unwrap_or(0)));
        let buffers = self.optional("proxy-buffering", values::on_or_off) == Some(true);
        (buffers && rate > 0).then_some(Pacing { bytes_per_second: rate << 10, free_bytes: after << 10 })
    }
}

fn headers_of(
    map: &crate::decode::Labels,
    value: impl Fn(&str) -> Parsed<Template>,
) -> Parsed<Vec<(String, Template)>> {
    if map.len() > MAX_HEADERS {
        return Err(format!("its ConfigMap may have at most {MAX_HEADERS} headers"));
    }
    map.iter().map(|(name, text)| Ok((values::editable_header(name)?, value(text.trim())?))).collect()
}

fn origin(text: &str) -> Parsed<String> {
    let is_origin = text.split_once("://").is_some_and(|(scheme, authority)| {
        let authority = authority.strip_prefix("*.").unwrap_or(authority);
        let is_plain = |text: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || "-.:+".contains(it));
        !scheme.is_empty() && !authority.is_empty() && is_plain(scheme) && is_plain(authority)
    });
    let origin = (is_origin || text == "null").then(|| text.to_ascii_lowercase());
    origin.ok_or_else(|| format!("{text:?} must be like https://example.com or https://*.example.com, with no path"))
}
