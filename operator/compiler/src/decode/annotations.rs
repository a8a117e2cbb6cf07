//! A route's annotations: Evenkeel's own, and other controllers'. Of those, only ingress-nginx's have an effect.

use evenkeel_config::{Name, ProxyProtocol};

use super::guards::{Guard, Meaning, NGINX_PREFIX, is_on, meaning_of, nginx_name};
use super::{Labels, Problem, Reason};

pub const PROFILE: &str = "evenkeel.io/timeout-profile";
const PROXY_PROTOCOL: &str = "evenkeel.io/proxy-protocol";
const REDIRECT: &str = "evenkeel.io/ssl-redirect";
/// With NGINX's own controller, the other Ingresses of a host inherit the guards of its master.
const MERGEABLE: &str = "nginx.org/mergeable-ingress-type";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations {
    pub profile: Option<Name>,
    pub allows_http: bool,
    /// To serve it without what its annotations ask for could publish a private site.
    pub guard: Option<Guard>,
    /// It is meant for some of another Ingress's requests, and has none of its own.
    pub is_canary: bool,
    /// An Ingress's, without their prefix. What they mean depends on its class and on other objects.
    pub nginx: Labels,
}

impl Annotations {
    /// Such a route redirects with a filter, if at all.
    pub(super) fn of_gateway_route(annotations: &Labels, problems: &mut Vec<Problem>) -> Self {
        if annotations.contains_key(REDIRECT) {
            problems.push(ignored_value(REDIRECT, "has no effect; use a RequestRedirect filter"));
        }
        let read = Self::read(annotations, problems);
        // It has no main Ingress to give way to, and must not take all of the requests.
        let guard = read.guard.or(read.is_canary.then_some(Guard::Paths));
        Self { profile: read.profile, allows_http: true, guard, ..Self::default() }
    }

    /// For a TCPRoute or a TLSRoute. It takes the annotation out, since on any other object that has no effect.
    pub(super) fn take_proxy_protocol(annotations: &mut Labels) -> Result<Option<ProxyProtocol>, Problem> {
        match annotations.remove(PROXY_PROTOCOL).as_deref() {
            None => Ok(None),
            Some("v1") => Ok(Some(ProxyProtocol::V1)),
            Some("v2") => Ok(Some(ProxyProtocol::V2)),
            Some(other) => Err(Reason::Invalid
                .in_field(annotation_field(PROXY_PROTOCOL), format!("{other:?} must be \"v1\" or \"v2\""))),
        }
    }

    pub(super) fn of_ingress(mut annotations: Labels, problems: &mut Vec<Problem>) -> Self {
        let nginx = annotations.extract_if(.., |key, _| key.starts_with(NGINX_PREFIX));
        let nginx = nginx.map(|(key, value)| (key[NGINX_PREFIX.len()..].to_owned(), value)).collect();
        Self { nginx, ..Self::read(&annotations, problems) }
    }

    pub(crate) fn without_nginx(&self) -> Self {
        Self { profile: self.profile.clone(), nginx: Labels::new(), ..*self }
    }

    fn read(annotations: &Labels, problems: &mut Vec<Problem>) -> Self {
        let mut read = Self::default();
        let (mut ignored, mut guards, mut possible_guards, mut canary) = (Vec::new(), Vec::new(), Vec::new(), None);
        for (key, value) in annotations {
            let key = key.as_str();
            match (key, meaning_of(key, value), nginx_name(key)) {
                (PROFILE, ..) => read.profile = Some(value.as_str().into()),
                (REDIRECT, ..) if value == "true" || value == "false" => read.allows_http = value == "false",
                (REDIRECT, ..) => {
                    problems.push(ignored_value(REDIRECT, "must be \"true\" or \"false\""));
                }
                (_, Meaning::Open, _) => {}
                (_, Meaning::Guard(guard), _) => {
                    read.guard = read.guard.max(Some(guard));
                    guards.push(key);
                }
                (_, Meaning::PossibleGuard, _) => possible_guards.push(key),
                (_, Meaning::Other, Some("canary")) if is_on(value) => canary = Some(key),
                (_, Meaning::Other, Some(_)) => ignored.push(key),
                (_, Meaning::Other, None) if key.starts_with("evenkeel.io/") => ignored.push(key),
                (_, Meaning::Other, None) => {}
            }
        }
        let mut report = |reason: Reason, what: &str, keys: &[&str]| {
            if let Some(first) = keys.first() {
                problems.push(reason.because(format!("{what}: {}", keys.join(", "))).at(annotation_field(first)));
            }
        };
        report(Reason::IgnoredAnnotation, "these annotations have no effect", &ignored);
        let what = "it is served without these annotations, so if they keep callers out, nothing does now";
        report(Reason::IgnoredAnnotation, what, &possible_guards);
        if let Some(key) = canary {
            // As in ingress-nginx, where a canary takes the guards of its main Ingress in place of its own.
            let what = "it gets no requests, because Evenkeel splits them only by an Ingress's nginx.ingress.kubernetes.io/canary";
            report(Reason::UnsafeAnnotation, what, &[key]);
            report(Reason::IgnoredAnnotation, "a canary's own guards close nothing", &guards);
            return Self { profile: read.profile, is_canary: true, ..Self::default() };
        }
        let what = "its paths answer 503, because Evenkeel does not enforce these annotations and to ignore them could \
                    publish a private site";
        report(Reason::UnsafeAnnotation, what, &guards);
        if annotations.get(MERGEABLE).is_some_and(|role| role == "master") {
            read.guard = read.guard.map(|_| Guard::Hosts);
        }
        read
    }
}

pub fn annotation_field(key: &str) -> String {
    format!("metadata.annotations.{key}")
}

fn ignored_value(key: &str, why: &str) -> Problem {
    Reason::IgnoredAnnotation.because(format!("{key} {why}")).at(annotation_field(key))
}
