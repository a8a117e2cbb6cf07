//! The requests that the proxy makes on a path's behalf: to an authentication service, and to a mirror.

use std::net::IpAddr;
use std::sync::Arc;

use evenkeel_config::{
    BackendProtocol, BackendTls, Destination, ExternalAuth, HeaderRule, Mirror, Subrequest, Template, Variable, host,
};

use super::reader::{Key, Reader};
use super::snippet::Context;
use super::template::Scope;
use super::values::{self, Parsed};
use crate::backends::{BackendId, BackendOptions};
use crate::decode::{ObjectName, Port, Purpose};

/// A service may take these for the proxy's word on the request, so a client's own must not reach it.
const FORGEABLE: [&str; 4] = ["x-forwarded-method", "x-forwarded-proto", "x-forwarded-uri", "x-original-uri"];
const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"];

/// The two spellings of external authentication's settings.
#[derive(Clone, Copy)]
enum Form {
    Annotations,
    Global,
}

impl Form {
    /// `global` is the name in the ConfigMap. An annotation's is what follows `global-`.
    fn key(self, global: &'static str) -> Key<'static> {
        match self {
            Self::Annotations => Key::Annotation(global.trim_start_matches("global-")),
            Self::Global => Key::Config(global),
        }
    }
}

impl Reader<'_> {
    pub(super) fn external_auth(&mut self) -> Option<Arc<ExternalAuth>> {
        let form = if self.text("auth-url").is_some() {
            Form::Annotations
        } else if self.text(Key::Config("global-auth-url")).is_some() {
            (!self.is_off("enable-global-auth")).then_some(Form::Global)?
        } else {
            self.lacks_prerequisite("auth-signin", "auth-url");
            if !self.is_adopted() && self.is_on("enable-global-auth") {
                self.lacks_prerequisite("enable-global-auth", "a class that has ingress-nginx's ConfigMap");
            }
            return None;
        };
        let url = form.key("global-auth-url");
        let mut request = self.or_close(url, |reader, text| reader.subrequest(url, text, "/"))?;
        let method =
            self.or_close(form.key("global-auth-method"), |_, it| values::one_of(it, &METHODS.map(|it| (it, it))));
        request.method = Some(method.unwrap_or("GET").to_owned());
        request.headers = self.auth_headers(form, method.is_some());

        let parameter = self.optional(form.key("global-auth-signin-redirect-param"), values::token);
        let sign_in = self.or_close(form.key("global-auth-signin"), |reader, text| {
            reader.scope.line(&with_way_back(text, parameter.as_deref().unwrap_or("rd")))
        });
        let headers = |_: &mut Self, text: &str| values::list(text, values::editable_header);
        let cache_times = self.optional(form.key("global-auth-cache-duration"), |it| values::list(it, cache_times));
        Some(Arc::new(ExternalAuth {
            response_headers: self.or_close(form.key("global-auth-response-headers"), headers).unwrap_or_default(),
            sign_in,
            always_sets_cookie: self.is_on(form.key("global-auth-always-set-cookie")),
            cache_key: self.optional_template(form.key("global-auth-cache-key")),
            cache_times: cache_times.map_or_else(|| vec![(200, 300), (202, 300), (401, 300)], |it| it.concat()),
            ..ExternalAuth::new(request)
        }))
    }

    fn auth_headers(&mut self, form: Form, has_method: bool) -> Vec<(String, Template)> {
        let redirect = self.or_close(form.key("global-auth-request-redirect"), |reader, text| reader.scope.line(text));
        let mut headers: Vec<_> = FORGEABLE.map(|name| (name.to_owned(), Template::default())).into();
        let mut set = |name: &str, value: Template| {
            headers.retain(|(earlier, _)| earlier != name);
            headers.push((name.to_owned(), value));
        };
        set("x-original-url", Scope::fixed("$scheme://$http_host$request_uri"));
        set("x-original-method", Variable::Method.into());
        set("x-sent-from", Template::text("nginx-ingress-controller"));
        set("x-auth-request-redirect", redirect.unwrap_or(Variable::Target.into()));
        if has_method {
            set("x-original-uri", Variable::Target.into());
            set("x-scheme", Variable::ClientScheme.into());
        }
        if matches!(form, Form::Annotations) {
            for (name, value) in self.header_map("auth-proxy-set-headers".into()) {
                set(&name, value);
            }
        }
        let snippet = self.snippet(form.key("global-auth-snippet"), Context::Subrequest);
        for rule in snippet.into_iter().flat_map(|snippet| snippet.script.headers) {
            if let HeaderRule::SetRequest(name, value) = rule {
                set(&name, value);
            }
        }
        headers
    }

