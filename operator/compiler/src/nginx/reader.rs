//! Reads one Ingress's settings: its annotations, and under them the ConfigMap. It notes what is wrong with them,
//! and which other objects they name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::config_keys::INHERITED_KEYS;
use super::snippet::{Context, Snippet};
use super::template::Scope;
use super::values::{self, Parsed};
use crate::backends::BackendId;
use crate::decode::{
    Guard, Kind, Labels, NGINX_PREFIX, ObjectId, ObjectName, Problem, Reason, Secret, annotation_field,
};
use crate::rules::NginxRules;
use crate::tenancy::TenantId;

const WAIVER_FIX: &str = "do without it; or the platform team can list the Ingress in the chart's \
                                     ingressNginx.waivers, to serve it without ModSecurity, Lua and FastCGI";

/// All that a translation may depend on, besides its Ingress.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub(crate) rules: &'a NginxRules,
    pub(crate) secrets: &'a BTreeMap<ObjectName, Secret>,
    pub(crate) config_maps: &'a BTreeMap<ObjectName, Arc<Labels>>,
}

/// Where a setting is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Key<'a> {
    /// Or, failing that, the ConfigMap's key that is its default.
    Annotation(&'a str),
    Config(&'a str),
}

pub(super) struct Reader<'a> {
    pub(super) inputs: Inputs<'a>,
    pub(super) ingress: &'a ObjectName,
    pub(super) tenant: &'a TenantId,
    pub(super) annotations: &'a Labels,
    /// Only for an Ingress of an adopted class.
    pub(super) config: Option<&'a Labels>,
    pub(super) scope: Scope,
    pub(super) findings: Findings,
}

#[derive(Default)]
pub(super) struct Findings {
    pub(super) problems: Vec<Problem>,
    /// The ConfigMap's own, which are the same for every Ingress.
    pub(super) config_problems: Vec<Problem>,
    /// How much must answer 503.
    pub(super) closes: Option<Guard>,
    pub(super) references: BTreeSet<ObjectId>,
    /// How often one of those was not there.
    missing: usize,
    /// Those that get subrequests and errors, each with the field that names it.
    pub(super) backends: Vec<(BackendId, String)>,
}

impl<'a> From<&'a str> for Key<'a> {
    fn from(name: &'a str) -> Self {
        Self::Annotation(name)
    }
}

impl Key<'_> {
    pub(super) fn name(&self) -> &str {
        let (Self::Annotation(name) | Self::Config(name)) = self;
        name
    }

    pub(super) fn field(&self) -> String {
        match self {
            Self::Annotation(name) => annotation_field(&format!("{NGINX_PREFIX}{name}")),
            Self::Config(name) => format!("data.{name}"),
        }
    }

    fn reach(&self) -> Guard {
        let is_host_wide = ["server-snippet", "ssl-passthrough"].contains(&self.name());
        if is_host_wide || self.name().starts_with("auth-tls-") { Guard::Hosts } else { Guard::Paths }
    }
}

impl<'a> Reader<'a> {
    pub(super) fn is_adopted(&self) -> bool {
        self.config.is_some()
    }

    /// A default that only adopted classes have.
    pub(super) fn if_adopted<T>(&self, value: T) -> Option<T> {
        self.config.map(|_| value)
    }

    pub(super) fn is_waived(&self) -> bool {
        self.inputs.rules.waivers.contains(self.ingress)
    }