    pub(super) fn mirror(&mut self) -> Option<Mirror> {
        let key = self.source("mirror-target")?;
        let request = self.subrequest(key, self.text(key)?, "$request_uri");
        let mut request = request.map_err(|why| self.warn(key, &format!("has no effect: {why}"))).ok()?;
        if let Some(host) = self.optional_template("mirror-host".into()) {
            request.host = host;
        }
        let has_body = self.optional("mirror-request-body", values::on_or_off).unwrap_or(true);
        Some(Mirror { request, has_body, share: (1, 1), is_edited: false })
    }

    /// A client's text may choose the path, and never the host.
    fn subrequest(&mut self, key: Key<'_>, url: &str, default_target: &str) -> Parsed<Subrequest> {
        let (scheme, rest) = url.split_once("://").ok_or_else(|| format!("{url:?} must be a URL"))?;
        let own_host = ["$host", "$http_host", "$best_http_host"].into_iter().find(|name| {
            rest.strip_prefix(name).is_some_and(|after| after.is_empty() || after.starts_with(['/', '?', '$']))
        });
        let end = own_host.map_or_else(|| rest.find(['/', '?', '$']).unwrap_or(rest.len()), str::len);
        let (authority, target) = rest.split_at(end);
        let over_tls = match scheme {
            "http" => false,
            "https" => true,
            "$scheme" if own_host.is_some() => true,
            _ => return Err(format!("{url:?} must begin with http:// or https://")),
        };
        let target = match target {
            _ if target.contains([' ', '#']) => return Err(format!("{url:?} must have no space and no fragment")),
            "" => default_target.to_owned(),
            _ if target.starts_with('?') => format!("/{target}"),
            _ if target.starts_with('/') || target.starts_with("$request_uri") => target.to_owned(),
            _ => return Err(format!("the host of {url:?} must be a fixed name, or $host")),
        };
        let (host, target) = (self.scope.line(authority)?, self.scope.line(&target)?);
        let destination = match own_host {
            Some(_) => Destination::SameHost,
            None => self.destination(key, authority, over_tls)?,
        };
        Ok(Subrequest { destination, over_tls, method: None, host, target, headers: Vec::new(), kept_headers: None })
    }

    fn destination(&mut self, key: Key<'_>, authority: &str, over_tls: bool) -> Parsed<Destination> {
        let invalid = || format!("{authority:?} must be a fixed name or address, with or without a port");
        let parsed = authority.parse::<http::uri::Authority>().ok().filter(|_| !authority.contains('@'));
        let parsed = parsed.ok_or_else(invalid)?;
        let port = match authority[parsed.host().len()..].strip_prefix(':') {
            Some(port) => Some(values::number(port, 1..=u16::MAX)?),
            None => None,
        };
        let address = parsed.host().trim_matches(['[', ']']).parse::<IpAddr>().ok();
        let name = address.map(|it| it.to_string()).or_else(|| host::canonical(parsed.host()).map(Into::into));
        let name = name.ok_or_else(invalid)?;
        let service = match name.split('.').collect::<Vec<_>>()[..] {
            [service, namespace, "svc"] | [service, namespace, "svc", "cluster", "local"] => {
                Some(ObjectName::new(namespace, service))
            }
            _ => None,
        };
        let usual_port = if over_tls { 443 } else { 80 };
        let may_be_served = service.is_none() && address.is_none() && port.is_none_or(|port| port == usual_port);
        // As in ingress-nginx, its certificate is not verified.
        let tls =
            over_tls.then(|| BackendTls { server_name: name.clone(), authorities: None, options: <_>::default() });
        let id = BackendId {
            tenant: self.tenant.clone(),
            service: service.unwrap_or_else(|| BackendId::outside(&name)),
            port: Port::Number(port.unwrap_or(usual_port)),
            purpose: Purpose::Requests,
            options: Some(BackendOptions::new(Some((BackendProtocol::Http1, tls)), false)),
        };
        let backend = self.add_backend(key, id);
        Ok(if may_be_served {
            Destination::Named { host: name.into(), backend }
        } else {
            Destination::Backend(backend)
        })
    }
}

/// A sign-in URL with the parameter that leads back to the request, unless it has its own.
fn with_way_back(url: &str, parameter: &str) -> String {
    let query = url.split_once('?').map(|(_, query)| query);
    let is_set = |pair: &str| pair.split_once('=').is_some_and(|(name, value)| name == parameter && !value.is_empty());
    if query.is_some_and(|query| query.split('&').any(is_set)) {
        return url.to_owned();
    }
    let mark = if query.is_some() { '&' } else { '?' };
    format!("{url}{mark}{parameter}=$pass_access_scheme://$http_host$escaped_request_uri")
}

/// Statuses and then a time, as nginx's `proxy_cache_valid` takes them.
fn cache_times(text: &str) -> Parsed<Vec<(u16, u32)>> {
    let (statuses, time) = text.rsplit_once(' ').unwrap_or(("200 301 302", text));
    let seconds = values::duration(time)?;
    values::words(statuses, |it| Ok((if it == "any" { 0 } else { values::number(it, 100..=599)? }, seconds)))
}