    /// Each place where it has a value, the one that counts first.
    fn texts<'k>(&self, key: Key<'k>) -> impl Iterator<Item = (Key<'k>, &'a str)> + use<'a, 'k> {
        let (own, inherited) = match key {
            Key::Annotation(name) => (self.annotations.get(name), Some(name).filter(|it| INHERITED_KEYS.contains(it))),
            Key::Config(name) => (None, Some(name)),
        };
        let shared = inherited.and_then(|name| Some((Key::Config(name), self.config?.get(name)?)));
        let texts = own.map(|text| (key, text)).into_iter().chain(shared);
        texts.map(|(key, text)| (key, text.trim())).filter(|(_, text)| !text.is_empty())
    }

    pub(super) fn text<'k>(&self, key: impl Into<Key<'k>>) -> Option<&'a str> {
        self.texts(key.into()).next().map(|(_, text)| text)
    }

    /// The place that its value comes from.
    pub(super) fn source<'k>(&self, key: impl Into<Key<'k>>) -> Option<Key<'k>> {
        self.texts(key.into()).next().map(|(key, _)| key)
    }

    /// Of a setting that can do without: a wrong value gets a warning, and the default.
    pub(super) fn optional<'k, T>(&mut self, key: impl Into<Key<'k>>, parse: impl Fn(&str) -> Parsed<T>) -> Option<T> {
        self.texts(key.into())
            .find_map(|(key, text)| parse(text).map_err(|why| self.warn(key, &format!("has no effect: {why}"))).ok())
    }

    pub(super) fn is_on<'k>(&mut self, key: impl Into<Key<'k>>) -> bool {
        self.optional(key, values::boolean) == Some(true)
    }

    pub(super) fn is_off<'k>(&mut self, key: impl Into<Key<'k>>) -> bool {
        self.optional(key, values::boolean) == Some(false)
    }

    /// Of a setting that decides who is served, or by what: a wrong value closes the route.
    pub(super) fn or_close<'k, T>(
        &mut self,
        key: impl Into<Key<'k>>,
        parse: impl FnOnce(&mut Self, &'a str) -> Parsed<T>,
    ) -> Option<T> {
        let (key, text) = self.texts(key.into()).next()?;
        let missing = self.findings.missing;
        let parsed = parse(self, text);
        let fix = (self.findings.missing > missing).then_some("create it, or add it to the files");
        parsed.map_err(|why| self.close(key, &why, fix)).ok()
    }

    pub(super) fn snippet(&mut self, key: Key<'_>, context: Context) -> Option<Snippet> {
        let text = self.text(key)?;
        if matches!(key, Key::Annotation(_)) && self.is_off(Key::Config("allow-snippet-annotations")) {
            self.close(key, "the ConfigMap's allow-snippet-annotations is \"false\"", None);
            return None;
        }
        let read = Snippet::read(text, context, &mut self.scope).map_err(|why| self.close(key, &why, None)).ok()?;
        if !read.left_out.is_empty() {
            self.close_unless_waived(
                key,
                &format!("Evenkeel does not run {}.", read.left_out.join(", ").escape_debug()),
            );
        }
        Some(read)
    }

    /// `what` goes on from the setting's name.
    pub(super) fn warn(&mut self, key: Key<'_>, what: &str) {
        let problem = Reason::IgnoredAnnotation.because(format!("{} {what}", key.name())).at(key.field());
        match key {
            Key::Annotation(_) => self.findings.problems.push(problem),
            Key::Config(_) => self.findings.config_problems.push(problem.treated_as(Reason::IgnoredSetting)),
        }
    }

    pub(super) fn close(&mut self, key: Key<'_>, why: &str, fix: Option<&'static str>) {
        let what = if key.reach() == Guard::Hosts { "the tenant's routes on its hosts" } else { "its paths" };
        let (name, why) = (key.name(), why.trim_end_matches('.'));
        let mut problem = match key {
            Key::Annotation(_) => {
                Reason::UnsafeAnnotation.because(format!("{what} answer 503, because of {name}: {why}")).at(key.field())
            }
            Key::Config(_) => {
                let own = Reason::UnsafeSetting.because(format!("{name} closes the adopted Ingresses: {why}"));
                self.findings.config_problems.push(own.at(key.field()));
                let message = format!("{what} answer 503, because of {name} in ingress-nginx's ConfigMap: {why}");
                Reason::UnsafeAnnotation.because(message).at("spec.ingressClassName").treated_as(Reason::UnsafeSetting)
            }
        };
        problem.fix = fix.unwrap_or(problem.fix);
        self.findings.problems.push(problem);
        self.findings.closes = self.findings.closes.max(Some(key.reach()));
    }

    /// For ModSecurity, Lua and FastCGI, which the platform team may waive.
    pub(super) fn close_unless_waived(&mut self, key: Key<'_>, why: &str) {
        if !self.is_waived() {
            return self.close(key, why, Some(WAIVER_FIX));
        }
        let message = format!("it is served without {}, by the platform team's waiver. {why}", key.name());
        self.findings.problems.push(Reason::IgnoredAnnotation.because(message).at(key.field()));
    }

    /// For a part of a guard that lacks the annotation that switches it on. ingress-nginx serves such an Ingress openly.
    pub(super) fn lacks_prerequisite(&mut self, name: &str, needs: &str) {
        match self.source(name) {
            Some(key) if self.is_adopted() => self.warn(key, &format!("keeps nobody out without {needs}")),
            Some(key) => self.close(key, &format!("it needs {needs}"), None),
            None => {}
        }
    }

    pub(super) fn secret(&mut self, text: &str) -> Parsed<(ObjectName, &'a Secret)> {
        let name = self.refer(Kind::Secret, text, false)?;
        let secret = self.inputs.secrets.get(&name).ok_or_else(|| format!("there is no Secret {name}"))?;
        if secret.is_unread {
            return Err(format!("the operator has not been able to read Secret {name} yet"));
        }
        Ok((name, secret))
    }

    /// `is_trusted` if the platform team wrote the name, which may then be of any namespace.
    pub(super) fn config_map(&mut self, text: &str, is_trusted: bool) -> Parsed<&'a Labels> {
        let name = self.refer(Kind::ConfigMap, text, is_trusted)?;
        Ok(self
            .inputs
            .config_maps
            .get(&name)
            .ok_or_else(|| format!("there is no ConfigMap {name} that can be read"))?)
    }

    fn refer(&mut self, kind: Kind, text: &str, is_trusted: bool) -> Parsed<ObjectName> {
        let (namespace, name) = text.split_once('/').unwrap_or((&self.ingress.namespace, text));
        let name = ObjectName::new(values::object_name(namespace)?, values::object_name(name)?);
        if name.namespace != self.ingress.namespace && !is_trusted {
            return Err(format!("{} {name} is not in the Ingress's namespace", kind.name()));
        }
        let exists = if kind == Kind::Secret {
            self.inputs.secrets.contains_key(&name)
        } else {
            self.inputs.config_maps.contains_key(&name)
        };
        self.findings.missing += usize::from(!exists);
        self.findings.references.insert(kind.id(name.clone()));
        Ok(name)
    }
}
